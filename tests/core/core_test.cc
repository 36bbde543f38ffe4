// Holds kernel families to the plain reference, bit for bit.
// Usage: core_test CASES[@FIRST_SEED] [FAMILY...]. Without a family it tests all that the CPU has.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>

#include "tests/core/cases.h"
#include "tests/core/test_pool.h"
#include "tf_ops/core/attention.h"
#include "tf_ops/core/conv.h"
#include "tf_ops/core/dispatch.h"
#include "tf_ops/core/elementwise.h"
#include "tf_ops/core/pooling.h"
#include "tf_ops/core/reference.h"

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

// run(family, pool, out) returns false if the family has no such path.
struct Path {
  std::string name;
  std::function<bool(const Family&, const Pool&, uint8_t*)> run;
};

void Check(uint32_t seed, Type type, int64_t count, const std::function<void(uint8_t*)>& reference,
           const std::vector<Path>& paths) {
  const Guarded expected(count * SizeOf(type)), actual(count * SizeOf(type));
  reference(expected.data());
  for (const Family* family : families) {
    for (const Path& path : paths) {
      for (int64_t i = 0; i < actual.size(); ++i) actual.data()[i] = ~expected.data()[i];
      if (!path.run(*family, PoolFor(seed), actual.data())) continue;
      Report(family->name + (" " + path.name), seed, Difference(type, expected, actual));
    }
  }
}

template <class Reference, class Fast>
void Check(const char* name, uint32_t seed, Type type, int64_t count, Reference reference,
           Fast fast) {
  const auto run = [&](const Family& family, const Pool& pool, uint8_t* out) {
    fast(family, pool, out);
    return true;
  };
  Check(seed, type, count, reference, {{name, run}});
}

