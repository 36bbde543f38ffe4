// Attention for a single query, as when a language model generates a token. There is a key in each
// lane while it scores, and a channel while it mixes, so every sum keeps the contract's order.
#ifndef TF_OPS_CORE_SIMD_DECODING_H_
#define TF_OPS_CORE_SIMD_DECODING_H_

#include <utility>

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/simd/rows.h"

namespace octet {
namespace {

// Interleaves the lower (0) or upper (1) halves of two vectors.
template <int kHalf, class Float, int... kLane>
OCTET_INLINE Float Zip(Float a, Float b, std::integer_sequence<int, kLane...>) {
  constexpr int kLanes = sizeof...(kLane);
  return __builtin_shufflevector(a, b, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
}

template <class Float, int kLanes>
OCTET_INLINE void TransposeSquare(Float (&rows)[kLanes]) {
  constexpr std::make_integer_sequence<int, kLanes> kAll;
  OCTET_UNROLL
  for (int stage = 1; stage < kLanes; stage *= 2) {
    Float zipped[kLanes];
    OCTET_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = Zip<0>(rows[i], rows[i + kLanes / 2], kAll);
      zipped[2 * i + 1] = Zip<1>(rows[i], rows[i + kLanes / 2], kAll);
    }
    OCTET_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

OCTET_INLINE const float* TokenAt(const TokenRun (&runs)[2], int64_t j) {
  const TokenRun& run = runs[j >= runs[0].count];
  return run.data + (j >= runs[0].count ? j - runs[0].count : j) * run.stride;
}

// Leaves the products of the queries and the keys in `scores`. Lanes past the last key repeat it.
// The zeros past a head's end can turn a product of -0 into 0, which gets the same weight.
template <class V, int kHeads>
__attribute__((noinline)) void MultiplyKeys(const DecodingArgs& args) {
  using Float = typename V::Float;
  constexpr int kLanes = V::kLanes, kLineFloats = kCacheLine / sizeof(float);
  const int64_t keys = args.attention->keys, size = args.attention->key.size;
  const int64_t value_size = args.attention->value.size;
  for (int64_t first = 0; first < keys; first += kLanes) {
    const float* rows[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      rows[i] = TokenAt(args.keys, Min(first + i, keys - 1));
      // The weights of the layers have long since pushed the cache out to memory.
      const float* const later = TokenAt(args.keys, Min(first + i + kUnit, keys - 1));
      const float* const value = TokenAt(args.values, Min(first + i, keys - 1));
      for (int64_t c = 0; c < size; c += kLineFloats) __builtin_prefetch(later + c, 0, 2);
      for (int64_t c = 0; c < value_size; c += kLineFloats) __builtin_prefetch(value + c, 0, 2);
    }
    Float dots[kHeads] = {};
    for (int64_t c = 0; c < size; c += kLanes) {
      Float square[kLanes];
      if (c + kLanes <= size) {
        OCTET_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = Load<Float>(rows[i] + c);
      } else {
        for (int i = 0; i < kLanes; ++i) square[i] = LoadPart<Float>(rows[i] + c, 4 * (size - c));
      }
      TransposeSquare(square);
      OCTET_UNROLL
      for (int d = 0; d < kLanes; ++d) {
        OCTET_UNROLL
        for (int h = 0; h < kHeads; ++h) {
          const Float query = Splat<Float>(args.queries[h * RoundUp(size, kUnit) + c + d]);
          dots[h] = V::Fma(query, square[d], dots[h]);
        }
      }
    }
    for (int h = 0; h < kHeads; ++h) Store(args.scores + h * RoundUp(keys, kUnit) + first, dots[h]);
  }
}

// Turns one head's products into its keys' weights.
template <class V>
void WeighProducts(const DecodingArgs& args, int head) {
  using Float = typename V::Float;
  const Attention a = *args.attention;
  float* const scores = args.scores + head * RoundUp(a.keys, kUnit);
  const auto term = [&](const float* terms, int64_t j) {
    const float* const row = terms + head * a.bias_strides[1];
    return a.bias_strides[3] ? LoadFirst<Float>(row + j, 4 * (a.keys - j)) : Splat<Float>(*row);
  };
  Float top = Splat<Float>(-FLT_MAX);
  for (int64_t j = 0; j < a.keys; j += V::kLanes) {
    Float score = Load<Float>(scores + j) * a.scale;
    if (args.gate) score = term(args.gate, j) == Float{} ? Float{} : score;
    score += args.bias ? term(args.bias, j) : Float{};
    for (int64_t i = a.keys - j; i < V::kLanes; ++i) score[i] = -FLT_MAX;
    top = Max(score, top);
    Store(scores + j, score);
  }
  const float largest = Reduce(top, [](auto x, auto y) { return Max(x, y); });
  for (int64_t j = 0; j < a.keys; j += V::kLanes) {
    Store(scores + j, SoftmaxWeight<Float, typename V::Uint>(Load<Float>(scores + j) - largest));
  }
}

// Writes kVectors vectors of each head's output, from `channel` on. A single one may end early.
template <class V, int kHeads, int kVectors>
__attribute__((noinline)) void MixForHeads(const DecodingArgs& args, int64_t channel) {
  using Float = typename V::Float;
  const int64_t size = args.attention->value.size, stride = RoundUp(args.attention->keys, kUnit);
  const int64_t bytes = kVectors == 1 ? 4 * (size - channel) : sizeof(Float);
  Float sums[kHeads][kVectors] = {};
  float totals[kHeads] = {};
  const float* weights = args.scores;
  for (const TokenRun run : args.values) {
    for (int64_t j = 0; j < run.count; ++j, ++weights) {
      Float value[kVectors];
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        value[v] = LoadFirst<Float>(run.data + j * run.stride + channel + v * V::kLanes, bytes);
      }
      OCTET_UNROLL
      for (int h = 0; h < kHeads; ++h) {
        totals[h] += weights[h * stride];
        const Float weight = Splat<Float>(weights[h * stride]);
        OCTET_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[h][v] = V::Fma(weight, value[v], sums[h][v]);
      }
    }
  }
  OCTET_UNROLL
  for (int h = 0; h < kHeads; ++h) {
    const float inverse = totals[h] == 0 ? 0.0f : 1.0f / totals[h];
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      StoreFirst(args.out + h * size + channel + v * V::kLanes, sums[h][v] * inverse, bytes);
    }
  }
}

template <class V>
void Decode(const DecodingArgs& args) {
  const int64_t size = args.attention->key.size, padded = RoundUp(size, kUnit);
  const int64_t value_size = args.attention->value.size;
  for (int h = 0; h < args.heads; ++h) {
    memset(args.queries + h * padded, 0, padded * sizeof(float));
    memcpy(args.queries + h * padded, args.query + h * size, size * sizeof(float));
  }
  WithConstant<kDecodingHeads>(args.heads, [&](auto heads) {
    constexpr int kVectors = V::kLanes == 16 || heads <= 2 ? 4 : 2, kWide = kVectors * V::kLanes;
    MultiplyKeys<V, heads>(args);
    for (int h = 0; h < heads; ++h) WeighProducts<V>(args, h);
    int64_t c = 0;
    for (; c + kWide <= value_size; c += kWide) MixForHeads<V, heads, kVectors>(args, c);
    for (; c < value_size; c += V::kLanes) MixForHeads<V, heads, 1>(args, c);
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_DECODING_H_
