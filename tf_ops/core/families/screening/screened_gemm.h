// The matrix micro-kernels for screened rows (see screening.h).
//
// A tile struct T gives Vec, kRows, kVectors, kSums and kMacsPerCycle as a dot struct does, and for
// chains kHeldWeights: how many vectors of weights fit the registers beside the sums.
#ifndef TF_OPS_CORE_FAMILIES_SCREENING_SCREENED_GEMM_H_
#define TF_OPS_CORE_FAMILIES_SCREENING_SCREENED_GEMM_H_

#include "tf_ops/core/families/screening/screen.h"
#include "tf_ops/core/simd/gather.h"
#include "tf_ops/core/simd/gemm.h"
#include "tf_ops/core/simd/x86.h"

namespace octet {
namespace {

template <class T, bool kCentred>
struct PairDot : T {
  using V = typename T::Vec;
  using Int = typename V::Int;
  using Uint = typename V::Uint;
  static constexpr Input kInput = Input::kBytes;

  OCTET_INLINE Uint Products(Int x, Int w) {
    const auto pairs = V::Pairs(BitCast<typename V::Bytes>(kCentred ? w : x),
                                BitCast<typename V::Bytes>(kCentred ? x : w));
    return BitCast<Uint>(V::WordPairs(pairs, Splat<typename V::Words>(int16_t{1})));
  }

  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    return BitCast<Int>(InOrder(BitCast<Uint>(sum) + Products(x, w)));
  }

  OCTET_INLINE uint32_t RowStart(const uint8_t* row, int64_t steps) {
    return kCentred ? Load<uint32_t>(row + StartsAt(4 * steps)) : 0;
  }
};

// One row has too few sums in a panel to keep the multipliers busy, so it takes several at once.
template <class T, Screen kScreen>
void MultiplyLoneRow(const LoneRowArgs& args) {
  using V = typename T::Vec;
  using D = PairDot<T, IsCentred(kScreen)>;
  using Int = typename V::Int;
  using Uint = typename V::Uint;
  constexpr int kCount = kChunk / V::kLanes;
  const LoneRowArgs a = args;
  Uint sums[kCount] = {};
  for (int64_t step = 0; step < a.steps; ++step) {
    const Int x = Splat<Int>(Load<int32_t>(a.row + 4 * step));
    const uint8_t* const weights = a.rest.panels + step * T::kVectors * V::kBytes;
    OCTET_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const int64_t at = i / T::kVectors * a.rest.panel_bytes + i % T::kVectors * V::kBytes;
      sums[i] += D::Products(x, Load<Int>(weights + at));
    }
  }
  uint32_t own = D::RowStart(a.row, a.steps);
  for (int64_t i = 0; i < a.rest.count; ++i) {
    if (IsCentred(kScreen)) own -= 128 * a.rest.outliers[i].value;
    AddOutlier<V, kScreen, T::kVectors>(a.rest, a.rest.outliers[i], sums);
  }
  OCTET_UNROLL
  for (int i = 0; i < kCount; ++i) {
    Store(a.rest.sums + i * V::kLanes, sums[i] + Load<Uint>(a.start + i * V::kLanes) + own);
  }
}

// A stretch of the depth. The sums so far are at `from`, whose rows are `from_step` apart for each
// row of the product: kChunk, or 0 if all tiles start from the same.
struct Stretch {
  const uint8_t *a, *starts, *panel;
  int64_t steps;
  const int32_t* from;
  int64_t from_step;
};

// The registers hold one chain's int16 sums, and the int32 sums stay in the first-level cache.
template <class T, bool kCentred, int kRows, int kVectors>
__attribute__((noinline)) void ChainTiles(const GemmArgs& args, const Stretch& shared, int64_t row,
                                          int64_t tiles, Prefetcher& prefetcher) {
  using V = typename T::Vec;
  using Bytes = typename V::Bytes;
  using Words = typename V::UnsignedWords;
  using Uint = typename V::Uint;
  constexpr int kStepBytes = kVectors * V::kBytes;
  const Stretch s = shared;
  const int64_t stride = args.a_stride;
  Prefetcher prefetch = prefetcher;
  for (; tiles > 0; --tiles, row += kRows) {
    const uint8_t *a = s.a + row * stride, *starts = s.starts + row * stride, *panel = s.panel;
    const int32_t* from = s.from + row * s.from_step;
    int32_t* const to = args.sums + row * kChunk;
    const auto chain = [&](auto steps) __attribute__((always_inline)) {
      Words sums[kRows][kVectors] = {};
      OCTET_UNROLL
      for (int i = 0; i < kChainSteps; ++i) {
        if (i > 0 && i == steps) break;
        Bytes held[kVectors];
        OCTET_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if (v < T::kHeldWeights) held[v] = Load<Bytes>(panel + i * kStepBytes + v * V::kBytes);
        }
        OCTET_UNROLL
        for (int r = 0; r < kRows; ++r) {
          if (kVectors > T::kHeldWeights) Forget(panel);
          const auto x = BitCast<Bytes>(Splat<Uint>(Load<uint32_t>(a + r * stride + 4 * i)));
          OCTET_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            const Bytes w =
                v < T::kHeldWeights ? held[v] : Load<Bytes>(panel + i * kStepBytes + v * V::kBytes);
            if (kCentred && i == 0) {
              sums[r][v] = BitCast<Words>(Splat<Uint>(Load<uint32_t>(starts + r * stride)));
            }
            sums[r][v] =
                InOrder(sums[r][v] + BitCast<Words>(kCentred ? V::Pairs(w, x) : V::Pairs(x, w)));
          }
        }
      }
      Forget(from);
      const auto ones = Splat<typename V::Words>(int16_t{1});
      OCTET_UNROLL
      for (int r = 0; r < kRows; ++r) {
        OCTET_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int64_t at = r * kChunk + v * V::kLanes;
          const auto wide = V::WordPairs(BitCast<typename V::Words>(sums[r][v]), ones);
          Store(to + at, BitCast<Uint>(wide) + Load<Uint>(from + at));
        }
      }
      from = to;
    };
    const uint8_t* const end = a + s.steps / kChainSteps * kChainInputs;
    for (; a < end; a += kChainInputs, starts += 4, panel += kChainSteps * kStepBytes) {
      prefetch();
      chain(Constant<kChainSteps>());
    }
    if (s.steps % kChainSteps) chain(s.steps % kChainSteps);
  }
  prefetcher = prefetch;
}

