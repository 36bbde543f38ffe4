// How threads find their work. Indices are 32 bits wide, which halves their cost in registers.
#ifndef TF_OPS_CUDA_INDEXING_CUH_
#define TF_OPS_CUDA_INDEXING_CUH_

#include <initializer_list>

#include "tf_ops/core/base/activations.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/cuda/hardware.cuh"

namespace octet::cuda {

constexpr int kWarp = 32;

inline Status CheckCounts(std::initializer_list<int64_t> counts) {
  for (const int64_t count : counts) {
    if (count < int64_t{1} << 31) continue;
    return {Status::kTooLarge,
            "on a GPU, tensors and scratch space are limited to 2^31 - 1 elements: "
            "use a smaller batch, or the CPU"};
  }
  return {};
}

inline Status CheckWindow(const Window& w, int64_t outputs) {
  for (const Axis& axis : {w.y, w.x}) {
    if ((axis.kernel - 1) * axis.dilation < int64_t{1} << 30) continue;
    return {Status::kTooLarge, "on a GPU, a dilated window is limited to 2^30 cells a side"};
  }
  return CheckCounts({w.batch * ImageBytes(w), OutputPixels(w) * outputs});
}

inline bool Aligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

struct Division {
  uint32_t quotient, remainder;
};

// Divides numbers below 2^31 by multiplying with a reciprocal, since a GPU has no divider.
class Divisor {
 public:
  explicit Divisor(int64_t value = 1) : value_(value) {
    while (int64_t{1} << shift_ < value) ++shift_;
    reciprocal_ = (((int64_t{1} << shift_) - value) << 32) / value + 1;
  }

  OCTET_DEVICE uint32_t value() const { return value_; }
  OCTET_DEVICE Division Divide(uint32_t n) const {
    const uint32_t quotient = (__umulhi(n, reciprocal_) + n) >> shift_;
    return {quotient, n - quotient * value_};
  }

 private:
  uint32_t value_, reciprocal_, shift_ = 0;
};

struct Slider {
  explicit Slider(const Axis& a)
      : input(a.input),
        kernel(a.kernel),
        stride(a.stride),
        dilation(a.dilation),
        padding(a.padding),
        output(a.output) {}

  uint32_t input, kernel, stride, dilation, padding;
  Divisor output;
};

// A place in the padded input, or a move between two. Negative numbers wrap, so one unsigned
// comparison tests both ends of an axis. `offset` is only meaningful inside the image.
struct Cell {
  uint32_t y, x, offset;

  OCTET_DEVICE Cell operator+(Cell move) const {
    return {y + move.y, x + move.x, offset + move.offset};
  }
};

// A Window that has passed CheckWindow.
struct Image {
  explicit Image(const Window& w) : y(w.y), x(w.x), channels(w.channels) {}

  // The first cell under an output pixel.
  OCTET_DEVICE Cell Corner(uint32_t pixel) const {
    const Division column = x.output.Divide(pixel), row = y.output.Divide(column.quotient);
    const uint32_t top = row.remainder * y.stride - y.padding;
    const uint32_t left = column.remainder * x.stride - x.padding;
    return {top, left, ((row.quotient * y.input + top) * x.input + left) * channels};
  }

  // The move from a corner to one channel of one tap.
  OCTET_DEVICE Cell Tap(uint32_t ky, uint32_t kx, uint32_t channel) const {
    const uint32_t down = ky * y.dilation, right = kx * x.dilation;
    return {down, right, (down * x.input + right) * channels + channel};
  }

  OCTET_DEVICE bool Holds(Cell cell) const { return cell.y < y.input && cell.x < x.input; }

  Slider y, x;
  uint32_t channels;
};

// Joins the values of each kLanes neighbouring lanes, halves first, and gives all of them the
// result. The whole warp must call it.
template <int kLanes, class Join>
OCTET_DEVICE float AcrossLanes(float value, Join join) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = join(value, BitCast<float>(__shfl_xor_sync(~0u, BitCast<int32_t>(value), distance)));
  }
  return value;
}

constexpr int kForEachThreads = 256;

template <class Body>
struct Loop {
  uint32_t count;
  Body body;
};

template <class Body>
__global__ void __launch_bounds__(kForEachThreads) ForEachKernel(const Loop<Body> loop) {
  const uint32_t i = blockIdx.x * kForEachThreads + threadIdx.x;
  if (i < loop.count) loop.body(i);
}

// Calls body(i) for i in [0, count), each in a thread of its own.
template <class Body>
Status ForEach(const Queue& queue, int64_t count, Body body) {
  OCTET_TRY(CheckCounts({count}));
  if (count == 0) return {};
  return Launch(queue, ForEachKernel<Body>, DivideUp(count, kForEachThreads), kForEachThreads, 0,
                Loop<Body>{static_cast<uint32_t>(count), body});
}

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_INDEXING_CUH_
