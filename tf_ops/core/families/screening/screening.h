// Exact products of bytes on x86 without VNNI.
//
// vpmaddubsw does twice the products of vpmaddwd, but saturates the sum of each pair to int16, and
// widening that sum costs as much again. Real activations are mostly small. So each row is
// *screened*: the few inputs that could cause an overflow are set to zero, and their products are
// added afterwards, one by one. What is left is provably safe, in one of four ways:
//
// - Pairs. Two codes that sum to at most 256 cannot saturate, whatever the weights.
// - Chains. Four pairs are added in int16 before they are widened. By Cauchy-Schwarz that is safe
//   if the 8 codes' norm, times the largest norm of their weights, is at most 32767.
// - Centred pairs, for codes that cluster around a zero point in mid-range. The signed operand is
//   `code - zero point`, and the unsigned one `weight + 128`. Inputs a >= b of one sign give at
//   most 255 a + (S - 255) b, where S is the largest sum of their two unsigned weights. A row's
//   sums start at -128 times the sum of its inputs, which cancels the 128.
// - Centred chains. Both bounds hold, and each chain has a start of its own, modulo 2^16.
#ifndef TF_OPS_CORE_FAMILIES_SCREENING_SCREENING_H_
#define TF_OPS_CORE_FAMILIES_SCREENING_SCREENING_H_

#include "tf_ops/core/conv/method.h"

namespace octet {

enum Screen { kPairs, kChains, kCentredPairs, kCentredChains, kScreens };

static constexpr bool IsCentred(Screen s) { return s == kCentredPairs || s == kCentredChains; }
static constexpr bool IsChained(Screen s) { return s == kChains || s == kCentredChains; }

constexpr int kChainSteps = 4, kChainInputs = 4 * kChainSteps;

constexpr int16_t kEnergyCap = (1 << 14) - 1;

// A centred pair is safe if kLargerShare * a + share * b is under 128 * kLargerShare, where `share`
// is (S - 255) / 255 in the same unit. Then `a` fits an int8 too.
constexpr int kLargerShare = 64;

// What the weights allow of some inputs.
struct alignas(64) ScreenLimits {
  static constexpr int kInputs = 64;
  uint8_t real[kInputs];  // 255, or 0 past the depth
  // For each pair, a quarter of the most that its lane's squares may sum to. Under kEnergyCap.
  uint16_t quarter_energy[kInputs / 2];
  uint16_t shares[kInputs / 2];
};

// A centred row holds its codes, and from here on its int32 start, or two int16 for each chain.
static constexpr int64_t StartsAt(int64_t depth) { return (depth + 63) / 64 * 64; }
static constexpr int64_t ScreenedRowBytes(int64_t depth) { return StartsAt(depth) / 4 * 5; }

struct Outlier {
  uint32_t input;
  uint16_t row;
  int16_t value;
};

// Copies rows without their outliers, in place if wanted. Centred screens also subtract each row's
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

// The whole product of one row with kChunk channels, from successive panels.
struct LoneRowArgs {
  const uint8_t* row;
  int64_t steps;
  const int32_t* start;
  OutlierArgs rest;
};

// A product of screened rows. Its sums are always kChunk apart.
struct ScreenedGemm : Gemm {
  Screen kind;
  int64_t (*screen)(const ScreenArgs&);  // gives the number of outliers
  void (*add_outliers)(OutlierArgs);
  void (*multiply_row)(const LoneRowArgs&) = nullptr;  // only for pairs
};

// A family's methods are one for each Screen, in order, each with a ScreenedGemm. They share these.
namespace screening {
bool Handles(const ConvMethod& method, const ConvOp& op);
Cost CostOf(const ConvMethod& method, const ConvOp& op);
std::unique_ptr<Layer> Prepare(const ConvMethod& method, const ConvOp& op, int threads);
void Observe(const ConvOp& op, const void* x);
}  // namespace screening

}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_SCREENING_SCREENING_H_
