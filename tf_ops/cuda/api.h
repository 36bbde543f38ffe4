// The GPU arithmetic, with C linkage. Each function matches its namesake in
// core/reference/reference.h bit for bit. Data pointers, those inside structs too, are device
// pointers unless called `host`. Outputs are not empty. Work is queued on the stream, and nothing
// waits unless it says so.
#ifndef TF_OPS_CUDA_API_H_
#define TF_OPS_CUDA_API_H_

#include <cstdint>
#include <vector>

#include "tf_ops/core/base/operation.h"
#include "tf_ops/core/stock/affine_conv.h"
#include "tf_ops/core/stock/relu_x.h"

namespace octet::cuda {

struct Status {
  enum Code { kOk, kTooLarge, kOutOfMemory, kFailed };
  Code code;
  const char* message;  // lasts as long as the process
};

#define OCTET_TRY(call)                                                       \
  do {                                                                        \
    if (const ::octet::cuda::Status tried = (call); tried.code) return tried; \
  } while (false)

// A stream of the current device, and a source of scratch memory.
struct Queue {
  void* stream;
  // Gives null, or bytes aligned to 16 that outlast the work which the call queues.
  void* (*allocate)(void* owner, int64_t bytes);
  void* owner;
};

struct DeviceTraits {
  int ordinal;
  int multiprocessors;
  int capability;       // as 75 for 7.5
  int shared_bytes;     // of one multiprocessor
  int driver, runtime;  // their CUDA releases, as 12090 for 12.9

  // With int8 mma.sync m16n8k32 and cp.async.
  bool tensor_cores() const { return capability >= 80; }
};

// How to multiply, by block tile in pixels x channels. Depthwise filters ignore it.
enum class Method { kFastest, kDp4a, kMma64x64, kMma128x64, kMma128x128 };

struct PackedFilter {
  FilterShape shape;
  void* data;  // OctetCudaPackedBytes(shape) bytes, aligned to 16
};

extern "C" {

// With too old a driver it fails, and gives the two releases alone.
Status OctetCudaTraits(DeviceTraits* traits);
Status OctetCudaFill(const Queue& queue, uint8_t value, int64_t bytes, void* to);
// `host` may be freed as soon as this returns.
Status OctetCudaUpload(const Queue& queue, const void* host, int64_t bytes, void* to);
// Waits for the stream.
Status OctetCudaDownload(const Queue& queue, const void* from, int64_t bytes, void* host);

// Fails, and names the cause, if the driver or the card is too old, or if any kernel differs from
// the CPU's result. It compares them once for each device, and waits while it does.
Status OctetCudaSelfCheck(const Queue& queue);

int64_t OctetCudaPackedBytes(const FilterShape& shape);
// 4-bit weights are packed as the int8 that they stand for.
Status OctetCudaPack(const Queue& queue, const int8_t* weights, const PackedFilter& filter);
bool OctetCudaHandles(const DeviceTraits& device, Method method, const FilterShape& shape);
Status OctetCudaConvolve(const Queue& queue, Method method, const Window& window, const Operand& x,
                         const PackedFilter& filter, const Epilogue& epilogue, void* out);

Status OctetCudaMaxPool(const Queue& queue, const Window& window, const uint8_t* x,
                        uint8_t padding_code, uint8_t* out);
Status OctetCudaAveragePool(const Queue& queue, const Window& window, const Operand& x,
                            bool count_padding, const Epilogue& epilogue, void* out);
Status OctetCudaNormalizeGroups(const Queue& queue, const GroupNorm& norm, const Operand& x,
                                const Epilogue& epilogue, void* out);
Status OctetCudaResizeBilinear(const Queue& queue, const Resize& resize, const Operand& x,
                               const Epilogue& epilogue, void* out);

Status OctetCudaAdd(const Queue& queue, const Broadcast& shape, const Operand& x,
                    const Epilogue& epilogue, void* out);
Status OctetCudaMultiply(const Queue& queue, const Broadcast& shape, const Operand& x,
                         const Operand& y, const Epilogue& epilogue, void* out);
Status OctetCudaQuantize(const Queue& queue, int64_t count, int64_t channels, const float* x,
                         PerChannel step, int zero_point, uint8_t* out);
Status OctetCudaDequantize(const Queue& queue, int64_t count, int64_t channels, const Operand& x,
                           PerChannel step, float* out);
Status OctetCudaLookup(const Queue& queue, int64_t count, const uint8_t* x, const uint8_t* table,
                       uint8_t* out);

// The filter is a matrix: 1 x 1, with one group.
Status OctetCudaDynamicMatMul(const Queue& queue, Method method, const FloatRows& x,
                              const PackedFilter& filter, const Epilogue& epilogue, void* out);
Status OctetCudaNormalize(const Queue& queue, const Normalization& norm, const float* x,
                          float* out);
Status OctetCudaRotate(const Queue& queue, const Rotation& rotation, const float* x,
                       const float* cosines, const float* sines, float* out);
Status OctetCudaMultiplyFloats(const Queue& queue, int64_t count, const float* x, const float* y,
                               float* out);
Status OctetCudaAttend(const Queue& queue, const Attention& attention, float* out);
Status OctetCudaRecur(const Queue& queue, Method method, const Recurrence& recurrence,
                      const RecurrentInputs& inputs, const PackedFilter& filter, float* out);

// These two match ReluX and AffineConvRelu of the core, and allow an empty output.
Status OctetCudaReluX(const Queue& queue, const ReluXPlan& plan, int64_t count, const void* x,
                      void* out);
// Waits if the ranges depend on the largest sum.
Status OctetCudaAffineConvRelu(const Queue& queue, const AffineConv& conv, const void* x,
                               const void* w, void* out, Range* host_ranges);

// Row i of `out` is row host_sources[i] of `x`. There are at most kMaxRank rows.
Status OctetCudaPermute(const Queue& queue, int rows, const int* host_sources, int row_bytes,
                        const void* x, void* out);

}  // extern "C"

inline int64_t Channels(const Broadcast& shape) { return shape.dims[shape.rank - 1]; }

inline int64_t Count(const Broadcast& shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank; ++axis) count *= shape.dims[axis];
  return count;
}

