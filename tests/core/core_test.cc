// Holds kernel families to the plain reference, bit for bit.
// Usage: core_test CASES[@FIRST_SEED] [FAMILY...]. Without a family it tests all that the CPU has.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <map>

#include "tests/core/chain_case.h"
#include "tests/core/moving.h"
#include "tests/core/test_pool.h"
#include "tf_ops/core/base/huge_buffer.h"
#include "tf_ops/core/base/recycler.h"
#include "tf_ops/core/chain/operations.h"
#include "tf_ops/core/chain/plan.h"
#include "tf_ops/core/chain/schedule.h"
#include "tf_ops/core/families/dispatch.h"
#include "tf_ops/core/families/self_check.h"
#include "tf_ops/core/recurrent/recurrent.h"
#include "tf_ops/core/reference/reference.h"

namespace octet::test {
namespace {

std::vector<const Family*> families;
std::map<std::string, int> passed;
int failures = 0;

void Report(const std::string& name, uint32_t seed, const std::string& difference) {
  if (difference.empty()) {
    ++passed[name];
  } else if (++failures <= 20) {
    std::printf("FAILED %s, seed %u: %s\n", name.c_str(), seed, difference.c_str());
  }
}

// One thread, a free pool, or a pool whose threads never come.
const Pool& PoolFor(uint32_t seed) {
  static const TestPool alone(1, 0), free(3, 3), busy(4, 0);
  return seed % 5 == 0 ? alone : seed % 5 == 1 ? busy : free;
}

// The reference's result of an operation.
class Expected {
 public:
  Expected(uint32_t seed, Type type, int64_t count, const Operation& operation, Operands operands,
           const int8_t* weights = nullptr)
      : seed_(seed), type_(type), operands_(operands), bytes_(count * SizeOf(type)) {
    operands.out = bytes_.data();
    reference::Run(operation, weights, operands);
  }

  template <class T>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes_.data());
  }

  // Returns whether the layer accepted its input.
  bool Check(const Family& family, const std::string& path, const Operation& operation) const {
    const Guarded actual(bytes_.size());
    for (int64_t i = 0; i < actual.size(); ++i) actual.data()[i] = ~bytes_.data()[i];
    const Pool& pool = PoolFor(seed_);
    const bool valid =
        PrepareAny(operation, {family, pool.threads()})->Run(pool, {operands_.in, actual.data()});
    Report(family.name + (" " + path), seed_, Difference(type_, bytes_, actual));
    return valid;
  }

 private:
  const uint32_t seed_;
  const Type type_;
  const Operands operands_;
  const Guarded bytes_;
};

void Check(const char* path, uint32_t seed, Type type, int64_t count, const Operation& operation,
           const Operands& operands, bool valid = true) {
  const Expected expected(seed, type, count, operation, operands);
  for (const Family* family : families) {
    const bool accepted = expected.Check(*family, path, operation);
    Report("NaN check", seed, accepted == valid ? "" : "wrong answer");
  }
}

// Takes a ConvCase or a DynamicCase through every method.
template <class ProductCase>
void CheckConv(uint32_t seed, const ProductCase& c) {
  ConvOp op = OpOf(c);
  const Expected expected(seed, c.epilogue.type, c.count(), op, OperandsOf(c), c.weights);
  for (const Family* family : families) {
    const Filter filter(*family, c.shape, c.weights);
    op.filter = &filter;
    for (const ConvMethod* method : MethodsFor(op)) {
      op.method = method;
      expected.Check(*family, (op.dynamic ? "dynamic " : "") + std::string(method->name), op);
    }
  }
}

// Full-scale sums at the last depth where a method is exact, and just past it.
void CheckDeepSums() {
  const Axis axis{4, 2, 3};
  const std::vector<Window> windows = {{1, axis, axis, 114},
                                       {1, axis, axis, 115},
                                       {1, axis, axis, 1827},
                                       {1, axis, axis, 1828},
                                       MatrixWindow(13, 65793)};
  uint32_t seed = 0;
  for (const Window& window : windows) {
    for (const int zero_point : {0, 255}) {
      ConvCase c(++seed, window, 3);
      std::memset(const_cast<void*>(c.x.data), 255 - zero_point, ImageBytes(window));
      std::memset(c.weights, -128, c.shape.height * c.shape.width * c.shape.inputs * 3);
      c.x.zero_point = zero_point;
      c.epilogue.type = Type::kInt32;
      CheckConv(seed, c);
    }
  }
}