template <class T, bool kCentred, int kVectors>
void MultiplyPanelByChains(const GemmArgs& args) {
  using V = typename T::Vec;
  constexpr int kRows = TileRows<T, false>(kVectors), kStepBytes = kVectors * V::kBytes;
  // All tiles share a stretch of the panel while it is in the first-level cache.
  constexpr int64_t kMostSteps = (16 << 10) / kStepBytes / kChainSteps * kChainSteps;
  alignas(kCacheLine) int32_t start[kRows][kChunk];
  for (auto& row : start) memcpy(row, args.start, kVectors * V::kBytes);
  Prefetcher prefetcher(args, DivideUp(args.rows, kRows) * (args.steps / kChainSteps));
  for (int64_t done = 0; done < args.steps; done += kMostSteps) {
    const Stretch stretch{args.a + 4 * done,
                          args.a + StartsAt(4 * args.steps) + done,
                          args.panel + done * kStepBytes,
                          Min(kMostSteps, args.steps - done),
                          done ? args.sums : start[0],
                          done ? kChunk : 0};
    ForEachTile<kRows>(args.rows, [&](auto rows, int64_t row, int64_t tiles) {
      ChainTiles<T, kCentred, rows, kVectors>(args, stretch, row, tiles, prefetcher);
    });
  }
}

template <class T, bool kCentred>
void MultiplyByChains(const GemmArgs& args) {
  WithConstant<T::kVectors>(
      args.vectors, [&](auto vectors) { MultiplyPanelByChains<T, kCentred, vectors>(args); });
}

template <class T, Screen kScreen>
constexpr ScreenedGemm MakeScreenedGemm() {
  using V = typename T::Vec;
  Gemm gemm{.gather = Gather<V, Input::kBytes>,
            .input = Input::kBytes,
            .step = 4,
            .tile_rows = T::kRows,
            .tile_vectors = T::kVectors,
            .macs_per_cycle = T::kMacsPerCycle};
  ScreenedGemm screened{gemm, kScreen, ScreenRows<V, kScreen>,
                        AddOutliers<V, kScreen, T::kVectors>};
  if constexpr (IsChained(kScreen)) {
    screened.multiply = MultiplyByChains<T, IsCentred(kScreen)>;
  } else {
    screened.multiply = Multiply<PairDot<T, IsCentred(kScreen)>>;
    screened.multiply_row = MultiplyLoneRow<T, kScreen>;
  }
  return screened;
}

constexpr ConvMethod ScreenedMethod(const char* name, const ScreenedGemm& gemm) {
  return {name, screening::Handles, screening::CostOf, screening::Prepare, &gemm};
}

template <class PairTile, class ChainTile, class CentredTile>
struct Screens {
  static constexpr ScreenedGemm kGemms[] = {
      MakeScreenedGemm<PairTile, kPairs>(), MakeScreenedGemm<ChainTile, kChains>(),
      MakeScreenedGemm<PairTile, kCentredPairs>(), MakeScreenedGemm<CentredTile, kCentredChains>()};
  static constexpr ConvMethod kRows[] = {ScreenedMethod("pairs", kGemms[kPairs]),
                                         ScreenedMethod("chains", kGemms[kChains]),
                                         ScreenedMethod("centred pairs", kGemms[kCentredPairs]),
                                         ScreenedMethod("centred chains", kGemms[kCentredChains])};
};

template <class... Tiles>
constexpr Family WithScreens(Family family) {
  family.methods = {Screens<Tiles...>::kRows, kScreens, screening::Observe};
  return family;
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_SCREENING_SCREENED_GEMM_H_
