// What the Arm families share.
#ifndef TF_OPS_CORE_SIMD_NEON_H_
#define TF_OPS_CORE_SIMD_NEON_H_

#include <arm_neon.h>

#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

struct Neon : Vectors<16> {
  OCTET_INLINE void Widen(Unit codes, Int* parts) {
    const uint16x8_t low = vmovl_u8(vget_low_u8(codes)), high = vmovl_high_u8(codes);
    parts[0] = BitCast<Int>(vmovl_u16(vget_low_u16(low)));
    parts[1] = BitCast<Int>(vmovl_high_u16(low));
    parts[2] = BitCast<Int>(vmovl_u16(vget_low_u16(high)));
    parts[3] = BitCast<Int>(vmovl_high_u16(high));
  }

  OCTET_INLINE Words WidenToWords(const uint8_t* codes) {
    return BitCast<Words>(vmovl_u8(vld1_u8(codes)));
  }

  OCTET_INLINE Unit Narrow(const Float* parts, int zero_point) {
    const auto low_halves = [](Float a, Float b) {
      return BitCast<uint8x16_t>(vuzp1q_u16(BitCast<uint16x8_t>(vcvtnq_s32_f32(a)),
                                            BitCast<uint16x8_t>(vcvtnq_s32_f32(b))));
    };
    return vuzp1q_u8(low_halves(parts[0], parts[1]), low_halves(parts[2], parts[3])) +
           static_cast<uint8_t>(zero_point);
  }

  OCTET_INLINE Float Fma(Float a, Float b, Float c) { return vfmaq_f32(c, a, b); }

  // Four lookups of 64 entries. An index past a quarter leaves its lane as it was.
  class Table {
   public:
    explicit Table(const uint8_t* codes) {
      for (int i = 0; i < 4; ++i) quarters_[i] = vld1q_u8_x4(codes + 64 * i);
    }
    Bytes operator()(Bytes x) const {
      uint8x16_t result = vqtbl4q_u8(quarters_[0], x);
      OCTET_UNROLL
      for (int i = 1; i < 4; ++i) result = vqtbx4q_u8(result, quarters_[i], x -= 64);
      return result;
    }

   private:
    uint8x16x4_t quarters_[4];
  };
};

// The parts of a dot struct that do not depend on the instruction's signedness.
template <Input kForm>
struct NeonByteDot {
  using Vec = Neon;
  using Int = Vec::Int;
  static constexpr Input kInput = kForm;
  static constexpr int kTaps = 4, kRows = 6, kVectors = 4, kSums = 24;
  static constexpr float kMacsPerCycle = 30;

  OCTET_INLINE void Interleave(const Unit* taps, Int* words) {
    constexpr uint8_t kFlip = OffsetOf(kForm);
    const uint8x16x2_t first = vzipq_u8(taps[0] ^ kFlip, taps[1] ^ kFlip);
    const uint8x16x2_t second = vzipq_u8(taps[2] ^ kFlip, taps[3] ^ kFlip);
    for (int half = 0; half < 2; ++half) {
      const uint16x8x2_t quads =
          vzipq_u16(BitCast<uint16x8_t>(first.val[half]), BitCast<uint16x8_t>(second.val[half]));
      words[2 * half] = BitCast<Int>(quads.val[0]);
      words[2 * half + 1] = BitCast<Int>(quads.val[1]);
    }
  }
};

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_NEON_H_
