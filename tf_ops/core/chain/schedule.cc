// Fusing saves a tensor's trip through the outer caches and a meeting of the threads. It costs the
// rows that cold threads compute again, and a pass over the weights for each strip. The prices
// below are cycles on one core, fitted to whole models on two Zen 3 cores.
#include "tf_ops/core/chain/schedule.h"

#include <algorithm>
#include <cmath>

#include "tf_ops/core/base/cache_size.h"
#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/chain/fusion.h"

namespace octet {
namespace {

// These bound the work of planning and the size of a thread's buffers.
constexpr int kMostSteps = 16;
constexpr int64_t kMostRows = 4096, kMostBufferBytes = 4 << 20;

// What a thread can expect to stay in its own caches.
double CacheBytes() { return 0.6 * OwnCacheBytes(); }

// To write a tensor and read it again.
double Traffic(double bytes, int threads) {
  constexpr double kOwnCache = 0.02, kFartherAway = 0.8;  // for a byte
  return bytes * (threads == 1 && bytes <= CacheBytes() ? kOwnCache : kFartherAway);
}

// The time until all threads have done `tiles` tiles of `cycles` in all, and have met. The last
// tile may be part of one.
double Elapsed(double cycles, double tiles, int threads) {
  constexpr double kMeeting = 3000, kStraggling = 0.05;  // of a tile
  if (threads == 1) return cycles;
  return (std::ceil(tiles / threads) + kStraggling) * cycles / tiles + kMeeting;
}

class Pricer {
 public:
  Pricer(const Chain& chain, const Target& target)
      : chain_(chain), threads_(target.threads), cold_rows_(chain.tensors.size()) {
    for (const Chain::Step& step : chain.steps) {
      costs_.push_back(CostOf(chain, step, target.family));
      axes_.push_back(RowsOf(chain, step));
    }
  }

  double Alone(int s) const {
    const double cycles = costs_[s].cycles + Traffic(Output(s).bytes(), threads_);
    return Elapsed(cycles, 8 * threads_, threads_);
  }

  // Calls visit(first, time) for the segments that end with step `last`, back to step `earliest`.
  template <class Visit>
  void ForEachStart(int earliest, int last, int64_t strip_rows, Visit visit) {
    constexpr double kPerBand = 1500, kNearWeights = 0.02,
                     kFarWeights = 0.15;  // those two for a byte
    const Chain::Tensor& out = Output(last);
    const double strips = DivideUp(out.rows, strip_rows), tiles = out.batch * strips;
    double cycles = Traffic(out.bytes(), threads_), cold_start = 0, buffers = 0, weights = 0;
    for (int s = earliest; s < last; ++s) cold_rows_[chain_.steps[s].output] = 0;
    cold_rows_[chain_.steps[last].output] = strip_rows;
    for (int s = last; s >= earliest; --s) {
      const Chain::Step& step = chain_.steps[s];
      const Cost& cost = costs_[s];
      const Axis& axis = *axes_[s];
      const int64_t cold = std::min(cold_rows_[step.output], axis.output);
      const int64_t warm = DivideUp(strip_rows * axis.output, out.rows);
      const double per_row = cost.cycles / out.batch / RoundUp(axis.output, cost.row_multiple);
      const double idle_rows = RoundUp(warm, cost.row_multiple) - warm;
      cycles += cost.cycles + tiles * kPerBand + (tiles - out.batch) * idle_rows * per_row;
      cold_start += std::max<int64_t>(cold - warm, 0) * per_row;
      weights += cost.weight_bytes;
      for (size_t i = 0; i < step.inputs.size(); ++i) {
        if (step.inputs[i] == Chain::kAbsent) continue;
        const int64_t span = (cold - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
        int64_t& rows = cold_rows_[step.inputs[i]];
        rows = std::max(rows, i == kX ? span : cold);
      }
      if (s == last) continue;
      buffers += 1.0 * cold * Output(s).row_bytes;
      if (buffers > kMostBufferBytes) return;
      const double per_weight = buffers + weights > CacheBytes() ? kFarWeights : kNearWeights;
      const double total = cycles + tiles * (Traffic(buffers, 1) + weights * per_weight);
      visit(s, Elapsed(total, 1.0 * out.batch * out.rows / strip_rows, threads_) +
                   (threads_ > 1 ? cold_start : 0));
    }
  }

 private:
  const Chain::Tensor& Output(int s) const { return chain_.tensors[chain_.steps[s].output]; }

  const Chain& chain_;
  const int threads_;
  std::vector<Cost> costs_;
  std::vector<std::optional<Axis>> axes_;
  std::vector<int64_t> cold_rows_;  // by tensor: what a cold strip needs
};

}  // namespace

std::vector<int> EarliestStarts(const Chain& chain) {
  const std::vector<int> last_readers = chain.LastReaders();
  std::vector<bool> fusible;
  std::vector<int> starts;
  for (const Chain::Step& step : chain.steps) {
    const int last = starts.size();
    fusible.push_back(RowsOf(chain, step) && chain.tensors[step.output].rows <= kMostRows);
    const auto may_join = [&](int s) {
      const int reader = last_readers[chain.steps[s].output];
      return fusible[s] && reader != Chain::kAbsent && reader <= last && last - s < kMostSteps &&
             InputsOf(chain, {s, last + 1}).size() <= kMaxOperands;
    };
    int first = last;
    while (fusible[last] && first > 0 && may_join(first - 1)) --first;
    starts.push_back(first);
  }
  return starts;
}

std::vector<Segment> Unfused(const Chain& chain) {
  std::vector<Segment> segments;
  for (int s = 0; s < static_cast<int>(chain.steps.size()); ++s) segments.push_back({s, s + 1});
  return segments;
}

std::vector<Segment> Schedule(const Chain& chain, const Target& target) {
  const int count = chain.steps.size();
  if (count < 2) return Unfused(chain);
  const std::vector<int> earliest = EarliestStarts(chain);
  Pricer pricer(chain, target);
  // For the first n steps: their least time, and the segment that it ends with.
  std::vector<double> least(count + 1);
  std::vector<Segment> ending(count + 1);
  for (int last = 0, end = 1; last < count; ++last, ++end) {
    least[end] = least[last] + pricer.Alone(last);
    ending[end] = {last, end};
    if (earliest[last] == last) continue;
    const int64_t rows = chain.tensors[chain.steps[last].output].rows;
    for (const int64_t strip_rows :
         {rows, DivideUp(rows, target.threads), DivideUp(rows, 2 * target.threads), int64_t{64},
          int64_t{16}, int64_t{8}, int64_t{4}, int64_t{2}, int64_t{1}}) {
      if (strip_rows > rows) continue;
      pricer.ForEachStart(earliest[last], last, strip_rows, [&](int first, double time) {
        if (least[first] + time >= least[end]) return;
        least[end] = least[first] + time;
        ending[end] = {first, end, strip_rows};
      });
    }
  }
  std::vector<Segment> segments;
  for (int end = count; end > 0; end = ending[end].first) segments.push_back(ending[end]);
  std::reverse(segments.begin(), segments.end());
  return segments;
}

}  // namespace octet
