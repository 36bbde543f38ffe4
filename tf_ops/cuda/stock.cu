// The stock-compatible ops. Their code types are run-time values here, which costs a uniform
// branch and saves 25 instances of each kernel.
#include "tf_ops/core/base/activations.h"
#include "tf_ops/cuda/indexing.cuh"

namespace octet::cuda {
namespace {

OCTET_DEVICE int32_t LoadCode(CodeType type, const void* codes, uint32_t i) {
  if (type == CodeType::kUint8) return static_cast<const uint8_t*>(codes)[i];
  if (type == CodeType::kInt8) return static_cast<const int8_t*>(codes)[i];
  if (type == CodeType::kUint16) return static_cast<const uint16_t*>(codes)[i];
  if (type == CodeType::kInt16) return static_cast<const int16_t*>(codes)[i];
  return static_cast<const int32_t*>(codes)[i];
}

OCTET_DEVICE void StoreCode(CodeType type, int32_t code, void* codes, uint32_t i) {
  if (type == CodeType::kInt32) {
    static_cast<int32_t*>(codes)[i] = code;
  } else if (type == CodeType::kInt16 || type == CodeType::kUint16) {
    static_cast<uint16_t*>(codes)[i] = code;
  } else {
    static_cast<uint8_t*>(codes)[i] = code;
  }
}

int64_t Terms(const FilterShape& s) { return s.height * s.width * s.inputs; }
int64_t Outputs(const AffineConv& conv) { return OutputPixels(conv.window) * conv.shape.outputs; }

// Points `codes` at a copy with each top bit flipped, which swaps int8 and uint8.
Status Flip(const Queue& queue, int64_t count, const void** codes) {
  const auto* const from = static_cast<const uint8_t*>(*codes);
  uint8_t* to;
  OCTET_TRY(Allocate(queue, count, &to));
  *codes = to;
  return ForEach(queue, count, [=] __device__(uint32_t i) { to[i] = from[i] ^ 0x80; });
}

Status ExactSums(const Queue& queue, const Window& window, const Operand& x,
                 const FilterShape& shape, const void* weights, int32_t* sums) {
  uint8_t* packed;
  OCTET_TRY(Allocate(queue, OctetCudaPackedBytes(shape), &packed));
  OCTET_TRY(OctetCudaPack(queue, static_cast<const int8_t*>(weights), {shape, packed}));
  Epilogue exact;
  exact.type = Type::kInt32;
  return OctetCudaConvolve(queue, Method::kFastest, window, x, {shape, packed}, exact, sums);
}

// For each output pixel and group, the sum of its inputs: a convolution with ones.
Status InputSums(const Queue& queue, const AffineConv& conv, const Operand& x, int32_t** sums) {
  FilterShape shape = conv.shape;
  shape.outputs = shape.groups;
  int8_t* ones;
  OCTET_TRY(Allocate(queue, Terms(shape) * shape.groups, &ones));
  OCTET_TRY(OctetCudaFill(queue, 1, Terms(shape) * shape.groups, ones));
  OCTET_TRY(Allocate(queue, OutputPixels(conv.window) * shape.groups, sums));
  return ExactSums(queue, conv.window, x, shape, ones, *sums);
}

// With a filter zero point z, sum(x * (w - z)) is sum(x * w) - z * sum(x).
Status RectifiedSums(const Queue& queue, const AffineConv& conv, const void* codes, const void* w,
                     int32_t* sums) {
  Operand x{codes, Type::kUint8, static_cast<int>(UnsignedZeroPoint(conv.input))};
  if (conv.input.type == CodeType::kInt8) {
    OCTET_TRY(Flip(queue, conv.window.batch * ImageBytes(conv.window), &x.data));
  }
  if (conv.filter.front().type == CodeType::kUint8) {
    OCTET_TRY(Flip(queue, Terms(conv.shape) * conv.shape.outputs, &w));
  }
  OCTET_TRY(ExactSums(queue, conv.window, x, conv.shape, w, sums));

  const std::vector<int32_t> points = FilterZeroPoints<int32_t>(conv, 128);
  int32_t *zero_points = nullptr, *input_sums = nullptr;
  if (points != std::vector<int32_t>(points.size())) {
    OCTET_TRY(CopyToDevice(queue, points, &zero_points));
    OCTET_TRY(InputSums(queue, conv, x, &input_sums));
  }
  const Divisor channels(conv.shape.outputs), group_outputs(conv.shape.outputs / conv.shape.groups);
  return ForEach(queue, Outputs(conv), [=] __device__(uint32_t i) {
    int32_t sum = sums[i];
    if (zero_points) {
      sum -=
          zero_points[channels.Divide(i).remainder] * input_sums[group_outputs.Divide(i).quotient];
    }
    sums[i] = sum > 0 ? sum : 0;
  });
}

// Past 2^53 the sums round, so they are formed in the CPU's order.
Status RectifiedSums(const Queue& queue, const AffineConv& conv, const void* x, const void* w,
                     double* sums) {
  const CodeType x_type = conv.input.type, w_type = conv.filter.front().type;
  const int64_t x_zero_point = conv.input.zero_point();
  int64_t* zero_points;
  OCTET_TRY(
      CopyToDevice(queue, FilterZeroPoints<int64_t>(conv, -LowestCode(w_type)), &zero_points));
  const Image image(conv.window);
  const uint32_t inputs = conv.shape.inputs;
  const Divisor channels(conv.shape.outputs), group_outputs(conv.shape.outputs / conv.shape.groups);
  return ForEach(queue, Outputs(conv), [=] __device__(uint32_t i) {
    const Division at = channels.Divide(i);
    const Cell corner = image.Corner(at.quotient);
    const uint32_t first_input = group_outputs.Divide(at.remainder).quotient * inputs;
    double sum = 0;
    for (uint32_t tap = 0; tap < image.y.kernel * image.x.kernel; ++tap) {
      const Cell cell = corner + image.Tap(tap / image.x.kernel, tap % image.x.kernel, first_input);
#pragma unroll 1
      for (uint32_t k = 0; k < inputs && image.Holds(cell); ++k) {
        const uint32_t weight = (tap * inputs + k) * channels.value() + at.remainder;
        sum += static_cast<double>(LoadCode(x_type, x, cell.offset + k) - x_zero_point) *
               static_cast<double>(LoadCode(w_type, w, weight) - zero_points[at.remainder]);
      }
    }
    sums[i] = sum > 0 ? sum : 0;
  });
}

// Doubles that are not negative are ordered like their bits, so an integer maximum finds them.
template <class Sum>
Status FindPeaks(const Queue& queue, int64_t pixels, const Sum* sums, std::vector<double>* peaks) {
  constexpr uint32_t kPixels = 64;  // for each thread
  const int64_t bytes = peaks->size() * sizeof(double);
  const Divisor channels(peaks->size());
  unsigned long long* bits;
  OCTET_TRY(Allocate(queue, peaks->size(), &bits));
  OCTET_TRY(OctetCudaFill(queue, 0, bytes, bits));
  OCTET_TRY(ForEach(queue, DivideUp(pixels, kPixels) * peaks->size(), [=] __device__(uint32_t i) {
    const Division at = channels.Divide(i);
    const uint32_t first = at.quotient * kPixels, end = min(first + kPixels, uint32_t(pixels));
    Sum peak = 0;
    for (uint32_t pixel = first; pixel < end; ++pixel) {
      const Sum sum = sums[pixel * channels.value() + at.remainder];
      peak = sum > peak ? sum : peak;
    }
    atomicMax(bits + at.remainder, BitCast<unsigned long long>(static_cast<double>(peak)));
  }));
  return OctetCudaDownload(queue, bits, bytes, peaks->data());
}

template <class Sum>
Status ConvolveAndEncode(const Queue& queue, const AffineConv& conv, const void* x, const void* w,
                         void* out, Range* host_ranges) {
  Sum* sums;
  OCTET_TRY(Allocate(queue, Outputs(conv), &sums));
  OCTET_TRY(RectifiedSums(queue, conv, x, w, sums));
  std::vector<double> peaks(conv.shape.outputs);
  OCTET_TRY(FindPeaks(queue, OutputPixels(conv.window), sums, &peaks));
  const Encodings encodings = ChooseEncodings(conv, peaks);
  std::copy(encodings.ranges.begin(), encodings.ranges.end(), host_ranges);

  double* factors;
  OCTET_TRY(CopyToDevice(queue, encodings.factors, &factors));
  const Divisor channels(conv.shape.outputs);
  const CodeType type = conv.out_type;
  const int32_t zero_point = encodings.zero_point;
  return ForEach(queue, Outputs(conv), [=] __device__(uint32_t i) {
    const double steps = sums[i] * factors[channels.Divide(i).remainder];
    StoreCode(type, zero_point + static_cast<int32_t>(steps + 0.5), out, i);
  });
}

}  // namespace

Status OctetCudaAffineConvRelu(const Queue& queue, const AffineConv& conv, const void* x,
                               const void* w, void* out, Range* host_ranges) {
  if (Outputs(conv) > 0) {
    OCTET_TRY(CheckWindow(conv.window, conv.shape.outputs));
    OCTET_TRY(CheckCounts({Terms(conv.shape) * conv.shape.outputs}));
    if (!FitsCore(conv)) return ConvolveAndEncode<double>(queue, conv, x, w, out, host_ranges);
    if (conv.out_type != CodeType::kInt32) {
      return ConvolveAndEncode<int32_t>(queue, conv, x, w, out, host_ranges);
    }
    OCTET_TRY(RectifiedSums(queue, conv, x, w, static_cast<int32_t*>(out)));
  }
  // There are no sums, or they fit as they are: their peaks do not matter.
  const Encodings encodings = ChooseEncodings(conv, std::vector<double>(conv.shape.outputs));
  std::copy(encodings.ranges.begin(), encodings.ranges.end(), host_ranges);
  return {};
}

Status OctetCudaReluX(const Queue& queue, const ReluXPlan& plan, int64_t count, const void* x,
                      void* out) {
  const int32_t low = plan.low, high = plan.high;
  // Adding this rounds to an integer, and leaves its two's complement in the low bits.
  const double first = 0x1.8p52 + LowestCode(plan.out_type), last = first + CodeSpan(plan.out_type);
  return ForEach(queue, count, [=] __device__(uint32_t i) {
    int32_t code = min(max(LoadCode(plan.in_type, x, i), low), high);
    if (plan.in_type != plan.out_type) {
      code = BitCast<uint64_t>(Clamp(code * plan.ratio + plan.offset + first, first, last));
    }
    StoreCode(plan.out_type, code, out, i);
  });
}

Status OctetCudaPermute(const Queue& queue, int rows, const int* host_sources, int row_bytes,
                        const void* x, void* out) {
  uint64_t sources = 0;  // a byte for each row
  for (int row = 0; row < rows; ++row) sources |= uint64_t(host_sources[row]) << 8 * row;
  return ForEach(queue, rows * row_bytes, [=] __device__(uint32_t i) {
    const uint32_t source = sources >> i / row_bytes * 8 & 255;
    static_cast<uint8_t*>(out)[i] =
        static_cast<const uint8_t*>(x)[source * row_bytes + i % row_bytes];
  });
}

}  // namespace octet::cuda
