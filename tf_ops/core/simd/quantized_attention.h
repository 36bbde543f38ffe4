// Attention whose two products are of 8-bit codes. As in attention.h, each lane has a query. D is
// a dot struct of gemm.h. The keys and the softmax's weights are its unsigned operands.
#ifndef TF_OPS_CORE_SIMD_QUANTIZED_ATTENTION_H_
#define TF_OPS_CORE_SIMD_QUANTIZED_ATTENTION_H_

#include "tf_ops/core/simd/attention.h"
#include "tf_ops/core/simd/rows.h"

namespace octet {
namespace {

// What a key's signed code is raised by, where the instruction wants it unsigned.
template <class D>
constexpr uint32_t kKeyOffset = D::kInput == Input::kBytes ? 128 : 0;

// Moves codes to their place in a word.
template <class D, class Uint>
OCTET_INLINE Uint AtTap(Uint codes, int64_t tap) {
  constexpr int kBits = 32 / D::kTaps;
  return (codes & ((1u << kBits) - 1)) << static_cast<int>(tap * kBits);
}

// Calls put(first channel, codes) for each vector of a token, and gives its step.
template <class V, class Put>
OCTET_INLINE float EncodeToken(const float* x, int64_t size, Put put) {
  using Float = typename V::Float;
  using Uint = typename V::Uint;
  const auto load = [&](int64_t c) { return LoadFirst<Float>(x + c, 4 * (size - c)); };
  Float peak = {};
  for (int64_t c = 0; c < size; c += V::kLanes) peak = Peak<Float, Uint>(peak, load(c));
  const auto larger = [](auto a, auto b) { return Max(a, b); };
  const auto encoding = EncodePeak<127>(BitCast<float>(Reduce(BitCast<Uint>(peak), larger)));
  for (int64_t c = 0; c < size; c += V::kLanes) {
    put(c, CodeOf<Float, Uint>(load(c), Splat<Float>(encoding.inverse)));
  }
  return encoding.step;
}

// `coded` starts as zeros.
template <class D>
void EncodeHead(const Attention& attention, const float* key, const float* value,
                const CodedHead& coded) {
  using V = typename D::Vec;
  using Uint = typename V::Uint;
  using Code = std::conditional_t<D::kTaps == 4, uint8_t, uint16_t>;
  using Codes = typename VectorOf<Code, V::kLanes * sizeof(Code)>::type;
  const Attention a = attention;
  const CodedHead head = coded;
  const int64_t key_stride = RoundUp(a.key.size, kUnit), stride = RoundUp(a.value.size, kUnit);
  for (int64_t j = 0; j < a.keys; ++j) {
    head.key_steps[j] =
        EncodeToken<V>(key + j * a.key.token_stride, a.key.size, [&](int64_t c, Uint codes) {
          Store(head.keys + (j * key_stride + c) / D::kTaps,
                __builtin_convertvector(codes + kKeyOffset<D>, Codes));
        });
    head.value_steps[j] =
        EncodeToken<V>(value + j * a.value.token_stride, a.value.size, [&](int64_t c, Uint codes) {
          uint32_t* const words = head.values + j / D::kTaps * stride + c;
          Store(words, Load<Uint>(words) | AtTap<D>(codes, j % D::kTaps));
          if constexpr (OffsetOf(D::kInput) != 0) {
            uint32_t* const sums = head.sums + j / kKeyBlock * stride + c;
            Store(sums, Load<Uint>(sums) + codes);
          }
        });
  }
}

// Word k of row r is at rows[r * row_stride + k * depth_stride].
struct CodeProduct {
  const uint32_t* rows;
  int64_t row_stride, depth_stride;
  const void* lanes;  // [k][width]
  int64_t depth;
};

template <class D, bool kLanesAreUnsigned, class Int, int kRows, int kVectors>
OCTET_INLINE void AddProducts(const CodeProduct& m, Int (&sums)[kRows][kVectors]) {
  const uint32_t* rows = m.rows;
  const auto* lanes = static_cast<const Int*>(m.lanes);
  for (int64_t k = m.depth; k > 0; --k, rows += m.depth_stride, lanes += kAttentionVectors) {
    Int b[kVectors];
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) b[v] = Load<Int>(lanes + v);
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Int a = Splat<Int>(Load<int32_t>(rows + r * m.row_stride));
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        // Words may go either way, and the first operand may stay in memory.
        constexpr bool kLanesFirst = kLanesAreUnsigned || D::kInput == Input::kWords;
        sums[r][v] = kLanesFirst ? D::Dot(sums[r][v], b[v], a) : D::Dot(sums[r][v], a, b[v]);
      }
    }
  }
}

