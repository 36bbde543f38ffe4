// Replaces each connected group of model ops on a CPU with one _OctetChain node. This happens when
// TensorFlow loads a graph, after Grappler, so saved models hold the plain ops alone.
#include <cstdlib>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/algorithm.h"
#include "tensorflow/core/graph/node_builder.h"
#include "tensorflow/core/public/session_options.h"
#include "tf_ops/kernels/readers.h"

namespace octet {
namespace {

using tensorflow::Edge;
using tensorflow::Graph;
using tensorflow::Node;

// A larger constant stays a node, so that TensorFlow need not hold more copies of it.
constexpr int64_t kMostConstantBytes = 64 << 10;

bool IsForward(const Edge& edge) { return !edge.src()->IsNextIteration(); }

bool IsOnCpu(const Node& node) {
  tensorflow::DeviceNameUtils::ParsedName device;
  return tensorflow::DeviceNameUtils::ParseFullName(node.assigned_device_name(), &device) &&
         device.type == tensorflow::DEVICE_CPU;
}

// Whether a node could wait for another without an edge between them, as a queue's reader does.
bool MayWait(const Node& node) {
  const std::string& op = node.type_string();
  const bool immediate = node.IsArg() || op == "VarHandleOp" || op == "ResourceGather" ||
                         absl::StrContains(op, "Variable");
  return node.op_def().is_stateful() && !immediate;
}

// A node's definition, with blanks for its inputs. Those in `def()` may be out of date.
tensorflow::NodeDef Detached(const Node& node) {
  tensorflow::NodeDef def;
  def.set_name(node.name());
  def.set_op(node.type_string());
  *def.mutable_attr() = node.def().attr();
  for (int i = 0; i < node.num_inputs(); ++i) def.add_input();
  return def;
}

// Finds the groups that can become one node each without changing what the graph does.
class Grouping {
 public:
  explicit Grouping(const Graph& graph) : facts_(graph.num_node_ids()) {
    std::vector<Node*> order;
    GetReversePostOrder(graph, &order, tensorflow::NodeComparatorName(), IsForward);
    for (Node* node : order) Study(node);
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      for (const Edge* edge : (*node)->in_edges()) {
        if (IsForward(*edge)) Of(edge->src()).leads_to_member |= Of(*node).leads_to_member;
      }
    }
    std::map<int, std::vector<Node*>> by_leader;
    for (Node* node : order) {
      if (Of(node).reader) by_leader[Leader(node->id())].push_back(node);
    }
    for (auto& [leader, members] : by_leader) {
      const auto is_ours = [](const Node* node) { return IsModelOp(node->type_string()); };
      if (members.size() > 1 && std::any_of(members.begin(), members.end(), is_ours)) {
        groups_.push_back(std::move(members));
      }
    }
  }

  // Each is in the order of its edges.
  const std::vector<std::vector<Node*>>& groups() const { return groups_; }

  // Whether a chain may read the variable in place of `read`, and take over its control edges.
  bool CanAbsorbRead(const Node* read, const std::set<const Node*>& members) const {
    if (read->type_string() != "ReadVariableOp" ||
        read->assigned_device_name() != (*members.begin())->assigned_device_name()) {
      return false;
    }
    for (const Edge* edge : read->out_edges()) {
      // What waits for the read would wait for the chain, and so must feed no chain. Nor may it
      // die with the chain in a branch that the read is outside of.
      const Node* const next = edge->dst();
      const bool fine =
          edge->IsControlEdge()
              ? next->id() < static_cast<int>(facts_.size()) && !Of(next).leads_to_member &&
                    (next->IsSink() || Of(read).conditions == Of(*members.begin()).conditions)
              : members.count(next) > 0;
      if (!fine) return false;
    }
    return true;
  }

 private:
  // Outputs that may be dead, belong to another frame or come late: a node and its slot.
  using Conditions = std::set<std::pair<int, int>>;

  struct Facts {
    std::unique_ptr<Reader> reader;  // of a possible member
    // The nearest upstream. Members agree in these, so that all run or none does.
    const Conditions* conditions = nullptr;
    // How often a path to here leaves a possible member by an edge that cannot be in a chain.
    // Members agree in this too, so no path leaves a group and comes back.
    int level = 0;
    int joined = -1;  // another node of its group, nearer to the leader
    bool leads_to_member = false;
  };

  Facts& Of(const Node* node) { return facts_[node->id()]; }
  const Facts& Of(const Node* node) const { return facts_[node->id()]; }

  int Leader(int id) const {
    while (facts_[id].joined >= 0) id = facts_[id].joined;
    return id;
  }

  // All of a loop's variables pass their switches together, and all its constants enter together.
  std::pair<int, int> ConditionOf(const Edge& edge) {
    const Node *const from = edge.src(), *predicate;
    if (from->IsSwitch() && from->input_node(1, &predicate).ok() && predicate->IsLoopCond()) {
      return {predicate->id(), edge.src_output()};
    }
    bool is_constant = false;
    if (from->IsEnter() && TryGetNodeAttr(from->attrs(), "is_constant", &is_constant) &&
        is_constant) {
      const std::string& frame = GetNodeAttrString(from->attrs(), "frame_name");
      return {frames_.emplace(frame, from->id()).first->second, 0};
    }
    return {from->id(), edge.src_output()};
  }

