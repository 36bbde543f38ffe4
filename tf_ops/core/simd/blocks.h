// The micro-kernels for 4-bit weights. conv/blocks.h has the layouts.
//
// A vector struct whose family multiplies int16 adds to vector.h's list:
//   Pairs(u, s)       the sums of neighbouring products of unsigned and signed bytes, as int16
//   WordPairs(a, b)   the same from int16 to int32
#ifndef TF_OPS_CORE_SIMD_BLOCKS_H_
#define TF_OPS_CORE_SIMD_BLOCKS_H_

#include "tf_ops/core/conv/blocks.h"
#include "tf_ops/core/simd/gemm.h"

namespace octet {
namespace {

// The codes, multipliers and offsets of one vector of channels, in one block of a panel.
template <class V>
struct BlockColumn {
  using Int = typename V::Int;
  using Uint = typename V::Uint;

  // Half 0 has the block's first 16 inputs.
  Uint Codes(int row, int half) const {
    return Load<Uint>(block + 4 * (row * width + first)) >> 4 * half & 0x0f0f0f0f;
  }
  Int Multipliers() const { return V::WidenSigned(block + kMultiplierAt * width + first); }
  Int Offsets() const { return V::WidenSigned(block + kOffsetAt * width + first); }

  const uint8_t* block;
  int64_t width, first;
};

template <class V>
OCTET_INLINE typename V::Words InBothHalves(typename V::Int values) {
  const auto bits = BitCast<typename V::Uint>(values);
  return BitCast<typename V::Words>((bits & 0xffff) | bits << 16);
}

// The products of a block's inputs with its codes, times the multipliers.
template <class D>
OCTET_INLINE typename D::Int DotBlock(const BlockColumn<typename D::Vec>& column,
                                      const typename D::Int (&x)[kBlockInputs / 4]) {
  using V = typename D::Vec;
  using Int = typename V::Int;
  Int halves[2] = {};
  OCTET_UNROLL
  for (int half = 0; half < 2; ++half) {
    [[maybe_unused]] typename V::Words pairs = {};  // at most 8 * 255 * 15
    OCTET_UNROLL
    for (int row = 0; row < 4; ++row) {
      const auto codes = column.Codes(row, half);
      if constexpr (D::kInput == Input::kWords) {
        using Bytes = typename V::Bytes;
        pairs += V::Pairs(BitCast<Bytes>(x[4 * half + row]), BitCast<Bytes>(codes));
      } else {
        halves[half] = D::Dot(halves[half], x[4 * half + row], BitCast<Int>(codes));
      }
    }
    if constexpr (D::kInput == Input::kWords) {
      halves[half] = V::WordPairs(pairs, InBothHalves<V>(column.Multipliers()));
    }
  }
  const Int sum = halves[0] + halves[1];
  return D::kInput == Input::kWords ? sum : sum * column.Multipliers();
}

template <class D, int kVectors>
__attribute__((noinline)) void MultiplyRowByBlocks(const GemmArgs& args, int64_t row) {
  using V = typename D::Vec;
  using Int = typename V::Int;
  using Uint = typename V::Uint;
  constexpr int kWidth = kVectors * V::kLanes, kBytes = kBlockBytes * kWidth;
  const auto* staged = reinterpret_cast<const StagedBlock*>(
      args.a + row * args.a_stride + args.steps * kBlockInputs * SizeOf(D::kInput));
  Uint sums[1][kVectors];
  for (int v = 0; v < kVectors; ++v) sums[0][v] = Load<Uint>(args.start + v * V::kLanes);
  const uint8_t* block = args.panel;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(args.next);
  for (int64_t left = args.steps; left > 0; --left, ++staged, block += kBytes, ahead += kBytes) {
    Int x[kBlockInputs / 4];
    OCTET_UNROLL
    for (int i = 0; i < kBlockInputs / 4; ++i)
      x[i] = Splat<Int>(Load<int32_t>(staged->inputs + 4 * i));
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      OCTET_UNROLL
      for (int at = v * kCacheLine; at < kBytes; at += kVectors * kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + at), 0, 2);
      }
      const BlockColumn<V> column{block, kWidth, v * V::kLanes};
      sums[0][v] += BitCast<Uint>(DotBlock<D>(column, x) + column.Offsets() * staged->sum);
    }
  }
  StoreTile<V>(args, row, sums);
}

// Writes the panel as D's own product reads it: int8, or int16 for Input::kWords.
template <class D>
void ExpandBlocks(const GemmArgs& args) {
  using V = typename D::Vec;
  using Words = typename V::Words;
  using Bytes = typename V::Bytes;
  constexpr int kSize = SizeOf(D::kInput);
  const int64_t width = args.vectors * V::kLanes, steps = args.steps;
  const uint8_t* block = args.panel;
  uint8_t* expanded = args.scratch;
  for (int64_t b = 0; b < steps; ++b) {
    for (int64_t first = 0; first < width; first += V::kLanes) {
      const BlockColumn<V> column{block, width, first};
      const Words multipliers = InBothHalves<V>(column.Multipliers());
      const Words offsets = InBothHalves<V>(column.Offsets());
      const auto low_bytes = BitCast<typename V::UnsignedWords>(offsets) & 0xff;
      OCTET_UNROLL
      for (int i = 0; i < kBlockInputs / 4; ++i) {
        // No product passes 255, so two in a word do not mix.
        const auto products = BitCast<typename V::UnsignedWords>(column.Codes(i % 4, i / 4)) *
                              BitCast<typename V::UnsignedWords>(multipliers);
        uint8_t* const to = expanded + 4 * (kSize * i * width + first);
        if constexpr (D::kInput == Input::kWords) {
          Store(to, BitCast<Words>(products & 0xff) + offsets);
          Store(to + 4 * width, BitCast<Words>(products >> 8) + offsets);
        } else {
          Store(to, BitCast<Bytes>(products) + BitCast<Bytes>(low_bytes | low_bytes << 8));
        }
      }
    }
    block += kBlockBytes * width;
    expanded += kBlockInputs * kSize * width;
  }
}

// `kMultiply` is D's own product.
template <class D, void (*kMultiply)(const GemmArgs&)>
void MultiplyExpanded(const GemmArgs& args) {
  ExpandBlocks<D>(args);
  GemmArgs expanded = args;
  expanded.panel = args.scratch;
  expanded.steps *= kBlockInputs / D::kTaps;
  kMultiply(expanded);
}

template <class D, void (*kMultiply)(const GemmArgs&)>
void MultiplyBlocks(const GemmArgs& args) {
  if (args.rows > kFewRows) return MultiplyExpanded<D, kMultiply>(args);
  WithConstant<D::kVectors>(args.vectors, [&](auto vectors) {
    for (int64_t row = 0; row < args.rows; ++row) MultiplyRowByBlocks<D, vectors>(args, row);
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_BLOCKS_H_
