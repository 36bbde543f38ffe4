#include "tf_ops/core/rows/images.h"

#include <algorithm>
#include <utility>

#include "tf_ops/core/base/float_mode.h"
#include "tf_ops/core/base/prepared_epilogue.h"

namespace octet {
namespace {

// A tile's floats stay in the first-level cache on their way to the epilogue.
constexpr int64_t kTileValues = 4096, kTileChannels = 256, kPadding = 16;

// Cuts each of `runs` runs of `length` output pixels into tiles.
class ImageLayer : public Layer {
 protected:
  struct Part {
    int64_t run, first, pixels, channel, channels;
  };

  ImageLayer(const EpilogueOp& op, const Family& family, int64_t runs, int64_t length,
             int64_t channels)
      : family_(family),
        zero_point_(op.zero_point),
        epilogue_(family, op, Type::kFloat, channels),
        length_(length),
        channels_(channels),
        pixels_(kTileValues / RoundUp(std::min(channels, kTileChannels), kPadding)),
        pieces_(DivideUp(length, pixels_)),
        chunks_(DivideUp(channels, kTileChannels)) {
    tiles_ = runs * pieces_ * chunks_;
    scratch_bytes_ = kTileValues * sizeof(float);
  }

  Part PartOf(int64_t tile) const {
    const int64_t piece = tile / chunks_, first = piece % pieces_ * pixels_;
    const int64_t channel = tile % chunks_ * kTileChannels;
    return {.run = piece / pieces_,
            .first = first,
            .pixels = std::min(pixels_, length_ - first),
            .channel = channel,
            .channels = std::min(kTileChannels, channels_ - channel)};
  }

  static int64_t StrideOf(const Part& part) { return RoundUp(part.channels, kPadding); }

  // Takes the part's floats from the start of the scratch.
  void Finish(const Part& part, const Operands& operands, const Scratch& scratch) const {
    const Destination to = epilogue_.To(operands);
    to.finish(*to.epilogue,
              BlockAt(to, {scratch.data, Type::kFloat}, StrideOf(part),
                      part.run * length_ + part.first, part.pixels, part.channel, part.channels));
  }

  const Family& family_;
  const int zero_point_;

 private:
  const PreparedEpilogue epilogue_;
  const int64_t length_, channels_, pixels_, pieces_, chunks_;
};

// Each thread sums the samples that it meets by itself. That is a small part of the work, and
// saves the threads a meeting.
class GroupNormLayer : public ImageLayer {
 public:
  GroupNormLayer(const GroupNormOp& op, const Family& family)
      : ImageLayer(op, family, op.norm.batch, op.norm.pixels, op.norm.channels),
        norm_(op.norm),
        normalize_(family.finisher(Type::kUint8, ToFloats(nullptr), false)) {
    scratch_bytes_ += norm_.channels * (sizeof(CodeSums) + 2 * sizeof(float));
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Part part = PartOf(tile);
    const int64_t channels = norm_.channels;
    const uint8_t* const x = operands.get<uint8_t>(kX) + part.run * norm_.pixels * channels;
    auto* const sums = reinterpret_cast<CodeSums*>(scratch.data + kTileValues * sizeof(float));
    auto* const maps = reinterpret_cast<float*>(sums + channels);
    if (std::exchange(scratch.holds, part.run) != part.run) Measure(x, sums, maps);
    normalize_(ToFloats(maps),
               {.source = {x + part.first * channels + part.channel, Type::kUint8, zero_point_},
                .source_stride = channels,
                .rows = part.pixels,
                .channel = part.channel,
                .channels = part.channels,
                .residual = nullptr,
                .out = scratch.data,
                .stride = StrideOf(part)});
    Finish(part, operands, scratch);
    return true;
  }

 private:
  // `maps` holds the channels' factors, and then their offsets.
  Epilogue ToFloats(const float* maps) const {
    Epilogue e;
    e.scale = {maps};
    e.bias = {maps ? maps + norm_.channels : nullptr};
    e.type = Type::kFloat;
    return e;
  }

  void Measure(const uint8_t* x, CodeSums* sums, float* maps) const {
    constexpr int64_t kPixels = 256;
    const int64_t channels = norm_.channels;
    std::fill_n(sums, channels, CodeSums{});
    for (int64_t first = 0; first < norm_.pixels; first += kPixels) {
      family_.sum_patch({.first = x + first * channels,
                         .rows = 1,
                         .columns = std::min(kPixels, norm_.pixels - first),
                         .row_stride = 0,
                         .pixel_stride = channels,
                         .channels = channels},
                        zero_point_, sums);
    }
    for (int64_t group = 0; group < norm_.groups; ++group) {
      NormalizeGroup(norm_, group, sums, maps, maps + channels);
    }
  }

  const GroupNorm norm_;
  const Finisher normalize_;
};

class ResizeLayer : public ImageLayer {
 public:
  ResizeLayer(const ResizeOp& op, const Family& family)
      : ImageLayer(op, family, op.resize.batch * op.resize.y.output, op.resize.x.output,
                   op.resize.channels),
        r_(op.resize) {
    const IeeeFloatMode mode;
    for (int64_t x = 0; x < r_.x.output; ++x) columns_.push_back(Locate(r_.x, x));
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Part part = PartOf(tile);
    const Between rows = Locate(r_.y, part.run % r_.y.output);
    const int64_t row_bytes = r_.x.input * r_.channels;
    const uint8_t* const image =
        operands.get<uint8_t>(kX) + part.run / r_.y.output * r_.y.input * row_bytes + part.channel;
    family_.blend({.top = image + rows.low * row_bytes,
                   .bottom = image + rows.high * row_bytes,
                   .weight = rows.weight,
                   .columns = &columns_[part.first],
                   .pixels = part.pixels,
                   .pixel_stride = r_.channels,
                   .channels = part.channels,
                   .zero_point = zero_point_,
                   .out = reinterpret_cast<float*>(scratch.data)});
    Finish(part, operands, scratch);
    return true;
  }

 private:
  const Resize r_;
  std::vector<Between> columns_;
};

}  // namespace

std::unique_ptr<Layer> Prepare(const GroupNormOp& op, const Target& target) {
  return std::make_unique<GroupNormLayer>(op, target.family);
}

std::unique_ptr<Layer> Prepare(const ResizeOp& op, const Target& target) {
  return std::make_unique<ResizeLayer>(op, target.family);
}

}  // namespace octet
