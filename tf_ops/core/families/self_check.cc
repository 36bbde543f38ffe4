#include "tf_ops/core/families/self_check.h"

#include "tf_ops/core/base/float_mode.h"
#include "tf_ops/core/chain/operations.h"
#include "tf_ops/core/conv/methods.h"
#include "tf_ops/core/reference/reference.h"
#include "tf_ops/core/reference/samples.h"

namespace octet {
namespace {

class Checker {
 public:
  explicit Checker(const Family& family) : family_(family) {}

  void Convolutions() {
    // The widths reach whole panels, and panels and vectors that end early.
    Convolve(Square(5, 3, 1, 20), 40, 1, Op<ConvOp>(Type::kUint8, true));
    Convolve(Square(3, 1, 1, 72), 120, 1, Op<ConvOp>(Type::kUint8, false));
    Convolve(Square(3, 3, 2, 3), 7, 1, Op<ConvOp>(Type::kFloat, true, Activation::kSwish));
    Convolve(Square(2, 1, 1, 8), 88, 1, Op<ConvOp>(Type::kFloat, true, Activation::kSwish));
    Convolve(Square(3, 1, 1, 8), 88, 1, Op<ConvOp>(Type::kUint8, false, Activation::kHardSwish));
    for (const Activation fast : {Activation::kSwishFast, Activation::kGeluFast}) {
      Convolve(Square(2, 1, 1, 8), 88, 1, Op<ConvOp>(Type::kFloat, false, fast));
    }
    Convolve(Square(4, 3, 1, 80), 80, 80, Op<ConvOp>(Type::kUint8, false));
    Convolve(Square(5, 3, 2, 24), 24, 24, Op<ConvOp>(Type::kUint8, true));
    Convolve(Square(5, 3, 1, 48), 48, 48, Op<ConvOp>(Type::kUint8, false));
    Convolve(Square(3, 5, 2, 96), 96, 96, Op<ConvOp>(Type::kUint8, false));
    Convolve(Square(5, 5, 1, 7), 7, 7, Op<ConvOp>(Type::kFloat, false));
    // The bias puts 0 inside each row's range, so that the zero points differ.
    const float shift = -0.5f;
    auto dynamic = Op<ConvOp>(Type::kFloat, false, Activation::kGelu);
    dynamic.zero_point = 0;
    dynamic.dynamic = {{in_.floats(50)}, {&shift, 0}};
    Convolve(MatrixWindow(7, 70), 33, 1, dynamic);
    Convolve(MatrixWindow(1, 70), 83, 1, dynamic);
    for (const int rows : {1, 7}) Convolve(MatrixWindow(rows, 70), 83, 1, dynamic, 4);
    for (const Activation own :
         {Activation::kNone, Activation::kSwishFast, Activation::kGeluFast}) {
      dynamic.epilogue = in_.MakeEpilogue(Type::kFloat, false, own);
      dynamic.epilogue.residual = {in_.floats(30), Type::kFloat};
      dynamic.has_residual = true;
      Convolve(MatrixWindow(7, 12), 83, 1, dynamic);
    }
  }

  void Rows() {
    Check("max pool", MaxPoolOp{Square(3, 3, 2, 150), 90}, {{in_.bytes()}});
    auto average = Op<AveragePoolOp>(Type::kFloat, false);
    average.window = Square(3, 3, 2, 21);
    Check("average pool", average, {{in_.bytes()}});
    auto norm = Op<GroupNormOp>(Type::kFloat, false);
    norm.norm = {.batch = 2, .pixels = 5, .channels = 21, .groups = 3, .step = {in_.floats()}};
    Check("group norm", norm, {{in_.bytes()}});
    auto resize = Op<ResizeOp>(Type::kFloat, false);
    resize.resize = {
        .batch = 1, .y = {2, 3, false, true}, .x = {3, 5, false, true}, .channels = 21};
    Check("resize", resize, {{in_.bytes()}});

    const Broadcast shape{2, {5, 21}, {21, 1}, {0, 1}};
    auto multiply = Op<MultiplyOp>(Type::kUint8, false);
    multiply.shape = shape;
    Check("multiply", multiply, {{in_.bytes(), nullptr, in_.bytes(200)}});
    multiply.shape = {3, {1, 3, 80}, {0, 80, 1}, {0, 0, 1}};
    Check("gate", multiply, {{in_.bytes(), nullptr, in_.bytes(300)}});
    for (int i = 0; i <= static_cast<int>(Activation::kPrelu); ++i) {
      auto add = Op<AddOp>(Type::kFloat, false, static_cast<Activation>(i));
      const float scale = 0.05f;
      add.epilogue.scale = {&scale, 0};
      add.shape = shape;
      Check("add", add, {{in_.bytes()}});
    }
    const float step = 0.007f, subnormal = 1e-41f;
    Check("quantize", QuantizeOp{{201, 3, {&step, 0}, 3}}, {{in_.floats()}});
    Check("dequantize", DequantizeOp{{20, 10, {&subnormal, 0}, 3}}, {{in_.bytes()}});
    for (const auto& [name, op, operands] : reference::RowCases(in_)) Check(name, op, operands);
  }

