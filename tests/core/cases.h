// Seeded cases for the core's functions, aimed at the edges of vectors, tiles and number ranges.
#ifndef TESTS_CORE_CASES_H_
#define TESTS_CORE_CASES_H_

#include <cfloat>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tests/core/guarded.h"
#include "tf_ops/core/base/blocks.h"
#include "tf_ops/core/base/operation.h"
#include "tf_ops/core/base/window.h"

namespace octet::test {

// Makes one case's inputs, and owns them.
class Case {
 public:
  explicit Case(uint32_t seed) : random_(seed) {}

  int64_t Int(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }
  bool Chance(int percent) { return Int(0, 99) < percent; }
  int64_t OneOf(std::initializer_list<int64_t> values) {
    return values.begin()[Int(0, values.size() - 1)];
  }
  float Real(float low, float high) { return low + (high - low) * (random_() >> 8) * 0x1p-24f; }
  int ZeroPoint() { return OneOf({0, 0, 128, 255, Int(1, 254)}); }
  int64_t Channels() {
    return Chance(50) ? Int(1, 40)
                      : OneOf({8, 16, 32, 48, 64, 80, 128, 144}) + OneOf({0, 0, -1, 1});
  }

  // Bytes that are random, or only the two extremes, or only one of them.
  uint8_t* Bytes(int64_t count, uint8_t low = 0, uint8_t high = 255) {
    uint8_t* const bytes = Keep(count);
    const int64_t kind = Int(0, 9);
    for (int64_t i = 0; i < count; ++i) {
      bytes[i] = kind > 2 ? random_() : kind == 0 || (kind == 2 && random_() % 2) ? high : low;
    }
    return bytes;
  }

  // Half the time they are mostly small, as trained ones are.
  int8_t* Weights(const FilterShape& s) {
    const int64_t count = s.height * s.width * s.inputs * s.outputs;
    auto* const weights = reinterpret_cast<int8_t*>(Bytes(count, 128, 127));
    const int divisor = OneOf({1, 1, 1, 2, 3, 8});
    for (int64_t i = 0; i < count; ++i) weights[i] /= Chance(3) ? 1 : divisor;
    return weights;
  }

  int8_t* Blocks(const FilterShape& s) {
    auto* const data = reinterpret_cast<int8_t*>(Bytes(StoredBytes(s)));
    for (int8_t* block = data; block < data + StoredBytes(s); block += kBlockBytes) {
      const int highest = INT8_MAX - 15 * (block[kMultiplierAt] = OneOf({0, 17, Int(1, 16)}));
      block[kOffsetAt] = OneOf({INT8_MIN, highest, Int(INT8_MIN, highest)});
    }
    return data;
  }

  float* Floats(int64_t count, float low, float high) {
    auto* const values = reinterpret_cast<float*>(Keep(4 * count));
    for (int64_t i = 0; i < count; ++i) values[i] = Real(low, high);
    return values;
  }

  PerChannel Parameter(int64_t channels, float low, float high) {
    const int stride = Chance(80);
    return {Floats(stride ? channels : 1, low, high), stride};
  }

  // Often most of them lie near their zero point, as real ones do.
  Operand Codes(int64_t count) {
    uint8_t* const codes = Bytes(count);
    const int zero_point = ZeroPoint(), divisor = OneOf({1, 1, 1, 2, 3, 6});
    for (int64_t i = 0; divisor > 1 && i < count; ++i) {
      if (Chance(97)) codes[i] = zero_point + (codes[i] - zero_point) / divisor;
    }
    return {codes, Type::kUint8, zero_point};
  }
  Operand CodesOrFloats(int64_t count) {
    return Chance(70) ? Codes(count) : Operand{Floats(count, -200, 200), Type::kFloat};
  }

