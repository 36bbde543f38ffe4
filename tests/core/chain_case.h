// A seeded network of a few steps, with the reference's value of each tensor.
#ifndef TESTS_CORE_CHAIN_CASE_H_
#define TESTS_CORE_CHAIN_CASE_H_

#include <deque>

#include "tests/core/cases.h"
#include "tf_ops/core/chain/chain.h"
#include "tf_ops/core/conv/methods.h"
#include "tf_ops/core/reference/reference.h"

namespace octet::test {

class ChainCase : public Case {
 public:
  explicit ChainCase(uint32_t seed) : Case(seed), batch_(Int(1, 3)) {
    const Image input{Int(2, 30), Int(1, 9), Int(1, 5), Type::kFloat};
    const int x = AddInput(input);
    has_nan = Chance(10);
    if (has_nan) expected_[x].data<float>()[Int(0, Count(input) - 1)] = NAN;
    int last = Quantize(x);
    for (int steps = Int(1, 7); steps > 0; --steps) {
      if (Chance(5)) chain.tensors[last].external = true;
      last = Grow(last);
    }
    chain.tensors[last].external = true;
  }

  void UseFamily(const Family& family) {
    filters_.clear();
    for (size_t s = 0; s < chain.steps.size(); ++s) {
      if (auto* conv = std::get_if<ConvOp>(&chain.steps[s].operation)) {
        conv->filter = &filters_.emplace_back(family, conv->shape, weights_[s]);
        conv->method = nullptr;
      }
    }
  }

  void PickMethods() {
    for (Chain::Step& step : chain.steps) {
      if (auto* conv = std::get_if<ConvOp>(&step.operation)) {
        const auto methods = MethodsFor(*conv);
        conv->method = methods[Int(0, methods.size() - 1)];
      }
    }
  }

  // Gives the external tensors' memory, with every byte of the outputs wrong.
  void* const* SpoilOutputs() {
    for (const Chain::Step& step : chain.steps) {
      const Guarded &right = expected_[step.output], &actual = actual_[step.output];
      for (int64_t i = 0; i < right.size(); ++i) actual.data()[i] = ~right.data()[i];
      external_[step.output] = chain.tensors[step.output].external ? actual.data() : nullptr;
    }
    return external_.data();
  }

  std::string Compare() const {
    std::string differences;
    for (const Chain::Step& step : chain.steps) {
      const int t = step.output;
      if (external_[t]) differences += Difference(images_[t].type, expected_[t], actual_[t]);
    }
    return differences;
  }

  Chain chain;
  bool has_nan;

 private:
  struct Image {
    int64_t height, width, channels;
    Type type = Type::kUint8;
  };

  int64_t Count(const Image& i) const { return batch_ * i.height * i.width * i.channels; }

  int AddTensor(const Image& i) {
    chain.tensors.push_back({batch_, i.height, i.width * i.channels * SizeOf(i.type)});
    images_.push_back(i);
    actual_.emplace_back(chain.tensors.back().bytes());
    external_.push_back(expected_.emplace_back(chain.tensors.back().bytes()).data());
    return images_.size() - 1;
  }

  int AddInput(const Image& image) {
    const int t = AddTensor(image);
    chain.tensors[t].external = true;
    const void* const values =
        image.type == Type::kFloat ? Floats(Count(image), -5, 5) : Codes(Count(image)).data;
    std::memcpy(expected_[t].data(), values, expected_[t].size());
    return t;
  }

