// Runs an op on the GPU and on the CPU and compares the bits, for the self-check and for the tests.
#ifndef TF_OPS_CUDA_COMPARISON_H_
#define TF_OPS_CUDA_COMPARISON_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tf_ops/cuda/api.h"

namespace octet::cuda {

// All pointers are host pointers. After the first failure, the methods do nothing.
class Comparison {
 public:
  // With `misaligned`, each array on the GPU starts one element past a 16-byte boundary.
  explicit Comparison(const Queue& queue, bool misaligned = false)
      : queue_(queue), misaligned_(misaligned) {}

  // Tries every Method that the device and the filter allow.
  void Convolve(const Window& window, const Operand& x, const FilterShape& shape,
                const int8_t* weights, const Epilogue& epilogue);
  void MaxPool(const Window& window, const Operand& x);
  void AveragePool(const Window& window, const Operand& x, bool count_padding,
                   const Epilogue& epilogue);
  void NormalizeGroups(const GroupNorm& norm, const Operand& x, const Epilogue& epilogue);
  void ResizeBilinear(const Resize& resize, const Operand& x, const Epilogue& epilogue);
  void Add(const Broadcast& shape, const Operand& x, const Epilogue& epilogue);
  void Multiply(const Broadcast& shape, const Operand& x, const Operand& y,
                const Epilogue& epilogue);
  void Quantize(int64_t count, int64_t channels, const float* x, PerChannel step, int zero_point);
  void Dequantize(int64_t count, int64_t channels, const Operand& x, PerChannel step);
  void Lookup(int64_t count, const uint8_t* x, const uint8_t* table);
  // Tries every Method too.
  void DynamicMatMul(const FloatRows& x, const FilterShape& shape, const int8_t* weights,
                     const Epilogue& epilogue);
  void Normalize(const Normalization& norm, const float* x);
  void Rotate(const Rotation& rotation, const float* x, const float* cosines, const float* sines);
  void MultiplyFloats(int64_t count, const float* x, const float* y);
  void Attend(const Attention& attention);
  void Recur(const Recurrence& recurrence, const RecurrentInputs& inputs, const int8_t* weights);
  void ReluX(const ReluXPlan& plan, int64_t count, const void* x);
  void AffineConvRelu(const AffineConv& conv, const void* x, const void* w);
  void Permute(const std::vector<int>& sources, int row_bytes, const uint8_t* x);

  // What went wrong first, or "".
  const std::string& failure() const { return failure_; }
  Status::Code code() const { return code_; }
  // How many results of each kernel were equal.
  const std::map<std::string, int>& passed() const { return passed_; }

 private:
  struct Result {
    Result(Type type, int64_t count);
    Result(CodeType type, int64_t count);

    int64_t element_bytes;
    bool floats;
    std::vector<uint8_t> bytes;
  };

  bool Succeeded(Status status);
  void* Upload(const void* host, int64_t count, int64_t element_bytes);
  template <class T>
  const T* Upload(const T* host, int64_t count) {
    return static_cast<const T*>(Upload(host, count, sizeof(T)));
  }
  Operand Upload(Operand x, int64_t count);
  PerChannel Upload(PerChannel values, int64_t channels);
  Epilogue Upload(Epilogue epilogue, int64_t channels, int64_t residual_count);
  void Expect(const std::string& kernel, const Result& expected,
              const std::function<Status(void* out)>& run);
  // Packs the weights, and expects the result of each Method. Its name follows `prefix`.
  void ExpectOfEachMethod(const std::string& prefix, const Result& expected,
                          const FilterShape& shape, const int8_t* weights,
                          const std::function<Status(Method, const PackedFilter&, void* out)>& run);

  const Queue queue_;
  const bool misaligned_;
  Status::Code code_ = Status::kOk;
  std::string failure_;
  std::map<std::string, int> passed_;
};

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_COMPARISON_H_
