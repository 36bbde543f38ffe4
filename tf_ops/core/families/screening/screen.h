// Finds the outliers of screening.h, and adds their products. The vector struct also has
//   Pairs(u, s)       each pair's products of unsigned and signed bytes, summed with saturation
//   WordPairs(a, b)   the same for int16, into int32
//   Bits(mask)        a bit for each byte
#ifndef TF_OPS_CORE_FAMILIES_SCREENING_SCREEN_H_
#define TF_OPS_CORE_FAMILIES_SCREENING_SCREEN_H_

#include <utility>

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/families/screening/screening.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

// Swaps the 32-bit lanes that are kDistance apart.
template <class V, int kDistance, class Words, int... kLane>
OCTET_INLINE Words Swapped(Words words, std::integer_sequence<int, kLane...>) {
  const auto lanes = BitCast<typename V::Int>(words);
  return BitCast<Words>(__builtin_shufflevector(lanes, lanes, (kLane ^ kDistance)...));
}

// Gives every word the combination of its lane: every other word of its 16 bytes.
template <class V, class Words, class Combine>
OCTET_INLINE Words OverChain(Words words, Combine combine) {
  constexpr auto kAll = std::make_integer_sequence<int, V::kLanes>();
  words = combine(words, Swapped<V, 1>(words, kAll));
  return combine(words, Swapped<V, 2>(words, kAll));
}

template <class V>
OCTET_INLINE typename V::UnsignedWords SumOverChain(typename V::Words words) {
  return OverChain<V>(BitCast<typename V::UnsignedWords>(words),
                      [](auto a, auto b) { return a + b; });
}

// Inputs, by how far they lie above and below their centre.
template <class V, Screen kScreen>
struct Inputs {
  using Bytes = typename V::Bytes;
  using Words = typename V::Words;
  using Unsigned = typename V::UnsignedWords;

  // For centred pairs, this is with the worst weights.
  Words UnsafePairs() const {
    const Bytes ones = Bytes{} + 1;
    if constexpr (kScreen == kChains) return Words{};  // A safe chain has safe pairs.
    if constexpr (kScreen == kPairs) return V::Pairs(up, ones) > 256;
    return Max(V::Pairs(up, ones), V::Pairs(down, ones)) > 127;
  }

  Words UnsafeCentredPairs(Unsigned shares) const {
    const auto first_larger = BitCast<Bytes>(shares << 8 | kLargerShare);
    const auto second_larger = BitCast<Bytes>(shares | kLargerShare << 8);
    const auto bound = [&](Bytes sizes) {
      return Max(V::Pairs(sizes, first_larger), V::Pairs(sizes, second_larger));
    };
    return Max(bound(up), bound(down)) >= 128 * kLargerShare;
  }

  Words UnsafeChains(Unsigned limits) const {
    if constexpr (!IsChained(kScreen)) return Words{};
    // At least a quarter of the squares. With the cap, four of them fit 16 bits.
    const Bytes size = up | down;
    const Words squares = Min(V::Pairs(size, (size >> 2) + 1), Words{} + kEnergyCap);
    return SumOverChain<V>(squares) > limits;
  }

  // Sets the largest input of each unsafe pair and lane to the centre, and marks those.
  Bytes TakeLargest(Words pairs, Words chains) {
    const auto size = BitCast<Unsigned>(up | down);
    const Unsigned of_pair = Max(size & 255, size >> 8);
    const Unsigned of_lane = OverChain<V>(of_pair, [](auto a, auto b) { return Max(a, b); });
    const auto largest = BitCast<Bytes>((pairs ? of_pair : of_lane) * 0x101);
    const Bytes taken = BitCast<Bytes>((up | down) == largest) & BitCast<Bytes>(pairs | chains);
    up &= ~taken;
    down &= ~taken;
    return taken;
  }

  Bytes up, down;
};

