// The epilogue with an activation, over whole units of channels, for a family that packs whole
// vectors.
#ifndef TF_OPS_CORE_SIMD_FINISH_BUNDLES_H_
#define TF_OPS_CORE_SIMD_FINISH_BUNDLES_H_

#include "tf_ops/core/base/block.h"
#include "tf_ops/core/simd/bundle.h"
#include "tf_ops/core/simd/loads.h"

namespace octet {
namespace {

// Turns each SigmoidExponent into its Sigmoid, in fewer steps than that takes. With 128 added to
// the shift, ties round as before and the low bits are the exponent of twice the whole power.
// Doubling is exact, and so is the product with a power of two, which may therefore be fused.
template <class V>
__attribute__((noinline)) void Sigmoids(Bundle<typename V::Float>* bundles, int64_t count) {
  using Float = typename V::Float;
  constexpr float kShift = kRoundingShift + 128;
  for (int64_t n = 0; n < count; ++n) {
    const Bundle<Float> t = Get(bundles[n]);
    const Bundle<Float> shifted = t + kShift, fraction = Exp2Fraction(t - (shifted - kShift));
    OCTET_UNROLL
    for (int i = 0; i < kBundled; ++i) {
      const auto whole = BitCast<Float>(BitCast<typename V::Uint>(shifted.part[i]) << 23);
      bundles[n].part[i] = 2.0f / V::Fma(fraction.part[i], whole, Splat<Float>(2.0f));
    }
  }
}

template <class V, Activation kActivation>
__attribute__((noinline)) void ActivateEach(Bundle<typename V::Float>* bundles, int64_t count) {
  using Float = typename V::Float;
  for (Bundle<Float>* at = bundles; at < bundles + count; ++at) {
    Put(Activate<Bundle<Float>, Bundle<typename V::Uint>>(kActivation, 0, Get(*at)), *at);
  }
}

// Finishes kVectors vectors of every row, from channel `c` on. A bundle spans as many rows as fill
// it, and the last row stands in for any that it lacks.
template <class V, Type kSource, int kVectors>
__attribute__((noinline)) void FinishBundles(const Epilogue& epilogue, const Block& b, int64_t c) {
  using Float = typename V::Float;
  using Bytes = typename V::Bytes;
  constexpr int kRows = kBundled / kVectors;
  Float scale[kVectors], bias[kVectors], residual_scale[kVectors], activation_scale[kVectors];
  OCTET_UNROLL
  for (int p = 0; p < kVectors; p += V::kParts) {
    const auto load = [&](bool used, const PerChannel& values, Float* parts) {
      LoadParameter<V>(used, values, b.channel + c + p * V::kLanes, Constant<kUnit>(), parts + p);
    };
    load(true, epilogue.scale, scale);
    load(true, epilogue.bias, bias);
    load(b.residual, epilogue.residual_scale, residual_scale);
    load(true, epilogue.activation_scale, activation_scale);
  }
  // Copies, since a store of codes could alias anything behind a pointer.
  const Activation activation = epilogue.activation;
  const float alpha = epilogue.alpha;
  const bool writes_codes = epilogue.type == Type::kUint8;
  const int zero_point = epilogue.zero_point;
  const Operand residual{b.residual, epilogue.residual.type, epilogue.residual.zero_point};
  const int64_t rows = b.rows, stride = b.stride, source_stride = b.source_stride;
  const auto* const source = static_cast<const uint32_t*>(b.source.data) + c;
  void* const out = b.out;
  const auto bound = [&](float value) {
    return Splat<Float>(writes_codes ? Clamp<float>(value, -zero_point, 255 - zero_point) : value);
  };
  const Float low = bound(epilogue.min), high = bound(epilogue.max);
  const Float lows[kBundled] = {low, low, low, low};
  const Bytes lowest = V::PackSaturating(lows, zero_point);

  const auto row = [&](int64_t first, int i) {
    return i < kVectors ? first : Min(first + i / kVectors, rows - 1);
  };
  const auto at = [&](int64_t first, int i) {
    return row(first, i) * stride + c + i % kVectors * V::kLanes;
  };
  const auto begin = [&](int64_t first) __attribute__((always_inline)) {
    const Bundle<Float> v = Bundled<Float>([&](int i) {
      const uint32_t* const from =
          source + row(first, i) * source_stride + i % kVectors * V::kLanes;
      const Float t = kSource == Type::kInt32
                          ? __builtin_convertvector(Load<typename V::Int>(from), Float)
                          : Load<Float>(from);
      return t * scale[i % kVectors] + bias[i % kVectors];
    });
    if (!residual.data) return v;
    return Bundled<Float>([&](int i) {
      const void* const from = Advance(residual, at(first, i)).data;
      const Float r =
          residual.type == Type::kFloat
              ? Load<Float>(from)
              : __builtin_convertvector(
                    V::WidenToInts(static_cast<const uint8_t*>(from)) - residual.zero_point, Float);
      return v.part[i] + r * residual_scale[i % kVectors];
    });
  };
  const auto end = [&](int64_t first, Bundle<Float> v) __attribute__((always_inline)) {
    v = Bundled<Float>([&](int i) {
      return ScaleActivated(activation, v.part[i], activation_scale[i % kVectors]);
    });
    if (writes_codes) {
      v = Bundled<Float>([&](int i) { return Min(high, v.part[i]); });
      const Bytes codes = Max(V::PackSaturating(v.part, zero_point), lowest);
      OCTET_UNROLL
      for (int r = 0; r < kRows; ++r) {
        Store(static_cast<uint8_t*>(out) + at(first, r * kVectors),
              Slice<V::kBytes / kRows>(codes, r));
      }
    } else {
      OCTET_UNROLL
      for (int i = 0; i < kBundled; ++i) {
        Store(static_cast<float*>(out) + at(first, i), Clamp(v.part[i], low, high));
      }
    }
  };

  if (!HasSigmoid(activation) && !IsFast(activation)) {
    for (int64_t first = 0; first < rows; first += kRows) {
      end(first, ActivatePiecewise(activation, alpha, begin(first)));
    }
    return;
  }
  if constexpr (V::kBytes == 64) {  // which comes with the registers for one pass
    if (IsFast(activation)) {
      const auto run = [&](auto fast) __attribute__((always_inline)) {
        for (int64_t first = 0; first < rows; first += kRows) {
          end(first, Activate<Bundle<Float>, Bundle<typename V::Uint>>(fast, 0, begin(first)));
        }
      };
      return activation == Activation::kSwishFast ? run(Activation::kSwishFast)
                                                  : run(Activation::kGeluFast);
    }
  }
  // Three passes: in one, steps that wait for the end of so long a chain would fill the scheduler.
  constexpr int64_t kHeld = 16;
  Bundle<Float> values[kHeld], sigmoids[kHeld];
  for (int64_t first = 0; first < rows; first += kHeld * kRows) {
    const int64_t count = Min(kHeld, DivideUp(rows - first, kRows));
    if (IsFast(activation)) {
      for (int64_t n = 0; n < count; ++n) Put(begin(first + n * kRows), values[n]);
      activation == Activation::kSwishFast ? ActivateEach<V, Activation::kSwishFast>(values, count)
                                           : ActivateEach<V, Activation::kGeluFast>(values, count);
      for (int64_t n = 0; n < count; ++n) end(first + n * kRows, Get(values[n]));
      continue;
    }
    for (int64_t n = 0; n < count; ++n) {
      const Bundle<Float> v = begin(first + n * kRows);
      Put(v, values[n]);
      Put(SigmoidExponent(BeforeSigmoid(activation, v)), sigmoids[n]);
    }
    Sigmoids<V>(sigmoids, count);
    for (int64_t n = 0; n < count; ++n) {
      end(first + n * kRows, AfterSigmoid(activation, values[n], sigmoids[n]));
    }
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_FINISH_BUNDLES_H_