  const Conditions* ConditionsOf(const Node* node) {
    const Conditions* all = &*known_.emplace().first;
    for (const Edge* edge : node->in_edges()) {
      const Node* const from = edge->src();
      if (!IsForward(*edge)) continue;
      const Conditions* const more = from->IsControlFlow() || MayWait(*from)
                                         ? &*known_.insert(Conditions{ConditionOf(*edge)}).first
                                         : Of(from).conditions;
      if (!more || more == all || more->empty()) continue;
      Conditions both = *all;
      both.insert(more->begin(), more->end());
      all = &*known_.insert(std::move(both)).first;
    }
    return all;
  }

  bool CanBeInside(const Edge& edge) const {
    const Facts &from = Of(edge.src()), &to = Of(edge.dst());
    return from.reader && to.reader && !edge.IsControlEdge() &&
           to.reader->IsOperand(edge.dst_input()) && from.conditions == to.conditions &&
           edge.src()->assigned_device_name() == edge.dst()->assigned_device_name();
  }

  void Study(Node* node) {
    Facts& facts = Of(node);
    facts.conditions = ConditionsOf(node);
    if (HasReader(node->type_string()) && IsOnCpu(*node) &&
        !node->attrs().Find("_scoped_allocator")) {
      // A node that its reader refuses stays as it is, for its own kernel to run or refuse.
      facts.reader = Reader::Create(Detached(*node)).value_or(nullptr);
      facts.leads_to_member = facts.reader != nullptr;
    }
    for (const Edge* edge : node->in_edges()) {
      const Facts& from = Of(edge->src());
      if (!IsForward(*edge)) continue;
      facts.level = std::max(facts.level, from.level + (from.reader && !CanBeInside(*edge)));
    }
    for (const Edge* edge : node->in_edges()) {
      if (!CanBeInside(*edge) || Of(edge->src()).level != facts.level) continue;
      const int theirs = Leader(edge->src()->id()), ours = Leader(node->id());
      if (theirs != ours) facts_[ours].joined = theirs;
    }
  }

  std::vector<Facts> facts_;  // by node
  std::set<Conditions> known_;
  std::map<std::string, int> frames_;  // a node that stands for each
  std::vector<std::vector<Node*>> groups_;
};

// Puts a chain in the place of a group, and of the small constants and the reads that feed it.
class Replacement {
 public:
  Replacement(const std::vector<Node*>& members, const Grouping& grouping)
      : members_(members), inside_(members.begin(), members.end()), grouping_(grouping) {}

  absl::Status Apply(Graph* graph) {
    for (Node* member : members_) {
      for (const Edge* edge : member->in_edges()) TF_RETURN_IF_ERROR(AddSource(*edge));
    }
    std::map<Source, int> numbers;
    for (const auto* sources : {&inputs_, &constant_sources_}) {
      for (const Source& source : *sources) numbers.emplace(source, numbers.size());
    }
    std::vector<std::string> nodes;
    std::vector<int> results;
    tensorflow::DataTypeVector output_types;
    std::vector<std::pair<const Edge*, int>> leaving;  // with the chain's slot
    for (Node* member : members_) {
      tensorflow::NodeDef def = Detached(*member);
      for (const Edge* edge : member->in_edges()) {
        if (edge->IsControlEdge()) continue;
        def.set_input(edge->dst_input(), std::to_string(numbers.at(SourceOf(*edge))));
      }
      nodes.push_back(def.SerializeAsString());
      const int number = numbers.emplace(Source{member, 0}, numbers.size()).first->second;
      for (const Edge* edge : member->out_edges()) {
        if (edge->IsControlEdge() || inside_.count(edge->dst())) continue;
        if (results.empty() || results.back() != number) {
          results.push_back(number);
          output_types.push_back(member->output_type(0));
        }
        leaving.emplace_back(edge, results.size() - 1);
      }
    }

    Node* chain;
    TF_RETURN_IF_ERROR(
        tensorflow::NodeBuilder(graph->NewName(members_.back()->name() + "/chain"), "_OctetChain")
            .Input(feeds_)
            .ControlInputs(std::vector<Node*>(before_.begin(), before_.end()))
            .Attr("Tout", output_types)
            .Attr("value_types", value_types_)
            .Attr("constants", constants_)
            .Attr("nodes", nodes)
            .Attr("results", results)
            .Device(members_.back()->assigned_device_name())
            .AssignedDevice(members_.back()->assigned_device_name())
            .Finalize(graph, &chain));
    for (const auto& [edge, slot] : leaving) {
      TF_RETURN_IF_ERROR(graph->UpdateEdge(chain, slot, edge->dst(), edge->dst_input()));
    }
    for (Node* member : members_) Retire(graph, member, chain);
    for (Node* read : reads_) Retire(graph, read, chain);
    for (const auto& [constant, slot] : constant_sources_) {
      const auto& edges = constant->out_edges();
      const auto unused = [](const Edge* edge) { return edge->dst()->IsSink(); };
      if (std::all_of(edges.begin(), edges.end(), unused)) graph->RemoveNode(constant);
    }
    return absl::OkStatus();
  }

