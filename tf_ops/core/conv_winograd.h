// 3 x 3 convolution of stride 1 by exact integer Winograd, in tiles of 2 x 2 or 4 x 4 outputs.
#ifndef TF_OPS_CORE_CONV_WINOGRAD_H_
#define TF_OPS_CORE_CONV_WINOGRAD_H_

#include "tf_ops/core/weights.h"
#include "tf_ops/core/workers.h"

namespace octet {

class WinogradConv {
 public:
  // Whether the shape fits and the result is exact, for tiles of `side` x `side` outputs.
  static bool Handles(const Family& family, const Weights& weights, const Window& window, int side);

  WinogradConv(const Family& family, const Weights& weights, int side);

  void Run(const Pool& pool, const Window& window, const Operand& x, const Destination& to) const;

 private:
  const Family& family_;
  const int side_, positions_;
  const Panels panels_;  // of one position
  const Buffer packed_;  // int16 [panel][position]
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_WINOGRAD_H_
