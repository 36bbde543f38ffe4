// Reads the stock ops that only move codes, so that they need not end a chain.
#include <numeric>

#include "absl/strings/str_join.h"
#include "tensorflow/core/util/overflow.h"
#include "tf_ops/kernels/model_inputs.h"
#include "tf_ops/kernels/reader_table.h"

namespace octet {
namespace {

// The last input says how to move the others.
class MoveReader : public Reader {
  absl::Status Init(const Attrs&) override {
    operands_.resize(input_types().size() - 1);
    std::iota(operands_.begin(), operands_.end(), 0);
    if (operands_.size() <= kMaxOperands && output_type() == tensorflow::DT_UINT8 &&
        input_types().back() == tensorflow::DT_INT32) {
      return absl::OkStatus();
    }
    return Invalid("a chain moves up to ", kMaxOperands,
                   " tensors of uint8, by an axis, a shape or an order of int32");
  }
};

class ConcatReader : public MoveReader {
  absl::Status Describe(Inputs inputs, Work* work) const override {
    const TensorShape& first = work->shape = inputs[0].shape;
    if (inputs.back().shape.dims() > 1 || inputs.back().shape.num_elements() != 1) {
      return Invalid("axis must be a scalar, but has shape ", inputs.back().shape.DebugString());
    }
    int axis = *static_cast<const int32_t*>(inputs.back().data);
    if (axis < -first.dims() || axis >= first.dims()) {
      return Invalid("there is no axis ", axis, " in shape ", first.DebugString());
    }
    if (axis < 0) axis += first.dims();
    int64_t size = 0;
    for (const int input : operands_) {
      const TensorShape& part = inputs[input].shape;
      bool fits = part.dims() == first.dims() && part.dim_size(axis) <= INT64_MAX - size;
      for (int d = 0; fits && d < first.dims(); ++d) {
        fits = d == axis || part.dim_size(d) == first.dim_size(d);
      }
      if (!fits) {
        return Invalid("shapes ", first.DebugString(), " and ", part.DebugString(),
                       " cannot be joined along axis ", axis);
      }
      size += part.dim_size(axis);
    }
    TF_RETURN_IF_ERROR(work->shape.SetDimWithStatus(axis, size));
    ConcatOp& op = work->operation.emplace<ConcatOp>();
    if (work->shape.num_elements() == 0) return absl::OkStatus();
    op.rows = 1;
    for (int d = 0; d < axis; ++d) op.rows *= first.dim_size(d);
    for (const int input : operands_)
      op.row_bytes.push_back(inputs[input].shape.num_elements() / op.rows);
    return absl::OkStatus();
  }
};

// As after the pooling of a squeeze-and-excite block. It copies.
class ReshapeReader : public MoveReader {
  absl::Status Describe(Inputs inputs, Work* work) const override {
    const auto& [sizes, data] = inputs[1];
    if (sizes.dims() > 1)
      return Invalid("shape must be a vector, but has shape ", sizes.DebugString());
    const auto* const given = static_cast<const int32_t*>(data);
    const std::vector<int64_t> wanted(given, given + sizes.num_elements());
    std::vector<int64_t> dims = wanted;
    const TensorShape& x = inputs[0].shape;
    if (const auto free = std::find(dims.begin(), dims.end(), -1); free != dims.end()) {
      // As in TensorFlow, sizes of 0 on both sides cancel.
      const bool cancel = std::count(dims.begin(), dims.end(), 0);
      *free = 1;
      int64_t rest = 1;
      for (const int64_t size : x.dim_sizes()) {
        if (size || !cancel) rest = tensorflow::MultiplyWithoutOverflow(rest, size);
        if (rest < 0) break;
      }
      for (const int64_t size : dims) rest /= std::max<int64_t>(size, 1);
      *free = rest;
    }
    const bool valid = TensorShape::BuildTensorShape(dims, &work->shape).ok();
    if (!valid || work->shape.num_elements() != x.num_elements()) {
      return Invalid("cannot reshape ", x.DebugString(), " to [", absl::StrJoin(wanted, ","), "]");
    }
    const int64_t channels = Channels(work->shape);
    work->operation = ConcatOp{channels ? x.num_elements() / channels : 0, {channels}};
    return absl::OkStatus();
  }
};

// As in a shuffle of channels, where TensorFlow's own kernel takes longer than the convolutions.
class TransposeReader : public MoveReader {
  absl::Status Describe(Inputs inputs, Work* work) const override {
    const auto& [sizes, data] = inputs[1];
    const TensorShape& x = inputs[0].shape;
    if (sizes.dims() != 1) {
      return Invalid("perm must be a vector, but has shape ", sizes.DebugString());
    }
    const absl::Span<const int32_t> given(static_cast<const int32_t*>(data), sizes.num_elements());
    std::vector<int> order, axes(x.dims());
    for (const int32_t axis : given) order.push_back(axis < 0 ? axis + x.dims() : axis);
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::is_permutation(axes.begin(), axes.end(), order.begin(), order.end())) {
      return Invalid("[", absl::StrJoin(given, ","), "] is no order of the axes of ",
                     x.DebugString());
    }
    for (const int axis : order) TF_RETURN_IF_ERROR(work->shape.AddDimWithStatus(x.dim_size(axis)));
    TransposeOp& op = work->operation.emplace<TransposeOp>();
    if (x.num_elements() == 0) return absl::OkStatus();
    std::vector<int64_t> steps(x.dims(), 1);
    for (int d = x.dims() - 1; d > 0; --d) steps[d - 1] = steps[d] * x.dim_size(d);
    op.rows = 1;
    for (int d = 0; d < x.dims(); ++d) {
      if (op.axes.empty() && order[d] == d) {
        op.rows *= x.dim_size(d);
      } else {
        op.axes.push_back({x.dim_size(order[d]), steps[order[d]]});
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

ReaderTable MoveReaders() {
  return {{"ConcatV2", Make<ConcatReader>},
          {"Reshape", Make<ReshapeReader>},
          {"Transpose", Make<TransposeReader>}};
}

}  // namespace octet