void CheckConv(uint32_t seed, const ConvCase& c) {
  const auto by = [&](Method method) {
    return [&c, method](const Family& family, const Pool& pool, uint8_t* out) {
      const Filter filter(family, c.shape, c.weights);
      if (!Handles(method, c.window, filter)) return false;
      Convolve(method, pool, c.window, c.x, filter, c.epilogue, out);
      return true;
    };
  };
  const auto reference = [&](uint8_t* out) {
    reference::Convolve(c.window, c.x, c.shape, c.weights, c.epilogue, out);
  };
  Check(seed, c.epilogue.type, c.count(), reference,
        {{"direct", by(Method::kDirect)},
         {"pairs", by(Method::kPairs)},
         {"chains", by(Method::kChains)},
         {"centred chains", by(Method::kCentredChains)},
         {"depthwise", by(Method::kDepthwise)},
         {"winograd2", by(Method::kWinograd2)},
         {"winograd4", by(Method::kWinograd4)}});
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

void CheckPooling(uint32_t seed) {
  Case c(seed);
  const Window w = c.MakeWindow(c.Chance(5) ? 300 : c.Channels(), false);
  const int64_t count = OutputPixels(w) * w.channels;
  const Operand x = c.Codes(w.batch * ImageBytes(w));
  const auto* const codes = static_cast<const uint8_t*>(x.data);
  const Epilogue e = c.MakeEpilogue(w.channels, count, 100);
  const bool count_padding = c.Chance(50);
  Check(
      "max pool", seed, Type::kUint8, count,
      [&](auto* out) { reference::MaxPool(w, codes, x.zero_point, out); },
      [&](auto& family, auto& pool, auto* out) {
        MaxPool(family, pool, w, codes, x.zero_point, out);
      });
  Check(
      "average pool", seed, e.type, count,
      [&](auto* out) { reference::AveragePool(w, x, count_padding, e, out); },
      [&](auto& family, auto& pool, auto* out) {
        AveragePool(family, pool, w, x, count_padding, e, out);
      });
}

void CheckBinary(uint32_t seed) {
  Case c(seed);
  int64_t x_count, y_count, count;
  const Broadcast shape = c.MakeBroadcast(&x_count, &y_count, &count);
  const Operand x = c.Codes(x_count), y = c.CodesOrFloats(y_count);
  const Epilogue add = c.MakeEpilogue(shape.dims[shape.rank - 1], y_count, 100);
  const Epilogue mul = c.MakeEpilogue(shape.dims[shape.rank - 1], count, 10000);
  Check(
      "add", seed, add.type, count, [&](auto* out) { reference::Add(shape, x, add, out); },
      [&](auto& family, auto& pool, auto* out) { Add(family, pool, shape, x, add, out); });
  Check(
      "multiply", seed, mul.type, count,
      [&](auto* out) { reference::Multiply(shape, x, y, mul, out); },
      [&](auto& family, auto& pool, auto* out) { Multiply(family, pool, shape, x, y, mul, out); });
}

void CheckUnary(uint32_t seed) {
  Case c(seed);
  const int64_t channels = c.Channels(), count = channels * c.Int(1, 300);
  const Operand x = c.Codes(count);
  const auto* const codes = static_cast<const uint8_t*>(x.data);
  const uint8_t* const table = c.Bytes(256);
  const PerChannel step = c.Parameter(channels, 0.01f, 0.1f);
  float* const reals = c.Floats(count, -10, 10);
  const bool has_nan = c.Chance(30);
  reals[c.Int(0, count - 1)] = c.Chance(50) ? INFINITY : -INFINITY;
  if (has_nan) reals[c.Chance(50) ? count - 1 : c.Int(0, count - 1)] = NAN;
  Check(
      "quantize", seed, Type::kUint8, count,
      [&](auto* out) { reference::Quantize(count, channels, reals, step, x.zero_point, out); },
      [&](auto& family, auto& pool, auto* out) {
        const bool valid = Quantize(family, pool, count, channels, reals, step, x.zero_point, out);
        Report("NaN check", seed, valid == has_nan ? "wrong answer" : "");
      });
  Check(
      "dequantize", seed, Type::kFloat, count,
      [&](void* out) { reference::Dequantize(count, channels, x, step, static_cast<float*>(out)); },
      [&](auto& family, auto& pool, void* out) {
        Dequantize(family, pool, count, channels, x, step, static_cast<float*>(out));
      });
  Check(
      "lookup", seed, Type::kUint8, count,
      [&](auto* out) { reference::Lookup(count, codes, table, out); },
      [&](auto& family, auto& pool, auto* out) { Lookup(family, pool, count, codes, table, out); });
}

void CheckDynamicMatMul(uint32_t seed) {
  const DynamicCase c(seed);
  const auto by = [&](Method method) {
    return [&c, method](const Family& family, const Pool& pool, uint8_t* out) {
      const Filter filter(family, c.shape, c.weights);
      if (!Handles(method, {}, filter)) return false;
      DynamicMatMul(method, pool, c.x, filter, c.epilogue, out);
      return true;
    };
  };
  Check(seed, c.epilogue.type, c.count(),
        [&](uint8_t* out) { reference::DynamicMatMul(c.x, c.shape, c.weights, c.epilogue, out); },
        {{"dynamic", by(Method::kDirect)},
         {"dynamic pairs", by(Method::kPairs)},
         {"dynamic chains", by(Method::kChains)},
         {"dynamic centred chains", by(Method::kCentredChains)}});
}

void CheckFloatOps(uint32_t seed) {
  const NormCase n(seed);
  Check(
      "layer norm", seed, Type::kFloat, n.count(),
      [&](void* out) { reference::Normalize(n.norm, n.x, static_cast<float*>(out)); },
      [&](auto& family, auto& pool, void* out) {
        Normalize(family, pool, n.norm, n.x, static_cast<float*>(out));
      });
  const AttentionCase c(seed);
  Check(
      "attention", seed, Type::kFloat, c.count(),
      [&](void* out) { reference::Attend(c.a, static_cast<float*>(out)); },
      [&](auto& family, auto& pool, void* out) {
        Attend(family, pool, c.a, static_cast<float*>(out));
      });
}

// Several callers share a pool and a filter that none has used yet.
void CheckOverlappingCalls(uint32_t seed) {
  const ConvCase c(seed);
  const Filter filter(*families.back(), c.shape, c.weights);
  const Guarded expected(c.count() * SizeOf(c.epilogue.type));
  reference::Convolve(c.window, c.x, c.shape, c.weights, c.epilogue, expected.data());
  std::vector<std::string> differences(4);
  std::vector<std::thread> callers;
  for (std::string& difference : differences) {
    callers.emplace_back([&] {
      for (int call = 0; call < 5 && difference.empty(); ++call) {
        const Guarded actual(expected.size());
        Convolve(PoolFor(2), c.window, c.x, filter, c.epilogue, actual.data());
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

}  // namespace
}  // namespace octet::test

int main(int argc, char** argv) {
  using namespace octet;
  using namespace octet::test;
#if defined(__x86_64__)
  const auto built = {&kPortable, &kAvx2, &kAvx512, &kAvxVnni, &kAvx512Vnni};
#else
  const auto built = {&kPortable, &kNeonDot, &kNeonI8mm};
#endif
  for (const Family* family : built) {
    if (std::count(argv + 2, argv + argc, std::string(family->name))) families.push_back(family);
  }
  if (argc == 2) families = SupportedFamilies();
  uint32_t cases = 0, first = 0;
  if (std::sscanf(argv[1], "%u@%u", &cases, &first) < 1) return 2;
  for (uint32_t i = 0; i < 3 * cases; ++i) CheckConv(3 * first + i, ConvCase(3 * first + i));
  if (first == 0) CheckDeepSums();
  if (first == 0) CheckScreenBounds();
  for (uint32_t seed = first; seed < first + cases; ++seed) {
    CheckPooling(seed);
    CheckBinary(seed);
    CheckUnary(seed);
    CheckDynamicMatMul(seed);
    CheckFloatOps(seed);
    CheckEachTaskRunsOnce(seed);
    if (seed - first < cases / 10) CheckOverlappingCalls(seed);
  }
  for (const auto& [name, count] : passed) std::printf("%s: %d\n", name.c_str(), count);
  return failures > 0;
}
