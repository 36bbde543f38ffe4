// Attention, a tile of keys at a time. The contract subtracts a query's largest score from all of
// them, which rules out a running softmax. So one pass finds that score, and a second computes the
// scores again and mixes the values. Each sum stays in one thread, and so keeps its order.
//
// Quantized attention multiplies its codes as floats. Its sums stay under 2^24, so they are exact.
#include <cfloat>
#include <cstddef>

#include "tf_ops/core/base/row_math.h"
#include "tf_ops/cuda/epilogue.cuh"

namespace octet::cuda {
namespace {

// A team of lanes has four queries. Each lane has every kLanes-th key of a tile while it scores,
// and four channels of the values while it mixes.
constexpr int kLanes = 16, kTeams = 8, kLaneKeys = 4, kThreads = kTeams * kLanes;
constexpr int kQueries = 4 * kTeams, kKeys = kLaneKeys * kLanes, kChannels = 4 * kLanes;

static_assert(kKeys == kKeyBlock);

// Rows have an odd length, so that the same quad of eight rows covers all the banks.
using SharedRow = Quad<float>[kChannels / 4 + 1];

struct Shared {
  SharedRow queries[kQueries];
  SharedRow tokens[kKeys];  // keys and values take turns
  Quad<float> weights[kKeys][kTeams + 1];
  Quad<float> codes[kKeys][kTeams + 1];  // Only quantized attention has this member's memory.
};

struct Source {
  Source(const Tokens& tokens, int64_t count, int64_t heads, const float* past = nullptr)
      : data(tokens.data),
        past(past),
        count(count),
        heads(heads),
        size(tokens.size),
        batch_stride(tokens.batch_stride),
        token_stride(tokens.token_stride) {}

  const float *data, *past;
  uint32_t count, heads, size, batch_stride, token_stride;  // `count` includes the past.
  // If `data` holds codes. A step has the place of its token's first code, over `size`.
  const float* steps = nullptr;
};

OCTET_DEVICE float Rounded(float v, float inverse) {
  return v * inverse + kRoundingShift - kRoundingShift;
}

// Points `source` to its codes.
Status Encode(const Queue& queue, const Attention& a, Source* source) {
  const Source from = *source;
  const int64_t count = (from.batch_stride ? a.batch : 1) * from.count * from.heads;
  float *codes, *steps;
  OCTET_TRY(Allocate(queue, count * from.size, &codes));
  OCTET_TRY(Allocate(queue, count, &steps));
  source->data = codes;
  source->steps = steps;
  source->token_stride = from.heads * from.size;
  source->batch_stride = from.batch_stride ? from.count * source->token_stride : 0;
  const Divisor heads(from.heads), tokens(std::max(from.count, 1u));
  return ForEach(queue, count, [=] __device__(uint32_t i) {
    const Division head = heads.Divide(i), token = tokens.Divide(head.quotient);
    const float* const x =
        from.data + (token.quotient * from.batch_stride + token.remainder * from.token_stride +
                     head.remainder * from.size);
    float peak = 0;
    for (uint32_t c = 0; c < from.size; ++c) peak = Peak<float, uint32_t>(peak, x[c]);
    const PeakEncoding<float> encoding = EncodePeak<127>(peak);
    steps[i] = encoding.step;
    for (uint32_t c = 0; c < from.size; ++c) {
      codes[i * from.size + c] = Rounded(x[c], encoding.inverse);
    }
  });
}

struct Work {
  Source query, key, value;
  float scale;
  const float *bias, *gate;
  Quad<uint32_t> bias_strides;
  Divisor heads, group_size, query_tiles, channel_tiles;
  uint32_t past_count, past_capacity, past_batch_stride;
  float* out;
};

// Computes kChannels of one head's output for kQueries.
template <bool kQuantized>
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
  OCTET_DEVICE uint32_t HeadOf(const Source& from) const {
    return from.heads == work_.heads.value() ? head_ : work_.group_size.Divide(head_).quotient;
  }

  // Starts to copy kChannels of some tokens. What lies past the head or the last token becomes 0.
  template <int kRows>
  OCTET_DEVICE void Fetch(const Source& from, uint32_t first_token, uint32_t first_channel,
                          SharedRow (&to)[kRows]) const {
    const uint32_t channel = first_channel + 4 * lane_;
    const uint32_t head = HeadOf(from), earlier = from.past ? work_.past_count : 0;
    const uint32_t start = batch_ * from.batch_stride + head * from.size + channel;
    const uint32_t past_start =
        batch_ * work_.past_batch_stride + head * work_.past_capacity * from.size + channel;
#pragma unroll 2
    for (uint32_t row = team_; row < kRows; row += kTeams) {
      const uint32_t token = first_token + row;
      const int count = token < from.count ? QuadCount(channel, from.size) : 0;
      const float* const quad = token < earlier
                                    ? from.past + (past_start + token * from.size)
                                    : from.data + (start + (token - earlier) * from.token_stride);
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
      scores_[j] = key < work_.key.count ? Biased(Scaled(scores_[j], key), key) : Splat(-INFINITY);
    }
  }

