#include "tf_ops/core/conv/indirect.h"

#include <utility>

#include "tf_ops/core/base/prepared_epilogue.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/direct.h"
#include "tf_ops/core/conv/own_epilogue.h"
#include "tf_ops/core/conv/product.h"

namespace octet {
namespace {

// A box has about this many pixels to share each panel, and more where that is little work.
constexpr int64_t kPixels = 112, kMostPixels = 448, kTilePixels = 224, kWorthwhileMacs = 1 << 21;
constexpr double kMostCopyBytes = 512 << 10;

constexpr int64_t kCopyUnit = 16;   // bytes, in which a group's channels are copied
constexpr int64_t kWidestCut = 32;  // A wider image has too little padding to cut it into pieces.

// The op's window over the channels of one matrix.
Window MatrixInput(const ConvOp& op) {
  Window w = op.window;
  w.channels = Matrices(op.shape).inputs;
  return w;
}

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
  if (op.filter->family().gemm.tile_steps) return kTilePixels;
  const Matrices matrices(op.shape);
  const int64_t macs = matrices.depth * std::min(matrices.outputs, kChunk);
  return CodeEpilogue::Suits(op) ? std::clamp(kWorthwhileMacs / macs, kPixels, kMostPixels)
                                 : kPixels;
}

Box CutBox(const ConvOp& op, const Product& product, int threads) {
  const int64_t pixels = OutputPixels(op.window), groups = product.groups();
  const int64_t chunks = groups * DivideUp(product.panels().channels(), kChunk);
  int64_t wanted = WantedTiles(threads, 1.0 * pixels * groups * product.panels().size());
  if (product.gemm().tile_steps && Depth(op.shape) > pixels) wanted /= 4;  // as in direct.cc
  const int64_t boxes = std::max<int64_t>(wanted / 2 / chunks, 1);
  return BoxOf(op.window, std::min(BestPixels(op), DivideUp(pixels, boxes)));
}

// Whether no kernel row reaches past the image, once it is rounded up to whole steps. Tiles need
// the copy's layout, and a group needs its own channels side by side.
bool ReadsInPlace(const ConvOp& op) {
  const Window& w = op.window;
  const Gemm& gemm = op.filter->family().gemm;
  const auto inside = [](const Axis& a) { return !a.padding && Span(a, a.output) <= a.input; };
  return !gemm.tile_steps && Matrices(op.shape).count == 1 && inside(w.y) && inside(w.x) &&
         w.x.kernel * w.channels % gemm.step == 0;
}

// Where the inputs under a box lie. For a product on tiles, all patches start a multiple of
// `patch_bytes` apart and few such places are no output's. So the rows are dealt out to as many
// planes as the stride is high, and neighbouring rows share their padding.
struct Layout {
  Layout(const Window& w, const Gemm& gemm, const Box& box, bool in_place)
      : planes(gemm.tile_steps ? w.y.stride : 1), patch_bytes(w.x.stride * w.channels) {
    int64_t width = in_place ? w.x.input : Span(w.x, box.columns);
    if (gemm.tile_steps) {
      const int64_t shared = std::min(w.x.padding, width - w.x.padding - w.x.input);
      if (box.columns == w.x.output && shared > 0) width -= shared;
      width = RoundUp(std::max(width, box.columns * w.x.stride), w.x.stride);
    }
    row_bytes = width * w.channels;
    image_bytes = DivideUp(in_place ? w.y.input : Span(w.y, box.rows), planes) * row_bytes;
    plane_bytes = box.images * image_bytes;
  }

  int64_t Row(int64_t image, int64_t y) const {
    return y % planes * plane_bytes + image * image_bytes + y / planes * row_bytes;
  }

