#include "tf_ops/core/attention.h"

#include <algorithm>

#include "tf_ops/core/memory.h"

namespace octet {
namespace {

const float* Head(const Tokens& tokens, int64_t batch, int64_t head) {
  return tokens.data + batch * tokens.batch_stride + head * tokens.size;
}

// In the input, one head's tokens lie so far apart that they would share a few sets of the cache.
void CopyHead(const Tokens& tokens, const float* head, int64_t count, int64_t stride, float* to) {
  for (int64_t j = 0; j < count; ++j, to += stride) {
    std::fill(std::copy_n(head + j * tokens.token_stride, tokens.size, to), to + stride, 0.0f);
  }
}

}  // namespace

void Attend(const Family& family, const Pool& pool, const Attention& a, float* out) {
  if (a.keys == 0) {
    std::fill_n(out, a.batch * a.queries * a.heads * a.value.size, 0.0f);
    return;
  }
  const int64_t width = kAttentionVectors * family.lanes, blocks = DivideUp(a.queries, width);
  const int64_t value_stride = RoundUp(a.value.size, family.lanes);
  const int64_t padded_keys = RoundUp(a.keys, kAttentionRows);
  // Scratch, in floats: the values, the scores, the transposed queries and the keys.
  const int64_t scores_at = a.keys * value_stride, columns_at = scores_at + a.keys * width;
  const int64_t keys_at = columns_at + a.key.size * width, end = keys_at + padded_keys * a.key.size;

  const auto run = [&](int64_t task, Scratch& scratch) {
    const int64_t b = task / blocks / a.heads, h = task / blocks % a.heads;
    const int64_t first = task % blocks * width;
    auto* const memory = reinterpret_cast<float*>(scratch.data);
    if (scratch.holds != task / blocks) {
      CopyHead(a.value, Head(a.value, b, h), a.keys, value_stride, memory);
      CopyHead(a.key, Head(a.key, b, h), a.keys, a.key.size, memory + keys_at);
      std::fill(memory + keys_at + a.keys * a.key.size, memory + end, 0.0f);
      scratch.holds = task / blocks;
    }
    const int64_t* const s = a.bias_strides;
    family.attend({&a, std::min(width, a.queries - first),
                   Head(a.query, b, h) + first * a.query.token_stride,
                   a.bias ? a.bias + b * s[0] + h * s[1] + first * s[2] : nullptr, memory + keys_at,
                   memory, value_stride, memory + columns_at, memory + scores_at,
                   out + ((b * a.queries + first) * a.heads + h) * a.value.size});
  };
  ParallelFor(pool, a.batch * a.heads * blocks, end * sizeof(float), run);
}

}  // namespace octet