 private:
  using Source = std::pair<Node*, int>;

  static Source SourceOf(const Edge& edge) { return {edge.src(), edge.src_output()}; }

  absl::Status AddSource(const Edge& edge) {
    Node* const from = edge.src();
    if (edge.IsControlEdge()) {
      if (!from->IsSource()) before_.insert(from);
      return absl::OkStatus();
    }
    if (inside_.count(from) || !seen_.insert(SourceOf(edge)).second) return absl::OkStatus();
    const tensorflow::TensorProto* value;
    if (from->IsConstant() && TryGetNodeAttr(from->attrs(), "value", &value) &&
        value->dtype() == from->output_type(0) && IsSmall(*value)) {
      constant_sources_.push_back(SourceOf(edge));
      if (!constants_.emplace_back().FromProto(*value)) return Invalid(from->name(), " is damaged");
      return AddControlInputs(*from);
    }
    inputs_.push_back(SourceOf(edge));
    value_types_.push_back(BaseType(from->output_type(edge.src_output())));
    if (!grouping_.CanAbsorbRead(from, inside_)) {
      feeds_.emplace_back(from, edge.src_output());
      return absl::OkStatus();
    }
    const Edge* handle;
    TF_RETURN_IF_ERROR(from->input_edge(0, &handle));
    feeds_.emplace_back(handle->src(), handle->src_output());
    reads_.push_back(from);
    return AddControlInputs(*from);
  }

  absl::Status AddControlInputs(const Node& node) {
    for (const Edge* edge : node.in_edges()) {
      if (edge->IsControlEdge()) TF_RETURN_IF_ERROR(AddSource(*edge));
    }
    return absl::OkStatus();
  }

  static bool IsSmall(const tensorflow::TensorProto& value) {
    return TensorShape::IsValid(value.tensor_shape()) &&
           TensorShape(value.tensor_shape()).num_elements() <=
               kMostConstantBytes / tensorflow::DataTypeSize(value.dtype());
  }

  // What waited for `node` waits for the chain.
  static void Retire(Graph* graph, Node* node, Node* chain) {
    std::vector<const Edge*> controls;
    for (const Edge* edge : node->out_edges()) {
      if (edge->IsControlEdge() && !edge->dst()->IsSink()) controls.push_back(edge);
    }
    for (const Edge* edge : controls) {
      graph->AddControlEdge(chain, edge->dst());
      graph->RemoveControlEdge(edge);
    }
    graph->RemoveNode(node);
  }

  const std::vector<Node*>& members_;
  const std::set<const Node*> inside_;
  const Grouping& grouping_;
  std::set<Source> seen_;
  std::vector<Source> inputs_, constant_sources_;
  std::vector<tensorflow::NodeBuilder::NodeOut> feeds_;  // for each input: itself, or its handle
  tensorflow::DataTypeVector value_types_;
  std::vector<Tensor> constants_;
  std::vector<Node*> reads_;
  std::set<Node*> before_;  // the chain's control inputs
};

class ChainPass : public tensorflow::GraphOptimizationPass {
  absl::Status Run(const tensorflow::GraphOptimizationPassOptions& options) override {
    Graph* const graph = options.graph ? options.graph->get() : nullptr;
    const auto is_ours = [](const Node* node) { return IsModelOp(node->type_string()); };
    if (!graph || std::none_of(graph->nodes().begin(), graph->nodes().end(), is_ours)) {
      return absl::OkStatus();
    }
    const char* const variable = std::getenv("TF_OCTET_CHAINS");
    const std::string wanted = variable ? variable : "";
    if (wanted != "" && wanted != "0" && wanted != "1") {
      return Invalid("TF_OCTET_CHAINS must be 0, 1 or unset, but is ", wanted);
    }
    const tensorflow::SessionOptions* const session = options.session_options;
    if (wanted == "0" ||
        (session && session->config.graph_options().optimizer_options().opt_level() ==
                        tensorflow::OptimizerOptions::L0)) {
      return absl::OkStatus();
    }
    FixupSourceAndSinkEdges(graph);
    const Grouping grouping(*graph);
    for (const std::vector<Node*>& members : grouping.groups()) {
      TF_RETURN_IF_ERROR(Replacement(members, grouping).Apply(graph));
    }
    FixupSourceAndSinkEdges(graph);
    return absl::OkStatus();
  }
};

// After TensorFlow's own passes of this stage, such as XLA's clustering.
REGISTER_OPTIMIZATION(tensorflow::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 100, ChainPass);

}  // namespace
}  // namespace octet
