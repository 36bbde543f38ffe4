// What every kernel needs from TensorFlow: its thread pool, and errors instead of exceptions.
#ifndef TF_OPS_KERNELS_KERNEL_UTIL_H_
#define TF_OPS_KERNELS_KERNEL_UTIL_H_

#include <algorithm>
#include <atomic>
#include <new>
#include <optional>

#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/cpu_info.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"
#include "tf_ops/core/base/workers.h"
#include "tf_ops/core/families/dispatch.h"
#include "tf_ops/ops/window_attrs.h"
#include "tsl/profiler/lib/traceme.h"

namespace octet {

using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;
using tensorflow::TensorShape;

// TensorFlow's intra-op pool for the length of one op, within the limit that tf.data may set for
// the calling thread.
class TfPool : public Pool {
 public:
  explicit TfPool(OpKernelContext* context)
      : workers_(context->device()->tensorflow_cpu_worker_threads()),
        lent_(workers_ != context->device()->UnderlyingDevice()->tensorflow_cpu_worker_threads()) {
    callers_.fetch_add(1, std::memory_order_relaxed);
  }
  TfPool(const TfPool&) = delete;

  // A host may lend a pool for one step, as with use_run_handler_pool. Nothing may stay in that.
  ~TfPool() override {
    callers_.fetch_sub(1, std::memory_order_relaxed);
    if (lent_) DismissHelpers(*this);
  }

  int threads() const override {
    return std::min(workers_->num_threads, tensorflow::GetPerThreadMaxParallelism());
  }

  // Overlapping calls share the cores. More helpers would only take turns with the other callers.
  int spare_threads() const override {
    static const int cores = tsl::port::MaxParallelism();
    const int callers = callers_.load(std::memory_order_relaxed);
    return callers < 2 ? threads() : std::min(threads(), std::max(cores / callers, 1));
  }

  const void* id() const override { return workers_->workers; }
  void Schedule(std::function<void()> work) const override {
    workers_->workers->Schedule(std::move(work));
  }

 private:
  static inline std::atomic<int> callers_{0};
  const tensorflow::DeviceBase::CpuWorkerThreads* const workers_;
  const bool lent_;
};

class Kernel : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) final {
    // The executor shows a profiler the nodes that are not "expensive" only at the verbose level.
    using tsl::profiler::TraceMe, tsl::profiler::TraceMeLevel;
    std::optional<TraceMe> trace;
    if (TraceMe::Active(TraceMeLevel::kInfo) && !TraceMe::Active(TraceMeLevel::kVerbose)) {
      trace.emplace([&] { return TraceString(*context, false); }, TraceMeLevel::kInfo);
    }
    try {
      OP_REQUIRES(context, !FamilyError(), Invalid(FamilyError()));
      OP_REQUIRES_OK(context, Run(context));
    } catch (const std::bad_alloc&) {
      context->SetStatus(
          absl::ResourceExhaustedError("out of memory for weights or scratch space"));
    }
  }

  // The executor hands an "expensive" node on a side branch to another thread. These kernels use
  // all threads anyway, and staying on one keeps its helpers awake (see core/base/workers.cc).
  bool IsExpensive() override { return false; }

 protected:
  virtual absl::Status Run(OpKernelContext* context) = 0;
};

}  // namespace octet

#endif  // TF_OPS_KERNELS_KERNEL_UTIL_H_
