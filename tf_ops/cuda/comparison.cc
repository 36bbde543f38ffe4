#include "tf_ops/cuda/comparison.h"

#include <cmath>
#include <cstring>

#include "tf_ops/core/base/window.h"
#include "tf_ops/core/reference/reference.h"

namespace octet::cuda {
namespace {

class OneThread : public Pool {
  int threads() const override { return 1; }
  const void* id() const override { return this; }
  void Schedule(std::function<void()> work) const override { work(); }
};

int64_t CodeBytes(CodeType type) {
  return VisitCodeType(type, [](auto code) -> int64_t { return sizeof code; });
}

int64_t Inputs(const Window& w) { return w.batch * ImageBytes(w); }
int64_t Count(const FilterShape& s) { return s.height * s.width * s.inputs * s.outputs; }

// The elements of an operand with these strides.
int64_t Count(const Broadcast& shape, const int64_t* strides) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank; ++axis) count += (shape.dims[axis] - 1) * strides[axis];
  return count;
}

// A GPU gives every NaN the same payload.
bool BothNan(const uint8_t* a, const uint8_t* b) {
  float x, y;
  std::memcpy(&x, a, sizeof x);
  std::memcpy(&y, b, sizeof y);
  return std::isnan(x) && std::isnan(y);
}

}  // namespace

Comparison::Result::Result(Type type, int64_t count)
    : element_bytes(SizeOf(type)), floats(type == Type::kFloat), bytes(count * element_bytes) {}

Comparison::Result::Result(CodeType type, int64_t count)
    : element_bytes(CodeBytes(type)), floats(false), bytes(count * element_bytes) {}

bool Comparison::Succeeded(Status status) {
  if (status.code && !code_) {
    code_ = status.code;
    failure_ = status.message;
  }
  return !code_;
}

void* Comparison::Upload(const void* host, int64_t count, int64_t element_bytes) {
  const int64_t skip = misaligned_ ? element_bytes : 0, bytes = count * element_bytes;
  uint8_t* memory;
  if (!host || !Succeeded(Allocate(queue_, skip + bytes, &memory))) return nullptr;
  Succeeded(OctetCudaUpload(queue_, host, bytes, memory + skip));
  return memory + skip;
}

Operand Comparison::Upload(Operand x, int64_t count) {
  x.data = Upload(x.data, count, SizeOf(x.type));
  return x;
}

PerChannel Comparison::Upload(PerChannel values, int64_t channels) {
  return {Upload(values.data, values.stride ? channels : 1), values.stride};
}

Epilogue Comparison::Upload(Epilogue e, int64_t channels, int64_t residual_count) {
  for (PerChannel* values : {&e.scale, &e.bias, &e.residual_scale, &e.activation_scale}) {
    *values = Upload(*values, channels);
  }
  e.residual = Upload(e.residual, residual_count);
  return e;
}

void Comparison::Expect(const std::string& kernel, const Result& expected,
                        const std::function<Status(void*)>& run) {
  const int64_t size = expected.element_bytes, count = expected.bytes.size() / size;
  std::vector<uint8_t> actual = expected.bytes;
  for (uint8_t& byte : actual) byte = ~byte;  // so that an element left unwritten shows
  void* const out = Upload(actual.data(), count, size);
  if (code_) return;
  if (!Succeeded(run(out)) ||
      !Succeeded(OctetCudaDownload(queue_, out, actual.size(), actual.data()))) {
    failure_ = kernel + ": " + failure_;
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t *const a = &actual[i * size], *const b = &expected.bytes[i * size];
    if (!std::memcmp(a, b, size) || (expected.floats && BothNan(a, b))) continue;
    code_ = Status::kFailed;
    failure_ = kernel + ": element " + std::to_string(i) + " of " + std::to_string(count) +
               " differs from the CPU's";
    return;
  }
  ++passed_[kernel];
}

