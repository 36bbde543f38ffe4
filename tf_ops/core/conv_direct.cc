#include "tf_ops/core/conv_direct.h"

#include "tf_ops/core/block.h"
#include "tf_ops/core/window.h"

namespace octet {
namespace {

// A task covers a block of rows and up to this many output channels: a cache line of codes.
constexpr int64_t kChunk = 64;
// A block has 8 tiles of rows to share each panel, unless their patches would pass this size.
constexpr int64_t kBlockTiles = 8;
constexpr int64_t kMaxBlockBytes = 448 << 10;

int64_t GroupsToMerge(const FilterShape& shape) {
  constexpr int64_t kUsefulWidth = 16;
  int64_t merged = std::max<int64_t>(kUsefulWidth / (shape.outputs / shape.groups), 1);
  while (shape.groups % merged) --merged;
  return merged;
}

// Whether output pixel i reads input pixel i and nothing else.
bool IsPointwise(const Window& w) {
  const auto pointwise = [](const Axis& a) {
    return a.kernel == 1 && a.stride == 1 && a.input == a.output;
  };
  return pointwise(w.y) && pointwise(w.x);
}

}  // namespace

DirectConv::DirectConv(const Family& family, const Weights& weights)
    : family_(family),
      weights_(weights),
      merged_(GroupsToMerge(weights.shape)),
      groups_(weights.shape.groups / merged_),
      inputs_(weights.shape.inputs * merged_),
      panels_(family.gemm, family.lanes, weights.shape.height * weights.shape.width * inputs_,
              weights.shape.outputs / groups_),
      packed_(groups_ * panels_.size()) {
  const FilterShape& shape = weights.shape;
  const int64_t outputs = panels_.channels(), narrow = outputs / merged_;
  std::vector<int8_t> row(outputs);
  for (int64_t group = 0; group < groups_; ++group) {
    int8_t* const matrix = packed_.data<int8_t>() + group * panels_.size();
    for (int64_t k = 0; k < shape.height * shape.width * inputs_; ++k) {
      const int64_t input = k % inputs_, first = input / shape.inputs * narrow;
      std::fill(row.begin(), row.end(), 0);
      std::copy_n(weights.Row(k / inputs_, input % shape.inputs) + group * outputs + first, narrow,
                  row.begin() + first);
      for (int64_t n = 0; n < outputs; n += panels_.width()) {
        panels_.PackRow(n, k, row.data() + n, matrix + n * panels_.depth());
      }
    }
  }
}

void DirectConv::Run(const Pool& pool, const Window& image_window, const Operand& x,
                     const Destination& to) const {
  const Gemm& gemm = family_.gemm;
  const int64_t pixels = OutputPixels(image_window), outputs = panels_.channels();
  const bool pointwise = IsPointwise(image_window);
  const Window window = pointwise ? MatrixWindow(pixels, image_window.channels) : image_window;
  const bool in_place = pointwise && gemm.input == Input::kBytes && inputs_ == panels_.depth();
  const auto* const codes = static_cast<const uint8_t*>(x.data);

  const int64_t row_bytes = panels_.depth() * SizeOf(gemm.input);
  const int64_t stride = in_place ? window.channels : SpreadStride(row_bytes);
  const int64_t tiles = DivideUp(pixels, gemm.tile_rows);
  const int64_t most_tiles =
      std::clamp<int64_t>(kMaxBlockBytes / (row_bytes * gemm.tile_rows), 1, kBlockTiles + 1);
  const int64_t block_rows = DivideUp(tiles, DivideUp(tiles, most_tiles)) * gemm.tile_rows;
  const int64_t blocks = DivideUp(pixels, block_rows), chunks = DivideUp(outputs, kChunk);

  // Scratch: the sums, the patches with room for the gather's overrun, and a widened panel.
  const int64_t rows_at = block_rows * kChunk * sizeof(int32_t);
  const int64_t panel_at = rows_at + (in_place ? 0 : block_rows * stride + 2 * kCacheLine);
  const int64_t scratch_bytes = panel_at + (gemm.input == Input::kWords ? 2 * panels_.size(0) : 0);

  ParallelFor(pool, blocks * groups_ * chunks, scratch_bytes, [&](int64_t task, Scratch& scratch) {
    const int64_t patches = task / chunks, group = patches % groups_;
    const int64_t pixel = patches / groups_ * block_rows, first = task % chunks * kChunk;
    const int64_t rows = std::min(block_rows, pixels - pixel);
    const int64_t channel = group * outputs + first, channels = std::min(kChunk, outputs - first);
    const uint8_t* a = in_place ? codes + pixel * stride + group * inputs_ : scratch.data + rows_at;
    if (!in_place && scratch.holds != patches) {
      family_.gather({&window, codes, static_cast<uint8_t>(x.zero_point), pixel, rows,
                      group * inputs_, inputs_, scratch.data + rows_at, stride});
      scratch.holds = patches;
    }

    alignas(kCacheLine) int32_t start[kChunk] = {};
    if (const int offset = OffsetOf(gemm.input) - x.zero_point) {
      for (int64_t n = 0; n < channels; ++n) start[n] = offset * weights_.sums[channel + n];
    }
    auto* const sums = reinterpret_cast<int32_t*>(scratch.data);
    const uint8_t* panel = packed_.data() + group * panels_.size() + first * panels_.depth();
    for (int64_t n = 0; n < channels; n += panels_.width()) {
      const int64_t bytes = panels_.size(first + n);
      const bool last = panel + bytes == packed_.data() + packed_.size();
      gemm.multiply({a, stride, rows, panel, panels_.steps(), panels_.vectors(first + n), start + n,
                     sums + n, kChunk, last ? packed_.data() : panel + bytes, bytes,
                     scratch.data + panel_at});
      panel += bytes;
    }
    family_.finish(*to.epilogue,
                   BlockAt(to, {sums, Type::kInt32}, kChunk, pixel, rows, channel, channels));
  });
}

}  // namespace octet
