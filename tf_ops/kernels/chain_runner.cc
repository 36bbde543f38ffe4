#include "tf_ops/kernels/chain_runner.h"

#include "tf_ops/core/base/recycler.h"
#include "tf_ops/core/chain/plan.h"
#include "tf_ops/kernels/model_inputs.h"
#include "tf_ops/kernels/outputs.h"

namespace octet {
namespace {

static_assert(Reader::kAbsent == Chain::kAbsent);

// Eager calls with equal attributes share one kernel, and a text model sees many lengths.
constexpr size_t kMostPlans = 128;

// One call's memory for the tensors between its layers.
class Arena {
 public:
  explicit Arena(int64_t bytes)
      : small_(bytes && bytes <= kSmall ? Buffer(bytes) : Buffer()),
        large_(bytes > kSmall ? bytes : 0) {
    if (bytes && !data()) throw std::bad_alloc();
  }

  uint8_t* data() const { return large_.data() ? large_.data() : small_.data(); }

 private:
  static constexpr int64_t kSmall = 64 << 10;
  const Buffer small_;
  const RecycledBlock large_;
};

absl::StatusOr<Chain::Tensor> ChainTensor(const TensorShape& shape, tensorflow::DataType type) {
  const int64_t count = shape.num_elements();
  if (count > int64_t{1} << 56) {
    return Invalid("a tensor of shape ", shape.DebugString(),
                   " exceeds the limit of 2^56 elements");
  }
  Chain::Tensor tensor;
  if (count && shape.dims() >= 3) {
    tensor.batch = shape.dim_size(0);
    tensor.rows = shape.dim_size(1);
  }
  tensor.row_bytes = count / (tensor.batch * tensor.rows) * tensorflow::DataTypeSize(type);
  return tensor;
}

}  // namespace

struct ChainRunner::Call {
  OpKernelContext* context;
  absl::Span<const Tensor* const> inputs;
  const Pool& pool;
  Target target;
};

// The chain for some inputs, with all that its operations point to.
struct ChainRunner::Description {
  // An input's shape, and what else must be the same for a later call to be like this one.
  // Parameters are compared by value, since a reference variable changes in place.
  struct Input {
    bool Matches(const Tensor& tensor) const {
      return tensor.shape() == shape && (!weights || weights->IsFor(tensor)) &&
             (!copy.size() || !std::memcmp(copy.data(), tensor.data(), copy.size()));
    }

    TensorShape shape;
    Buffer copy;
    const FilterCache<Filter>::Entry* weights = nullptr;
  };

  std::vector<Input> inputs;
  std::vector<std::shared_ptr<const FilterCache<Filter>::Entry>> filters;
  bool has_new_filter = false;
  Chain chain;
  std::vector<const Node*> nodes;  // of its steps
  std::vector<TensorShape> outputs;
};

struct ChainRunner::Prepared {
  Prepared(Description described, const Target& target)
      : description(std::move(described)),
        threads(target.threads),
        plan(description.chain, target) {}

  const Description description;
  const int threads;
  const Plan plan;
};

ChainRunner::ChainRunner(const tensorflow::DataTypeVector& input_types,
                         std::vector<Tensor> constants)
    : inputs_(input_types.size()),
      constants_(std::move(constants)),
      first_result_(inputs_ + constants_.size()) {
  for (const tensorflow::DataType type : input_types) values_.push_back({type});
  for (const Tensor& constant : constants_) values_.push_back({constant.dtype()});
}

absl::Status ChainRunner::AddNode(const tensorflow::NodeDef& def, std::vector<int> inputs) {
  TF_ASSIGN_OR_RETURN(std::unique_ptr<Reader> reader, Reader::Create(def));
  const tensorflow::DataTypeVector& types = reader->input_types();
  if (inputs.size() != types.size()) return Invalid(def.name(), " takes ", types.size(), " inputs");
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_operand = reader->IsOperand(i), is_weights = types[i] == tensorflow::DT_INT8;
    const int end = is_operand ? values_.size() : first_result_;
    if (inputs[i] < 0 || inputs[i] >= end || values_[inputs[i]].type != types[i]) {
      return Invalid("input ", i, " of ", def.name(), " cannot be value ", inputs[i],
                     " of its chain");
    }
    values_[inputs[i]].is_parameter |= !is_operand && !is_weights;
    has_weights_ |= is_weights;
  }
  values_.push_back({reader->output_type()});
  Node& node = nodes_.emplace_back();
  node.name = def.name();
  node.reader = std::move(reader);
  node.inputs = std::move(inputs);
  return absl::OkStatus();
}

