// VNNI on 256-bit vectors, for CPUs that have it without AVX-512.
#include "tf_ops/core/simd/make_family.h"
#include "tf_ops/core/simd/x86.h"

namespace octet {
namespace {

struct ByteDot {
  using Vec = Ymm;
  using Int = Vec::Int;
  static constexpr Input kInput = Input::kBytes;
  static constexpr int kTaps = 4, kRows = 6, kVectors = 2, kSums = 12;
  static constexpr float kMacsPerCycle = 60;

  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    return BitCast<Int>(
        _mm256_dpbusd_avx_epi32(BitCast<__m256i>(sum), BitCast<__m256i>(x), BitCast<__m256i>(w)));
  }

  OCTET_INLINE void Interleave(const Unit* taps, Int* words) {
    words[0] = BitCast<Int>(_mm256_or_si256(LowPairs(taps[0], taps[2]),
                                            _mm256_slli_epi16(LowPairs(taps[1], taps[3]), 8)));
    words[1] = BitCast<Int>(_mm256_or_si256(HighPairs(taps[0], taps[2]),
                                            _mm256_slli_epi16(HighPairs(taps[1], taps[3]), 8)));
  }
};

struct WordDot : ByteDot {
  static constexpr Input kInput = Input::kWords;
  static constexpr int kTaps = 2;
  static constexpr float kMacsPerCycle = 27;

  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    return BitCast<Int>(
        _mm256_dpwssd_avx_epi32(BitCast<__m256i>(sum), BitCast<__m256i>(x), BitCast<__m256i>(w)));
  }
};

}  // namespace

constexpr Family kAvxVnni = MakeFamily<ByteDot, WordDot>("avx_vnni");

}  // namespace octet
