#include "tf_ops/core/chains.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "tf_ops/core/memory.h"

namespace octet {
namespace {

constexpr int kLanes = 2 * ChainHeader::kMaxChannels;
constexpr int kPairLimit = 128, kChainLimit = 257;
// How many steps ahead a chain looks for its next link.
constexpr int kLookAhead = 48;

using Loads = std::array<int16_t, kLanes>;

struct Step {
  uint32_t input = 0;
  std::array<int8_t, 2 * kLanes> weights = {};
  Loads loads = {};  // each pair's magnitudes, summed
  bool placed = false;
};

// The panel's steps that are not all zero, and the extra ones, in the order of their inputs.
std::vector<Step> SafeSteps(const int8_t* panel, int64_t steps, int64_t channels) {
  std::vector<Step> all;
  all.reserve(2 * steps);
  for (int64_t s = 0; s < steps; ++s) {
    Step main, extra;
    main.input = extra.input = static_cast<uint32_t>(4 * s);
    std::copy_n(panel + s * 4 * channels, 4 * channels, main.weights.begin());
    for (int i = 0; i < 2 * kLanes; i += 2) {
      const int a = main.weights[i], b = main.weights[i + 1];
      if (std::abs(a + b) <= kPairLimit) continue;
      const int larger = i + (std::abs(b) > std::abs(a));
      std::swap(main.weights[larger], extra.weights[larger]);
    }
    for (Step* step : {&main, &extra}) {
      for (int lane = 0; lane < kLanes; ++lane) {
        step->loads[lane] =
            std::abs(step->weights[2 * lane]) + std::abs(step->weights[2 * lane + 1]);
      }
      if (step->loads != Loads{}) all.push_back(*step);
    }
  }
  return all;
}

// Adds `more` to `loads` if no lane then passes the limit.
bool AddIfRoom(Loads& loads, const Loads& more) {
  Loads sums;
  int16_t largest = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    sums[lane] = loads[lane] + more[lane];
    largest = std::max(largest, sums[lane]);
  }
  if (largest <= kChainLimit) loads = sums;
  return largest <= kChainLimit;
}

// First fit. Chains of equal length end up together, which keeps the kernel's branches predictable.
std::vector<std::vector<const Step*>> Link(std::vector<Step>& steps) {
  std::vector<std::vector<const Step*>> chains;
  for (size_t first = 0; first < steps.size(); ++first) {
    if (steps[first].placed) continue;
    Loads loads = {};
    auto& chain = chains.emplace_back();
    for (size_t s = first; s < std::min(first + kLookAhead, steps.size()); ++s) {
      if (steps[s].placed || !AddIfRoom(loads, steps[s].loads)) continue;
      steps[s].placed = true;
      chain.push_back(&steps[s]);
    }
  }
  std::stable_sort(chains.begin(), chains.end(),
                   [](const auto& a, const auto& b) { return a.size() < b.size(); });
  return chains;
}

void Append(const void* data, size_t bytes, std::vector<uint8_t>* out) {
  out->insert(out->end(), static_cast<const uint8_t*>(data),
              static_cast<const uint8_t*>(data) + bytes);
}

}  // namespace

double PackChains(const int8_t* panel, int64_t steps, int64_t channels, std::vector<uint8_t>* out) {
  std::vector<Step> safe = SafeSteps(panel, steps, channels);
  const auto chains = Link(safe);
  ChainHeader header = {};
  header.chains = chains.size();
  header.data_bytes = (chains.size() + safe.size()) * 4 * channels;
  const size_t header_at = out->size();
  out->resize(header_at + sizeof header);

  std::vector<uint32_t> program;
  for (const auto& chain : chains) {
    // The lowest sum, 255 times the negative weights, maps to the lowest int16.
    std::array<int32_t, kLanes> negatives = {};
    for (const Step* step : chain) {
      for (int i = 0; i < 2 * kLanes; ++i) negatives[i / 2] += std::min<int>(step->weights[i], 0);
    }
    std::array<int16_t, kLanes> offsets;
    for (int lane = 0; lane < kLanes; ++lane) {
      offsets[lane] = static_cast<int16_t>(INT16_MIN - 255 * negatives[lane]);
      header.corrections[lane / 2] -= offsets[lane];
    }
    Append(offsets.data(), 4 * channels, out);
    program.push_back(chain.size());
    for (const Step* step : chain) {
      Append(step->weights.data(), 4 * channels, out);
      program.push_back(step->input);
    }
  }
  Append(program.data(), program.size() * sizeof(uint32_t), out);
  out->resize(RoundUp(out->size(), kCacheLine));
  std::memcpy(out->data() + header_at, &header, sizeof header);
  // A step and a widening each take two operations, where vpmaddwd takes four a step.
  return (safe.size() + chains.size()) / (2.0 * steps);
}

}  // namespace octet
