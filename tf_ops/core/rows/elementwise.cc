#include "tf_ops/core/rows/elementwise.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "tf_ops/core/base/block.h"
#include "tf_ops/core/base/float_mode.h"

namespace octet {
namespace {

// Elements in a tile, at most: few enough that its operands stay in the first-level cache.
constexpr int64_t kSpan = 8192;
constexpr int64_t kStageBytes = kSpan * sizeof(float);

// Views a tensor as rows whose width suits the vectors, and runs an epilogue over spans of them.
// A few channels (an RGB image) are widened by repeating their parameters.
class SpanLayer : public Layer {
 protected:
  // The elements [begin, end) of the output.
  struct Span {
    int64_t begin, end;
  };

  SpanLayer(const Family& family, const EpilogueOp& op, Type source, int64_t count,
            int64_t channels)
      : family_(family),
        epilogue_(op.epilogue),
        finish_(family.finisher(source, op.epilogue, op.has_residual)),
        count_(count) {
    constexpr int64_t kWidest = 64;  // a vector of codes
    width_ = channels < kWidest ? std::lcm(channels, kWidest) : channels;
    span_ = width_ > kSpan ? kSpan : kSpan / width_ * width_;
    tiles_ = DivideUp(count, span_);
    if (width_ == channels) return;
    repeated_.reserve(4 * width_);
    for (PerChannel* values : {&epilogue_.scale, &epilogue_.bias, &epilogue_.residual_scale,
                               &epilogue_.activation_scale}) {
      if (!values->data || !values->stride) continue;
      for (int64_t i = 0; i < width_; ++i) repeated_.push_back(values->data[i % channels]);
      values->data = &repeated_.back() + 1 - width_;
    }
  }

  Span SpanOf(int64_t tile) const { return {tile * span_, std::min((tile + 1) * span_, count_)}; }

  // `source` and `residual` start at the span's first element.
  void Finish(Span span, const Operand& source, const Operand& residual, void* out,
              PerChannel gate = {kUnscaled, 0}) const {
    for (int64_t at = span.begin; at < span.end;) {
      const int64_t channel = at % width_, channels = std::min(width_ - channel, span.end - at);
      const int64_t rows = channels == width_ ? (span.end - at) / width_ : 1;
      finish_(epilogue_, {.source = Advance(source, at - span.begin),
                          .source_stride = width_,
                          .rows = rows,
                          .channel = channel,
                          .channels = channels,
                          .residual = Advance(residual, at - span.begin).data,
                          .out = static_cast<uint8_t*>(out) + at * SizeOf(epilogue_.type),
                          .stride = width_,
                          .gate = gate});
      at += rows * channels;
    }
  }

  int64_t width() const { return width_; }

  const Family& family_;

 private:
  Epilogue epilogue_;
  const Finisher finish_;
  int64_t count_, width_, span_;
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

int64_t Channels(const Broadcast& shape) { return shape.dims[shape.rank - 1]; }

class AddLayer : public SpanLayer {
 public:
  AddLayer(const AddOp& op, const Family& family)
      : SpanLayer(family, op, op.x_type, Count(op.shape), Channels(op.shape)), op_(op) {
    scratch_bytes_ = 2 * kStageBytes;
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Span span = SpanOf(tile);
    const Broadcaster x(op_.shape, op_.shape.x_strides, op_.X(operands));
    const Broadcaster y(op_.shape, op_.shape.y_strides, op_.EpilogueOf(operands).residual);
    const Operand source = x.Span(span.begin, span.end, scratch.data);
    Finish(span, source, y.Span(span.begin, span.end, scratch.data + kStageBytes), operands.out);
    return source.type == Type::kUint8 || op_.epilogue.type == Type::kFloat ||
           !family_.has_nan(span.end - span.begin, static_cast<const float*>(source.data));
  }

