// The stock-compatible ops' kernels: each validates, allocates, and hands the arithmetic to a
// Device. stock_kernels.cc shows what a Device supplies.
#ifndef TF_OPS_KERNELS_STOCK_KERNELS_H_
#define TF_OPS_KERNELS_STOCK_KERNELS_H_

#include <algorithm>
#include <string>
#include <unordered_set>

#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/summary.pb.h"
#include "tensorflow/core/platform/protobuf.h"
#include "tf_ops/kernels/kernel_util.h"
#include "tf_ops/kernels/stock_inputs.h"

namespace octet::stock {

template <class Device>
class ReluXKernel : public Kernel {
 public:
  using Kernel::Kernel;

  absl::Status Run(OpKernelContext* ctx) override {
    TF_ASSIGN_OR_RETURN(const ReluXPlan plan, ReadReluX(ctx));
    TF_RETURN_IF_ERROR(WriteRanges(ctx, {}, {plan.range}));
    const Tensor& x = ctx->input(0);
    Tensor* y;
    TF_RETURN_IF_ERROR(ctx->allocate_output(0, x.shape(), &y));
    return Device::ReluX(ctx, plan, x.NumElements(), x.data(), y->data());
  }
};

template <class Device>
class ConvKernel : public Kernel {
 public:
  explicit ConvKernel(OpKernelConstruction* ctx) : Kernel(ctx) {
    OP_REQUIRES_OK(ctx, attrs_.Init(ctx));
  }

  absl::Status Run(OpKernelContext* ctx) override {
    TF_ASSIGN_OR_RETURN(const AffineConv conv, ReadConv(ctx, attrs_));
    TF_ASSIGN_OR_RETURN(Tensor* const y, AllocateConvOutput(ctx, conv));
    TF_ASSIGN_OR_RETURN(
        const std::vector<Range> ranges,
        device_.ConvRelu(ctx, conv, ctx->input(0).data(), ctx->input(1).data(), y->data()));
    return WriteRanges(ctx, ctx->input(5).shape(), ranges);
  }

 private:
  ConvAttrs attrs_;
  Device device_;
};

// The Device for rows in host memory.
struct HostRows {
  static absl::Status Permute(OpKernelContext*, const std::vector<int>& rows, int row_bytes,
                              const void* x, void* y) {
    char* out = static_cast<char*>(y);
    for (const int row : rows) {
      out = std::copy_n(static_cast<const char*>(x) + row * row_bytes, row_bytes, out);
    }
    return absl::OkStatus();
  }
};

template <class Device>
class PermuteKernel : public tensorflow::OpKernel {
 public:
  explicit PermuteKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, formats_.Init(ctx));
  }

  void Compute(OpKernelContext* ctx) override {
    const Tensor& x = ctx->input(0);
    const absl::StatusOr<std::vector<int>> rows = formats_.SourceRows(x.shape());
    OP_REQUIRES_OK(ctx, rows.status());
    Tensor* y;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, x.shape(), &y));
    const int row_bytes = x.tensor_data().size() / rows->size();
    OP_REQUIRES_OK(ctx, Device::Permute(ctx, *rows, row_bytes, x.data(), y->data()));
  }

 private:
  Formats formats_;
};

class MergeSummaryKernel : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* ctx) override {
    tensorflow::Summary merged;
    std::unordered_set<std::string> tags;
    for (int input = 0; input < ctx->num_inputs(); ++input) {
      const auto elements = ctx->input(input).flat<tensorflow::tstring>();
      for (int64_t i = 0; i < elements.size(); ++i) {
        tensorflow::Summary summary;
        OP_REQUIRES(ctx, tensorflow::ParseProtoUnlimited(&summary, elements(i)),
                    Invalid("Could not parse element ", i, " of input ", input, " as a Summary"));
        for (auto& value : *summary.mutable_value()) {
          OP_REQUIRES(ctx, value.tag().empty() || tags.emplace(value.tag()).second,
                      Invalid("Duplicate tag ", value.tag(), " found in summary inputs"));
          *merged.add_value() = std::move(value);
        }
      }
    }
    Tensor* out;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, {}, &out));
    OP_REQUIRES(ctx, tensorflow::SerializeToTString(merged, &out->scalar<tensorflow::tstring>()()),
                Invalid("the merged summary is over protobuf's limit of 2 GiB"));
  }
};

}  // namespace octet::stock

#endif  // TF_OPS_KERNELS_STOCK_KERNELS_H_
