// A convolution's weights, ready for one kernel family.
#ifndef TF_OPS_CORE_FILTER_H_
#define TF_OPS_CORE_FILTER_H_

#include <atomic>
#include <memory>
#include <mutex>

#include "tf_ops/core/conv_depthwise.h"
#include "tf_ops/core/conv_direct.h"
#include "tf_ops/core/conv_winograd.h"
#include "tf_ops/core/screening.h"

namespace octet {

// Which method suits a filter depends on its inputs, so each packed form is made on its first
// use. All methods are thread-safe, and take no lock once their form exists.
class Filter {
 public:
  // `weights` must outlive the filter and stay unchanged.
  Filter(const Family& family, const FilterShape& shape, const int8_t* weights)
      : family_(family), weights_(shape, weights) {}

  const Family& family() const { return family_; }
  const Weights& weights() const { return weights_; }

  const Screening& screening() const { return screening_.Get(family_, weights_); }
  // With kScreens, the plain one.
  const DirectConv& direct(Screen screen) const {
    const ScreenLimits* const limits = screen == kScreens ? nullptr : screening().limits(screen);
    return direct_[screen].Get(family_, weights_, screen, limits);
  }
  const DepthwiseConv& depthwise() const { return depthwise_.Get(family_, weights_); }
  const WinogradConv& winograd(int side) const {
    return (side == 2 ? winograd2_ : winograd4_).Get(family_, weights_, side);
  }

 private:
  template <class T>
  class Lazy {
   public:
    template <class... Args>
    const T& Get(const Args&... args) const {
      if (!ready_.load(std::memory_order_acquire)) {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (!value_) value_ = std::make_unique<T>(args...);
        ready_.store(true, std::memory_order_release);
      }
      return *value_;
    }

   private:
    mutable std::atomic<bool> ready_{false};
    mutable std::mutex mutex_;
    mutable std::unique_ptr<T> value_;
  };

  const Family& family_;
  const Weights weights_;
  Lazy<Screening> screening_;
  Lazy<DirectConv> direct_[kScreens + 1];
  Lazy<DepthwiseConv> depthwise_;
  Lazy<WinogradConv> winograd2_, winograd4_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_FILTER_H_