template <class V, Screen kScreen>
int64_t ScreenRows(const ScreenArgs& args) {
  using Bytes = typename V::Bytes;
  constexpr bool kCentred = IsCentred(kScreen);
  const ScreenArgs a = args;
  Outlier* next = a.outliers;
  for (int64_t row = 0; row < a.rows; ++row) {
    const uint8_t* const codes = a.codes + row * a.stride;
    uint8_t* const out = a.out + row * a.out_stride;
    const uint8_t centre = kCentred ? a.centres[row] : 0;
    [[maybe_unused]] typename V::Int total = {};
    for (uint64_t k = 0; k < static_cast<uint64_t>(a.depth); k += V::kBytes) {
      const ScreenLimits& limits = a.limits[k / ScreenLimits::kInputs];
      const int64_t at = k % ScreenLimits::kInputs;
      const Bytes real = Load<Bytes>(&limits.real[at]), x = Load<Bytes>(codes + k);
      const Bytes high = Max(x, Splat<Bytes>(centre));
      Inputs<V, kScreen> inputs{(high - centre) & real, kCentred ? (high - x) & real : Bytes{}};
      while (true) {
        auto pairs = inputs.UnsafePairs();
        const auto chains =
            inputs.UnsafeChains(Load<typename V::UnsignedWords>(&limits.quarter_energy[at / 2]));
        if (__builtin_expect(!V::Bits(BitCast<Bytes>(pairs | chains)), 1)) break;
        if constexpr (kCentred) {
          pairs =
              inputs.UnsafeCentredPairs(Load<typename V::UnsignedWords>(&limits.shares[at / 2]));
          if (!V::Bits(BitCast<Bytes>(pairs | chains))) break;
        }
        for (uint64_t bits = V::Bits(inputs.TakeLargest(pairs, chains)); bits; bits &= bits - 1) {
          const uint32_t input = k + __builtin_ctzll(bits);
          *next++ = {input, static_cast<uint16_t>(row),
                     static_cast<int16_t>(codes[input] - centre)};
        }
      }
      const Bytes kept = inputs.up - inputs.down;
      Store(out + k, kept);
      if constexpr (kScreen == kCentredPairs) {
        total += V::WordPairs(V::Pairs(Bytes{} + 1, kept), Splat<typename V::Words>(int16_t{1}));
      } else if constexpr (kCentred) {
        const auto sums = SumOverChain<V>(V::Pairs(Bytes{} + 1, kept));
        const auto starts = BitCast<typename V::Int>(-sums << 7);
        OCTET_UNROLL
        for (int chain = 0; chain < V::kBytes / kChainInputs; ++chain) {
          Store(out + StartsAt(a.depth) + k / 4 + 4 * chain, starts[4 * chain]);
        }
      }
    }
    if constexpr (kScreen == kCentredPairs) {
      const uint32_t sum = Reduce(total, [](auto a, auto b) { return a + b; });
      Store(out + StartsAt(a.depth), -sum * 128);
    }
  }
  return next - a.outliers;
}

// Adds one outlier's products to sums of successive panels, but for what the centred weights' 128
// adds.
template <class V, Screen kScreen, int kVectors, int kCount>
OCTET_INLINE void AddOutlier(const OutlierArgs& a, const Outlier& outlier,
                             typename V::Uint (&sums)[kCount]) {
  using Bytes = typename V::Bytes;
  using Uint = typename V::Uint;
  // A shuffle can pick an unsigned weight out of its lane, and leaves the multipliers free.
  static constexpr uint32_t kPicks[] = {1, 1 << 8, 1 << 16, 1 << 24};
  Uint pick = {};
  if constexpr (IsCentred(kScreen)) {
    OCTET_UNROLL
    for (int lane = 0; lane < V::kLanes; ++lane) pick[lane] = 0x80808000 + lane % 4 * 4;
    pick += outlier.input % 4;
  } else {
    pick += kPicks[outlier.input % 4];
  }
  const auto value = Splat<typename V::Words>(outlier.value);
  const uint8_t* const weights = a.panels + outlier.input / 4 * kVectors * V::kBytes;
  OCTET_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const auto w = Load<Bytes>(weights + i / kVectors * a.panel_bytes + i % kVectors * V::kBytes);
    const auto picked = IsCentred(kScreen)
                            ? BitCast<typename V::Words>(V::Shuffle(w, BitCast<Bytes>(pick)))
                            : V::Pairs(BitCast<Bytes>(pick), w);
    sums[i] += BitCast<Uint>(V::WordPairs(picked, value));
  }
}

template <class V, Screen kScreen, int kPanels, int kVectors>
__attribute__((noinline)) void AddOutliersTo(const OutlierArgs& args) {
  using Uint = typename V::Uint;
  const OutlierArgs a = args;
  constexpr int kCount = kPanels * kVectors;
  const Outlier* const end = a.outliers + a.count;
  for (const Outlier* outlier = a.outliers; outlier < end;) {
    const int64_t row = outlier->row;
    Uint sums[kCount] = {};
    uint32_t total = 0;
    do {
      total += outlier->value;
      AddOutlier<V, kScreen, kVectors>(a, *outlier, sums);
    } while (++outlier < end && outlier->row == row);
    OCTET_UNROLL
    for (int i = 0; i < kCount; ++i) {
      int32_t* const to = a.sums + row * kChunk + i * V::kLanes;
      Store(to, Load<Uint>(to) + sums[i] - (IsCentred(kScreen) ? 128 * total : 0));
    }
  }
}

// Whole panels go together, which shares the work of reading an outlier.
template <class V, Screen kScreen, int kVectors>
void AddOutliers(OutlierArgs a) {
  const int64_t whole = a.vectors / kVectors;
  if (whole) {
    WithConstant<kChunk / V::kLanes / kVectors>(
        whole, [&](auto panels) { AddOutliersTo<V, kScreen, panels, kVectors>(a); });
  }
  if (a.vectors % kVectors == 0) return;
  a.panels += whole * a.panel_bytes;
  a.sums += whole * kVectors * V::kLanes;
  WithConstant<kVectors - 1>(a.vectors % kVectors,
                             [&](auto vectors) { AddOutliersTo<V, kScreen, 1, vectors>(a); });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_SCREENING_SCREEN_H_
