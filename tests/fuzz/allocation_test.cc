// Fails the core's allocations one by one. A call must then throw std::bad_alloc or give the right
// result, and the next call must give the right result.
#include <atomic>
#include <cstdio>
#include <optional>

#include "tests/core/chain_case.h"
#include "tests/core/test_pool.h"
#include "tf_ops/core/chain/operations.h"
#include "tf_ops/core/chain/plan.h"
#include "tf_ops/core/chain/schedule.h"
#include "tf_ops/core/families/dispatch.h"
#include "tf_ops/core/stock/affine_conv.h"

namespace {

// The allocation that finds 0 here fails, on whichever thread.
std::atomic<int64_t> countdown{-1};
// While this is set, all allocations fail except those of the thread that it names.
std::atomic<std::thread::id> spared{std::thread::id()};
std::atomic<int64_t> refusals{0};

void* Allocate(size_t size, size_t alignment) {
  const std::thread::id only = spared;
  const bool starved = only != std::thread::id() && only != std::this_thread::get_id();
  void* memory = nullptr;
  if (countdown-- == 0 || starved || posix_memalign(&memory, alignment, size)) {
    ++refusals;
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

void* operator new(size_t size) { return Allocate(size, alignof(std::max_align_t)); }
void* operator new(size_t size, std::align_val_t to) { return Allocate(size, size_t(to)); }
void* operator new(size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { std::free(memory); }

namespace octet::test {
namespace {

void Require(bool holds, const char* name, const char* otherwise) {
  if (holds) return;
  std::printf("FAILED %s: %s\n", name, otherwise);
  std::exit(1);
}

template <class Function>
bool Completes(Function function) try {
  function();
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// What a kernel keeps between calls.
struct Kept {
  const Filter& FilterOf(const FilterShape& shape, const int8_t* weights) {
    return filter ? *filter : filter.emplace(ActiveFamily(), shape, weights);
  }

  std::optional<Filter> filter;
  AffineFilterCache cache;
};

void Check(const char* name, Type type, int64_t count,
           const std::function<void(const Pool&, Kept&, void*)>& run) {
  const Guarded expected(count * SizeOf(type));
  Kept first;
  run(TestPool(1, 0), first, expected.data());
  const int64_t before = refusals;
  // Packing allocates thousands of times in one loop, so later failures lie further apart.
  for (int64_t n = 0, reached = true; reached; n += 1 + n / 16) {
    const TestPool pool(3, 2);
    const Guarded during(expected.size()), after(expected.size());
    // New threads have no scratch memory yet.
    std::thread([&] {
      Kept kept;
      countdown = n;
      const bool completed = Completes([&] { run(pool, kept, during.data()); });
      reached = countdown.exchange(-1) < 0;
      Require(!completed || Difference(type, expected, during).empty(), name, "a wrong result");
      run(pool, kept, after.data());
      Require(Difference(type, expected, after).empty(), name, "a wrong result afterwards");
    }).join();
  }
  Require(refusals > before, name, "no allocation failed");
  std::printf("%s: %d\n", name, static_cast<int>(refusals - before));
}

// Prepares the operation and runs it.
void Check(const std::string& name, Type type, int64_t count, const Operation& operation,
           const Operands& operands, const int8_t* weights = nullptr) {
  Check(name.c_str(), type, count, [&](const Pool& pool, Kept& kept, void* out) {
    Operation own = operation;
    if (auto* conv = std::get_if<ConvOp>(&own)) {
      conv->filter = &kept.FilterOf(conv->shape, weights);
      Observe(*conv, operands.in[kX]);
    }
    PrepareAny(own, {ActiveFamily(), pool.threads()})->Run(pool, {operands.in, out});
  });
}

void CheckWeightedOps() {
  const Axis axis{10, 8, 3};
  const ConvCase dense(1, {1, axis, axis, 12}, 40), depthwise(2, {1, axis, axis, 40}, 40, 40);
  for (const ConvCase* c : {&dense, &depthwise}) {
    const Filter filter(ActiveFamily(), c->shape, c->weights);
    ConvOp op = OpOf(*c);
    op.filter = &filter;
    for (const ConvMethod* method : MethodsFor(op)) {
      op.method = method;
      Check("method " + std::string(method->name), c->epilogue.type, c->count(), op, OperandsOf(*c),
            c->weights);
    }
  }
  const DynamicCase d(1);
  Check("dynamic", d.epilogue.type, d.count(), OpOf(d), OperandsOf(d), d.weights);
  // The second range has no code for 0, which takes the path in float64.
  for (const auto& [name, low] : {std::pair("affine", -1.0f), {"plain affine", 1.0f}}) {
    const Affine input{CodeType::kInt8, {low, 2}}, filter{CodeType::kUint8, {-1, 3}};
    const AffineConv conv{dense.window, dense.shape, input, {filter}, CodeType::kUint8};
    Check(name, Type::kUint8, dense.count(), [&](auto& pool, Kept& kept, void* out) {
      AffineConvRelu(pool, conv, dense.x.data, dense.weights, kept.cache, out);
    });
  }
}

void CheckOtherOps() {
  constexpr int64_t kSide = 80, kChannels = 3, kCount = kSide * kSide * kChannels;
  Case c(1);
  const Operand x = c.Codes(kCount);
  const float* const reals = c.Floats(kCount, -9, 9);
  const PerChannel step{c.Floats(kChannels, 0.1f, 1)};
  const Epilogue e = c.MakeEpilogue(kChannels, kCount, 100);
  const Broadcast shape{2, {kSide * kSide, kChannels}, {kChannels, 1}, {0, 1}};
  const Axis axis{kSide, kSide, 3, 1, 1, 1};
  const Operands operands{{x.data, e.residual.data, x.data}};
  Check("add", e.type, kCount, AddOp{OpOf(x, e), shape}, operands);
  Check("multiply", e.type, kCount, MultiplyOp{OpOf(x, e), shape}, operands);
  Check("quantize", Type::kUint8, kCount, QuantizeOp{{kCount, kChannels, step, 100}}, {{reals}});
  Check("average pool", e.type, kCount, AveragePoolOp{OpOf(x, e), {1, axis, axis, kChannels}},
        operands);
  const AttentionCase a(1, AttentionCase::kPlain);
  Check("attention", Type::kFloat, a.count(), AttentionOp{a.a}, OperandsOf(a));
}

void CheckChain() {
  ChainCase c(1);
  const int last = c.chain.steps.back().output;
  Require(!c.has_nan, "chain", "the case holds NaN");
  Check("chain", Type::kUint8, c.chain.tensors[last].bytes(), [&](auto& pool, Kept&, void* out) {
    c.UseFamily(ActiveFamily());
    std::vector<Segment> segments = Unfused(c.chain);
    const int first = EarliestStarts(c.chain).back(), end = segments.size();
    Require(end - first > 1, "chain", "the case has nothing to fuse");
    segments.resize(first);
    segments.push_back({first, end, 2});
    const Plan plan(c.chain, segments, {ActiveFamily(), pool.threads()});
    void* const* const external = c.SpoilOutputs();
    plan.Run(pool, external, Buffer(plan.arena_bytes()).data());
    std::memcpy(out, external[last], c.chain.tensors[last].bytes());
  });
}

// Runs slow jobs until done(whether a helper took part) holds. A helper may be late for any one.
template <class Done>
bool RunsUntil(const Pool& pool, Done done) {
  const std::thread::id caller = std::this_thread::get_id();
  for (int job = 0; job < 5000; ++job) {
    std::atomic<bool> helped{false};
    std::vector<int> runs(8);
    ParallelFor(pool, runs.size(), 64, [&](int64_t task, Scratch&) {
      ++runs[task];
      if (std::this_thread::get_id() != caller) helped = true;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    });
    Require(runs == std::vector<int>(8, 1), "helpers", "a task was skipped or repeated");
    if (done(helped)) return true;
  }
  return false;
}

class FullPool : public TestPool {
 public:
  using TestPool::TestPool;
  void Schedule(std::function<void()> work) const override {
    if (full) throw std::bad_alloc();
    TestPool::Schedule(std::move(work));
  }

  bool full = true;
};

void CheckHelpers() {
  FullPool pool(2, 1);
  Completes([&] { ParallelFor(pool, 2, 0, [](int64_t, Scratch&) {}); });
  pool.full = false;
  const int64_t before = refusals;
  spared = std::this_thread::get_id();
  Require(RunsUntil(pool, [&](bool) { return refusals > before; }), "helpers",
          "none came after the pool had refused one");
  spared = std::thread::id();
  Require(RunsUntil(pool, [](bool helped) { return helped; }), "helpers",
          "none came after one had got no scratch memory");
  std::printf("helpers: %d\n", static_cast<int>(refusals - before));
}

}  // namespace
}  // namespace octet::test

int main() {
  octet::test::CheckWeightedOps();
  octet::test::CheckOtherOps();
  octet::test::CheckChain();
  std::thread(octet::test::CheckHelpers).join();
}
