// Exact products of bytes on x86 without VNNI.
//
// vpmaddubsw does twice the products of vpmaddwd, but saturates the sum of each pair to int16.
// Whether that can happen depends on the weights alone, so packing can rule it out:
//
// - A *step* is four input channels: two pairs for each output channel. A pair is safe if it sums
//   to at most 128 in size. Where one is not, its larger weight moves to an extra step.
// - A *chain* is several steps added up in int16 before they are widened. If a lane's weights have
//   magnitudes that sum to at most 257, its sum spans at most 255 * 257 = 65535 values, and a
//   known offset centres them on int16.
//
// Trained weights are mostly small, so few steps are extra and chains are about three steps long.
#ifndef TF_OPS_CORE_CHAINS_H_
#define TF_OPS_CORE_CHAINS_H_

#include <cstdint>
#include <vector>

namespace octet {

// A chained panel is this header, then `data_bytes` of data, then the program. For each chain, the
// data holds the int16 offsets and then each step's weights; the program holds, as uint32, the
// number of steps and then each step's first input channel.
struct alignas(64) ChainHeader {
  static constexpr int kMaxChannels = 16;
  uint32_t corrections[kMaxChannels];  // minus the sum of each channel's offsets
  uint32_t chains, data_bytes;
};

// Appends to `out` the chained form of a panel packed as [steps][channels][4]. Returns its vector
// operations as a share of those that vpmaddwd would take.
double PackChains(const int8_t* panel, int64_t steps, int64_t channels, std::vector<uint8_t>* out);

}  // namespace octet

#endif  // TF_OPS_CORE_CHAINS_H_
