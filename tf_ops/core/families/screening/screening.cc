#include "tf_ops/core/families/screening/screening.h"

#include <array>
#include <atomic>
#include <cmath>

#include "tf_ops/core/base/float_mode.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/direct.h"

namespace octet::screening {
namespace {

constexpr int kBlock = ScreenLimits::kInputs;
constexpr int kLaneInputs = 2 * kChainSteps;

// A chain has two lanes, which take its pairs of inputs in turn.
int64_t InputOfLane(int64_t chain, int lane, int i) {
  return chain * kChainInputs + i / 2 * 4 + lane * 2 + i % 2;
}

struct SquaredNorms {
  int32_t one_sign = 1, both_signs = 1;
};

// The largest among the output channels. Codes that are never negative can only line up with the
// weights of one sign.
SquaredNorms LargestNorms(const std::array<const int8_t*, kLaneInputs>& rows, int64_t outputs) {
  SquaredNorms norms;
  for (int64_t n = 0; n < outputs; ++n) {
    int32_t all = 0, positive = 0;
    for (const int8_t* row : rows) {
      const int16_t square = row[n] * row[n];
      all += square;
      positive += row[n] > 0 ? square : int16_t{0};
    }
    norms.one_sign = std::max(norms.one_sign, std::max(positive, all - positive));
    norms.both_signs = std::max(norms.both_signs, all);
  }
  return norms;
}

// See kLargerShare.
int SmallerShare(const int8_t* first, const int8_t* second, int64_t outputs) {
  int16_t most = -1;
  for (int64_t n = 0; n < outputs; ++n) most = std::max<int16_t>(most, first[n] + second[n]);
  return DivideUp((most + 256 - 255) * kLargerShare, 255);
}

void SetLane(int64_t chain, int lane, int64_t depth, int32_t squared_norm,
             std::vector<ScreenLimits>* all) {
  const int32_t energy = INT16_MAX * INT16_MAX / squared_norm;
  for (int i = 0; i < kLaneInputs; ++i) {
    const int64_t k = InputOfLane(chain, lane, i), at = k % kBlock;
    ScreenLimits& limits = (*all)[k / kBlock];
    limits.real[at] = k < depth ? 255 : 0;
    limits.quarter_energy[at / 2] = std::min(energy / 4, kEnergyCap - 1);
  }
}

// What a filter's weights allow, and what its inputs were like. Thread-safe.
class Notes {
 public:
  explicit Notes(const Filter& filter)
      : plain_(DivideUp(Depth(filter.weights().shape), kBlock)), centred_(plain_.size()) {
    const Weights& weights = filter.weights();
    const int64_t depth = Depth(weights.shape);
    const std::vector<int8_t> zeros(weights.shape.outputs);
    for (int64_t chain = 0; chain < DivideUp(depth, kChainInputs); ++chain) {
      for (int lane = 0; lane < 2; ++lane) {
        std::array<const int8_t*, kLaneInputs> rows;
        for (int i = 0; i < kLaneInputs; ++i) {
          const int64_t k = InputOfLane(chain, lane, i);
          rows[i] = k < depth ? weights.Row(0, k) : zeros.data();
        }
        const SquaredNorms norms = LargestNorms(rows, weights.shape.outputs);
        SetLane(chain, lane, depth, norms.one_sign, &plain_);
        SetLane(chain, lane, depth, norms.both_signs, &centred_);
        for (int i = 0; i < kLaneInputs; i += 2) {
          const int64_t k = InputOfLane(chain, lane, i);
          centred_[k / kBlock].shares[k % kBlock / 2] =
              SmallerShare(rows[i], rows[i + 1], weights.shape.outputs);
        }
      }
    }
    for (auto& outliers : outliers_per_row) outliers = depth;
  }

  const ScreenLimits* limits(Screen screen) const {
    return (IsCentred(screen) ? centred_ : plain_).data();
  }

  // As last observed. Until then every input counts as one.
  std::atomic<float> outliers_per_row[kScreens];

 private:
  std::vector<ScreenLimits> plain_, centred_;
};

const ScreenedGemm& KernelsOf(const ConvMethod& method) {
  return static_cast<const ScreenedGemm&>(*method.gemm);
}

// The rows' extra bytes hold the number of their outliers, and then the list.
class ScreenedProduct : public Product {
 public:
  ScreenedProduct(const ScreenedGemm& kernels, int lanes, const Weights& weights,
                  const ScreenLimits* limits)
      : Product(kernels, lanes, weights), kernels_(kernels), lanes_(lanes), limits_(limits) {
    if (centres()) std::for_each_n(panel(0, 0), panels().size(), [](uint8_t& w) { w ^= 0x80; });
  }

  int64_t RowBytes() const override {
    return centres() ? ScreenedRowBytes(panels().depth()) : panels().depth();
  }
  int64_t ExtraBytes(int64_t rows) const override {
    return sizeof(int64_t) + rows * panels().depth() * sizeof(Outlier);
  }
  bool stages() const override { return true; }
  bool centres() const final { return IsCentred(kernels_.kind); }

  void Stage(const uint8_t* codes, int64_t stride, const uint8_t* zero_points,
             const Rows& rows) const override {
    auto* const count = reinterpret_cast<int64_t*>(rows.extra);
    *count = kernels_.screen({.codes = codes,
                              .stride = stride,
                              .out = rows.data,
                              .out_stride = rows.stride,
                              .rows = rows.count,
                              .depth = panels().depth(),
                              .centres = zero_points,
                              .limits = limits_,
                              .outliers = reinterpret_cast<Outlier*>(count + 1)});
  }