 private:
  const AddOp op_;
};

class MultiplyLayer : public SpanLayer {
 public:
  MultiplyLayer(const MultiplyOp& op, const Family& family)
      : SpanLayer(family, op, Type::kFloat, Count(op.shape), Channels(op.shape)), op_(op) {
    scratch_bytes_ = 3 * kStageBytes;
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Span span = SpanOf(tile);
    const Broadcaster x(op_.shape, op_.shape.x_strides, op_.X(operands));
    const Broadcaster y(op_.shape, op_.shape.y_strides, op_.Y(operands));
    auto* const products = reinterpret_cast<float*>(scratch.data);
    family_.multiply(span.end - span.begin,
                     x.Span(span.begin, span.end, scratch.data + kStageBytes),
                     y.Span(span.begin, span.end, scratch.data + 2 * kStageBytes), products);
    Finish(span, {products, Type::kFloat}, Advance(op_.EpilogueOf(operands).residual, span.begin),
           operands.out);
    return true;
  }

 private:
  const MultiplyOp op_;
};

// How many elements share one row of `y`, if `x` is dense and `y` has a row for each sample or one
// for all, as a squeeze-and-excite gate does. Otherwise 0.
int64_t GatedElements(const Broadcast& shape) {
  const int last = shape.rank - 1;
  if (last < 2 || shape.y_strides[last] != 1 || Channels(shape) > kSpan) return 0;
  int64_t dense = 1;
  for (int axis = last; axis >= 0; dense *= shape.dims[axis--]) {
    if (shape.dims[axis] == 1) continue;
    if (shape.x_strides[axis] != dense || (axis % last && shape.y_strides[axis])) return 0;
  }
  return dense / shape.dims[0];
}

// Such a product takes one pass, with the gate as a parameter of the epilogue.
class GateLayer : public SpanLayer {
 public:
  GateLayer(const MultiplyOp& op, const Family& family)
      : SpanLayer(family, op, Type::kUint8, Count(op.shape), Channels(op.shape)),
        op_(op),
        sample_(GatedElements(op.shape)) {
    scratch_bytes_ = width() * sizeof(float);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    auto* const gate = reinterpret_cast<float*>(scratch.data);
    for (auto [at, end] = SpanOf(tile); at < end;) {
      const int64_t sample = at / sample_, stop = std::min(end, (sample + 1) * sample_);
      if (std::exchange(scratch.holds, sample) != sample) {
        Spread(Advance(op_.Y(operands), sample * op_.shape.y_strides[0]), gate);
      }
      Finish({at, stop}, Advance(op_.X(operands), at),
             Advance(op_.EpilogueOf(operands).residual, at), operands.out, {gate});
      at = stop;
    }
    return true;
  }

 private:
  void Spread(const Operand& y, float* gate) const {
    const int64_t channels = Channels(op_.shape);
    if (y.type == Type::kFloat) {
      std::copy_n(static_cast<const float*>(y.data), channels, gate);
    } else {
      const auto* const codes = static_cast<const uint8_t*>(y.data);
      std::transform(codes, codes + channels, gate, [&](int code) { return code - y.zero_point; });
    }
    for (int64_t c = channels; c < width(); c += channels) std::copy_n(gate, channels, gate + c);
  }

  const MultiplyOp op_;
  const int64_t sample_;
};

EpilogueOp Scaling(PerChannel scale, Type type, int zero_point) {
  EpilogueOp op;
  op.epilogue.scale = scale;
  op.epilogue.type = type;
  op.epilogue.zero_point = zero_point;
  return op;
}

class QuantizeLayer : public SpanLayer {
 public:
  QuantizeLayer(const QuantizeOp& op, std::vector<float> inverses, const Family& family)
      : SpanLayer(family, Scaling({inverses.data(), op.step.stride}, Type::kUint8, op.zero_point),
                  Type::kFloat, op.count, op.channels),
        inverses_(std::move(inverses)) {}

