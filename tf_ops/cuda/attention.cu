// Attention, a tile of keys at a time. The contract subtracts a query's largest score from all of
// them, which rules out a running softmax. So one pass finds that score, and a second computes the
// scores again and mixes the values. Each sum stays in one thread, and so keeps its order.
#include <cfloat>

#include "tf_ops/cuda/epilogue.cuh"

namespace octet::cuda {
namespace {

// A team of lanes has four queries. Each lane has every kLanes-th key of a tile while it scores,
// and four channels of the values while it mixes.
constexpr int kLanes = 16, kTeams = 8, kLaneKeys = 4, kThreads = kTeams * kLanes;
constexpr int kQueries = 4 * kTeams, kKeys = kLaneKeys * kLanes, kChannels = 4 * kLanes;

// Rows have an odd length, so that the same quad of eight rows covers all the banks.
using SharedRow = Quad<float>[kChannels / 4 + 1];

struct Shared {
  SharedRow queries[kQueries];
  SharedRow tokens[kKeys];  // keys and values take turns
  Quad<float> weights[kKeys][kTeams + 1];
};

struct Source {
  Source(const Tokens& tokens, int64_t count)
      : data(tokens.data),
        count(count),
        size(tokens.size),
        batch_stride(tokens.batch_stride),
        token_stride(tokens.token_stride) {}

  const float* data;
  uint32_t count, size, batch_stride, token_stride;
};

struct Work {
  Source query, key, value;
  float scale;
  const float *bias, *gate;
  Quad<uint32_t> bias_strides;
  Divisor heads, query_tiles, channel_tiles;
  float* out;
};

// Computes kChannels of one head's output for kQueries.
class Block {
 public:
  OCTET_DEVICE explicit Block(const Work& work)
      : work_(work),
        shared_(*reinterpret_cast<Shared*>(SharedMemory())),
        team_(threadIdx.x / kLanes),
        lane_(threadIdx.x % kLanes) {
    const Division channel = work.channel_tiles.Divide(blockIdx.x);
    const Division query = work.query_tiles.Divide(channel.quotient);
    const Division head = work.heads.Divide(query.quotient);
    first_channel_ = channel.remainder * kChannels;
    first_query_ = query.remainder * kQueries;
    head_ = head.remainder;
    batch_ = head.quotient;
  }

  OCTET_DEVICE void Run() {
    const Quad<float> top = LargestScores();
    for (uint32_t first = 0; first < work_.key.count; first += kKeys) {
      if (first > 0) Score(first);
      Mix(first, top);
    }
    Finish();
  }

 private:
  // Starts to copy kChannels of some tokens. What lies past the head or the last token becomes 0.
  template <int kRows>
  OCTET_DEVICE void Fetch(const Source& from, uint32_t first_token, uint32_t first_channel,
                          SharedRow (&to)[kRows]) const {
    const uint32_t channel = first_channel + 4 * lane_;
    const uint32_t start = batch_ * from.batch_stride + head_ * from.size + channel;
#pragma unroll 2
    for (uint32_t row = team_; row < kRows; row += kTeams) {
      const uint32_t token = first_token + row;
      const int count = token < from.count ? QuadCount(channel, from.size) : 0;
      const float* const quad = from.data + (start + token * from.token_stride);
      if (IsWhole(quad, count)) {
        CopyAsync<false>(&to[row][lane_], quad);
      } else {
        to[row][lane_] = Load(quad, count);
      }
    }
  }

  OCTET_DEVICE static void Publish() {
    CommitCopies();
    AwaitCopies<0>();
    __syncthreads();
  }

