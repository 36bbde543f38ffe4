// The window attributes of the model ops, read the same way by shape functions and kernels.
#ifndef TF_OPS_OPS_WINDOW_ATTRS_H_
#define TF_OPS_OPS_WINDOW_ATTRS_H_

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "tensorflow/core/platform/errors.h"
#include "tf_ops/core/base/window.h"

namespace octet {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `Context` is a shape function's InferenceContext or a kernel's OpKernelConstruction.
template <class Context>
absl::Status ReadSizes(Context* context, const char* name, size_t count, int64_t least,
                       std::vector<int64_t>* values) {
  values->clear();  // GetAttr appends.
  TF_RETURN_IF_ERROR(context->GetAttr(name, values));
  const auto bad = [&](int64_t value) { return value < least || value > kMaxExtent; };
  if (values->size() != count || std::any_of(values->begin(), values->end(), bad)) {
    return Invalid(name, " must hold ", count, " numbers from ", least, " to ", kMaxExtent,
                   ", but is [", absl::StrJoin(*values, ", "), "]");
  }
  return absl::OkStatus();
}

struct WindowAttrs {
  enum Kind { kConvolution, kPooling };

  AxisRule rules[2];                    // height, width
  std::vector<int64_t> ksize = {1, 1};  // of pooling

  template <class Context>
  absl::Status Read(Context* context, Kind kind) {
    std::string padding;
    std::vector<int64_t> strides, dilations = {1, 1}, pads;
    TF_RETURN_IF_ERROR(context->GetAttr("padding", &padding));
    TF_RETURN_IF_ERROR(ReadSizes(context, "strides", 2, 1, &strides));
    TF_RETURN_IF_ERROR(kind == kPooling ? ReadSizes(context, "ksize", 2, 1, &ksize)
                                        : ReadSizes(context, "dilations", 2, 1, &dilations));
    TF_RETURN_IF_ERROR(
        ReadSizes(context, "explicit_paddings", padding == "EXPLICIT" ? 4 : 0, 0, &pads));
    pads.resize(4);
    for (int i = 0; i < 2; ++i) {
      rules[i] = {strides[i], dilations[i], padding == "SAME", pads[2 * i], pads[2 * i + 1]};
    }
    return absl::OkStatus();
  }

  // Slides the window along the height (0) or the width (1).
  absl::Status Slide(int index, int64_t input, int64_t kernel, Axis* axis) const {
    const char* const name = index ? "width" : "height";
    if (input > kMaxExtent || kernel < 1 || kernel > kMaxExtent) {
      return Invalid("the image's ", name, " (", input, ") and the window's (", kernel,
                     ") must be at most ", kMaxExtent, ", and the window's at least 1");
    }
    const std::optional<Axis> slid = octet::Slide(rules[index], input, kernel);
    if (!slid) {
      return Invalid("a window of ", name, " ", kernel, " and dilation ", rules[index].dilation,
                     " does not fit an image of ", name, " ", input, " and its padding");
    }
    *axis = *slid;
    return absl::OkStatus();
  }
};

}  // namespace octet

#endif  // TF_OPS_OPS_WINDOW_ATTRS_H_
