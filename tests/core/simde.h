// The x86 intrinsics, emulated by SIMDe, and the few that its release 0.7.4 lacks.
#ifndef TESTS_CORE_SIMDE_H_
#define TESTS_CORE_SIMDE_H_

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

#endif  // TESTS_CORE_SIMDE_H_