  int AddStep(const Operation& operation, const std::vector<int>& inputs, const Image& out,
              const int8_t* weights = nullptr) {
    const int t = AddTensor(out);
    Operands operands{{}, expected_[t].data()};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] != Chain::kAbsent) operands.in[i] = expected_[inputs[i]].data();
    }
    reference::Run(operation, weights, operands);
    chain.steps.push_back({operation, inputs, t});
    weights_.push_back(weights);
    return t;
  }

  // The earliest tensor of codes like this, as a shortcut is, or else a new input.
  int Partner(const Image& like, bool any_channels = false) {
    for (size_t t = 0; t < images_.size(); ++t) {
      const Image& i = images_[t];
      if (i.type == Type::kUint8 && i.height == like.height && i.width == like.width &&
          (any_channels || i.channels == like.channels) && Chance(80)) {
        return t;
      }
    }
    return AddInput(like);
  }

  // Its outputs spread over the codes, so that a wrong row anywhere shows at the end.
  EpilogueOp Ending(const Image& out, float magnitude, bool residual) {
    EpilogueOp op{static_cast<int>(Int(100, 150)), {}, residual};
    op.epilogue.scale = Parameter(out.channels, 30 / magnitude, 60 / magnitude);
    op.epilogue.bias = Parameter(out.channels, -20, 20);
    op.epilogue.residual_scale = Parameter(out.channels, 0.3f, 0.6f);
    op.epilogue.residual.zero_point = op.epilogue.zero_point = 128;
    op.epilogue.type = out.type;
    return op;
  }

  int Quantize(int x) {
    const Image in = images_[x];
    return AddStep(QuantizeOp{{Count(in), in.channels, Parameter(in.channels, 0.03f, 0.06f), 128}},
                   {x}, {in.height, in.width, in.channels});
  }

  Window WindowOver(const Image& in, bool dilated) {
    while (true) {
      const int64_t kernel = OneOf({1, 1, 2, 3, 3, 3, 5}), stride = OneOf({1, 1, 1, 2, 3});
      const AxisRule rule{stride, dilated ? OneOf({1, 1, 1, 2}) : 1, Chance(70), Int(0, 2),
                          Int(0, 2)};
      const auto y = Slide(rule, in.height, kernel), x = Slide(rule, in.width, kernel);
      if (y && x) return {batch_, *y, *x, in.channels};
    }
  }

  int Convolve(int x, bool depthwise) {
    const Image in = images_[x];
    const Window w = WindowOver(in, true);
    const Image out{w.y.output, w.x.output, depthwise ? in.channels : OneOf({3, 16, 16, 32, 41})};
    const int64_t groups = depthwise ? in.channels : 1;
    const FilterShape shape{w.y.kernel, w.x.kernel, in.channels / groups, out.channels, groups};
    const bool residual = Chance(30);
    return AddStep(
        ConvOp{Ending(out, 3000 * std::sqrt(1.0f * Depth(shape)), residual), w, shape, {}},
        {x, residual ? Partner(out) : Chain::kAbsent}, out, Weights(shape));
  }

  // As in a transformer: floats, a norm, and a product with per-row scales.
  int ThroughFloats(int x) {
    const Image in = images_[x], floats{in.height, in.width, in.channels, Type::kFloat};
    const int64_t channels = in.channels, rows = Count(in) / channels;
    const PerChannel scale = Parameter(channels, 0.5, 2), bias = Parameter(channels, -1, 1);
    x = AddStep(DequantizeOp{{Count(in), channels, scale, 128}}, {x}, floats);
    x = AddStep(Normalization{rows, channels, scale, bias, 1e-3f}, {x}, floats);
    const Image out{in.height, in.width, OneOf({5, 16})};
    const FilterShape shape{1, 1, channels, out.channels};
    ConvOp op{Ending(out, 300, false), MatrixWindow(rows, channels), shape, {{scale, bias}}};
    op.zero_point = 0;
    return AddStep(op, {x, Chain::kAbsent}, out, Weights(shape));
  }

  // Shuffles the channels, or swaps the rows with the columns, which no strip can do.
  int Transpose(int x) {
    const Image in = images_[x];
    if (Chance(40)) {
      const Stride down{in.height, in.width * in.channels}, across{in.width, in.channels};
      return AddStep(TransposeOp{batch_, {across, down, {in.channels, 1}}}, {x},
                     {in.width, in.height, in.channels});
    }
    int64_t groups = OneOf({2, 2, 3, 8, 16});
    while (in.channels % groups) --groups;
    const int64_t each = in.channels / groups;
    return AddStep(TransposeOp{Count(in) / in.channels, {{each, 1}, {groups, each}}}, {x}, in);
  }

  int Grow(int x) {
    const Image in = images_[x];
    const int64_t row = in.width * in.channels;
    Broadcast shape{
        4, {batch_, in.height, in.width, in.channels}, {in.height * row, row, in.channels, 1}};
    std::copy_n(shape.x_strides, 4, shape.y_strides);
    const Window w = WindowOver(in, false);
    const Image pooled{w.y.output, w.x.output, in.channels};
    switch (Int(0, 13)) {
      case 0:
        return AddStep(MaxPoolOp{w, ZeroPoint()}, {x}, pooled);
      case 1:
        return AddStep(AveragePoolOp{Ending(pooled, 30, false), w, Chance(50)}, {x, Chain::kAbsent},
                       pooled);
      case 2:
        return AddStep(AddOp{Ending(in, 60, true), shape}, {x, Partner(in)}, in);
      case 3:
        return AddStep(MultiplyOp{Ending(in, 3000, false), shape, Type::kUint8, 128},
                       {x, Chain::kAbsent, Partner(in)}, in);
      case 4:
        return AddStep(LookupOp{Count(in), Bytes(256)}, {x}, in);
      case 5: {
        const int other = Partner(in, true);
        const int64_t more = images_[other].channels;
        return AddStep(ConcatOp{Count(in) / in.channels, {more, in.channels}}, {other, x},
                       {in.height, in.width, in.channels + more});
      }
      case 6:
        return ThroughFloats(x);
      case 7:
        return Transpose(x);
      default:
        return Convolve(x, Chance(40));
    }
  }

  const int64_t batch_;
  std::vector<Image> images_;  // by tensor, as are the next three
  std::vector<Guarded> expected_, actual_;
  std::vector<void*> external_;
  std::vector<const int8_t*> weights_;  // by step
  std::deque<Filter> filters_;
};

}  // namespace octet::test

#endif  // TESTS_CORE_CHAIN_CASE_H_
