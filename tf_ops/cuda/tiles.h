// The block tiles of the matrix kernel, and the choice among them for a device.
#ifndef TF_OPS_CUDA_TILES_H_
#define TF_OPS_CUDA_TILES_H_

#include <algorithm>

#include "tf_ops/core/base/memory.h"
#include "tf_ops/cuda/api.h"

namespace octet::cuda {

struct TileShape {
  Method method;
  int rows, columns;  // pixels and channels
  int stages;         // of 64 bytes of depth each
  int blocks;         // that are to fit one multiprocessor, which caps their registers

  // The stages and a residual's codes, or in their place the sums; then four parameters a column.
  constexpr int shared_bytes() const {
    return std::max(stages * 64 * (rows + columns) + rows * columns, 4 * rows * columns) +
           16 * columns;
  }

  // From compute capability 8.0 on, the driver keeps a kilobyte for each block.
  int Resident(const DeviceTraits& device) const {
    return std::min(blocks, device.shared_bytes / (shared_bytes() + 1024 * device.tensor_cores()));
  }
};

// A method's deeper pipeline comes first.
inline constexpr TileShape kTiles[] = {
    {Method::kMma128x128, 128, 128, 4, 2}, {Method::kMma128x128, 128, 128, 3, 2},
    {Method::kMma128x64, 128, 64, 4, 3},   {Method::kMma128x64, 128, 64, 3, 3},
    {Method::kMma64x64, 64, 64, 6, 4},     {Method::kMma64x64, 64, 64, 3, 4},
    {Method::kDp4a, 64, 64, 2, 3},
};
constexpr int kTileCount = std::size(kTiles);

// The deepest pipeline with which all the planned blocks fit, or else the shallowest.
inline int TileOf(const DeviceTraits& device, Method method) {
  int found = 0;
  for (int i = 0; i < kTileCount; ++i) {
    if (kTiles[i].method != method) continue;
    found = i;
    if (kTiles[i].Resident(device) == kTiles[i].blocks) break;
  }
  return found;
}

// A larger tile loads less for each product, but there must be tiles for all multiprocessors, and
// a second block on each to work while the first waits at a barrier. Shallow layers are bound by
// memory, where more resident blocks hide more latency. `columns` are those of one group.
inline Method FastestMethod(const DeviceTraits& device, int64_t pixels, int64_t groups,
                            int64_t columns, int64_t steps) {
  if (!device.tensor_cores()) return Method::kDp4a;
  const auto suits = [&](Method method) {
    const TileShape& tile = kTiles[TileOf(device, method)];
    const int64_t count = DivideUp(pixels, tile.rows) * groups * (columns / tile.columns);
    return columns % tile.columns == 0 && count >= device.multiprocessors &&
           tile.Resident(device) >= 2;
  };
  if (steps >= 8 && suits(Method::kMma128x128)) return Method::kMma128x128;
  return suits(Method::kMma128x64) ? Method::kMma128x64 : Method::kMma64x64;
}

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_TILES_H_