  // For values of `t` of about `magnitude`, and a residual of `count` elements if any.
  Epilogue MakeEpilogue(int64_t channels, int64_t count, float magnitude) {
    Epilogue e;
    e.activation = Chance(60)
                       ? Activation::kNone
                       : static_cast<Activation>(Int(1, static_cast<int>(Activation::kPrelu)));
    e.alpha = Real(-0.5, 0.5);
    const float range = e.activation == Activation::kNone ? 100 : 6;
    e.scale = Parameter(channels, -range / magnitude, range / magnitude);
    e.bias = Parameter(channels, -range, range);
    if (Chance(10)) {  // every other value is a tie for the rounding
      e.scale = {Floats(1, 0.5, 0.5), 0};
      e.bias = {Floats(1, 1, 1), 0};
    } else if (Chance(5)) {  // subnormals, or overflow to infinity
      e.scale = Chance(50) ? Parameter(channels, 0, 1e-40f) : Parameter(channels, 1e37f, 1e38f);
      e.bias = {Floats(1, 0, 0), 0};
    }
    e.residual_scale = Parameter(channels, -range / 200, range / 200);
    e.activation_scale = Parameter(channels, 10, 100);
    if (Chance(40)) e.residual = CodesOrFloats(count);
    if (Chance(40)) e.min = Chance(50) ? 0 : Real(-300, 20);
    if (Chance(30)) e.max = Real(20, 300);
    e.type = Chance(60) ? Type::kUint8 : Type::kFloat;
    e.zero_point = ZeroPoint();
    return e;
  }

  Axis MakeAxis(int64_t kernel, int64_t stride, int64_t dilation, int64_t longest) {
    const AxisRule rule{stride, dilation, Chance(50), OneOf({0, 0, 1, 4}), OneOf({0, 0, 1, 4})};
    for (int64_t input = Int(0, longest);; ++input) {
      const auto axis = Slide(rule, input, kernel);
      if (axis && axis->output > 0) return *axis;
    }
  }

  Window MakeWindow(int64_t channels, bool dilated) {
    const auto axis = [&](int64_t longest) {
      return MakeAxis(OneOf({1, 2, 3, 3, 5, 7}), OneOf({1, 1, 2, 2, 3, 9}),
                      dilated ? OneOf({1, 1, 1, 2, 3}) : 1, longest);
    };
    return {Int(1, 2), axis(Chance(20) ? 32 : 8), axis(Chance(20) ? 62 : 10), channels};
  }

  // Gives the operands' element counts too.
  Broadcast MakeBroadcast(int64_t* x_count, int64_t* y_count, int64_t* count) {
    Broadcast shape;
    shape.rank = Int(1, 4);
    *x_count = *y_count = *count = 1;
    for (int axis = shape.rank - 1; axis >= 0; --axis) {
      const bool last = axis == shape.rank - 1;
      shape.dims[axis] = !last ? Int(1, *count > 2000 ? 2 : 12) : Chance(5) ? 9001 : Channels();
      const int64_t kind = Int(0, 5);
      if (kind != 0) shape.x_strides[axis] = std::exchange(*x_count, *x_count * shape.dims[axis]);
      if (kind != 1) shape.y_strides[axis] = std::exchange(*y_count, *y_count * shape.dims[axis]);
      *count *= shape.dims[axis];
    }
    return shape;
  }

 private:
  uint8_t* Keep(int64_t bytes) { return buffers_.emplace_back(bytes).data(); }

