// TensorFlow's affine convention, in which a tensor is integer codes and a float range.
// docs/reference/stock-ops.md states it. The stock-compatible ops use it; the model ops do not.
#ifndef TF_OPS_CORE_STOCK_AFFINE_H_
#define TF_OPS_CORE_STOCK_AFFINE_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace octet {

enum class CodeType { kInt8, kUint8, kInt16, kUint16, kInt32 };

// Calls `f` with a zero of the C++ type that holds such codes.
template <typename F>
auto VisitCodeType(CodeType type, F f) {
  switch (type) {
    case CodeType::kInt8:
      return f(int8_t{});
    case CodeType::kUint8:
      return f(uint8_t{});
    case CodeType::kInt16:
      return f(int16_t{});
    case CodeType::kUint16:
      return f(uint16_t{});
    default:
      return f(int32_t{});
  }
}

inline int64_t LowestCode(CodeType type) {
  return VisitCodeType(type,
                       [](auto t) -> int64_t { return std::numeric_limits<decltype(t)>::min(); });
}

// The highest code minus the lowest.
inline int64_t CodeSpan(CodeType type) {
  return VisitCodeType(type, [](auto t) { return (int64_t{1} << 8 * sizeof(t)) - 1; });
}

struct Range {
  float min = 0;
  float max = 0;

  float width() const { return max - min; }
  // False for NaN or infinite ends, for reversed ones, and for a width that float32 cannot hold.
  bool valid() const { return std::isfinite(width()) && width() >= 0; }
};

// Code c stands for (c - zero_point) * step. `range` must be valid.
struct Affine {
  CodeType type;
  Range range;

  // 1 / step. The order of operations is TensorFlow's, since it decides which way a tie rounds.
  // A range of no width has no step: all values then get the lowest code.
  double scale() const {
    if (range.width() == 0) return 0;
    const double codes = CodeSpan(type) + 1;
    return codes / (range.width() * (codes / (codes - 1)));
  }

  double step() const { return range.width() / static_cast<double>(CodeSpan(type)); }

  // Lies outside the type when the range excludes 0, though never beyond 2^57 in size.
  int64_t zero_point() const { return LowestCode(type) - std::llround(range.min * scale()); }

  // The nearest code, saturating. `value` may be infinite but not NaN.
  int64_t Code(float value) const {
    if (range.width() == 0) return LowestCode(type);
    const double steps = std::round(value * scale()) - std::round(range.min * scale());
    return LowestCode(type) + static_cast<int64_t>(std::clamp<double>(steps, 0, CodeSpan(type)));
  }
};

}  // namespace octet

#endif  // TF_OPS_CORE_STOCK_AFFINE_H_
