// The matrix micro-kernel for the chained panels of chains.h.
#ifndef TF_OPS_CORE_AVX2_CHAINED_GEMM_H_
#define TF_OPS_CORE_AVX2_CHAINED_GEMM_H_

#include "tf_ops/core/chains.h"
#include "tf_ops/core/simd/gemm.h"
#include "tf_ops/core/simd/x86.h"

namespace octet {
namespace {

constexpr int kChainRows = 6, kChainVectors = 2;

// The registers hold one chain's int16 sums; the int32 sums stay in the first-level cache.
template <int kRows, int kVectors>
__attribute__((noinline)) void ChainedTile(const GemmArgs& args, int64_t row,
                                           Prefetcher& prefetcher) {
  using Uint = Ymm::Uint;
  constexpr int kBytes = Ymm::kBytes, kLanes = Ymm::kLanes;
  const auto& header = *reinterpret_cast<const ChainHeader*>(args.panel);
  const uint8_t* data = args.panel + sizeof header;
  const auto* program = reinterpret_cast<const uint32_t*>(data + header.data_bytes);
  const uint8_t* const end = data + header.data_bytes;
  // The empty asm statements hide values from GCC, which would otherwise keep `totals` in
  // registers, and recompute these pointers inside the loop.
  const uint8_t* rows[kRows];
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    rows[r] = args.a + (row + r) * args.a_stride;
    asm("" : "+r"(rows[r]));
  }

  Uint totals[kRows][kVectors];
  OCTET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Uint start =
        Load<Uint>(args.start + v * kLanes) + Load<Uint>(header.corrections + v * kLanes);
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) totals[r][v] = start;
  }
  asm("" : "+m"(totals));

  Prefetcher prefetch = prefetcher;
  while (data < end) {
    prefetch();
    __m256i sums[kRows][kVectors];
    const uint8_t* const offsets = data;
    const auto step = [&](bool first) __attribute__((always_inline)) {
      const uint64_t input = *++program;
      data += kVectors * kBytes;
      __m256i w[kVectors];
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) w[v] = Load<__m256i>(data + v * kBytes);
      OCTET_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const __m256i x = _mm256_set1_epi32(Load<int32_t>(rows[r] + input));
        OCTET_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          // In assembly, since GCC would spill the tile to keep the offsets in registers.
          if (first) {
            asm("vpmaddubsw %2, %1, %0\n\tvpaddw %3, %0, %0"
                : "=x"(sums[r][v])
                : "x"(x), "x"(w[v]), "m"(*reinterpret_cast<const __m256i*>(offsets + v * kBytes)));
          } else {
            __m256i products;
            asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                : "+x"(sums[r][v]), "=x"(products)
                : "x"(x), "x"(w[v]));
          }
        }
      }
    };
    const uint32_t* const last = program + *program;
    step(true);
    while (program != last) {
      step(false);
      asm("" : "+r"(data), "+r"(program));
    }
    ++program;
    data += kVectors * kBytes;
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        totals[r][v] += BitCast<Uint>(_mm256_madd_epi16(sums[r][v], _mm256_set1_epi16(1)));
      }
    }
    asm("" : "+m"(totals));
  }
  prefetcher = prefetch;
  StoreTile<Ymm>(args, row, totals);
}

void MultiplyChained(const GemmArgs& args) {
  const int64_t chains = reinterpret_cast<const ChainHeader*>(args.panel)->chains;
  Prefetcher prefetcher(args, DivideUp(args.rows, kChainRows) * chains);
  WithConstant<kChainVectors>(args.vectors, [&](auto vectors) {
    ForEachTile<kChainRows>(args.rows, [&](auto rows, int64_t row, int64_t tiles) {
      for (; tiles > 0; --tiles, row += rows)
        ChainedTile<rows, decltype(vectors)::value>(args, row, prefetcher);
    });
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_AVX2_CHAINED_GEMM_H_
