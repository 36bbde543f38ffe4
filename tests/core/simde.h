// The x86 intrinsics, emulated by SIMDe, and the few that its release 0.7.4 lacks.
#ifndef TESTS_CORE_SIMDE_H_
#define TESTS_CORE_SIMDE_H_

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <cstdint>
#include <cstring>

#undef _mm512_madd_epi16  // Its alias has the wrong arguments.
#define _mm512_madd_epi16 simde_mm512_madd_epi16

template <class From, class To, int kCount, class Out, class In>
static inline Out ConvertLanes(In in) {
  From from[kCount];
  To to[kCount];
  Out out;
  static_assert(sizeof from == sizeof in && sizeof to == sizeof out);
  memcpy(from, &in, sizeof in);
  for (int i = 0; i < kCount; ++i) to[i] = static_cast<To>(from[i]);
  memcpy(&out, to, sizeof out);
  return out;
}

static inline __m512i RoundLanes(__m512 in) {
  __m256 from[2];
  __m512i out;
  memcpy(from, &in, sizeof in);
  const __m256i to[] = {_mm256_cvtps_epi32(from[0]), _mm256_cvtps_epi32(from[1])};
  memcpy(&out, to, sizeof out);
  return out;
}

#undef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32 RoundLanes
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi16
#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepu8_epi32 ConvertLanes<uint8_t, int32_t, 16, __m512i>
#define _mm512_cvtepi8_epi32 ConvertLanes<int8_t, int32_t, 16, __m512i>
#define _mm512_cvtepu8_epi16 ConvertLanes<uint8_t, int16_t, 32, __m512i>
#define _mm512_cvtepi32_epi8 ConvertLanes<int32_t, uint8_t, 16, __m128i>

#endif  // TESTS_CORE_SIMDE_H_
