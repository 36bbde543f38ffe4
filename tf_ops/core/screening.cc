#include "tf_ops/core/screening.h"

#include <array>
#include <cmath>

namespace octet {
namespace {

constexpr int kBlock = ScreenLimits::kInputs;
constexpr int kLaneInputs = 2 * kChainSteps;

// A chain has two lanes, which take its pairs of inputs in turn.
int64_t InputOfLane(int64_t chain, int lane, int i) {
  return chain * kChainInputs + i / 2 * 4 + lane * 2 + i % 2;
}

struct SquaredNorms {
  int32_t one_sign = 1, both_signs = 1;
};

// The largest among the output channels. Codes that are never negative can only line up with the
// weights of one sign.
SquaredNorms LargestNorms(const std::array<const int8_t*, kLaneInputs>& rows, int64_t outputs) {
  SquaredNorms norms;
  for (int64_t n = 0; n < outputs; ++n) {
    int32_t all = 0, positive = 0;
    for (const int8_t* row : rows) {
      const int16_t square = row[n] * row[n];
      all += square;
      positive += row[n] > 0 ? square : int16_t{0};
    }
    norms.one_sign = std::max(norms.one_sign, std::max(positive, all - positive));
    norms.both_signs = std::max(norms.both_signs, all);
  }
  return norms;
}

void SetLane(int64_t chain, int lane, int64_t depth, int32_t squared_norm,
             std::vector<ScreenLimits>* all) {
  const int32_t energy = INT16_MAX * INT16_MAX / squared_norm;
  for (int i = 0; i < kLaneInputs; ++i) {
    const int64_t k = InputOfLane(chain, lane, i), at = k % kBlock;
    ScreenLimits& limits = (*all)[k / kBlock];
    limits.real[at] = k < depth ? 255 : 0;
    limits.quarter_energy[at / 2] = std::min(energy / 4, kEnergyCap - 1);
  }
}

}  // namespace

Screening::Screening(const Family& family, const Weights& weights)
    : family_(family),
      depth_(weights.shape.height * weights.shape.width * weights.shape.inputs),
      outputs_(weights.shape.outputs),
      plain_(DivideUp(depth_, kBlock)),
      centred_(plain_.size()),
      macs_per_cycle_(family.gemm.macs_per_cycle) {
  const std::vector<int8_t> zeros(outputs_);
  for (int64_t chain = 0; chain < DivideUp(depth_, kChainInputs); ++chain) {
    for (int lane = 0; lane < 2; ++lane) {
      std::array<const int8_t*, kLaneInputs> rows;
      for (int i = 0; i < kLaneInputs; ++i) {
        const int64_t k = InputOfLane(chain, lane, i);
        rows[i] = k < depth_ ? weights.Row(0, k) : zeros.data();
      }
      const SquaredNorms norms = LargestNorms(rows, outputs_);
      SetLane(chain, lane, depth_, norms.one_sign, &plain_);
      SetLane(chain, lane, depth_, norms.both_signs, &centred_);
    }
  }
}

Screening::Choice Screening::Choose(int64_t rows, const ReadRow& read) const {
  // A first call is often a warm-up on zeros, so the intervals start short.
  constexpr uint32_t kLongestInterval = 64;
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const uint32_t call = calls_.fetch_add(1, kRelaxed);
  if (call % kLongestInterval && call & (call - 1)) {
    return {screen_.load(kRelaxed), macs_per_cycle_.load(kRelaxed)};
  }
  const Choice choice = Measure(rows, read, screen_.load(kRelaxed));
  screen_.store(choice.screen, kRelaxed);
  macs_per_cycle_.store(choice.macs_per_cycle, kRelaxed);
  return choice;
}

Screening::Choice Screening::Measure(int64_t rows, const ReadRow& read, Screen incumbent) const {
  constexpr int64_t kSamples = 48;
  constexpr double kGoldenRatio = 0.618034;  // spreads the samples over an image's columns too
  constexpr double kCyclesToFind = 30, kCyclesPerVector = 1.5;  // for each outlier
  constexpr double kCyclesToScreen[kScreens] = {1, 3, 7};       // for each vector of inputs
  constexpr double kLoyalty = 1.04;  // since each method keeps its own copy of the weights

  const int64_t samples = std::min(rows, kSamples), bytes = ScreenedRowBytes(depth_);
  const Buffer row(bytes + kCacheLine), copy(bytes), outliers(depth_ * sizeof(Outlier));
  int64_t found[kScreens] = {};
  for (int64_t i = 0; i < samples; ++i) {
    const auto spread = static_cast<int64_t>(std::fmod((i + 1) * kGoldenRatio, 1) * rows);
    const uint8_t centre = read(samples == rows ? i : spread, row.data());
    for (const Screen screen : {kPairs, kChains, kCentredChains}) {
      found[screen] +=
          family_.screened[screen].screen({row.data(), 0, copy.data(), 0, 1, depth_, &centre,
                                           limits(screen), outliers.data<Outlier>()});
    }
  }

  const int64_t vectors = DivideUp(outputs_, family_.lanes);
  const double macs = 1.0 * depth_ * vectors * family_.lanes;
  const auto merit = [&](const Choice& c) {
    return c.macs_per_cycle * (c.screen == incumbent && c.screen != kScreens ? kLoyalty : 1);
  };
  Choice best{kScreens, family_.gemm.macs_per_cycle};
  for (const Screen screen : {kPairs, kChains, kCentredChains}) {
    const double cycles = macs / family_.screened[screen].macs_per_cycle +
                          kCyclesToScreen[screen] * DivideUp(depth_, 4 * family_.lanes) +
                          (kCyclesToFind + kCyclesPerVector * vectors) * found[screen] / samples;
    const Choice choice{screen, static_cast<float>(macs / cycles)};
    if (merit(choice) > merit(best)) best = choice;
  }
  return best;
}

}  // namespace octet
