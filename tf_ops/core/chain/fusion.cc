// Windows overlap, so a strip needs some rows of each tensor that the strip above needed too. A
// thread that has just done that strip is warm, and keeps those rows. Any other is cold, and
// computes them again. Both ways are worked out beforehand, as lists of instructions.
#include "tf_ops/core/chain/fusion.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "tf_ops/core/base/memory.h"

namespace octet {
namespace {

struct Range {
  int64_t size() const { return end - begin; }

  int64_t begin, end;
};

// The input rows under some output rows.
Range Under(const Axis& axis, Range rows) {
  const auto inside = [&](int64_t row) { return std::clamp<int64_t>(row, 0, axis.input); };
  const int64_t top = rows.begin * axis.stride - axis.padding;
  const int64_t span = (rows.size() - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  return {inside(top), inside(top + span)};
}

class FusedLayer : public Layer {
 public:
  FusedLayer(const Chain& chain, const Segment& segment, const Family& family);

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const int64_t count = strips_.size(), sample = tile / count;
    const Strip& strip = strips_[tile % count];
    const bool warm = std::exchange(scratch.holds, tile) == tile - 1;
    const auto address = [&](const Place& place) -> uint8_t* {
      if (place.base == Place::kNowhere) return nullptr;
      if (place.base >= kBuffers)
        return scratch.data + buffer_at_[place.base - kBuffers] + place.at;
      const void* const data = place.base == kOutput ? operands.out : operands.in[place.base];
      return static_cast<uint8_t*>(const_cast<void*>(data)) + sample * sample_bytes_[place.base] +
             place.at;
    };
    bool valid = true;
    for (const Instruction& instruction : warm ? strip.warm : strip.cold) {
      if (!instruction.layer) {
        std::memmove(address(instruction.out), address(instruction.in[0]), instruction.bytes);
        continue;
      }
      Operands band;
      for (size_t i = 0; i < instruction.in.size(); ++i) band.in[i] = address(instruction.in[i]);
      band.out = address(instruction.out);
      // The strip before has brought in the weights of a warm one.
      const Ahead next =
          instruction.next.bytes ? (warm && tile ? Ahead{} : instruction.next) : scratch.ahead;
      valid &= instruction.layer->ComputeAll(band, scratch.data + buffer_at_.back(), next);
    }
    return valid;
  }

  Ahead FirstWeights(int64_t) const override { return first_weights_; }

 private:
  // Bases are the inputs, then the output, then a buffer for each step but the last.
  static constexpr int kOutput = kMaxOperands, kBuffers = kOutput + 1;

  struct Place {
    static constexpr int kNowhere = -1;
    int base = kNowhere;
    int64_t at = 0;  // bytes
  };

  // Computes a band, or without a layer moves `bytes`.
  struct Instruction {
    const Layer* layer;
    std::vector<Place> in;
    Place out;
    int64_t bytes;
    Ahead next = {};  // the first weights of the later bands
  };

  struct Strip {
    std::vector<Instruction> warm, cold;
  };

  class Builder;

  // Returns the first weights of all.
  static Ahead LinkWeights(std::vector<Instruction>* program) {
    Ahead next;
    for (auto i = program->rbegin(); i != program->rend(); ++i) {
      i->next = next;
      if (i->layer && i->layer->FirstWeights(0).bytes) next = i->layer->FirstWeights(0);
    }
    return next;
  }

  std::vector<Strip> strips_;  // of one sample
  Ahead first_weights_;
  int64_t sample_bytes_[kBuffers] = {};
  std::vector<int64_t> buffer_at_;  // in the scratch; the last is where the bands' own starts
  // By step, rows in, rows out and padding. Most strips are alike.
  std::map<std::tuple<int, int64_t, int64_t, int64_t>, std::unique_ptr<Layer>> bands_;
};

// Steps are numbered from the segment's first, and a tensor that they make as its step.
class FusedLayer::Builder {
 public:
  Builder(const Chain& chain, const Segment& segment, const Family& family, FusedLayer* layer)
      : chain_(chain),
        family_(family),
        layer_(*layer),
        steps_(&chain.steps[segment.first]),
        last_(segment.end - segment.first - 1),
        held_(last_ + 1, Range{0, 0}),
        buffer_rows_(last_) {
    const std::vector<int> inputs = InputsOf(chain, segment);
    for (size_t i = 0; i < inputs.size(); ++i) AddBase(inputs[i], i);
    AddBase(steps_[last_].output, kOutput);
    for (int s = 0; s < last_; ++s) bases_[steps_[s].output] = kBuffers + s;
    for (int s = 0; s <= last_; ++s) axes_.push_back(*RowsOf(chain, steps_[s]));
  }

  void AddStrip(Range rows) {
    const std::vector<Range> before = std::exchange(held_, Needs(rows, false));
    const std::vector<Range> kept = Needs(rows, true);
    Strip& strip = layer_.strips_.emplace_back();
    for (int s = 0; s <= last_; ++s) {
      if (s < last_) {
        buffer_rows_[s] = std::max(buffer_rows_[s], held_[s].size());
        const int64_t row_bytes = Output(s).row_bytes, first = kept[s].begin;
        const Place from{kBuffers + s, (first - before[s].begin) * row_bytes};
        if (first < before[s].end) {
          strip.warm.push_back({.layer = nullptr,
                                .in = {from},
                                .out = PlaceOf(steps_[s].output, first),
                                .bytes = (before[s].end - first) * row_bytes});
        }
      }
      AddBand(s, {before[s].end, held_[s].end}, &strip.warm);
      AddBand(s, held_[s], &strip.cold);
    }
    for (int s = 0; s <= last_; ++s) done_[s] = held_[s].end;
  }

