// What layers.py calls through ctypes: one ResNet layer, with bias, ReLU and perhaps a residual.
#include "tf_ops/core/base/window.h"
#include "tf_ops/cuda/api.h"

namespace octet::cuda {
namespace {

// Mirrors `Call` in layers.py.
struct Call {
  int64_t batch, side, kernel, stride, inputs, outputs, method, scratch_bytes;
  void *stream, *scratch, *weights, *packed, *x, *parameters, *residual, *out;

  FilterShape shape() const { return {kernel, kernel, inputs, outputs}; }

  // A convolution asks for scratch memory once at most.
  Queue queue() {
    const auto allocate = [](void* self, int64_t bytes) {
      const Call& call = *static_cast<Call*>(self);
      return bytes <= call.scratch_bytes ? call.scratch : nullptr;
    };
    return {stream, allocate, this};
  }
};

}  // namespace

// Those that give a string give null or an error.
#pragma GCC visibility push(default)
extern "C" {

int64_t LayerPackedBytes(void* call) {
  return OctetCudaPackedBytes(static_cast<Call*>(call)->shape());
}

const char* LayerPack(void* arguments) {
  Call& call = *static_cast<Call*>(arguments);
  return OctetCudaPack(call.queue(), static_cast<int8_t*>(call.weights),
                       {call.shape(), call.packed})
      .message;
}

bool LayerHandles(void* arguments) {
  const Call& call = *static_cast<Call*>(arguments);
  DeviceTraits device{};
  OctetCudaTraits(&device);
  return OctetCudaHandles(device, static_cast<Method>(call.method), call.shape());
}

const char* LayerRun(void* arguments) {
  Call& call = *static_cast<Call*>(arguments);
  const int64_t padding = call.kernel / 2;
  const Axis axis = *Slide({call.stride, 1, false, padding, padding}, call.side, call.kernel);
  const auto* const parameters = static_cast<const float*>(call.parameters);
  Epilogue e;
  e.scale = {parameters};
  e.bias = {parameters + call.outputs};
  e.residual_scale = {parameters + 2 * call.outputs};
  e.residual = {call.residual};
  e.min = 0;
  return OctetCudaConvolve(call.queue(), static_cast<Method>(call.method),
                           {call.batch, axis, axis, call.inputs}, {call.x, Type::kUint8, 128},
                           {call.shape(), call.packed}, e, call.out)
      .message;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace octet::cuda
