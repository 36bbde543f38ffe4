#include "tf_ops/core/conv/indirect.h"

#include <utility>

#include "tf_ops/core/base/prepared_epilogue.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/code_epilogue.h"
#include "tf_ops/core/conv/direct.h"
#include "tf_ops/core/conv/product.h"

namespace octet {
namespace {

// A box has about this many pixels to share each panel, and more where that is little work.
constexpr int64_t kPixels = 112, kMostPixels = 448, kWorthwhileMacs = 1 << 21;
constexpr double kMostCopyBytes = 512 << 10;

// The inputs from the first that `outputs` outputs read to the last.
int64_t Span(const Axis& a, int64_t outputs) {
  return (outputs - 1) * a.stride + (a.kernel - 1) * a.dilation + 1;
}

// Output pixels that are consecutive in memory: whole images, whole rows of one, or part of a row.
struct Box {
  int64_t pixels() const { return images * rows * columns; }
  double CopyBytes(const Window& w) const {
    return 1.0 * images * Span(w.y, rows) * Span(w.x, columns) * w.channels;
  }

  int64_t images, rows, columns;
};

// Cuts the output evenly into boxes of about `pixels` pixels.
Box BoxOf(const Window& w, int64_t pixels) {
  const auto even = [&](int64_t count, int64_t size) {
    return DivideUp(count,
                    std::clamp<int64_t>((2 * count * size + pixels) / (2 * pixels), 1, count));
  };
  const Box row{1, 1, even(w.x.output, 1)};
  if (row.columns < w.x.output) return row;
  const Box image{1, even(w.y.output, w.x.output), w.x.output};
  if (image.rows < w.y.output) return image;
  return {even(w.batch, image.pixels()), w.y.output, w.x.output};
}

int64_t BestPixels(const ConvOp& op) {
  const int64_t macs = Depth(op.shape) * std::min(op.shape.outputs, kChunk);
  return CodeEpilogue::Suits(op) ? std::clamp(kWorthwhileMacs / macs, kPixels, kMostPixels)
                                 : kPixels;
}

// Whether no kernel row reaches past the image, once it is rounded up to whole steps.
bool ReadsInPlace(const Window& w, const Gemm& gemm) {
  const auto inside = [](const Axis& a) { return !a.padding && Span(a, a.output) <= a.input; };
  return inside(w.y) && inside(w.x) && w.x.kernel * w.channels % gemm.step == 0;
}

// A tile is a box, for a chunk of channels. The scratch holds the sums, and then the copy.
class IndirectLayer : public Layer {
 public:
  IndirectLayer(const ConvOp& op, std::shared_ptr<const Product> product, int threads)
      : product_(std::move(product)),
        epilogue_(op.filter->family(), op, Type::kInt32, op.shape.outputs),
        w_(op.window),
        zero_point_(op.zero_point),
        in_place_(ReadsInPlace(w_, product_->gemm())),
        outputs_(op.shape.outputs),
        chunks_(DivideUp(outputs_, kChunk)),
        starts_(outputs_ + kChunk) {
    if (CodeEpilogue::Suits(op)) codes_.emplace(op);
    for (int64_t c = 0; c < outputs_; ++c)
      starts_[c] = -op.zero_point * op.filter->weights().sums[c];

    const int64_t pixels = OutputPixels(w_);
    const int64_t wanted = WantedTiles(threads, 1.0 * pixels * product_->panels().size());
    box_ = BoxOf(
        w_, std::min(BestPixels(op), DivideUp(pixels, std::max<int64_t>(wanted / 2 / chunks_, 1))));
    across_ = DivideUp(w_.x.output, box_.columns);
    down_ = DivideUp(w_.y.output, box_.rows);
    tiles_ = DivideUp(w_.batch, box_.images) * down_ * across_ * chunks_;

    row_bytes_ = (in_place_ ? w_.x.input : Span(w_.x, box_.columns)) * w_.channels;
    image_bytes_ = (in_place_ ? w_.y.input : Span(w_.y, box_.rows)) * row_bytes_;
    corners_.reserve(box_.pixels());
    for (int64_t image = 0; image < box_.images; ++image) {
      for (int64_t y = 0; y < box_.rows; ++y) {
        for (int64_t x = 0; x < box_.columns; ++x) {
          corners_.push_back(image * image_bytes_ + Offset(y * w_.y.stride, x * w_.x.stride));
        }
      }
    }
    for (int64_t y = 0; y < w_.y.kernel; ++y) runs_.push_back(Offset(y * w_.y.dilation, 0));
    copy_at_ = codes_ ? 0 : box_.pixels() * kChunk * sizeof(int32_t);
    scratch_bytes_ = copy_at_ + (in_place_ ? 0 : box_.images * image_bytes_ + kCacheLine);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const int64_t index = tile / chunks_, channel = tile % chunks_ * kChunk;
    const int64_t image = index / across_ / down_ * box_.images;
    const int64_t y = index / across_ % down_ * box_.rows, x = index % across_ * box_.columns;
    const Box box{std::min(box_.images, w_.batch - image), std::min(box_.rows, w_.y.output - y),
                  std::min(box_.columns, w_.x.output - x)};
    const uint8_t* a = operands.get<uint8_t>(kX) + image * ImageBytes(w_);
    if (in_place_) {
      a += Offset(y * w_.y.stride, x * w_.x.stride);
    } else {
      if (std::exchange(scratch.holds, index) != index) Copy(a, y, x, box, scratch.data + copy_at_);
      a = scratch.data + copy_at_;
    }

    const int64_t pixel = (image * w_.y.output + y) * w_.x.output + x;
    const Patches patches{corners_.data(), runs_.data(), static_cast<int64_t>(runs_.size())};
    Product::Args args{.a = a,
                       .stride = 0,
                       .rows = box.pixels(),
                       .extra = nullptr,
                       .group = 0,
                       .first = channel,
                       .channels = std::min(kChunk, outputs_ - channel),
                       .start = &starts_[channel],
                       .sums = reinterpret_cast<int32_t*>(scratch.data),
                       .patches = &patches,
                       .ahead = scratch.ahead};
    if (codes_) {
      const CodeBlock codes = codes_->At(operands, pixel, channel, args.channels, channel);
      args.codes = &codes;
      product_->Multiply(args);
      return true;
    }
    const Destination to = epilogue_.To(operands);
    const Block block =
        BlockAt(to, {args.sums, Type::kInt32}, kChunk, pixel, args.rows, channel, args.channels);
    Prefetch(*to.epilogue, block);
    product_->Multiply(args);
    to.finish(*to.epilogue, block);
    return true;
  }