  void PlaceBuffers() {
    int64_t at = 0;
    for (int s = 0; s < last_; ++s) {
      layer_.buffer_at_.push_back(at);
      at += RoundUp(buffer_rows_[s] * Output(s).row_bytes, kCacheLine);
    }
    layer_.buffer_at_.push_back(at);
    for (const auto& [key, band] : layer_.bands_) {
      layer_.scratch_bytes_ = std::max(layer_.scratch_bytes_, at + band->scratch_bytes());
    }
  }

 private:
  const Chain::Tensor& Output(int step) const { return chain_.tensors[steps_[step].output]; }

  void AddBase(int tensor, int base) {
    bases_[tensor] = base;
    layer_.sample_bytes_[base] = chain_.tensors[tensor].rows * chain_.tensors[tensor].row_bytes;
  }

  Range Reads(int step, size_t operand, Range rows) const {
    return operand == kX ? Under(axes_[step], rows) : rows;
  }

  // The rows of each step's output that a strip needs. Together the strips cover every row, even
  // one that a stride skips, so that a NaN there is refused as it is without fusion.
  std::vector<Range> Needs(Range rows, bool warm) const {
    std::vector<Range> needs;
    for (int s = 0; s < last_; ++s) {
      needs.push_back({done_[s], rows.end == Output(last_).rows ? Output(s).rows : done_[s]});
    }
    needs.push_back(rows);
    for (int s = last_; s > 0; --s) {
      const Range made{warm ? done_[s] : needs[s].begin, needs[s].end};
      for (size_t i = 0; i < steps_[s].inputs.size(); ++i) {
        const int input = steps_[s].inputs[i];
        if (input == Chain::kAbsent || bases_.at(input) < kBuffers) continue;
        // A step with nothing to do now still holds on to the rows that it will read next.
        Range& need = needs[bases_.at(input) - kBuffers];
        const Range read = Reads(s, i, made);
        need.begin = std::min(need.begin, read.begin);
        if (made.size()) need.end = std::max(need.end, read.end);
      }
    }
    return needs;
  }

  // A buffer starts at the first row that a cold thread needs.
  Place PlaceOf(int tensor, int64_t row) const {
    const int base = bases_.at(tensor);
    if (base >= kBuffers) row -= held_[base - kBuffers].begin;
    return {base, row * chain_.tensors[tensor].row_bytes};
  }

  void AddBand(int s, Range rows, std::vector<Instruction>* program) {
    if (rows.size() == 0) return;
    const Chain::Step& step = steps_[s];
    const Range read = Under(axes_[s], rows);
    Axis band = axes_[s];
    band.input = read.size();
    band.output = rows.size();
    band.padding += read.begin - rows.begin * band.stride;
    std::unique_ptr<Layer>& layer = layer_.bands_[{s, band.input, band.output, band.padding}];
    if (!layer) layer = PrepareAny(Crop(chain_, step, band), {family_, 1});
    std::vector<Place> in(step.inputs.size());
    for (size_t i = 0; i < in.size(); ++i) {
      if (step.inputs[i] != Chain::kAbsent)
        in[i] = PlaceOf(step.inputs[i], Reads(s, i, rows).begin);
    }
    program->push_back({.layer = layer.get(),
                        .in = std::move(in),
                        .out = PlaceOf(step.output, rows.begin),
                        .bytes = 0});
  }

  const Chain& chain_;
  const Family& family_;
  FusedLayer& layer_;
  const Chain::Step* const steps_;
  const int last_;
  std::map<int, int> bases_;  // by tensor
  std::vector<Axis> axes_;
  std::vector<Range> held_;  // the rows that each buffer has room for, in the latest strip
  std::vector<int64_t> buffer_rows_;
  std::vector<int64_t> done_ = std::vector<int64_t>(last_ + 1);  // rows, before this strip
};

FusedLayer::FusedLayer(const Chain& chain, const Segment& segment, const Family& family) {
  const Chain::Tensor& out = chain.tensors[chain.steps[segment.end - 1].output];
  Builder builder(chain, segment, family, this);
  for (int64_t row = 0; row < out.rows; row += segment.strip_rows) {
    builder.AddStrip({row, std::min(row + segment.strip_rows, out.rows)});
  }
  builder.PlaceBuffers();
  for (Strip& strip : strips_) {
    LinkWeights(&strip.warm);
    first_weights_ = LinkWeights(&strip.cold);
  }
  tiles_ = out.batch * strips_.size();
}

}  // namespace

std::vector<int> InputsOf(const Chain& chain, const Segment& segment) {
  std::vector<int> inputs, known = {Chain::kAbsent};
  for (int s = segment.first; s < segment.end; ++s) {
    for (const int input : chain.steps[s].inputs) {
      if (std::count(known.begin(), known.end(), input)) continue;
      inputs.push_back(input);
      known.push_back(input);
    }
    known.push_back(chain.steps[s].output);
  }
  return inputs;
}

std::unique_ptr<Layer> Fuse(const Chain& chain, const Segment& segment, const Family& family) {
  return std::make_unique<FusedLayer>(chain, segment, family);
}

}  // namespace octet