  void Multiply(const Args& args) const override {
    const auto* const count = reinterpret_cast<const int64_t*>(args.extra);
    const OutlierArgs outliers{.outliers = reinterpret_cast<const Outlier*>(count + 1),
                               .count = *count,
                               .panels = panel(0, args.first),
                               .panel_bytes = panels().size(0),
                               .vectors = DivideUp(args.channels, lanes_),
                               .sums = args.sums};
    if (args.rows == 1 && args.channels == kChunk && kernels_.multiply_row) {
      return kernels_.multiply_row({args.a, panels().steps(), args.start, outliers});
    }
    Product::Multiply(args);
    if (outliers.count) kernels_.add_outliers(outliers);
  }

 private:
  const ScreenedGemm& kernels_;
  const int lanes_;
  const ScreenLimits* const limits_;
};

// Writes the codes of one row of the product's left matrix, and gives their zero point.
uint8_t ReadRow(const ConvOp& op, const void* x, int64_t row, float* stage, uint8_t* codes) {
  const Family& family = op.filter->family();
  if (op.dynamic) {
    const float* const floats = static_cast<const float*>(x) + row * op.shape.inputs;
    RowEncoding encoding;
    family.quantize_rows({.x = {floats, 1, op.dynamic->scale, op.dynamic->bias},
                          .channels = op.shape.inputs,
                          .stage = stage,
                          .codes = codes,
                          .code_stride = 0,
                          .encodings = &encoding});
    return encoding.zero_point;
  }
  family.methods.rows->gemm->gather({.window = &op.window,
                                     .x = static_cast<const uint8_t*>(x),
                                     .zero_point = static_cast<uint8_t>(op.zero_point),
                                     .first = row,
                                     .count = 1,
                                     .channel = 0,
                                     .channels = op.window.channels,
                                     .rows = codes,
                                     .row_stride = 0});
  return op.zero_point;
}

}  // namespace

bool Handles(const ConvMethod&, const ConvOp& op) { return op.shape.groups == 1; }

Cost CostOf(const ConvMethod& method, const ConvOp& op) {
  constexpr double kCyclesToFind = 30, kCyclesPerVector = 1.5;  // for each outlier
  constexpr double kCyclesToScreen[kScreens] = {1, 3, 3, 7};    // for each vector of inputs
  const ScreenedGemm& kernels = KernelsOf(method);
  const int lanes = op.filter->family().lanes;
  const int64_t depth = Depth(op.shape), vectors = DivideUp(op.shape.outputs, lanes);
  const double outliers = op.filter->Notes<Notes>().outliers_per_row[kernels.kind];
  // A lone row's chains wait for each other's sums.
  const bool waits = OutputPixels(op.window) == 1 && IsChained(kernels.kind);
  return DirectCost(op, (1.0 + waits) * depth * vectors * lanes / kernels.macs_per_cycle +
                            kCyclesToScreen[kernels.kind] * DivideUp(depth, 4 * lanes) +
                            (kCyclesToFind + kCyclesPerVector * vectors) * outliers);
}

std::unique_ptr<Layer> Prepare(const ConvMethod& method, const ConvOp& op, int threads) {
  const Filter& filter = *op.filter;
  const ScreenedGemm& kernels = KernelsOf(method);
  const ScreenLimits* const limits = filter.Notes<Notes>().limits(kernels.kind);
  auto product = filter.Packed<ScreenedProduct>(method, kernels, filter.family().lanes,
                                                filter.weights(), limits);
  return PrepareDirect(op, std::move(product), threads);
}

// Tries every screen on a few of the rows.
void Observe(const ConvOp& op, const void* x) {
  constexpr int64_t kSamples = 48;
  constexpr double kGoldenRatio = 0.618034;  // spreads the samples over an image's columns too
  const ConvMethod* const methods = op.filter->family().methods.rows;
  if (!Handles(*methods, op)) return;
  const IeeeFloatMode mode;
  Notes& notes = op.filter->Notes<Notes>();
  const int64_t rows = OutputPixels(op.window), samples = std::min(rows, kSamples);
  const int64_t depth = Depth(op.shape), bytes = ScreenedRowBytes(depth);
  const Buffer row(bytes + kCacheLine), copy(bytes), outliers(depth * sizeof(Outlier));
  const Buffer stage(op.dynamic ? depth * sizeof(float) + kCacheLine : 0);
  int64_t found[kScreens] = {};
  for (int64_t i = 0; i < samples; ++i) {
    const auto spread = static_cast<int64_t>(std::fmod((i + 1) * kGoldenRatio, 1) * rows);
    const uint8_t centre =
        ReadRow(op, x, samples == rows ? i : spread, stage.data<float>(), row.data());
    for (const Screen screen : {kPairs, kChains, kCentredPairs, kCentredChains}) {
      found[screen] += KernelsOf(methods[screen])
                           .screen({.codes = row.data(),
                                    .stride = 0,
                                    .out = copy.data(),
                                    .out_stride = 0,
                                    .rows = 1,
                                    .depth = depth,
                                    .centres = &centre,
                                    .limits = notes.limits(screen),
                                    .outliers = outliers.data<Outlier>()});
    }
  }
  for (int screen = 0; screen < kScreens; ++screen) {
    notes.outliers_per_row[screen] = 1.0f * found[screen] / samples;
  }
}

}  // namespace octet::screening
