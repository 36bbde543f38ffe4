// AVX-512 without VNNI, as on Skylake servers. It multiplies in the ways that AVX2 does.
#include "tf_ops/core/families/screening/screened_gemm.h"
#include "tf_ops/core/simd/make_family.h"
#include "tf_ops/core/simd/zmm.h"

namespace octet {
namespace {

struct WordDot {
  using Vec = Zmm;
  using Int = Vec::Int;
  static constexpr Input kInput = Input::kWords;
  static constexpr int kTaps = 2, kRows = 6, kVectors = 4, kSums = 24;
  static constexpr float kMacsPerCycle = 30;

  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    const Int products = Vec::WordPairs(BitCast<Vec::Words>(x), BitCast<Vec::Words>(w));
    return BitCast<Int>(InOrder(BitCast<Vec::Uint>(sum) + BitCast<Vec::Uint>(products)));
  }

  OCTET_INLINE Int WidenWeights(const uint8_t* weights) {
    return BitCast<Int>(_mm512_cvtepi8_epi16(Load<__m256i>(weights)));
  }

  OCTET_INLINE void Interleave(const Unit* taps, Int* words) {
    Int second;
    Vec::Widen(taps[0], words);
    Vec::Widen(taps[1], &second);
    words[0] |= second << 16;
  }
};

template <int kRate>
struct Tile {
  using Vec = Zmm;
  static constexpr int kRows = 6, kVectors = 4, kSums = 24, kHeldWeights = 4;
  static constexpr float kMacsPerCycle = kRate;
};

}  // namespace

constexpr Family kAvx512 =
    WithScreens<Tile<40>, Tile<48>, Tile<44>>(MakeFamily<WordDot, WordDot>("avx512"));

}  // namespace octet
