// Pooling on the CPU. Windows have no dilation. Both functions may throw std::bad_alloc.
#ifndef TF_OPS_CORE_POOLING_H_
#define TF_OPS_CORE_POOLING_H_

#include "tf_ops/core/family.h"
#include "tf_ops/core/workers.h"

namespace octet {

void MaxPool(const Family& family, const Pool& pool, const Window& window, const uint8_t* x,
             uint8_t padding_code, uint8_t* out);

// A window with no cell to count averages to zero.
void AveragePool(const Family& family, const Pool& pool, const Window& window, const Operand& x,
                 bool count_padding, const Epilogue& epilogue, void* out);

}  // namespace octet

#endif  // TF_OPS_CORE_POOLING_H_
