// A convolution's weights, and their packed forms for one kernel family.
#ifndef TF_OPS_CORE_CONV_FILTER_H_
#define TF_OPS_CORE_CONV_FILTER_H_

#include <map>
#include <memory>
#include <mutex>

#include "tf_ops/core/conv/weights.h"

namespace octet {

// Thread-safe. Its lock is taken while layers are prepared, and not while they run.
class Filter {
 public:
  // `weights` must outlive the filter and stay unchanged.
  Filter(const Family& family, const FilterShape& shape, const int8_t* weights)
      : family_(family), weights_(shape, weights) {}

  const Family& family() const { return family_; }
  const Weights& weights() const { return weights_; }

  // The weights as `method` wants them, made as T(args...) unless they exist. A form lasts while
  // a layer holds it, or until another one is asked for.
  template <class T, class... Args>
  std::shared_ptr<const T> Packed(const ConvMethod& method, const Args&... args) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::weak_ptr<const void>& form = forms_[&method];
    if (!(latest_ = form.lock())) form = latest_ = std::make_shared<const T>(args...);
    return std::static_pointer_cast<const T>(latest_);
  }

  bool IsPacked(const ConvMethod& method) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = forms_.find(&method);
    return found != forms_.end() && !found->second.expired();
  }

  // What the family's own methods keep about this filter, made as T(*this) on first use.
  template <class T>
  T& Notes() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!notes_) notes_ = std::make_shared<T>(*this);
    return *static_cast<T*>(notes_.get());
  }

 private:
  const Family& family_;
  const Weights weights_;
  mutable std::mutex mutex_;
  mutable std::map<const ConvMethod*, std::weak_ptr<const void>> forms_;
  mutable std::shared_ptr<const void> latest_;
  mutable std::shared_ptr<void> notes_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_FILTER_H_
