#include "tf_ops/core/conv_direct.h"

#include <atomic>
#include <cmath>
#include <utility>

#include "tf_ops/core/block.h"
#include "tf_ops/core/task_count.h"
#include "tf_ops/core/window.h"

namespace octet {
namespace {

// A block has up to 9 tiles of rows to share each panel, unless their patches would pass this size.
constexpr int64_t kBlockTiles = 9;
constexpr int64_t kMaxBlockRows = 128;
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
  const int64_t most = std::min(kBlockTiles, kMaxBlockRows / gemm.tile_rows);
  int64_t blocks = DivideUp(tiles, std::clamp<int64_t>(kMaxBlockBytes / tile_bytes, 1, most));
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

void DirectConv::Matrices::Pack(int64_t panel, int8_t* packed) const {
  const FilterShape& shape = weights.shape;
  const int64_t first = channel(panel), outputs = panels.channels(), narrow = outputs / merged;
  const int64_t group_start = panel / panels_per_group * outputs;
  int8_t* const to = packed + start(panel / panels_per_group, first);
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
        panels.PackRow(first, k, row + first, to);
      }
    }
  }
}

DirectConv::DirectConv(const Family& family, const Weights& weights, Screen screen,
                       const ScreenLimits* limits)
    : family_(family),
      gemm_(limits ? family.screened[screen] : family.gemm),
      limits_(limits),
      centred_(screen == kCentredChains),
      matrices_(gemm_, family.lanes, weights),
      packed_(matrices_.groups * matrices_.panels.size()) {
  for (int64_t panel = 0; panel < matrices_.panel_count(); ++panel) {
    matrices_.Pack(panel, packed_.data<int8_t>());
  }
  if (centred_) std::for_each_n(packed_.data(), packed_.size(), [](uint8_t& w) { w ^= 0x80; });
}

// One task's outputs.
struct DirectConv::Part {
  int64_t patches;  // the same for tasks that read the same inputs
  int64_t pixel, rows;
  int64_t group, first;  // the first channel within the group
  int64_t channel, channels;
};