void Comparison::ExpectOfEachMethod(
    const std::string& prefix, const Result& expected, const FilterShape& shape,
    const int8_t* weights, const std::function<Status(Method, const PackedFilter&, void*)>& run) {
  const int8_t* const stored = Upload(weights, StoredBytes(shape));
  uint8_t* packed;
  DeviceTraits device;
  if (!Succeeded(OctetCudaTraits(&device)) ||
      !Succeeded(Allocate(queue_, OctetCudaPackedBytes(shape), &packed)) ||
      !Succeeded(OctetCudaPack(queue_, stored, {shape, packed}))) {
    return;
  }
  const bool depthwise = !OctetCudaHandles(device, Method::kDp4a, shape);
  for (const auto& [method, name] :
       {std::pair(Method::kFastest, depthwise ? "depthwise" : "convolution"),
        std::pair(Method::kDp4a, "dp4a"), std::pair(Method::kMma64x64, "mma 64x64"),
        std::pair(Method::kMma128x64, "mma 128x64"),
        std::pair(Method::kMma128x128, "mma 128x128")}) {
    if (!OctetCudaHandles(device, method, shape)) continue;
    Expect(prefix + name, expected, [&, method = method](void* out) {
      return run(method, {shape, packed}, out);
    });
  }
}

void Comparison::Convolve(const Window& window, const Operand& x, const FilterShape& shape,
                          const int8_t* weights, const Epilogue& epilogue) {
  const int64_t count = OutputPixels(window) * shape.outputs;
  Result expected(epilogue.type, count);
  reference::Convolve(window, x, shape, weights, epilogue, expected.bytes.data());
  const Operand codes = Upload(x, Inputs(window));
  const Epilogue e = Upload(epilogue, shape.outputs, count);
  const auto run = [&](Method method, const PackedFilter& filter, void* out) {
    return OctetCudaConvolve(queue_, method, window, codes, filter, e, out);
  };
  ExpectOfEachMethod("", expected, shape, weights, run);
}

// The zero point serves as the padding code.
void Comparison::MaxPool(const Window& window, const Operand& x) {
  const auto* const host = static_cast<const uint8_t*>(x.data);
  Result expected(Type::kUint8, OutputPixels(window) * window.channels);
  reference::MaxPool(window, host, x.zero_point, expected.bytes.data());
  const uint8_t* const codes = Upload(host, Inputs(window));
  Expect("max pool", expected, [&](void* out) {
    return OctetCudaMaxPool(queue_, window, codes, x.zero_point, static_cast<uint8_t*>(out));
  });
}

void Comparison::AveragePool(const Window& window, const Operand& x, bool count_padding,
                             const Epilogue& epilogue) {
  const int64_t count = OutputPixels(window) * window.channels;
  Result expected(epilogue.type, count);
  reference::AveragePool(window, x, count_padding, epilogue, expected.bytes.data());
  const Operand codes = Upload(x, Inputs(window));
  const Epilogue e = Upload(epilogue, window.channels, count);
  Expect("average pool", expected, [&](void* out) {
    return OctetCudaAveragePool(queue_, window, codes, count_padding, e, out);
  });
}

void Comparison::NormalizeGroups(const GroupNorm& norm, const Operand& x,
                                 const Epilogue& epilogue) {
  const int64_t count = norm.batch * norm.pixels * norm.channels;
  Result expected(epilogue.type, count);
  reference::NormalizeGroups(norm, x, epilogue, expected.bytes.data());
  GroupNorm n = norm;
  n.step = Upload(norm.step, norm.channels);
  const Operand codes = Upload(x, count);
  const Epilogue e = Upload(epilogue, norm.channels, count);
  Expect("group norm", expected,
         [&](void* out) { return OctetCudaNormalizeGroups(queue_, n, codes, e, out); });
}

void Comparison::ResizeBilinear(const Resize& r, const Operand& x, const Epilogue& epilogue) {
  const int64_t count = r.batch * r.y.output * r.x.output * r.channels;
  Result expected(epilogue.type, count);
  reference::ResizeBilinear(r, x, epilogue, expected.bytes.data());
  const Operand codes = Upload(x, r.batch * r.y.input * r.x.input * r.channels);
  const Epilogue e = Upload(epilogue, r.channels, count);
  Expect("resize", expected,
         [&](void* out) { return OctetCudaResizeBilinear(queue_, r, codes, e, out); });
}

void Comparison::Add(const Broadcast& shape, const Operand& x, const Epilogue& epilogue) {
  Result expected(epilogue.type, Count(shape));
  reference::Add(shape, x, epilogue, expected.bytes.data());
  const Operand codes = Upload(x, Count(shape, shape.x_strides));
  const Epilogue e = Upload(epilogue, Channels(shape), Count(shape, shape.y_strides));
  Expect("add", expected, [&](void* out) { return OctetCudaAdd(queue_, shape, codes, e, out); });
}