  Ahead FirstWeights(int64_t tile) const override {
    return product_->Panel(0, tile % chunks_ * kChunk);
  }

 private:
  int64_t Offset(int64_t y, int64_t x) const { return y * row_bytes_ + x * w_.channels; }

  // Copies what lies under a box whose first output is (y, x), with the padding written out.
  void Copy(const uint8_t* images, int64_t y, int64_t x, const Box& box, uint8_t* copy) const {
    const int64_t top = y * w_.y.stride - w_.y.padding, left = x * w_.x.stride - w_.x.padding;
    const int64_t height = Span(w_.y, box.rows), width = Span(w_.x, box.columns), c = w_.channels;
    const int64_t before = std::clamp<int64_t>(-left, 0, width);
    const int64_t inner = std::max<int64_t>(std::min(w_.x.input - left, width) - before, 0);
    for (int64_t image = 0; image < box.images; ++image) {
      uint8_t* to = copy + image * image_bytes_;
      for (int64_t row = top; row < top + height; ++row, to += row_bytes_) {
        if (row < 0 || row >= w_.y.input || !inner) {
          std::memset(to, zero_point_, width * c);
          continue;
        }
        const int64_t from = ((image * w_.y.input + row) * w_.x.input + left + before) * c;
        std::memset(to, zero_point_, before * c);
        std::memcpy(to + before * c, images + from, inner * c);
        std::memset(to + (before + inner) * c, zero_point_, (width - before - inner) * c);
      }
    }
  }

  const std::shared_ptr<const Product> product_;
  const PreparedEpilogue epilogue_;
  std::optional<CodeEpilogue> codes_;
  const Window w_;
  const uint8_t zero_point_;
  const bool in_place_;
  const int64_t outputs_, chunks_;
  std::vector<int32_t> starts_;  // of each channel's sum: what the zero point adds
  Box box_;                      // The last along an axis may be smaller.
  int64_t across_, down_, row_bytes_, image_bytes_, copy_at_;
  std::vector<int64_t> corners_, runs_;
};

bool Handles(const ConvMethod&, const ConvOp& op) {
  const Gemm& gemm = op.filter->family().gemm;
  const Window& w = op.window;
  return gemm.is_full && !op.dynamic && op.shape.groups == 1 && !IsPointwise(w) &&
         w.x.dilation == 1 && ImageBytes(w) &&
         (ReadsInPlace(w, gemm) || BoxOf(w, BestPixels(op)).CopyBytes(w) <= kMostCopyBytes);
}

Cost CostOf(const ConvMethod&, const ConvOp& op) {
  constexpr double kPerRun = 0.7, kPerByte = 0.04;  // cycles
  const Family& family = op.filter->family();
  const Window& w = op.window;
  const Box box = BoxOf(w, BestPixels(op));
  const double depth = w.y.kernel * RoundUp(w.x.kernel * w.channels, family.gemm.step);
  const double macs = depth * RoundUp(op.shape.outputs, family.lanes);
  const double copied = ReadsInPlace(w, family.gemm) ? 0 : box.CopyBytes(w) / box.pixels();
  return DirectCost(op, macs / family.gemm.macs_per_cycle + kPerByte * copied +
                            kPerRun * w.y.kernel * DivideUp(op.shape.outputs, kChunk));
}

std::unique_ptr<Layer> PrepareLayer(const ConvMethod& method, const ConvOp& op, int threads) {
  const Family& family = op.filter->family();
  auto product = op.filter->Packed<Product>(method, family.gemm, family.lanes, op.filter->weights(),
                                            op.shape.height);
  return std::make_unique<IndirectLayer>(op, std::move(product), threads);
}

}  // namespace

const ConvMethod kIndirect = {"indirect", Handles, CostOf, PrepareLayer};

}  // namespace octet