  int64_t planes, patch_bytes, row_bytes, image_bytes, plane_bytes;
};

// A tile is a box, for a chunk of one group's channels. The scratch holds the sums, and then the
// copy.
class IndirectLayer : public Layer {
 public:
  IndirectLayer(const ConvOp& op, std::shared_ptr<const Product> product, int threads)
      : product_(std::move(product)),
        epilogue_(op.filter->family(), op, Type::kInt32, op.shape.outputs),
        w_(MatrixInput(op)),
        zero_point_(op.zero_point),
        in_place_(ReadsInPlace(op)),
        groups_(product_->groups()),
        outputs_(product_->panels().channels()),
        chunks_(DivideUp(outputs_, kChunk)),
        starts_(op.shape.outputs + kChunk),
        box_(CutBox(op, *product_, threads)),
        layout_(w_, product_->gemm(), box_, in_place_) {
    if (CodeEpilogue::Suits(op)) codes_.emplace(op);
    for (int64_t c = 0; c < op.shape.outputs; ++c)
      starts_[c] = -op.zero_point * op.filter->weights().sums[c];
    across_ = DivideUp(w_.x.output, box_.columns);
    down_ = DivideUp(w_.y.output, box_.rows);
    tiles_ = DivideUp(w_.batch, box_.images) * down_ * across_ * groups_ * chunks_;

    const int64_t unit = product_->gemm().tile_steps ? layout_.patch_bytes : 1;
    corners_.reserve(box_.pixels());
    for (int64_t image = 0; image < box_.images; ++image) {
      for (int64_t y = 0; y < box_.rows; ++y) {
        for (int64_t x = 0; x < box_.columns; ++x) {
          corners_.push_back(Corner(image, y, x) / unit);
        }
      }
    }
    for (int64_t y = 0; y < w_.y.kernel; ++y) runs_.push_back(layout_.Row(0, y * w_.y.dilation));
    const bool skips =
        !op.zero_point && !product_->gemm().tile_steps && across_ == 1 && w_.x.output <= kWidestCut;
    for (int64_t y = 0; skips && y < w_.y.output; y += box_.rows) {
      pieces_.push_back(CutPieces(w_, product_->gemm(), y, std::min(box_.rows, w_.y.output - y)));
    }
    for (int64_t y = 0; skips && y < box_.rows; ++y) column_.push_back(Corner(0, y, 0));
    copy_at_ = codes_ ? 0 : box_.pixels() * kChunk * sizeof(int32_t);
    const int64_t overrun = w_.x.kernel * w_.channels + product_->panels().depth();
    scratch_bytes_ = copy_at_ + (in_place_ ? 0 : layout_.planes * layout_.plane_bytes + overrun);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const int64_t input = tile / chunks_, index = input / groups_, group = input % groups_;
    const int64_t first = tile % chunks_ * kChunk, channel = group * outputs_ + first;
    const int64_t image = index / across_ / down_ * box_.images;
    const int64_t y = index / across_ % down_ * box_.rows, x = index % across_ * box_.columns;
    const Box box{std::min(box_.images, w_.batch - image), std::min(box_.rows, w_.y.output - y),
                  std::min(box_.columns, w_.x.output - x)};
    const uint8_t* a =
        operands.get<uint8_t>(kX) + image * ImageBytes(w_) * groups_ + group * w_.channels;
    if (in_place_) {
      a += Corner(0, y, x);
    } else {
      if (std::exchange(scratch.holds, input) != input) Copy(a, y, x, box, scratch.data + copy_at_);
      a = scratch.data + copy_at_;
    }

    const int64_t pixel = (image * w_.y.output + y) * w_.x.output + x;
    const Patches patches{corners_.data(), runs_.data(), static_cast<int64_t>(runs_.size())};
    Product::Args args{.a = a,
                       .stride = layout_.patch_bytes,
                       .rows = box.pixels(),
                       .extra = nullptr,
                       .group = group,
                       .first = first,
                       .channels = std::min(kChunk, outputs_ - first),
                       .start = &starts_[channel],
                       .sums = reinterpret_cast<int32_t*>(scratch.data),
                       .patches = &patches,
                       .ahead = scratch.ahead};
    std::optional<Pieces> pieces;
    if (!pieces_.empty() && !pieces_[index % down_].empty()) {
      args.pieces =
          &pieces.emplace(Pieces{pieces_[index % down_], box.images, w_.channels, column_.data()});
    }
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
    return product_->Panel(tile / chunks_ % groups_, tile % chunks_ * kChunk);
  }

