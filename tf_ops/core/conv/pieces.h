// Cuts a box of outputs into pieces whose products leave out the taps that fall on padding. Those
// are a sixth of all in a 3 x 3 layer on a 7 x 7 image. The padding must be the code 0.
#ifndef TF_OPS_CORE_CONV_PIECES_H_
#define TF_OPS_CORE_CONV_PIECES_H_

#include <vector>

#include "tf_ops/core/base/family.h"

namespace octet {

// Kernel rows or columns.
struct Taps {
  int64_t first, count;
};

// `count` of a box's pixels, `step` apart: part of a row, whole rows, or part of a column.
struct Piece {
  int64_t pixel, step, count;
  Taps y, x;
};

// Pieces that cover `rows` whole rows of one image's outputs from `top` on, or none if they would
// not be quicker than the whole.
std::vector<Piece> CutPieces(const Window& w, const Gemm& gemm, int64_t top, int64_t rows);

// The pieces of one image, and of each that follows it in a box.
struct Pieces {
  const std::vector<Piece>& each;
  int64_t images, channels;
  const int64_t* column;  // the corners of a column that starts at 0
};

// Does what gemm.multiply(whole) does, for a product that reads patches.
void MultiplyPieces(const Gemm& gemm, int64_t step_bytes, const GemmArgs& whole,
                    const Pieces& pieces);

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_PIECES_H_
