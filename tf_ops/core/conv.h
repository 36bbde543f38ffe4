// Convolution, depthwise convolution and matrix product on the CPU.
#ifndef TF_OPS_CORE_CONV_H_
#define TF_OPS_CORE_CONV_H_

#include "tf_ops/core/filter.h"

namespace octet {

// All methods give the same bits. The first four are direct, and numbered as their Screen.
enum class Method { kPairs, kChains, kCentredChains, kDirect, kDepthwise, kWinograd2, kWinograd4 };

bool Handles(Method method, const Window& window, const Filter& filter);

// `x` holds codes, and a padded cell counts as its zero point. Throws std::bad_alloc.
void Convolve(const Pool& pool, const Window& window, const Operand& x, const Filter& filter,
              const Epilogue& epilogue, void* out);

// The same by a given method, which must handle the case.
void Convolve(Method method, const Pool& pool, const Window& window, const Operand& x,
              const Filter& filter, const Epilogue& epilogue, void* out);

// Quantizes each row of `x` by itself and multiplies it by a 1 x 1 filter. Returns false if some
// row is not finite. The method is a direct one. Throws std::bad_alloc.
bool DynamicMatMul(const Pool& pool, const FloatRows& x, const Filter& filter,
                   const Epilogue& epilogue, void* out);
bool DynamicMatMul(Method method, const Pool& pool, const FloatRows& x, const Filter& filter,
                   const Epilogue& epilogue, void* out);

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_H_
