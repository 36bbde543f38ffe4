// What the x86 families share.
#ifndef TF_OPS_CORE_SIMD_X86_H_
#define TF_OPS_CORE_SIMD_X86_H_

#include "tf_ops/core/simd/intrinsics.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

// Hides how a value was made. That stops GCC from reordering an unrolled chain of adds until the
// tile spills.
template <class T>
OCTET_INLINE T InOrder(T sum) {
#ifndef OCTET_SIMDE
  asm("" : "+v"(sum));
#endif
  return sum;
}

// Makes GCC read through `pointer` again, where it would keep the values in registers, and spill.
template <class T>
OCTET_INLINE void Forget(T*& pointer) {
  asm volatile("" : "+r"(pointer));
}

// A 256-entry table through pshufb, which reads 16 entries and gives 0 for a negative index.
// Code 16 h + l of one half of the table picks entry l from rows 0 to h, as the index falls by 16
// a row. Each row holds its difference from the one before, so the picks telescope to row h.
template <class V>
class ShuffleTable {
 public:
  using Bytes = typename V::Bytes;

  explicit ShuffleTable(const uint8_t* codes) {
    for (int row = 0; row < 16; ++row) {
      const Unit before = row % 8 ? Load<Unit>(codes + 16 * (row - 1)) : Unit{};
      rows_[row] = V::Repeat(Load<Unit>(codes + 16 * row) ^ before);
    }
  }

  Bytes operator()(Bytes x) const {
    Bytes low = x, high = x ^ 0x80, result = {};
    OCTET_UNROLL
    for (int row = 0; row < 8; ++row) {
      result ^= V::Shuffle(rows_[row], low) ^ V::Shuffle(rows_[row + 8], high);
      low = V::Subtract16Saturating(low);
      high = V::Subtract16Saturating(high);
    }
    return result;
  }

 private:
  Bytes rows_[16];
};

struct Ymm : Vectors<32> {
  using Table = ShuffleTable<Ymm>;

  OCTET_INLINE void Widen(Unit codes, Int* parts) {
    const auto both = BitCast<__m128i>(codes);
    parts[0] = BitCast<Int>(_mm256_cvtepu8_epi32(both));
    parts[1] = BitCast<Int>(_mm256_cvtepu8_epi32(_mm_unpackhi_epi64(both, both)));
  }

  OCTET_INLINE Unit Narrow(const Float* parts, int zero_point) {
    const __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(BitCast<__m256>(parts[0])),
                                             _mm256_cvtps_epi32(BitCast<__m256>(parts[1])));
    const __m256i codes = _mm256_add_epi16(words, _mm256_set1_epi16(zero_point));
    const __m128i bytes =
        _mm_packus_epi16(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1));
    return BitCast<Unit>(_mm_shuffle_epi32(bytes, 0xd8));  // packs works within 128-bit halves
  }

  // Rounds four vectors. What lies under the codes' range gives 0, and so does NaN.
  OCTET_INLINE Bytes PackSaturating(const Float* parts, int zero_point) {
    __m256i words[2];
    for (int i = 0; i < 2; ++i) {
      words[i] = _mm256_adds_epi16(
          _mm256_packs_epi32(_mm256_cvtps_epi32(BitCast<__m256>(parts[2 * i])),
                             _mm256_cvtps_epi32(BitCast<__m256>(parts[2 * i + 1]))),
          _mm256_set1_epi16(zero_point));
    }
    return BitCast<Bytes>(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(words[0], words[1]),
                                                      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }

  OCTET_INLINE Int WidenToInts(const uint8_t* codes) {
    return BitCast<Int>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(Load<int64_t>(codes))));
  }

  OCTET_INLINE Int WidenSigned(const uint8_t* bytes) {
    return BitCast<Int>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(Load<int64_t>(bytes))));
  }

  OCTET_INLINE Words WidenToWords(const uint8_t* codes) {
    return BitCast<Words>(_mm256_cvtepu8_epi16(BitCast<__m128i>(Load<Unit>(codes))));
  }

#ifndef OCTET_SIMDE  // which may round twice
  OCTET_INLINE Float Fma(Float a, Float b, Float c) { return _mm256_fmadd_ps(a, b, c); }
#endif

  OCTET_INLINE Bytes Repeat(Unit unit) {
    return BitCast<Bytes>(_mm256_broadcastsi128_si256(BitCast<__m128i>(unit)));
  }

  OCTET_INLINE Bytes Shuffle(Bytes table, Bytes index) {
    return BitCast<Bytes>(_mm256_shuffle_epi8(BitCast<__m256i>(table), BitCast<__m256i>(index)));
  }

  OCTET_INLINE Bytes Subtract16Saturating(Bytes x) {
    return BitCast<Bytes>(_mm256_subs_epi8(BitCast<__m256i>(x), _mm256_set1_epi8(16)));
  }

  OCTET_INLINE Words Pairs(Bytes u, Bytes s) {
    return BitCast<Words>(_mm256_maddubs_epi16(BitCast<__m256i>(u), BitCast<__m256i>(s)));
  }

  OCTET_INLINE Int WordPairs(Words a, Words b) {
    return BitCast<Int>(_mm256_madd_epi16(BitCast<__m256i>(a), BitCast<__m256i>(b)));
  }

  OCTET_INLINE uint64_t Bits(Bytes mask) {
    return static_cast<uint32_t>(_mm256_movemask_epi8(BitCast<__m256i>(mask)));
  }
};

// The pairs (a[c], b[c]) of channels 0 to 7, or 8 to 15, with each code widened to int16.
OCTET_INLINE __m256i LowPairs(Unit a, Unit b) {
  return _mm256_cvtepu8_epi16(_mm_unpacklo_epi8(BitCast<__m128i>(a), BitCast<__m128i>(b)));
}

OCTET_INLINE __m256i HighPairs(Unit a, Unit b) {
  return _mm256_cvtepu8_epi16(_mm_unpackhi_epi8(BitCast<__m128i>(a), BitCast<__m128i>(b)));
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_X86_H_
