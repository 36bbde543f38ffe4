// What the two VNNI families share.
#ifndef TF_OPS_CORE_FAMILIES_VNNI_MAKE_VNNI_H_
#define TF_OPS_CORE_FAMILIES_VNNI_MAKE_VNNI_H_

#include "tf_ops/core/families/vnni/gemm.h"
#include "tf_ops/core/families/vnni/interleaved_tiles.h"
#include "tf_ops/core/simd/make_family.h"

namespace octet {
namespace {

// `Tile` is a dot struct of gemm.h without its instruction, and with kWordMacsPerCycle.
template <class Tile>
struct ByteDot : Tile {
  using V = typename Tile::Vec;
  using Int = typename V::Int;
  static constexpr Input kInput = Input::kBytes;
  static constexpr int kTaps = 4;

  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    return Instructions<V::kBytes>::DotBytes(sum, x, w);
  }
};

template <class Tile>
struct WordDot : Tile {
  using Int = typename Tile::Vec::Int;
  static constexpr Input kInput = Input::kWords;
  static constexpr int kTaps = 2;
  static constexpr float kMacsPerCycle = Tile::kWordMacsPerCycle;

  OCTET_INLINE Int Dot(Int sum, Int x, Int w) {
    return Instructions<sizeof sum>::DotWords(sum, x, w);
  }
};

template <class Tile>
constexpr Family MakeVnni(const char* name) {
  Gemm gemm = MakeGemm<ByteDot<Tile>>(MultiplyBytes<ByteDot<Tile>>);
  gemm.is_full = true;
  Family family =
      MakeFamily<ByteDot<Tile>, WordDot<Tile>, MultiplyBytes<ByteDot<Tile>>>(name, gemm);
  family.depthwise.cycles_per_dot = 5;
  family.methods = {.rows = interleaved::Methods<Tile::Vec::kBytes>::kRows, .count = 2};
  return family;
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_VNNI_MAKE_VNNI_H_
