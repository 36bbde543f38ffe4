// The product of bytes on AMX. It reads VNNI's panels. A block of two tiles of rows meets the panel
// 32 channels at a time, and its sums go to a buffer. The vector units finish them a few rows at a
// time between the next block's products, so that both kinds of unit work at once.
//
// While a core's other hardware thread is busy, no two tile instructions overlap, and a load takes
// nearly as long as a product. So what the vector units can do is left to them.
#ifndef TF_OPS_CORE_FAMILIES_AMX_GEMM_H_
#define TF_OPS_CORE_FAMILIES_AMX_GEMM_H_

#include "tf_ops/core/base/block.h"
#include "tf_ops/core/families/amx/tiles.h"
#include "tf_ops/core/families/vnni/codes.h"
#include "tf_ops/core/simd/zmm.h"

namespace octet {
namespace {

// Rows of sums that wait to be finished, in the order of the output.
template <int kVectors>
class Backlog {
 public:
  static constexpr int kWidth = kVectors * Zmm::kLanes, kGroup = 4;

  explicit Backlog(const GemmArgs& args)
      : codes_(args.codes ? *args.codes : CodeBlock{}),
        sums_(args.sums),
        sums_stride_(args.sums_stride) {
    int32_t any = 0;
    for (int n = 0; n < kWidth; ++n) any |= args.start[n];
    start_ = any ? args.start : nullptr;
  }

  bool changes_sums() const { return codes_.out || start_; }

  int size() const { return end_ - begin_; }

  // Only after Flush.
  void Add(const int32_t* row) { rows_[end_++] = row; }

  __attribute__((always_inline)) void Finish(int groups) {
    for (; groups > 0 && size() >= kGroup; --groups) Take<kGroup>();
  }

  __attribute__((noinline)) void Flush() {
    Finish(2 * kTileRows);
    while (size()) Take<1>();
    begin_ = end_ = 0;
  }

 private:
  template <int kRows>
  __attribute__((always_inline)) void Take() {
    Zmm::Int sums[kRows][kVectors];
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Load<Zmm::Int>(rows_[begin_ + r] + v * Zmm::kLanes);
      }
    }
    begin_ += kRows;
    if (start_) {
      OCTET_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        Zmm::Int& sum = sums[i % kRows][i / kRows];
        const auto start = Load<Zmm::Uint>(start_ + i / kRows * Zmm::kLanes);
        sum = BitCast<Zmm::Int>(BitCast<Zmm::Uint>(sum) + start);
      }
    }
    if (codes_.out) {
      const int64_t stride = codes_.stride;
      OCTET_UNROLL
      for (int r = kTileRows; r < kTileRows + kRows; ++r) {
        PrefetchToWrite(codes_.out + r * stride);
        if (codes_.residual) __builtin_prefetch(codes_.residual + r * stride);
      }
      return FinishTile<Zmm>(codes_, sums);
    }
    for (int r = 0; r < kRows; ++r, sums_ += sums_stride_) {
      for (int v = 0; v < kVectors; ++v) Store(sums_ + v * Zmm::kLanes, sums[r][v]);
    }
  }

  CodeBlock codes_;
  int32_t* sums_;
  const int64_t sums_stride_;
  const int32_t* start_;  // null if it is all 0
  const int32_t* rows_[2 * kTileRows];
  int begin_ = 0, end_ = 0;
};

template <int kVectors>
class TileProduct {
 public:
  explicit TileProduct(const GemmArgs& args)
      : args_(args),
        patches_(args.patches ? *args.patches : Patches{nullptr, kOneRun, 1}),
        lattice_(Corner(args.rows - 1) + 1),
        height_(DivideUp(lattice_, DivideUp(lattice_, kTileRows))),
        pieces_(PiecesOf(args.steps, kTileRows)),
        piece_steps_(args.steps / pieces_),
        turns_(DivideUp(kVectors, 2) * patches_.count * pieces_),
        ahead_(args.next),
        lines_(Min<int64_t>(
            DivideUp(args.next_bytes, kCacheLine * turns_ * DivideUp(lattice_, 2 * height_)),
            kMostLines)),
        backlog_(args) {}

