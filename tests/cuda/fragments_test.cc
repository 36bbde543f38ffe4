// Prints how many of the emulation's fragment positions equal CUTLASS's, and how many there are.
#include "tests/cuda/fragments.h"

#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

int main() {
  using namespace octet::test;
  using Mma = cute::MMA_Traits<cute::SM80_16x8x32_S32U8S8S32_TN>;
  using Load = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
  int equal = 0, all = 0;
  const auto expect = [&](int cutlass, int ours) {
    equal += cutlass == ours;
    ++all;
  };
  // CuTe numbers A as m + 16 k, B as n + 8 k, the sums as m + 16 n, and copies by bit.
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 16; ++i) {
      expect(Mma::ALayout{}(lane, i), MmaA(lane, i).row + 16 * MmaA(lane, i).column);
    }
    for (int i = 0; i < 8; ++i) {
      expect(Mma::BLayout{}(lane, i), MmaB(lane, i).column + 8 * MmaB(lane, i).row);
    }
    for (int i = 0; i < 4; ++i) {
      expect(Mma::CLayout{}(lane, i), MmaSum(lane, i).row + 16 * MmaSum(lane, i).column);
      const Element word = LoadedWord(lane, i);
      expect(Load::DstLayout{}(lane, 32 * i), Load::SrcLayout{}(word.row, 32 * word.column));
    }
  }
  std::printf("%d of %d\n", equal, all);
}
