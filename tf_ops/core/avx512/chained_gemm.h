// The matrix micro-kernel for the chained panels of chains.h. A panel is one vector wide, since
// each further channel would shorten its chains, and the registers hold both kinds of sum.
#ifndef TF_OPS_CORE_AVX512_CHAINED_GEMM_H_
#define TF_OPS_CORE_AVX512_CHAINED_GEMM_H_

#include "tf_ops/core/chains.h"
#include "tf_ops/core/simd/gemm.h"
#include "tf_ops/core/simd/zmm.h"

namespace octet {
namespace {

constexpr int kChainRows = 12;

// Stops GCC from reordering an unrolled chain of adds until the tile spills.
OCTET_INLINE __m512i InOrder(__m512i sum) {
#ifndef OCTET_SIMDE
  asm("" : "+v"(sum));
#endif
  return sum;
}

template <int kRows>
__attribute__((noinline)) void ChainedTile(const GemmArgs& args, int64_t row,
                                           Prefetcher& prefetcher) {
  const auto& header = *reinterpret_cast<const ChainHeader*>(args.panel);
  const uint8_t* data = args.panel + sizeof header;
  const uint8_t* const end = data + header.data_bytes;
  const auto* program = reinterpret_cast<const uint32_t*>(end);
  // Rows are addressed in threes, as x86 can add a stride once or twice for free.
  int64_t stride = args.a_stride, three = 3 * stride;
  const uint8_t* const a = args.a + row * stride;

  __m512i totals[kRows][1];
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    totals[r][0] = _mm512_add_epi32(Load<__m512i>(args.start), Load<__m512i>(header.corrections));
  }
  Prefetcher prefetch = prefetcher;
  while (data < end) {
    prefetch();
    __m512i sums[kRows];
    const __m512i offsets = Load<__m512i>(data);
    const auto step = [&](bool first) __attribute__((always_inline)) {
      const uint8_t* at = a + *++program;
      const __m512i w = Load<__m512i>(data += Zmm::kBytes);
      OCTET_UNROLL
      for (int r = 0; r < kRows; ++r) {
        if (r && r % 3 == 0) at += three;
        if (r % 3 == 0) asm("" : "+r"(at), "+r"(stride));
        const __m512i x = _mm512_set1_epi32(Load<int32_t>(at + r % 3 * stride));
        sums[r] = InOrder(_mm512_add_epi16(first ? offsets : sums[r], _mm512_maddubs_epi16(x, w)));
      }
    };
    const uint32_t* const last = program + *program;
    step(true);
    while (program != last) step(false);
    ++program;
    data += Zmm::kBytes;
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      totals[r][0] =
          InOrder(_mm512_add_epi32(totals[r][0], _mm512_madd_epi16(sums[r], _mm512_set1_epi16(1))));
    }
  }
  prefetcher = prefetch;
  StoreTile<Zmm>(args, row, totals);
}

void MultiplyChained(const GemmArgs& args) {
  const int64_t chains = reinterpret_cast<const ChainHeader*>(args.panel)->chains;
  Prefetcher prefetcher(args, DivideUp(args.rows, kChainRows) * chains);
  ForEachTile<kChainRows>(args.rows, [&](auto rows, int64_t row, int64_t tiles) {
    for (; tiles > 0; --tiles, row += rows) ChainedTile<rows>(args, row, prefetcher);
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_AVX512_CHAINED_GEMM_H_