  // Tokens past the end repeat the last one's.
  OCTET_DEVICE float Step(const Source& from, uint32_t token) const {
    const uint32_t first = from.batch_stride ? batch_ * from.count : 0;
    return from.steps[(first + min(token, from.count - 1)) * from.heads + HeadOf(from)];
  }

  OCTET_DEVICE Quad<float> Scaled(Quad<float> dots, uint32_t key) const {
    Quad<float> scales = Splat(work_.scale);
    if constexpr (kQuantized) {
      dots = dots * Splat(Step(work_.key, key));
#pragma unroll
      for (int i = 0; i < 4; ++i) scales.at[i] *= Step(work_.query, Query(i));
    }
    return dots * scales;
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
      Quad<float>& weights = scores_[j] = scores_[j] - top;
#pragma unroll
      for (int i = 0; i < 4; ++i) weights.at[i] = SoftmaxWeight<float, uint32_t>(weights.at[i]);
      shared_.weights[lane_ + j * kLanes][team_] = weights;
    }
    const Quad<float> steps = kQuantized ? EncodeWeights(first_key) : Quad<float>{};
    Publish();
    Quad<float> block[4] = {};
    const uint32_t keys = min(work_.key.count - first_key, uint32_t{kKeys});
#pragma unroll 4
    for (uint32_t key = 0; key < keys; ++key) {
      const Quad<float> weights = shared_.weights[key][team_], value = shared_.tokens[key][lane_];
      const Quad<float> factors = kQuantized ? shared_.codes[key][team_] : weights;
      totals_ = totals_ + weights;
#pragma unroll
      for (int n = 0; n < 16; ++n) {
        float& sum = (kQuantized ? block : sums_)[n / 4].at[n % 4];
        sum = fmaf(factors.at[n / 4], value.at[n % 4], sum);
      }
    }
    if constexpr (kQuantized) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums_[i] = sums_[i] + block[i] * Splat(steps.at[i]);
    }
  }

  // Shares the codes of the weights in `scores_`, and gives each query's step.
  OCTET_DEVICE Quad<float> EncodeWeights(uint32_t first_key) {
    Quad<float> steps;
#pragma unroll
    for (int j = 0; j < kLaneKeys; ++j) {
      scores_[j] = scores_[j] * Splat(Step(work_.value, first_key + lane_ + j * kLanes));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto larger = [](float a, float b) { return Peak<float, uint32_t>(a, b); };
      float peak = 0;
#pragma unroll
      for (int j = 0; j < kLaneKeys; ++j) peak = larger(peak, scores_[j].at[i]);
      const PeakEncoding<float> encoding = EncodePeak<255>(AcrossLanes<kLanes>(peak, larger));
      steps.at[i] = encoding.step;
#pragma unroll
      for (int j = 0; j < kLaneKeys; ++j) {
        shared_.codes[lane_ + j * kLanes][team_].at[i] =
            Rounded(scores_[j].at[i], encoding.inverse);
      }
    }
    return steps;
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

template <bool kQuantized>
__global__ void __launch_bounds__(kThreads, kQuantized ? 3 : 4) AttentionKernel(const Work work) {
  Block<kQuantized>(work).Run();
}

}  // namespace

Status OctetCudaAttend(const Queue& queue, const Attention& a, float* out) {
  OCTET_TRY(CheckCounts(
      {Count(a), QuerySpan(a), Span(a, a.key), Span(a, a.value), PastSpan(a), BiasSpan(a)}));
  const int64_t query_tiles = DivideUp(a.queries, kQueries);
  const int64_t channel_tiles = DivideUp(a.value.size, kChannels);
  Quad<uint32_t> bias_strides;
  std::copy_n(a.bias_strides, 4, bias_strides.at);
  Work work{.query = {a.query, a.queries, a.heads},
            .key = {a.key, a.keys, a.key_heads(), a.past.keys},
            .value = {a.value, a.keys, a.key_heads(), a.past.values},
            .scale = a.scale,
            .bias = a.bias,
            .gate = a.gate,
            .bias_strides = bias_strides,
            .heads = Divisor(a.heads),
            .group_size = Divisor(a.group_size),
            .query_tiles = Divisor(query_tiles),
            .channel_tiles = Divisor(channel_tiles),
            .past_count = static_cast<uint32_t>(a.past.count),
            .past_capacity = static_cast<uint32_t>(a.past.capacity),
            .past_batch_stride = static_cast<uint32_t>(a.past.batch_stride),
            .out = out};
  const int64_t blocks = a.batch * a.heads * query_tiles * channel_tiles;
  if (!a.quantized) {
    return Launch(queue, AttentionKernel<false>, blocks, kThreads, offsetof(Shared, codes), work);
  }
  for (Source* source : {&work.query, &work.key, &work.value}) OCTET_TRY(Encode(queue, a, source));
  return Launch(queue, AttentionKernel<true>, blocks, kThreads, sizeof(Shared), work);
}

}  // namespace octet::cuda
