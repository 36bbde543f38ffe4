// A card, driver or compiler that nobody has tried must not give wrong numbers quietly. So before a
// device's first op, every kernel runs on it and is compared with the CPU.
#include <mutex>

#include "tf_ops/core/reference/samples.h"
#include "tf_ops/cuda/comparison.h"

namespace octet::cuda {
namespace {

void CheckConvolutions(const Samples& in, Comparison& compare) {
  const auto check = [&](const Window& w, int64_t outputs, int64_t groups, const Epilogue& e) {
    const FilterShape shape{w.y.kernel, w.x.kernel, w.channels / groups, outputs, groups};
    compare.Convolve(w, in.codes(77), shape, in.weights(), e);
  };
  // The first is deep enough to go round the longest pipeline, and ends in a partial tile.
  check(Square(9, 3, 1, 48), 128, 1, in.MakeEpilogue(Type::kUint8, true));
  check(Square(9, 1, 2, 64), 256, 1, in.MakeEpilogue(Type::kUint8, false));
  check(Square(9, 7, 2, 3), 70, 1, in.MakeEpilogue(Type::kFloat, true, Activation::kSwish));
  check(Square(5, 3, 1, 48), 96, 12, in.MakeEpilogue(Type::kInt32, false));
  check(Square(7, 3, 2, 24), 24, 24, in.MakeEpilogue(Type::kUint8, true));
  check(Square(5, 5, 1, 7), 7, 7, in.MakeEpilogue(Type::kFloat, false));
}

void CheckOtherModelOps(const Samples& in, Comparison& compare) {
  const Epilogue linear = in.MakeEpilogue(Type::kFloat, true);
  compare.MaxPool(Square(7, 3, 2, 10), in.codes(90));
  compare.AveragePool(Square(7, 3, 2, 10), in.codes(90), false, linear);
  compare.AveragePool(Square(7, 7, 7, 10), in.codes(90), true, linear);
  compare.NormalizeGroups({2, 70, 10, 2, {in.floats()}, 1e-3f}, in.codes(90), linear);
  compare.ResizeBilinear({2, {3, 7, false, true}, {5, 4, false, true}, 10}, in.codes(90), linear);

  const Broadcast shape{2, {20, 10}, {10, 1}, {0, 1}};
  compare.Add(shape, {in.floats(), Type::kFloat}, in.MakeEpilogue(Type::kUint8, false));
  compare.Multiply(shape, in.codes(5), {in.floats(), Type::kFloat}, linear);
  for (int i = 0; i <= static_cast<int>(Activation::kPrelu); ++i) {
    Epilogue e = in.MakeEpilogue(Type::kFloat, false, static_cast<Activation>(i));
    const float scale = 0.05f;
    e.scale = {&scale, 0};
    compare.Add(shape, in.codes(128), e);
  }
  const float subnormal = 1e-41f;
  compare.Dequantize(200, 10, in.codes(3), {&subnormal, 0});
  const float step = 0.007f;
  compare.Quantize(201, 3, in.floats(), {&step, 0}, 3);
  compare.Lookup(201, in.bytes(), in.bytes(300));
}

void CheckTransformerOps(const Samples& in, Comparison& compare) {
  // The bias puts 0 inside each row's range, so that the zero points differ.
  const float shift = -0.5f;
  const FloatRows rows{in.floats(), 70, {in.floats(50)}, {&shift, 0}};
  compare.DynamicMatMul(rows, {1, 1, 150, 128}, in.weights(),
                        in.MakeEpilogue(Type::kFloat, true, Activation::kGelu));
  const FilterShape blocks{.inputs = 150, .outputs = 20, .bits = 4};
  compare.DynamicMatMul(rows, blocks, in.Blocks(blocks).data(),
                        in.MakeEpilogue(Type::kFloat, false));
  compare.Rotate({4, 90, 76, 38, 2, 0, 38}, in.floats(), in.floats(400), in.floats(500));
  compare.MultiplyFloats(201, in.floats(), in.floats(300));
  for (const bool centre : {true, false}) {
    compare.Normalize({35, 70, {in.floats(100)}, {in.floats(200)}, 1e-3f, centre}, in.floats());
  }
  // Queries, keys and channels each take more than one tile. Every other key is unaligned.
  const Tokens query{in.floats(), 68, 0, 136}, key{in.floats(5000), 68, 0, 138};
  const Tokens value{in.floats(15000), 66, 0, 132};
  Attention attention{1, 2, 35, 70, query, key, value, 0.7f, in.floats(25000), {0, 2450, 70, 1}};
  compare.Attend(attention);
  std::vector<float> gate(in.bytes(), in.bytes(BiasSpan(attention)));
  for (float& each : gate) each = each < 99;
  attention.gate = gate.data();
  compare.Attend(attention);
  attention.quantized = true;
  compare.Attend(attention);
  Attention step{1, 2, 1, 70, query, key, key, 0.7f};
  step.group_size = 2;
  step.past = {.keys = in.floats(10000), .values = in.floats(20000), .count = 69, .capacity = 75};
  compare.Attend(step);
}

void CheckRecurrentOps(const Samples& in, Comparison& compare) {
  const float scale = 0.01f;
  const uint8_t mask[] = {1, 1, 0, 1};
  for (const CellKind cell : {CellKind::kLstm, CellKind::kGru}) {
    compare.Recur({cell, 2, 2, 19, {&scale, 0}, {in.floats(9)}, 2, 2, {2, 1}},
                  {in.floats(), mask, {in.floats(400), in.floats(500)}}, in.weights());
  }
}

void CheckStockOps(const Samples& in, Comparison& compare) {
  const Affine input{CodeType::kInt8, {-2, 9}};
  compare.ReluX(PlanReluX(input, 6, CodeType::kUint16), 201, in.bytes());
  for (const CodeType type : {CodeType::kUint8, CodeType::kInt16}) {
    const AffineConv conv{
        Square(5, 3, 1, 6), {3, 3, 6, 5}, input, {{type, {-1, 1.5}}}, CodeType::kUint8};
    compare.AffineConvRelu(conv, in.bytes(), in.weights());
  }
  compare.Permute({0, 3, 1, 2}, 8, in.bytes());
}

// Within a major release, an older driver runs a newer runtime's machine code.
std::string TooOld(const DeviceTraits& device) {
  constexpr int kOldestCard = 75;
  const auto dotted = [](int a, int b) { return std::to_string(a) + "." + std::to_string(b); };
  if (device.driver / 1000 < device.runtime / 1000) {
    return "the NVIDIA driver supports CUDA " +
           dotted(device.driver / 1000, device.driver % 1000 / 10) +
           ", and the kernels were built with CUDA " + std::to_string(device.runtime / 1000);
  }
  if (!device.capability || device.capability >= kOldestCard) return "";
  return "its compute capability is " + dotted(device.capability / 10, device.capability % 10) +
         ", and the kernels need " + dotted(kOldestCard / 10, kOldestCard % 10);
}

}  // namespace

Status OctetCudaSelfCheck(const Queue& queue) {
  static auto& mutex = *new std::mutex;
  static auto& failures = *new std::map<int, std::string>;  // "" for a device that passed
  DeviceTraits device;
  const Status query = OctetCudaTraits(&device);
  const std::lock_guard<std::mutex> lock(mutex);
  if (const std::string cause = TooOld(device); !cause.empty())
    failures.emplace(device.ordinal, cause);
  auto found = failures.find(device.ordinal);
  if (found == failures.end()) {
    OCTET_TRY(query);
    const Samples inputs(1 << 17, 1 << 15);  // long enough for every case
    Comparison compare(queue);
    CheckConvolutions(inputs, compare);
    CheckOtherModelOps(inputs, compare);
    CheckTransformerOps(inputs, compare);
    CheckRecurrentOps(inputs, compare);
    CheckStockOps(inputs, compare);
    if (compare.code() == Status::kOutOfMemory) {
      return {Status::kOutOfMemory, "out of GPU memory for the self-check"};
    }
    const std::string failure = compare.code() ? "the self-check failed: " + compare.failure() : "";
    found = failures.emplace(device.ordinal, failure).first;
  }
  return found->second.empty() ? Status{} : Status{Status::kFailed, found->second.c_str()};
}

}  // namespace octet::cuda
