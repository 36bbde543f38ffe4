#include "tf_ops/core/conv/product.h"

#include "tf_ops/core/conv/own_epilogue.h"

namespace octet {

Matrices::Matrices(const FilterShape& shape) {
  constexpr int64_t kUsefulWidth = 16;
  merged = std::max<int64_t>(kUsefulWidth / (shape.outputs / shape.groups), 1);
  while (shape.groups % merged) --merged;
  count = shape.groups / merged;
  inputs = shape.inputs * merged;
  outputs = shape.outputs / count;
  depth = shape.height * shape.width * inputs;
}

Product::Product(const Gemm& gemm, int lanes, const Weights& weights, int64_t runs)
    : gemm_(gemm),
      matrices_(weights.shape),
      runs_(runs),
      panels_(gemm, lanes, runs * PaddedRun(gemm, matrices_.depth / runs), matrices_.outputs),
      run_steps_(panels_.steps() / runs),
      packed_(groups() * panels_.size()) {
  if (weights.shape.bits != 8) return;
  for (int64_t group = 0; group < groups(); ++group) {
    for (int64_t first = 0; first < panels_.channels(); first += panels_.width()) {
      Pack(weights, group, first);
    }
  }
}

void Product::Pack(const Weights& weights, int64_t group, int64_t first) {
  const FilterShape& shape = weights.shape;
  const int64_t outputs = panels_.channels(), narrow = outputs / matrices_.merged;
  auto* const to = reinterpret_cast<int8_t*>(panel(group, first));
  std::vector<int8_t> sparse(matrices_.merged > 1 ? outputs : 0);
  for (int64_t tap = 0, k = 0; tap < shape.height * shape.width; ++tap) {
    if (tap % (shape.height * shape.width / runs_) == 0) k = RoundUp(k, run_steps_ * gemm_.step);
    for (int64_t member = 0; member < matrices_.merged; ++member) {
      std::fill(sparse.begin(), sparse.end(), 0);
      for (int64_t input = 0; input < shape.inputs; ++input, ++k) {
        const int8_t* row = weights.Row(tap, input) + group * outputs;
        if (matrices_.merged > 1) {
          std::copy_n(row + member * narrow, narrow, &sparse[member * narrow]);
          row = sparse.data();
        }
        panels_.PackRow(first, k, row + first, to);
      }
    }
  }
}

int64_t Product::ExtraBytes(int64_t) const {
  return gemm_.input == Input::kWords ? 2 * panels_.size(0) : 0;  // a panel, widened
}

void Product::Multiply(const Args& args) const {
  const uint8_t* const weights = panel(args.group, args.first);
  for (int64_t n = 0; n < args.channels; n += panels_.width()) {
    const uint8_t* const current = weights + n * panels_.column_bytes();
    Ahead next{current + panels_.size(args.first + n), panels_.size(0)};
    if (next.data == packed_.data() + packed_.size()) next.data = packed_.data();
    if (args.ahead.bytes && n + panels_.width() >= args.channels) next = args.ahead;
    const CodeBlock codes = args.codes ? Columns(*args.codes, n, panels_.width()) : CodeBlock{};
    const FloatBlock floats =
        args.floats ? Columns(*args.floats, n, panels_.width()) : FloatBlock{};
    const GemmArgs whole{.a = args.a,
                         .a_stride = args.stride,
                         .rows = args.rows,
                         .panel = current,
                         .steps = run_steps_,
                         .vectors = panels_.vectors(args.first + n),
                         .start = args.start + n,
                         .sums = args.sums + n,
                         .sums_stride = kChunk,
                         .next = next.data,
                         .next_bytes = next.bytes,
                         .scratch = args.extra,
                         .codes = args.codes ? &codes : nullptr,
                         .patches = args.patches,
                         .floats = args.floats ? &floats : nullptr};
    if (args.pieces) {
      MultiplyPieces(gemm_, panels_.size(args.first + n) / panels_.steps(), whole, *args.pieces);
    } else {
      gemm_.multiply(whole);
    }
  }
}

}  // namespace octet
