// Exact products of bytes on x86 without VNNI.
//
// vpmaddubsw does twice the products of vpmaddwd, but saturates the sum of each pair to int16, and
// widening that sum costs as much again. Real activations are mostly small. So each row is
// *screened*: the few inputs that could cause an overflow are set to zero, and their products are
// added afterwards, one by one. What is left is provably safe, in one of three ways:
//
// - Pairs. Two codes that sum to at most 256 cannot saturate, whatever the weights.
// - Chains. Four pairs are added in int16 before they are widened. By Cauchy-Schwarz that is safe
//   if the 8 codes' norm, times the largest norm of their weights, is at most 32767.
// - Centred chains, for codes that cluster around a zero point in mid-range. The signed operand is
//   `code - zero point`, and the unsigned one `weight + 128`. A pair must then sum to at most 127
//   in size. A chain starts at -128 times the sum of its inputs, which cancels the 128 modulo 2^16.
#ifndef TF_OPS_CORE_SCREENING_H_
#define TF_OPS_CORE_SCREENING_H_

#include <atomic>
#include <functional>
#include <vector>

#include "tf_ops/core/weights.h"

namespace octet {

// The screens of one filter, and which of them suits its inputs. Thread-safe.
class Screening {
 public:
  static bool Handles(const Family& family, const Weights& weights) {
    return family.screened[0].multiply && weights.shape.groups == 1;
  }

  Screening(const Family& family, const Weights& weights);

  const ScreenLimits* limits(Screen screen) const {
    return (screen == kCentredChains ? centred_ : plain_).data();
  }

  // Writes the codes of a row of the product's left matrix, and gives their zero point. It may
  // overrun them by 64.
  using ReadRow = std::function<int(int64_t row, uint8_t* codes)>;

  struct Choice {
    Screen screen;  // kScreens if the plain kernel is the fastest
    float macs_per_cycle;
  };

  // Tries the screens on a few of the rows at first, and now and then later. Other calls get the
  // last answer, which affects speed alone.
  Choice Choose(int64_t rows, const ReadRow& read) const;

 private:
  Choice Measure(int64_t rows, const ReadRow& read, Screen incumbent) const;

  const Family& family_;
  const int64_t depth_, outputs_;
  std::vector<ScreenLimits> plain_, centred_;
  mutable std::atomic<uint32_t> calls_{0};
  mutable std::atomic<Screen> screen_{kScreens};
  mutable std::atomic<float> macs_per_cycle_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_SCREENING_H_
