// The instructions that the VNNI kernels use, at each width of vector.
#ifndef TF_OPS_CORE_FAMILIES_VNNI_INSTRUCTIONS_H_
#define TF_OPS_CORE_FAMILIES_VNNI_INSTRUCTIONS_H_

#include "tf_ops/core/simd/x86.h"

namespace octet {
namespace {

// Adds each lane's products to `sum`. Around the intrinsics, GCC 12 copies the sums.
#if defined(OCTET_SIMDE)
#define OCTET_DOT(mm, name) \
  sum = BitCast<Int>(mm##_##name##_epi32(BitCast<Raw>(sum), BitCast<Raw>(x), BitCast<Raw>(w)))
#elif defined(__AVX512VNNI__)
#define OCTET_DOT(mm, name) asm("vp" #name " %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w))
#else
#define OCTET_DOT(mm, name) asm("%{vex%} vp" #name " %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w))
#endif

// Unpacking and packing work within each 128 bits, and undo each other's order.
template <int kSize>
struct Instructions;

#define OCTET_INSTRUCTIONS(size, bits, mm)                                        \
  template <>                                                                     \
  struct Instructions<size> : Vectors<size> {                                     \
    using Raw = __m##bits##i;                                                     \
                                                                                  \
    OCTET_INLINE Int DotBytes(Int sum, Int x, Int w) {                            \
      OCTET_DOT(mm, dpbusd);                                                      \
      return sum;                                                                 \
    }                                                                             \
                                                                                  \
    OCTET_INLINE Int DotWords(Int sum, Int x, Int w) {                            \
      OCTET_DOT(mm, dpwssd);                                                      \
      return sum;                                                                 \
    }                                                                             \
                                                                                  \
    /* Byte r of each word comes from rows[r]. */                                 \
    OCTET_INLINE void Unpack(const Bytes* rows, Int* words) {                     \
      const Raw a = BitCast<Raw>(rows[0]), b = BitCast<Raw>(rows[1]);             \
      const Raw c = BitCast<Raw>(rows[2]), d = BitCast<Raw>(rows[3]);             \
      const Raw ab[] = {mm##_unpacklo_epi8(a, b), mm##_unpackhi_epi8(a, b)};      \
      const Raw cd[] = {mm##_unpacklo_epi8(c, d), mm##_unpackhi_epi8(c, d)};      \
      for (int i = 0; i < 2; ++i) {                                               \
        words[2 * i] = BitCast<Int>(mm##_unpacklo_epi16(ab[i], cd[i]));           \
        words[2 * i + 1] = BitCast<Int>(mm##_unpackhi_epi16(ab[i], cd[i]));       \
      }                                                                           \
    }                                                                             \
                                                                                  \
    OCTET_INLINE Int Round(Float v) {                                             \
      return BitCast<Int>(mm##_cvtps_epi32(BitCast<__m##bits>(v)));               \
    }                                                                             \
                                                                                  \
    /* These three saturate. */                                                   \
    OCTET_INLINE Words Pack(Int a, Int b) {                                       \
      return BitCast<Words>(mm##_packs_epi32(BitCast<Raw>(a), BitCast<Raw>(b)));  \
    }                                                                             \
    OCTET_INLINE Bytes Pack(Words a, Words b) {                                   \
      return BitCast<Bytes>(mm##_packus_epi16(BitCast<Raw>(a), BitCast<Raw>(b))); \
    }                                                                             \
    OCTET_INLINE Words Add(Words a, Words b) {                                    \
      return BitCast<Words>(mm##_adds_epi16(BitCast<Raw>(a), BitCast<Raw>(b)));   \
    }                                                                             \
  }

OCTET_INSTRUCTIONS(16, 128, _mm);
OCTET_INSTRUCTIONS(32, 256, _mm256);
#if defined(__AVX512VNNI__) || defined(OCTET_SIMDE)
OCTET_INSTRUCTIONS(64, 512, _mm512);
#endif
#undef OCTET_INSTRUCTIONS
#undef OCTET_DOT

// A vector of kFolds equal parts from memory. kFolds is 1 or 2.
template <class T, int kFolds>
OCTET_INLINE T LoadRepeated(const void* from) {
  if constexpr (kFolds == 1) {
    return Load<T>(from);
  } else if constexpr (sizeof(T) == 32) {
    return BitCast<T>(Ymm::Repeat(Load<Unit>(from)));
  } else {
    return BitCast<T>(_mm512_broadcast_i64x4(BitCast<__m256i>(Load<Ymm::Bytes>(from))));
  }
}

// Likewise, with each part from a place of its own.
template <class T, int kFolds>
OCTET_INLINE T LoadJoined(const uint8_t* const (&from)[kFolds]) {
  if constexpr (kFolds == 1) {
    return Load<T>(from[0]);
  } else {
    using Half = typename Vectors<sizeof(T) / 2>::Int;
    const Half a = Load<Half>(from[0]), b = Load<Half>(from[1]);
    if constexpr (sizeof(T) == 32) {
      return BitCast<T>(_mm256_inserti128_si256(_mm256_castsi128_si256(BitCast<__m128i>(a)),
                                                BitCast<__m128i>(b), 1));
    } else {
      return BitCast<T>(
          _mm512_inserti64x4(_mm512_castsi256_si512(BitCast<__m256i>(a)), BitCast<__m256i>(b), 1));
    }
  }
}

// Moves groups of four bytes from the order of packing to that of memory, or with kBack the other
// way. InOrder keeps clang 18 from merging this with a neighbouring shuffle, which it gets wrong.
template <bool kBack = false, class Bytes>
OCTET_INLINE Bytes Reorder(Bytes bytes) {
  if constexpr (sizeof bytes == 16) return bytes;
  const auto v = BitCast<typename Vectors<sizeof bytes>::Int>(InOrder(bytes));
  auto moved = v;
  if constexpr (sizeof v == 64) {
    moved = __builtin_shufflevector(v, v, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  } else if constexpr (sizeof v == 32 && kBack) {
    moved = __builtin_shufflevector(v, v, 0, 2, 4, 6, 1, 3, 5, 7);
  } else if constexpr (sizeof v == 32) {
    moved = __builtin_shufflevector(v, v, 0, 4, 1, 5, 2, 6, 3, 7);
  }
  return BitCast<Bytes>(InOrder(moved));
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_VNNI_INSTRUCTIONS_H_
