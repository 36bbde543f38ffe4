#include "tf_ops/core/families/dispatch.h"

#include <cstdio>
#include <cstdlib>

#include "tf_ops/core/families/self_check.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace octet {
namespace {

std::string Names(const std::vector<const Family*>& families) {
  std::string names;
  for (const Family* family : families)
    names += (names.empty() ? "" : ",") + std::string(family->name);
  return names;
}

const FamilyChoice& Chosen() {
  // Never destroyed: pool threads may outlive the process's static objects.
  static const FamilyChoice* const choice = [] {
    const char* const wanted = std::getenv("TF_OCTET_ISA");
    auto* const made = new FamilyChoice(ChooseFamily(SupportedFamilies(), wanted ? wanted : ""));
    std::fputs(made->warnings.c_str(), stderr);
    return made;
  }();
  return *choice;
}

#if defined(__x86_64__)
// Linux lends the tile registers to a process that asks, unless a signal stack is too small for
// them.
bool MayUseTiles() {
  constexpr unsigned kTileAndInt8 = 3 << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax, ebx, ecx, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & kTileAndInt8) == kTileAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

}  // namespace

#if defined(__x86_64__)
const Family& AmxFamily() {
  static const Family amx = [] {
    Family family = kAvx512VnniTwoPorts;
    family.name = "amx";
    family.gemm.multiply = kAmxKernels.multiply;
    family.block_gemm.multiply = kAmxKernels.multiply_blocks;
    family.gemm.tile_steps = 16;
    for (Gemm* gemm : {&family.gemm, &family.block_gemm}) {
      gemm->tile_rows = 32;
      gemm->macs_per_cycle = 800;
    }
    return family;
  }();
  return amx;
}
#endif

FamilyChoice ChooseFamily(const std::vector<const Family*>& families, const std::string& wanted) {
  FamilyChoice choice;
  choice.error = "TF_OCTET_ISA=" + wanted +
                 " is not a kernel family that this CPU can run; it supports " + Names(families);
  for (auto family = families.rbegin(); family != families.rend(); ++family) {
    const std::string name = (*family)->name;
    if (!wanted.empty() && wanted != name) continue;
    const std::string wrong = SelfCheck(**family);
    if (wrong.empty()) return {*family, "", choice.warnings};
    choice.error = "tf-octet: the " + name + " kernels failed their self-check: the " + wrong +
                   " differs from the reference. The compiler (" __VERSION__
                   ") may have mistranslated it.";
    if (wanted.empty() && family + 1 != families.rend()) {
      choice.warnings += choice.error + " Trying " + family[1]->name + " instead.\n";
    }
  }
  return choice;
}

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
  if (avx512 && __builtin_cpu_supports("avx512vnni")) {
    // Zen 4 and Intel's client cores multiply one 512-bit vector a cycle, and the others two.
    const bool one_port = __builtin_cpu_is("amdfam19h") || __builtin_cpu_is("icelake-client") ||
                          __builtin_cpu_is("tigerlake") || __builtin_cpu_is("rocketlake");
    families.push_back(one_port ? &kAvx512Vnni : &kAvx512VnniTwoPorts);
    if (MayUseTiles()) families.push_back(&AmxFamily());
  }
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
const char* OctetSupportedIsas() {
  static const auto& names = *new std::string(octet::Names(octet::SupportedFamilies()));
  return names.c_str();
}
}
#pragma GCC visibility pop
