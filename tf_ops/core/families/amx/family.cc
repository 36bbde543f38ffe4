// What the amx family has of its own. Its other kernels are those of avx512_vnni.
#include "tf_ops/core/families/amx/gemm.h"
#include "tf_ops/core/families/dispatch.h"
#include "tf_ops/core/simd/blocks.h"

namespace octet {
namespace {

void MultiplyTiles(const GemmArgs& args) {
  // Moving tiles takes longer than vectors take for so few rows, or for so shallow a panel.
  const bool is_small = args.rows <= 3 || args.steps <= (args.vectors > 1 ? 8 : 0);
  if (is_small && !args.patches) return kAvx512Vnni.gemm.multiply(args);
  WithConstant<4>(args.vectors, [&](auto vectors) { TileProduct<vectors>(args).Run(); });
}

struct Bytes {
  using Vec = Zmm;
  static constexpr Input kInput = Input::kBytes;
  static constexpr int kTaps = 4;
};

void MultiplyTileBlocks(const GemmArgs& args) {
  if (args.rows <= kFewRows) return kAvx512Vnni.block_gemm.multiply(args);
  MultiplyExpanded<Bytes, MultiplyTiles>(args);
}

}  // namespace

constexpr TileKernels kAmxKernels = {MultiplyTiles, MultiplyTileBlocks};

}  // namespace octet
