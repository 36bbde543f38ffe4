// Prints the tile of each of three layers, and how many of its blocks fit a multiprocessor.
// Usage: tiles_test CAPABILITY MULTIPROCESSORS SHARED_KILOBYTES
#include "tf_ops/cuda/tiles.h"

#include <cstdio>
#include <cstdlib>

int main(int, char** argv) {
  using namespace octet::cuda;
  const DeviceTraits device{0, std::atoi(argv[2]), std::atoi(argv[1]), std::atoi(argv[3]) << 10, 0,
                            0};
  // Pixels, channels and steps: deep and wide, shallow, and one that cannot fill a card.
  const int64_t layers[][3] = {{32 * 784, 128, 18}, {32 * 3136, 256, 1}, {49, 512, 72}};
  for (const auto& [pixels, columns, steps] : layers) {
    const TileShape& tile =
        kTiles[TileOf(device, FastestMethod(device, pixels, 1, columns, steps))];
    std::printf("%dx%dx%d:%d ", tile.rows, tile.columns, tile.stages, tile.Resident(device));
  }
}
