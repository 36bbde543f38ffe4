#include "tf_ops/core/recurrent/recurrent.h"

#include <algorithm>

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/methods.h"

namespace octet {
namespace {

// More samples at once would push the weights out of the cache.
constexpr int64_t kMostRows = 24;

std::unique_ptr<Layer> PrepareProduct(const RecurrentOp& op, int64_t rows, const Family& family) {
  ConvOp product;
  product.epilogue = EpilogueOf(op.recurrence);
  product.window = MatrixWindow(rows, op.recurrence.units);
  product.shape = op.recurrence.shape();
  product.dynamic = {{kUnscaled, 0}, {kUnscaled + 1, 0}};
  product.filter = op.filter;
  return Prepare(product, {family, 1});
}

// A tile takes some samples through all the steps, so the threads never wait for each other. The
// states live in the output's last rows.
class RecurrentLayer : public Layer {
 public:
  RecurrentLayer(const RecurrentOp& op, const Target& target) : family_(target.family), op_(op) {
    const Recurrence& r = op.recurrence;
    rows_ = DivideUp(r.batch, RoundUp(DivideUp(r.batch, kMostRows), target.threads));
    tiles_ = DivideUp(r.batch, rows_);
    product_ = PrepareProduct(op, rows_, family_);
    if (r.batch % rows_) last_product_ = PrepareProduct(op, r.batch % rows_, family_);
    sums_bytes_ = RoundUp(rows_ * r.shape().outputs * sizeof(float), kCacheLine);
    scratch_bytes_ = sums_bytes_ + std::max(product_->scratch_bytes(),
                                            last_product_ ? last_product_->scratch_bytes() : 0);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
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
    auto* const sums = reinterpret_cast<float*>(scratch.data);
    for (int64_t t = 0; t < r.steps; ++t) {
      const auto is_live = [&](int64_t i) {
        return !in.mask || in.mask[t * r.mask_batch + (first + i) % r.mask_batch];
      };
      int64_t i = 0;
      while (i < rows && !is_live(i)) ++i;
      if (i < rows) product.ComputeAll({{h}, sums}, scratch.data + sums_bytes_);
      for (; i < rows; ++i) {
        if (!is_live(i)) continue;
        family_.step_cell({.cell = r.cell,
                           .units = r.units,
                           .x = in.x + (t * r.x_batch + (first + i) % r.x_batch) * width,
                           .recurrent = sums + i * width,
                           .h = h + i * r.units,
                           .c = c + i * r.units});
      }
      std::copy_n(h, rows * r.units, out + t * plane);
    }
    return true;
  }

 private:
  const Family& family_;
  const RecurrentOp op_;
  int64_t rows_, sums_bytes_;
  std::unique_ptr<Layer> product_, last_product_;
};

}  // namespace

std::unique_ptr<Layer> Prepare(const RecurrentOp& op, const Target& target) {
  return std::make_unique<RecurrentLayer>(op, target);
}

}  // namespace octet
