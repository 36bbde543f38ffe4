// Depthwise convolution for VNNI. Four rows of the image are interleaved, so that a word holds a
// column of taps of one channel and one vpdpbusd covers it. A kernel of 3 or 5 rows leaves bytes of
// its words to spare, so further rows of outputs use the same words with their weights shifted.
//
// Channels go in blocks that fill one vector with codes, and four with words. Interleaving leaves
// the channels out of order, and packing the results puts them back. A narrower block of a
// 3 x 3 filter is folded: the upper half of each vector works on the rows that come next.
#ifndef TF_OPS_CORE_FAMILIES_VNNI_INTERLEAVED_H_
#define TF_OPS_CORE_FAMILIES_VNNI_INTERLEAVED_H_

#include "tf_ops/core/conv/method.h"

namespace octet::interleaved {

// Outputs of a row that are computed at once, and that are staged at once.
constexpr int kPixels = 7, kStrip = 4 * kPixels;

// Words in a column of taps. The kernels take it from the width, and the height must agree.
static constexpr int64_t Groups(int64_t side) { return DivideUp(side, 4); }

// Output rows [y0, y1) of one image, for one block of channels.
struct Args {
  const Window* window;
  const uint8_t* image;  // from the block's first channel on
  uint8_t zero_point;
  int64_t y0, y1;
  int bytes;               // the block's channels
  int64_t together;        // output rows that share their staged words
  const uint8_t* weights;  // vectors [shift][group][4][kernel column]
  const int32_t* start;
  uint8_t* staged;  // vectors [group][column][4]
  Ahead* ahead;     // Staging prefetches from its front.

  // Either the kernel writes the image's codes...
  CodeBlock codes;
  // ...or it keeps the channels in order, and gives all but the first `skipped` to the epilogue.
  int32_t* sums;  // [together][kStrip][bytes]
  Destination destination;
  int64_t first_pixel, channel, skipped;
};

// A method's `gemm`.
struct Kernel : Gemm {
  void (*run)(const Args&);
  bool makes_codes;
};

bool Handles(const ConvMethod& method, const ConvOp& op);
Cost CostOf(const ConvMethod& method, const ConvOp& op);
std::unique_ptr<Layer> Prepare(const ConvMethod& method, const ConvOp& op, int threads);

}  // namespace octet::interleaved

#endif  // TF_OPS_CORE_FAMILIES_VNNI_INTERLEAVED_H_
