// The vector struct of the AVX-512 families.
#ifndef TF_OPS_CORE_SIMD_ZMM_H_
#define TF_OPS_CORE_SIMD_ZMM_H_

#include "tf_ops/core/simd/x86.h"

namespace octet {
namespace {

struct Zmm : Vectors<64> {
  using Table = ShuffleTable<Zmm>;

  OCTET_INLINE void Widen(Unit codes, Int* parts) {
    parts[0] = BitCast<Int>(_mm512_cvtepu8_epi32(BitCast<__m128i>(codes)));
  }

  OCTET_INLINE Unit Narrow(const Float* parts, int zero_point) {
    const __m128i low_bytes = _mm512_cvtepi32_epi8(BitCast<__m512i>(parts[0] + kRoundingShift));
    return BitCast<Unit>(low_bytes) + static_cast<uint8_t>(zero_point);
  }

  // As Ymm's.
  OCTET_INLINE Bytes PackSaturating(const Float* parts, int zero_point) {
    __m512i words[2];
    for (int i = 0; i < 2; ++i) {
      words[i] = _mm512_adds_epi16(
          _mm512_packs_epi32(_mm512_cvtps_epi32(BitCast<__m512>(parts[2 * i])),
                             _mm512_cvtps_epi32(BitCast<__m512>(parts[2 * i + 1]))),
          _mm512_set1_epi16(zero_point));
    }
    constexpr Int kOrder = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return BitCast<Bytes>(_mm512_permutexvar_epi32(BitCast<__m512i>(kOrder),
                                                   _mm512_packus_epi16(words[0], words[1])));
  }

  OCTET_INLINE Int WidenToInts(const uint8_t* codes) {
    return BitCast<Int>(_mm512_cvtepu8_epi32(BitCast<__m128i>(Load<Unit>(codes))));
  }

  OCTET_INLINE Int WidenSigned(const uint8_t* bytes) {
    return BitCast<Int>(_mm512_cvtepi8_epi32(BitCast<__m128i>(Load<Unit>(bytes))));
  }

  OCTET_INLINE Words WidenToWords(const uint8_t* codes) {
    return BitCast<Words>(_mm512_cvtepu8_epi16(BitCast<__m256i>(Load<Ymm::Bytes>(codes))));
  }

#ifndef OCTET_SIMDE  // which may round twice
  OCTET_INLINE Float Fma(Float a, Float b, Float c) { return _mm512_fmadd_ps(a, b, c); }
#endif

  OCTET_INLINE Bytes Repeat(Unit unit) {
    return BitCast<Bytes>(_mm512_broadcast_i32x4(BitCast<__m128i>(unit)));
  }

  OCTET_INLINE Bytes Shuffle(Bytes table, Bytes index) {
    return BitCast<Bytes>(_mm512_shuffle_epi8(BitCast<__m512i>(table), BitCast<__m512i>(index)));
  }

  OCTET_INLINE Bytes Subtract16Saturating(Bytes x) {
    return BitCast<Bytes>(_mm512_subs_epi8(BitCast<__m512i>(x), _mm512_set1_epi8(16)));
  }

  OCTET_INLINE Words Pairs(Bytes u, Bytes s) {
    return BitCast<Words>(_mm512_maddubs_epi16(BitCast<__m512i>(u), BitCast<__m512i>(s)));
  }

  OCTET_INLINE Int WordPairs(Words a, Words b) {
    return BitCast<Int>(_mm512_madd_epi16(BitCast<__m512i>(a), BitCast<__m512i>(b)));
  }

  OCTET_INLINE uint64_t Bits(Bytes mask) { return _mm512_movepi8_mask(BitCast<__m512i>(mask)); }
};

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_ZMM_H_
