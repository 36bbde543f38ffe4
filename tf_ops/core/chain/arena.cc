#include "tf_ops/core/chain/arena.h"

#include <algorithm>

#include "tf_ops/core/base/memory.h"

namespace octet {

ArenaLayout::ArenaLayout(const Chain& chain, const std::vector<Segment>& segments)
    : offsets_(chain.tensors.size(), kNone) {
  constexpr int64_t kMostBytes = int64_t{1} << 56;
  struct Place {
    int64_t begin, end;
    int last_reader;
  };
  const std::vector<int> last_readers = chain.LastReaders();
  std::vector<Place> taken;  // in order
  for (const Segment& segment : segments) {
    const auto over = [&](const Place& place) { return place.last_reader < segment.first; };
    taken.erase(std::remove_if(taken.begin(), taken.end(), over), taken.end());
    const int output = chain.steps[segment.end - 1].output;
    if (chain.tensors[output].external) continue;
    if (chain.tensors[output].bytes() > kMostBytes - bytes_) throw std::bad_alloc();
    // The lowest gap that fits is the likeliest to be in a cache.
    const int64_t size = RoundUp(chain.tensors[output].bytes(), kCacheLine);
    int64_t at = 0;
    auto next = taken.begin();
    for (; next != taken.end() && next->begin < at + size; ++next) at = next->end;
    taken.insert(next, {at, at + size, last_readers[output]});
    offsets_[output] = at;
    bytes_ = std::max(bytes_, at + size);
  }
}

}  // namespace octet
