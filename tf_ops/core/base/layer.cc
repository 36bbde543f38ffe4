#include "tf_ops/core/base/layer.h"

#include <algorithm>
#include <atomic>

namespace octet {

bool Layer::ComputeAll(const Operands& operands, uint8_t* memory, Ahead next) const {
  Scratch scratch{memory};
  // Tiles that fetch no weights of their own each take a part. Otherwise the last takes all.
  const int64_t part = next.bytes && !FirstWeights(0).bytes ? next.bytes / tiles_ : 0;
  bool valid = true;
  for (int64_t tile = 0; tile < tiles_; ++tile) {
    scratch.ahead = {next.data + tile * part, tile + 1 < tiles_ ? part : next.bytes - tile * part};
    valid &= Compute(tile, operands, scratch);
  }
  return valid;
}

bool Layer::Run(const Pool& pool, const Operands& operands, const Layer* next) const {
  std::atomic<bool> valid{true};
  const int64_t shares = std::max(pool.spare_threads(), 1);
  const auto compute = [&](int64_t tile, Scratch& scratch) {
    // A thread's share of this layer is followed by its share of the next.
    const int64_t share = ((tile + 1) * shares - 1) / tiles_;
    const bool is_last = next && tile + 1 == tiles_ * (share + 1) / shares;
    scratch.ahead = is_last ? next->FirstWeights(next->tiles_ * share / shares) : Ahead{};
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
