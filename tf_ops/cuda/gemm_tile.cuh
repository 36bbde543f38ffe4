// One block's share of an implicit GEMM, whose rows are output pixels and whose columns are output
// channels: its shape, its shared memory, and the copies that fill it.
#ifndef TF_OPS_CUDA_GEMM_TILE_CUH_
#define TF_OPS_CUDA_GEMM_TILE_CUH_

#include "tf_ops/cuda/conv.cuh"

namespace octet::cuda {

constexpr int kThreads = 4 * kWarp;

struct Gemm {
  Image image;
  const uint8_t* x;
  int zero_point;
  const RowEncoding* encodings;  // one for each pixel, or null
  const uint8_t* weights;
  const Quad<int32_t>* weight_sums;
  uint32_t pixels, steps, channels;
  uint32_t columns, outputs;  // of one group
  Divisor inputs, filter_width, column_tiles, groups;
  Output output;
  bool linear;  // codes in and out, no activation, and whole aligned chunks of channels
};

// A TileShape of tiles.h.
template <int kRowCount, int kColumnCount, int kStageCount, int kBlockCount>
struct Tile {
  static constexpr int kRows = kRowCount, kColumns = kColumnCount;
  static constexpr int kStages = kStageCount, kBlocks = kBlockCount;
  static constexpr int kWarpsAcross = kColumns / kWarpColumns;
  static constexpr int kWarpRows = kRows * kWarpsAcross / (kThreads / kWarp);
  static constexpr int kLaneRows = kWarpRows / 8;

  struct Stage {
    Chunk x[kRows * kStep / kChunk], weights[kColumns * kStep / kChunk];
  };

  struct Shared {
    union {
      struct {
        Stage stages[kStages];
        Chunk residual[kLaneRows][kThreads];
      } loop;
      Quad<int32_t> sums[kRows][kColumns / 4];
    };
    Quad<int32_t> start[kColumns / 4];
    Quad<float> scale[kColumns / 4], bias[kColumns / 4], residual_scale[kColumns / 4];
  };

  // A lane's sums, as mma.sync holds them for each 16 x 8 part of the warp's rows and columns.
  struct Sums {
    // Row `r` is 8 * r below the lane's first, and channel `c` is one of its 16.
    OCTET_DEVICE int32_t& At(int r, int c) { return parts[r / 2][c / 2][r % 2 * 2 + c % 2]; }
    OCTET_DEVICE Quad<int32_t> QuadAt(int r, int q) {
      return {{At(r, 4 * q), At(r, 4 * q + 1), At(r, 4 * q + 2), At(r, 4 * q + 3)}};
    }

    int32_t parts[kWarpRows / 16][kWarpColumns / 8][4];
  };

  // Where a thread works. Neighbouring blocks share their pixels, which keeps those in the cache.
  struct Position {
    OCTET_DEVICE explicit Position(const Gemm& gemm) {
      const Division across = gemm.column_tiles.Divide(blockIdx.x);
      const Division down = gemm.groups.Divide(across.quotient);
      group = down.remainder;
      row = down.quotient * kRows;
      column = across.remainder * kColumns;
      lane = threadIdx.x % kWarp;
      warp_row = threadIdx.x / kWarp / kWarpsAcross * kWarpRows;
      warp_column = threadIdx.x / kWarp % kWarpsAcross * kWarpColumns;
    }

    OCTET_DEVICE uint32_t LaneRow(int r) const { return warp_row + lane / 4 + 8 * r; }
    OCTET_DEVICE uint32_t LaneChannel() const { return warp_column + lane % 4 * 16; }

    uint32_t group, row, column;           // of the block
    uint32_t lane, warp_row, warp_column;  // within it
  };
};

// The index in a stage of one of a row's four chunks. They are shuffled so that the same chunk of
// eight rows, which is what ldmatrix reads at once, covers all the banks.
OCTET_DEVICE uint32_t Slot(uint32_t row, uint32_t chunk) { return row * 4 + (chunk ^ row / 2 % 4); }

// Each thread copies the same chunk of every 32nd row.
template <class T>
class Loader {
 public:
  OCTET_DEVICE Loader(const Gemm& gemm, const typename T::Position& at)
      : gemm_(gemm), first_input_(at.group * gemm.inputs.value()) {
    const uint32_t first_column = at.group * gemm.steps * gemm.columns + at.column;
    weights_ = gemm.weights + (first_column * kStep + threadIdx.x * kChunk);
#pragma unroll
    for (int i = 0; i < T::kRows / kRowsAtOnce; ++i) {
      // Rows past the end repeat the last pixel, and are not stored.
      const uint32_t pixel = at.row + i * kRowsAtOnce + threadIdx.x / 4;
      corners_[i] = gemm.image.Corner(min(pixel, gemm.pixels - 1));
    }
  }

  // Commits a group even past the last step, so that the count of pending groups stays the same.
  OCTET_DEVICE void Start(uint32_t step, typename T::Stage& stage) const {
    if (step < gemm_.steps) Copy(step, stage);
    CommitCopies();
  }

 private:
  static constexpr int kRowsAtOnce = kThreads / 4;

  OCTET_DEVICE void Copy(uint32_t step, typename T::Stage& stage) const {
    const Image& image = gemm_.image;
    const uint32_t slot = Slot(threadIdx.x / 4, threadIdx.x % 4);
    const Division depth = gemm_.inputs.Divide(step * kStep + threadIdx.x % 4 * kChunk);
    const Division tap = gemm_.filter_width.Divide(depth.quotient);
    const Cell move = image.Tap(tap.quotient, tap.remainder, first_input_ + depth.remainder);
    const auto inside = [&](int i) {
      return tap.quotient < image.y.kernel && image.Holds(corners_[i] + move);
    };
    // cp.async can only fill with zeros. The stores come first, since nvcc pads each change from
    // storing to copying with idle instructions.
#pragma unroll
    for (int i = 0; i < T::kRows / kRowsAtOnce; ++i) {
      if (!inside(i)) stage.x[slot + i * kThreads] = Splat(gemm_.zero_point * kEachByte);
    }
    // These go through L1, where the next tap finds most of its input.
#pragma unroll
    for (int i = 0; i < T::kRows / kRowsAtOnce; ++i) {
      const uint8_t* const from = gemm_.x + (corners_[i] + move).offset;
      if (inside(i)) CopyAsync<true>(&stage.x[slot + i * kThreads], from);
    }
    const uint8_t* const weights = weights_ + step * gemm_.columns * kStep;
#pragma unroll
    for (int i = 0; i < T::kColumns / kRowsAtOnce; ++i) {
      CopyAsync<false>(&stage.weights[slot + i * kThreads], weights + i * kThreads * kChunk);
    }
  }

  const Gemm& gemm_;
  const uint32_t first_input_;
  const uint8_t* weights_;
  Cell corners_[T::kRows / kRowsAtOnce];
};

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_GEMM_TILE_CUH_