// Turns one vector of transposed queries into words, in place. Gives their steps.
template <class D, class V = typename D::Vec>
typename V::Float EncodeQueries(float* columns, int64_t size, typename V::Uint* sum) {
  using Float = typename V::Float;
  using Uint = typename V::Uint;
  constexpr int kWidth = kAttentionVectors * V::kLanes;
  Float peak = {};
  for (int64_t c = 0; c < size; ++c) {
    peak = Peak<Float, Uint>(peak, Load<Float>(columns + c * kWidth));
  }
  const auto encoding = EncodePeak<127>(peak);
  Uint word = *sum = Uint{};
  for (int64_t c = 0; c < size; ++c) {
    const Uint codes = CodeOf<Float, Uint>(Load<Float>(columns + c * kWidth), encoding.inverse);
    *sum += codes;
    word = (c % D::kTaps ? word : Uint{}) | AtTap<D>(codes, c % D::kTaps);
    Store(columns + c / D::kTaps * kWidth, word);
  }
  return encoding.step;
}

template <class D, int kVectors, class V = typename D::Vec>
__attribute__((noinline)) void ScoreCodes(const AttentionArgs& args, float* tops) {
  using Float = typename V::Float;
  using Int = typename V::Int;
  constexpr int kRows = kFloatTileRows<V>;
  const int64_t size = args.attention->key.size, stride = RoundUp(size, kUnit) / D::kTaps;
  const CodedHead head = args.coded;
  Float scales[kVectors], top[kVectors];
  Int start[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    typename V::Uint sum;
    scales[v] = EncodeQueries<D>(args.columns + v * V::kLanes, size, &sum) * args.attention->scale;
    start[v] = BitCast<Int>(sum * -kKeyOffset<D>);
  }
  ScoreKeys<V>(
      args, top, [&](int64_t first, auto& dots) __attribute__((always_inline)) {
        Int sums[kRows][kVectors];
        OCTET_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i)
          sums[i / kVectors][i % kVectors] = start[i % kVectors];
        AddProducts<D, false>(
            {head.keys + first * stride, stride, 1, args.columns, DivideUp(size, D::kTaps)}, sums);
        OCTET_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) {
          const int r = i / kVectors, v = i % kVectors;
          dots[r][v] =
              __builtin_convertvector(sums[r][v], Float) * head.key_steps[first + r] * scales[v];
        }
      });
  memcpy(tops, top, sizeof top);
}

// One vector of queries over one block of keys: adds their weights to `total`, and writes them as
// words, with the values' steps folded in. Also writes the words' steps.
template <class D, class V = typename D::Vec>
__attribute__((noinline)) void WeighBlock(const float* scores, const float* value_steps,
                                          int64_t keys, const float* tops, float* totals,
                                          uint32_t* words, float* steps) {
  using Float = typename V::Float;
  using Uint = typename V::Uint;
  constexpr int kWidth = kAttentionVectors * V::kLanes;
  const Float top = Load<Float>(tops);
  Float weights[kKeyBlock + D::kTaps], total = Load<Float>(totals), peak = {};
  _Pragma("GCC unroll 2") for (int64_t j = 0; j < keys; ++j) {
    const Float weight = SoftmaxWeight<Float, Uint>(Load<Float>(scores + j * kWidth) - top);
    total += weight;
    weights[j] = weight * value_steps[j];
    peak = Peak<Float, Uint>(peak, weights[j]);
  }
  for (int tap = 0; tap < D::kTaps; ++tap) weights[keys + tap] = Float{};
  const auto encoding = EncodePeak<255>(peak);
  for (int64_t j = 0; j < keys; j += D::kTaps, words += kWidth) {
    Uint word = {};
    OCTET_UNROLL
    for (int tap = 0; tap < D::kTaps; ++tap) {
      word |= CodeOf<Float, Uint>(weights[j + tap], encoding.inverse) << tap * (32 / D::kTaps);
    }
    Store(words, word ^ OffsetOf(D::kInput) * 0x01010101u);
  }
  Store(totals, total);
  Store(steps, encoding.step);
}

