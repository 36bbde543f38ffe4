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

// 2^f for f in [-0.5, 0.5].
template <class F>
OCTET_INLINE F Exp2Fraction(F f) {
  return (((f * 0.00959272031f + 0.0558990426f) * f + 0.240238085f) * f + 0.693124712f) * f + 1.0f;
}

// 2^t for t in [-100, 100], split into a whole power and a fraction.
template <class F, class U>
OCTET_INLINE F Exp2(F t) {
  const F shifted = t + kRoundingShift;
  const F fraction = Exp2Fraction(t - (shifted - kRoundingShift));
  const F whole = BitCast<F>((BitCast<U>(shifted) + 127u) << 23);
  return fraction * whole;
}

template <class F>
OCTET_INLINE F SigmoidExponent(F v) {
  return Clamp(v * -kLog2E, F{} - 100.0f, F{} + 100.0f);
}

template <class F, class U>
OCTET_INLINE F Sigmoid(F v) {
  return 1.0f / (Exp2<F, U>(SigmoidExponent(v)) + 1.0f);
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

// These activations are AfterSigmoid(v, Sigmoid(BeforeSigmoid(v))).
OCTET_INLINE bool HasSigmoid(Activation activation) {
  return activation >= Activation::kSigmoid && activation <= Activation::kGeluTanh;
}

template <class F>
OCTET_INLINE F BeforeSigmoid(Activation activation, F v) {
  if (activation == Activation::kTanh) return v * 2.0f;
  if (activation == Activation::kGelu) return NormalLogit(v);
  if (activation == Activation::kGeluTanh) return (v * v * 0.0713548163f + 1.59576912f) * v;
  return v;
}

template <class F>
OCTET_INLINE F AfterSigmoid(Activation activation, F v, F sigmoid) {
  if (activation == Activation::kSigmoid) return sigmoid;
  if (activation == Activation::kTanh) return sigmoid * 2.0f - 1.0f;
  return v * sigmoid;
}

// Swish and GELU are both max(v, 0) - a * tail(a) with a = |v|. Their fast forms take a minimax fit
// of the tail, as a chain of squares, which needs no division and reaches a high degree in few
// steps. Past the fit's end the product stays as it is there, within the error of 0.
OCTET_INLINE bool IsFast(Activation activation) {
  return activation == Activation::kSwishFast || activation == Activation::kGeluFast;
}

template <class F>
OCTET_INLINE F Square(F v) {
  return v * v;
}

template <class F, class U>
OCTET_INLINE F Magnitude(F v) {
  return BitCast<F>(BitCast<U>(v) & 0x7fffffffu);
}

template <class F, class U>
OCTET_INLINE F SwishFast(F v) {
  const F a = AtMost(Magnitude<F, U>(v), F{} + 11.9223394f);
  const F w = Square(Square(a * -0.0636802465f + 0.89758426f)) + 0.132642046f;
  return AtLeast(v, F{}) - a * Square(Square(Square(w) - 0.903913438f) - 0.792976081f);
}

template <class F, class U>
OCTET_INLINE F GeluFast(F v) {
  const F a = AtMost(Magnitude<F, U>(v), F{} + 4.38360023f);
  const F w = Square(a * -0.179620922f + 0.801532567f) - 0.924642146f;
  return AtLeast(v, F{}) - a * Square(Square(Square(w) - 0.920251429f));
}

// Any of the others.
template <class F>
OCTET_INLINE F ActivatePiecewise(Activation activation, float alpha, F v) {
  if (activation == Activation::kLeakyRelu) return Leak(v, alpha);
  if (activation == Activation::kHardSwish) return v * HardSigmoid(v);
  if (activation == Activation::kHardSigmoid) return HardSigmoid(v);
  return v;
}

template <class F, class U>
OCTET_INLINE F Activate(Activation activation, float alpha, F v) {
  if (activation == Activation::kSwishFast) return SwishFast<F, U>(v);
  if (activation == Activation::kGeluFast) return GeluFast<F, U>(v);
  if (!HasSigmoid(activation)) return ActivatePiecewise(activation, alpha, v);
  return AfterSigmoid(activation, v, Sigmoid<F, U>(BeforeSigmoid(activation, v)));
}

// What follows Activate. PReLU is all in here, with the activation's scales as its slopes.
template <class F>
OCTET_INLINE F ScaleActivated(Activation activation, F v, F scale) {
  if (activation == Activation::kPrelu) return v > F{} ? v : v * scale;
  return v * scale;
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_ACTIVATIONS_H_
