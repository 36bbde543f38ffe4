#include "tf_ops/core/chain/plan.h"

#include "tf_ops/core/chain/fusion.h"
#include "tf_ops/core/chain/schedule.h"
#include "tf_ops/core/conv/methods.h"
#include "tf_ops/core/recurrent/recurrent.h"

namespace octet {
namespace {

Operands Locate(const ArenaLayout& layout, const std::vector<int>& inputs, int output,
                void* const* external, uint8_t* arena) {
  Operands operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands.in[i] = layout.Address(inputs[i], external, arena);
  }
  operands.out = layout.Address(output, external, arena);
  return operands;
}

}  // namespace

Plan::Plan(Chain chain, const Target& target) {
  // All bands of a step then share one packed form.
  for (Chain::Step& step : chain.steps) {
    if (auto* conv = std::get_if<ConvOp>(&step.operation)) conv->method = &MethodOf(*conv);
  }
  Build(chain, Schedule(chain, target), target);
}

Plan::Plan(const Chain& chain, const std::vector<Segment>& segments, const Target& target) {
  Build(chain, segments, target);
}

void Plan::Build(const Chain& chain, const std::vector<Segment>& segments, const Target& target) {
  layout_.emplace(chain, segments);
  for (const Segment& segment : segments) {
    const Chain::Step& last = chain.steps[segment.end - 1];
    if (segment.end - segment.first == 1) {
      stages_.push_back({PrepareAny(last.operation, target), last.inputs, last.output});
    } else {
      stages_.push_back(
          {Fuse(chain, segment, target.family), InputsOf(chain, segment), last.output});
    }
  }
}

bool Plan::Run(const Pool& pool, void* const* external, uint8_t* arena) const {
  for (size_t s = 0; s < stages_.size(); ++s) {
    const Stage& stage = stages_[s];
    const Operands operands = Locate(*layout_, stage.inputs, stage.output, external, arena);
    const Layer* const next = s + 1 < stages_.size() ? stages_[s + 1].layer.get() : nullptr;
    if (!stage.layer->Run(pool, operands, next)) return false;
  }
  return true;
}

Trial::Trial(const Chain& chain) : chain_(chain), layout_(chain, Unfused(chain)) {}

Trial::Result Trial::Run(const Target& target, const Pool& pool, void* const* external,
                         uint8_t* arena) const {
  Result result;
  for (size_t s = 0; s < chain_.steps.size() && !result.refused; ++s) {
    const Chain::Step& step = chain_.steps[s];
    const Operands operands = Locate(layout_, step.inputs, step.output, external, arena);
    if (const auto* conv = std::get_if<ConvOp>(&step.operation)) {
      result.changed |= Observe(*conv, operands.in[kX]);
    }
    if (!PrepareAny(step.operation, target)->Run(pool, operands)) result.refused = s;
    if (const auto* recurrent = std::get_if<RecurrentOp>(&step.operation)) {
      result.changed |= Observe(*recurrent, static_cast<const float*>(operands.out));
    }
  }
  return result;
}

}  // namespace octet
