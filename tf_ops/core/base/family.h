// A kernel family: the micro-kernels of one instruction set, and the layouts that they expect.
// The drivers in conv/, rows/, attention/ and recurrent/ are the same for all families.
#ifndef TF_OPS_CORE_BASE_FAMILY_H_
#define TF_OPS_CORE_BASE_FAMILY_H_

#include <cstdint>

#include "tf_ops/core/base/image_math.h"
#include "tf_ops/core/base/operation.h"
#include "tf_ops/core/base/row_math.h"

namespace octet {

// How a micro-kernel wants its activations.
enum class Input {
  kBytes,        // the codes as they are
  kSignedBytes,  // code - 128, as int8
  kWords,        // the codes widened to int16
};

static constexpr int SizeOf(Input input) { return input == Input::kWords ? 2 : 1; }
static constexpr int OffsetOf(Input input) { return input == Input::kSignedBytes ? 128 : 0; }

// A tile of a direct convolution covers up to this many output channels: a cache line of codes.
constexpr int64_t kChunk = 64;

// The commonest epilogues, for a micro-kernel that finishes its own sums. T is the type of the
// output and of the residual.
template <class T>
struct OwnBlock {
  const float *scale, *bias, *residual_scale;  // of the block's channels, padded to whole vectors
  const T* residual;                           // null if there is none
  T* out;
  int64_t stride, channels;
};

// No activation, and values known to fit an int32, so that they can be clamped after they are
// rounded.
struct CodeBlock : OwnBlock<uint8_t> {
  uint8_t zero_point, residual_zero_point, lowest, highest;
};

// For rows that were quantized one by one, with no activation or a fast one.
struct FloatBlock : OwnBlock<float> {
  // A channel's weights add up to -(low + kHighUnit * high), for the int16 halves of its offset.
  static constexpr int kHighUnit = 128;
  const uint32_t* offsets;
  const float* activation_scale;
  const RowEncoding* encodings;
  Activation activation;
  bool clamps;
  float lowest, highest;
};

// Rows of a product that are read where they lie in an image. Row r is `count` runs of bytes, which
// start at corners[r] + runs[i]. With Gemm::tile_steps the corners rise from 0 and count in units
// of `a_stride`, and the patches between them are read too.
struct Patches {
  const int64_t *corners, *runs;
  int64_t count;
  int64_t panel_gap = 0;  // bytes of weights to pass over after each run; not with tile_steps
};

// sums[r][n] = start[n] + the sum over k of a[r][k] * panel[k][n], modulo 2^32, for one panel of
// `vectors` * lanes output channels.
struct GemmArgs {
  const uint8_t* a;
  int64_t a_stride;  // bytes
  int64_t rows;
  const uint8_t* panel;
  int64_t steps;  // the depth, in units of Gemm::step
  int vectors;
  const int32_t* start;
  int32_t* sums;
  int64_t sums_stride;  // elements
  const uint8_t* next;  // the weights to prefetch meanwhile
  int64_t next_bytes;
  uint8_t* scratch;  // with Input::kWords and int8 weights, room for the panel widened
  // These two only if Gemm::is_full. With patches, `steps` is that of one run.
  const CodeBlock* codes = nullptr;
  const Patches* patches = nullptr;
  const FloatBlock* floats = nullptr;  // likewise, and not with Gemm::tile_steps
};

// Copies the patches under `count` output pixels from `first` on to the rows of a matrix, in the
// order [kernel row][kernel column][`channels` channels from `channel` on]. A row may be overrun
// by 64 elements.
struct GatherArgs {
  const Window* window;
  const uint8_t* x;
  uint8_t zero_point;
  int64_t first, count;
  int64_t channel, channels;
  uint8_t* rows;
  int64_t row_stride;  // bytes
};

// A matrix product. Its weights are panels of [depth / step][channels of the panel][step].
struct Gemm {
  void (*multiply)(const GemmArgs&) = nullptr;
  void (*gather)(const GatherArgs&) = nullptr;
  Input input = Input::kBytes;
  int step = 0;
  int tile_rows = 0;
  int tile_vectors = 0;
  float macs_per_cycle = 0;  // roughly; only to choose between methods
  int step_bytes = step;     // of one channel's weights
  bool is_full = false;      // whether it can read patches, and finish its own sums
  int tile_steps = 0;        // if not 0, a run is multiplied in equal pieces of up to this many
};

static constexpr int64_t PiecesOf(int64_t steps, int64_t most) {
  int64_t pieces = (steps + most - 1) / most;
  while (steps % pieces) ++pieces;
  return pieces;
}

// `rows` rows of `channels` values on their way through the epilogue. Strides count elements.
struct Block {
  Operand source;  // codes, floats or int32 sums
  int64_t source_stride;
  int64_t rows;
  int64_t channel;  // the first one, for the per-channel parameters
  int64_t channels;
  const void* residual;
  void* out;
  int64_t stride;                    // of `residual` and `out`
  PerChannel gate = {kUnscaled, 0};  // multiplies a source of codes
};

// An epilogue's loop, for one type of source. It ignores `Epilogue::residual.data`.
using Finisher = void (*)(const Epilogue&, const Block&);

// Finishes a layer's outputs: the epilogue, and where its results go.
struct Destination {
  const Epilogue* epilogue;
  Finisher finish;
  const void* residual;
  void* out;
  int64_t channels;
};

constexpr int64_t kDepthwisePixels = 56;

// Outputs [y0, y1) x [x0, x1) of one image, for one block of channels. A row of them is at most
// kDepthwisePixels long.
struct DepthwiseArgs {
  const Window* window;
  const uint8_t* image;
  uint8_t zero_point;
  int64_t first_pixel;  // of this image's output
  int64_t y0, y1, x0, x1;
  int64_t channel, channels;
  const int32_t* weights;  // [kernel row][group of taps][Depthwise::block]
  const int32_t* weight_sums;
  // A staged row has `columns` words per channel, `column_step` pixels apart.
  int64_t columns, column_step;
  int32_t* ring;  // [kernel row][columns][block]
  int32_t* sums;  // [kDepthwisePixels][block]
  Destination destination;
};

// A 32-bit word holds `taps` neighbouring taps of one channel, so one dot product covers them all.
struct Depthwise {
  void (*run)(const DepthwiseArgs&) = nullptr;
  Input input = Input::kBytes;
  int taps = 0;
  int block = 0;
  float cycles_per_dot = 1;  // roughly, with the staging
};

// Tiles [first, first + count) of a Winograd convolution, numbered by image, row and column.
struct Tiles {
  const Window* window;
  int64_t rows, columns;  // tiles in one image
  int64_t first, count;
};

struct WinogradInputArgs {
  Tiles tiles;
  const uint8_t* x;
  const uint8_t* padding;  // one pixel of zero points
  uint8_t* out;            // int16 [position][tile][channel], whole vectors of channels
  int64_t position_stride, tile_stride;  // bytes
};

struct WinogradOutputArgs {
  Tiles tiles;
  const int32_t* products;  // [position][tile][width]
  int64_t position_stride;  // elements
  int64_t width;
  int64_t channel, channels;
  int32_t* sums;  // room for the outputs of all tiles, `width` channels each
  Destination destination;
};

struct WinogradTransforms {
  void (*input)(const WinogradInputArgs&) = nullptr;
  void (*output)(const WinogradOutputArgs&) = nullptr;
};

// The cells of a pooling window that lie inside the image.
struct Patch {
  const uint8_t* first;
  int64_t rows, columns;
  int64_t row_stride, pixel_stride;
  int64_t channels;
};

// Blends `pixels` outputs of one row, each from two pixels of `top` and two of `bottom`.
struct BlendArgs {
  const uint8_t *top, *bottom;
  float weight;  // of the bottom row
  const Between* columns;
  int64_t pixels, pixel_stride, channels;
  int zero_point;
  float* out;  // [pixel][channels, padded to whole units]
};

// Quantizes each row of `x` with an encoding of its own. A row of codes may be overrun by 16.
struct QuantizeRowsArgs {
  FloatRows x;
  int64_t channels;
  float* stage;  // room for a row, and 16 more
  uint8_t* codes;
  int64_t code_stride;
  RowEncoding* encodings;
};

// Turns each int32 sum of raw codes into the float `t` of its row's encoding, in place.
struct ScaleRowsArgs {
  int32_t* sums;
  int64_t stride, rows, channels;
  const int32_t* weight_sums;
  const RowEncoding* encodings;
};

// Attention works on up to this many vectors of queries or of values' channels at once, and on
// rows in multiples of kAttentionRows.
constexpr int kAttentionVectors = 3, kAttentionRows = 8;

// One head's keys and values, for quantized attention. A word holds the 2 or 4 codes of one lane
// of a dot product. Keys are padded with zeros to a multiple of kAttentionRows, and channels to
// whole units of 16.
struct CodedHead {
  uint32_t* keys;      // [key][channel / taps]
  uint32_t* values;    // [key / taps][channel]
  uint32_t* sums;      // of the values' codes: [key / kKeyBlock][channel]
  float* key_steps;    // [key]
  float* value_steps;  // likewise
};

// Up to `width` = kAttentionVectors * lanes queries of one head. `keys` is padded with zeros to a
// multiple of kAttentionRows, and each row of `values` to whole vectors.
struct AttentionArgs {
  const Attention* attention;
  int64_t queries;
  const float* query;   // the first, in the input
  const float* bias;    // likewise, or null
  const float* gate;    // likewise
  const float* keys;    // [key][size]
  const float* values;  // [key][value_stride]
  int64_t value_stride;
  CodedHead coded;  // in place of `keys` and `values`, if the attention is quantized
  float* columns;   // [channel][width], for the queries transposed, and then a quantized result
  float* scores;    // [key][width]
  float* gates;     // likewise
  float* out;
};

// `count` keys or values of one head, `stride` floats apart.
struct TokenRun {
  const float* data;
  int64_t count, stride;
};

constexpr int kDecodingHeads = 4;

// One query each of up to kDecodingHeads neighbouring heads, which share their keys and values.
struct DecodingArgs {
  const Attention* attention;
  int heads;
  const float *query, *bias, *gate;  // as in AttentionArgs
  TokenRun keys[2], values[2];       // the earlier ones, and the new ones
  float* queries;                    // room for each head's, padded to whole units of 16
  float* scores;                     // likewise
  float* out;
};

// One step of one sample. `h` and `c` change in place. In a GRU, `c` is `h` too.
struct CellArgs {
  const Recurrence* recurrence;
  const float* x;  // [gate][unit]
  // Likewise: the products of `h`'s codes, and the sums of the weights.
  const int32_t *sums, *weight_sums;
  RowEncoding encoding;  // of `h`, with what the products left of its zero point
  float *h, *c;
  const float* next_x = nullptr;  // to prefetch
};

// The ways to convolve that a family adds to those of conv/methods.cc.
struct OwnMethods {
  const ConvMethod* rows = nullptr;
  int count = 0;
  // For methods whose cost depends on the data: shows them an input.
  void (*observe)(const ConvOp&, const void* x) = nullptr;
};

struct Family {
  const char* name = nullptr;
  int lanes = 0;  // 32-bit lanes in a vector