// Codes in proportion to their weights reach the screens' bounds. Row r holds the code r.
void CheckScreenBounds() {
  constexpr int kDepth = 20;
  uint32_t seed = 0;
  for (const int weight : {-128, -127, -65, -33, -17, 16, 17, 32, 64, 91, 127}) {
    for (const int zero_point : {0, 128, 255}) {
      ConvCase c(++seed, MatrixWindow(256, kDepth), 1);
      auto* const codes = static_cast<uint8_t*>(const_cast<void*>(c.x.data));
      for (int i = 0; i < 256 * kDepth; ++i) codes[i] = i / kDepth;
      std::memset(c.weights, weight, kDepth);
      c.x.zero_point = zero_point;
      c.epilogue.type = Type::kInt32;
      CheckConv(seed, c);
    }
  }
}

// Every pair of codes above the zero point, and every pair below it.
void CheckPairBounds() {
  constexpr int kRows = 2 << 14;
  const std::array<int8_t, 2> pairs[] = {{127, 127}, {127, 0}, {40, 127}, {127, -128}, {60, 61}};
  uint32_t seed = 0;
  for (const auto& weights : pairs) {
    ConvCase c(++seed, MatrixWindow(kRows, 2), 1);
    auto* const codes = static_cast<uint8_t*>(const_cast<void*>(c.x.data));
    for (int row = 0; row < kRows; ++row) {
      codes[2 * row] = row / 128;
      codes[2 * row + 1] = row % 128 + (row / 128 & 128);
    }
    std::copy(weights.begin(), weights.end(), c.weights);
    c.x.zero_point = 128;
    c.epilogue.type = Type::kInt32;
    CheckConv(seed, c);
  }
}

// Square depthwise kernels and 1 x 1 layers, mostly with an epilogue that a kernel applies itself.
void CheckMobileLayers(uint32_t seed) {
  Case shapes(seed);
  const bool depthwise = seed % 3;
  const int64_t channels = shapes.OneOf({16, 17, 24, 32, 48, 64, 72, 96, 144});
  const int64_t side = depthwise ? shapes.OneOf({3, 3, 5, 7}) : 1, stride = shapes.Int(1, 2);
  const Window window{shapes.Int(1, 2), shapes.MakeAxis(side, stride, 1, 12),
                      shapes.MakeAxis(side, stride, 1, shapes.Chance(20) ? 70 : 16), channels};
  ConvCase c(seed, window, depthwise ? channels : shapes.Channels(), depthwise ? channels : 1);
  if (c.Chance(80)) c.WriteOwnCodes(!depthwise && c.Chance(50));
  CheckConv(seed, c);
}

// Products with per-row scales, with an epilogue that a kernel applies itself.
void CheckTokenLayers(uint32_t seed) {
  constexpr Activation kOwn[] = {Activation::kNone, Activation::kGeluFast, Activation::kSwishFast};
  DynamicCase c(seed, seed % 4 ? 8 : 4);
  c.epilogue.type = Type::kFloat;
  c.epilogue.activation = kOwn[seed % 3];
  c.epilogue.residual =
      c.Chance(50) ? Operand{c.Floats(c.count(), -9, 9), Type::kFloat} : Operand{};
  CheckConv(seed, c);
}

// Sums of weights on both sides of the largest that such a kernel can hold.
void CheckDeepTokenLayers() {
  uint32_t seed = 0;
  for (const int64_t depth : {32767, 32768, 33026, 33027}) {
    for (const int weight : {-128, 127}) {
      DynamicCase c(++seed, 7, depth, 3);
      std::memset(c.weights, weight, depth * 3);
      c.epilogue = {};
      c.epilogue.type = Type::kFloat;
      c.epilogue.scale = c.epilogue.bias = {c.Floats(1, 1, 1), 0};
      CheckConv(seed, c);
    }
  }
}

