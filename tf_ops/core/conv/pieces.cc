#include "tf_ops/core/conv/pieces.h"

#include <algorithm>

#include "tf_ops/core/conv/own_epilogue.h"

namespace octet {
namespace {

// Neighbouring outputs whose same taps fall on the image.
struct Zone {
  int64_t first, count;
  Taps taps;
};

// For `count` outputs from `first` on, counted from there. One that sees only padding keeps a tap.
std::vector<Zone> ZonesOf(const Axis& a, int64_t first, int64_t count) {
  std::vector<Zone> zones;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t corner = (first + i) * a.stride - a.padding;
    const auto taps_before = [&](int64_t cell) {
      return std::min(DivideUp(std::max<int64_t>(cell - corner, 0), a.dilation), a.kernel);
    };
    const int64_t begin = std::min(taps_before(0), a.kernel - 1);
    const Taps taps{begin, std::max<int64_t>(taps_before(a.input) - begin, 1)};
    if (i && zones.back().taps.first == taps.first && zones.back().taps.count == taps.count) {
      ++zones.back().count;
    } else {
      zones.push_back({i, 1, taps});
    }
  }
  return zones;
}

// In products of one pixel and one input.
double CostOf(const std::vector<Piece>& pieces, const Window& w, const Gemm& gemm) {
  // A tile loads the weights once, and too short a one waits for its own sums.
  constexpr double kPerTile = 0.25, kPerPiece = 400;
  constexpr int64_t kLeastRows = 4;
  double cost = 0;
  for (const Piece& p : pieces) {
    const double rows =
        std::max(p.count, kLeastRows) + kPerTile * DivideUp(p.count, gemm.tile_rows);
    cost += kPerPiece + rows * p.y.count * p.x.count * w.channels;
  }
  return cost;
}

}  // namespace

std::vector<Piece> CutPieces(const Window& w, const Gemm& gemm, int64_t top, int64_t rows) {
  constexpr double kWorthwhile = 0.98;
  const int64_t width = w.x.output;
  const std::vector<Zone> columns = ZonesOf(w.x, 0, width);
  std::vector<Piece> pieces;
  for (const Zone& y : ZonesOf(w.y, top, rows)) {
    const std::vector<Piece> whole = {
        {y.first * width, 1, y.count * width, y.taps, {0, w.x.kernel}}};
    std::vector<Piece> cut;
    for (const Zone& x : columns) {
      const int64_t corner = y.first * width + x.first;
      if (x.count == 1) cut.push_back({corner, width, y.count, y.taps, x.taps});
      for (int64_t row = 0; x.count > 1 && row < y.count; ++row) {
        cut.push_back({corner + row * width, 1, x.count, y.taps, x.taps});
      }
    }
    const bool cuts = w.channels % gemm.step == 0 && CostOf(cut, w, gemm) < CostOf(whole, w, gemm);
    const std::vector<Piece>& best = cuts ? cut : whole;
    pieces.insert(pieces.end(), best.begin(), best.end());
  }
  const Piece all{0, 1, rows * width, {0, w.y.kernel}, {0, w.x.kernel}};
  if (CostOf(pieces, w, gemm) > kWorthwhile * CostOf({all}, w, gemm)) pieces.clear();
  return pieces;
}

void MultiplyPieces(const Gemm& gemm, int64_t step_bytes, const GemmArgs& whole,
                    const Pieces& pieces) {
  const Patches& all = *whole.patches;
  GemmArgs args = whole;
  Patches patches;
  CodeBlock codes;
  args.patches = &patches;
  if (whole.codes) args.codes = &codes;
  args.next_bytes = 0;
  for (int64_t image = 0; image < pieces.images; ++image) {
    for (const Piece& p : pieces.each) {
      const int64_t pixel = image * (whole.rows / pieces.images) + p.pixel;
      const bool is_column = p.step > 1;
      args.a = whole.a + p.x.first * pieces.channels + (is_column ? all.corners[pixel] : 0);
      args.rows = p.count;
      args.steps = DivideUp(p.x.count * pieces.channels, gemm.step);
      const int64_t first_step = p.y.first * whole.steps + p.x.first * pieces.channels / gemm.step;
      args.panel = whole.panel + first_step * step_bytes;
      patches = {.corners = is_column ? pieces.column : all.corners + pixel,
                 .runs = all.runs + p.y.first,
                 .count = p.y.count,
                 .panel_gap = (whole.steps - args.steps) * step_bytes};
      args.next += args.next_bytes;
      args.next_bytes = whole.next_bytes * p.count / whole.rows;
      if (whole.codes) {
        codes = Moved(*whole.codes, 0, pixel * whole.codes->stride);
        codes.stride *= p.step;
      } else {
        args.sums = whole.sums + pixel * whole.sums_stride;
        args.sums_stride = whole.sums_stride * p.step;
      }
      gemm.multiply(args);
    }
  }
}

}  // namespace octet
