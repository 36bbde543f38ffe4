#include "tf_ops/core/conv_direct.h"

#include <atomic>
#include <cmath>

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

// One task's outputs.
struct DirectConv::Part {
  int64_t patches;  // the same for tasks that read the same inputs
  int64_t pixel, rows;
  int64_t group, first;  // the first channel within the group
  int64_t channel, channels;
};

// How a layer is cut into tasks. Their scratch holds the sums, the patches with room for the
// gather's overrun, and a widened panel.
struct DirectConv::Layout {
  Layout(const DirectConv& conv, const Pool& pool, int64_t pixels, bool gathers)
      : pixels(pixels), groups(conv.matrices_.groups), outputs(conv.matrices_.panels.channels()) {
    const Gemm& gemm = conv.gemm_;
    const Panels& panels = conv.matrices_.panels;
    const int64_t wanted = WantedTasks(pool, 1.0 * pixels * groups * panels.size());
    cut = CutTasks(gemm, panels, pixels, DivideUp(wanted, groups));
    chunks = DivideUp(outputs, cut.channels);
    tasks = DivideUp(pixels, cut.rows) * groups * chunks;
    stride = SpreadStride(panels.depth() * SizeOf(gemm.input));
    rows_at = cut.rows * kChunk * sizeof(int32_t);
    panel_at = rows_at + (gathers ? cut.rows * stride + 2 * kCacheLine : 0);
    bytes = RoundUp(panel_at + (gemm.input == Input::kWords ? 2 * panels.size(0) : 0), kCacheLine);
  }

  Part part(int64_t task) const {
    const int64_t patches = task / chunks, group = patches % groups;
    const int64_t pixel = patches / groups * cut.rows, first = task % chunks * cut.channels;
    return {patches,
            pixel,
            std::min(cut.rows, pixels - pixel),
            group,
            first,
            group * outputs + first,
            std::min(cut.channels, outputs - first)};
  }

  const int64_t pixels, groups, outputs;
  TaskShape cut;
  int64_t chunks, tasks, stride, rows_at, panel_at, bytes;
};

void DirectConv::Multiply(const Layout& layout, const Part& part, const uint8_t* a, int64_t stride,
                          int zero_point, uint8_t* scratch) const {
  const Panels& panels = matrices_.panels;
  alignas(kCacheLine) int32_t start[kChunk] = {};
  if (const int offset = OffsetOf(gemm_.input) - zero_point) {
    const int32_t* const weight_sums = &matrices_.weights.sums[part.channel];
    for (int64_t n = 0; n < part.channels; ++n) start[n] = offset * weight_sums[n];
  }
  auto* const sums = reinterpret_cast<int32_t*>(scratch);
  int64_t panel = part.group * matrices_.panels_per_group + part.first / panels.width();
  for (int64_t n = 0; n < part.channels; n += panels.width(), ++panel) {
    const int64_t next = panel + 1 < matrices_.panel_count() ? panel + 1 : 0;
    gemm_.multiply({a, stride, part.rows, packed_.data() + starts_[panel], panels.steps(),
                    panels.vectors(part.first + n), start + n, sums + n, kChunk,
                    packed_.data() + starts_[next], starts_[next + 1] - starts_[next],
                    scratch + layout.panel_at});
  }
}

void DirectConv::Run(const Pool& pool, const Window& image_window, const Operand& x,
                     const Destination& to) const {
  const int64_t pixels = OutputPixels(image_window), inputs = matrices_.inputs;
  const bool pointwise = IsPointwise(image_window);
  const Window window = pointwise ? MatrixWindow(pixels, image_window.channels) : image_window;
  const bool in_place =
      pointwise && gemm_.input == Input::kBytes && inputs == matrices_.panels.depth();
  const auto* const codes = static_cast<const uint8_t*>(x.data);
  const Layout layout(*this, pool, pixels, !in_place);
  const int64_t stride = in_place ? window.channels : layout.stride;

  ParallelFor(pool, layout.tasks, layout.bytes, [&](int64_t task, Scratch& scratch) {
    const Part p = layout.part(task);
    uint8_t* const patches = scratch.data + layout.rows_at;
    if (!in_place && scratch.holds != p.patches) {
      gemm_.gather({&window, codes, static_cast<uint8_t>(x.zero_point), p.pixel, p.rows,
                    p.group * inputs, inputs, patches, stride});
      scratch.holds = p.patches;
    }
    const uint8_t* const a = in_place ? codes + p.pixel * stride + p.group * inputs : patches;
    Multiply(layout, p, a, stride, x.zero_point, scratch.data);
    family_.finish(*to.epilogue, BlockAt(to, {scratch.data, Type::kInt32}, kChunk, p.pixel, p.rows,
                                         p.channel, p.channels));
  });
}

bool DirectConv::Run(const Pool& pool, const FloatRows& x, const Destination& to) const {
  const int64_t depth = matrices_.inputs;
  const Layout layout(*this, pool, x.rows, true);
  // More scratch: one row of floats, the encodings, and codes that have yet to change their form.
  const bool gathers = gemm_.input != Input::kBytes;
  const int64_t encodings_at = layout.bytes + RoundUp(depth * sizeof(float), kCacheLine);
  const int64_t codes_at = encodings_at + layout.cut.rows * sizeof(RowEncoding);
  const int64_t bytes = codes_at + (gathers ? layout.cut.rows * depth + kCacheLine : 0);

  std::atomic<bool> finite{true};
  ParallelFor(pool, layout.tasks, bytes, [&](int64_t task, Scratch& scratch) {
    const Part p = layout.part(task);
    uint8_t* const a = scratch.data + layout.rows_at;
    auto* const encodings = reinterpret_cast<RowEncoding*>(scratch.data + encodings_at);
    if (scratch.holds != p.patches) {
      uint8_t* const codes = gathers ? scratch.data + codes_at : a;
      family_.quantize_rows({{x.data + p.pixel * depth, p.rows, x.scale, x.bias},
                             depth,
                             reinterpret_cast<float*>(scratch.data + layout.bytes),
                             codes,
                             gathers ? depth : layout.stride,
                             encodings});
      const Window window = MatrixWindow(p.rows, depth);
      if (gathers) gemm_.gather({&window, codes, 0, 0, p.rows, 0, depth, a, layout.stride});
      const auto is_nan = [](const RowEncoding& e) { return std::isnan(e.step); };
      if (std::any_of(encodings, encodings + p.rows, is_nan)) finite = false;
      scratch.holds = p.patches;
    }
    Multiply(layout, p, a, layout.stride, 0, scratch.data);
    family_.scale_rows({reinterpret_cast<int32_t*>(scratch.data), kChunk, p.rows, p.channels,
                        &matrices_.weights.sums[p.channel], encodings});
    family_.finish(*to.epilogue, BlockAt(to, {scratch.data, Type::kFloat}, kChunk, p.pixel, p.rows,
                                         p.channel, p.channels));
  });
  return finite;
}

}  // namespace octet
