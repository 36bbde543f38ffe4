#include "tf_ops/core/stock/affine_conv.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/methods.h"
#include "tf_ops/core/families/dispatch.h"

namespace octet {
namespace {

constexpr double kInt32Max = std::numeric_limits<int32_t>::max();

int64_t InputPixels(const Window& w) { return w.batch * w.y.input * w.x.input; }

// The core multiplies uint8 by int8. Flipping the top bit moves a code of the other signedness by
// 128, and its zero point moves along.
template <typename To>
std::vector<To> Flipped(const void* codes, int64_t size, uint8_t mask) {
  const uint8_t* from = static_cast<const uint8_t*>(codes);
  std::vector<To> to(size);
  std::transform(from, from + size, to.begin(), [mask](uint8_t code) { return code ^ mask; });
  return to;
}

// Calls f(tap, input pixel) for each tap of one output pixel that is not padding.
// `row` counts the output rows of the whole batch.
template <typename F>
void ForEachTap(const Window& w, int64_t row, int64_t column, F f) {
  const int64_t image = row / w.y.output;
  const int64_t top = row % w.y.output * w.y.stride - w.y.padding;
  const int64_t left = column * w.x.stride - w.x.padding;
  for (int64_t ky = 0; ky < w.y.kernel; ++ky) {
    const int64_t y = top + ky * w.y.dilation;
    if (y < 0 || y >= w.y.input) continue;
    for (int64_t kx = 0; kx < w.x.kernel; ++kx) {
      const int64_t x = left + kx * w.x.dilation;
      if (x < 0 || x >= w.x.input) continue;
      f(ky * w.x.kernel + kx, (image * w.y.input + y) * w.x.input + x);
    }
  }
}

// For each input pixel and group, the sum of x - zero_point over the group's channels.
std::vector<int32_t> GroupSums(const Pool& pool, const AffineConv& conv, const Operand& x) {
  const int64_t inputs = conv.shape.inputs;
  const int64_t per_row = conv.window.x.input * conv.shape.groups;
  std::vector<int32_t> sums(InputPixels(conv.window) * conv.shape.groups);
  ParallelFor(pool, conv.window.batch * conv.window.y.input, 0, [&](int64_t row, Scratch&) {
    for (int64_t i = row * per_row; i < (row + 1) * per_row; ++i) {
      const uint8_t* codes = static_cast<const uint8_t*>(x.data) + i * inputs;
      sums[i] = std::accumulate(codes, codes + inputs, int32_t{0}) - x.zero_point * inputs;
    }
  });
  return sums;
}

// The core knows no filter zero point z. It is taken off here: sum(x * (w - z)) is
// sum(x * w) - z * sum(x).
void SubtractZeroPointsAndRectify(const Pool& pool, const AffineConv& conv, const Operand& x,
                                  const std::vector<int32_t>& zero_points, int32_t* sums) {
  const Window& window = conv.window;
  const std::vector<int32_t> group_sums = GroupSums(pool, conv, x);
  const auto subtract_row = [&](int64_t row, Scratch& scratch) {
    const int64_t groups = conv.shape.groups, per_group = conv.shape.outputs / groups;
    int32_t* totals = reinterpret_cast<int32_t*>(scratch.data);
    for (int64_t column = 0; column < window.x.output; ++column) {
      std::fill_n(totals, groups, 0);
      ForEachTap(window, row, column, [&](int64_t, int64_t pixel) {
        for (int64_t g = 0; g < groups; ++g) totals[g] += group_sums[pixel * groups + g];
      });
      int32_t* out = sums + (row * window.x.output + column) * conv.shape.outputs;
      for (int64_t g = 0; g < groups; ++g) {
        const int32_t total = totals[g];
        for (int64_t c = g * per_group; c < (g + 1) * per_group; ++c) {
          out[c] = std::max(out[c] - zero_points[c] * total, 0);
        }
      }
    }
  };
  const size_t scratch_bytes = conv.shape.groups * sizeof(int32_t);
  ParallelFor(pool, window.batch * window.y.output, scratch_bytes, subtract_row);
}

void Rectify(const Pool& pool, const AffineConv& conv, int32_t* sums) {
  const int64_t per_row = conv.window.x.output * conv.shape.outputs;
  ParallelFor(pool, conv.window.batch * conv.window.y.output, 0, [=](int64_t row, Scratch&) {
    int32_t* first = sums + row * per_row;
    std::transform(first, first + per_row, first, [](int32_t sum) { return std::max(sum, 0); });
  });
}

void RectifiedSumsOnCore(const Pool& pool, const AffineConv& conv, const void* codes,
                         const Filter& filter, bool observe, int32_t* sums) {
  Operand x{codes, Type::kUint8, static_cast<int>(UnsignedZeroPoint(conv.input))};
  std::vector<uint8_t> flipped;
  if (conv.input.type == CodeType::kInt8) {
    flipped = Flipped<uint8_t>(codes, InputPixels(conv.window) * conv.window.channels, 0x80);
    x.data = flipped.data();
  }
  ConvOp op;
  op.zero_point = x.zero_point;
  op.epilogue.type = Type::kInt32;
  op.window = conv.window;
  op.shape = conv.shape;
  op.filter = &filter;
  if (observe) Observe(op, x.data);
  Prepare(op, {filter.family(), pool.threads()})->Run(pool, {{x.data}, sums});

  const std::vector<int32_t> zero_points = FilterZeroPoints<int32_t>(conv, 128);
  if (std::all_of(zero_points.begin(), zero_points.end(), [](int32_t z) { return z == 0; })) {
    Rectify(pool, conv, sums);
  } else {
    SubtractZeroPointsAndRectify(pool, conv, x, zero_points, sums);
  }
}

// Each code minus the zero point of its place in the last axis.
std::vector<double> Centered(CodeType type, const void* codes, int64_t size,
                             const std::vector<int64_t>& zero_points) {
  std::vector<double> centered(size);
  VisitCodeType(type, [&](auto zero) {
    const auto* code = static_cast<const decltype(zero)*>(codes);
    for (double* out = centered.data(); out != centered.data() + size;) {
      for (const int64_t zero_point : zero_points) *out++ = *code++ - zero_point;
    }
  });
  return centered;
}

// The plain path, for whatever the core cannot take. Doubles hold integers up to 2^53 exactly.
std::vector<double> RectifiedSumsInDouble(const Pool& pool, const AffineConv& conv,
                                          const void* x_codes, const void* w_codes) {
  const Window& window = conv.window;
  const int64_t inputs = conv.shape.inputs, outputs = conv.shape.outputs;
  const int64_t per_group = outputs / conv.shape.groups;
  const CodeType w_type = conv.filter.front().type;
  const auto x = Centered(conv.input.type, x_codes, InputPixels(window) * window.channels,
                          {conv.input.zero_point()});
  const auto w = Centered(w_type, w_codes, Depth(conv.shape) * outputs,
                          FilterZeroPoints<int64_t>(conv, -LowestCode(w_type)));
  std::vector<double> sums(OutputPixels(window) * outputs);
  if (sums.empty()) return sums;
  ParallelFor(pool, window.batch * window.y.output, 0, [&](int64_t row, Scratch&) {
    for (int64_t column = 0; column < window.x.output; ++column) {
      double* out = &sums[(row * window.x.output + column) * outputs];
      ForEachTap(window, row, column, [&](int64_t tap, int64_t pixel) {
        for (int64_t channel = 0; channel < window.channels; ++channel) {
          const double value = x[pixel * window.channels + channel];
          const double* weights = &w[(tap * inputs + channel % inputs) * outputs];
          const int64_t first = channel / inputs * per_group;
          for (int64_t c = first; c < first + per_group; ++c) out[c] += value * weights[c];
        }
      });
      for (int64_t c = 0; c < outputs; ++c) out[c] = std::max(out[c], 0.0);
    }
  });
  return sums;
}

// A sum is stored as the code zero_point + round(sum * factor).
struct Encoding {
  double factor;
  int32_t zero_point;
  Range range;
};

// `peak` is the largest sum among the channels that `filter` describes.
Encoding ChooseEncoding(const AffineConv& conv, const Affine& filter, double peak) {
  // TensorFlow's QuantizedConv2D rounds each step to float32, and the ranges must equal its own.
  const auto step = [](const Affine& a) -> double { return a.range.width() / CodeSpan(a.type); };
  const double unit = step(conv.input) * step(filter);
  if (conv.out_type != CodeType::kInt32) {
    peak = std::max(peak, 1.0);
    const int32_t lowest = LowestCode(conv.out_type);
    return {CodeSpan(conv.out_type) / peak, lowest, {0, static_cast<float>(peak * unit)}};
  }
  double factor = 1;
  while (peak * factor > kInt32Max) factor /= 2;
  const float end = unit * 0x1p31 / factor;
  return {factor, 0, {-end, end}};
}

template <typename Sum>
std::vector<Range> Encode(const AffineConv& conv, const Sum* sums, void* out) {
  const int64_t channels = conv.shape.outputs, size = OutputPixels(conv.window) * channels;
  std::vector<Sum> peaks(channels);
  for (int64_t i = 0; i < size; i += channels) {
    for (int64_t c = 0; c < channels; ++c) peaks[c] = std::max(peaks[c], sums[i + c]);
  }
  const Encodings encodings = ChooseEncodings(conv, {peaks.begin(), peaks.end()});
  VisitCodeType(conv.out_type, [&, zero_point = encodings.zero_point](auto zero) {
    auto* codes = static_cast<decltype(zero)*>(out);
    const double* factor = encodings.factors.data();
    for (int64_t i = 0; i < size; i += channels) {
      for (int64_t c = 0; c < channels; ++c) {
        codes[i + c] = zero_point + static_cast<int32_t>(sums[i + c] * factor[c] + 0.5);
      }
    }
  });
  return encodings.ranges;
}

}  // namespace

bool FitsCore(const AffineConv& conv) {
  const int64_t zero_point = UnsignedZeroPoint(conv.input);
  if (CodeSpan(conv.input.type) != 255 || zero_point < 0 || zero_point > 255) return false;
  if (InputPixels(conv.window) == 0 || OutputPixels(conv.window) == 0) return false;
  return std::all_of(conv.filter.begin(), conv.filter.end(), [&](const Affine& filter) {
    const double z = UnsignedZeroPoint(filter);
    const double largest_weight = std::max(z, 255 - z);
    return CodeSpan(filter.type) == 255 && 255 * largest_weight * Depth(conv.shape) <= kInt32Max;
  });
}

Encodings ChooseEncodings(const AffineConv& conv, std::vector<double> peaks) {
  if (conv.filter.size() == 1) peaks = {*std::max_element(peaks.begin(), peaks.end())};
  Encodings all;
  for (size_t c = 0; c < peaks.size(); ++c) {
    const Encoding encoding = ChooseEncoding(conv, conv.filter[c], peaks[c]);
    all.ranges.push_back(encoding.range);
    all.factors.push_back(encoding.factor);
    all.zero_point = encoding.zero_point;
  }
  all.factors.resize(conv.shape.outputs, double{all.factors.front()});
  return all;
}

std::vector<Range> PlainAffineConvRelu(const Pool& pool, const AffineConv& conv, const void* x,
                                       const void* w, void* out) {
  return Encode(conv, RectifiedSumsInDouble(pool, conv, x, w).data(), out);
}

struct AffineFilterCache::Entry {
  Entry(const FilterShape& shape, std::vector<int8_t> signed_codes)
      : shape(shape), codes(std::move(signed_codes)), filter(ActiveFamily(), shape, codes.data()) {}

