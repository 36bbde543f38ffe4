// VNNI on 256-bit vectors, for CPUs that have it without AVX-512.
#include "tf_ops/core/families/vnni/make_vnni.h"
#include "tf_ops/core/simd/x86.h"

namespace octet {
namespace {

struct Tile {
  using Vec = Ymm;
  using Int = Vec::Int;
  static constexpr int kRows = 6, kVectors = 2, kSums = 12;
  static constexpr float kMacsPerCycle = 60, kWordMacsPerCycle = 27;

  OCTET_INLINE void Interleave(const Unit* taps, Int* words) {
    words[0] = BitCast<Int>(_mm256_or_si256(LowPairs(taps[0], taps[2]),
                                            _mm256_slli_epi16(LowPairs(taps[1], taps[3]), 8)));
    words[1] = BitCast<Int>(_mm256_or_si256(HighPairs(taps[0], taps[2]),
                                            _mm256_slli_epi16(HighPairs(taps[1], taps[3]), 8)));
  }
};

}  // namespace

constexpr Family kAvxVnni = MakeVnni<Tile>("avx_vnni");

}  // namespace octet