inline int64_t Count(const Attention& a) { return a.batch * a.queries * a.heads * a.value.size; }

// The floats from the first to the last that attention reads of an input.
inline int64_t Span(const Attention& a, const Tokens& tokens, int64_t count, int64_t heads) {
  if (count == 0) return 0;
  return (a.batch - 1) * tokens.batch_stride + (count - 1) * tokens.token_stride +
         heads * tokens.size;
}

inline int64_t QuerySpan(const Attention& a) { return Span(a, a.query, a.queries, a.heads); }

// Of the keys or of the values.
inline int64_t Span(const Attention& a, const Tokens& tokens) {
  return Span(a, tokens, a.keys - a.past.count, a.key_heads());
}

inline int64_t PastSpan(const Attention& a) {
  return (a.batch - 1) * a.past.batch_stride + a.key_heads() * a.past.capacity * a.key.size;
}

inline int64_t BiasSpan(const Attention& a) {
  if (!a.bias || a.keys == 0) return 0;
  const int64_t* const s = a.bias_strides;
  return (a.batch - 1) * s[0] + (a.heads - 1) * s[1] + (a.queries - 1) * s[2] +
         (a.keys - 1) * s[3] + 1;
}

template <class T>
Status Allocate(const Queue& queue, int64_t count, T** memory) {
  const int64_t bytes = (count * sizeof(T) + 15) / 16 * 16;
  *memory = static_cast<T*>(queue.allocate(queue.owner, bytes ? bytes : 16));
  return *memory ? Status{} : Status{Status::kOutOfMemory, "out of GPU memory for scratch space"};
}

template <class T>
Status CopyToDevice(const Queue& queue, const std::vector<T>& host, T** copy) {
  OCTET_TRY(Allocate(queue, host.size(), copy));
  return OctetCudaUpload(queue, host.data(), host.size() * sizeof(T), *copy);
}

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_API_H_