// Layers whose boxes of patches are parts of a row, a few rows, or several images.
void CheckBoxes(uint32_t seed) {
  Case shapes(seed);
  const int64_t height = shapes.OneOf({1, 4, 30}), width = height == 1 ? 900 : height;
  const int64_t groups = seed % 4 ? 1 : shapes.Int(2, 3);
  const Window window{height == 4 ? shapes.Int(1, 70) : shapes.Int(1, 2),
                      shapes.MakeAxis(shapes.Int(1, 3), shapes.Int(1, 2), shapes.Int(1, 2), height),
                      shapes.MakeAxis(shapes.Int(1, 7), shapes.Int(1, 2), 1, width),
                      groups > 1 ? groups * shapes.OneOf({16, 19}) : shapes.OneOf({1, 3, 4, 8})};
  ConvCase c(seed, window, groups * shapes.OneOf({5, 16, 32, 70}), groups);
  if (c.Chance(70)) c.WriteOwnCodes(c.Chance(50));
  CheckConv(seed, c);
}

// Small padded images after a ReLU, where a product may leave out the taps on the padding.
void CheckPieces(uint32_t seed) {
  Case shapes(seed);
  const auto axis = [&] {
    return shapes.MakeAxis(shapes.OneOf({1, 3, 3, 3, 5}), shapes.OneOf({1, 1, 2}), 1, 15);
  };
  const int64_t groups = seed % 4 ? 1 : 2;
  Window window{shapes.Int(1, 3), axis(), axis(), groups * shapes.OneOf({64, 66, 100})};
  if (shapes.Chance(20)) window.y = shapes.MakeAxis(3, 1, 2, 30);
  ConvCase c(seed, window, groups * shapes.OneOf({5, 16, 32, 70}), groups);
  c.x.zero_point = 0;
  if (c.Chance(70)) c.WriteOwnCodes(c.Chance(50));
  CheckConv(seed, c);
}

// Values on both sides of the int32 range, past which rounding before clamping would go wrong.
void CheckHugeValues() {
  const Axis axis{3, 1, 3};
  uint32_t seed = 0;
  for (const int64_t groups : {1, 16}) {
    for (const float value : {4e4f, 0x1.fp29f, 0x1.1p31f, -4e4f, -0x1.fp29f, -0x1.1p31f}) {
      ConvCase c(++seed, {1, axis, axis, 16}, 16, groups);
      const int64_t depth = 9 * c.shape.inputs;
      std::memset(const_cast<void*>(c.x.data), 255, ImageBytes(c.window));
      std::memset(c.weights, 127, depth * 16);
      c.x.zero_point = 0;
      const float scale = value / (255 * 127 * depth), zero = 0;
      c.epilogue = {};
      c.epilogue.scale = {&scale, 0};
      c.epilogue.bias = {&zero, 0};
      c.epilogue.zero_point = 9;
      CheckConv(seed, c);
    }
  }
}

void CheckPooling(uint32_t seed) {
  Case c(seed);
  const Window w = c.MakeWindow(c.Chance(5) ? 300 : c.Channels(), false);
  const int64_t count = OutputPixels(w) * w.channels;
  const Operand x = c.Codes(w.batch * ImageBytes(w));
  const Epilogue e = c.MakeEpilogue(w.channels, count, 100);
  Check("max pool", seed, Type::kUint8, count, MaxPoolOp{w, x.zero_point}, {{x.data}});
  Check("average pool", seed, e.type, count, AveragePoolOp{OpOf(x, e), w, c.Chance(50)},
        {{x.data, e.residual.data}});
}

// The largest codes, in windows on both sides of the 257 cells that a 16-bit sum holds.
void CheckLargeAverages() {
  uint32_t seed = 0;
  for (const auto& [height, width] : {std::pair{16, 16}, {1, 257}, {2, 129}, {2, 257}, {28, 28}}) {
    Case c(++seed);
    const Window w{1, {height, 1, height}, {width, 1, width}, 64 + 32 + 16 + 3};
    const Operand x = c.Codes(ImageBytes(w));
    std::memset(const_cast<void*>(x.data), 255, ImageBytes(w));
    Epilogue e;
    e.type = Type::kFloat;
    e.scale = {c.Floats(1, 1, 1), 0};
    e.bias = {c.Floats(1, 0, 0), 0};
    Check("average pool", seed, e.type, w.channels, AveragePoolOp{OpOf(x, e), w, false},
          {{x.data}});
  }
}

