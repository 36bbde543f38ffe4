// The epilogue of docs/internals/arithmetic.md on quads. Its bits rest on nvcc's -fmad=false.
#ifndef TF_OPS_CUDA_EPILOGUE_CUH_
#define TF_OPS_CUDA_EPILOGUE_CUH_

#include <algorithm>

#include "tf_ops/cuda/quad.cuh"

namespace octet::cuda {

// Clamps, rounds and adds the zero point. A NaN counts as `min`.
class Rounder {
 public:
  Rounder(float min, float max, int zero_point)
      : low_(std::clamp<float>(min, -zero_point, 255 - zero_point)),
        high_(std::clamp<float>(max, -zero_point, 255 - zero_point)),
        offset_((zero_point - kRoundingShiftBits) * kEachByte) {}

  OCTET_DEVICE explicit Rounder(int zero_point)
      : low_(-zero_point),
        high_(255 - zero_point),
        offset_((zero_point - kRoundingShiftBits) * kEachByte) {}

  // The zero point joins as an integer, since an odd one would change how ties round. The word is
  // linear in its four codes, so one offset serves them all.
  OCTET_DEVICE uint32_t operator()(Quad<float> v) const {
    uint32_t codes = offset_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      codes += BitCast<uint32_t>(fminf(fmaxf(v.at[i], low_), high_) + kRoundingShift) << 8 * i;
    }
    return codes;
  }

 private:
  float low_, high_;
  uint32_t offset_;
};

OCTET_DEVICE Quad<float> operator*(Quad<float> a, Quad<float> b) {
  return {{a.at[0] * b.at[0], a.at[1] * b.at[1], a.at[2] * b.at[2], a.at[3] * b.at[3]}};
}

OCTET_DEVICE Quad<float> operator+(Quad<float> a, Quad<float> b) {
  return {{a.at[0] + b.at[0], a.at[1] + b.at[1], a.at[2] + b.at[2], a.at[3] + b.at[3]}};
}

OCTET_DEVICE Quad<float> operator-(Quad<float> a, Quad<float> b) {
  return {{a.at[0] - b.at[0], a.at[1] - b.at[1], a.at[2] - b.at[2], a.at[3] - b.at[3]}};
}

OCTET_DEVICE Quad<float> ToFloat(Quad<int32_t> sums) {
  Quad<float> values;
#pragma unroll
  for (int i = 0; i < 4; ++i) values.at[i] = static_cast<float>(sums.at[i]);
  return values;
}

// A real call, so that each kernel does not carry its own copies of the activations.
[[maybe_unused]] static OCTET_DEVICE_CALL Quad<float> ActivateQuad(Activation activation,
                                                                   float alpha, Quad<float> v,
                                                                   Quad<float> scale) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    v.at[i] = ScaleActivated(activation, Activate<float, uint32_t>(activation, alpha, v.at[i]),
                             scale.at[i]);
  }
  return v;
}

// An epilogue and the array that it writes.
struct Output {
  Output(const Epilogue& epilogue, void* data)
      : e(epilogue), round(e.min, e.max, e.zero_point), data(data) {}

  // For a residual that is laid out like the output.
  OCTET_DEVICE void Finish(Quad<float> t, Place at) const { Finish(t, at, at.index, 1); }

  OCTET_DEVICE void Finish(Quad<float> t, Place at, uint32_t residual, int residual_stride) const {
    const auto each = [&](PerChannel values) { return Values(values, at.channel, at.count); };
    Quad<float> v = t * each(e.scale) + each(e.bias);
    if (e.residual.data) {
      v = v + Values(e.residual, residual, at.count, residual_stride) * each(e.residual_scale);
    }
    if (e.activation != Activation::kNone) {
      v = ActivateQuad(e.activation, e.alpha, v, each(e.activation_scale));
    }
    if (e.type == Type::kUint8) {
      return Store(round(v), at.count, static_cast<uint8_t*>(data) + at.index);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) v.at[i] = Clamp(v.at[i], e.min, e.max);
    Store(v, at.count, static_cast<float*>(data) + at.index);
  }

  OCTET_DEVICE void FinishSums(Quad<int32_t> sums, Place at) const {
    if (e.type != Type::kInt32) return Finish(ToFloat(sums), at);
    Store(sums, at.count, static_cast<int32_t*>(data) + at.index);
  }

  Epilogue e;
  Rounder round;
  void* data;
};

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_EPILOGUE_CUH_
