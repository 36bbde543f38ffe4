// Turns a tile of sums into floats, as a FloatBlock says. Finishing each tile at once lets its
// stores drain, and the next one's lines arrive, during the products. The sums pass through memory,
// since with all this inlined GCC spills in the products' loop.
#ifndef TF_OPS_CORE_FAMILIES_VNNI_FLOATS_H_
#define TF_OPS_CORE_FAMILIES_VNNI_FLOATS_H_

#include "tf_ops/core/families/vnni/instructions.h"
#include "tf_ops/core/simd/bundle.h"

namespace octet {
namespace {

// The tile's rows are kChunk sums apart. Moves the block on past them.
using FloatFinisher = void (*)(FloatBlock&, const int32_t* sums, int rows);

template <class V, Activation kActivation, bool kWhole>
__attribute__((noinline)) void FinishFloats(FloatBlock& block, const int32_t* sums, int rows) {
  using Float = typename V::Float;
  using Int = typename V::Int;
  constexpr int kBothHalves = 1 + (FloatBlock::kHighUnit << 16);
  const FloatBlock b = block;
  block.out += rows * b.stride;
  block.encodings += rows;
  if (b.residual) block.residual += rows * b.stride;
  // Without kWhole, vectors past the last channel repeat the one that holds it.
  const int64_t last = (b.channels - 1) / V::kLanes * V::kLanes;
  const auto lane = [&](int i) {
    return kWhole ? i * V::kLanes : Min<int64_t>(i * V::kLanes, last);
  };
  const auto bytes = [&](int i) { return kWhole ? V::kBytes : 4 * (b.channels - lane(i)); };
  for (int64_t r = 0, at = 0; r < rows; ++r, at += b.stride, sums += kChunk) {
    const Int zero_point = Splat<Int>(b.encodings[r].zero_point * kBothHalves);
    const float step = b.encodings[r].step;
    auto v = Bundled<Float>([&](int i) {
      const Int sum = Instructions<V::kBytes>::DotWords(Load<Int>(sums + lane(i)), zero_point,
                                                        Load<Int>(b.offsets + lane(i)));
      const int64_t below = at + rows * b.stride + lane(i);  // in the next tile
      __builtin_prefetch(b.out + below, 0, 2);
      if (b.residual) __builtin_prefetch(b.residual + below);
      return __builtin_convertvector(sum, Float) * step * Load<Float>(b.scale + lane(i)) +
             Load<Float>(b.bias + lane(i));
    });
    if (b.residual) {
      v = Bundled<Float>([&](int i) {
        return v.part[i] + LoadFirst<Float>(b.residual + at + lane(i), bytes(i)) *
                               Load<Float>(b.residual_scale + lane(i));
      });
    }
    if constexpr (kActivation != Activation::kNone) {
      v = Activate<Bundle<Float>, Bundle<typename V::Uint>>(kActivation, 0, v);
      v = Bundled<Float>(
          [&](int i) { return v.part[i] * Load<Float>(b.activation_scale + lane(i)); });
    }
    if (b.clamps) {
      const Float lowest = Splat<Float>(b.lowest), highest = Splat<Float>(b.highest);
      v = Bundled<Float>([&](int i) { return Clamp(v.part[i], lowest, highest); });
    }
    OCTET_UNROLL
    for (int i = 0; i < kBundled; ++i) StoreFirst(b.out + at + lane(i), v.part[i], bytes(i));
  }
}

template <class V, bool kWhole = true>
FloatFinisher FinisherOf(const FloatBlock& b) {
  if constexpr (kWhole) {
    if (b.channels < kBundled * V::kLanes) return FinisherOf<V, false>(b);
  }
  if (b.activation == Activation::kGeluFast) return FinishFloats<V, Activation::kGeluFast, kWhole>;
  if (b.activation == Activation::kSwishFast)
    return FinishFloats<V, Activation::kSwishFast, kWhole>;
  return FinishFloats<V, Activation::kNone, kWhole>;
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_VNNI_FLOATS_H_