 private:
  int64_t Corner(int64_t image, int64_t y, int64_t x) const {
    return layout_.Row(image, y * w_.y.stride) + x * layout_.patch_bytes;
  }

  // Copies what lies under a box whose first output is (y, x), with the padding written out.
  void Copy(const uint8_t* images, int64_t y, int64_t x, const Box& box, uint8_t* copy) const {
    const int64_t top = y * w_.y.stride - w_.y.padding, left = x * w_.x.stride - w_.x.padding;
    const int64_t height = Span(w_.y, box.rows), width = Span(w_.x, box.columns), c = w_.channels;
    const int64_t before = std::clamp<int64_t>(-left, 0, width);
    const int64_t inner = std::max<int64_t>(std::min(w_.x.input - left, width) - before, 0);
    for (int64_t image = 0; image < box.images; ++image) {
      for (int64_t row = top; row < top + height; ++row) {
        uint8_t* const to = copy + layout_.Row(image, row - top);
        if (row < 0 || row >= w_.y.input || !inner) {
          std::memset(to, zero_point_, width * c);
          continue;
        }
        const int64_t from =
            ((image * w_.y.input + row) * w_.x.input + left + before) * c * groups_;
        std::memset(to, zero_point_, before * c);
        CopyCells(images + from, inner, to + before * c);
        std::memset(to + (before + inner) * c, zero_point_, (width - before - inner) * c);
      }
    }
  }

  void CopyCells(const uint8_t* from, int64_t count, uint8_t* to) const {
    const int64_t c = w_.channels, stride = c * groups_;
    if (groups_ == 1) return void(std::memcpy(to, from, count * c));
    for (int64_t next = 0; next < c; next += kCopyUnit) {
      const int64_t at = std::min(next, c - kCopyUnit);
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(to + at + i * c, from + at + i * stride, kCopyUnit);
    }
  }

  const std::shared_ptr<const Product> product_;
  const PreparedEpilogue epilogue_;
  std::optional<CodeEpilogue> codes_;
  const Window w_;
  const uint8_t zero_point_;
  const bool in_place_;
  const int64_t groups_, outputs_, chunks_;  // The last two are of one group.
  std::vector<int32_t> starts_;              // of each channel's sum: what the zero point adds
  const Box box_;                            // The last along an axis may be smaller.
  const Layout layout_;
  int64_t across_, down_, copy_at_;
  std::vector<int64_t> corners_, runs_, column_;
  std::vector<std::vector<Piece>> pieces_;  // for each box down an image, or for none
};

bool Handles(const ConvMethod&, const ConvOp& op) {
  const Gemm& gemm = op.filter->family().gemm;
  const Window w = MatrixInput(op);
  // A depthwise filter has methods of its own, which the estimate for tiles would undercut.
  if (op.shape.groups > 1 && (op.shape.inputs == 1 || w.channels < kCopyUnit)) return false;
  constexpr int64_t kMostTileStride = 8;  // A layout grows with the strides.
  if (gemm.tile_steps && std::max(w.y.stride, w.x.stride) > kMostTileStride) return false;
  return gemm.is_full && !op.dynamic && !IsPointwise(w) && w.x.dilation == 1 && ImageBytes(w) &&
         (ReadsInPlace(op) || BoxOf(w, BestPixels(op)).CopyBytes(w) <= kMostCopyBytes);
}

Cost CostOf(const ConvMethod&, const ConvOp& op) {
  constexpr double kPerRun = 0.7, kPerByte = 0.04;  // cycles
  const Family& family = op.filter->family();
  const Window w = MatrixInput(op);
  const Matrices matrices(op.shape);
  const Box box = BoxOf(w, BestPixels(op));
  const double depth = w.y.kernel * CostlyRun(family.gemm, w.x.kernel * w.channels);
  const double macs = depth * RoundUp(matrices.outputs, family.lanes);
  const double copied = ReadsInPlace(op) ? 0 : box.CopyBytes(w) / box.pixels();
  const double runs = !family.gemm.tile_steps * w.y.kernel * DivideUp(matrices.outputs, kChunk);
  return DirectCost(op, matrices.count * (macs / family.gemm.macs_per_cycle + kPerByte * copied +
                                          kPerRun * runs));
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
