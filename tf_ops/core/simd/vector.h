// What the micro-kernel templates in this folder share. Each family includes them once, with its
// own compiler flags, so everything here has internal linkage and calls no inline function of the
// standard library: the linker could otherwise hand wide instructions to another family's callers.
//
// A family supplies a struct V derived from Vectors<bytes>, with
//   Widen(bytes, parts)             16 codes to int32 vectors
//   Narrow(parts, zero_point)       floats in [-zero_point, 255 - zero_point] to 16 codes
//   WidenToWords(codes)             a vector of int16 from as many codes in memory
// and one or two "dot" structs (see gemm.h).
#ifndef TF_OPS_CORE_SIMD_VECTOR_H_
#define TF_OPS_CORE_SIMD_VECTOR_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __AVX512BW__
#include "tf_ops/core/simd/intrinsics.h"
#endif

#include "tf_ops/core/base/activations.h"
#include "tf_ops/core/base/family.h"

// Tests that emulate or instrument each instruction define it as nothing, and so compile far
// sooner.
#ifndef OCTET_UNROLL
#define OCTET_UNROLL _Pragma("GCC unroll 36")
#endif

namespace octet {
namespace {

// Kernels walk the channels in units of 16: one 128-bit vector of codes.
constexpr int kUnit = 16;
typedef uint8_t Unit __attribute__((vector_size(kUnit)));
typedef uint64_t UnitHalves __attribute__((vector_size(kUnit)));

template <class T, int kBytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
};

template <int kSize>
struct Vectors {
  using Float = typename VectorOf<float, kSize>::type;
  using Int = typename VectorOf<int32_t, kSize>::type;
  using Uint = typename VectorOf<uint32_t, kSize>::type;
  using Words = typename VectorOf<int16_t, kSize>::type;
  using UnsignedWords = typename VectorOf<uint16_t, kSize>::type;
  using Bytes = typename VectorOf<uint8_t, kSize>::type;
  static constexpr int kBytes = kSize;
  static constexpr int kLanes = kSize / 4;
  static constexpr int kParts = kUnit / kLanes;  // vectors of 32-bit lanes in a unit

  // a * b + c, rounded once. A family with an instruction for it hides this.
  OCTET_INLINE Float Fma(Float a, Float b, Float c) {
    for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
  }