void CheckImages(uint32_t seed) {
  const GroupNormCase n(seed);
  Check("group norm", seed, n.epilogue.type, n.count(), GroupNormOp{OpOf(n.x, n.epilogue), n.norm},
        OperandsOf(n));
  const ResizeCase r(seed);
  Check("resize", seed, r.epilogue.type, r.count(), ResizeOp{OpOf(r.x, r.epilogue), r.resize},
        OperandsOf(r));
}

void CheckBinary(uint32_t seed) {
  Case c(seed);
  int64_t x_count, y_count, count;
  const Broadcast shape = c.MakeBroadcast(&x_count, &y_count, &count);
  const Operand x = c.Codes(x_count), y = c.CodesOrFloats(y_count);
  const Epilogue add = c.MakeEpilogue(shape.dims[shape.rank - 1], y_count, 100);
  const Epilogue mul = c.MakeEpilogue(shape.dims[shape.rank - 1], count, 10000);
  Check("add", seed, add.type, count, AddOp{OpOf(x, add), shape}, {{x.data, add.residual.data}});
  Check("multiply", seed, mul.type, count, MultiplyOp{OpOf(x, mul), shape, y.type, y.zero_point},
        {{x.data, mul.residual.data, y.data}});
  float* const reals = c.Floats(x_count, -100, 100);
  const bool has_nan = c.Chance(30);
  reals[c.Int(0, x_count - 1)] = has_nan ? NAN : INFINITY;
  Check("affine", seed, add.type, count, AddOp{OpOf({}, add), shape, Type::kFloat},
        {{reals, add.residual.data}}, !has_nan || add.type == Type::kFloat);
}

// A row of factors for each sample, or one for all.
void CheckGate(uint32_t seed) {
  Case c(seed);
  const int64_t batch = c.Int(1, 3), pixels = c.Int(2, 90), channels = c.Channels();
  const int64_t gates = c.OneOf({1, batch}), count = batch * pixels * channels;
  const Broadcast shape{3,
                        {batch, pixels, channels},
                        {pixels * channels, channels, 1},
                        {(gates > 1) * channels, 0, 1}};
  const Operand x = c.Codes(count), y = c.CodesOrFloats(gates * channels);
  const Epilogue e = c.MakeEpilogue(channels, count, 10000);
  Check("gate", seed, e.type, count, MultiplyOp{OpOf(x, e), shape, y.type, y.zero_point},
        {{x.data, e.residual.data, y.data}});
}

void CheckUnary(uint32_t seed) {
  Case c(seed);
  const int64_t channels = c.Channels(), count = channels * c.Int(1, 300);
  const Operand x = c.Codes(count);
  const uint8_t* const table = c.Bytes(256);
  const PerChannel step = c.Parameter(channels, 0.01f, 0.1f);
  float* const reals = c.Floats(count, -10, 10);
  const bool has_nan = c.Chance(30);
  reals[c.Int(0, count - 1)] = c.Chance(50) ? INFINITY : -INFINITY;
  if (has_nan) reals[c.Chance(50) ? count - 1 : c.Int(0, count - 1)] = NAN;
  const CastOp cast{count, channels, step, x.zero_point};
  Check("quantize", seed, Type::kUint8, count, QuantizeOp{cast}, {{reals}}, !has_nan);
  Check("dequantize", seed, Type::kFloat, count, DequantizeOp{cast}, {{x.data}});
  Check("lookup", seed, Type::kUint8, count, LookupOp{count, table}, {{x.data}});
}

void CheckFloatOps(uint32_t seed) {
  const NormCase n(seed);
  Check("layer norm", seed, Type::kFloat, n.count(), n.norm, {{n.x}});
  const RotationCase r(seed);
  Check("rotary", seed, Type::kFloat, r.count(), r.r, {{r.x, r.cosines, r.sines}});
  const int64_t half = r.count() / 2;
  Check("float product", seed, Type::kFloat, half, FloatProductOp{half},
        {{r.x, nullptr, r.x + half}});
  for (const auto& [path, kind] : {std::pair("attention", AttentionCase::kPlain),
                                   std::pair("quantized attention", AttentionCase::kQuantized),
                                   std::pair("cached attention", AttentionCase::kCached)}) {
    const AttentionCase c(seed, kind);
    Check(path, seed, Type::kFloat, c.count(), OpOf(c), OperandsOf(c));
  }
}

