#include "tf_ops/core/stock/relu_x.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace octet {
namespace {

// Rounding the zero point shifts all values by up to half a step, so an end code can stand for a
// value outside the range. That is many steps of a finer type, which would saturate there.
Range RangeOfAllCodes(const Affine& input) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const double first = (LowestCode(input.type) - input.zero_point()) * input.step();
  const double last = first + input.range.width();
  Range range = input.range;
  if (range.width() == 0) return range;
  if (range.min > first) range.min = first;
  if (range.min > first) range.min = std::nextafter(range.min, -kInfinity);
  range.max = std::max<double>(range.max, last);
  // Readers round the width to float32. One ulp of it is more than that can take away.
  const double ulp = std::numeric_limits<float>::epsilon() * range.width();
  if (static_cast<double>(range.min) + range.width() < last) {
    range.max = std::nextafter(static_cast<float>(last + ulp), kInfinity);
  }
  return range;
}

// Both loops are free of branches and calls, so that the compiler vectorizes them.
template <typename T>
void Clamp(const T* x, T* y, int64_t size, T low, T high) {
  for (int64_t i = 0; i < size; ++i) {
    const T code = x[i];
    y[i] = std::min(std::max(code, low), high);
  }
}

template <typename In, typename Out>
void ClampAndConvert(const ReluXPlan plan, const In* x, Out* y, int64_t size) {
  // Adding this rounds to an integer, and leaves its two's complement in the low bits.
  const double rounder = 0x1.8p52 + LowestCode(plan.out_type);
  const double last = rounder + CodeSpan(plan.out_type);
  const In low = plan.low, high = plan.high;
  for (int64_t i = 0; i < size; ++i) {
    const In code = x[i];
    const double steps = std::min(std::max(code, low), high) * plan.ratio + plan.offset;
    const double rounded = std::min(std::max(steps + rounder, rounder), last);
    uint64_t bits;
    std::memcpy(&bits, &rounded, sizeof(bits));
    y[i] = static_cast<Out>(bits);
  }
}

}  // namespace

ReluXPlan PlanReluX(const Affine& input, float max_value, CodeType out_type) {
  const bool finer = CodeSpan(out_type) > CodeSpan(input.type);
  const Affine output{out_type, finer ? RangeOfAllCodes(input) : input.range};
  ReluXPlan plan{input.type, out_type, input.Code(0), input.Code(max_value), 0, 0, output.range};
  if (!output.range.valid()) return plan;
  // Between types of one width the steps are equal, and the codes only shift.
  plan.ratio = CodeSpan(out_type) == CodeSpan(input.type) ? 1 : input.step() * output.scale();
  plan.offset = (output.zero_point() - LowestCode(out_type)) - input.zero_point() * plan.ratio;
  return plan;
}

void ReluX(const ReluXPlan& plan, const void* x, void* y, int64_t begin, int64_t end) {
  VisitCodeType(plan.in_type, [&](auto in) {
    VisitCodeType(plan.out_type, [&](auto out) {
      using In = decltype(in);
      using Out = decltype(out);
      const In* from = static_cast<const In*>(x) + begin;
      Out* to = static_cast<Out*>(y) + begin;
      if constexpr (std::is_same_v<In, Out>) {
        Clamp<In>(from, to, end - begin, plan.low, plan.high);
      } else {
        ClampAndConvert(plan, from, to, end - begin);
      }
    });
  });
}

}  // namespace octet
