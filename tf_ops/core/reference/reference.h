// docs/internals/arithmetic.md as plain loops. Every CPU family and the CUDA kernels are held to
// these, bit for bit. base/operation.h explains the arguments.
#ifndef TF_OPS_CORE_REFERENCE_REFERENCE_H_
#define TF_OPS_CORE_REFERENCE_REFERENCE_H_

#include <cstdint>

#include "tf_ops/core/base/operation.h"
#include "tf_ops/core/reference/samples.h"

namespace octet::reference {

void Convolve(const Window& window, const Operand& x, const FilterShape& shape,
              const int8_t* weights, const Epilogue& epilogue, void* out);

void MaxPool(const Window& window, const uint8_t* x, uint8_t padding_code, uint8_t* out);

void AveragePool(const Window& window, const Operand& x, bool count_padding,
                 const Epilogue& epilogue, void* out);

void NormalizeGroups(const GroupNorm& norm, const Operand& x, const Epilogue& epilogue, void* out);

void ResizeBilinear(const Resize& resize, const Operand& x, const Epilogue& epilogue, void* out);

void Add(const Broadcast& shape, const Operand& x, const Epilogue& epilogue, void* out);

void Multiply(const Broadcast& shape, const Operand& x, const Operand& y, const Epilogue& epilogue,
              void* out);

void Quantize(int64_t count, int64_t channels, const float* x, PerChannel step, int zero_point,
              uint8_t* out);

void Dequantize(int64_t count, int64_t channels, const Operand& x, PerChannel step, float* out);

void Lookup(int64_t count, const uint8_t* x, const uint8_t* table, uint8_t* out);

void DynamicMatMul(const FloatRows& x, const FilterShape& shape, const int8_t* weights,
                   const Epilogue& epilogue, void* out);

void Normalize(const Normalization& norm, const float* x, float* out);

void Rotate(const Rotation& r, const float* x, const float* cosines, const float* sines,
            float* out);

void MultiplyFloats(int64_t count, const float* x, const float* y, float* out);

void Attend(const Attention& attention, float* out);
void Recur(const Recurrence& r, const RecurrentInputs& in, const int8_t* weights, float* out);

// Any of the above. `weights` are those of a convolution.
void Run(const Operation& operation, const int8_t* weights, const Operands& operands);

struct RowCase {
  const char* name;
  RowOp op;
  Operands operands;
};

// What a family's self-check runs of each RowOp.
std::vector<RowCase> RowCases(const Samples& in);

}  // namespace octet::reference

#endif  // TF_OPS_CORE_REFERENCE_REFERENCE_H_
