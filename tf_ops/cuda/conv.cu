// Packs filters, and brings odd inputs into the form that the matrix kernel reads.
#include "tf_ops/core/base/blocks.h"
#include "tf_ops/cuda/conv.cuh"

namespace octet::cuda {
namespace {

// A lone weight counts as a matrix, so that every matrix is packed as one.
bool IsDepthwise(const FilterShape& s) {
  return s.inputs == 1 && s.outputs == s.groups && s.height * s.width * s.outputs > 1;
}

template <class ByteAt>
OCTET_DEVICE Chunk MakeChunk(ByteAt byte_at) {
  Chunk chunk = Splat(0u);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) chunk.at[i / 4] += uint32_t{byte_at(i)} << i % 4 * 8;
  return chunk;
}

Status PackMatrix(const Queue& queue, const int8_t* weights, const PackedFilter& filter) {
  const FilterShape s = filter.shape;
  const MatrixLayout layout(s);
  auto* const chunks = static_cast<Chunk*>(filter.data);
  auto* const sums = reinterpret_cast<int32_t*>(chunks + layout.weight_bytes() / kChunk);
  OCTET_TRY(OctetCudaFill(queue, 0, layout.sum_bytes(), sums));
  const Divisor columns(layout.columns), steps(layout.steps), run(layout.run);
  const Divisor inputs(layout.inputs), group_outputs(s.outputs / s.groups);
  return ForEach(queue, layout.weight_bytes() / kChunk, [=] __device__(uint32_t i) {
    const Division column = columns.Divide(i / (kStep / kChunk));
    const Division step = steps.Divide(column.quotient);
    const Division row = run.Divide(step.remainder * kStep + i % (kStep / kChunk) * kChunk);
    const uint32_t group = step.quotient, channel = ChannelOfColumn(column.remainder);
    const uint32_t first_input = group_outputs.Divide(channel).quotient * s.inputs;
    const bool used = channel < layout.outputs && row.quotient < s.height;
    int32_t sum = 0;
    chunks[i] = MakeChunk([&](int byte) -> uint8_t {
      const Division k = inputs.Divide(row.remainder + byte);
      const uint32_t input = k.remainder - first_input;  // wraps left of the diagonal
      if (!used || k.quotient >= s.width || input >= s.inputs) return 0;
      const int8_t weight =
          weights[((row.quotient * s.width + k.quotient) * s.inputs + input) * s.outputs +
                  group * layout.outputs + channel];
      sum += weight;
      return weight;
    });
    if (sum) atomicAdd(sums + group * layout.columns + channel, sum);
  });
}

// The bytes of an image row from `skip` past a corner. Any beyond the run meet weights of zero.
OCTET_DEVICE Chunk PieceOfRow(const Image& image, const uint8_t* codes, Cell corner, uint32_t skip,
                              uint32_t padding) {
  const int64_t first = int64_t{static_cast<int32_t>(corner.x)} * image.channels + skip;
  const auto bytes_before = [&](int64_t place) -> int {
    return Clamp<int64_t>(place - first, 0, kChunk);
  };
  const int begin = bytes_before(0), end = bytes_before(image.x.input * image.channels);
  const uint8_t* const from = codes + (corner.offset + skip + begin) - begin;
  return MakeChunk([&](int i) { return i >= begin && i < end ? from[i] : padding; });
}

// Copies what one filter row reads into a run, giving [batch, height, output width, group, run].
// Over that, the convolution has a filter one column wide and whole chunks of channels. A 7 x 7
// filter on RGB gets a depth of 7 * 32, where padding the channels would give 49 * 16.
Status Unfold(const Queue& queue, const MatrixLayout& layout, Window* window, Operand* x) {
  Window rows = *window;
  rows.y = {window->y.input, std::max<int64_t>(window->y.input, 1)};
  const Image image(rows);
  window->x = {window->x.output, window->x.output};
  window->channels = layout.groups * layout.run;
  const int64_t pixels = window->batch * window->y.input * window->x.input;
  OCTET_TRY(CheckCounts({pixels, window->channels}));
  const int64_t bytes = pixels * window->channels;
  OCTET_TRY(CheckCounts({bytes}));
  Chunk* chunks;
  OCTET_TRY(Allocate(queue, bytes / kChunk, &chunks));

  const auto* const codes = static_cast<const uint8_t*>(x->data);
  const uint32_t zero_point = x->zero_point;
  const Divisor run(layout.run), groups(layout.groups), inputs(layout.inputs);
  const bool contiguous = layout.groups == 1 && rows.x.dilation == 1;
  x->data = chunks;
  return ForEach(queue, bytes / kChunk, [=] __device__(uint32_t i) {
    const Division first = run.Divide(i * kChunk), group = groups.Divide(first.quotient);
    const Cell corner = image.Corner(group.quotient);
    if (contiguous) {
      chunks[i] = PieceOfRow(image, codes, corner, first.remainder, zero_point);
      return;
    }
    chunks[i] = MakeChunk([&](int byte) {
      const Division k = inputs.Divide(first.remainder + byte);
      const Cell cell =
          corner + image.Tap(0, k.quotient, group.remainder * inputs.value() + k.remainder);
      return k.quotient < image.x.kernel && image.Holds(cell) ? codes[cell.offset] : zero_point;
    });
  });
}

}  // namespace

