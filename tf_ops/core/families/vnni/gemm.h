// VNNI's product of bytes. It is that of simd/gemm.h, but can read its rows as patches of an image
// and finish its own sums. A shallow layer has few products to a tile, and a core that shares its
// decoder with another thread is bound by the count of instructions, so all else is kept short.
#ifndef TF_OPS_CORE_FAMILIES_VNNI_GEMM_H_
#define TF_OPS_CORE_FAMILIES_VNNI_GEMM_H_

#include "tf_ops/core/base/block.h"
#include "tf_ops/core/families/vnni/codes.h"
#include "tf_ops/core/families/vnni/floats.h"
#include "tf_ops/core/simd/gemm.h"

namespace octet {
namespace {

// A call's arguments, and where its tiles have got to.
struct Cursor {
  const uint8_t* a;
  const int64_t* corners;
  int64_t a_step, corners_step;  // for each row. A matrix keeps its corners, and an image its `a`.
  const int64_t *runs, *runs_end;
  int64_t round_bytes, odd_steps;  // of a run
  const uint8_t* panel;
  int64_t panel_gap;
  const int32_t* start;
  uintptr_t ahead, ahead_step;  // the weights to prefetch
  CodeBlock codes;              // from the next tile's row on, or without `out`
};

// Makes GCC read the cursor again, where it would keep copies in vector registers or on the stack.
OCTET_INLINE void Forget() { asm volatile("" ::: "memory"); }

// Asks for the lines that a tile will read and write at its end.
template <int kRows>
OCTET_INLINE void PrefetchRows(const CodeBlock& codes) {
  const int64_t stride = codes.stride;
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) PrefetchToWrite(codes.out + r * stride);
  if (!codes.residual) return;
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) __builtin_prefetch(codes.residual + r * stride);
}

template <class D, int kSteps, int kRows, int kVectors>
OCTET_INLINE void Advance(const uint8_t*& a, int64_t (&corners)[kRows], const uint8_t*& panel,
                          typename D::Int (&sums)[kRows][kVectors]) {
  using Int = typename D::Int;
  OCTET_UNROLL
  for (int i = 0; i < kSteps; ++i) {
    Int w[kVectors];
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = Load<Int>(panel + (i * kVectors + v) * sizeof(Int));
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      asm volatile("" : "+r"(corners[r]));  // or GCC holds each sum with 4 * i in a register
      const Int x = Splat<Int>(Load<int32_t>(a + corners[r] + 4 * i));
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = D::Dot(sums[r][v], x, w[v]);
    }
  }
  a += 4 * kSteps;
  panel += kSteps * kVectors * sizeof(Int);
  asm("" : "+r"(a), "+r"(panel));
}

template <class D, int kRows, int kVectors>
__attribute__((noinline)) void ByteTiles(const GemmArgs& args, int64_t row, int64_t tiles,
                                         Cursor& cursor) {
  using V = typename D::Vec;
  using Int = typename V::Int;
  constexpr int kPrefetches = PrefetchesPerRound<V>(kVectors);
  for (const int64_t end_row = row + tiles * kRows; row < end_row; row += kRows) {
    Forget();
    if (cursor.codes.out && cursor.codes.stride > kCacheLine / 2) PrefetchRows<kRows>(cursor.codes);
    Forget();
    Int sums[kRows][kVectors];
    int64_t corners[kRows];
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      corners[r] = cursor.corners[r];
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Load<Int>(cursor.start + v * V::kLanes);
    }
    const uint8_t* panel = cursor.panel;
    uintptr_t ahead = cursor.ahead;
    const int64_t* run = cursor.runs;
    do {
      const uint8_t* a = cursor.a + *run;
      for (const uint8_t* const end = a + cursor.round_bytes; a != end;) {
        OCTET_UNROLL
        for (int i = 0; i < kPrefetches; ++i) {
          __builtin_prefetch(reinterpret_cast<const void*>(ahead + i * kCacheLine), 0, 2);
        }
        Forget();
        ahead += cursor.ahead_step;
        Advance<D, kStepsPerRound>(a, corners, panel, sums);
      }
      Forget();
      if (cursor.odd_steps & 2) Advance<D, 2>(a, corners, panel, sums);
      if (cursor.odd_steps & 1) Advance<D, 1>(a, corners, panel, sums);
      panel += cursor.panel_gap;
    } while (++run != cursor.runs_end);
    Forget();
    cursor.ahead = ahead;
    cursor.a += kRows * cursor.a_step;
    Forget();
    cursor.corners += kRows * cursor.corners_step;
    if (cursor.codes.out) {
      FinishTile<V>(cursor.codes, sums);
    } else {
      StoreTile<V>(args, row, sums);
    }
  }
}

template <class D, int kVectors>
void TilesToFloats(const GemmArgs& args, Cursor& cursor) {
  static_assert(kVectors <= kBundled);
  alignas(kCacheLine) int32_t sums[D::kRows * kChunk];
  GemmArgs tile = args;
  tile.sums = sums;
  tile.sums_stride = kChunk;
  FloatBlock block = *args.floats;
  const FloatFinisher finish = FinisherOf<typename D::Vec>(block);
  ForEachTile<D::kRows>(args.rows, [&](auto height, int64_t, int64_t tiles) {
    for (; tiles > 0; --tiles) {
      ByteTiles<D, height, kVectors>(tile, 0, 1, cursor);
      finish(block, sums, height);
    }
  });
}

template <class D>
void MultiplyBytes(const GemmArgs& args) {
  static constexpr int64_t kOneRun[] = {0};
  int64_t rows[D::kRows];
  for (int r = 0; r < D::kRows; ++r) rows[r] = r * args.a_stride;
  const Patches patches = args.patches ? *args.patches : Patches{rows, kOneRun, 1};
  // The prefetches of the next panel are spread evenly over the work on this one.
  const uint64_t rounds =
      DivideUp(args.rows, D::kRows) * patches.count * (args.steps / kStepsPerRound);
  const uint64_t most = kCacheLine * PrefetchesPerRound<typename D::Vec>(args.vectors);
  Cursor cursor{.a = args.a,
                .corners = patches.corners,
                .a_step = args.patches ? 0 : args.a_stride,
                .corners_step = args.patches ? 1 : 0,
                .runs = patches.runs,
                .runs_end = patches.runs + patches.count,
                .round_bytes = 4 * (args.steps - args.steps % kStepsPerRound),
                .odd_steps = args.steps % kStepsPerRound,
                .panel = args.panel,
                .panel_gap = patches.panel_gap,
                .start = args.start,
                .ahead = reinterpret_cast<uintptr_t>(args.next),
                .ahead_step = Min(args.next_bytes / (rounds + !rounds) + 1, most),
                .codes = args.codes ? *args.codes : CodeBlock{}};
  WithConstant<D::kVectors>(args.vectors, [&](auto vectors) {
    if (args.floats) return TilesToFloats<D, decltype(vectors)::value>(args, cursor);
    ForEachTile<D::kRows>(args.rows, [&](auto height, int64_t row, int64_t tiles) {
      ByteTiles<D, height, decltype(vectors)::value>(args, row, tiles, cursor);
    });
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_VNNI_GEMM_H_
