#include "tf_ops/core/elementwise.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

#include "tf_ops/core/block.h"
#include "tf_ops/core/float_mode.h"

namespace octet {
namespace {

// Elements in a task, at most: few enough that its operands stay in the first-level cache.
constexpr int64_t kSpan = 8192;
constexpr int64_t kStageBytes = kSpan * sizeof(float);

// Views a tensor as rows whose width suits the vectors, and runs an epilogue over them in tasks.
// A few channels (an RGB image) are widened by repeating their parameters.
class Rows {
 public:
  Rows(const Epilogue& epilogue, int64_t count, int64_t channels)
      : epilogue_(epilogue), count_(count), width_(channels) {
    constexpr int64_t kUnit = 16, kWideEnough = 64;
    if (channels < kWideEnough) width_ = std::lcm(channels, kUnit);
    if (width_ == channels || count == 0) return;
    repeated_.reserve(4 * width_);
    for (PerChannel* values : {&epilogue_.scale, &epilogue_.bias, &epilogue_.residual_scale,
                               &epilogue_.activation_scale}) {
      if (!values->data || !values->stride) continue;
      for (int64_t i = 0; i < width_; ++i) repeated_.push_back(values->data[i % channels]);
      values->data = &repeated_.back() + 1 - width_;
    }
  }

  // For each span of elements, inputs(begin, end, scratch) gives the source and the residual,
  // from element `begin` on.
  template <class Inputs>
  void Run(const Family& family, const Pool& pool, int64_t scratch_bytes, void* out,
           Inputs inputs) const {
    if (count_ == 0) return;
    const int64_t span = width_ > kSpan ? kSpan : kSpan / width_ * width_;
    ParallelFor(pool, DivideUp(count_, span), scratch_bytes, [&](int64_t task, Scratch& scratch) {
      const int64_t begin = task * span, end = std::min(begin + span, count_);
      const auto [source, residual] = inputs(begin, end, scratch.data);
      for (int64_t at = begin; at < end;) {
        const int64_t channel = at % width_, channels = std::min(width_ - channel, end - at);
        const int64_t rows = channels == width_ ? (end - at) / width_ : 1;
        family.finish(epilogue_,
                      {Advance(source, at - begin), width_, rows, channel, channels,
                       Advance(residual, at - begin).data,
                       static_cast<uint8_t*>(out) + at * SizeOf(epilogue_.type), width_});
        at += rows * channels;
      }
    });
  }

 private:
  Epilogue epilogue_;
  int64_t count_, width_;
  std::vector<float> repeated_;
};

int64_t Count(const Broadcast& shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank; ++axis) count *= shape.dims[axis];
  return count;
}

// One operand of a broadcast.
class Broadcaster {
 public:
  Broadcaster(const Broadcast& shape, const int64_t* strides, const Operand& operand)
      : shape_(shape), strides_(strides), operand_(operand) {
    int64_t dense = 1;
    for (int axis = shape.rank - 1; axis >= 0; dense *= shape.dims[axis--]) {
      if (shape.dims[axis] > 1 && strides[axis] != dense) repeats_ = operand.data != nullptr;
    }
  }

  // Its elements for outputs [begin, end), copied to `stage` if some repeat.
  Operand Span(int64_t begin, int64_t end, uint8_t* stage) const {
    if (!repeats_) return Advance(operand_, begin);
    if (operand_.type == Type::kUint8) {
      Copy(begin, end, stage);
    } else {
      Copy(begin, end, reinterpret_cast<float*>(stage));
    }
    return {stage, operand_.type, operand_.zero_point};
  }

 private:
  template <class T>
  void Copy(int64_t begin, int64_t end, T* to) const {
    const int last = shape_.rank - 1;
    const T* const data = static_cast<const T*>(operand_.data);
    int64_t index[kMaxRank], from = 0;
    for (int64_t axis = last, rest = begin; axis >= 0; rest /= shape_.dims[axis--]) {
      index[axis] = rest % shape_.dims[axis];
      from += index[axis] * strides_[axis];
    }
    for (int64_t left = end - begin; left > 0;) {
      const int64_t run = std::min(shape_.dims[last] - index[last], left);
      to = strides_[last] ? std::copy_n(data + from, run, to) : std::fill_n(to, run, data[from]);
      left -= run;
      from += run * strides_[last];
      index[last] += run;
      for (int axis = last; axis > 0 && index[axis] == shape_.dims[axis]; --axis) {
        from += strides_[axis - 1] - index[axis] * strides_[axis];
        index[axis] = 0;
        ++index[axis - 1];
      }
    }
  }

