// The epilogue of docs/internals/arithmetic.md, which ends every op.
#ifndef TF_OPS_CORE_SIMD_FINISH_H_
#define TF_OPS_CORE_SIMD_FINISH_H_

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/simd/finish_bundles.h"

namespace octet {
namespace {

// The commonest epilogues get loops of their own, free of tests.
enum class Form { kCodes, kCodesWithResidualCodes, kLinear, kActivated };

template <class V, class = void>
constexpr bool kPacksWholeVectors = false;
template <class V>
constexpr bool kPacksWholeVectors<V, decltype(void(sizeof(&V::PackSaturating)))> = true;

// Makes a whole vector of codes in each row. Where a family narrows with
// saturation, that and a byte's maximum do the work of the lower bound.
template <class V, Type kSource, bool kResidual>
void FinishVector(const Epilogue& epilogue, const Block& block, int64_t c) {
  using Float = typename V::Float;
  using Int = typename V::Int;
  constexpr int kParts = 4;
  const Block b = block;
  const int zero_point = epilogue.zero_point, residual_zero_point = epilogue.residual.zero_point;
  Float scale[kParts], bias[kParts], residual_scale[kParts], gate[kParts];
  OCTET_UNROLL
  for (int p = 0; p < kParts; p += V::kParts) {
    const int64_t channel = b.channel + c + p * V::kLanes;
    LoadParameter<V>(true, epilogue.scale, channel, Constant<kUnit>(), scale + p);
    LoadParameter<V>(true, epilogue.bias, channel, Constant<kUnit>(), bias + p);
    LoadParameter<V>(kResidual, epilogue.residual_scale, channel, Constant<kUnit>(),
                     residual_scale + p);
    LoadParameter<V>(kSource == Type::kUint8, b.gate, channel, Constant<kUnit>(), gate + p);
  }
  const Float high = Splat<Float>(Clamp<float>(epilogue.max, -zero_point, 255 - zero_point));
  const Float low = Splat<Float>(Clamp<float>(epilogue.min, -zero_point, 255 - zero_point));
  const Float lows[kParts] = {low, low, low, low};
  const auto lowest = V::PackSaturating(lows, zero_point);

  const auto codes = [](const uint8_t* from, int zero) {
    return __builtin_convertvector(V::WidenToInts(from) - zero, Float);
  };
  constexpr int64_t kSize = SizeOf(kSource);
  const uint8_t* source = static_cast<const uint8_t*>(b.source.data) + c * kSize;
  for (int64_t row = 0, at = c; row < b.rows;
       ++row, source += b.source_stride * kSize, at += b.stride) {
    Float v[kParts];
    OCTET_UNROLL
    for (int p = 0; p < kParts; ++p) {
      const uint8_t* const from = source + p * V::kLanes * kSize;
      const Float t = kSource == Type::kUint8   ? codes(from, b.source.zero_point) * gate[p]
                      : kSource == Type::kInt32 ? __builtin_convertvector(Load<Int>(from), Float)
                                                : Load<Float>(from);
      v[p] = t * scale[p] + bias[p];
      if constexpr (kResidual) {
        v[p] += codes(static_cast<const uint8_t*>(b.residual) + at + p * V::kLanes,
                      residual_zero_point) *
                residual_scale[p];
      }
      v[p] = Min(high, v[p]);
    }
    Store(static_cast<uint8_t*>(b.out) + at, Max(V::PackSaturating(v, zero_point), lowest));
  }
}

// Finishes channels [c, c + count) of every row, with their parameters held in registers.
template <class V, Type kSource, Form kForm, class Count>
void FinishUnit(const Epilogue& epilogue, const Block& block, int64_t c, Count count) {
  using Float = typename V::Float;
  constexpr int kParts = V::kParts;
  constexpr bool kAny = kForm == Form::kLinear || kForm == Form::kActivated;
  // Copies, since a store of codes could alias anything behind a pointer.
  const Block b = block;
  const bool has_residual = kAny ? b.residual != nullptr : kForm == Form::kCodesWithResidualCodes;
  const Type residual_type = kAny ? epilogue.residual.type : Type::kUint8;
  [[maybe_unused]] const Activation activation = epilogue.activation;
  const bool writes_codes = !kAny || epilogue.type == Type::kUint8;
  const int zero_point = epilogue.zero_point, residual_zero_point = epilogue.residual.zero_point;
  [[maybe_unused]] const float alpha = epilogue.alpha;

  Float scale[kParts], bias[kParts], residual_scale[kParts], activation_scale[kParts];
  Float gate[kParts];
  LoadParameter<V>(kSource == Type::kUint8, b.gate, b.channel + c, count, gate);
  LoadParameter<V>(true, epilogue.scale, b.channel + c, count, scale);
  LoadParameter<V>(true, epilogue.bias, b.channel + c, count, bias);
  LoadParameter<V>(has_residual, epilogue.residual_scale, b.channel + c, count, residual_scale);
  LoadParameter<V>(kForm == Form::kActivated, epilogue.activation_scale, b.channel + c, count,
                   activation_scale);
  // The type's own limits are whole numbers, so they can be applied before rounding.
  const auto bound = [&](float value) {
    return Splat<Float>(writes_codes ? Clamp<float>(value, -zero_point, 255 - zero_point) : value);
  };
  const Float low = bound(epilogue.min), high = bound(epilogue.max);

  const auto begin_row = [&](int64_t row, Float * v) __attribute__((always_inline)) {
    Float r[kParts] = {};
    LoadFloats<V>(kSource, b.source.data, c + row * b.source_stride, b.source.zero_point, count, v);
    if (has_residual) {
      LoadFloats<V>(residual_type, b.residual, c + row * b.stride, residual_zero_point, count, r);
    }
    OCTET_UNROLL
    for (int p = 0; p < kParts; ++p) {
      if (p * V::kLanes >= count) break;
      if constexpr (kSource == Type::kUint8) v[p] *= gate[p];
      v[p] = v[p] * scale[p] + bias[p];
      if (has_residual) v[p] = v[p] + r[p] * residual_scale[p];
    }
  };
  const auto end_row = [&](int64_t row, Float * v) __attribute__((always_inline)) {
    const int64_t at = c + row * b.stride;
    OCTET_UNROLL
    for (int p = 0; p < kParts; ++p) {
      const int first = p * V::kLanes;
      if (first >= count) break;
      if constexpr (kForm == Form::kActivated) {
        v[p] = ScaleActivated(activation, v[p], activation_scale[p]);
      }
      if (writes_codes) {
        v[p] = Min(Max(v[p], low), high);
      } else {
        StoreFirst(static_cast<float*>(b.out) + at + first, Clamp(v[p], low, high),
                   4 * (count - first));
      }
    }
    if (writes_codes)
      StoreFirst(static_cast<uint8_t*>(b.out) + at, V::Narrow(v, zero_point), count);
  };

  if constexpr (kForm == Form::kActivated) {
    // The last row stands in for any that a bundle lacks.
    constexpr int kRows = kBundled / kParts;
    for (int64_t row = 0; row < b.rows; row += kRows) {
      Bundle<Float> v = {};
      OCTET_UNROLL
      for (int r = 0; r < kRows; ++r) begin_row(Min(row + r, b.rows - 1), v.part + r * kParts);
      v = Activate<Bundle<Float>, Bundle<typename V::Uint>>(activation, alpha, v);
      OCTET_UNROLL
      for (int r = 0; r < kRows; ++r) end_row(Min(row + r, b.rows - 1), v.part + r * kParts);
    }
  } else {
    _Pragma("GCC unroll 2") for (int64_t row = 0; row < b.rows; ++row) {
      Float v[kParts];
      begin_row(row, v);
      end_row(row, v);
    }
  }
}

template <class V, Type kSource, Form kForm>
void Finish(const Epilogue& e, const Block& b) {
  int64_t done = 0;
  if constexpr (kForm <= Form::kCodesWithResidualCodes && kPacksWholeVectors<V>) {
    for (; done + V::kBytes <= b.channels; done += V::kBytes) {
      FinishVector<V, kSource, kForm == Form::kCodesWithResidualCodes>(e, b, done);
    }
  }
  constexpr bool kInBundles =
      kForm == Form::kActivated && kPacksWholeVectors<V> && kSource != Type::kUint8;
  if constexpr (kInBundles) {
    for (; done + V::kBytes <= b.channels; done += V::kBytes) {
      FinishBundles<V, kSource, kBundled>(e, b, done);
    }
    if constexpr (V::kParts == 1) {
      if (done + 2 * kUnit <= b.channels) {
        FinishBundles<V, kSource, 2>(e, b, done);
        done += 2 * kUnit;
      }
    }
  }
  ForEachUnit(b.channels - done, [&](int64_t c, auto count) {
    if constexpr (kInBundles && std::is_same_v<decltype(count), Constant<kUnit>>) {
      FinishBundles<V, kSource, V::kParts>(e, b, done + c);
    } else {
      FinishUnit<V, kSource, kForm>(e, b, done + c, count);
    }
  });
}

inline void CopySums(const Epilogue&, const Block& b) {
  for (int64_t row = 0; row < b.rows; ++row) {
    memcpy(static_cast<int32_t*>(b.out) + row * b.stride,
           static_cast<const int32_t*>(b.source.data) + row * b.source_stride, 4 * b.channels);
  }
}

template <class V, Type kSource>
Finisher FinisherFrom(const Epilogue& e, bool has_residual) {
  if (e.activation != Activation::kNone) return Finish<V, kSource, Form::kActivated>;
  const bool plain = e.type == Type::kUint8;
  if (plain && !has_residual) return Finish<V, kSource, Form::kCodes>;
  if (plain && e.residual.type == Type::kUint8) {
    return Finish<V, kSource, Form::kCodesWithResidualCodes>;
  }
  return Finish<V, kSource, Form::kLinear>;
}

template <class V>
Finisher ChooseFinisher(Type source, const Epilogue& e, bool has_residual) {
  if (e.type == Type::kInt32) return CopySums;
  if (source == Type::kInt32) return FinisherFrom<V, Type::kInt32>(e, has_residual);
  if (source == Type::kFloat) return FinisherFrom<V, Type::kFloat>(e, has_residual);
  return FinisherFrom<V, Type::kUint8>(e, has_residual);
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_FINISH_H_
