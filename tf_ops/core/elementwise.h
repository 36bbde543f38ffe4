// The ops that map elements or rows to their like, on the CPU. All may throw std::bad_alloc.
// `count` is a multiple of `channels`.
#ifndef TF_OPS_CORE_ELEMENTWISE_H_
#define TF_OPS_CORE_ELEMENTWISE_H_

#include "tf_ops/core/family.h"
#include "tf_ops/core/workers.h"

namespace octet {

// The second operand of `shape` is the epilogue's residual, if there is one.
void Add(const Family& family, const Pool& pool, const Broadcast& shape, const Operand& x,
         const Epilogue& epilogue, void* out);

// A residual has the output's shape.
void Multiply(const Family& family, const Pool& pool, const Broadcast& shape, const Operand& x,
              const Operand& y, const Epilogue& epilogue, void* out);

// Returns false if `x` holds a NaN, which gets code 0. Steps and their inverses are normal floats.
bool Quantize(const Family& family, const Pool& pool, int64_t count, int64_t channels,
              const float* x, PerChannel step, int zero_point, uint8_t* out);

void Dequantize(const Family& family, const Pool& pool, int64_t count, int64_t channels,
                const Operand& x, PerChannel step, float* out);

void Lookup(const Family& family, const Pool& pool, int64_t count, const uint8_t* x,
            const uint8_t* table, uint8_t* out);

void Normalize(const Family& family, const Pool& pool, const Normalization& norm, const float* x,
               float* out);

}  // namespace octet

#endif  // TF_OPS_CORE_ELEMENTWISE_H_
