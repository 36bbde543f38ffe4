#include "tf_ops/core/rows/pooling.h"

#include "tf_ops/core/base/prepared_epilogue.h"
#include "tf_ops/core/base/window.h"

namespace octet {
namespace {

// Cuts a pooling op into tiles of up to kPixels output pixels and kChannels channels. Large
// windows, as in global pooling, get fewer pixels: about kCells cells in all.
class PoolLayer : public Layer {
 protected:
  static constexpr int64_t kPixels = 28, kChannels = 256, kCells = 256;

  struct Part {
    int64_t pixel, pixels, channel, channels;
  };

  PoolLayer(const Window& window, const Family& family)
      : family_(family),
        w_(window),
        cells_(window.y.kernel * window.x.kernel),
        pixels_(std::clamp<int64_t>(kCells / cells_, 1, kPixels)),
        chunks_(DivideUp(window.channels, kChannels)) {
    tiles_ = DivideUp(OutputPixels(w_), pixels_) * chunks_;
  }

  Part PartOf(int64_t tile) const {
    const int64_t pixel = tile / chunks_ * pixels_, channel = tile % chunks_ * kChannels;
    return {.pixel = pixel,
            .pixels = std::min(pixels_, OutputPixels(w_) - pixel),
            .channel = channel,
            .channels = std::min(kChannels, w_.channels - channel)};
  }

  // Calls visit(i, patch) for the part's i-th pixel.
  template <class Visit>
  void ForEachPatch(const Part& part, const uint8_t* codes, Visit visit) const {
    int64_t ox = part.pixel % w_.x.output, oy = part.pixel / w_.x.output % w_.y.output;
    int64_t image = part.pixel / w_.x.output / w_.y.output;
    for (int64_t i = 0; i < part.pixels; ++i) {
      const auto [y, rows] = Inside(w_.y, oy);
      const auto [x, columns] = Inside(w_.x, ox);
      const int64_t at = ((image * w_.y.input + y) * w_.x.input + x) * w_.channels + part.channel;
      const bool empty = rows == 0 || columns == 0;
      visit(i, Patch{.first = empty ? codes : codes + at,
                     .rows = empty ? 0 : rows,
                     .columns = columns,
                     .row_stride = w_.x.input * w_.channels,
                     .pixel_stride = w_.channels,
                     .channels = part.channels});
      if (++ox < w_.x.output) continue;
      ox = 0;
      if (++oy < w_.y.output) continue;
      oy = 0;
      ++image;
    }
  }

  const Family& family_;
  const Window w_;
  const int64_t cells_;

 private:
  // The first input under an output, and how many there are.
  static std::pair<int64_t, int64_t> Inside(const Axis& axis, int64_t output) {
    const int64_t corner = output * axis.stride - axis.padding;
    const int64_t begin = std::clamp<int64_t>(corner, 0, axis.input);
    return {begin, std::clamp<int64_t>(corner + axis.kernel, 0, axis.input) - begin};
  }

  const int64_t pixels_, chunks_;
};

class MaxPoolLayer : public PoolLayer {
 public:
  MaxPoolLayer(const MaxPoolOp& op, const Family& family)
      : PoolLayer(op.window, family), padding_code_(op.padding_code) {}

  bool Compute(int64_t tile, const Operands& operands, Scratch&) const override {
    const Part part = PartOf(tile);
    auto* const out = static_cast<uint8_t*>(operands.out) + part.pixel * w_.channels + part.channel;
    ForEachPatch(part, operands.get<uint8_t>(kX), [&](int64_t i, const Patch& patch) {
      family_.max_patch(patch, patch.rows * patch.columns < cells_ ? padding_code_ : 0,
                        out + i * w_.channels);
    });
    return true;
  }

 private:
  const uint8_t padding_code_;
};

class AveragePoolLayer : public PoolLayer {
 public:
  AveragePoolLayer(const AveragePoolOp& op, const Family& family)
      : PoolLayer(op.window, family),
        epilogue_(family, op, Type::kFloat, w_.channels),
        zero_point_(op.zero_point),
        count_padding_(op.count_padding),
        stride_(RoundUp(std::min(kChannels, w_.channels), 16)) {
    scratch_bytes_ = kPixels * stride_ * sizeof(float);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Part part = PartOf(tile);
    auto* const means = reinterpret_cast<float*>(scratch.data);
    ForEachPatch(part, operands.get<uint8_t>(kX), [&](int64_t i, const Patch& patch) {
      const int64_t count = count_padding_ ? cells_ : patch.rows * patch.columns;
      family_.average_patch(patch, zero_point_, static_cast<float>(std::max<int64_t>(count, 1)),
                            means + i * stride_);
    });
    const Destination to = epilogue_.To(operands);
    to.finish(*to.epilogue, BlockAt(to, {means, Type::kFloat}, stride_, part.pixel, part.pixels,
                                    part.channel, part.channels));
    return true;
  }

 private:
  const PreparedEpilogue epilogue_;
  const int zero_point_;
  const bool count_padding_;
  const int64_t stride_;
};

}  // namespace

std::unique_ptr<Layer> Prepare(const MaxPoolOp& op, const Target& target) {
  return std::make_unique<MaxPoolLayer>(op, target.family);
}

std::unique_ptr<Layer> Prepare(const AveragePoolOp& op, const Target& target) {
  return std::make_unique<AveragePoolLayer>(op, target.family);
}

}  // namespace octet
