// Attention for a block of queries. The scores are kept transposed, with a query in each lane, so
// that the softmax walks down the keys in order and no sum crosses lanes.
#ifndef TF_OPS_CORE_SIMD_ATTENTION_H_
#define TF_OPS_CORE_SIMD_ATTENTION_H_

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

template <class V>
constexpr int kFloatTileRows = V::kLanes == 16 ? kAttentionRows : kAttentionRows / 2;

// Element (r, k) of the left matrix is at left[r * row_stride + k * depth_stride].
struct FloatProduct {
  const float* left;
  int64_t row_stride, depth_stride;
  const float* right;
  int64_t right_stride;
  int64_t depth;
};

// Calls put(r, v, sums) for a tile of the product, from row `row` on.
template <class V, int kVectors, class Put>
OCTET_INLINE void FloatTile(const FloatProduct& m, int64_t row, Put put) {
  using Float = typename V::Float;
  constexpr int kRows = kFloatTileRows<V>;
  Float sums[kRows][kVectors] = {};
  const float *left = m.left + row * m.row_stride, *right = m.right;
  for (int64_t k = 0; k < m.depth; ++k, left += m.depth_stride, right += m.right_stride) {
    Float b[kVectors];
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) b[v] = Load<Float>(right + v * V::kLanes);
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Float a = Splat<Float>(left[r * m.row_stride]);
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = V::Fma(a, b[v], sums[r][v]);
    }
  }
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) put(row + r, v, sums[r][v]);
  }
}

// Writes `rows` rows of `count` floats as the columns of `to`, and zeros up to whole vectors.
template <class V>
void Transpose(const float* from, int64_t stride, int64_t rows, int64_t count, float* to) {
  using Four = VectorOf<float, 16>::type;
  constexpr int kWidth = kAttentionVectors * V::kLanes;
  for (int64_t r = 0; r < RoundUp(rows, V::kLanes); r += 4) {
    int64_t c = 0;
    for (; r + 4 <= rows && c + 4 <= count; c += 4) {
      Four in[4], pairs[4];
      for (int i = 0; i < 4; ++i) in[i] = Load<Four>(from + (r + i) * stride + c);
      for (int i = 0; i < 4; i += 2) {
        pairs[i] = __builtin_shufflevector(in[i], in[i + 1], 0, 4, 1, 5);
        pairs[i + 1] = __builtin_shufflevector(in[i], in[i + 1], 2, 6, 3, 7);
      }
      for (int i = 0; i < 2; ++i) {
        float* const at = to + (c + 2 * i) * kWidth + r;
        Store(at, __builtin_shufflevector(pairs[i], pairs[i + 2], 0, 1, 4, 5));
        Store(at + kWidth, __builtin_shufflevector(pairs[i], pairs[i + 2], 2, 3, 6, 7));
      }
    }
    for (; c < count; ++c) {
      for (int64_t i = r; i < r + 4; ++i) to[c * kWidth + i] = i < rows ? from[i * stride + c] : 0;
    }
  }
}

// Gives the gates the scores' layout.
template <class V>
void TransposeGates(const AttentionArgs& args) {
  constexpr int kWidth = kAttentionVectors * V::kLanes;
  const int64_t keys = args.attention->keys, *const s = args.attention->bias_strides;
  if (s[3]) return Transpose<V>(args.gate, s[2], args.queries, keys, args.gates);
  for (int64_t i = 0; i < keys * kWidth; ++i) {
    args.gates[i] = i % kWidth < args.queries ? args.gate[i % kWidth * s[2]] : 0;
  }
}