// Adds the block of keys from `first` on to the transposed result in `columns`.
template <class D, int kVectors, class V = typename D::Vec>
__attribute__((noinline)) void MixBlock(const AttentionArgs& args, int64_t first, int64_t keys,
                                        const uint32_t* words, const float* steps) {
  using Float = typename V::Float;
  using Int = typename V::Int;
  constexpr int kRows = kFloatTileRows<V>, kWidth = kAttentionVectors * V::kLanes;
  const int64_t size = args.attention->value.size, stride = RoundUp(size, kUnit);
  const uint32_t* const values = args.coded.values + first / D::kTaps * stride;
  const uint32_t* const value_sums = args.coded.sums + first / kKeyBlock * stride;
  float* const columns = args.columns;
  for (int64_t c = 0; c < size; c += kRows) {
    Int sums[kRows][kVectors];
    OCTET_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int32_t start = value_sums[c + i / kVectors] * OffsetOf(D::kInput);
      sums[i / kVectors][i % kVectors] = Splat<Int>(start);
    }
    AddProducts<D, true>({values + c, 1, stride, words, DivideUp(keys, D::kTaps)}, sums);
    OCTET_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = i / kVectors, v = i % kVectors;
      float* const at = columns + (c + r) * kWidth + v * V::kLanes;
      const Float step = Load<Float>(steps + v * V::kLanes);
      Store(at, Load<Float>(at) + __builtin_convertvector(sums[r][v], Float) * step);
    }
  }
}

template <class D, class V = typename D::Vec>
void AttendCodes(const AttentionArgs& args) {
  constexpr int kWidth = kAttentionVectors * V::kLanes;
  const Attention a = *args.attention;
  const int64_t vectors = DivideUp(args.queries, V::kLanes);
  alignas(kCacheLine) float tops[kWidth], steps[kWidth], totals[kWidth] = {};
  alignas(kCacheLine) uint32_t words[kKeyBlock / D::kTaps * kWidth];
  Transpose<V>(args.query, a.query.token_stride, args.queries, a.query.size, args.columns);
  WithConstant<kAttentionVectors>(vectors, [&](auto n) { ScoreCodes<D, n>(args, tops); });
  memset(args.columns, 0, RoundUp(a.value.size, kUnit) * kWidth * sizeof(float));
  for (int64_t first = 0; first < a.keys; first += kKeyBlock) {
    const int64_t keys = Min<int64_t>(a.keys - first, kKeyBlock);
    for (int64_t i = 0; i < args.queries; i += V::kLanes) {
      WeighBlock<D>(args.scores + first * kWidth + i, args.coded.value_steps + first, keys,
                    tops + i, totals + i, words + i, steps + i);
    }
    WithConstant<kAttentionVectors>(
        vectors, [&](auto n) { MixBlock<D, n>(args, first, keys, words, steps); });
  }
  for (int64_t i = 0; i < args.queries; ++i) {
    const float inverse = totals[i] == 0 ? 0.0f : 1.0f / totals[i];
    float* const out = args.out + i * a.heads * a.value.size;
    for (int64_t c = 0; c < a.value.size; ++c) out[c] = args.columns[c * kWidth + i] * inverse;
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_QUANTIZED_ATTENTION_H_