  // It goes backwards, and so leaves the first tile's scores for the second pass.
  OCTET_DEVICE Quad<float> LargestScores() {
    Quad<float> top = Splat(-FLT_MAX);
    for (uint32_t tile = (work_.key.count + kKeys - 1) / kKeys; tile-- > 0;) {
      Score(tile * kKeys);
#pragma unroll
      for (int n = 0; n < 4 * kLaneKeys; ++n) {
        top.at[n % 4] = fmaxf(top.at[n % 4], scores_[n / 4].at[n % 4]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      top.at[i] = AcrossLanes<kLanes>(top.at[i], [](float a, float b) { return fmaxf(a, b); });
    }
    return top;
  }

  OCTET_DEVICE void Score(uint32_t first_key) {
#pragma unroll
    for (int j = 0; j < kLaneKeys; ++j) scores_[j] = Splat(0.0f);
    const uint32_t size = work_.key.size;
    for (uint32_t first = 0; first < size; first += kChannels) {
      __syncthreads();
      if (!holds_queries_) Fetch(work_.query, first_query_, first, shared_.queries);
      holds_queries_ = size <= kChannels;
      Fetch(work_.key, first_key, first, shared_.tokens);
      Publish();
      const uint32_t quads = (min(size - first, uint32_t{kChannels}) + 3) / 4;
#pragma unroll 2
      for (uint32_t q = 0; q < quads; ++q) AddProducts(q);
    }
#pragma unroll
    for (int j = 0; j < kLaneKeys; ++j) {
      const uint32_t key = first_key + lane_ + j * kLanes;
      scores_[j] =
          key < work_.key.count ? Biased(scores_[j] * Splat(work_.scale), key) : Splat(-INFINITY);
    }
  }

  // The zeros past a head's end can turn a dot of -0 into 0, which gets the same weight.
  OCTET_DEVICE void AddProducts(uint32_t q) {
    Quad<float> queries[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) queries[i] = shared_.queries[4 * team_ + i][q];
#pragma unroll
    for (int j = 0; j < kLaneKeys; ++j) {
      const Quad<float> key = shared_.tokens[lane_ + j * kLanes][q];
#pragma unroll
      for (int n = 0; n < 16; ++n) {
        float& dot = scores_[j].at[n % 4];
        dot = fmaf(queries[n % 4].at[n / 4], key.at[n / 4], dot);
      }
    }
  }

  // Queries past the end repeat the last one's.
  OCTET_DEVICE Quad<float> Biased(Quad<float> scores, uint32_t key) const {
    if (!work_.bias) return scores + Splat(0.0f);
    const Quad<uint32_t> s = work_.bias_strides;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t query = min(Query(i), work_.query.count - 1);
      const uint32_t at = batch_ * s.at[0] + head_ * s.at[1] + query * s.at[2] + key * s.at[3];
      scores.at[i] = (work_.gate && work_.gate[at] == 0 ? 0.0f : scores.at[i]) + work_.bias[at];
    }
    return scores;
  }

  OCTET_DEVICE void Mix(uint32_t first_key, Quad<float> top) {
    __syncthreads();
    Fetch(work_.value, first_key, first_channel_, shared_.tokens);
#pragma unroll
    for (int j = 0; j < kLaneKeys; ++j) {
      Quad<float> weights = scores_[j] - top;
#pragma unroll
      for (int i = 0; i < 4; ++i) weights.at[i] = SoftmaxWeight<float, uint32_t>(weights.at[i]);
      shared_.weights[lane_ + j * kLanes][team_] = weights;
    }
    Publish();
    const uint32_t keys = min(work_.key.count - first_key, uint32_t{kKeys});
#pragma unroll 4
    for (uint32_t key = 0; key < keys; ++key) {
      const Quad<float> weights = shared_.weights[key][team_], value = shared_.tokens[key][lane_];
      totals_ = totals_ + weights;
#pragma unroll
      for (int n = 0; n < 16; ++n) {
        float& sum = sums_[n / 4].at[n % 4];
        sum = fmaf(weights.at[n / 4], value.at[n % 4], sum);
      }
    }
  }

  OCTET_DEVICE void Finish() const {
    const uint32_t channel = first_channel_ + 4 * lane_, size = work_.value.size;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (Query(i) >= work_.query.count) return;
      const uint32_t row = (batch_ * work_.query.count + Query(i)) * work_.heads.value() + head_;
      const float inverse = totals_.at[i] == 0 ? 0.0f : 1.0f / totals_.at[i];
      Store(sums_[i] * Splat(inverse), QuadCount(channel, size),
            work_.out + (row * size + channel));
    }
  }

  OCTET_DEVICE uint32_t Query(int i) const { return first_query_ + 4 * team_ + i; }

  const Work& work_;
  Shared& shared_;
  const uint32_t team_, lane_;
  uint32_t batch_, head_, first_query_, first_channel_;
  bool holds_queries_ = false;
  Quad<float> scores_[kLaneKeys] = {};  // [key][query]
  Quad<float> sums_[4] = {};            // [query][channel]
  Quad<float> totals_ = {};             // [query]
};

__global__ void __launch_bounds__(kThreads, 4) AttentionKernel(const Work work) {
  Block(work).Run();
}

}  // namespace

Status OctetCudaAttend(const Queue& queue, const Attention& a, float* out) {
  OCTET_TRY(CheckCounts({Count(a), Span(a, a.query, a.queries), Span(a, a.key, a.keys),
                         Span(a, a.value, a.keys), BiasSpan(a)}));
  const int64_t query_tiles = DivideUp(a.queries, kQueries);
  const int64_t channel_tiles = DivideUp(a.value.size, kChannels);
  Quad<uint32_t> bias_strides;
  std::copy_n(a.bias_strides, 4, bias_strides.at);
  const Work work{{a.query, a.queries},
                  {a.key, a.keys},
                  {a.value, a.keys},
                  a.scale,
                  a.bias,
                  a.gate,
                  bias_strides,
                  Divisor(a.heads),
                  Divisor(query_tiles),
                  Divisor(channel_tiles),
                  out};
  return Launch(queue, AttentionKernel, a.batch * a.heads * query_tiles * channel_tiles, kThreads,
                sizeof(Shared), work);
}

}  // namespace octet::cuda
