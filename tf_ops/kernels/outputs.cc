#include "tf_ops/kernels/outputs.h"

#include "tensorflow/core/framework/allocation_description.pb.h"
#include "tf_ops/core/base/recycler.h"

namespace octet {
namespace {

class RecycledBuffer : public tensorflow::TensorBuffer {
 public:
  RecycledBuffer(RecycledBlock block, int64_t bytes)
      : TensorBuffer(block.data()), block_(std::move(block)), bytes_(bytes) {}

  size_t size() const override { return bytes_; }
  TensorBuffer* root_buffer() override { return this; }
  void FillAllocationDescription(tensorflow::AllocationDescription* proto) const override {
    proto->set_requested_bytes(bytes_);
    proto->set_allocator_name("octet_recycler");
  }
  tensorflow::AllocatorMemoryType GetMemoryType() const override {
    return tensorflow::AllocatorMemoryType::kHostPageable;
  }

 private:
  const RecycledBlock block_;
  const int64_t bytes_;
};

}  // namespace

absl::StatusOr<void*> AllocateOutput(OpKernelContext* context, int index,
                                     const TensorShape& shape) {
  const tensorflow::DataType type = context->expected_output_dtype(index);
  const int64_t size = tensorflow::DataTypeSize(type), count = shape.num_elements();
  const tensorflow::AllocatorAttributes wanted = context->output_alloc_attr(index);
  const bool ordinary = !wanted.gpu_compatible() && !wanted.nic_compatible() && !wanted.scope_id;
  if (ordinary && count >= RecycledBlock::kHugePage / size &&
      count <= RecycledBlock::kMostIdleBytes / size) {
    if (RecycledBlock block(count * size); void* const data = block.data()) {
      tensorflow::core::RefCountPtr<tensorflow::TensorBuffer> buffer(
          new RecycledBuffer(std::move(block), count * size));
      context->set_output(index, Tensor(type, shape, std::move(buffer)));
      return data;
    }
  }
  Tensor* output = nullptr;
  TF_RETURN_IF_ERROR(context->allocate_output(index, shape, &output));
  return output->data();
}

}  // namespace octet