absl::Status ChainRunner::AddOutput(int value, tensorflow::DataType type) {
  if (value < first_result_ || value >= static_cast<int>(values_.size()) ||
      values_[value].type != type || std::count(outputs_.begin(), outputs_.end(), value)) {
    return Invalid("output ", outputs_.size(), " cannot be value ", value, " of its chain");
  }
  outputs_.push_back(value);
  return absl::OkStatus();
}

absl::Status ChainRunner::Run(OpKernelContext* context, absl::Span<const Tensor* const> inputs) {
  const TfPool pool(context);
  const Call call{context, inputs, pool, {ActiveFamily(), std::max(pool.spare_threads(), 1)}};
  const bool observes = has_weights_ && call.target.family.methods.observe;
  const bool due = observes && clock_.Tick();
  std::shared_ptr<const Prepared> prepared = due ? nullptr : Find(call);
  if (!prepared) {
    TF_ASSIGN_OR_RETURN(Description description, Describe(call));
    if (due || (observes && description.has_new_filter)) {
      TF_ASSIGN_OR_RETURN(const std::vector<void*> external, Locate(call, description));
      return RunTrial(call, description, external.data());
    }
    prepared = std::make_shared<const Prepared>(std::move(description), call.target);
    Keep(prepared);
  }
  TF_ASSIGN_OR_RETURN(const std::vector<void*> external, Locate(call, prepared->description));
  if (prepared->plan.Run(pool, external.data(), Arena(prepared->plan.arena_bytes()).data())) {
    return absl::OkStatus();
  }
  return RunTrial(call, prepared->description, external.data());  // to find the node that refused
}

const Tensor& ChainRunner::TensorOf(const Call& call, int value) const {
  return value < inputs_ ? *call.inputs[value] : constants_[value - inputs_];
}

// TensorFlow names the kernel's node, which for a chain says little.
absl::Status ChainRunner::Blame(const Node& node, const absl::Status& status) const {
  if (status.ok() || nodes_.size() == 1) return status;
  return absl::Status(status.code(), absl::StrCat(status.message(), " (in ", node.name, ")"));
}

absl::StatusOr<ChainRunner::Description> ChainRunner::Describe(const Call& call) {
  Description description;
  std::vector<NodeInput> values;
  for (int v = 0; v < first_result_; ++v) {
    const Tensor& tensor = TensorOf(call, v);
    values.push_back({tensor.shape(), tensor.data()});
    TF_ASSIGN_OR_RETURN(description.chain.tensors.emplace_back(),
                        ChainTensor(tensor.shape(), tensor.dtype()));
    description.chain.tensors.back().external = true;
    if (v >= inputs_) continue;
    Description::Input& input = description.inputs.emplace_back();
    input.shape = tensor.shape();
    if (values_[v].is_parameter && tensor.NumElements()) {
      input.copy = Buffer(tensor.TotalBytes());
      values.back().data = std::memcpy(input.copy.data(), tensor.data(), input.copy.size());
    }
  }
  for (size_t i = 0; i < nodes_.size(); ++i) {
    TF_RETURN_IF_ERROR(Blame(nodes_[i], DescribeNode(call, i, &values, &description)));
  }
  for (const int output : outputs_) {
    description.chain.tensors[output].external = true;
    description.outputs.push_back(values[output].shape);
  }
  return description;
}