MatrixLayout::MatrixLayout(const FilterShape& shape) {
  const int64_t group_outputs = shape.outputs / shape.groups;
  int64_t merged = std::max<int64_t>(kWarpColumns / group_outputs, 1);
  while (shape.groups % merged) --merged;
  groups = shape.groups / merged;
  inputs = shape.inputs * merged;
  outputs = group_outputs * merged;
  run = RoundUp(shape.width * inputs, kChunk);
  steps = DivideUp(shape.height * run, kStep);
  columns = RoundUp(outputs, kWarpColumns);
}

int64_t OctetCudaPackedBytes(const FilterShape& shape) {
  if (IsDepthwise(shape)) return shape.height * shape.width * shape.outputs;
  const MatrixLayout layout(shape);
  return layout.weight_bytes() + layout.sum_bytes();
}

Status OctetCudaPack(const Queue& queue, const int8_t* weights, const PackedFilter& filter) {
  const int64_t bytes = OctetCudaPackedBytes(filter.shape);
  OCTET_TRY(CheckCounts({bytes}));
  if (const FilterShape shape = filter.shape; shape.bits == 4) {
    int8_t* expanded;
    OCTET_TRY(Allocate(queue, shape.inputs * shape.outputs, &expanded));
    const Divisor outputs(shape.outputs);
    OCTET_TRY(ForEach(queue, shape.inputs * shape.outputs, [=] __device__(uint32_t i) {
      const Division at = outputs.Divide(i);
      expanded[i] = MatrixWeight(shape, weights, at.quotient, at.remainder);
    }));
    return PackMatrix(queue, expanded, filter);
  }
  if (!IsDepthwise(filter.shape)) return PackMatrix(queue, weights, filter);
  auto* const copy = static_cast<int8_t*>(filter.data);
  return ForEach(queue, bytes, [=] __device__(uint32_t i) { copy[i] = weights[i]; });
}

bool OctetCudaHandles(const DeviceTraits& device, Method method, const FilterShape& shape) {
  if (method == Method::kFastest) return true;
  if (IsDepthwise(shape)) return false;
  if (method == Method::kDp4a) return true;
  return device.tensor_cores() &&
         (method != Method::kMma128x128 || MatrixLayout(shape).columns % 128 == 0);
}

Status OctetCudaConvolve(const Queue& queue, Method method, const Window& window, const Operand& x,
                         const PackedFilter& filter, const Epilogue& epilogue, void* out) {
  OCTET_TRY(CheckWindow(window, filter.shape.outputs));
  const Output output(epilogue, out);
  if (IsDepthwise(filter.shape)) {
    return Depthwise(queue, window, x, static_cast<const uint8_t*>(filter.data), output);
  }
  const MatrixLayout layout(filter.shape);
  Window chunked = window;
  Operand codes = x;
  if (layout.inputs % kChunk || !Aligned(x.data))
    OCTET_TRY(Unfold(queue, layout, &chunked, &codes));
  return ImplicitGemm(queue, method, chunked, codes, layout, filter.data, output);
}

Status OctetCudaDynamicMatMul(const Queue& queue, Method method, const FloatRows& x,
                              const PackedFilter& filter, const Epilogue& epilogue, void* out) {
  const MatrixLayout layout(filter.shape);
  const Window window = MatrixWindow(x.rows, layout.run);
  OCTET_TRY(CheckWindow(window, filter.shape.outputs));
  uint8_t* codes;
  RowEncoding* encodings;
  OCTET_TRY(Allocate(queue, x.rows * layout.run, &codes));
  OCTET_TRY(Allocate(queue, x.rows, &encodings));
  OCTET_TRY(QuantizeRows(queue, x, filter.shape.inputs, layout.run, codes, encodings));
  return ImplicitGemm(queue, method, window, {codes}, layout, filter.data, Output(epilogue, out),
                      encodings);
}

}  // namespace octet::cuda
