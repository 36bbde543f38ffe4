#include "tf_ops/core/recurrent/recurrent.h"

#include <algorithm>

#include "tf_ops/core/base/float_mode.h"
#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/methods.h"

namespace octet {
namespace {

// More samples at once would push the weights out of the cache.
constexpr int64_t kMostRows = 24;
// With fewer weights, a step's product is over before the threads have met.
constexpr int64_t kLeastSharedWeights = 1 << 18;

// A state has both signs, so its codes cluster here, and a method may count on that.
constexpr int kCentre = 128;
constexpr int64_t kObservedRows = 48;

ConvOp ProductOf(const RecurrentOp& op, int64_t rows) {
  ConvOp product;
  product.zero_point = kCentre;
  product.epilogue.type = Type::kInt32;
  product.window = MatrixWindow(rows, op.recurrence.units);
  product.shape = op.recurrence.shape();
  product.filter = op.filter;
  product.method = op.method;
  product.weights_stay_cached = true;
  return product;
}

void QuantizeStates(const RecurrentOp& op, const float* h, int64_t rows, float* stage,
                    uint8_t* codes, RowEncoding* encodings) {
  op.filter->family().quantize_rows({.x = {h, rows, {kUnscaled, 0}, {kUnscaled + 1, 0}},
                                     .channels = op.recurrence.units,
                                     .stage = stage,
                                     .codes = codes,
                                     .code_stride = op.recurrence.units,
                                     .encodings = encodings});
}

// A tile takes some samples through all the steps, so the threads never wait for each other. For a
// lone sample they share each step's product instead, and each keeps its part of the weights in its
// cache. The states live in the output's last rows.
class RecurrentLayer : public Layer {
 public:
  RecurrentLayer(const RecurrentOp& op, const Target& target) : family_(target.family), op_(op) {
    const Recurrence& r = op.recurrence;
    rows_ = DivideUp(r.batch, RoundUp(DivideUp(r.batch, kMostRows), target.threads));
    tiles_ = DivideUp(r.batch, rows_);
    shares_steps_ = r.batch == 1 && r.units * r.shape().outputs >= kLeastSharedWeights;
    ConvOp product = ProductOf(op, rows_);
    product.method = &MethodOf(product);  // Both products then share one packed form.
    product_ = Prepare(product, {family_, shares_steps_ ? target.threads : 1});
    if (r.batch % rows_) {
      product.window = MatrixWindow(r.batch % rows_, r.units);
      last_product_ = Prepare(product, {family_, 1});
    }
    // Scratch: the sums, one row of floats, the codes, and then the product's own.
    stage_at_ = RoundUp(rows_ * r.shape().outputs * sizeof(int32_t), kCacheLine);
    codes_at_ = stage_at_ + RoundUp(r.units * sizeof(float), kCacheLine) + kCacheLine;
    product_at_ = codes_at_ + RoundUp(rows_ * r.units, kCacheLine) + kCacheLine;
    scratch_bytes_ = product_at_ + std::max(product_->scratch_bytes(),
                                            last_product_ ? last_product_->scratch_bytes() : 0);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    Walk(tile, operands, scratch.data, nullptr);
    return true;
  }

  bool Run(const Pool& pool, const Operands& operands, const Layer* next) const override {
    if (!shares_steps_ || pool.spare_threads() < 2) return Layer::Run(pool, operands, next);
    const Buffer scratch(product_at_);
    const IeeeFloatMode mode;
    Walk(0, operands, scratch.data(), &pool);
    return true;
  }

 private:
  // The products run on `pool`, if there is one.
  void Walk(int64_t tile, const Operands& operands, uint8_t* scratch, const Pool* pool) const {
    const Recurrence& r = op_.recurrence;
    const RecurrentInputs in = op_.Inputs(operands);
    const int64_t first = tile * rows_, rows = std::min(rows_, r.batch - first);
    const int64_t width = r.shape().outputs, plane = r.batch * r.units;
    const Layer& product = rows == rows_ ? *product_ : *last_product_;
    float* const out = static_cast<float*>(operands.out) + first * r.units;
    float *const h = out + r.steps * plane, *const c = h + (r.states() - 1) * plane;
    for (int s = 0; s < r.states(); ++s) {
      for (int64_t i = 0; i < rows; ++i) {
        const float* const from = in.state[s] + (first + i) % r.state_batch[s] * r.units;
        std::copy_n(from, r.units, h + s * plane + i * r.units);
      }
    }
    auto* const sums = reinterpret_cast<int32_t*>(scratch);
    uint8_t* const codes = scratch + codes_at_;
    RowEncoding encodings[kMostRows];
    for (int64_t t = 0; t < r.steps; ++t) {
      const auto is_live = [&](int64_t i) {
        return !in.mask || in.mask[t * r.mask_batch + (first + i) % r.mask_batch];
      };
      int64_t i = 0;
      while (i < rows && !is_live(i)) ++i;
      if (i < rows) {
        auto* const stage = reinterpret_cast<float*>(scratch + stage_at_);
        QuantizeStates(op_, h, rows, stage, codes, encodings);
        const Operands step{{codes}, sums};
        pool ? product.Run(*pool, step) : product.ComputeAll(step, scratch + product_at_);
      }
      for (; i < rows; ++i) {
        if (!is_live(i)) continue;
        const float* const x = in.x + (t * r.x_batch + (first + i) % r.x_batch) * width;
        encodings[i].zero_point -= kCentre;
        family_.step_cell({.recurrence = &r,
                           .x = x,
                           .sums = sums + i * width,
                           .weight_sums = op_.filter->weights().sums.data(),
                           .encoding = encodings[i],
                           .h = h + i * r.units,
                           .c = c + i * r.units,
                           .next_x = t + 1 < r.steps ? x + r.x_batch * width : nullptr});
      }
      std::copy_n(h, rows * r.units, out + t * plane);
    }
  }

  const Family& family_;
  const RecurrentOp op_;
  bool shares_steps_;
  int64_t rows_, stage_at_, codes_at_, product_at_;
  std::unique_ptr<Layer> product_, last_product_;
};

}  // namespace

std::unique_ptr<Layer> Prepare(const RecurrentOp& op, const Target& target) {
  return std::make_unique<RecurrentLayer>(op, target);
}

bool Observe(const RecurrentOp& op, const float* out) {
  const Recurrence& r = op.recurrence;
  if (!r.steps) return false;
  const IeeeFloatMode mode;
  const Buffer stage(r.units * sizeof(float) + kCacheLine);
  const Buffer codes(kObservedRows * r.units + kCacheLine);
  for (int64_t i = 0; i < kObservedRows; ++i) {
    const int64_t row = i * r.steps / kObservedRows * r.batch + i % r.batch;
    RowEncoding encoding;
    QuantizeStates(op, out + row * r.units, 1, stage.data<float>(), codes.data() + i * r.units,
                   &encoding);
  }
  const ConvOp lone_row = ProductOf(op, 1);
  const ConvMethod* const before = &MethodOf(lone_row);
  return Observe(ProductOf(op, kObservedRows), codes.data()) || &MethodOf(lone_row) != before;
}

}  // namespace octet
