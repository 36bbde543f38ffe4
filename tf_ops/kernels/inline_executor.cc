// TensorFlow's own executor, run on the calling thread. Otherwise an eager call sleeps while a pool
// thread runs its graph, and waking the two costs a small model a tenth of its time.
#include <algorithm>
#include <atomic>
#include <cfenv>
#include <vector>

#include "tensorflow/core/common_runtime/executor.h"
#include "tensorflow/core/common_runtime/executor_factory.h"
#include "tensorflow/core/graph/graph.h"
#include "tensorflow/core/platform/cpu_info.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/setround.h"
#include "tensorflow/core/util/work_sharder.h"
#include "tf_ops/core/base/workers.h"

namespace octet {
namespace {

using tensorflow::Executor;

// Kernels get the float mode that they have in the pool, and not the limit of a tf.data thread.
void RunHere(const Executor::Args::Closure& closure) {
  const tensorflow::port::ScopedFlushDenormal flush;
  const tensorflow::port::ScopedSetRound round(FE_TONEAREST);
  const tensorflow::ScopedPerThreadMaxParallelism unlimited(1 << 20);
  closure();
}

// An inline call needs a seat, and there is one for each core. So memory does not grow with the
// number of callers: the others queue in the pool.
struct Seat {
  std::atomic<bool> taken{false};
  Workspace workspace;
};

Seat* TakeSeat() {
  static auto& seats = *new std::vector<Seat>(tsl::port::MaxParallelism());
  for (Seat& seat : seats) {
    if (!seat.taken.exchange(true, std::memory_order_acquire)) return &seat;
  }
  return nullptr;
}

class InlineExecutor : public Executor {
 public:
  explicit InlineExecutor(std::unique_ptr<Executor> stock) : stock_(std::move(stock)) {}

 private:
  void RunAsyncInternal(const Args& given, DoneCallback done) override {
    Seat* const seat = TakeSeat();
    if (!seat) return stock_->RunAsync(given, std::move(done));
    Args args = given;
    args.runner = RunHere;
    args.run_all_kernels_inline = true;
    std::swap(seat->workspace, Workspace::Current());
    stock_->RunAsync(args, std::move(done));
    std::swap(seat->workspace, Workspace::Current());
    seat->taken.store(false, std::memory_order_release);
  }

  const std::unique_ptr<Executor> stock_;
};

// A loop's iterations and a called function may run in parallel, and inline they could nest without
// bound. A part of a graph that spans devices must not hold up the other parts.
bool NeedsPool(const tensorflow::Node* node) {
  const auto is_function = [](const auto& attr) {
    return attr.second.has_func() || attr.second.list().func_size() > 0;
  };
  return node->IsNextIteration() || node->IsSend() || node->IsRecv() || node->IsFunctionCall() ||
         std::any_of(node->attrs().begin(), node->attrs().end(), is_function);
}

class Factory : public tensorflow::ExecutorFactory {
  absl::Status NewExecutor(const tensorflow::LocalExecutorParams& params,
                           const tensorflow::Graph& graph,
                           std::unique_ptr<Executor>* executor) override {
    TF_RETURN_IF_ERROR(tensorflow::NewExecutor("", params, graph, executor));
    if (std::none_of(graph.nodes().begin(), graph.nodes().end(), NeedsPool)) {
      *executor = std::make_unique<InlineExecutor>(std::move(*executor));
    }
    return absl::OkStatus();
  }
};

// tf_octet/_tf_private.py asks for it by this name.
const bool kRegistered = (tensorflow::ExecutorFactory::Register("OCTET_INLINE", new Factory), true);

}  // namespace
}  // namespace octet