void CheckRecurrent(uint32_t seed) {
  const RecurrentCase c(seed);
  const Expected expected(seed, Type::kFloat, c.r.count(), RecurrentOp{c.r}, c.operands, c.weights);
  for (const Family* family : families) {
    const Filter filter(*family, c.r.shape(), c.weights);
    Observe(RecurrentOp{c.r, &filter}, expected.data<float>());
    expected.Check(*family, "recurrent", RecurrentOp{c.r, &filter});
    const ConvOp product{{}, MatrixWindow(1, c.r.units), c.r.shape(), {}, &filter};
    for (const ConvMethod* method : MethodsFor(product)) {
      const RecurrentOp op{c.r, &filter, method};
      expected.Check(*family, "recurrent " + std::string(method->name), op);
    }
  }
}

// Any legal segments and strips, whatever they would cost.
std::vector<Segment> RandomSegments(ChainCase& c) {
  const std::vector<int> earliest = EarliestStarts(c.chain);
  std::vector<Segment> segments;
  for (int end = earliest.size(); end > 0; end = segments.front().first) {
    const int first = c.Chance(70) ? earliest[end - 1] : c.Int(earliest[end - 1], end - 1);
    segments.insert(segments.begin(), {first, end, c.OneOf({1, 1, 2, 3, 4, 7, 100})});
  }
  return segments;
}

void CheckChain(uint32_t seed) {
  ChainCase c(seed);
  const Pool& pool = PoolFor(seed);
  for (const Family* family : families) {
    const Target target{*family, pool.threads()};
    c.UseFamily(*family);
    const auto check = [&](const char* path, int64_t arena_bytes, auto run) {
      const Guarded arena(arena_bytes);
      const bool accepted = run(c.SpoilOutputs(), arena.data());
      const std::string difference = accepted == c.has_nan ? "wrong about NaN"
                                     : accepted            ? c.Compare()
                                                           : "";
      Report(family->name + (" " + std::string(path)), seed, difference);
    };
    const auto check_plan = [&](const char* path, const Plan& plan) {
      check(path, plan.arena_bytes(),
            [&](auto external, auto arena) { return plan.Run(pool, external, arena); });
    };
    const Trial trial(c.chain);
    check("trial", trial.arena_bytes(), [&](auto external, auto arena) {
      return !trial.Run(target, pool, external, arena).refused;
    });
    check_plan("planned chain", Plan(c.chain, target));
    c.PickMethods();
    const std::vector<Segment> segments = RandomSegments(c);
    const bool fused = segments.size() < c.chain.steps.size();
    check_plan(fused ? "fused chain" : "unfused chain", Plan(c.chain, segments, target));
  }
}

