#include "tf_ops/core/chain/operations.h"

#include "tf_ops/core/attention/attention.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/methods.h"
#include "tf_ops/core/recurrent/recurrent.h"
#include "tf_ops/core/rows/elementwise.h"
#include "tf_ops/core/rows/images.h"
#include "tf_ops/core/rows/pooling.h"
#include "tf_ops/core/rows/transpose.h"

namespace octet {
namespace {

// Null if each output pixel needs only the same pixel of the inputs.
const Window* SlidingWindow(const Operation& operation) {
  if (const auto* op = std::get_if<MaxPoolOp>(&operation)) return &op->window;
  if (const auto* op = std::get_if<AveragePoolOp>(&operation)) return &op->window;
  const auto* op = std::get_if<ConvOp>(&operation);
  return op && !IsPointwise(op->window) ? &op->window : nullptr;
}

// Whether a band of output rows depends on more than a window of input rows.
bool ReadsWholeSamples(const Operation& operation) {
  return std::holds_alternative<AttentionOp>(operation) ||
         std::holds_alternative<RecurrentOp>(operation) ||
         std::holds_alternative<GroupNormOp>(operation) ||
         std::holds_alternative<ResizeOp>(operation);
}

bool EachOutputSeesInput(const Axis& a) {
  return a.padding <= (a.kernel - 1) * a.dilation &&
         (a.output - 1) * a.stride - a.padding < a.input;
}

}  // namespace

std::unique_ptr<Layer> PrepareAny(const Operation& operation, const Target& target) {
  return std::visit([&](const auto& op) { return Prepare(op, target); }, operation);
}

Cost CostOf(const Chain& chain, const Chain::Step& step, const Family& family) {
  if (const auto* conv = std::get_if<ConvOp>(&step.operation)) return Estimate(*conv);
  // The others make about one pass over their larger side, or one for each cell of a window.
  const Window* const w = SlidingWindow(step.operation);
  const double bytes =
      w ? 1.0 * OutputPixels(*w) * w->channels * w->y.kernel * w->x.kernel
        : std::max(chain.tensors[step.inputs[kX]].bytes(), chain.tensors[step.output].bytes());
  return {bytes / family.lanes};
}

std::optional<Axis> RowsOf(const Chain& chain, const Chain::Step& step) {
  const Chain::Tensor& out = chain.tensors[step.output];
  if (out.rows < 2 || ReadsWholeSamples(step.operation)) return std::nullopt;
  const Window* const window = SlidingWindow(step.operation);
  const Axis axis = window ? window->y : Axis{out.rows, out.rows};
  if (!EachOutputSeesInput(axis)) return std::nullopt;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i] == Chain::kAbsent) continue;
    const Chain::Tensor& in = chain.tensors[step.inputs[i]];
    if (!in.bytes() || in.batch != out.batch || in.rows != (i == kX ? axis.input : axis.output)) {
      return std::nullopt;
    }
  }
  // An operand of lower rank could have these sizes on other axes.
  const auto by_rows = [&](const Broadcast& shape, const int64_t* strides, int operand) {
    if (step.inputs[operand] == Chain::kAbsent) return true;
    return strides[1] != 0 && (strides[0] != 0 || shape.dims[0] == 1);
  };
  const auto both_by_rows = [&](const Broadcast& shape, int second) {
    return by_rows(shape, shape.x_strides, kX) && by_rows(shape, shape.y_strides, second);
  };
  const Overloaded aligned{
      [&](const AddOp& op) { return both_by_rows(op.shape, kResidual); },
      [&](const MultiplyOp& op) { return both_by_rows(op.shape, kY); },
      [&](const TransposeOp& op) { return op.rows % (out.batch * out.rows) == 0; },
      [](const auto&) { return true; }};
  return std::visit(aligned, step.operation) ? std::optional(axis) : std::nullopt;
}

Operation Crop(const Chain& chain, const Chain::Step& step, const Axis& band) {
  const Chain::Tensor& out = chain.tensors[step.output];
  const auto shrink = [&](int64_t& count) { count = count / (out.batch * out.rows) * band.output; };
  const auto slide = [&](Window& window) { window = {1, band, window.x, window.channels}; };
  const auto broadcast = [&](Broadcast& shape) {
    shape.dims[0] = 1;
    shape.dims[1] = band.output;
  };
  const Overloaded crop{[&](ConvOp& op) {
                          if (!IsPointwise(op.window)) return slide(op.window);
                          int64_t pixels = OutputPixels(op.window);
                          shrink(pixels);
                          op.window = MatrixWindow(pixels, op.window.channels);
                        },
                        [&](MaxPoolOp& op) { slide(op.window); },
                        [&](AveragePoolOp& op) { slide(op.window); },
                        [&](AddOp& op) { broadcast(op.shape); },
                        [&](MultiplyOp& op) { broadcast(op.shape); },
                        [&](CastOp& op) { shrink(op.count); },
                        [&](RowOp& any) { std::visit([&](auto& op) { shrink(op.rows); }, any); },
                        [&](ConcatOp& op) { shrink(op.rows); },
                        [&](TransposeOp& op) { shrink(op.rows); },
                        [](AttentionOp&) {},
                        [](RecurrentOp&) {},
                        [](GroupNormOp&) {},
                        [](ResizeOp&) {}};
  Operation operation = step.operation;
  std::visit(crop, operation);
  return operation;
}

}  // namespace octet
