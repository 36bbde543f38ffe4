// Micro-kernels that treat each row of a matrix by itself: dynamic quantization and every RowOp.
//
// The vector struct adds to vector.h's list:
//   Table   built from 256 codes; its call operator maps a vector of codes through them
#ifndef TF_OPS_CORE_SIMD_ROWS_H_
#define TF_OPS_CORE_SIMD_ROWS_H_

#include "tf_ops/core/simd/finish.h"

namespace octet {
namespace {

// Writes x * scale + bias to `stage`, and gives its encoding.
template <class V>
OCTET_INLINE RowEncoding StageRow(const FloatRows& x, const float* row, int64_t channels,
                                  float* stage) {
  using Float = typename V::Float;
  Float low[V::kParts] = {}, high[V::kParts] = {}, nan = {};
  // Four vectors at a time keep the chains of minima and maxima short. Zero times infinity is NaN
  // too, and so is the step of a row that holds either.
  int64_t done = 0;
  if constexpr (kPacksWholeVectors<V>) {
    const bool has_vectors = x.scale.stride && x.bias.data && x.bias.stride;
    for (; has_vectors && done + V::kBytes <= channels; done += V::kBytes) {
      Float y[4];
      OCTET_UNROLL
      for (int p = 0; p < 4; ++p) {
        const int64_t c = done + p * V::kLanes;
        __builtin_prefetch(row + channels + c);
        y[p] = Load<Float>(row + c) * Load<Float>(x.scale.data + c) + Load<Float>(x.bias.data + c);
        Store(stage + c, y[p]);
      }
      low[0] = Min(Min(Min(y[0], y[1]), Min(y[2], y[3])), low[0]);
      high[0] = Max(Max(Max(y[0], y[1]), Max(y[2], y[3])), high[0]);
      nan += V::Fma(y[0], Float{}, V::Fma(y[1], Float{}, V::Fma(y[2], Float{}, y[3] * 0.0f)));
    }
    nan = nan == nan ? Float{} : Splat<Float>(1.0f);
  }
  ForEachUnit(
      channels - done, [&](int64_t c, auto count) __attribute__((always_inline)) {
        c += done;
        Float y[V::kParts], scale[V::kParts], bias[V::kParts];
        LoadFloats<V>(Type::kFloat, row, c, 0, count, y);
        LoadParameter<V>(true, x.scale, c, count, scale);
        LoadParameter<V>(true, x.bias, c, count, bias);
        OCTET_UNROLL
        for (int p = 0; p < V::kParts; ++p) {
          y[p] = y[p] * scale[p] + bias[p];
          if (count < kUnit) y[p] = LoadFirst<Float>(&y[p], 4 * (count - p * V::kLanes));
          Store(stage + c + p * V::kLanes, y[p]);
          low[p] = Min(y[p], low[p]);
          high[p] = Max(y[p], high[p]);
          nan = y[p] == y[p] ? nan : Splat<Float>(1.0f);
        }
      });
  for (int p = 1; p < V::kParts; ++p) {
    low[0] = Min(low[0], low[p]);
    high[0] = Max(high[0], high[p]);
  }
  const auto min = [](auto a, auto b) { return Min(a, b); };
  const auto max = [](auto a, auto b) { return Max(a, b); };
  return EncodeRow(Reduce(low[0], min), Reduce(high[0], max), Reduce(nan, max) > 0);
}

template <class V>
void QuantizeRows(const QuantizeRowsArgs& args) {
  using Float = typename V::Float;
  const QuantizeRowsArgs a = args;
  for (int64_t row = 0; row < a.x.rows; ++row) {
    const RowEncoding e = StageRow<V>(a.x, a.x.data + row * a.channels, a.channels, a.stage);
    a.encodings[row] = e;
    const Float low = Splat<Float>(0.0f - e.zero_point), high = low + 255.0f;
    int64_t c = 0;
    if constexpr (kPacksWholeVectors<V>) {
      for (; c + V::kBytes <= a.channels; c += V::kBytes) {
        Float v[4];
        OCTET_UNROLL
        for (int p = 0; p < 4; ++p) v[p] = Load<Float>(a.stage + c + p * V::kLanes) * e.inverse;
        Store(a.codes + row * a.code_stride + c, V::PackSaturating(v, e.zero_point));
      }
    }
    for (; c < a.channels; c += kUnit) {
      Float v[V::kParts];
      OCTET_UNROLL
      for (int p = 0; p < V::kParts; ++p) {
        v[p] = Min(Max(Load<Float>(a.stage + c + p * V::kLanes) * e.inverse, low), high);
      }
      Store(a.codes + row * a.code_stride + c, V::Narrow(v, e.zero_point));
    }
  }
}

template <class V>
void ScaleRows(const ScaleRowsArgs& args) {
  using Uint = typename V::Uint;
  const ScaleRowsArgs a = args;
  for (int64_t c = 0; c < a.channels; c += V::kLanes) {
    const Uint weight_sums = LoadFirst<Uint>(a.weight_sums + c, 4 * (a.channels - c));
    int32_t* at = a.sums + c;
    for (int64_t row = 0; row < a.rows; ++row, at += a.stride) {
      const RowEncoding& e = a.encodings[row];
      const Uint sums = Load<Uint>(at) - weight_sums * static_cast<uint32_t>(e.zero_point);
      Store(at,
            __builtin_convertvector(BitCast<typename V::Int>(sums), typename V::Float) * e.step);
    }
  }
}

// The mean of term(x[c]), where `term` takes a float or a vector.
template <class V, class Term>
OCTET_INLINE float RowMean(const float* x, int64_t channels, Term term) {
  using Float = typename V::Float;
  static_assert(kUnit == kPartialSums);
  Float parts[V::kParts] = {};
  int64_t c = 0;
  for (; c + kUnit <= channels; c += kUnit) {
    OCTET_UNROLL
    for (int p = 0; p < V::kParts; ++p) parts[p] += term(Load<Float>(x + c + p * V::kLanes));
  }
  for (int i = 0; c + i < channels; ++i) parts[i / V::kLanes][i % V::kLanes] += term(x[c + i]);
  OCTET_UNROLL
  for (int half = V::kParts / 2; half > 0; half /= 2) {
    for (int p = 0; p < half; ++p) parts[p] += parts[p + half];
  }
  return Reduce(parts[0], [](auto a, auto b) { return a + b; }) / static_cast<float>(channels);
}

template <class V>
void ComputeRows(const LookupOp op, int64_t first, int64_t rows, const Operands& operands) {
  const uint8_t* const x = operands.get<uint8_t>(kX) + first;
  uint8_t* const out = static_cast<uint8_t*>(operands.out) + first;
  const typename V::Table table(op.table);
  int64_t i = 0;
  for (; i + V::kBytes <= rows; i += V::kBytes) {
    Store(out + i, table(Load<typename V::Bytes>(x + i)));
  }
  for (; i < rows; ++i) out[i] = op.table[x[i]];
}

template <class V>
void ComputeRows(const Normalization n, int64_t first, int64_t rows, const Operands& operands) {
  using Float = typename V::Float;
  const float* x = operands.get<float>(kX) + first * n.channels;
  float* out = static_cast<float*>(operands.out) + first * n.channels;
  for (int64_t row = 0; row < rows; ++row, x += n.channels, out += n.channels) {
    const float mean = n.centre ? RowMean<V>(x, n.channels, [](auto v) { return v; }) : 0.0f;
    const auto square = [mean](auto v) { return (v - mean) * (v - mean); };
    const float inverse = 1.0f / __builtin_sqrtf(RowMean<V>(x, n.channels, square) + n.epsilon);
    ForEachUnit(
        n.channels, [&](int64_t c, auto count) __attribute__((always_inline)) {
          Float v[V::kParts], scale[V::kParts], bias[V::kParts];
          LoadFloats<V>(Type::kFloat, x, c, 0, count, v);
          LoadParameter<V>(true, n.scale, c, count, scale);
          LoadParameter<V>(true, n.bias, c, count, bias);
          OCTET_UNROLL
          for (int p = 0; p < V::kParts; ++p) {
            if (p * V::kLanes >= count) break;
            StoreFirst(out + c + p * V::kLanes, (v[p] - mean) * inverse * scale[p] + bias[p],
                       4 * (count - p * V::kLanes));
          }
        });
  }
}

template <class V>
void ComputeRows(const Rotation r, int64_t first, int64_t rows, const Operands& operands) {
  using Float = typename V::Float;
  const int64_t half = r.size / 2;
  for (int64_t row = first; row < first + rows; ++row) {
    const float* const x = operands.get<float>(kX) + row * r.channels;
    const float* const cosines = operands.get<float>(kCosines) + r.TableAt(row);
    const float* const sines = operands.get<float>(kSines) + r.TableAt(row);
    float* const out = static_cast<float*>(operands.out) + row * r.channels;
    for (int64_t head = 0; head < r.rotated; head += r.size) {
      for (int64_t d = 0; d < half; d += V::kLanes) {
        const int64_t bytes = 4 * (half - d);
        const auto load = [&](const float* from) { return LoadFirst<Float>(from + d, bytes); };
        const Float a = load(x + head), b = load(x + head + half);
        StoreFirst(out + head + d, a * load(cosines) - b * load(sines), bytes);
        StoreFirst(out + head + half + d, b * load(cosines + half) + a * load(sines + half), bytes);
      }
    }
    memcpy(out + r.rotated, x + r.rotated, (r.channels - r.rotated) * sizeof(float));
  }
}

template <class V>
void ComputeRows(FloatProductOp, int64_t first, int64_t rows, const Operands& operands) {
  const float *const x = operands.get<float>(kX), *const y = operands.get<float>(kY);
  float* const out = static_cast<float*>(operands.out);
  for (int64_t i = first; i < first + rows; ++i) out[i] = x[i] * y[i];  // the compiler vectorizes
}

template <class V>
void RunRowOp(const RowOp& any, int64_t first, int64_t rows, const Operands& operands) {
  std::visit([&](const auto& op) { ComputeRows<V>(op, first, rows, operands); }, any);
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_ROWS_H_
