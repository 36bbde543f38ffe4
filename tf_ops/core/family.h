// A kernel family: the micro-kernels of one instruction set, and the layouts that they expect.
// The drivers (conv_*.cc, pooling.cc, elementwise.cc) are the same for all families.
#ifndef TF_OPS_CORE_FAMILY_H_
#define TF_OPS_CORE_FAMILY_H_

#include <cstdint>

#include "tf_ops/core/row_math.h"
#include "tf_ops/core/types.h"

namespace octet {

// How a micro-kernel wants its activations.
enum class Input {
  kBytes,        // the codes as they are
  kSignedBytes,  // code - 128, as int8
  kWords,        // the codes widened to int16
};

static constexpr int SizeOf(Input input) { return input == Input::kWords ? 2 : 1; }
static constexpr int OffsetOf(Input input) { return input == Input::kSignedBytes ? 128 : 0; }

// A task of a direct convolution covers up to this many output channels: a cache line of codes.
constexpr int64_t kChunk = 64;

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
  int64_t sums_stride;  // elements; kChunk for a screened product
  const uint8_t* next;  // the weights to prefetch meanwhile
  int64_t next_bytes;
  uint8_t* scratch;  // with Input::kWords and int8 weights, room for the panel widened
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

// The ways of screening.h.
enum Screen { kPairs, kChains, kCentredChains, kScreens };

constexpr int kChainSteps = 4, kChainInputs = 4 * kChainSteps;

constexpr int16_t kEnergyCap = (1 << 14) - 1;

// What the weights allow of some inputs.
struct alignas(64) ScreenLimits {
  static constexpr int kInputs = 64;
  uint8_t real[kInputs];  // 255, or 0 past the depth
  // For each pair, a quarter of the most that its lane's squares may sum to. Under kEnergyCap.
  uint16_t quarter_energy[kInputs / 2];
};

// A screened row holds its codes, and from here on the two int16 at which each chain starts.
static constexpr int64_t ChainStartsAt(int64_t depth) { return (depth + 63) / 64 * 64; }
static constexpr int64_t ScreenedRowBytes(int64_t depth) { return ChainStartsAt(depth) / 4 * 5; }

struct Outlier {
  uint32_t input;
  uint16_t row;
  int16_t value;
};

// Copies rows without their outliers, in place if wanted. Centred chains also subtract each row's
// centre. A row is read up to a multiple of 64.
struct ScreenArgs {
  const uint8_t* codes;
  int64_t stride;
  uint8_t* out;
  int64_t out_stride, rows, depth;
  const uint8_t* centres;
  const ScreenLimits* limits;
  Outlier* outliers;  // room for every input
};

// Adds the outliers' products to `vectors` vectors of sums in each row, from successive panels.
struct OutlierArgs {
  const Outlier* outliers;
  int64_t count;
  const uint8_t* panels;
  int64_t panel_bytes, vectors;
  int32_t* sums;  // [row][kChunk]
};

// A matrix product. Its weights are panels of [depth / step][channels of the panel][step].
struct Gemm {
  void (*multiply)(const GemmArgs&) = nullptr;
  void (*gather)(const GatherArgs&) = nullptr;
  Input input = Input::kBytes;
  int step = 0;
  int tile_rows = 0;
  int tile_vectors = 0;
  float macs_per_cycle = 0;                        // roughly; only to choose between methods
  int64_t (*screen)(const ScreenArgs&) = nullptr;  // gives the number of outliers
  void (*add_outliers)(OutlierArgs) = nullptr;
};

// `rows` rows of `channels` values on their way through the epilogue. Strides count elements.
struct Block {
  Operand source;  // codes, floats or int32 sums
  int64_t source_stride;
  int64_t rows;
  int64_t channel;  // the first one, for the per-channel parameters
  int64_t channels;
  const void* residual;
  void* out;
  int64_t stride;  // of `residual` and `out`
};

// Finishes whole-image outputs of a convolution: the epilogue, and where its results go.
struct Destination {
  const Epilogue* epilogue;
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

// Up to `width` = kAttentionVectors * lanes queries of one head. `keys` is padded with zeros to a
// multiple of kAttentionRows, and each row of `values` to whole vectors.
struct AttentionArgs {
  const Attention* attention;
  int64_t queries;
  const float* query;   // the first, in the input
  const float* bias;    // likewise, or null
  const float* keys;    // [key][size]
  const float* values;  // [key][value_stride]
  int64_t value_stride;
  float* columns;  // [size][width], for the queries transposed
  float* scores;   // [key][width]
  float* out;
};

struct Family {
  const char* name = nullptr;
  int lanes = 0;  // 32-bit lanes in a vector

  Gemm gemm;
  Gemm screened[kScreens];  // on x86 without VNNI
  Depthwise depthwise;

  // Absent where products of int16 are too slow for Winograd to pay.
  Gemm word_gemm;  // int16 weights
  WinogradTransforms winograd2, winograd4;

  void (*finish)(const Epilogue&, const Block&) = nullptr;
  void (*max_patch)(const Patch&, uint8_t at_least, uint8_t* out) = nullptr;
  void (*average_patch)(const Patch&, int zero_point, float count, float* out) = nullptr;
  void (*multiply)(int64_t count, const Operand& x, const Operand& y, float* out) = nullptr;
  void (*lookup)(int64_t count, const uint8_t* x, const uint8_t* table, uint8_t* out) = nullptr;
  bool (*has_nan)(int64_t count, const float* x) = nullptr;

  void (*quantize_rows)(const QuantizeRowsArgs&) = nullptr;
  void (*scale_rows)(const ScaleRowsArgs&) = nullptr;
  void (*normalize)(const Normalization&, const float* x, float* out) = nullptr;
  void (*attend)(const AttentionArgs&) = nullptr;
};

// Each is defined in its own folder, and may run only on a CPU that has its instructions.
extern const Family kPortable, kAvx2, kAvx512, kAvxVnni, kAvx512Vnni, kNeonDot, kNeonI8mm;

// The best family for this CPU, or the one that TF_OCTET_ISA names. If that name is bad, this is
// the portable one and FamilyError() gives the message, which callers report instead of running.
const Family& ActiveFamily();
const char* FamilyError();

}  // namespace octet

#endif  // TF_OPS_CORE_FAMILY_H_
