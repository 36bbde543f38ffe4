// The family for any CPU: 128-bit vectors as the compiler sees fit, and no intrinsics.
#include "tf_ops/core/simd/make_family.h"

namespace octet {
namespace {

struct Portable : Vectors<16> {
  OCTET_INLINE void Widen(Unit codes, Int* parts) {
    const auto wide = __builtin_convertvector(codes, VectorOf<int32_t, 4 * kUnit>::type);
    memcpy(parts, &wide, sizeof wide);
  }

  OCTET_INLINE Unit Narrow(const Float* parts, int zero_point) {
    VectorOf<float, 4 * kUnit>::type wide;
    memcpy(&wide, parts, sizeof wide);
    const auto rounded = BitCast<VectorOf<uint32_t, 4 * kUnit>::type>(wide + kRoundingShift);
    return __builtin_convertvector(rounded, Unit) + static_cast<uint8_t>(zero_point);
  }

  OCTET_INLINE Words WidenToWords(const uint8_t* codes) {
    return __builtin_convertvector(Load<VectorOf<uint8_t, kBytes / 2>::type>(codes), Words);
  }

  OCTET_INLINE Words Pairs(Bytes u, Bytes s) {
    const auto a = BitCast<UnsignedWords>(u), b = BitCast<UnsignedWords>(s);
    return BitCast<Words>(a & 0xff) * (BitCast<Words>(b << 8) >> 8) +
           BitCast<Words>(a >> 8) * (BitCast<Words>(b) >> 8);
  }

  OCTET_INLINE Int WordPairs(Words a, Words b) {
    const auto low = [](Words pair) { return BitCast<Int>(BitCast<Uint>(pair) << 16) >> 16; };
    const auto high = [](Words pair) { return BitCast<Int>(pair) >> 16; };
    return BitCast<Int>(BitCast<Uint>(low(a) * low(b)) + BitCast<Uint>(high(a) * high(b)));
  }

  struct Table {
    const uint8_t* codes;
    explicit Table(const uint8_t* table) : codes(table) {}
    Bytes operator()(Bytes x) const {
      for (int i = 0; i < kBytes; ++i) x[i] = codes[x[i]];
      return x;
    }
  };
};

struct WordDot {
  using Vec = Portable;
  using Int = Vec::Int;
  using Uint = Vec::Uint;
  static constexpr Input kInput = Input::kWords;
  static constexpr int kTaps = 2, kRows = 2, kVectors = 2, kSums = 4;
  static constexpr float kMacsPerCycle = 2;

  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    const Int products = Vec::WordPairs(BitCast<Vec::Words>(x), BitCast<Vec::Words>(w));
    return BitCast<Int>(BitCast<Uint>(sum) + BitCast<Uint>(products));
  }

  OCTET_INLINE Int WidenWeights(const uint8_t* weights) {
    const auto narrow = Load<VectorOf<int8_t, Vec::kBytes / 2>::type>(weights);
    return BitCast<Int>(__builtin_convertvector(narrow, Vec::Words));
  }

  OCTET_INLINE void Interleave(const Unit* taps, Int* words) {
    Int second[Vec::kParts];
    Vec::Widen(taps[0], words);
    Vec::Widen(taps[1], second);
    for (int p = 0; p < Vec::kParts; ++p) words[p] |= second[p] << 16;
  }
};

}  // namespace

constexpr Family kPortable = MakeFamily<WordDot, WordDot>("portable");

}  // namespace octet
