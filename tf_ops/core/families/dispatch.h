// Chooses the kernel family, once.
#ifndef TF_OPS_CORE_FAMILIES_DISPATCH_H_
#define TF_OPS_CORE_FAMILIES_DISPATCH_H_

#include <string>
#include <vector>

#include "tf_ops/core/base/family.h"

namespace octet {

// Each is defined in its own folder, and may run only on a CPU that has its instructions.
extern const Family kPortable, kAvx2, kAvx512, kAvxVnni, kAvx512Vnni, kAvx512VnniTwoPorts, kNeonDot,
    kNeonI8mm;

// The amx family is avx512_vnni with these for its matrix products.
struct TileKernels {
  void (*multiply)(const GemmArgs&);
  void (*multiply_blocks)(const GemmArgs&);
};
extern const TileKernels kAmxKernels;
const Family& AmxFamily();

// The families that this CPU and operating system can run, slowest first.
std::vector<const Family*> SupportedFamilies();

struct FamilyChoice {
  const Family* family = &kPortable;
  std::string error;     // If there is one, callers report it instead of running.
  std::string warnings;  // A line for each family that was passed over.
};

// The last of `families` that passes its self-check, or the one named `wanted` and no other.
FamilyChoice ChooseFamily(const std::vector<const Family*>& families, const std::string& wanted);

// The choice for this CPU and TF_OCTET_ISA. The first call makes it, prints its warnings, and may
// throw std::bad_alloc. FamilyError() is null if there is none.
const Family& ActiveFamily();
const char* FamilyError();

}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_DISPATCH_H_