  std::mt19937 random_;
  std::vector<Guarded> buffers_;
};

struct ConvCase : Case {
  explicit ConvCase(uint32_t seed) : Case(seed) {
    const int64_t kind = seed % 6;
    if (kind == 0) {  // depthwise
      shape.groups = Channels();
      shape.outputs = shape.groups * OneOf({1, 1, 1, 1, 2, 3});
    } else if (kind == 1) {
      shape.groups = OneOf({2, 3, 4, 8});
      shape.inputs = Chance(30) ? OneOf({16, 16, 19, 24, 32, 64}) : Int(1, 9);
      shape.outputs = shape.groups * (shape.groups < 4 && Chance(20) ? Int(60, 140) : Int(1, 18));
    } else {
      shape.inputs = kind == 2 ? Int(1, 6) : kind == 5 && Chance(20) ? Int(500, 1100) : Channels();
      shape.outputs = kind == 2 ? Int(1, 40) : Channels();
    }
    const int64_t channels = shape.inputs * shape.groups;
    if (kind == 0 && Chance(40)) {  // the commonest depthwise form
      window = {Int(1, 2), MakeAxis(3, Int(1, 2), OneOf({1, 1, 2}), 20),
                MakeAxis(3, Int(1, 2), 1, Chance(30) ? 70 : 16), channels};
    } else if (kind < 3) {
      window = MakeWindow(channels, true);
    } else if (kind == 3) {  // what Winograd handles
      window = {Int(1, 2), MakeAxis(3, 1, 1, 9), MakeAxis(3, 1, 1, channels < 20 ? 40 : 9),
                channels};
    } else if (kind == 4) {
      window = {Int(1, 3), MakeAxis(1, Int(1, 2), 1, 6), MakeAxis(1, Int(1, 2), 1, 6), channels};
    } else {
      window = MatrixWindow(Chance(30) ? 1 : Int(2, 70), channels);
    }
    Fill();
  }

  ConvCase(uint32_t seed, const Window& given, int64_t outputs, int64_t groups = 1) : Case(seed) {
    window = given;
    shape = {1, 1, given.channels / groups, outputs, groups};
    Fill();
  }

  int64_t count() const { return OutputPixels(window) * shape.outputs; }

  // Makes the epilogue one that a kernel may apply itself.
  void WriteOwnCodes(bool has_residual) {
    epilogue.type = Type::kUint8;
    epilogue.activation = Activation::kNone;
    epilogue.residual = has_residual ? Codes(count()) : Operand{};
  }

  Window window;
  FilterShape shape;
  Operand x;
  int8_t* weights;
  Epilogue epilogue;

 private:
  void Fill() {
    shape.height = window.y.kernel;
    shape.width = window.x.kernel;
    x = Codes(window.batch * ImageBytes(window));
    weights = Weights(shape);
    epilogue = MakeEpilogue(shape.outputs, count(),
                            8000 * std::sqrt(1.0f * shape.height * shape.width * shape.inputs));
    if (Chance(20)) epilogue.type = Type::kInt32;
  }
};

// Floats with a few large channels and, now and then, rows that are zero, tiny, huge or not finite.
inline float* HardRows(Case& c, int64_t rows, int64_t channels) {
  float* const x = c.Floats(rows * channels, c.Chance(30) ? 0 : -4, 4);
  const int64_t loud = c.Int(0, channels - 1);
  for (float* row = x; row < x + rows * channels; row += channels) {
    row[loud] *= 20;
    const float factors[] = {0, 1e-41f, 1e-30f, 4e36f, -1};
    const float factor = c.Chance(10) ? factors[c.Int(0, 4)] : 1;
    for (int64_t i = 0; i < channels; ++i) row[i] *= factor;
    if (c.Chance(2)) row[c.Int(0, channels - 1)] = c.Chance(50) ? NAN : -INFINITY;
  }
  return x;
}

struct DynamicCase : Case {
  explicit DynamicCase(uint32_t seed, int bits = 8) : Case(seed) {
    shape.bits = bits;
    shape.inputs = Chance(10) ? Int(500, 1100) : Channels();
    shape.outputs = Channels();
    x.rows = bits == 4 && Chance(50) ? Int(1, 4) : Chance(20) ? 1 : Int(2, Chance(20) ? 260 : 30);
    Fill();
  }

  DynamicCase(uint32_t seed, int64_t rows, int64_t inputs, int64_t outputs) : Case(seed) {
    shape.inputs = inputs;
    shape.outputs = outputs;
    x.rows = rows;
    Fill();
  }

  int64_t count() const { return x.rows * shape.outputs; }

  FloatRows x;
  FilterShape shape;
  int8_t* weights;
  Epilogue epilogue;

