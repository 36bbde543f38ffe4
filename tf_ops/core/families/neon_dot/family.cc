// Arm's sdot multiplies signed bytes, so codes are shifted by 128 as they are gathered.
#include "tf_ops/core/simd/make_family.h"
#include "tf_ops/core/simd/neon.h"

namespace octet {
namespace {

struct SignedDot : NeonByteDot<Input::kSignedBytes> {
  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    return vdotq_s32(sum, BitCast<int8x16_t>(x), BitCast<int8x16_t>(w));
  }
};

}  // namespace

constexpr Family kNeonDot = MakeFamily<SignedDot>("neon_dot");

}  // namespace octet