  Gemm gemm;
  Gemm block_gemm;  // for 4-bit weights, as conv/blocks.h describes
  Depthwise depthwise;
  OwnMethods methods;

  // Absent where products of int16 are too slow for Winograd to pay.
  Gemm word_gemm;  // int16 weights
  WinogradTransforms winograd2, winograd4;

  Finisher (*finisher)(Type source, const Epilogue&, bool has_residual) = nullptr;
  void (*max_patch)(const Patch&, uint8_t at_least, uint8_t* out) = nullptr;
  void (*average_patch)(const Patch&, int zero_point, float count, float* out) = nullptr;
  // Adds up to 2^15 cells to each channel's sums.
  void (*sum_patch)(const Patch&, int zero_point, CodeSums* sums) = nullptr;
  void (*blend)(const BlendArgs&) = nullptr;
  void (*multiply)(int64_t count, const Operand& x, const Operand& y, float* out) = nullptr;
  bool (*has_nan)(int64_t count, const float* x) = nullptr;

  void (*quantize_rows)(const QuantizeRowsArgs&) = nullptr;
  void (*scale_rows)(const ScaleRowsArgs&) = nullptr;
  void (*row_op)(const RowOp&, int64_t first, int64_t rows, const Operands&) = nullptr;
  void (*attend)(const AttentionArgs&) = nullptr;
  void (*encode_head)(const Attention&, const float* key, const float* value,
                      const CodedHead&) = nullptr;
  void (*attend_codes)(const AttentionArgs&) = nullptr;
  void (*decode)(const DecodingArgs&) = nullptr;
  void (*step_cell)(const CellArgs&) = nullptr;
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_FAMILY_H_