  const Broadcast& shape_;
  const int64_t* strides_;
  Operand operand_;
  bool repeats_ = false;
};

}  // namespace

void Add(const Family& family, const Pool& pool, const Broadcast& shape, const Operand& x,
         const Epilogue& epilogue, void* out) {
  const Broadcaster left(shape, shape.x_strides, x);
  const Broadcaster right(shape, shape.y_strides, epilogue.residual);
  Rows(epilogue, Count(shape), shape.dims[shape.rank - 1])
      .Run(family, pool, 2 * kStageBytes, out, [&](int64_t begin, int64_t end, uint8_t* scratch) {
        return std::pair(left.Span(begin, end, scratch),
                         right.Span(begin, end, scratch + kStageBytes));
      });
}

void Multiply(const Family& family, const Pool& pool, const Broadcast& shape, const Operand& x,
              const Operand& y, const Epilogue& epilogue, void* out) {
  const Broadcaster left(shape, shape.x_strides, x), right(shape, shape.y_strides, y);
  Rows(epilogue, Count(shape), shape.dims[shape.rank - 1])
      .Run(family, pool, 3 * kStageBytes, out, [&](int64_t begin, int64_t end, uint8_t* scratch) {
        auto* const products = reinterpret_cast<float*>(scratch);
        family.multiply(end - begin, left.Span(begin, end, scratch + kStageBytes),
                        right.Span(begin, end, scratch + 2 * kStageBytes), products);
        return std::pair(Operand{products, Type::kFloat}, Advance(epilogue.residual, begin));
      });
}

bool Quantize(const Family& family, const Pool& pool, int64_t count, int64_t channels,
              const float* x, PerChannel step, int zero_point, uint8_t* out) {
  const IeeeFloatMode mode;
  std::vector<float> inverse(step.stride ? channels : 1);
  for (size_t c = 0; c < inverse.size(); ++c) inverse[c] = 1.0f / step.data[c];
  Epilogue epilogue;
  epilogue.scale = {inverse.data(), step.stride};
  epilogue.zero_point = zero_point;
  std::atomic<bool> valid{true};
  Rows(epilogue, count, channels)
      .Run(family, pool, 0, out, [&](int64_t begin, int64_t end, uint8_t*) {
        if (family.has_nan(end - begin, x + begin)) valid = false;
        return std::pair(Operand{x + begin, Type::kFloat}, Operand{});
      });
  return valid;
}

void Dequantize(const Family& family, const Pool& pool, int64_t count, int64_t channels,
                const Operand& x, PerChannel step, float* out) {
  Epilogue epilogue;
  epilogue.scale = step;
  epilogue.type = Type::kFloat;
  Rows(epilogue, count, channels).Run(family, pool, 0, out, [&](int64_t begin, int64_t, uint8_t*) {
    return std::pair(Advance(x, begin), Operand{});
  });
}

void Lookup(const Family& family, const Pool& pool, int64_t count, const uint8_t* x,
            const uint8_t* table, uint8_t* out) {
  ParallelFor(pool, DivideUp(count, kSpan), 0, [&](int64_t task, Scratch&) {
    const int64_t begin = task * kSpan;
    family.lookup(std::min(kSpan, count - begin), x + begin, table, out + begin);
  });
}

void Normalize(const Family& family, const Pool& pool, const Normalization& norm, const float* x,
               float* out) {
  const int64_t rows = std::max<int64_t>(kSpan / norm.channels, 1);
  ParallelFor(pool, DivideUp(norm.rows, rows), 0, [&](int64_t task, Scratch&) {
    Normalization part = norm;
    part.rows = std::min(rows, norm.rows - task * rows);
    const int64_t at = task * rows * norm.channels;
    family.normalize(part, x + at, out + at);
  });
}

}  // namespace octet
