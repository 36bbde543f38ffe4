// The epilogue's activations, written once for scalars, CPU vectors and CUDA. Every constant and
// the order of every operation here is part of the arithmetic contract.
#ifndef TF_OPS_CORE_BASE_ACTIVATIONS_H_
#define TF_OPS_CORE_BASE_ACTIVATIONS_H_

#include <cstdint>
#include <cstring>

#include "tf_ops/core/base/types.h"

#ifdef __CUDACC__
#define OCTET_INLINE static __host__ __device__ __forceinline__
#else
#define OCTET_INLINE static inline __attribute__((always_inline))
#endif

namespace octet {

// Below, F is float or a vector of floats, and U the matching uint32_t or vector of them.

// Adding this to a float within 2^22 of zero rounds it, half to even, into the sum's low bits.
constexpr float kRoundingShift = 12582912.0f;

template <class To, class From>
OCTET_INLINE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// These keep a NaN.
template <class F>
OCTET_INLINE F AtLeast(F v, F low) {
  return v < low ? low : v;
}

template <class F>
OCTET_INLINE F AtMost(F v, F high) {
  return high < v ? high : v;
}

template <class F>
OCTET_INLINE F Clamp(F v, F low, F high) {
  return AtMost(AtLeast(v, low), high);
}

template <class F>
OCTET_INLINE F Leak(F v, float alpha) {
  return v > F{} ? v : v * alpha;
}

constexpr float kLog2E = 1.44269504f;

// 2^t for t in [-100, 100], split into a whole power and a polynomial on [-0.5, 0.5].
template <class F, class U>
OCTET_INLINE F Exp2(F t) {
  const F shifted = t + kRoundingShift;
  const F f = t - (shifted - kRoundingShift);
  const F fraction =
      (((f * 0.00959272031f + 0.0558990426f) * f + 0.240238085f) * f + 0.693124712f) * f + 1.0f;
  const F whole = BitCast<F>((BitCast<U>(shifted) + 127u) << 23);
  return fraction * whole;
}

template <class F, class U>
OCTET_INLINE F Sigmoid(F v) {
  return 1.0f / (Exp2<F, U>(Clamp(v * -kLog2E, F{} - 100.0f, F{} + 100.0f)) + 1.0f);
}

// e^v for v <= 0. Results under 2^-60 are 0, so that a masked key adds nothing at all.
template <class F, class U>
OCTET_INLINE F SoftmaxWeight(F v) {
  const F t = v * kLog2E;
  return t < F{} - 60.0f ? F{} : Exp2<F, U>(t);
}

template <class F>
OCTET_INLINE F HardSigmoid(F v) {
  return Clamp(v + 3.0f, F{}, F{} + 6.0f) * (1.0f / 6.0f);
}

// An odd polynomial whose sigmoid is the normal distribution function.
template <class F>
OCTET_INLINE F NormalLogit(F v) {
  const F s = AtMost(v * v, F{} + 25.0f);
  return (((s * -2.45236915e-5f - 4.24857833e-4f) * s + 0.0732115433f) * s + 1.5955447f) * v;
}

template <class F, class U>
OCTET_INLINE F Activate(Activation activation, float alpha, F v) {
  switch (activation) {
    case Activation::kNone:
    case Activation::kPrelu:
      break;
    case Activation::kLeakyRelu:
      return Leak(v, alpha);
    case Activation::kHardSwish:
      return v * HardSigmoid(v);
    case Activation::kHardSigmoid:
      return HardSigmoid(v);
    case Activation::kSigmoid:
      return Sigmoid<F, U>(v);
    case Activation::kSwish:
      return v * Sigmoid<F, U>(v);
    case Activation::kTanh:
      return Sigmoid<F, U>(v * 2.0f) * 2.0f - 1.0f;
    case Activation::kGelu:
      return v * Sigmoid<F, U>(NormalLogit(v));
    case Activation::kGeluTanh:
      return v * Sigmoid<F, U>((v * v * 0.0713548163f + 1.59576912f) * v);
  }
  return v;
}

// What follows Activate. PReLU is all in here, with the activation's scales as its slopes.
template <class F>
OCTET_INLINE F ScaleActivated(Activation activation, F v, F scale) {
  if (activation == Activation::kPrelu) return v > F{} ? v : v * scale;
  return v * scale;
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_ACTIVATIONS_H_
