// Several vectors that take each step of a formula together. An activation is one long chain of
// dependent steps, and a core looks too short a way ahead to overlap those of successive vectors.
#ifndef TF_OPS_CORE_SIMD_BUNDLE_H_
#define TF_OPS_CORE_SIMD_BUNDLE_H_

#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

constexpr int kBundled = 4;

template <class T>
struct Bundle {
  T part[kBundled];
};

template <class T, class Make>
OCTET_INLINE Bundle<T> Bundled(Make make) {
  Bundle<T> bundle;
  OCTET_UNROLL
  for (int i = 0; i < kBundled; ++i) bundle.part[i] = make(i);
  return bundle;
}

// A bundle to and from memory. GCC would copy the whole struct in pieces of 16 bytes.
template <class T>
OCTET_INLINE Bundle<T> Get(const Bundle<T>& from) {
  return Bundled<T>([&](int i) { return from.part[i]; });
}

template <class T>
OCTET_INLINE void Put(const Bundle<T>& bundle, Bundle<T>& to) {
  OCTET_UNROLL
  for (int i = 0; i < kBundled; ++i) to.part[i] = bundle.part[i];
}

template <class T>
OCTET_INLINE T PartOf(const Bundle<T>& bundle, int i) {
  return bundle.part[i];
}
template <class Scalar>
OCTET_INLINE Scalar PartOf(Scalar scalar, int) {
  return scalar;
}

// Keeps a step in its place, where GCC would finish one part before it starts the next. It also
// hides a constant bound, which GCC would apply by a comparison and a blend.
template <class T>
OCTET_INLINE T Pinned(T value) {
#if defined(__x86_64__) && !defined(OCTET_SIMDE)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

// Defines `name` for a bundle and a bundle or a scalar, from its value for the parts `a` and `b`.
#define OCTET_PARTWISE(name, Second, value)                   \
  OCTET_INLINE Bundle<T> name(Bundle<T> left, Second right) { \
    OCTET_UNROLL                                              \
    for (int i = 0; i < kBundled; ++i) {                      \
      const auto a = left.part[i];                            \
      const auto b = PartOf(right, i);                        \
      left.part[i] = Pinned(value);                           \
    }                                                         \
    return left;                                              \
  }

// clang-format off
template <class T, class U> OCTET_PARTWISE(operator+, U, a + b)
template <class T, class U> OCTET_PARTWISE(operator-, U, a - b)
template <class T, class U> OCTET_PARTWISE(operator*, U, a * b)
template <class T> OCTET_PARTWISE(operator&, uint32_t, a & b)
template <class T> OCTET_PARTWISE(operator<<, int, a << b)
template <class T> OCTET_PARTWISE(AtLeast, Bundle<T>, octet::AtLeast(a, Pinned(b)))
template <class T> OCTET_PARTWISE(AtMost, Bundle<T>, octet::AtMost(a, Pinned(b)))
template <class T> OCTET_PARTWISE(Leak, float, octet::Leak(a, b))
template <class T> OCTET_PARTWISE(Into, float, b / a)
template <class T> OCTET_PARTWISE(From, float, b - a)
// clang-format on
#undef OCTET_PARTWISE

template <class T>
OCTET_INLINE Bundle<T> operator/(float dividend, Bundle<T> divisor) {
  return Into(divisor, dividend);
}

template <class T>
OCTET_INLINE Bundle<T> operator-(float minuend, Bundle<T> subtrahend) {
  return From(subtrahend, minuend);
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_BUNDLE_H_