  bool Holds(const FilterShape& other, const uint8_t* other_codes, uint8_t mask) const {
    if (!(shape == other)) return false;
    uint8_t difference = 0;
    for (size_t i = 0; i < codes.size(); ++i) difference |= codes[i] ^ other_codes[i] ^ mask;
    return difference == 0;
  }

  const FilterShape shape;
  const std::vector<int8_t> codes;
  const Filter filter;
  mutable ObservationClock clock;
};

std::shared_ptr<const AffineFilterCache::Entry> AffineFilterCache::Get(const FilterShape& shape,
                                                                       CodeType type,
                                                                       const void* codes) {
  const uint8_t mask = type == CodeType::kUint8 ? 0x80 : 0;
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Entry> entry = last_;
  lock.unlock();
  if (entry && entry->Holds(shape, static_cast<const uint8_t*>(codes), mask)) return entry;
  const int64_t size = Depth(shape) * shape.outputs;
  entry = std::make_shared<const Entry>(shape, Flipped<int8_t>(codes, size, mask));
  lock.lock();
  return last_ = entry;
}

std::vector<Range> AffineConvRelu(const Pool& pool, const AffineConv& conv, const void* x,
                                  const void* w, AffineFilterCache& cache, void* out) {
  if (!FitsCore(conv)) return PlainAffineConvRelu(pool, conv, x, w, out);

  const auto entry = cache.Get(conv.shape, conv.filter.front().type, w);
  const bool observe = entry->clock.Tick();
  if (conv.out_type != CodeType::kInt32) {
    std::vector<int32_t> sums(OutputPixels(conv.window) * conv.shape.outputs);
    RectifiedSumsOnCore(pool, conv, x, entry->filter, observe, sums.data());
    return Encode(conv, sums.data(), out);
  }
  RectifiedSumsOnCore(pool, conv, x, entry->filter, observe, static_cast<int32_t*>(out));
  std::vector<Range> ranges;  // The sums fit as they are, so their peak does not matter.
  for (const Affine& filter : conv.filter) ranges.push_back(ChooseEncoding(conv, filter, 0).range);
  return ranges;
}

}  // namespace octet