 private:
  void Fill() {
    x.data = HardRows(*this, x.rows, shape.inputs);
    x.scale = Parameter(shape.inputs, 0.5, 2);
    x.bias = Chance(50) ? Parameter(shape.inputs, -1, 9) : PerChannel{Floats(1, 0, 0), 0};
    weights = shape.bits == 4 ? Blocks(shape) : Weights(shape);
    epilogue = MakeEpilogue(shape.outputs, count(), 400 * std::sqrt(1.0f * shape.inputs));
  }
};

struct NormCase : Case {
  explicit NormCase(uint32_t seed) : Case(seed) {
    norm.channels = Chance(5) ? 9001 : Channels();
    norm.rows = Int(1, norm.channels > 1000 ? 3 : 200);
    norm.scale = Parameter(norm.channels, -2, 2);
    norm.bias = Parameter(norm.channels, -2, 2);
    norm.epsilon = Chance(10) ? 0 : Chance(50) ? 1e-12f : 1e-3f;
    norm.centre = Chance(70);
    x = HardRows(*this, norm.rows, norm.channels);
  }

  int64_t count() const { return norm.rows * norm.channels; }

  Normalization norm;
  const float* x;
};

struct RotationCase : Case {
  explicit RotationCase(uint32_t seed) : Case(seed) {
    const int64_t batch = Int(1, 3), tokens = Int(1, 40);
    const int64_t table_batch = OneOf({1, batch}), table_tokens = OneOf({1, tokens, tokens});
    r.size = 2 * (Chance(50) ? Int(1, 20) : OneOf({32, 64}));
    r.rotated = r.size * Int(1, 4);
    r.channels = r.rotated + OneOf({0, r.size, Int(1, 9)});
    r.rows = batch * (r.tokens = tokens);
    r.batch_stride = table_batch > 1 ? table_tokens * r.size : 0;
    r.token_stride = table_tokens > 1 ? r.size : 0;
    x = HardRows(*this, r.rows, r.channels);
    cosines = Floats(table_batch * table_tokens * r.size, -1, 1);
    sines = Floats(table_batch * table_tokens * r.size, -1, 1);
  }

  int64_t count() const { return r.rows * r.channels; }

  Rotation r;
  const float *x, *cosines, *sines;
};

struct GroupNormCase : Case {
  explicit GroupNormCase(uint32_t seed) : Case(seed) {
    norm.groups = Chance(30) ? Channels() : OneOf({1, 2, 3, 8, 32});
    norm.channels = norm.groups * (norm.groups > 32 ? Int(1, 2) : Int(1, 12));
    norm.batch = Int(1, 3);
    // The longest overflow a sum of squares in int32.
    norm.pixels = norm.channels < 8 && Chance(30) ? 34000 : Int(1, Chance(20) ? 300 : 20);
    norm.step =
        Chance(10) ? Parameter(norm.channels, 1e30f, 8e37f) : Parameter(norm.channels, 0.01f, 0.1f);
    norm.epsilon = Chance(20) ? FLT_MIN : 1e-3f;
    x = Codes(count());
    epilogue = MakeEpilogue(norm.channels, count(), 2);
  }

  int64_t count() const { return norm.batch * norm.pixels * norm.channels; }

  GroupNorm norm;
  Operand x;
  Epilogue epilogue;
};

struct ResizeCase : Case {
  explicit ResizeCase(uint32_t seed) : Case(seed) {
    const auto axis = [&](int64_t longest) {
      return Stretch{Int(1, 9), Int(1, longest), seed % 3 == 1, seed % 3 == 2};
    };
    resize = {Int(1, 2), axis(9), axis(Chance(10) ? 300 : 20), Chance(5) ? 300 : Channels()};
    x = Codes(resize.batch * resize.y.input * resize.x.input * resize.channels);
    epilogue = MakeEpilogue(resize.channels, count(), 100);
  }

  int64_t count() const {
    return resize.batch * resize.y.output * resize.x.output * resize.channels;
  }

