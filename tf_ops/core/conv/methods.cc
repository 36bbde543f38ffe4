#include "tf_ops/core/conv/methods.h"

#include <limits>

#include "tf_ops/core/conv/blocks.h"
#include "tf_ops/core/conv/depthwise.h"
#include "tf_ops/core/conv/direct.h"
#include "tf_ops/core/conv/indirect.h"
#include "tf_ops/core/conv/winograd.h"

namespace octet {
namespace {

const ConvMethod* const kSharedMethods[] = {&kDirect, &kIndirect, &kDepthwise, &kWinograd2,
                                            &kWinograd4};

}  // namespace

Cost CostWithWeights(double arithmetic, int64_t weight_bytes) {
  constexpr double kBytesPerCycle = 5, kNotOverlapped = 0.3;
  const double memory = weight_bytes / kBytesPerCycle;
  return {std::max(arithmetic, memory) + kNotOverlapped * std::min(arithmetic, memory),
          weight_bytes};
}

std::vector<const ConvMethod*> MethodsFor(const ConvOp& op) {
  if (kBlocks.handles(kBlocks, op)) return {&kBlocks};  // No other can read its weights.
  const OwnMethods& own = op.filter->family().methods;
  std::vector<const ConvMethod*> methods;
  const auto consider = [&](const ConvMethod* method) {
    if (method->handles(*method, op)) methods.push_back(method);
  };
  for (const ConvMethod* method : kSharedMethods) consider(method);
  for (int i = 0; i < own.count; ++i) consider(&own.rows[i]);
  return methods;
}

const ConvMethod& MethodOf(const ConvOp& op) {
  if (op.method) return *op.method;
  constexpr double kLoyalty = 0.96;  // since a change means packing the weights again
  const ConvMethod* best = &kDirect;
  double least = std::numeric_limits<double>::infinity();
  for (const ConvMethod* method : MethodsFor(op)) {
    const double cycles =
        method->cost(*method, op).cycles * (op.filter->IsPacked(*method) ? kLoyalty : 1);
    if (cycles < least) {
      best = method;
      least = cycles;
    }
  }
  return *best;
}

Cost Estimate(const ConvOp& op) {
  const ConvMethod& method = MethodOf(op);
  return method.cost(method, op);
}

std::unique_ptr<Layer> Prepare(const ConvOp& op, const Target& target) {
  const ConvMethod& method = MethodOf(op);
  return method.prepare(method, op, target.threads);
}

bool Observe(const ConvOp& op, const void* x) {
  const auto observe = op.filter->family().methods.observe;
  if (!observe || kBlocks.handles(kBlocks, op)) return false;
  const ConvMethod* const before = &MethodOf(op);
  observe(op, x);
  return &MethodOf(op) != before;
}

}  // namespace octet
