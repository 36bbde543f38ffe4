// The epilogue of docs/arithmetic.md, which ends every op.
#ifndef TF_OPS_CORE_SIMD_FINISH_H_
#define TF_OPS_CORE_SIMD_FINISH_H_

#include "tf_ops/core/memory.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

// One unit of channels, as floats.
template <class V>
struct Floats {
  using Float = typename V::Float;
  using Int = typename V::Int;
  Float part[V::kParts];

  template <class Count>
  OCTET_INLINE Floats Of(Type type, const void* data, int64_t at, int zero_point, Count count) {
    Floats floats;
    Int codes[V::kParts] = {};
    if (type == Type::kUint8) {
      V::Widen(LoadFirst<Unit>(static_cast<const uint8_t*>(data) + at, count), codes);
    }
    OCTET_UNROLL
    for (int p = 0; p < V::kParts; ++p) {
      const int first = p * V::kLanes;
      if (type == Type::kUint8) {
        floats.part[p] = __builtin_convertvector(codes[p] - zero_point, Float);
      } else if (first >= count) {
        floats.part[p] = Float{};
      } else if (type == Type::kInt32) {  // sums are padded to whole vectors
        const Int sums = Load<Int>(static_cast<const int32_t*>(data) + at + first);
        floats.part[p] = __builtin_convertvector(sums, Float);
      } else {
        floats.part[p] =
            LoadFirst<Float>(static_cast<const float*>(data) + at + first, 4 * (count - first));
      }
    }
    return floats;
  }

  template <class Count>
  OCTET_INLINE Floats Of(const PerChannel& values, int64_t channel, Count count) {
    if (values.data && values.stride) return Of(Type::kFloat, values.data, channel, 0, count);
    Floats floats;
    for (Float& part : floats.part) part = Splat<Float>(values.data ? *values.data : 0.0f);
    return floats;
  }
};

// The two commonest epilogues get loops of their own, free of tests.
enum class Form { kCodes, kCodesWithResidualCodes, kAny };

// Finishes channels [c, c + count) of every row, with their parameters held in registers.
template <class V, Type kSource, Form kForm, class Count>
void FinishUnit(const Epilogue& epilogue, const Block& block, int64_t c, Count count) {
  using Float = typename V::Float;
  constexpr bool kAny = kForm == Form::kAny;
  // Copies, since a store of codes could alias anything behind a pointer.
  const Block b = block;
  const bool has_residual = kAny ? b.residual != nullptr : kForm == Form::kCodesWithResidualCodes;
  const Type residual_type = kAny ? epilogue.residual.type : Type::kUint8;
  const Activation activation = kAny ? epilogue.activation : Activation::kNone;
  const bool writes_codes = !kAny || epilogue.type == Type::kUint8;
  const int zero_point = epilogue.zero_point, residual_zero_point = epilogue.residual.zero_point;
  const float alpha = epilogue.alpha;

  const auto parameter = [&](bool used, const PerChannel& values) __attribute__((always_inline)) {
    return used ? Floats<V>::Of(values, b.channel + c, count) : Floats<V>{};
  };
  const auto scale = parameter(true, epilogue.scale), bias = parameter(true, epilogue.bias);
  const auto residual_scale = parameter(has_residual, epilogue.residual_scale);
  const auto activation_scale =
      parameter(activation != Activation::kNone, epilogue.activation_scale);
  // The type's own limits are whole numbers, so they can be applied before rounding.
  const auto bound = [&](float value) {
    return Splat<Float>(writes_codes ? Clamp<float>(value, -zero_point, 255 - zero_point) : value);
  };
  const Float low = bound(epilogue.min), high = bound(epilogue.max);

  for (int64_t row = 0, from = c, at = c; row < b.rows;
       ++row, from += b.source_stride, at += b.stride) {
    auto values = Floats<V>::Of(kSource, b.source.data, from, b.source.zero_point, count);
    const auto residual =
        has_residual ? Floats<V>::Of(residual_type, b.residual, at, residual_zero_point, count)
                     : Floats<V>{};
    OCTET_UNROLL
    for (int p = 0; p < V::kParts; ++p) {
      const int first = p * V::kLanes;
      if (first >= count) break;
      Float v = values.part[p] * scale.part[p] + bias.part[p];
      if (has_residual) v = v + residual.part[p] * residual_scale.part[p];
      if (activation != Activation::kNone) {
        v = Activate<Float, typename V::Uint>(activation, alpha, v) * activation_scale.part[p];
      }
      if (writes_codes) {
        values.part[p] = Min(Max(v, low), high);
      } else {
        StoreFirst(static_cast<float*>(b.out) + at + first, Clamp(v, low, high),
                   4 * (count - first));
      }
    }
    if (writes_codes) {
      StoreFirst(static_cast<uint8_t*>(b.out) + at, V::Narrow(values.part, zero_point), count);
    }
  }
}

template <class V, Type kSource>
void FinishFrom(const Epilogue& e, const Block& b) {
  const bool plain = e.type == Type::kUint8 && e.activation == Activation::kNone;
  ForEachUnit(b.channels, [&](int64_t c, auto count) {
    if (plain && !b.residual) {
      FinishUnit<V, kSource, Form::kCodes>(e, b, c, count);
    } else if (plain && e.residual.type == Type::kUint8) {
      FinishUnit<V, kSource, Form::kCodesWithResidualCodes>(e, b, c, count);
    } else {
      FinishUnit<V, kSource, Form::kAny>(e, b, c, count);
    }
  });
}

template <class V>
void Finish(const Epilogue& e, const Block& b) {
  if (e.type == Type::kInt32) {
    for (int64_t row = 0; row < b.rows; ++row) {
      memcpy(static_cast<int32_t*>(b.out) + row * b.stride,
             static_cast<const int32_t*>(b.source.data) + row * b.source_stride, 4 * b.channels);
    }
  } else if (b.source.type == Type::kInt32) {
    FinishFrom<V, Type::kInt32>(e, b);
  } else if (b.source.type == Type::kFloat) {
    FinishFrom<V, Type::kFloat>(e, b);
  } else {
    FinishFrom<V, Type::kUint8>(e, b);
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_FINISH_H_