  Resize resize;
  Operand x;
  Epilogue epilogue;
};

struct AttentionCase : Case {
  enum Kind { kPlain, kQuantized, kCached };

  AttentionCase(uint32_t seed, Kind kind) : Case(seed) {
    a.quantized = kind == kQuantized;
    const auto length = [&] { return Chance(70) ? Int(1, 20) : OneOf({24, 48, 64}) + Int(-1, 1); };
    const auto size = [&] { return Chance(60) ? Int(1, 20) : OneOf({32, 48, 64, 65}); };
    a.batch = Int(1, 2);
    a.queries = Chance(kind == kCached ? 60 : 10) ? Int(1, 2) : length();
    a.group_size = a.queries <= 2 ? Int(1, 6) : OneOf({1, 1, 2});
    a.heads = a.group_size * Int(1, 2 + (a.group_size == 1));
    a.keys = kind == kCached ? a.queries : Chance(2) ? 0 : length();
    if (a.quantized && Chance(30)) a.keys += kKeyBlock * Int(1, 2);
    a.query = MakeTokens(a.queries, a.heads, size());
    a.key = MakeTokens(a.keys, a.key_heads(), a.query.size);
    a.value = MakeTokens(a.keys, a.key_heads(), kind == kCached ? a.key.size : size());
    if (kind == kCached) MakePast(Chance(10) ? 0 : length());
    a.scale = Chance(10) ? 30 : Real(-1, 1);
    if (Chance(25)) return;
    const int64_t sizes[] = {a.batch, a.heads, a.queries, std::max(a.keys, a.past.capacity)};
    for (int axis = 3; axis >= 0; --axis) {
      if (Chance(axis == 3 ? 85 : 50)) {
        a.bias_strides[axis] = std::exchange(bias_count, bias_count * sizes[axis]);
      }
    }
    float* const bias = Floats(bias_count, -3, 3);
    const float masks[] = {-INFINITY, -INFINITY, -1e9f, -FLT_MAX};
    const float mask = masks[Int(0, 3)];
    const int percent = OneOf({0, 30, 90});
    for (int64_t i = 0; i < bias_count; ++i) bias[i] = Chance(percent) ? mask : bias[i];
    if (bias_count && Chance(5)) bias[Int(0, bias_count - 1)] = Chance(50) ? NAN : INFINITY;
    a.bias = bias;
    if (Chance(60)) return;
    float* const gate = Floats(bias_count, -1, 1);
    for (int64_t i = 0; i < bias_count; ++i) gate[i] *= Chance(50);
    a.gate = gate;
  }

  int64_t count() const { return a.batch * a.queries * a.heads * a.value.size; }

  Attention a;
  int64_t bias_count = 1;
  int32_t length = 0;

 private:
  void MakePast(int64_t count) {
    a.keys += length = a.past.count = count;
    a.past.capacity = a.keys + OneOf({0, 0, 1, 20});
    const int64_t half = a.key_heads() * a.past.capacity * a.key.size, batch = OneOf({1, a.batch});
    float* const cache = Floats(batch * 2 * half, -2, 2);
    for (int64_t i = 0; i < batch * 2 * half; ++i) {
      if (i / a.key.size % a.past.capacity >= count) cache[i] = NAN;  // Nothing may read it.
    }
    a.past.keys = cache;
    a.past.values = cache + half;
    a.past.batch_stride = batch > 1 ? 2 * half : 0;
  }

