// What timing.py calls through ctypes: the layers of the benchmark's models.
#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/cuda/api.h"

namespace octet::cuda {

// Mirrors `Call` in timing.py. In an encoder, `side` counts the tokens.
struct Call {
  int64_t batch, side, kernel, stride, inputs, outputs, groups, gelu, method, scratch_bytes;
  void* stream;
  uint8_t* scratch;
  int8_t *weights, *packed;
  void* x;
  float* parameters;
  void *residual, *out;

  FilterShape shape() const { return {kernel, kernel, inputs / groups, outputs, groups}; }

  // It counts `scratch_bytes` down.
  Queue queue() {
    const auto allocate = [](void* self, int64_t bytes) -> void* {
      Call& call = *static_cast<Call*>(self);
      call.scratch_bytes -= RoundUp(bytes, 256);
      return call.scratch_bytes >= 0 ? call.scratch + call.scratch_bytes : nullptr;
    };
    return {stream, allocate, this};
  }

  Epilogue epilogue(Type type) const {
    Epilogue e;
    e.scale = {parameters};
    e.bias = {parameters + outputs};
    e.residual_scale = e.activation_scale = {parameters + 2 * outputs};
    e.residual = {residual, type};
    e.activation = gelu ? Activation::kGeluFast : Activation::kNone;
    e.type = type;
    return e;
  }
};

// Those that launch work give null or an error.
#pragma GCC visibility push(default)
extern "C" {

int64_t PackedBytes(Call* call) { return OctetCudaPackedBytes(call->shape()); }

// In the order of Method, and null past the last.
const char* MethodName(Call* call) {
  const char* const names[] = {"octet", "dp4a", "64x64", "128x64", "128x128", nullptr};
  return names[call->method];
}

bool Handles(Call* call) {
  DeviceTraits device{};
  OctetCudaTraits(&device);
  return OctetCudaHandles(device, static_cast<Method>(call->method), call->shape());
}

const char* Pack(Call* c) {
  return OctetCudaPack(c->queue(), c->weights, {c->shape(), c->packed}).message;
}

// With a bias, ReLU and perhaps a residual.
const char* Convolve(Call* c) {
  const int64_t padding = c->kernel / 2;
  const Axis axis = *Slide({c->stride, 1, false, padding, padding}, c->side, c->kernel);
  Epilogue e = c->epilogue(Type::kUint8);
  e.min = 0;
  return OctetCudaConvolve(c->queue(), static_cast<Method>(c->method),
                           {c->batch, axis, axis, c->inputs}, {c->x, Type::kUint8, 128},
                           {c->shape(), c->packed}, e, c->out)
      .message;
}

const char* Multiply(Call* c) {
  const FloatRows x{
      static_cast<float*>(c->x), c->batch * c->side, {c->parameters, 0}, {c->parameters, 0}};
  return OctetCudaDynamicMatMul(c->queue(), static_cast<Method>(c->method), x,
                                {c->shape(), c->packed}, c->epilogue(Type::kFloat), c->out)
      .message;
}

const char* Normalize(Call* c) {
  const Normalization norm{
      c->batch * c->side, c->outputs, {c->parameters}, {c->parameters + c->outputs}, 1e-5f};
  return OctetCudaNormalize(c->queue(), norm, static_cast<float*>(c->x),
                            static_cast<float*>(c->out))
      .message;
}

// With `groups` heads of size `inputs`. A token's queries, keys and values lie side by side.
const char* Attend(Call* c) {
  const int64_t width = c->groups * c->inputs;
  const auto part = [&](int i) {
    return Tokens{static_cast<float*>(c->x) + i * width, c->inputs, c->side * 3 * width, 3 * width};
  };
  const Attention attention{c->batch, c->groups, c->side, c->side,
                            part(0),  part(1),   part(2), 0.125f};
  return OctetCudaAttend(c->queue(), attention, static_cast<float*>(c->out)).message;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace octet::cuda
