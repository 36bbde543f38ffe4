// What each model op computes for given shapes and parameters. The data that change from call to
// call are apart from this, as `Operands`, so that an operation can be prepared once.
#ifndef TF_OPS_CORE_BASE_OPERATION_H_
#define TF_OPS_CORE_BASE_OPERATION_H_

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "tf_ops/core/base/types.h"

namespace octet {

constexpr int kMaxOperands = 8;

// A scale and a bias that change nothing.
inline constexpr float kUnscaled[] = {1, 0};

// Where an operation finds its inputs in Operands::in. Each says which it has besides kX.
enum OperandIndex { kX, kResidual, kY };
enum AttentionOperand { kBias = 1, kKey, kValue, kGate, kCache, kLength };
enum RotationOperand { kCosines = 1, kSines };
enum RecurrentOperand { kMask = 1, kFirstState };

// An absent input is null.
struct Operands {
  std::array<const void*, kMaxOperands> in = {};
  void* out = nullptr;

  template <class T>
  const T* get(int index) const {
    return static_cast<const T*>(in[index]);
  }
};

// The base of the operations that end in the epilogue, whose `residual.data` is unused here.
struct EpilogueOp {
  Operand X(const Operands& operands) const { return {operands.in[kX], Type::kUint8, zero_point}; }
  Epilogue EpilogueOf(const Operands& operands) const {
    Epilogue bound = epilogue;
    bound.residual.data = operands.in[kResidual];
    return bound;
  }

  int zero_point = 0;  // of kX
  Epilogue epilogue;
  bool has_residual = false;
};

class Filter;
struct ConvMethod;

// A convolution or a matrix product. A padded cell counts as the zero point.
struct ConvOp : EpilogueOp {
  struct RowScaling {
    PerChannel scale, bias;
  };

  // Of a dynamic product.
  FloatRows Rows(const Operands& operands) const {
    return {operands.get<float>(kX), window.x.input, dynamic->scale, dynamic->bias};
  }

  Window window;
  FilterShape shape;
  // With this, kX is a matrix of floats whose rows are quantized one by one.
  std::optional<RowScaling> dynamic;
  // On the CPU: the weights, and the method, or null for the cheapest.
  const Filter* filter = nullptr;
  const ConvMethod* method = nullptr;
  bool weights_stay_cached = false;  // since it runs many times in a row
};

// Pooling windows have no dilation.
struct MaxPoolOp {
  Window window;
  int padding_code = 0;
};

// A window with no cell to count averages to zero.
struct AveragePoolOp : EpilogueOp {
  Window window;
  bool count_padding = false;
};

struct GroupNormOp : EpilogueOp {
  GroupNorm norm;
};

struct ResizeOp : EpilogueOp {
  Resize resize;
};

// The second operand of `shape` is kResidual, if there is one. Floats that hold NaN have no codes.
struct AddOp : EpilogueOp {
  Operand X(const Operands& operands) const { return {operands.in[kX], x_type, zero_point}; }

  Broadcast shape;
  Type x_type = Type::kUint8;
};

// The second operand of `shape` is kY. A residual has the output's shape.
struct MultiplyOp : EpilogueOp {
  Operand Y(const Operands& operands) const { return {operands.in[kY], y_type, y_zero_point}; }

  Broadcast shape;
  Type y_type = Type::kUint8;
  int y_zero_point = 0;
};

// `count` is a multiple of `channels`. Steps and their inverses are normal floats.
struct CastOp {
  int64_t count = 0, channels = 1;
  PerChannel step;
  int zero_point = 0;
};
struct QuantizeOp : CastOp {};
struct DequantizeOp : CastOp {};

// Each element is a row.
struct LookupOp {
  static constexpr int64_t channels = 1;
  int64_t rows = 0;
  const uint8_t* table = nullptr;
};

// Normalizes each row. Without `centre`, the mean counts as 0.
struct Normalization {
  int64_t rows = 0, channels = 1;
  PerChannel scale, bias;
  float epsilon = 0;
  bool centre = true;
};

// Rotary positions. The first `rotated` channels of a token are heads of `size`. In each, channel d
// turns with channel d + size / 2. The two tables have `size` floats for a token.
struct Rotation {
  int64_t TableAt(int64_t row) const {
    return row / tokens * batch_stride + row % tokens * token_stride;
  }