  void Run() {
    ShapeTiles(height_, piece_steps_);
    const bool in_order = !backlog_.changes_sums() && !args_.patches;
    for (int64_t row = 0, block = 0; row < args_.rows; block ^= 1) {
      // A tile starts at the first row that is left, or early enough to end with the last one.
      int64_t first[2] = {}, end[2] = {row, row};
      int tiles = 0;
      for (int64_t r = row; tiles < 2 && r < args_.rows; end[tiles++] = r) {
        first[tiles] = Min(Corner(r), lattice_ - height_);
        if (!patches_.corners) r = first[tiles] + height_;
        while (r < args_.rows && Corner(r) < first[tiles] + height_) ++r;
      }
      Block b{.stride = 4 * (in_order ? args_.sums_stride : kWidth),
              .groups =
                  static_cast<int>(DivideUp(backlog_.size(), Backlog<kVectors>::kGroup * turns_))};
      for (int t = 0; t < 2; ++t) {
        b.a[t] = args_.a + first[t] * args_.a_stride;
        b.sums[t] = in_order ? args_.sums + first[t] * args_.sums_stride : buffers_[block][t][0];
      }
      tiles == 2 ? Multiply<2>(b) : Multiply<1>(b);
      if (in_order) {
        row = end[tiles - 1];
        continue;
      }
      backlog_.Flush();
      for (int t = 0; t < tiles; ++t) {
        for (; row < end[t]; ++row) backlog_.Add(buffers_[block][t][Corner(row) - first[t]]);
      }
    }
    backlog_.Flush();
  }

 private:
  static constexpr int kWidth = kVectors * Zmm::kLanes, kStepBytes = 4 * kWidth;
  static constexpr int64_t kOneRun[] = {0};
  static constexpr int64_t kMostCachedPanel = 16 << 10;  // A larger one would push out the inputs.
  static constexpr int64_t kMostLines = 32;              // as many as a turn reads

  struct Block {
    const uint8_t* a[2] = {};
    int32_t* sums[2] = {};
    int64_t stride;  // of the sums, in bytes
    int groups;      // of the backlog, for each turn
  };

  int64_t Corner(int64_t row) const { return patches_.corners ? patches_.corners[row] : row; }

  template <int kTile>
  OCTET_INLINE void LoadWeights(const uint8_t* from, bool streams) {
    streams ? StreamTile<kTile>(from, kStepBytes) : LoadTile<kTile>(from, kStepBytes);
  }

  template <int kTiles>
  void Multiply(const Block& b) {
    for (int v = 0; v + 2 <= kVectors; v += 2) Multiply<kTiles, 2>(b, v * Zmm::kLanes);
    if constexpr (kVectors % 2) Multiply<kTiles, 1>(b, kWidth - Zmm::kLanes);
  }

  template <int kTiles, int kColumns>
  __attribute__((noinline)) void Multiply(const Block& b, int channel) {
    constexpr bool kLower = kTiles == 2, kRight = kColumns == 2;
    ZeroTile<0>();
    if (kRight) ZeroTile<1>();
    if (kLower) ZeroTile<2>();
    if (kLower && kRight) ZeroTile<3>();
    const bool loads_inputs = channel == 0 || pieces_ * patches_.count > 1;
    const bool streams = args_.steps * patches_.count * kStepBytes > kMostCachedPanel;
    const uint8_t *const upper = b.a[0], *const lower = b.a[1];
    const uint8_t* panel = args_.panel + 4 * channel;
    const int64_t stride = args_.a_stride, piece = 4 * piece_steps_, bytes = 4 * args_.steps;
    const int groups = b.groups, lines = lines_;
    for (int64_t run = 0; run < patches_.count; ++run) {
      for (int64_t at = patches_.runs[run], end = at + bytes; at < end; at += piece) {
        if (loads_inputs) LoadTile<kInputs>(upper + at, stride);
        LoadWeights<kWeights>(panel, streams);
        DotTiles<0, kInputs, kWeights>();
        if (kRight) LoadWeights<kWeights + 1>(panel + kTileBytes, streams);
        if (kRight) DotTiles<1, kInputs, kWeights + 1>();
        if (kLower && loads_inputs) LoadTile<kInputs + 1>(lower + at, stride);
        if (kLower) DotTiles<2, kInputs + 1, kWeights>();
        if (kLower && kRight) DotTiles<3, kInputs + 1, kWeights + 1>();
        panel += piece * kWidth;
        for (int i = 0; i < lines; ++i) __builtin_prefetch(ahead_ + i * kCacheLine, 0, 2);
        ahead_ += lines * kCacheLine;
        backlog_.Finish(groups);
      }
    }
    StoreTile<0>(b.sums[0] + channel, b.stride);
    if (kRight) StoreTile<1>(b.sums[0] + channel + Zmm::kLanes, b.stride);
    if (kLower) StoreTile<2>(b.sums[1] + channel, b.stride);
    if (kLower && kRight) StoreTile<3>(b.sums[1] + channel + Zmm::kLanes, b.stride);
  }

  const GemmArgs args_;
  const Patches patches_;
  const int64_t lattice_, height_;  // rows at a_stride up to the last one, and those of a tile
  const int64_t pieces_, piece_steps_;
  const int64_t turns_;   // of the inner loop, for a block
  const uint8_t* ahead_;  // the weights to prefetch, `lines_` in each turn
  const int lines_;
  Backlog<kVectors> backlog_;
  alignas(kCacheLine) int32_t buffers_[2][2][kTileRows][kWidth];
};

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_AMX_GEMM_H_