// Leaves each key's score in `scores`, and each query's largest in `top`. multiply(first key, dots)
// gives a tile of scaled products.
template <class V, int kVectors, class Multiply>
OCTET_INLINE void ScoreKeys(const AttentionArgs& args, typename V::Float (&top)[kVectors],
                            Multiply multiply) {
  using Float = typename V::Float;
  constexpr int kLanes = V::kLanes, kWidth = kAttentionVectors * kLanes;
  const Attention a = *args.attention;
  float* const scores = args.scores;
  const float* const bias = args.bias;

  // A bias that differs by query waits in the scores' place.
  const bool by_query = bias && a.bias_strides[2] && a.bias_strides[3];
  if (by_query) Transpose<V>(bias, a.bias_strides[2], args.queries, a.keys, scores);
  const float* const gates = args.gate ? args.gates : nullptr;
  if (gates) TransposeGates<V>(args);
  Float fixed[kVectors] = {};
  for (int64_t i = 0; bias && !a.bias_strides[3] && i < args.queries; ++i) {
    fixed[i / kLanes][i % kLanes] = bias[i * a.bias_strides[2]];
  }
  for (Float& each : top) each = Splat<Float>(-FLT_MAX);

  for (int64_t first = 0; first < a.keys; first += kFloatTileRows<V>) {
    Float dots[kFloatTileRows<V>][kVectors];
    multiply(first, dots);
    for (int64_t j = first; j < Min(first + kFloatTileRows<V>, a.keys); ++j) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        float* const at = scores + j * kWidth + v * kLanes;
        const Float addend = by_query                    ? Load<Float>(at)
                             : bias && a.bias_strides[3] ? Splat<Float>(bias[j])
                                                         : fixed[v];
        Float score = dots[j - first][v];
        if (gates) score = Load<Float>(gates + (at - scores)) == Float{} ? Float{} : score;
        score += addend;
        top[v] = Max(score, top[v]);
        Store(at, score);
      }
    }
  }
}

// Leaves each key's weight in `scores`, and the inverse of each query's total in `inverses`.
template <class V, int kVectors>
__attribute__((noinline)) void WeighKeys(const AttentionArgs& args, float* inverses) {
  using Float = typename V::Float;
  constexpr int kLanes = V::kLanes, kWidth = kAttentionVectors * kLanes;
  const Attention a = *args.attention;
  float* const scores = args.scores;
  Float top[kVectors], total[kVectors] = {};
  const FloatProduct product{args.keys, a.key.size, 1, args.columns, kWidth, a.key.size};
  ScoreKeys<V>(
      args, top, [&](int64_t first, auto& dots) __attribute__((always_inline)) {
        FloatTile<V, kVectors>(product, first, [&](int64_t j, int v, Float dot) {
          dots[j - first][v] = dot * a.scale;
        });
      });
  for (int64_t j = 0; j < a.keys; ++j) {
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* const at = scores + j * kWidth + v * kLanes;
      const Float weight = SoftmaxWeight<Float, typename V::Uint>(Load<Float>(at) - top[v]);
      total[v] += weight;
      Store(at, weight);
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    Store(inverses + v * kLanes, total[v] == Float{} ? Float{} : 1.0f / total[v]);
  }
}

// Writes the output's channels from `channel` on.
template <class V, int kVectors>
__attribute__((noinline)) void MixValues(const AttentionArgs& args, const float* inverses,
                                         int64_t channel) {
  using Float = typename V::Float;
  const Attention& a = *args.attention;
  const int64_t stride = a.heads * a.value.size, left = a.value.size - channel;
  const int64_t queries = args.queries;
  float* const out = args.out + channel;
  const FloatProduct product{
      args.scores,       1,     kAttentionVectors * V::kLanes, args.values + channel,
      args.value_stride, a.keys};
  for (int64_t first = 0; first < queries; first += kFloatTileRows<V>) {
    Float sums[kFloatTileRows<V>][kVectors];
    FloatTile<V, kVectors>(product, first,
                           [&](int64_t i, int v, Float sum) { sums[i - first][v] = sum; });
    for (int64_t i = first; i < Min(first + kFloatTileRows<V>, queries); ++i) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Float result = sums[i - first][v] * inverses[i];
        float* const to = out + i * stride + v * V::kLanes;
        const int64_t count = left - v * V::kLanes;
        if (count >= V::kLanes) {
          Store(to, result);
        } else {
          for (int64_t c = 0; c < count; ++c) to[c] = result[c];
        }
      }
    }
  }
}

template <class V>
void AttendBlock(const AttentionArgs& args) {
  const Attention& a = *args.attention;
  float inverses[kAttentionVectors * V::kLanes];
  Transpose<V>(args.query, a.query.token_stride, args.queries, a.query.size, args.columns);
  WithConstant<kAttentionVectors>(DivideUp(args.queries, V::kLanes),
                                  [&](auto vectors) { WeighKeys<V, vectors>(args, inverses); });
  for (int64_t left = DivideUp(a.value.size, V::kLanes), done = 0; left > 0;) {
    const int64_t count = DivideUp(left, DivideUp(left, kAttentionVectors));
    WithConstant<kAttentionVectors>(
        count, [&](auto vectors) { MixValues<V, vectors>(args, inverses, done * V::kLanes); });
    done += count;
    left -= count;
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_ATTENTION_H_