// How a layer is cut into tasks. Their scratch holds the sums, the patches with room for the
// gather's overrun, and then a widened panel, or the number of outliers and their list.
struct DirectConv::Layout {
  Layout(const DirectConv& conv, const Pool& pool, int64_t pixels, bool gathers)
      : pixels(pixels), groups(conv.matrices_.groups), outputs(conv.matrices_.panels.channels()) {
    const Gemm& gemm = conv.gemm_;
    const Panels& panels = conv.matrices_.panels;
    const int64_t wanted = WantedTasks(pool, 1.0 * pixels * groups * panels.size());
    cut = CutTasks(gemm, panels, pixels, DivideUp(wanted, groups));
    chunks = DivideUp(outputs, cut.channels);
    tasks = DivideUp(pixels, cut.rows) * groups * chunks;
    const int64_t depth = panels.depth();
    stride = SpreadStride(conv.centred_ ? ScreenedRowBytes(depth) : depth * SizeOf(gemm.input));
    rows_at = cut.rows * kChunk * sizeof(int32_t);
    extra_at = rows_at + (gathers ? cut.rows * stride + 2 * kCacheLine : 0);
    const int64_t outliers = gemm.screen ? (1 + cut.rows * depth) * sizeof(Outlier) : 0;
    const int64_t widened = gemm.input == Input::kWords ? 2 * panels.size(0) : 0;
    bytes = RoundUp(extra_at + outliers + widened, kCacheLine);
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
  int64_t chunks, tasks, stride, rows_at, extra_at, bytes;
};

void DirectConv::Prepare(const Layout& layout, const Part& part, const uint8_t* codes,
                         int64_t stride, const uint8_t* zero_points, uint8_t* scratch) const {
  if (!gemm_.screen) return;
  auto* const count = reinterpret_cast<int64_t*>(scratch + layout.extra_at);
  *count = gemm_.screen({codes, stride, scratch + layout.rows_at, layout.stride, part.rows,
                         matrices_.panels.depth(), zero_points, limits_,
                         reinterpret_cast<Outlier*>(count + 1)});
}

void DirectConv::Multiply(const Layout& layout, const Part& part, const uint8_t* a, int64_t stride,
                          int zero_point, uint8_t* scratch) const {
  const Panels& panels = matrices_.panels;
  alignas(kCacheLine) static constexpr int32_t kZeros[kChunk] = {};
  alignas(kCacheLine) int32_t offsets[kChunk];
  const int32_t* start = kZeros;
  if (const int offset = centred_ ? 0 : OffsetOf(gemm_.input) - zero_point) {
    const int32_t* const weight_sums = &matrices_.weights.sums[part.channel];
    for (int64_t n = 0; n < kChunk; ++n)
      offsets[n] = n < part.channels ? offset * weight_sums[n] : 0;
    start = offsets;
  }
  auto* const sums = reinterpret_cast<int32_t*>(scratch);
  const uint8_t* const weights = packed_.data() + matrices_.start(part.group, part.first);
  for (int64_t n = 0; n < part.channels; n += panels.width()) {
    const uint8_t* const panel = weights + n * panels.depth();
    const uint8_t* next = panel + panels.size(part.first + n);
    if (next == packed_.data() + packed_.size()) next = packed_.data();
    gemm_.multiply({a, stride, part.rows, panel, panels.steps(), panels.vectors(part.first + n),
                    start + n, sums + n, kChunk, next, panels.size(0), scratch + layout.extra_at});
  }
  const auto* const count = reinterpret_cast<const int64_t*>(scratch + layout.extra_at);
  if (gemm_.screen && *count) {
    gemm_.add_outliers({reinterpret_cast<const Outlier*>(count + 1), *count, weights,
                        panels.size(0), DivideUp(part.channels, family_.lanes), sums});
  }
}

void DirectConv::Run(const Pool& pool, const Window& image_window, const Operand& x,
                     const Destination& to) const {
  const int64_t pixels = OutputPixels(image_window), inputs = matrices_.inputs;
  const bool pointwise = IsPointwise(image_window);
  const Window window = pointwise ? MatrixWindow(pixels, image_window.channels) : image_window;
  const bool in_place = pointwise && gemm_.input == Input::kBytes && !gemm_.screen &&
                        inputs == matrices_.panels.depth();
  const auto* const codes = static_cast<const uint8_t*>(x.data);
  const Layout layout(*this, pool, pixels, !in_place);
  const int64_t stride = in_place ? window.channels : layout.stride;
  uint8_t zero_points[kMaxBlockRows];
  std::fill_n(zero_points, kMaxBlockRows, x.zero_point);

  ParallelFor(pool, layout.tasks, layout.bytes, [&](int64_t task, Scratch& scratch) {
    const Part p = layout.part(task);
    uint8_t* const patches = scratch.data + layout.rows_at;
    if (!in_place && scratch.holds != p.patches) {
      // A screen copies its rows anyway, but reads past their ends.
      if (gemm_.screen && pointwise && (pixels - p.pixel - p.rows) * inputs >= 2 * kCacheLine) {
        Prepare(layout, p, codes + p.pixel * inputs, inputs, zero_points, scratch.data);
      } else {
        gemm_.gather({&window, codes, static_cast<uint8_t>(x.zero_point), p.pixel, p.rows,
                      p.group * inputs, inputs, patches, stride});
        Prepare(layout, p, patches, stride, zero_points, scratch.data);
      }
      scratch.holds = p.patches;
    }
    const uint8_t* const a = in_place ? codes + p.pixel * stride + p.group * inputs : patches;
    const Block block =
        BlockAt(to, {scratch.data, Type::kInt32}, kChunk, p.pixel, p.rows, p.channel, p.channels);
    Prefetch(*to.epilogue, block);
    Multiply(layout, p, a, stride, x.zero_point, scratch.data);
    family_.finish(*to.epilogue, block);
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
      uint8_t zero_points[kMaxBlockRows];
      for (int64_t r = 0; centred_ && r < p.rows; ++r) {
        zero_points[r] = std::exchange(encodings[r].zero_point, 0);
      }
      Prepare(layout, p, a, layout.stride, zero_points, scratch.data);
      scratch.holds = p.patches;
    }
    const Block block =
        BlockAt(to, {scratch.data, Type::kFloat}, kChunk, p.pixel, p.rows, p.channel, p.channels);
    Prefetch(*to.epilogue, block);
    Multiply(layout, p, a, layout.stride, 0, scratch.data);
    family_.scale_rows({reinterpret_cast<int32_t*>(scratch.data), kChunk, p.rows, p.channels,
                        &matrices_.weights.sums[p.channel], encodings});
    family_.finish(*to.epilogue, block);
  });
  return finite;
}

}  // namespace octet
