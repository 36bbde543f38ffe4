// AVX2 has no exact product of bytes: vpmaddubsw saturates. So operands are widened for vpmaddwd,
// or the inputs are screened until nothing can saturate (screening.h).
#include "tf_ops/core/families/avx2/depthwise_3x3.h"
#include "tf_ops/core/families/screening/screened_gemm.h"
#include "tf_ops/core/simd/make_family.h"
#include "tf_ops/core/simd/x86.h"

namespace octet {
namespace {

struct WordDot {
  using Vec = Ymm;
  using Int = Vec::Int;
  static constexpr Input kInput = Input::kWords;
  static constexpr int kTaps = 2, kRows = 6, kVectors = 4, kSums = 12;
  static constexpr float kMacsPerCycle = 22;

  // In assembly because GCC reorders an unrolled chain of adds until the tile spills.
  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    Int products;
    asm("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=x"(products) : "xm"(x), "x"(w));
    return sum;
  }

  OCTET_INLINE Int DotWithMemory(Int sum, Int x, const uint8_t* w) {
    Int products;
    asm("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0"
        : "+x"(sum), "=x"(products)
        : "m"(*reinterpret_cast<const __m256i*>(w)), "x"(x));
    return sum;
  }

  OCTET_INLINE Int WidenWeights(const uint8_t* weights) {
    return BitCast<Int>(_mm256_cvtepi8_epi16(Load<__m128i>(weights)));
  }

  OCTET_INLINE void Interleave(const Unit* taps, Int* words) {
    words[0] = BitCast<Int>(LowPairs(taps[0], taps[1]));
    words[1] = BitCast<Int>(HighPairs(taps[0], taps[1]));
  }
};

struct PairTile {
  using Vec = Ymm;
  static constexpr int kRows = 5, kVectors = 2, kSums = 10;
  static constexpr float kMacsPerCycle = 31;
};

struct ChainTile {
  using Vec = Ymm;
  static constexpr int kRows = 6, kVectors = 4, kSums = 12, kHeldWeights = 2;
  static constexpr float kMacsPerCycle = 42;
};

// Its weights are the operand that cannot come from memory.
struct CentredTile : ChainTile {
  static constexpr int kVectors = 2;
  static constexpr float kMacsPerCycle = 37;
};

constexpr Family Make() {
  Family family = MakeFamily<WordDot, WordDot>("avx2");
  family.depthwise.run = RunDepthwiseOr3x3<WordDot>;
  return WithScreens<PairTile, ChainTile, CentredTile>(family);
}

}  // namespace

constexpr Family kAvx2 = Make();

}  // namespace octet
