// What every kernel needs from TensorFlow: its thread pool, and errors instead of exceptions.
#ifndef TF_OPS_KERNELS_KERNEL_UTIL_H_
#define TF_OPS_KERNELS_KERNEL_UTIL_H_

#include <algorithm>
#include <new>

#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"
#include "tf_ops/core/family.h"
#include "tf_ops/core/workers.h"
#include "tf_ops/ops/window_attrs.h"

namespace octet {

using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;
using tensorflow::TensorShape;

// TensorFlow's intra-op pool, within the limit that tf.data may set for the calling thread.
class TfPool : public Pool {
 public:
  explicit TfPool(OpKernelContext* context)
      : workers_(context->device()->tensorflow_cpu_worker_threads()) {}

  int threads() const override {
    return std::min(workers_->num_threads, tensorflow::GetPerThreadMaxParallelism());
  }
  const void* id() const override { return workers_->workers; }
  void Schedule(std::function<void()> work) const override {
    workers_->workers->Schedule(std::move(work));
  }

 private:
  const tensorflow::DeviceBase::CpuWorkerThreads* workers_;
};

class Kernel : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) final {
    OP_REQUIRES(context, !FamilyError(), Invalid(FamilyError()));
    try {
      OP_REQUIRES_OK(context, Run(context));
    } catch (const std::bad_alloc&) {
      context->SetStatus(
          absl::ResourceExhaustedError("out of memory for weights or scratch space"));
    }
  }

  // The executor hands an "expensive" node on a side branch to another thread. These kernels use
  // all threads anyway, and staying on one keeps its helpers awake (see core/workers.cc).
  bool IsExpensive() override { return false; }

 protected:
  virtual absl::Status Run(OpKernelContext* context) = 0;
};

}  // namespace octet

#endif  // TF_OPS_KERNELS_KERNEL_UTIL_H_
