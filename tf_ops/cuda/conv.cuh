// What the parts of the convolution share: the layout of packed weights, and the kernels.
#ifndef TF_OPS_CUDA_CONV_CUH_
#define TF_OPS_CUDA_CONV_CUH_

#include "tf_ops/core/base/row_math.h"
#include "tf_ops/cuda/epilogue.cuh"

namespace octet::cuda {

constexpr int kChunk = 16;        // bytes in one copy
constexpr int kStep = 64;         // bytes of depth in one stage of the pipeline
constexpr int kWarpColumns = 64;  // output channels of one warp

using Chunk = Quad<uint32_t>;

// A filter as one depth x columns matrix for each group, stored as [group][step][column][kStep],
// and then the sum of each channel's weights as int32 [group][columns].
//
// Depth runs over [filter row][run], a run being [filter column][input] padded to whole chunks.
// Narrow groups are merged into one with a block-diagonal matrix, so that they fill a tile.
struct MatrixLayout {
  explicit MatrixLayout(const FilterShape& shape);

  int64_t weight_bytes() const { return groups * steps * columns * kStep; }
  int64_t sum_bytes() const { return groups * columns * sizeof(int32_t); }

  int64_t groups, inputs, outputs;  // after merging; the last two are for each group
  int64_t run, steps, columns;
};

// mma.sync gives lane t of every four the columns 8 * j + 2 * t + {0, 1}. Channels are dealt to
// columns so that those are 16 neighbours, which it can store at once.
OCTET_DEVICE uint32_t ChannelOfColumn(uint32_t column) {
  return column / kWarpColumns * kWarpColumns + column / 2 % 4 * 16 + column / 8 % 8 * 2 +
         column % 2;
}

// `x` is aligned, and each group has whole chunks of its channels. With `encodings`, each pixel has
// a step and a zero point of its own, that of `x` is 0, and there is one group.
Status ImplicitGemm(const Queue& queue, Method method, const Window& window, const Operand& x,
                    const MatrixLayout& layout, const void* packed, const Output& output,
                    const RowEncoding* encodings = nullptr);

// Writes each row's encoding, and its codes padded to `stride`, a whole number of chunks.
Status QuantizeRows(const Queue& queue, const FloatRows& x, uint32_t channels, uint32_t stride,
                    uint8_t* codes, RowEncoding* encodings);

// `weights` are in their stored layout.
Status Depthwise(const Queue& queue, const Window& window, const Operand& x, const uint8_t* weights,
                 const Output& output);

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_CONV_CUH_