  // A vector of int32 from as many int8 in memory. Likewise.
  OCTET_INLINE Int WidenSigned(const uint8_t* bytes) {
    Int values;
    for (int i = 0; i < kLanes; ++i) values[i] = static_cast<int8_t>(bytes[i]);
    return values;
  }
};

template <class T>
struct __attribute__((packed, may_alias)) Unaligned {
  T value;
};

template <class T>
OCTET_INLINE T Load(const void* from) {
  return static_cast<const Unaligned<T>*>(from)->value;
}

template <class T>
OCTET_INLINE void Store(void* to, T value) {
  static_cast<Unaligned<T>*>(to)->value = value;
}

// The same for the first `bytes` bytes only; the others load as zero.
#ifdef __AVX512BW__
// A byte that its mask leaves out is not touched, and cannot fault.
OCTET_INLINE uint64_t FirstBits(int64_t count) { return count > 0 ? ~0ull >> (64 - count) : 0; }

template <class T>
OCTET_INLINE T LoadPart(const void* from, int64_t bytes) {
  const uint64_t mask = FirstBits(bytes);
  if constexpr (sizeof(T) == 16) return BitCast<T>(_mm_maskz_loadu_epi8(mask, from));
  if constexpr (sizeof(T) == 32) return BitCast<T>(_mm256_maskz_loadu_epi8(mask, from));
  if constexpr (sizeof(T) == 64) return BitCast<T>(_mm512_maskz_loadu_epi8(mask, from));
}

template <class T>
OCTET_INLINE void StorePart(void* to, T value, int64_t bytes) {
  const uint64_t mask = FirstBits(bytes);
  if constexpr (sizeof(T) == 16) _mm_mask_storeu_epi8(to, mask, BitCast<__m128i>(value));
  if constexpr (sizeof(T) == 32) _mm256_mask_storeu_epi8(to, mask, BitCast<__m256i>(value));
  if constexpr (sizeof(T) == 64) _mm512_mask_storeu_epi8(to, mask, BitCast<__m512i>(value));
}
#else
// Part of a unit moves as two pieces that may overlap. A call to memcpy would spill the caller's
// vectors, and a load of what it wrote would wait until those stores had retired.
template <class T>
OCTET_INLINE T LoadPart(const void* from, int64_t bytes) {
  T value = {};
  if (bytes <= 0) return value;
  if constexpr (sizeof(T) == kUnit) {
    const auto* const first = static_cast<const uint8_t*>(from);
    const auto ends = [&](auto piece) __attribute__((always_inline)) {
      using Piece = decltype(piece);
      const int64_t last = bytes - sizeof piece;
      return Load<Piece>(first) | uint64_t{Load<Piece>(first + last)} << 8 * last;
    };
    if (bytes > 8) {
      const uint64_t high = Load<uint64_t>(first + bytes - 8) >> 8 * (kUnit - bytes);
      return BitCast<T>(UnitHalves{Load<uint64_t>(first), high});
    }
    const uint64_t low = bytes >= 4 ? ends(uint32_t{}) : bytes >= 2 ? ends(uint16_t{}) : *first;
    return BitCast<T>(UnitHalves{low, 0});
  }
  memcpy(&value, from, bytes);
  return value;
}

template <class T>
OCTET_INLINE void StorePart(void* to, T value, int64_t bytes) {
  if (bytes <= 0) return;
  if constexpr (sizeof(T) == kUnit) {
    auto* const first = static_cast<uint8_t*>(to);
    const auto halves = BitCast<UnitHalves>(value);
    const auto ends = [&](auto piece) __attribute__((always_inline)) {
      using Piece = decltype(piece);
      const int64_t last = bytes - sizeof piece;
      Store(first, static_cast<Piece>(halves[0]));
      Store(first + last, static_cast<Piece>(halves[0] >> 8 * last));
    };
    if (bytes > 8) {
      // The second store mends the low bytes that the first one zeroes.
      Store(first + bytes - 8, halves[1] << 8 * (kUnit - bytes));
      Store(first, halves[0]);
    } else {
      bytes >= 4 ? ends(uint32_t{}) : bytes >= 2 ? ends(uint16_t{}) : ends(uint8_t{});
    }
  } else {
    const T copy = value;
    memcpy(to, &copy, bytes);
  }
}
#endif

// Likewise for any count, with the commonest ones as plain moves.
template <class T>
OCTET_INLINE T LoadFirst(const void* from, int64_t bytes) {
  if (bytes >= int64_t{sizeof(T)}) return Load<T>(from);
  if constexpr (sizeof(T) == kUnit) {
    if (bytes == 8) return BitCast<T>(UnitHalves{Load<uint64_t>(from), 0});
  }
  return LoadPart<T>(from, bytes);
}

template <class T>
OCTET_INLINE void StoreFirst(void* to, T value, int64_t bytes) {
  if (bytes >= int64_t{sizeof(T)}) return Store(to, value);
  if constexpr (sizeof(T) == kUnit) {
    if (bytes == 8) return Store(to, BitCast<UnitHalves>(value)[0]);
  }
  StorePart(to, value, bytes);
}

// As LoadFirst, but with no branch where the instructions have masks.
template <class T>
OCTET_INLINE T LoadSome(const void* from, int64_t bytes) {
#ifdef __AVX512BW__
  return LoadPart<T>(from, bytes);
#else
  return LoadFirst<T>(from, bytes);
#endif
}

// Subtracting zero keeps the sign of a float zero, where adding would not.
template <class T, class Scalar>
OCTET_INLINE T Splat(Scalar scalar) {
  return scalar - T{};
}

// Both give `b` if either is NaN, as the x86 instructions do.
template <class T>
OCTET_INLINE constexpr T Min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
OCTET_INLINE constexpr T Max(T a, T b) {
  return b < a ? a : b;
}

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Calls f(Constant<n>()) for an `n` in 1..kMax that is known only at run time.
template <int kMax, class F>
OCTET_INLINE void WithConstant(int64_t n, F f) {
  if constexpr (kMax > 1) {
    if (n < kMax) return WithConstant<kMax - 1>(n, f);
  }
  f(Constant<kMax>());
}

// Calls f(first channel, count) for each unit. The count is a Constant for whole and half units.
template <class F>
OCTET_INLINE void ForEachUnit(int64_t channels, F f) {
  int64_t c = 0;
  for (; c + kUnit <= channels; c += kUnit) f(c, Constant<kUnit>());
  if (channels - c == kUnit / 2) {
    f(c, Constant<kUnit / 2>());
  } else if (c < channels) {
    f(c, static_cast<int>(channels - c));
  }
}

template <class Half, class Bytes>
OCTET_INLINE Half HalfOf(Bytes bytes, bool upper) {
  const auto v = BitCast<typename VectorOf<int32_t, sizeof bytes>::type>(bytes);
  if constexpr (sizeof v == 64) {
    return BitCast<Half>(upper ? __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15)
                               : __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7));
  } else if constexpr (sizeof v == 32) {
    return BitCast<Half>(upper ? __builtin_shufflevector(v, v, 4, 5, 6, 7)
                               : __builtin_shufflevector(v, v, 0, 1, 2, 3));
  } else {
    return BitCast<Half>(upper ? __builtin_shufflevector(v, v, 2, 3)
                               : __builtin_shufflevector(v, v, 0, 1));
  }
}

// Part `index` of a vector, in registers.
template <int kSize, class Bytes>
OCTET_INLINE auto Slice(Bytes bytes, int index) {
  if constexpr (sizeof bytes == kSize) {
    return bytes;
  } else {
    using Half = typename VectorOf<uint8_t, sizeof bytes / 2>::type;
    constexpr int kInHalf = sizeof(Half) / kSize;
    return Slice<kSize>(HalfOf<Half>(bytes, index / kInHalf), index % kInHalf);
  }
}

// The lanes combined by halves.
template <class Vector, class Combine>
OCTET_INLINE auto Reduce(Vector v, Combine combine) {
  using Lane = std::remove_reference_t<decltype(v[0])>;
  if constexpr (sizeof v == 2 * sizeof(Lane)) {
    return combine(v[0], v[1]);
  } else {
    typename VectorOf<Lane, sizeof v / 2>::type halves[2];
    memcpy(halves, &v, sizeof v);
    return Reduce(combine(halves[0], halves[1]), combine);
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_VECTOR_H_