absl::Status ChainRunner::DescribeNode(const Call& call, int index, std::vector<NodeInput>* values,
                                       Description* description) {
  Node& node = nodes_[index];
  std::vector<NodeInput> inputs;
  for (const int value : node.inputs) inputs.push_back((*values)[value]);
  TF_ASSIGN_OR_RETURN(Work work, node.reader->Read(inputs));
  for (const ValueCheck& check : work.checks) {
    const auto& [shape, data] = inputs[check.input];
    TF_RETURN_IF_ERROR(check.Run(static_cast<const float*>(data), shape.num_elements()));
  }
  values->push_back({work.shape});
  TF_ASSIGN_OR_RETURN(description->chain.tensors.emplace_back(),
                      ChainTensor(work.shape, node.reader->output_type()));
  if (work.shape.num_elements() == 0) return absl::OkStatus();

  const auto bind = [&](const FilterShape& shape, const Filter** bound) -> absl::Status {
    const int value = node.inputs[Reader::kWeights];
    const Tensor& weights = TensorOf(call, value);
    const auto make = [&]() -> absl::StatusOr<std::unique_ptr<Filter>> {
      description->has_new_filter = true;
      auto filter = std::make_unique<Filter>(call.target.family, shape,
                                             static_cast<const int8_t*>(weights.data()));
      TF_RETURN_IF_ERROR(CheckValues(filter->weights()));
      return filter;
    };
    TF_ASSIGN_OR_RETURN(const auto entry, node.filters.Get(weights, shape, make));
    *bound = entry->packed.get();
    description->filters.push_back(entry);
    if (value < inputs_) description->inputs[value].weights = entry.get();
    return absl::OkStatus();
  };
  const Overloaded bind_filter{
      [&](ConvOp& op) { return bind(op.shape, &op.filter); },
      [&](RecurrentOp& op) { return bind(op.recurrence.shape(), &op.filter); },
      [](const auto&) { return absl::OkStatus(); }};
  TF_RETURN_IF_ERROR(std::visit(bind_filter, work.operation));
  Chain::Step step{std::move(work.operation), node.reader->operands(), first_result_ + index};
  for (int& input : step.inputs) input = input == Chain::kAbsent ? input : node.inputs[input];
  description->chain.steps.push_back(std::move(step));
  description->nodes.push_back(&node);
  return absl::OkStatus();
}

// Allocates the outputs, and gives the memory of each external value.
absl::StatusOr<std::vector<void*>> ChainRunner::Locate(const Call& call,
                                                       const Description& description) const {
  std::vector<void*> external(values_.size());
  for (int v = 0; v < first_result_; ++v) external[v] = TensorOf(call, v).data();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    TF_ASSIGN_OR_RETURN(external[outputs_[i]],
                        AllocateOutput(call.context, i, description.outputs[i]));
  }
  return external;
}

absl::Status ChainRunner::RunTrial(const Call& call, const Description& description,
                                   void* const* external) {
  const Trial trial(description.chain);
  const Trial::Result result =
      trial.Run(call.target, call.pool, external, Arena(trial.arena_bytes()).data());
  if (result.changed) {
    const std::lock_guard lock(mutex_);
    prepared_.clear();
  }
  if (!result.refused) return absl::OkStatus();
  const Node& node = *description.nodes[*result.refused];
  return Blame(node, Invalid(node.reader->refusal()));
}

std::shared_ptr<const ChainRunner::Prepared> ChainRunner::Find(const Call& call) {
  const auto matches = [](const Description::Input& input, const Tensor* tensor) {
    return input.Matches(*tensor);
  };
  const std::shared_lock lock(mutex_);
  for (const auto& prepared : prepared_) {
    const auto& inputs = prepared->description.inputs;
    if (prepared->threads == call.target.threads &&
        std::equal(inputs.begin(), inputs.end(), call.inputs.begin(), matches)) {
      return prepared;
    }
  }
  return nullptr;
}

void ChainRunner::Keep(std::shared_ptr<const Prepared> prepared) {
  const auto stale = [](const auto& old) {
    const auto& inputs = old->description.inputs;
    return std::any_of(inputs.begin(), inputs.end(), [](const auto& input) {
      return input.weights && input.weights->IsOrphan();
    });
  };
  const std::lock_guard lock(mutex_);
  prepared_.erase(std::remove_if(prepared_.begin(), prepared_.end(), stale), prepared_.end());
  if (prepared_.size() == kMostPlans) prepared_.pop_back();
  prepared_.push_front(std::move(prepared));
}

}  // namespace octet