  int64_t rows = 0, channels = 2, rotated = 2, size = 2, tokens = 1;
  int64_t batch_stride = 0, token_stride = 0;  // of the tables
};

// kX times kY, both floats of one shape. Each element is a row.
struct FloatProductOp {
  static constexpr int64_t channels = 1;
  int64_t rows = 0;
};

// The operations whose output is `rows` rows of `channels` values, each made from the same row of
// the operands. Drivers, chains and families treat them all alike, so one needs only its reference
// in reference/reference.cc and its micro-kernel in simd/rows.h.
using RowOp = std::variant<LookupOp, Normalization, Rotation, FloatProductOp>;

// Reads kX as the queries, and kKey, kValue, kBias and kGate, in place of the pointers in
// `attention`. A bias's stride for keys is 0 or 1. With a kCache, the int32 at kLength counts the
// earlier tokens, and `attention.keys` only the new ones.
struct AttentionOp {
  Attention Of(const Operands& operands) const {
    const auto from = [&](int index, int64_t start) {
      return operands.in[index] ? operands.get<float>(index) + start : nullptr;
    };
    Attention bound = attention;
    bound.query.data = from(kX, query_start);
    bound.key.data = from(kKey, key_start);
    bound.value.data = from(kValue, value_start);
    bound.bias = from(kBias, 0);
    bound.gate = from(kGate, 0);
    if (!operands.in[kCache]) return bound;
    Past& past = bound.past;
    past.keys = from(kCache, cache_start);
    past.values = past.keys + bound.key_heads() * past.capacity * bound.key.size;
    past.count = *operands.get<int32_t>(kLength);
    bound.keys += past.count;
    return bound;
  }

  // Whether the cache has room for the earlier tokens and the new ones.
  bool Fits(const Operands& operands) const {
    if (!operands.in[kLength]) return true;
    const int64_t count = *operands.get<int32_t>(kLength);
    return count >= 0 && count + attention.keys <= attention.past.capacity;
  }

  Attention attention;
  int64_t query_start = 0, key_start = 0, value_start = 0;  // the first head's channel
  int64_t cache_start = 0;                                  // of the keys, which the values follow
};

struct RecurrentOp {
  RecurrentInputs Inputs(const Operands& o) const {
    return {o.get<float>(kX),
            o.get<uint8_t>(kMask),
            {o.get<float>(kFirstState), o.get<float>(kFirstState + 1)}};
  }

  Recurrence recurrence;
  // As in ConvOp, for the product of `h`.
  const Filter* filter = nullptr;
  const ConvMethod* method = nullptr;
};

// What follows the product of a recurrent layer's `h`.
inline Epilogue EpilogueOf(const Recurrence& r) {
  Epilogue epilogue;
  epilogue.scale = r.scale;
  epilogue.bias = r.bias;
  epilogue.type = Type::kFloat;
  return epilogue;
}

// Each of the output's rows is one row of each input, side by side.
struct ConcatOp {
  int64_t rows = 0;
  std::vector<int64_t> row_bytes;
};

// An axis of an output, and how far apart its elements lie in the input.
struct Stride {
  int64_t size, step;
};

// Each of the output's rows is the same row of the input, read along `axes`.
struct TransposeOp {
  int64_t RowBytes() const {
    int64_t bytes = 1;
    for (const Stride& axis : axes) bytes *= axis.size;
    return bytes;
  }

  int64_t rows = 0;
  std::vector<Stride> axes;
};

using Operation =
    std::variant<ConvOp, MaxPoolOp, AveragePoolOp, GroupNormOp, ResizeOp, AddOp, MultiplyOp,
                 QuantizeOp, DequantizeOp, RowOp, AttentionOp, RecurrentOp, ConcatOp, TransposeOp>;

// Joins lambdas for std::visit.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_OPERATION_H_
