// Arm's i8mm takes unsigned codes as they are. Its usmmla multiplies 2 rows by 2 channels over a
// depth of 8, twice the work of a dot product, so the matrix kernel has a tile of its own.
#include "tf_ops/core/simd/make_family.h"
#include "tf_ops/core/simd/neon.h"

namespace octet {
namespace {

struct MixedDot : NeonByteDot<Input::kBytes> {
  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    return vusdotq_s32(sum, BitCast<uint8x16_t>(x), BitCast<int8x16_t>(w));
  }
};

constexpr int kStep = 8;

// A register holds the sums [row 0: two channels, row 1: the same two]. An odd last row is doubled.
template <int kRows, int kVectors>
void MatrixTile(const GemmArgs& args, int64_t row, Prefetcher& prefetch) {
  constexpr int kRowPairs = (kRows + 1) / 2, kChannelPairs = 2 * kVectors;
  int32x4_t sums[kRowPairs][kChannelPairs];
  OCTET_UNROLL
  for (int c = 0; c < kChannelPairs; ++c) {
    const int32x2_t start = vld1_s32(args.start + 2 * c);
    OCTET_UNROLL
    for (int r = 0; r < kRowPairs; ++r) sums[r][c] = vcombine_s32(start, start);
  }
  const int64_t stride = args.a_stride;
  const uint8_t* a = args.a + row * stride;
  const uint8_t* panel = args.panel;
  for (int64_t left = args.steps; left > 0; --left, a += kStep) {
    prefetch();
    uint8x16_t x[kRowPairs];
    OCTET_UNROLL
    for (int r = 0; r < kRowPairs; ++r) {
      x[r] =
          vcombine_u8(vld1_u8(a + 2 * r * stride), vld1_u8(a + Min(2 * r + 1, kRows - 1) * stride));
    }
    OCTET_UNROLL
    for (int c = 0; c < kChannelPairs; ++c, panel += 2 * kStep) {
      const auto w = Load<int8x16_t>(panel);
      OCTET_UNROLL
      for (int r = 0; r < kRowPairs; ++r) sums[r][c] = vusmmlaq_s32(sums[r][c], x[r], w);
    }
  }
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    int32_t* const out = args.sums + (row + r) * args.sums_stride;
    OCTET_UNROLL
    for (int c = 0; c < kChannelPairs; ++c) {
      vst1_s32(out + 2 * c, r % 2 ? vget_high_s32(sums[r / 2][c]) : vget_low_s32(sums[r / 2][c]));
    }
  }
}

void MultiplyMatrices(const GemmArgs& args) {
  Prefetcher prefetcher(args, DivideUp(args.rows, MixedDot::kRows) * args.steps);
  WithConstant<MixedDot::kVectors>(args.vectors, [&](auto vectors) {
    ForEachTile<MixedDot::kRows>(args.rows, [&](auto rows, int64_t row, int64_t tiles) {
      for (; tiles > 0; --tiles, row += rows)
        MatrixTile<rows, decltype(vectors)::value>(args, row, prefetcher);
    });
  });
}

constexpr Family Make() {
  Family family = MakeFamily<MixedDot>("neon_i8mm");
  family.gemm.multiply = MultiplyMatrices;
  family.gemm.step = family.gemm.step_bytes = kStep;
  family.gemm.macs_per_cycle *= 2;
  return family;
}

}  // namespace

constexpr Family kNeonI8mm = Make();

}  // namespace octet