void Comparison::Multiply(const Broadcast& shape, const Operand& x, const Operand& y,
                          const Epilogue& epilogue) {
  Result expected(epilogue.type, Count(shape));
  reference::Multiply(shape, x, y, epilogue, expected.bytes.data());
  const Operand left = Upload(x, Count(shape, shape.x_strides));
  const Operand right = Upload(y, Count(shape, shape.y_strides));
  const Epilogue e = Upload(epilogue, Channels(shape), Count(shape));
  Expect("multiply", expected,
         [&](void* out) { return OctetCudaMultiply(queue_, shape, left, right, e, out); });
}

void Comparison::Quantize(int64_t count, int64_t channels, const float* x, PerChannel step,
                          int zero_point) {
  Result expected(Type::kUint8, count);
  reference::Quantize(count, channels, x, step, zero_point, expected.bytes.data());
  const float* const values = Upload(x, count);
  const PerChannel steps = Upload(step, channels);
  Expect("quantize", expected, [&](void* out) {
    return OctetCudaQuantize(queue_, count, channels, values, steps, zero_point,
                             static_cast<uint8_t*>(out));
  });
}

void Comparison::Dequantize(int64_t count, int64_t channels, const Operand& x, PerChannel step) {
  Result expected(Type::kFloat, count);
  reference::Dequantize(count, channels, x, step, reinterpret_cast<float*>(expected.bytes.data()));
  const Operand codes = Upload(x, count);
  const PerChannel steps = Upload(step, channels);
  Expect("dequantize", expected, [&](void* out) {
    return OctetCudaDequantize(queue_, count, channels, codes, steps, static_cast<float*>(out));
  });
}

void Comparison::Lookup(int64_t count, const uint8_t* x, const uint8_t* table) {
  Result expected(Type::kUint8, count);
  reference::Lookup(count, x, table, expected.bytes.data());
  const uint8_t *const codes = Upload(x, count), *const entries = Upload(table, 256);
  Expect("lookup", expected, [&](void* out) {
    return OctetCudaLookup(queue_, count, codes, entries, static_cast<uint8_t*>(out));
  });
}

void Comparison::DynamicMatMul(const FloatRows& x, const FilterShape& shape, const int8_t* weights,
                               const Epilogue& epilogue) {
  const int64_t count = x.rows * shape.outputs;
  Result expected(epilogue.type, count);
  reference::DynamicMatMul(x, shape, weights, epilogue, expected.bytes.data());
  const FloatRows rows{Upload(x.data, x.rows * shape.inputs), x.rows, Upload(x.scale, shape.inputs),
                       Upload(x.bias, shape.inputs)};
  const Epilogue e = Upload(epilogue, shape.outputs, count);
  const auto run = [&](Method method, const PackedFilter& filter, void* out) {
    return OctetCudaDynamicMatMul(queue_, method, rows, filter, e, out);
  };
  ExpectOfEachMethod(shape.bits == 4 ? "4-bit " : "dynamic ", expected, shape, weights, run);
}

void Comparison::Normalize(const Normalization& norm, const float* x) {
  const int64_t count = norm.rows * norm.channels;
  Result expected(Type::kFloat, count);
  reference::Normalize(norm, x, reinterpret_cast<float*>(expected.bytes.data()));
  Normalization n = norm;
  n.scale = Upload(norm.scale, norm.channels);
  n.bias = Upload(norm.bias, norm.channels);
  const float* const values = Upload(x, count);
  Expect("layer norm", expected, [&](void* out) {
    return OctetCudaNormalize(queue_, n, values, static_cast<float*>(out));
  });
}

void Comparison::Rotate(const Rotation& r, const float* x, const float* cosines,
                        const float* sines) {
  const int64_t count = r.rows * r.channels, table = r.TableAt(r.rows - 1) + r.size;
  Result expected(Type::kFloat, count);
  reference::Rotate(r, x, cosines, sines, reinterpret_cast<float*>(expected.bytes.data()));
  const float* const in[] = {Upload(x, count), Upload(cosines, table), Upload(sines, table)};
  Expect("rotary", expected, [&](void* out) {
    return OctetCudaRotate(queue_, r, in[0], in[1], in[2], static_cast<float*>(out));
  });
}

