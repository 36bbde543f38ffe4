// LSTM and GRU layers. Each step is a dynamic product and a kernel for the gates. The states live
// in the output's last rows.
#include "tf_ops/core/base/cell_math.h"
#include "tf_ops/cuda/indexing.cuh"

namespace octet::cuda {
namespace {

// Gives each step the scratch memory of the first. The stream orders their work.
class StepScratch {
 public:
  explicit StepScratch(const Queue& queue) : queue_(queue) {}

  Queue NextStep() {
    used_ = 0;
    return {queue_.stream, Take, this};
  }

 private:
  static void* Take(void* owner, int64_t bytes) {
    auto& self = *static_cast<StepScratch*>(owner);
    if (self.used_ == self.blocks_.size()) {
      self.blocks_.push_back(self.queue_.allocate(self.queue_.owner, bytes));
    }
    return self.blocks_[self.used_++];
  }

  const Queue queue_;
  std::vector<void*> blocks_;
  size_t used_ = 0;
};

// `x`, `mask` and `out` are those of this step.
Status StepCells(const Queue& queue, const Recurrence& r, const float* x, const uint8_t* mask,
                 const float* sums, float* states, float* out) {
  const Divisor units(r.units);
  const CellKind cell = r.cell;
  const uint32_t plane = r.batch * r.units, width = r.shape().outputs;
  const uint32_t x_stride = r.x_batch > 1 ? width : 0, mask_stride = r.mask_batch > 1;
  return ForEach(queue, plane, [=] __device__(uint32_t i) {
    const Division at = units.Divide(i);
    float h = states[i], c = cell == CellKind::kLstm ? states[plane + i] : 0.0f;
    if (!mask || mask[at.quotient * mask_stride]) {
      const float* const own_x = x + (at.quotient * x_stride + at.remainder);
      const float* const own_sums = sums + (at.quotient * width + at.remainder);
      StepCell<float, uint32_t>(
          cell, [&](int g) { return own_x[g * units.value()]; },
          [&](int g) { return own_sums[g * units.value()]; }, h, c);
    }
    out[i] = states[i] = h;
    if (cell == CellKind::kLstm) states[plane + i] = c;
  });
}

}  // namespace

Status OctetCudaRecur(const Queue& queue, Method method, const Recurrence& r,
                      const RecurrentInputs& in, const PackedFilter& filter, float* out) {
  const int64_t plane = r.batch * r.units, width = r.shape().outputs;
  OCTET_TRY(CheckCounts({r.batch * width}));
  float *const states = out + r.steps * plane, *sums, *unscaled;
  for (int s = 0; s < r.states(); ++s) {
    const float* const from = in.state[s];
    float* const to = states + s * plane;
    const Divisor count(r.state_batch[s] * r.units);
    OCTET_TRY(ForEach(queue, plane,
                      [=] __device__(uint32_t i) { to[i] = from[count.Divide(i).remainder]; }));
  }
  OCTET_TRY(Allocate(queue, r.batch * width, &sums));
  OCTET_TRY(CopyToDevice(queue, std::vector<float>(kUnscaled, kUnscaled + 2), &unscaled));
  const FloatRows h{states, r.batch, {unscaled, 0}, {unscaled + 1, 0}};
  StepScratch scratch(queue);
  for (int64_t t = 0; t < r.steps; ++t) {
    OCTET_TRY(OctetCudaDynamicMatMul(scratch.NextStep(), method, h, filter, EpilogueOf(r), sums));
    OCTET_TRY(StepCells(queue, r, in.x + t * r.x_batch * width,
                        in.mask ? in.mask + t * r.mask_batch : nullptr, sums, states,
                        out + t * plane));
  }
  return {};
}

}  // namespace octet::cuda