// Several callers share a pool and a filter that none has used yet.
void CheckOverlappingCalls(uint32_t seed) {
  const ConvCase c(seed);
  const Filter filter(*families.back(), c.shape, c.weights);
  ConvOp op = OpOf(c);
  op.filter = &filter;
  const Guarded expected(c.count() * SizeOf(c.epilogue.type));
  reference::Convolve(c.window, c.x, c.shape, c.weights, c.epilogue, expected.data());
  std::vector<std::string> differences(4);
  std::vector<std::thread> callers;
  for (std::string& difference : differences) {
    callers.emplace_back([&] {
      for (int call = 0; call < 5 && difference.empty(); ++call) {
        const Guarded actual(expected.size());
        Observe(op, c.x.data);
        Prepare(op, {filter.family(), 3})->Run(PoolFor(2), {OperandsOf(c).in, actual.data()});
        difference = Difference(c.epilogue.type, expected, actual);
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const std::string& difference : differences) Report("overlapping calls", seed, difference);
}

// Every task runs once, over many short jobs and pauses long enough for helpers to leave.
void CheckEachTaskRunsOnce(uint32_t seed) {
  std::vector<int> runs(seed % 37);
  for (int job = 0; job < 20; ++job) {
    ParallelFor(PoolFor(seed), runs.size(), 64, [&](int64_t task, Scratch& scratch) {
      scratch.data[0] = 1;
      runs[task] += scratch.data[0];
    });
  }
  std::this_thread::sleep_for(std::chrono::microseconds(seed % 4 * 60));
  const bool once = std::all_of(runs.begin(), runs.end(), [](int n) { return n == 20; });
  Report("tasks", seed, once ? "" : "a task was skipped or repeated");
}

// Afterwards the pool holds nothing of ours, even if its thread was late for the job.
void CheckDismissal(uint32_t seed) {
  const TestPool pool(3, 1);
  pool.Schedule([=] { std::this_thread::sleep_for(std::chrono::microseconds(seed % 4 * 200)); });
  ParallelFor(pool, 3, 0, [](int64_t, Scratch&) {});
  DismissHelpers(pool);
  Report("dismissal", seed, pool.idle() ? "" : "a helper is still queued");
}

template <class Op>
void RowOpsBut(const RowOp& op, int64_t first, int64_t rows, const Operands& operands) {
  if (!std::holds_alternative<Op>(op)) kPortable.row_op(op, first, rows, operands);
}

// A family with any one kernel that does nothing is passed over.
void CheckSelfCheck() {
  const auto expect = [](bool holds, const std::string& what) {
    Report("self-check", 0, holds ? "" : what);
  };
  for (const Family* family : families) expect(SelfCheck(*family).empty(), family->name);
  const std::pair<const char*, void (*)(Family&)> faults[] = {
      {"direct", [](Family& f) { f.gemm.multiply = [](const GemmArgs&) {}; }},
      {"depthwise", [](Family& f) { f.depthwise.run = [](const DepthwiseArgs&) {}; }},
      {"winograd2", [](Family& f) { f.winograd2.input = [](const WinogradInputArgs&) {}; }},
      {"winograd4", [](Family& f) { f.winograd4.output = [](const WinogradOutputArgs&) {}; }},
      {"direct", [](Family& f) { f.scale_rows = [](const ScaleRowsArgs&) {}; }},
      {"max pool", [](Family& f) { f.max_patch = [](auto&, auto, auto*) {}; }},
      {"average pool", [](Family& f) { f.average_patch = [](auto&, auto, auto, auto*) {}; }},
      {"group norm", [](Family& f) { f.sum_patch = [](auto&, auto, auto*) {}; }},
      {"resize", [](Family& f) { f.blend = [](const BlendArgs&) {}; }},
      {"multiply", [](Family& f) { f.multiply = [](auto, auto&, auto&, auto*) {}; }},
      {"lookup", [](Family& f) { f.row_op = RowOpsBut<LookupOp>; }},
      {"quantize", [](Family& f) { f.has_nan = [](auto, auto*) { return true; }; }},
      {"layer norm", [](Family& f) { f.row_op = RowOpsBut<Normalization>; }},
      {"rotary", [](Family& f) { f.row_op = RowOpsBut<Rotation>; }},
      {"float product", [](Family& f) { f.row_op = RowOpsBut<FloatProductOp>; }},
      {"4-bit", [](Family& f) { f.block_gemm.multiply = [](const GemmArgs&) {}; }},
      {"decoding", [](Family& f) { f.decode = [](const DecodingArgs&) {}; }},
      {"recurrent", [](Family& f) { f.step_cell = [](const CellArgs&) {}; }},
      {"quantized attention", [](Family& f) { f.attend_codes = [](const AttentionArgs&) {}; }},
      {"attention", [](Family& f) { f.attend = [](const AttentionArgs&) {}; }}};
  for (const auto& [kernel, spoil] : faults) {
    Family broken = kPortable;
    broken.name = "broken";
    spoil(broken);
    const auto names_it = [kernel = kernel](const std::string& text) {
      return text.find("broken") != text.npos && text.find(kernel) != text.npos;
    };
    const FamilyChoice next = ChooseFamily({&kPortable, &broken}, "");
    expect(next.family == &kPortable && next.error.empty() && names_it(next.warnings), kernel);
    expect(names_it(ChooseFamily({&kPortable, &broken}, "broken").error), kernel);
    expect(names_it(ChooseFamily({&broken}, "").error), kernel);
  }
}

void CheckUnusedFormsAreFreed() {
  const Axis axis{6, 4, 3};
  const ConvCase c(1, {1, axis, axis, 8}, 8);
  const Filter filter(kPortable, c.shape, c.weights);
  ConvOp op = OpOf(c);
  op.filter = &filter;
  const std::vector<const ConvMethod*> methods = MethodsFor(op);
  std::unique_ptr<Layer> first;
  for (const ConvMethod* method : methods) {
    op.method = method;
    std::unique_ptr<Layer> layer = Prepare(op, {kPortable, 1});
    if (!first) first = std::move(layer);
  }
  const bool right = filter.IsPacked(*methods.at(0)) && !filter.IsPacked(*methods.at(1)) &&
                     filter.IsPacked(*methods.at(2));
  Report("packed forms", 0, right ? "" : "not just those in use and the latest");
}

// No two threads ever hold one block, also while the idle ones exceed their limit.
void CheckRecycling() {
  std::atomic<bool> shared{false};
  std::vector<std::thread> threads;
  for (int mark = 1; mark <= 4; ++mark) {
    threads.emplace_back([&, mark] {
      for (int i = 0; i < 200; ++i) {
        const int64_t bytes = (1 + i * mark % 24) * RecycledBlock::kHugePage - i;
        const RecycledBlock block(bytes);
        block.data()[0] = mark;
        std::this_thread::yield();
        if (block.data()[0] != mark) shared = true;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  Report("recycling", 0, shared ? "a block had two owners" : "");
}

// Each starts out zero, and giving one's pages back leaves its neighbours as they are.
void CheckHugeBuffers() {
  Case c(0);
  std::vector<HugeBuffer> buffers(8);
  bool right = true;
  const auto holds = [](const HugeBuffer& b, uint8_t mark) {
    return std::count(b.data(), b.data() + b.size(), mark) == b.size();
  };
  for (int round = 0; round < 100; ++round) {
    const int i = c.Int(0, buffers.size() - 1);
    right &= holds(buffers[i], i + 1);
    buffers[i] = HugeBuffer(round == 50 ? 17 << 20 : c.Int(1, 1 << c.Int(10, 21)));
    right &= holds(buffers[i], 0) && reinterpret_cast<uintptr_t>(buffers[i].data()) % 64 == 0;
    std::memset(buffers[i].data(), i + 1, buffers[i].size());
  }
  Report("huge buffers", 0, right ? "" : "a buffer was not zero, aligned and its owner's alone");
}

}  // namespace
}  // namespace octet::test

int main(int argc, char** argv) {
  using namespace octet;
  using namespace octet::test;
#if defined(__x86_64__)
  const auto built = {&kPortable, &kAvx2, &kAvx512, &kAvxVnni, &kAvx512Vnni, &AmxFamily()};
#else
  const auto built = {&kPortable, &kNeonDot, &kNeonI8mm};
#endif
  families = SupportedFamilies();  // This also asks Linux for AMX.
  if (argc > 2) families.clear();
  for (const Family* family : built) {
    if (std::count(argv + 2, argv + argc, std::string(family->name))) families.push_back(family);
  }
  uint32_t cases = 0, first = 0;
  if (std::sscanf(argv[1], "%u@%u", &cases, &first) < 1) return 2;
  Report("filtered service", 0, FilteredServiceFault());
  Report("leaving cores", 0, LeavingFault());
  for (uint32_t i = 0; i < 3 * cases; ++i) CheckConv(3 * first + i, ConvCase(3 * first + i));
  if (first == 0) {
    CheckDeepSums();
    CheckDeepTokenLayers();
    CheckScreenBounds();
    CheckPairBounds();
    CheckHugeValues();
    CheckLargeAverages();
    CheckSelfCheck();
    CheckUnusedFormsAreFreed();
    CheckRecycling();
    CheckHugeBuffers();
  }
  for (uint32_t seed = first; seed < first + cases; ++seed) {
    CheckMobileLayers(seed);
    CheckTokenLayers(seed);
    if (seed % 3 == 0) CheckBoxes(seed);
    if (seed % 3 == 1) CheckPieces(seed);
    CheckPooling(seed);
    CheckImages(seed);
    CheckBinary(seed);
    CheckUnary(seed);
    for (const int bits : {8, 4}) CheckConv(seed, DynamicCase(seed, bits));
    CheckChain(seed);
    CheckFloatOps(seed);
    CheckRecurrent(seed);
    CheckGate(seed);
    CheckEachTaskRunsOnce(seed);
    CheckDismissal(seed);
    if (seed - first < cases / 10) CheckOverlappingCalls(seed);
  }
  for (const auto& [name, count] : passed) std::printf("%s: %d\n", name.c_str(), count);
  return failures > 0;
}