  bool Compute(int64_t tile, const Operands& operands, Scratch&) const override {
    const Span span = SpanOf(tile);
    const float* const x = operands.get<float>(kX) + span.begin;
    const bool has_nan = family_.has_nan(span.end - span.begin, x);
    Finish(span, {x, Type::kFloat}, {}, operands.out);
    return !has_nan;
  }

 private:
  const std::vector<float> inverses_;
};

class DequantizeLayer : public SpanLayer {
 public:
  DequantizeLayer(const DequantizeOp& op, const Family& family)
      : SpanLayer(family, Scaling(op.step, Type::kFloat, 0), Type::kUint8, op.count, op.channels),
        zero_point_(op.zero_point) {}

  bool Compute(int64_t tile, const Operands& operands, Scratch&) const override {
    const Span span = SpanOf(tile);
    Finish(span, {operands.get<uint8_t>(kX) + span.begin, Type::kUint8, zero_point_}, {},
           operands.out);
    return true;
  }

 private:
  const int zero_point_;
};

// Calls compute(first row, rows, operands) for tiles of about kSpan elements.
template <class Function>
class RowLayer : public Layer {
 public:
  RowLayer(int64_t rows, int64_t width, Function compute)
      : rows_(rows), tile_rows_(std::max<int64_t>(kSpan / width, 1)), compute_(std::move(compute)) {
    tiles_ = DivideUp(rows, tile_rows_);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch&) const override {
    compute_(tile * tile_rows_, std::min(tile_rows_, rows_ - tile * tile_rows_), operands);
    return true;
  }

 private:
  const int64_t rows_, tile_rows_;
  const Function compute_;
};

template <class Function>
std::unique_ptr<Layer> ByRows(int64_t rows, int64_t width, Function compute) {
  return std::make_unique<RowLayer<Function>>(rows, width, std::move(compute));
}

}  // namespace

std::unique_ptr<Layer> Prepare(const AddOp& op, const Target& target) {
  return std::make_unique<AddLayer>(op, target.family);
}

std::unique_ptr<Layer> Prepare(const MultiplyOp& op, const Target& target) {
  if (GatedElements(op.shape) > Channels(op.shape)) {
    return std::make_unique<GateLayer>(op, target.family);
  }
  return std::make_unique<MultiplyLayer>(op, target.family);
}

std::unique_ptr<Layer> Prepare(const QuantizeOp& op, const Target& target) {
  const IeeeFloatMode mode;
  std::vector<float> inverses(op.step.stride ? op.channels : 1);
  for (size_t c = 0; c < inverses.size(); ++c) inverses[c] = 1.0f / op.step.data[c];
  return std::make_unique<QuantizeLayer>(op, std::move(inverses), target.family);
}

std::unique_ptr<Layer> Prepare(const DequantizeOp& op, const Target& target) {
  return std::make_unique<DequantizeLayer>(op, target.family);
}

std::unique_ptr<Layer> Prepare(const RowOp& any, const Target& target) {
  const auto compute = [any, run = target.family.row_op](int64_t first, int64_t rows,
                                                         const Operands& operands) {
    run(any, first, rows, operands);
  };
  return std::visit([&](const auto& op) { return ByRows(op.rows, op.channels, compute); }, any);
}

std::unique_ptr<Layer> Prepare(const ConcatOp& op, const Target&) {
  const int64_t width = std::accumulate(op.row_bytes.begin(), op.row_bytes.end(), int64_t{0});
  const auto compute = [parts = op.row_bytes, width](int64_t first, int64_t rows,
                                                     const Operands& operands) {
    uint8_t* to = static_cast<uint8_t*>(operands.out) + first * width;
    if (parts.size() == 1) {
      std::copy_n(operands.get<uint8_t>(kX) + first * width, rows * width, to);
      return;
    }
    for (int64_t row = first; row < first + rows; ++row) {
      for (size_t i = 0; i < parts.size(); ++i) {
        to = std::copy_n(operands.get<uint8_t>(i) + row * parts[i], parts[i], to);
      }
    }
  };
  return ByRows(op.rows, width, compute);
}

}  // namespace octet
