// Group normalization and resizing.
#include "tf_ops/core/base/image_math.h"
#include "tf_ops/cuda/epilogue.cuh"

namespace octet::cuda {

// Sums slices of each sample's pixels, joins the slices, finds each group's map, and applies it.
// The sums are exact, so their order does not matter.
Status OctetCudaNormalizeGroups(const Queue& queue, const GroupNorm& norm, const Operand& x,
                                const Epilogue& epilogue, void* out) {
  constexpr int64_t kPixelsPerSlice = 32, kMostSlices = 256;
  OCTET_TRY(CheckCounts({norm.batch * norm.pixels * norm.channels}));
  const uint32_t n = norm.channels, planes = norm.batch * n;
  const int64_t cuts = std::min(DivideUp(norm.pixels, kPixelsPerSlice), kMostSlices);
  const int64_t rows = norm.batch * cuts;
  const Divisor slices(cuts), pixels(norm.pixels), channels(n), groups(norm.groups);
  CodeSums *parts, *sums;
  float *factors, *offsets;
  OCTET_TRY(Allocate(queue, rows * n, &parts));
  OCTET_TRY(Allocate(queue, planes, &sums));
  OCTET_TRY(Allocate(queue, planes, &factors));
  OCTET_TRY(Allocate(queue, planes, &offsets));

  const auto sum_slice = [=] __device__(uint32_t i) {
    const Division channel = channels.Divide(i), slice = slices.Divide(channel.quotient);
    const uint8_t* const codes = static_cast<const uint8_t*>(x.data) +
                                 (slice.quotient * pixels.value() * n + channel.remainder);
    CodeSums part = {};
    for (uint32_t p = slice.remainder; p < pixels.value(); p += slices.value()) {
      const int value = codes[p * n] - x.zero_point;
      part.values += value;
      part.squares += value * value;
    }
    parts[i] = part;
  };
  const auto join_slices = [=] __device__(uint32_t i) {
    const Division channel = channels.Divide(i);
    CodeSums all = {};
    for (uint32_t slice = 0; slice < slices.value(); ++slice) {
      const CodeSums part =
          parts[(channel.quotient * slices.value() + slice) * n + channel.remainder];
      all.values += part.values;
      all.squares += part.squares;
    }
    sums[i] = all;
  };
  const auto map_group = [=] __device__(uint32_t i) {
    const Division group = groups.Divide(i);
    const uint32_t first = group.quotient * n;
    NormalizeGroup(norm, group.remainder, sums + first, factors + first, offsets + first);
  };
  OCTET_TRY(ForEach(queue, rows * n, sum_slice));
  OCTET_TRY(ForEach(queue, planes, join_slices));
  OCTET_TRY(ForEach(queue, norm.batch * norm.groups, map_group));

  const Quads quads(n);
  const Output output(epilogue, out);
  return ForEach(queue, quads.Count(norm.batch * norm.pixels), [=] __device__(uint32_t i) {
    const Place at = quads[i];
    const uint32_t plane = pixels.Divide(at.row).quotient * n + at.channel;
    output.Finish(Values(x, at.index, at.count) * Load(factors + plane, at.count) +
                      Load(offsets + plane, at.count),
                  at);
  });
}

Status OctetCudaResizeBilinear(const Queue& queue, const Resize& r, const Operand& x,
                               const Epilogue& epilogue, void* out) {
  const int64_t pixels = r.batch * r.y.output * r.x.output;
  OCTET_TRY(CheckCounts({r.batch * r.y.input * r.x.input * r.channels, pixels * r.channels}));
  const uint32_t n = r.channels, height = r.y.input, width = r.x.input;
  const Divisor rows(r.y.output), columns(r.x.output);
  const Quads quads(n);
  const Output output(epilogue, out);
  return ForEach(queue, quads.Count(pixels), [=] __device__(uint32_t i) {
    const Place at = quads[i];
    const Division column = columns.Divide(at.row), row = rows.Divide(column.quotient);
    const Between across = Locate(r.x, column.remainder), down = Locate(r.y, row.remainder);
    const auto cell = [&](uint32_t y, uint32_t left) {
      return Values(x, ((row.quotient * height + y) * width + left) * n + at.channel, at.count);
    };
    const auto blend = [](Quad<float> low, Quad<float> high, float weight) {
#pragma unroll
      for (int c = 0; c < 4; ++c) low.at[c] = Blend(low.at[c], high.at[c], weight);
      return low;
    };
    const auto blended = [&](uint32_t y) {
      return blend(cell(y, across.low), cell(y, across.high), across.weight);
    };
    output.Finish(blend(blended(down.low), blended(down.high), down.weight), at);
  });
}

}  // namespace octet::cuda
