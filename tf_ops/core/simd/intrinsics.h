// The x86 intrinsics. With OCTET_SIMDE they are emulated, so that tests can run a family on a CPU
// that lacks it.
#ifndef TF_OPS_CORE_SIMD_INTRINSICS_H_
#define TF_OPS_CORE_SIMD_INTRINSICS_H_

#ifdef OCTET_SIMDE
#include "tests/core/simde.h"
#else
// GCC 12 warns of the undefined vectors inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#endif  // TF_OPS_CORE_SIMD_INTRINSICS_H_
