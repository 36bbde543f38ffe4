#include "tf_ops/kernels/outputs.h"

#include <sys/mman.h>

#include <cstdlib>
#include <list>
#include <mutex>

#include "tf_ops/core/memory.h"

namespace octet {
namespace {

constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kMostIdleBytes = 128 << 20;

// Hands out whole huge pages, and keeps the blocks that were freed last.
class Recycler : public tensorflow::Allocator {
 public:
  std::string Name() override { return "octet_recycler"; }
  tensorflow::AllocatorMemoryType GetMemoryType() const override {
    return tensorflow::AllocatorMemoryType::kHostPageable;
  }

  void* AllocateRaw(size_t, size_t bytes) override {
    const int64_t size = RoundUp(bytes, kHugePage);
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto fits = [&](const Block& block) { return block.size == size; };
    if (const auto found = std::find_if(idle_.begin(), idle_.end(), fits); found != idle_.end()) {
      idle_bytes_ -= size;
      used_.splice(used_.begin(), idle_, found);
      return found->data.get();
    }
    Block block{Memory(std::aligned_alloc(kHugePage, size), std::free), size};
    if (!block.data) {
      KeepAtMost(0);
      block.data.reset(std::aligned_alloc(kHugePage, size));
      if (!block.data) return nullptr;
    }
    madvise(block.data.get(), size, MADV_HUGEPAGE);  // only a hint
    return used_.emplace_front(std::move(block)).data.get();
  }

  void DeallocateRaw(void* data) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto holds = [&](const Block& block) { return block.data.get() == data; };
    const auto found = std::find_if(used_.begin(), used_.end(), holds);
    idle_bytes_ += found->size;
    idle_.splice(idle_.begin(), used_, found);
    KeepAtMost(kMostIdleBytes);
  }

 private:
  using Memory = std::unique_ptr<void, void (*)(void*)>;
  struct Block {
    Memory data;
    int64_t size;
  };

  void KeepAtMost(int64_t bytes) {
    for (; idle_bytes_ > bytes; idle_.pop_back()) idle_bytes_ -= idle_.back().size;
  }

  std::mutex mutex_;
  std::list<Block> used_, idle_;  // the newest first
  int64_t idle_bytes_ = 0;
};

}  // namespace

absl::StatusOr<void*> AllocateOutput(OpKernelContext* context, const TensorShape& shape) {
  static auto* const recycler = new Recycler;  // Tensors may outlive static objects.
  const tensorflow::DataType type = context->expected_output_dtype(0);
  const int64_t size = tensorflow::DataTypeSize(type), count = shape.num_elements();
  const tensorflow::AllocatorAttributes wanted = context->output_alloc_attr(0);
  const bool ordinary = context->device()->attributes().device_type() == tensorflow::DEVICE_CPU &&
                        !wanted.gpu_compatible() && !wanted.nic_compatible() && !wanted.scope_id;
  if (ordinary && count >= kHugePage / size && count <= kMostIdleBytes / size) {
    const Tensor output(recycler, type, shape);
    if (output.IsInitialized()) {
      context->set_output(0, output);
      return output.data();
    }
  }
  Tensor* output = nullptr;
  TF_RETURN_IF_ERROR(context->allocate_output(0, shape, &output));
  return output->data();
}

}  // namespace octet
