// Fills a family's table from its dot structs.
#ifndef TF_OPS_CORE_SIMD_MAKE_FAMILY_H_
#define TF_OPS_CORE_SIMD_MAKE_FAMILY_H_

#include "tf_ops/core/families/dispatch.h"
#include "tf_ops/core/simd/attention.h"
#include "tf_ops/core/simd/blocks.h"
#include "tf_ops/core/simd/cell.h"
#include "tf_ops/core/simd/decoding.h"
#include "tf_ops/core/simd/depthwise.h"
#include "tf_ops/core/simd/elementwise.h"
#include "tf_ops/core/simd/finish.h"
#include "tf_ops/core/simd/gather.h"
#include "tf_ops/core/simd/gemm.h"
#include "tf_ops/core/simd/images.h"
#include "tf_ops/core/simd/pooling.h"
#include "tf_ops/core/simd/quantized_attention.h"
#include "tf_ops/core/simd/rows.h"
#include "tf_ops/core/simd/winograd.h"

namespace octet {
namespace {

template <class D>
constexpr Gemm MakeGemm(void (*multiply)(const GemmArgs&)) {
  return {.multiply = multiply,
          .gather = Gather<typename D::Vec, D::kInput>,
          .input = D::kInput,
          .step = D::kTaps,
          .tile_rows = D::kRows,
          .tile_vectors = D::kVectors,
          .macs_per_cycle = D::kMacsPerCycle};
}

// D multiplies codes by int8 weights. WordDot, if any, multiplies int16 for Winograd.
// `kMultiply` takes weights that are as wide as its inputs.
template <class D, class WordDot, void (*kMultiply)(const GemmArgs&)>
constexpr Family MakeFamily(const char* name, const Gemm& gemm) {
  using V = typename D::Vec;
  Family family;
  family.name = name;
  family.lanes = V::kLanes;
  family.gemm = gemm;
  family.block_gemm = MakeGemm<D>(MultiplyBlocks<D, kMultiply>);
  family.block_gemm.step = kBlockInputs;
  family.block_gemm.step_bytes = kBlockBytes;
  family.depthwise = {RunDepthwise<D>, D::kInput, D::kTaps, kDepthwiseBlock<D>};
  if constexpr (!std::is_void_v<WordDot>) {
    family.word_gemm = MakeGemm<WordDot>(Multiply<WordDot>);
    family.winograd2 = {TransformInput<V, 2>, TransformOutput<V, 2>};
    family.winograd4 = {TransformInput<V, 4>, TransformOutput<V, 4>};
  }
  family.finisher = ChooseFinisher<V>;
  family.max_patch = MaxPatch<V>;
  family.average_patch = AveragePatch<V>;
  family.sum_patch = SumPatch<V>;
  family.blend = BlendRow<V>;
  family.multiply = MultiplyElements<V>;
  family.has_nan = HasNan<V>;
  family.quantize_rows = QuantizeRows<V>;
  family.scale_rows = ScaleRows<V>;
  family.row_op = RunRowOp<V>;
  family.attend = AttendBlock<V>;
  family.encode_head = EncodeHead<D>;
  family.attend_codes = AttendCodes<D>;
  family.decode = Decode<V>;
  family.step_cell = StepCells<V>;
  return family;
}

// With gemm.h's product.
template <class D, class WordDot = void>
constexpr Family MakeFamily(const char* name) {
  if constexpr (D::kInput == Input::kWords) {
    return MakeFamily<D, WordDot, Multiply<D>>(name, MakeGemm<D>(WidenAndMultiply<D>));
  } else {
    return MakeFamily<D, WordDot, Multiply<D>>(name, MakeGemm<D>(Multiply<D>));
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_MAKE_FAMILY_H_