  // The last head ends its buffer.
  Tokens MakeTokens(int64_t count, int64_t heads, int64_t size) {
    const int64_t start = count ? OneOf({0, 0, 1, 32}) : 0, stride = start + heads * size;
    const int64_t batch = Chance(10) ? 1 : a.batch;
    const int64_t floats = batch * count * stride;
    float* const data = Floats(floats, -2, 2);
    if (a.quantized && floats && Chance(20)) {
      const float odd[] = {0, 1e-30f, 1e30f, 50, INFINITY, NAN};
      const float factor = odd[Int(0, 5)];
      const int64_t first = Int(0, floats - 1), end = std::min(floats, first + OneOf({1, 200}));
      for (int64_t i = first; i < end; ++i) data[i] *= factor;
    }
    return {data + start, size, batch > 1 ? count * stride : 0, stride};
  }
};

struct RecurrentCase : Case {
  explicit RecurrentCase(uint32_t seed) : Case(seed) {
    r.cell = seed % 2 ? CellKind::kGru : CellKind::kLstm;
    r.steps = Int(0, 4);
    r.batch = Chance(10) ? Int(25, 80) : Int(1, 7);
    r.units = r.batch > 7 ? Int(1, 9) : Chance(70) ? Int(1, 33) : OneOf({48, 64, 65});
    if (seed % 25 == 3) r.batch = 1, r.units = Int(296, 330);  // The threads share each step.
    for (int64_t* size : {&r.x_batch, &r.mask_batch, r.state_batch, r.state_batch + 1}) {
      *size = Chance(20) ? 1 : r.batch;
    }
    const int64_t width = r.shape().outputs, count = r.steps * r.x_batch * width;
    r.scale = Parameter(width, -0.01f, 0.01f);
    r.bias = Parameter(width, -1, 1);
    weights = Weights(r.shape());
    float* const x = Floats(count, -3, 3);
    if (count && Chance(20)) x[Int(0, count - 1)] = Chance(50) ? NAN : -INFINITY;
    operands.in[kX] = x;
    uint8_t* const mask = Bytes(r.steps * r.mask_batch);
    for (int64_t i = 0; i < r.steps * r.mask_batch; ++i) mask[i] *= Chance(70);
    if (Chance(50)) operands.in[kMask] = mask;
    for (int s = 0; s < r.states(); ++s) {
      const float largest = OneOf({0, 1, 1, 20});
      operands.in[kFirstState + s] = Floats(r.state_batch[s] * r.units, -largest, largest);
    }
  }

  Recurrence r;
  const int8_t* weights;
  Operands operands;
};

inline EpilogueOp OpOf(const Operand& x, const Epilogue& e) {
  return {x.zero_point, e, e.residual.data != nullptr};
}

inline ConvOp OpOf(const ConvCase& c) { return {OpOf(c.x, c.epilogue), c.window, c.shape, {}}; }
inline ConvOp OpOf(const DynamicCase& c) {
  return {OpOf({}, c.epilogue), MatrixWindow(c.x.rows, c.shape.inputs), c.shape,
          ConvOp::RowScaling{c.x.scale, c.x.bias}};
}

template <class ProductCase>
Operands OperandsOf(const ProductCase& c) {
  return {{c.x.data, c.epilogue.residual.data}};
}
inline Operands OperandsOf(const AttentionCase& c) {
  return {{c.a.query.data, c.a.bias, c.a.key.data, c.a.value.data, c.a.gate, c.a.past.keys,
           c.a.past.keys ? &c.length : nullptr}};
}
inline AttentionOp OpOf(const AttentionCase& c) {
  AttentionOp op{c.a};
  op.attention.keys -= std::exchange(op.attention.past.count, 0);
  return op;
}

// Describes the first difference, or gives "". NaNs are equal whatever their payload.
inline std::string Difference(Type type, const Guarded& expected, const Guarded& actual) {
  const int64_t size = SizeOf(type);
  for (int64_t i = 0; i < expected.size() / size; ++i) {
    if (!std::memcmp(expected.data() + i * size, actual.data() + i * size, size)) continue;
    const auto value = [&](const Guarded& b) -> double {
      if (type == Type::kFloat) return b.data<float>()[i];
      return type == Type::kUint8 ? b.data()[i] : b.data<int32_t>()[i];
    };
    if (std::isnan(value(expected)) && std::isnan(value(actual))) continue;
    return "element " + std::to_string(i) + " is " + std::to_string(value(actual)) + ", not " +
           std::to_string(value(expected));
  }
  return "";
}

}  // namespace octet::test

#endif  // TESTS_CORE_CASES_H_
