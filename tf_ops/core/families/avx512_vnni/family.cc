// VNNI on 512-bit vectors: a tile of 6 rows by 64 channels takes 24 of the 32 registers.
#include "tf_ops/core/families/vnni/make_vnni.h"
#include "tf_ops/core/simd/zmm.h"

namespace octet {
namespace {

struct Tile {
  using Vec = Zmm;
  using Int = Vec::Int;
  static constexpr int kRows = 6, kVectors = 4, kSums = 24;
  static constexpr float kMacsPerCycle = 62, kWordMacsPerCycle = 31;

  // A 4 x 16 transpose: groups of four channels across the quarters, then bytes within each.
  OCTET_INLINE void Interleave(const Unit* taps, Int* words) {
    __m512i all = _mm512_castsi128_si512(BitCast<__m128i>(taps[0]));
    all = _mm512_inserti32x4(all, BitCast<__m128i>(taps[1]), 1);
    all = _mm512_inserti32x4(all, BitCast<__m128i>(taps[2]), 2);
    all = _mm512_inserti32x4(all, BitCast<__m128i>(taps[3]), 3);
    constexpr Unit kTranspose = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    all = _mm512_permutexvar_epi32(_mm512_cvtepu8_epi32(BitCast<__m128i>(kTranspose)), all);
    // clang 18 gets the result wrong if it may merge the two shuffles.
    words[0] =
        BitCast<Int>(Vec::Shuffle(BitCast<Vec::Bytes>(InOrder(all)), Vec::Repeat(kTranspose)));
  }
};

}  // namespace

constexpr Family kAvx512Vnni = MakeVnni<Tile>("avx512_vnni");

// The same kernels. Products that cost half as much make Winograd's larger weights pay less often.
constexpr Family kAvx512VnniTwoPorts = [] {
  Family family = kAvx512Vnni;
  family.gemm.macs_per_cycle *= 2;
  family.word_gemm.macs_per_cycle *= 2;
  return family;
}();

}  // namespace octet
