// Plain descriptions of an op's work, shared by the reference, the CPU kernels and the CUDA
// kernels. docs/internals/arithmetic.md says what they compute.
#ifndef TF_OPS_CORE_BASE_TYPES_H_
#define TF_OPS_CORE_BASE_TYPES_H_

#include <cstdint>
#include <limits>

namespace octet {

// Callers keep each side, channel count, stride, dilation and padding within kMaxExtent, so that
// products of two fit int64, and the inputs of one output within kMaxTerms, so that 255 times
// their count fits int32.
constexpr int64_t kMaxExtent = int64_t{1} << 24;
constexpr int64_t kMaxTerms = int64_t{1} << 23;
constexpr int kMaxRank = 8;

enum class Type { kUint8, kFloat, kInt32 };

enum class Activation {
  kNone,
  kLeakyRelu,
  kHardSwish,
  kHardSigmoid,
  kSigmoid,
  kSwish,
  kTanh,
  kGelu,
  kGeluTanh,
  kSwishFast,
  kGeluFast,
  kPrelu,
};

// A window sliding along one image axis. Output i reads the inputs
// i * stride - padding + k * dilation for k in [0, kernel); those outside [0, input) are padding.
struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
};

// A window over a batch of NHWC images with `channels` input channels.
struct Window {
  int64_t batch = 1;
  Axis y, x;
  int64_t channels = 1;
};

// Weights stored as [height, width, inputs, outputs]; `inputs` counts the channels of one group.
// A depthwise filter has one input and a group per input channel. A matrix is a 1 x 1 filter.
struct FilterShape {
  int64_t height = 1;
  int64_t width = 1;
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t groups = 1;
  int bits = 8;  // With 4, a matrix is stored as in base/blocks.h.
};

inline bool operator==(const FilterShape& a, const FilterShape& b) {
  return a.height == b.height && a.width == b.width && a.inputs == b.inputs &&
         a.outputs == b.outputs && a.groups == b.groups && a.bits == b.bits;
}

// An array of codes or floats. A float array ignores the zero point.
struct Operand {
  const void* data = nullptr;
  Type type = Type::kUint8;
  int zero_point = 0;
};

// One float per channel, or with stride 0 a single one for all.
struct PerChannel {
  const float* data = nullptr;
  int stride = 1;
};

// What turns an op's sums into its output. An absent bias is 0. Output type kInt32 stores the sums
// of a convolution as they are and ignores the other fields.
struct Epilogue {
  PerChannel scale, bias, residual_scale, activation_scale;
  Operand residual;  // absent when `data` is null
  Activation activation = Activation::kNone;
  float alpha = 0;
  float min = -std::numeric_limits<float>::infinity();
  float max = std::numeric_limits<float>::infinity();
  Type type = Type::kUint8;
  int zero_point = 0;
};

// How two operands map onto an output of shape `dims`, whose last axis holds the channels.
// Strides count elements and are 0 along a broadcast axis. `rank` is at least 1.
struct Broadcast {
  int rank = 1;
  int64_t dims[kMaxRank] = {};
  int64_t x_strides[kMaxRank] = {};
  int64_t y_strides[kMaxRank] = {};
};

// Each sample's channels form `groups` equal runs, and each run is normalized over all its pixels.
struct GroupNorm {
  int64_t batch = 1, pixels = 1, channels = 1, groups = 1;
  PerChannel step;
  float epsilon = 1;  // above 0
};

// How a bilinear resize maps one image axis. Neither side is empty.
struct Stretch {
  int64_t input = 1, output = 1;
  bool align_corners = false, half_pixel_centers = false;
};

struct Resize {
  int64_t batch = 1;
  Stretch y, x;
  int64_t channels = 1;
};

// A matrix of floats whose rows are quantized one by one, as x * scale + bias.
struct FloatRows {
  const float* data = nullptr;
  int64_t rows = 0;
  PerChannel scale, bias;
};

// Attention's queries, keys or values. A token's heads lie side by side, `size` floats each.
struct Tokens {
  const float* data = nullptr;
  int64_t size = 1;
  int64_t batch_stride = 0, token_stride = 0;
};

// The keys and values of `count` earlier tokens, each laid out as [batch][head][capacity][size].
struct Past {
  const float *keys = nullptr, *values = nullptr;
  int64_t count = 0, capacity = 0, batch_stride = 0;
};

// The output is [batch, queries, heads * value.size]. Queries and keys have the same `size`.
struct Attention {
  int64_t key_heads() const { return heads / group_size; }

  int64_t batch = 1, heads = 1, queries = 1, keys = 1;
  Tokens query, key, value;
  float scale = 1;
  const float* bias = nullptr;   // absent when null
  int64_t bias_strides[4] = {};  // for batch, head, query and key; 0 along a broadcast axis
  // Absent when null, and else laid out as the bias. Where it is 0, a score is the bias alone.
  const float* gate = nullptr;
  // Both products are of 8-bit codes, with scales found at run time.
  bool quantized = false;
  int64_t group_size = 1;  // This many neighbouring heads share their keys and values.
  Past past = {};          // `keys` counts these too, and they come first. Never quantized.
};

// In quantized attention, each run of this many keys has its own scale for a query's weights.
constexpr int kKeyBlock = 64;
// Up to this size, its sums are exact even in float32.
constexpr int64_t kMaxQuantizedKeySize = 1024;

enum class CellKind { kLstm, kGru };

// A recurrent layer over a time-major sequence whose input has been multiplied already. The output
// is [steps + states(), batch, units]: `h` after each step, and then the final states.
struct Recurrence {
  int64_t gates() const { return cell == CellKind::kLstm ? 4 : 3; }
  int64_t states() const { return cell == CellKind::kLstm ? 2 : 1; }
  FilterShape shape() const { return {1, 1, units, gates() * units}; }
  int64_t count() const { return (steps + states()) * batch * units; }

  CellKind cell = CellKind::kLstm;
  int64_t steps = 0, batch = 1, units = 1;
  PerChannel scale, bias;  // of the product of `h`
  // Each operand's own batch size: `batch`, or 1 to broadcast.
  int64_t x_batch = 1, mask_batch = 1, state_batch[2] = {1, 1};
};

struct RecurrentInputs {
  const float* x;         // [steps, batch, gates * units]
  const uint8_t* mask;    // [steps, batch], or null. Where it is 0, the states stay as they are.
  const float* state[2];  // `h` and `c`, [batch, units]
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_TYPES_H_
