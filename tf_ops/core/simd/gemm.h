// The matrix micro-kernel: a tile of sums in registers, one broadcast word of activations per row
// and one vector of weights per column.
//
// A dot struct D describes the instruction:
//   Vec, kInput      its vector struct, and the activations that it takes
//   kTaps            products per 32-bit lane
//   kRows, kVectors  the most rows and the most vectors in a tile
//   kSums            the most of both together: the registers for sums
//   kMacsPerCycle    see Gemm::macs_per_cycle
//   Dot(sum, x, w)   adds each lane's products to `sum`, wrapping
//   DotWithMemory    the same with a pointer to w, if kSums < kRows * kVectors
//   WidenWeights(w)  for Input::kWords: a vector of int16 from as many int8 in memory
//   RowStart(row, steps)  optional: what to add to all sums of that row
#ifndef TF_OPS_CORE_SIMD_GEMM_H_
#define TF_OPS_CORE_SIMD_GEMM_H_

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

constexpr int kStepsPerRound = 4;

// Enough that four tiles fetch a whole panel, if the vectors are wide.
template <class V>
constexpr int PrefetchesPerRound(int vectors) {
  return V::kBytes < kCacheLine ? 1 : vectors;
}

// Spreads the prefetches of the next panel evenly over the work on this one.
class Prefetcher {
 public:
  Prefetcher(const GemmArgs& args, int64_t calls)
      : at_(reinterpret_cast<uintptr_t>(args.next)),
        step_(Min(DivideUp(args.next_bytes, Max<int64_t>(calls, 1)), kCacheLine)) {}

  void operator()() {
    __builtin_prefetch(reinterpret_cast<const void*>(at_), 0, 2);
    at_ += step_;
  }

 private:
  uintptr_t at_, step_;
};

template <class V, class Sum, int kRows, int kVectors>
OCTET_INLINE void StoreTile(const GemmArgs& args, int64_t row, const Sum (&sums)[kRows][kVectors]) {
  const int64_t stride = args.sums_stride;
  int32_t* const out = args.sums + row * stride;
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) Store(out + r * stride + v * V::kLanes, sums[r][v]);
  }
}

// The tallest tile of `vectors` vectors.
template <class D, bool kWiden>
constexpr int TileRows(int vectors) {
  const int rows = D::kSums / vectors < D::kRows ? D::kSums / vectors : D::kRows;
  return kWiden && rows < D::kRows ? 2 : rows;  // widened weights need registers
}

template <class D, class = void>
constexpr bool kHasRowStart = false;
template <class D>
constexpr bool kHasRowStart<D, decltype(void(&D::RowStart))> = true;

// Runs `tiles` tiles, from row `row` down.
template <class D, bool kWiden, int kRows, int kVectors>
__attribute__((noinline)) void GemmTiles(const GemmArgs& shared, int64_t row, int64_t tiles,
                                         Prefetcher& prefetcher) {
  using V = typename D::Vec;
  using Int = typename V::Int;
  constexpr int kWeightBytes = kWiden ? V::kBytes / 2 : V::kBytes;
  // A tile that is wider than tall has the fewest broadcasts, but no registers left for weights.
  constexpr bool kWeightsStayInMemory = !kWiden && kVectors * D::kRows > D::kSums;
  const GemmArgs args = shared;
  Prefetcher prefetch = prefetcher;
  for (; tiles > 0; --tiles, row += kRows) {
    const uint8_t* a = args.a + row * args.a_stride;
    Int sums[kRows][kVectors];
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      uint32_t own = 0;
      if constexpr (kHasRowStart<D>) own = D::RowStart(a + r * args.a_stride, args.steps);
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = BitCast<Int>(Load<typename V::Uint>(args.start + v * V::kLanes) + own);
      }
    }
    const uint8_t* panel = args.panel;
    const auto step = [&]() __attribute__((always_inline)) {
      [[maybe_unused]] Int w[kVectors];
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kWiden) {
          w[v] = D::WidenWeights(panel + v * kWeightBytes);
        } else if constexpr (!kWeightsStayInMemory) {
          w[v] = Load<Int>(panel + v * kWeightBytes);
        }
      }
      OCTET_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Int x = Splat<Int>(Load<int32_t>(a + r * args.a_stride));
        OCTET_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if constexpr (kWeightsStayInMemory) {
            sums[r][v] = D::DotWithMemory(sums[r][v], x, panel + v * kWeightBytes);
          } else {
            sums[r][v] = D::Dot(sums[r][v], x, w[v]);
          }
        }
      }
      a += 4;
      panel += kVectors * kWeightBytes;
    };
    for (int64_t rounds = args.steps / kStepsPerRound; rounds > 0; --rounds) {
      OCTET_UNROLL
      for (int i = 0; i < kStepsPerRound; ++i) {
        if (i < PrefetchesPerRound<V>(kVectors)) prefetch();
        step();
      }
    }
    _Pragma("GCC unroll 1") for (int64_t left = args.steps % kStepsPerRound; left > 0; --left)
        step();
    StoreTile<V>(args, row, sums);
  }
  prefetcher = prefetch;
}

// Calls run(rows as a Constant, first row, tiles) until `total` rows are done. The last two tiles
// share their rows evenly, since a very short tile waits on its loads.
template <int kRows, class Run>
OCTET_INLINE void ForEachTile(int64_t total, Run run) {
  const int64_t whole = total / kRows - (total % kRows && total > kRows);
  if (whole) run(Constant<kRows>(), 0, whole);
  for (int64_t row = whole * kRows, rows; row < total; row += rows) {
    rows = total - row <= kRows ? total - row : (total - row + 1) / 2;
    WithConstant<kRows>(rows, [&](auto tile_rows) { run(tile_rows, row, 1); });
  }
}

template <class D, bool kWiden = false>
void Multiply(const GemmArgs& args) {
  WithConstant<D::kVectors>(args.vectors, [&](auto vectors) {
    constexpr int kRows = TileRows<D, kWiden>(vectors);
    Prefetcher prefetcher(args, DivideUp(args.rows, kRows) * (args.steps / kStepsPerRound) *
                                    PrefetchesPerRound<typename D::Vec>(vectors));
    ForEachTile<kRows>(args.rows, [&](auto rows, int64_t row, int64_t tiles) {
      GemmTiles<D, kWiden, rows, decltype(vectors)::value>(args, row, tiles, prefetcher);
    });
  });
}

// For an int16 instruction on int8 weights, which halve the memory traffic. When several tiles
// share the panel it is widened once.
template <class D>
void WidenAndMultiply(const GemmArgs& args) {
  if (args.rows <= D::kRows) return Multiply<D, true>(args);
  constexpr int kBytes = D::Vec::kBytes;
  const uint8_t* const from = args.panel;
  uint8_t* const to = args.scratch;
  const int64_t count = args.steps * args.vectors;
  _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; ++i) {
    Store(to + i * kBytes, D::WidenWeights(from + i * kBytes / 2));
  }
  GemmArgs widened = args;
  widened.panel = to;
  Multiply<D>(widened);
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_GEMM_H_