void Comparison::MultiplyFloats(int64_t count, const float* x, const float* y) {
  Result expected(Type::kFloat, count);
  reference::MultiplyFloats(count, x, y, reinterpret_cast<float*>(expected.bytes.data()));
  const float* const in[] = {Upload(x, count), Upload(y, count)};
  Expect("float product", expected, [&](void* out) {
    return OctetCudaMultiplyFloats(queue_, count, in[0], in[1], static_cast<float*>(out));
  });
}

void Comparison::Attend(const Attention& attention) {
  Result expected(Type::kFloat, Count(attention));
  reference::Attend(attention, reinterpret_cast<float*>(expected.bytes.data()));
  Attention a = attention;
  a.query.data = Upload(a.query.data, QuerySpan(a));
  a.key.data = Upload(a.key.data, Span(a, a.key));
  a.value.data = Upload(a.value.data, Span(a, a.value));
  a.past.keys = Upload(a.past.keys, PastSpan(a));
  a.past.values = Upload(a.past.values, PastSpan(a));
  a.gate = Upload(a.gate, BiasSpan(a));
  a.bias = Upload(a.bias, BiasSpan(a));
  Expect(a.quantized   ? "quantized attention"
         : a.past.keys ? "cached attention"
                       : "attention",
         expected, [&](void* out) { return OctetCudaAttend(queue_, a, static_cast<float*>(out)); });
}

void Comparison::Recur(const Recurrence& recurrence, const RecurrentInputs& inputs,
                       const int8_t* weights) {
  Result expected(Type::kFloat, recurrence.count());
  reference::Recur(recurrence, inputs, weights, reinterpret_cast<float*>(expected.bytes.data()));
  Recurrence r = recurrence;
  const int64_t width = r.shape().outputs;
  r.scale = Upload(r.scale, width);
  r.bias = Upload(r.bias, width);
  const RecurrentInputs in{Upload(inputs.x, r.steps * r.x_batch * width),
                           Upload(inputs.mask, r.steps * r.mask_batch),
                           {Upload(inputs.state[0], r.state_batch[0] * r.units),
                            Upload(inputs.state[1], r.state_batch[1] * r.units)}};
  const auto run = [&](Method method, const PackedFilter& filter, void* out) {
    return OctetCudaRecur(queue_, method, r, in, filter, static_cast<float*>(out));
  };
  ExpectOfEachMethod("recurrent ", expected, r.shape(), weights, run);
}

void Comparison::ReluX(const ReluXPlan& plan, int64_t count, const void* x) {
  Result expected(plan.out_type, count);
  octet::ReluX(plan, x, expected.bytes.data(), 0, count);
  const void* const codes = Upload(x, count, CodeBytes(plan.in_type));
  Expect("relu x", expected,
         [&](void* out) { return OctetCudaReluX(queue_, plan, count, codes, out); });
}

void Comparison::AffineConvRelu(const AffineConv& conv, const void* x, const void* w) {
  Result expected(conv.out_type, OutputPixels(conv.window) * conv.shape.outputs);
  const std::vector<Range> ranges =
      PlainAffineConvRelu(OneThread(), conv, x, w, expected.bytes.data());
  const void* const codes = Upload(x, Inputs(conv.window), CodeBytes(conv.input.type));
  const void* const weights = Upload(w, Count(conv.shape), CodeBytes(conv.filter.front().type));
  Expect(FitsCore(conv) ? "affine int8" : "affine float64", expected, [&](void* out) -> Status {
    std::vector<Range> actual(ranges.size());
    OCTET_TRY(OctetCudaAffineConvRelu(queue_, conv, codes, weights, out, actual.data()));
    if (!std::memcmp(actual.data(), ranges.data(), ranges.size() * sizeof(Range))) return {};
    return {Status::kFailed, "the ranges differ from the CPU's"};
  });
}

void Comparison::Permute(const std::vector<int>& sources, int row_bytes, const uint8_t* x) {
  Result expected(Type::kUint8, sources.size() * row_bytes);
  for (size_t row = 0; row < sources.size(); ++row) {
    std::memcpy(&expected.bytes[row * row_bytes], x + sources[row] * row_bytes, row_bytes);
  }
  const uint8_t* const rows = Upload(x, expected.bytes.size());
  Expect("permute", expected, [&](void* out) {
    return OctetCudaPermute(queue_, sources.size(), sources.data(), row_bytes, rows, out);
  });
}

}  // namespace octet::cuda
