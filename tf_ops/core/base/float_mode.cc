#include "tf_ops/core/base/float_mode.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace octet {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kNonIeeeBits = 1 << 15 | 3 << 13 | 1 << 6;  // MXCSR: FTZ, rounding, DAZ
uint64_t ReadControl() { return _mm_getcsr(); }
void WriteControl(uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
constexpr uint64_t kNonIeeeBits = 1 << 24 | 3 << 22;  // FPCR: FZ, RMode
uint64_t ReadControl() {
  uint64_t bits;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void WriteControl(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
#error "tf-octet builds for x86-64 and AArch64"
#endif

}  // namespace

IeeeFloatMode::IeeeFloatMode() : saved_(ReadControl()) {
  if (saved_ & kNonIeeeBits) WriteControl(saved_ & ~kNonIeeeBits);
}

IeeeFloatMode::~IeeeFloatMode() {
  if (saved_ & kNonIeeeBits) WriteControl(saved_);
}

}  // namespace octet
