#include "tf_ops/core/rows/transpose.h"

#include <algorithm>

#include "tf_ops/core/base/memory.h"

namespace octet {
namespace {

// A tile has about this many codes, but enough lines to use much of each cache line that it reads.
constexpr int64_t kTileCodes = 8192, kFewestLines = 16;

// The output's axes, with neighbours joined where they are neighbours in the input too. There are
// at least two.
std::vector<Stride> JoinedAxes(const TransposeOp& op) {
  std::vector<Stride> axes = {{1, 0}, {op.rows, op.RowBytes()}};
  for (const Stride& axis : op.axes) {
    if (axis.size == 1) continue;
    if (axes.back().step == axis.size * axis.step) {
      axes.back() = {axes.back().size * axis.size, axis.step};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

// Copies a matrix whose codes lie `lines.step` and `line.step` apart.
void CopyLines(const uint8_t* from, Stride lines, Stride line, uint8_t* __restrict to) {
  if (line.step == 1) {
    for (int64_t i = 0; i < lines.size; ++i) {
      std::copy_n(from + i * lines.step, line.size, to + i * line.size);
    }
  } else if (lines.step == 1 && line.size == 2) {  // ShuffleNet's, which compilers vectorize
    for (int64_t i = 0; i < lines.size; ++i) {
      to[2 * i] = from[i];
      to[2 * i + 1] = from[line.step + i];
    }
  } else if (lines.size < std::min(line.size, kFewestLines / 2)) {
    for (int64_t i = 0; i < lines.size; ++i) {
      for (int64_t j = 0; j < line.size; ++j) *to++ = from[i * lines.step + j * line.step];
    }
  } else {
    for (int64_t j = 0; j < line.size; ++j) {
      for (int64_t i = 0; i < lines.size; ++i) {
        to[i * line.size + j] = from[i * lines.step + j * line.step];
      }
    }
  }
}

// A line runs along the output's last axis, and a tile is a run of lines.
class TransposeLayer : public Layer {
 public:
  explicit TransposeLayer(const TransposeOp& op)
      : outer_(JoinedAxes(op)),
        line_(outer_.back()),
        lines_(op.rows * op.RowBytes() / line_.size),
        tile_lines_(std::max(kTileCodes / line_.size, kFewestLines)) {
    outer_.pop_back();
    tiles_ = DivideUp(lines_, tile_lines_);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch&) const override {
    const int64_t end = std::min((tile + 1) * tile_lines_, lines_);
    const Stride down = outer_.back();
    for (int64_t first = tile * tile_lines_, count; first < end; first += count) {
      count = std::min(down.size - first % down.size, end - first);
      CopyLines(operands.get<uint8_t>(kX) + Start(first), {count, down.step}, line_,
                static_cast<uint8_t*>(operands.out) + first * line_.size);
    }
    return true;
  }

 private:
  // Where a line starts in the input.
  int64_t Start(int64_t line) const {
    int64_t at = 0;
    for (auto axis = outer_.rbegin(); line; line /= axis++->size) {
      at += line % axis->size * axis->step;
    }
    return at;
  }

  std::vector<Stride> outer_;
  const Stride line_;
  const int64_t lines_, tile_lines_;
};

}  // namespace

std::unique_ptr<Layer> Prepare(const TransposeOp& op, const Target&) {
  return std::make_unique<TransposeLayer>(op);
}

}  // namespace octet
