#include "tf_ops/core/base/layer.h"

#include <algorithm>
#include <atomic>

namespace octet {

bool Layer::ComputeAll(const Operands& operands, uint8_t* memory) const {
  Scratch scratch{memory};
  bool valid = true;
  for (int64_t tile = 0; tile < tiles_; ++tile) valid &= Compute(tile, operands, scratch);
  return valid;
}

bool Layer::Run(const Pool& pool, const Operands& operands) const {
  std::atomic<bool> valid{true};
  const auto compute = [&](int64_t tile, Scratch& scratch) {
    if (!Compute(tile, operands, scratch)) valid = false;
  };
  ParallelFor(pool, tiles_, scratch_bytes_, std::ref(compute));
  return valid;
}

int64_t WantedTiles(int threads, double macs) {
  constexpr double kTilesPerThread = 8, kSmallestTile = 1 << 16;
  return threads < 2 ? 1 : std::min(kTilesPerThread * threads, macs / kSmallestTile);
}

}  // namespace octet
