// Chooses the kernel family, once.
#include "tf_ops/core/dispatch.h"

#include <cstdlib>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace octet {
namespace {

struct Choice {
  const Family* family = nullptr;
  std::string supported, error;
};

Choice Choose() {
  const char* variable = std::getenv("TF_OCTET_ISA");
  const std::string wanted = variable ? variable : "";
  Choice choice;
  for (const Family* family : SupportedFamilies()) {
    if (wanted.empty() || wanted == family->name) choice.family = family;
    choice.supported += (choice.supported.empty() ? "" : ",") + std::string(family->name);
  }
  if (!choice.family) {
    choice.family = &kPortable;
    choice.error = "TF_OCTET_ISA=" + wanted +
                   " is not a kernel family that this CPU can run; it supports " + choice.supported;
  }
  return choice;
}

// Never destroyed: pool threads may outlive the process's static objects.
const Choice& Chosen() {
  static const Choice* const choice = new Choice(Choose());
  return *choice;
}

}  // namespace

std::vector<const Family*> SupportedFamilies() {
  std::vector<const Family*> families = {&kPortable};
#if defined(__x86_64__)
  // __builtin_cpu_supports also checks that the operating system saves the wide registers.
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return families;
  families.push_back(&kAvx2);
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  if (avx512) families.push_back(&kAvx512);
  unsigned eax = 0, ebx, ecx, edx;
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI)) {
    families.push_back(&kAvxVnni);
  }
  if (avx512 && __builtin_cpu_supports("avx512vnni")) families.push_back(&kAvx512Vnni);
#else
  if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return families;
  families.push_back(&kNeonDot);
  if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) families.push_back(&kNeonI8mm);
#endif
  return families;
}

const Family& ActiveFamily() { return *Chosen().family; }

const char* FamilyError() { return Chosen().error.empty() ? nullptr : Chosen().error.c_str(); }

}  // namespace octet

// Called from Python through ctypes.
#pragma GCC visibility push(default)
extern "C" {
const char* OctetIsa() { return octet::FamilyError() ? nullptr : octet::ActiveFamily().name; }
const char* OctetIsaError() { return octet::FamilyError(); }
const char* OctetSupportedIsas() { return octet::Chosen().supported.c_str(); }
}
#pragma GCC visibility pop