  void Attend() {
    const Tokens tokens{nullptr, 18, 0, 18};
    const AttentionOp op{{1, 1, 50, 11, tokens, tokens, tokens, 0.7f, nullptr, {0, 0, 11, 1}}};
    Check("attention", op, {{in_.floats(), in_.floats(9), in_.floats(500), in_.floats(700)}});
    std::vector<float> gate(in_.bytes(), in_.bytes(50 * 11));
    for (float& each : gate) each = each < 99;
    Check("attention", op,
          {{in_.floats(), in_.floats(9), in_.floats(), in_.floats(), gate.data()}});
    AttentionOp coded = op;
    coded.attention.quantized = true;
    Check("quantized attention", coded,
          {{in_.floats(), in_.floats(9), in_.floats(500), in_.floats(700)}});
    for (const int heads : {1, 3}) {
      const Tokens keys{nullptr, 18, 0, 18}, values{nullptr, 66, 0, 41};
      AttentionOp step{{1, heads, 1, 19, keys, keys, values, 0.7f, nullptr, {0, 19, 0, 1}}};
      step.attention.group_size = heads;
      Check("decoding", step, {{in_.floats(), in_.floats(9), in_.floats(500), in_.floats(100)}});
    }
  }

  void Recur() {
    const float scale = 0.01f;
    for (const CellKind cell : {CellKind::kLstm, CellKind::kGru}) {
      const Recurrence r{cell, 2, 1, 19, {&scale, 0}, {in_.floats(9)}};
      const Filter filter(family_, r.shape(), in_.weights());
      Check("recurrent layer", RecurrentOp{r, &filter},
            {{in_.floats(), nullptr, in_.floats(200), in_.floats(300)}});
    }
  }

  const std::string& failure() const { return failure_; }

 private:
  // More than any case writes. The rest must stay as it is.
  static constexpr int64_t kOutputBytes = 1 << 12;

  template <class T>
  T Op(Type type, bool residual, Activation activation = Activation::kNone) const {
    T op;
    op.zero_point = 77;
    op.epilogue = in_.MakeEpilogue(type, residual, activation);
    op.has_residual = residual;
    return op;
  }

  void Convolve(const Window& w, int64_t outputs, int64_t groups, ConvOp op, int bits = 8) {
    op.window = w;
    op.shape = {w.y.kernel, w.x.kernel, w.channels / groups, outputs, groups, bits};
    const std::vector<int8_t> blocks = bits == 4 ? in_.Blocks(op.shape) : std::vector<int8_t>();
    const int8_t* const weights = bits == 4 ? blocks.data() : in_.weights();
    const Filter filter(family_, op.shape, weights);
    op.filter = &filter;
    const void* const x = op.dynamic ? static_cast<const void*>(in_.floats()) : in_.bytes();
    const Operands operands{{x, op.epilogue.residual.data}};
    const Buffer expected = Expected(op, weights, operands);
    for (const ConvMethod* method : MethodsFor(op)) {
      op.method = method;
      Compare(std::string(method->name) + " convolution", op, operands, expected);
    }
  }

  void Check(const char* name, const Operation& operation, const Operands& operands) {
    Compare(name, operation, operands, Expected(operation, in_.weights(), operands));
  }

  static Buffer Expected(const Operation& operation, const int8_t* weights, Operands operands) {
    Buffer out(kOutputBytes);
    operands.out = out.data();
    reference::Run(operation, weights, operands);
    return out;
  }

  void Compare(const std::string& name, const Operation& operation, Operands operands,
               const Buffer& expected) {
    const std::unique_ptr<Layer> layer = PrepareAny(operation, {family_, 1});
    const Buffer out(kOutputBytes), scratch(layer->scratch_bytes());
    operands.out = out.data();
    const bool valid = layer->ComputeAll(operands, scratch.data());
    const bool right = valid && !std::memcmp(out.data(), expected.data(), kOutputBytes);
    if (!right && failure_.empty()) failure_ = name;
  }

  const Family& family_;
  const Samples in_{10 << 10, 1 << 10};
  std::string failure_;
};

}  // namespace

std::string SelfCheck(const Family& family) {
  const IeeeFloatMode mode;
  Checker checker(family);
  checker.Convolutions();
  checker.Rows();
  checker.Attend();
  checker.Recur();
  return checker.failure();
}

}  // namespace octet
