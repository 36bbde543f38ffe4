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
class PermuteKernel : public Kernel {
 public:
  explicit PermuteKernel(OpKernelConstruction* ctx) : Kernel(ctx) {
    OP_REQUIRES_OK(ctx, formats_.Init(ctx));
  }

  absl::Status Run(OpKernelContext* ctx) override {
    const Tensor& x = ctx->input(0);
    TF_ASSIGN_OR_RETURN(const std::vector<int> rows, formats_.SourceRows(x.shape()));
    Tensor* y;
    TF_RETURN_IF_ERROR(ctx->allocate_output(0, x.shape(), &y));
    return Device::Permute(ctx, rows, x.tensor_data().size() / rows.size(), x.data(), y->data());
  }

 private:
  Formats formats_;
};

class MergeSummaryKernel : public Kernel {
 public:
  using Kernel::Kernel;

  absl::Status Run(OpKernelContext* ctx) override {
    tensorflow::Summary merged;
    std::unordered_set<std::string> tags;
    for (int input = 0; input < ctx->num_inputs(); ++input) {
      const auto elements = ctx->input(input).flat<tensorflow::tstring>();
      for (int64_t i = 0; i < elements.size(); ++i) {
        tensorflow::Summary summary;
        if (!tensorflow::ParseProtoUnlimited(&summary, elements(i))) {
          return Invalid("Could not parse element ", i, " of input ", input, " as a Summary");
        }
        for (auto& value : *summary.mutable_value()) {
          if (!value.tag().empty() && !tags.emplace(value.tag()).second) {
            return Invalid("Duplicate tag ", value.tag(), " found in summary inputs");
          }
          *merged.add_value() = std::move(value);
        }
      }
    }
    Tensor* out;
    TF_RETURN_IF_ERROR(ctx->allocate_output(0, {}, &out));
    // A tstring does not check its malloc, so a trial allocation throws in its place.
    ::operator delete(::operator new(merged.ByteSizeLong() + kCacheLine));
    if (tensorflow::SerializeToTString(merged, &out->scalar<tensorflow::tstring>()())) {
      return absl::OkStatus();
    }
    return Invalid("the merged summary is over protobuf's limit of 2 GiB");
  }
};

}  // namespace octet::stock

#endif  // TF_OPS_KERNELS_STOCK_KERNELS_H_
