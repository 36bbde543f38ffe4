#include "tf_ops/core/conv_direct.h"

#include "tf_ops/core/block.h"
#include "tf_ops/core/chains.h"
#include "tf_ops/core/task_count.h"
#include "tf_ops/core/window.h"

namespace octet {
namespace {

// A task covers a block of rows and up to this many output channels: a cache line of codes.
constexpr int64_t kChunk = 64;
// A block has up to 9 tiles of rows to share each panel, unless their patches would pass this size.
constexpr int64_t kBlockTiles = 9;
constexpr int64_t kMaxBlockBytes = 448 << 10;

int64_t GroupsToMerge(const FilterShape& shape) {
  constexpr int64_t kUsefulWidth = 16;
  int64_t merged = std::max<int64_t>(kUsefulWidth / (shape.outputs / shape.groups), 1);
  while (shape.groups % merged) --merged;
  return merged;
}

struct TaskShape {
  int64_t rows, channels;
};

// A small layer is cut into about `wanted` tasks: by channels, which costs nothing, and then by
// rows if threads would still be idle.
TaskShape CutTasks(const Gemm& gemm, const Panels& panels, int64_t pixels, int64_t wanted) {
  const int64_t tile_bytes = panels.depth() * SizeOf(gemm.input) * gemm.tile_rows;
  const int64_t tiles = DivideUp(pixels, gemm.tile_rows);
  int64_t blocks =
      DivideUp(tiles, std::clamp<int64_t>(kMaxBlockBytes / tile_bytes, 1, kBlockTiles));
  int64_t chunk = kChunk;
  while (chunk > panels.width() && blocks * DivideUp(panels.channels(), chunk) < wanted) chunk /= 2;
  blocks = std::max(blocks, DivideUp(wanted / 2, DivideUp(panels.channels(), chunk)));
  return {DivideUp(tiles, blocks) * gemm.tile_rows, chunk};
}

// Whether output pixel i reads input pixel i and nothing else.
bool IsPointwise(const Window& w) {
  const auto pointwise = [](const Axis& a) {
    return a.kernel == 1 && a.stride == 1 && a.input == a.output;
  };
  return pointwise(w.y) && pointwise(w.x);
}

}  // namespace

DirectConv::Matrices::Matrices(const Gemm& gemm, int lanes, const Weights& weights)
    : weights(weights),
      merged(GroupsToMerge(weights.shape)),
      groups(weights.shape.groups / merged),
      inputs(weights.shape.inputs * merged),
      panels(gemm, lanes, weights.shape.height * weights.shape.width * inputs,
             weights.shape.outputs / groups),
      panels_per_group(DivideUp(panels.channels(), panels.width())) {}

void DirectConv::Matrices::Pack(int64_t panel, std::vector<uint8_t>* out) const {
  const FilterShape& shape = weights.shape;
  const int64_t first = channel(panel), outputs = panels.channels(), narrow = outputs / merged;
  const int64_t group_start = panel / panels_per_group * outputs, at = out->size();
  out->resize(at + panels.size(first));
  std::vector<int8_t> sparse(merged > 1 ? outputs : 0);
  for (int64_t tap = 0, k = 0; tap < shape.height * shape.width; ++tap) {
    for (int64_t member = 0; member < merged; ++member) {
      std::fill(sparse.begin(), sparse.end(), 0);
      for (int64_t input = 0; input < shape.inputs; ++input, ++k) {
        const int8_t* row = weights.Row(tap, input) + group_start;
        if (merged > 1) {
          std::copy_n(row + member * narrow, narrow, &sparse[member * narrow]);
          row = sparse.data();
        }
        panels.PackRow(first, k, row + first, reinterpret_cast<int8_t*>(out->data() + at));
      }
    }
  }
}

double DirectConv::Matrices::PackChained(int64_t panel, std::vector<uint8_t>* out) const {
  std::vector<uint8_t> plain;
  Pack(panel, &plain);
  return PackChains(reinterpret_cast<const int8_t*>(plain.data()), panels.steps(),
                    plain.size() / panels.depth(), out);
}

bool DirectConv::ChainsPay(const Family& family, const Weights& weights) {
  constexpr double kBreakEven = 0.9;
  if (!family.chained_gemm.multiply) return false;
  const Matrices matrices(family.chained_gemm, family.lanes, weights);
  const int64_t samples = std::min<int64_t>(matrices.panel_count(), 4);
  std::vector<uint8_t> unused;
  double cost = 0;
  for (int64_t i = 0; i < samples; ++i) {
    cost += matrices.PackChained(i * matrices.panel_count() / samples, &unused);
  }
  return cost / samples < kBreakEven;
}

DirectConv::DirectConv(const Family& family, const Weights& weights, bool chained)
    : family_(family),
      gemm_(chained ? family.chained_gemm : family.gemm),
      matrices_(gemm_, family.lanes, weights),
      starts_{0} {
  std::vector<uint8_t> bytes;
  bytes.reserve(matrices_.groups * matrices_.panels.size() * (chained ? 2 : 1));
  for (int64_t panel = 0; panel < matrices_.panel_count(); ++panel) {
    if (chained) {
      matrices_.PackChained(panel, &bytes);
    } else {
      matrices_.Pack(panel, &bytes);
    }
    starts_.push_back(bytes.size());
  }
  packed_ = Buffer(bytes.size());
  std::copy(bytes.begin(), bytes.end(), packed_.data());
}

void DirectConv::Run(const Pool& pool, const Window& image_window, const Operand& x,
                     const Destination& to) const {
  const Gemm& gemm = gemm_;
  const Panels& panels = matrices_.panels;
  const int64_t groups = matrices_.groups, inputs = matrices_.inputs;
  const int64_t pixels = OutputPixels(image_window), outputs = panels.channels();
  const bool pointwise = IsPointwise(image_window);
  const Window window = pointwise ? MatrixWindow(pixels, image_window.channels) : image_window;
  const bool in_place = pointwise && gemm.input == Input::kBytes && inputs == panels.depth();
  const auto* const codes = static_cast<const uint8_t*>(x.data);

  const int64_t row_bytes = panels.depth() * SizeOf(gemm.input);
  const int64_t stride = in_place ? window.channels : SpreadStride(row_bytes);
  const int64_t wanted = WantedTasks(pool, 1.0 * pixels * groups * panels.size());
  const TaskShape cut = CutTasks(gemm, panels, pixels, DivideUp(wanted, groups));
  const int64_t block_rows = cut.rows, chunk = cut.channels;
  const int64_t blocks = DivideUp(pixels, block_rows), chunks = DivideUp(outputs, chunk);

  // Scratch: the sums, the patches with room for the gather's overrun, and a widened panel.
  const int64_t rows_at = block_rows * kChunk * sizeof(int32_t);
  const int64_t panel_at = rows_at + (in_place ? 0 : block_rows * stride + 2 * kCacheLine);
  const int64_t scratch_bytes = panel_at + (gemm.input == Input::kWords ? 2 * panels.size(0) : 0);

  ParallelFor(pool, blocks * groups * chunks, scratch_bytes, [&](int64_t task, Scratch& scratch) {
    const int64_t patches = task / chunks, group = patches % groups;
    const int64_t pixel = patches / groups * block_rows, first = task % chunks * chunk;
    const int64_t rows = std::min(block_rows, pixels - pixel);
    const int64_t channel = group * outputs + first, channels = std::min(chunk, outputs - first);
    const uint8_t* a = in_place ? codes + pixel * stride + group * inputs : scratch.data + rows_at;
    if (!in_place && scratch.holds != patches) {
      gemm.gather({&window, codes, static_cast<uint8_t>(x.zero_point), pixel, rows, group * inputs,
                   inputs, scratch.data + rows_at, stride});
      scratch.holds = patches;
    }

    alignas(kCacheLine) int32_t start[kChunk] = {};
    if (const int offset = OffsetOf(gemm.input) - x.zero_point) {
      for (int64_t n = 0; n < channels; ++n)
        start[n] = offset * matrices_.weights.sums[channel + n];
    }
    auto* const sums = reinterpret_cast<int32_t*>(scratch.data);
    int64_t panel = group * matrices_.panels_per_group + first / panels.width();
    for (int64_t n = 0; n < channels; n += panels.width(), ++panel) {
      const int64_t next = panel + 1 < matrices_.panel_count() ? panel + 1 : 0;
      gemm.multiply({a, stride, rows, packed_.data() + starts_[panel], panels.steps(),
                     panels.vectors(first + n), start + n, sums + n, kChunk,
                     packed_.data() + starts_[next], starts_[next + 1] - starts_[next],
                     scratch.data + panel_at});
    }
    family_.finish(*to.epilogue,
                   BlockAt(to, {sums, Type::kInt32}, kChunk, pixel, rows, channel, channels));
  });
}

}  // namespace octet
