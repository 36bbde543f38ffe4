// The matrix micro-kernel: a tile of sums in registers, one broadcast word of activations per row
// and one vector of weights per column.
//
// A dot struct D describes the instruction:
//   Vec, kInput      its vector struct, and the activations that it takes
//   kTaps            products per 32-bit lane
//   kRows, kVectors  the largest tile
//   kMacsPerCycle    see Gemm::macs_per_cycle
//   Dot(sum, x, w)   adds each lane's products to `sum`, wrapping
//   WidenWeights(w)  for Input::kWords: a vector of int16 from as many int8 in memory
#ifndef TF_OPS_CORE_SIMD_GEMM_H_
#define TF_OPS_CORE_SIMD_GEMM_H_

#include "tf_ops/core/memory.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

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

template <class D, bool kWiden, int kRows, int kVectors>
__attribute__((noinline)) void GemmTile(const GemmArgs& args, int64_t row, Prefetcher& prefetcher) {
  using V = typename D::Vec;
  using Int = typename V::Int;
  constexpr int kWeightBytes = kWiden ? V::kBytes / 2 : V::kBytes;
  Int sums[kRows][kVectors];
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = Load<Int>(args.start + v * V::kLanes);
  }
  const int64_t stride = args.a_stride;
  const uint8_t* a = args.a + row * stride;
  const uint8_t* panel = args.panel;
  const auto step = [&]() __attribute__((always_inline)) {
    Int w[kVectors];
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v, panel += kWeightBytes) {
      if constexpr (kWiden) {
        w[v] = D::WidenWeights(panel);
      } else {
        w[v] = Load<Int>(panel);
      }
    }
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Int x = Splat<Int>(Load<int32_t>(a + r * stride));
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = D::Dot(sums[r][v], x, w[v]);
    }
    a += 4;
  };
  Prefetcher prefetch = prefetcher;
  if (args.steps % 2) step();
  for (int64_t pairs = args.steps / 2; pairs > 0; --pairs) {
    prefetch();
    step();
    step();
  }
  prefetcher = prefetch;
  StoreTile<V>(args, row, sums);
}

// Calls tile(rows, vectors, first row), the first two as Constants, until all rows are done. The
// last two tiles share their rows evenly, since a very short tile waits on its loads.
template <int kRows, int kVectors, class Tile>
OCTET_INLINE void ForEachTile(const GemmArgs& args, Tile tile) {
  WithConstant<kVectors>(args.vectors, [&](auto vectors) {
    for (int64_t row = 0, rows; row < args.rows; row += rows) {
      const int64_t left = args.rows - row;
      rows = left <= kRows ? left : left < 2 * kRows ? (left + 1) / 2 : kRows;
      WithConstant<kRows>(rows, [&](auto tile_rows) { tile(tile_rows, vectors, row); });
    }
  });
}

template <class D, bool kWiden = false>
void Multiply(const GemmArgs& args) {
  Prefetcher prefetcher(args, DivideUp(args.rows, D::kRows) * (args.steps / 2));
  ForEachTile<D::kRows, D::kVectors>(args, [&](auto rows, auto vectors, int64_t row) {
    GemmTile<D, kWiden, rows, vectors>(args, row, prefetcher);
  });
}

// For an int16 instruction on int8 weights, which halve the memory traffic. When many tiles share
// the panel it is widened once.
template <class D>
void WidenAndMultiply(const GemmArgs& args) {
  if (args.rows <= 2 * D::kRows) return Multiply<D, true>(args);
  constexpr int kBytes = D::Vec::kBytes;
  const uint8_t* const from = args.panel;
  uint8_t* const to = args.scratch;
  const int64_t count = args.steps * args.vectors;
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) {
    Store(to + i * kBytes, D::WidenWeights(from + i * kBytes / 2));
  }
  GemmArgs widened = args;
  widened.panel = to;
  Multiply<D>(widened);
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_GEMM_H_
