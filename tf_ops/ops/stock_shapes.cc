#include "tf_ops/ops/stock_shapes.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "tensorflow/core/platform/statusor.h"
#include "tf_ops/ops/window_attrs.h"

namespace octet::stock {
namespace {

constexpr int64_t kUnknown = -1;

int64_t Dim(const Shape& shape, int axis) {
  return shape.unknown_rank() ? kUnknown : shape.dim_size(axis);
}

std::string Keep(std::string format, absl::string_view letters) {
  const auto other = [&](char letter) { return letters.find(letter) == letters.npos; };
  format.erase(std::remove_if(format.begin(), format.end(), other), format.end());
  return format;
}

// An NHWC attribute with `per_axis` values for each axis. Those of batch and depth must be `idle`,
// and no value may be below that.
absl::Status CheckSpatialList(absl::string_view name, const std::vector<int64_t>& list,
                              size_t per_axis, int64_t idle) {
  const std::string got = absl::StrCat(", got [", absl::StrJoin(list, ", "), "]");
  if (list.size() != 4 * per_axis)
    return Invalid(name, " must have ", 4 * per_axis, " values", got);
  for (size_t i = 0; i < list.size(); ++i) {
    const bool spatial = i >= per_axis && i < 3 * per_axis;
    if (!spatial && list[i] != idle) {
      return Invalid(name, " must be ", idle, " on the batch and depth axes", got);
    }
    if (list[i] < idle || list[i] > kMaxExtent) {
      return Invalid(name, " must be between ", idle, " and ", kMaxExtent, got);
    }
  }
  return absl::OkStatus();
}

// Axes from `first_axis` on must be within the core's limit.
absl::Status CheckRank4(absl::string_view name, const Shape& shape, int first_axis) {
  if (!shape.unknown_rank() && shape.dims() != 4) {
    return Invalid(name, " must have rank 4, got shape ", shape.DebugString());
  }
  for (int axis = first_axis; axis < 4; ++axis) {
    if (Dim(shape, axis) > kMaxExtent) {
      return Invalid(name, " has a dimension above ", kMaxExtent, ": ", shape.DebugString());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<FilterShape> CheckFilter(const Shape& shape, int64_t depth) {
  TF_RETURN_IF_ERROR(CheckRank4("filter", shape, 0));
  FilterShape filter{Dim(shape, 0), Dim(shape, 1), Dim(shape, 2), Dim(shape, 3), kUnknown};
  if (!filter.height || !filter.width || !filter.inputs || !filter.outputs) {
    return Invalid("filter must have no zero dimension, got shape ", shape.DebugString());
  }
  if (depth == 0) return Invalid("input depth must not be 0");
  if (depth == kUnknown || filter.inputs == kUnknown) return filter;
  if (depth % filter.inputs != 0) {
    return Invalid("input depth ", depth, " is not a multiple of filter depth ", filter.inputs);
  }
  filter.groups = depth / filter.inputs;
  if (filter.outputs != kUnknown && filter.outputs % filter.groups != 0) {
    return Invalid("filter has ", filter.outputs,
                   " output channels, which is not a multiple of its ", filter.groups, " groups");
  }
  return filter;
}

// Returns the shape that both ends of the filter's range have.
absl::StatusOr<Shape> CheckFilterRange(const Shape& min, const Shape& max, int64_t channels) {
  Shape range;
  const bool agree = min.MergeWith(max, &range).ok();
  if (!agree || (range.dims() > 0 && !range.IsCompatibleWith(Shape({channels})))) {
    return Invalid("min_filter and max_filter must both be scalars or both have one value per ",
                   "output channel, ", Shape({channels}).DebugString(), "; got shapes ",
                   min.DebugString(), " and ", max.DebugString());
  }
  return range;
}

}  // namespace

absl::Status CheckScalar(absl::string_view name, const Shape& shape) {
  if (shape.dims() > 0) return Invalid(name, " must be a scalar, got shape ", shape.DebugString());
  return absl::OkStatus();
}

absl::Status Formats::Check() const {
  const std::string got = absl::StrCat(", got \"", absl::CHexEscape(source_), "\" and \"",
                                       absl::CHexEscape(destination_), "\"");
  if (source_.size() != 4 && source_.size() != 5) {
    return Invalid("src_format and dst_format must have 4 or 5 letters", got);
  }
  const auto once = [&](char c) { return source_.find(c) == source_.rfind(c); };
  if (!std::all_of(source_.begin(), source_.end(), once) ||
      !std::is_permutation(source_.begin(), source_.end(), destination_.begin(),
                           destination_.end())) {
    return Invalid("src_format and dst_format must have the same letters, each once", got);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int>> Formats::SourceRows(const Shape& x) const {
  const int64_t letters = source_.size();
  const absl::string_view spatial = letters == 4 ? "HW" : "DHW";
  const auto fits = [&](int64_t rows) {
    return x.IsCompatibleWith(Shape({rows})) || x.IsCompatibleWith(Shape({rows, 2}));
  };
  if (!fits(letters) && !fits(spatial.size())) {
    return Invalid("x must have shape [n] or [n, 2] with n = ", letters, " or ", spatial.size(),
                   ", got ", x.DebugString());
  }
  const int64_t count = Dim(x, 0);
  if (count == kUnknown) return std::vector<int>();
  const std::string source = count == letters ? source_ : Keep(source_, spatial);
  if (static_cast<int64_t>(source.size()) != count) {
    return Invalid("x has only spatial rows, so the formats must have the letters ", spatial,
                   ", got \"", absl::CHexEscape(source_), "\"");
  }
  std::vector<int> rows;
  for (const char letter : Keep(destination_, source)) rows.push_back(source.find(letter));
  return rows;
}

absl::Status ConvAttrs::Check() const {
  TF_RETURN_IF_ERROR(CheckSpatialList("strides", strides_, 1, 1));
  TF_RETURN_IF_ERROR(CheckSpatialList("dilations", dilations_, 1, 1));
  return CheckSpatialList("padding_list", paddings_, 2, 0);
}

absl::StatusOr<Axis> ConvAttrs::Slide(int axis, int64_t input, int64_t kernel) const {
  if (input == kUnknown || (kernel == kUnknown && !same_)) return Axis{input, kUnknown};
  const AxisRule rule{strides_[axis], dilations_[axis], same_, paddings_[2 * axis],
                      paddings_[2 * axis + 1]};
  // Under SAME, the output's size does not depend on the kernel's.
  const std::optional<Axis> slid = octet::Slide(rule, input, kernel == kUnknown ? 1 : kernel);
  if (!slid) {
    return Invalid("filter is larger than the padded input: axis ", axis, " has ", input,
                   " cells, and the filter ", kernel, " with dilation ", rule.dilation);
  }
  if (slid->padding > kMaxExtent) return Invalid("dilations need padding above ", kMaxExtent);
  return *slid;
}

absl::StatusOr<ConvGeometry> ConvAttrs::Geometry(const ConvShapes& shapes) const {
  TF_RETURN_IF_ERROR(CheckRank4("input", shapes.input, 1));
  TF_RETURN_IF_ERROR(CheckScalar("min_input", shapes.min_input));
  TF_RETURN_IF_ERROR(CheckScalar("max_input", shapes.max_input));
  ConvGeometry g;
  g.window.batch = Dim(shapes.input, 0);
  g.window.channels = Dim(shapes.input, 3);
  TF_ASSIGN_OR_RETURN(g.filter, CheckFilter(shapes.filter, g.window.channels));
  TF_ASSIGN_OR_RETURN(g.window.y, Slide(1, Dim(shapes.input, 1), g.filter.height));
  TF_ASSIGN_OR_RETURN(g.window.x, Slide(2, Dim(shapes.input, 2), g.filter.width));
  TF_ASSIGN_OR_RETURN(g.range,
                      CheckFilterRange(shapes.min_filter, shapes.max_filter, g.filter.outputs));
  return g;
}

}  // namespace octet::stock
