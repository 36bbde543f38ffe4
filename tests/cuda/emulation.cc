// A GPU on the host, as unkind as CUDA's rules allow. Each thread of a block is a coroutine.
// - One warp runs all the way to a barrier before the next starts, in an order that keeps changing.
// - An asynchronous copy spoils its target at once, and delivers only when it is waited for.
// - Shared memory starts as junk and ends at a guard page. Misaligned accesses stop the run.
// With EMULATED_FAULT set, the tensor cores are slightly wrong, which the self-check must notice.
#include "tests/cuda/emulation.h"

#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstring>
#include <random>
#include <vector>

#include "tests/core/guarded.h"
#include "tests/cuda/fragments.h"
#include "tests/cuda/memory.h"

namespace octet::cuda {

Index threadIdx, blockIdx;

namespace {

constexpr int kLanes = 32, kMaxThreads = 256, kJunk = 0xA7;
constexpr int kSharedLimit = 99 * 1024;  // the least of any card with the tensor-core path

void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, rule);
  std::abort();
}

enum class State { kReady, kAtWarp, kAtBarrier, kDone };

struct Copy {
  void* to;
  const void* from;
  size_t group;
};

struct Thread {
  jmp_buf context;
  std::vector<char> stack;
  State state;
  std::vector<Copy> copies;
  size_t groups;
  void* operands;  // of the warp-wide instruction that it waits in
};

Thread threads[kMaxThreads];
jmp_buf scheduler;
const std::function<void()>* kernel;
void (*instruction)(Thread* lanes);
test::Guarded shared;

Thread& Current() { return threads[threadIdx.x]; }

// swapcontext would make a system call each time.
void Yield(State state) {
  Current().state = state;
  if (!_setjmp(Current().context)) _longjmp(scheduler, 1);
}

void ThreadMain() {
  while (true) {
    (*kernel)();
    Require(Current().copies.empty(), "a copy was never waited for");
    Yield(State::kDone);
  }
}

__attribute__((noinline)) void Resume(int index) {
  threadIdx.x = index;
  if (_setjmp(scheduler)) return;
  Thread& thread = Current();
  if (!thread.stack.empty()) _longjmp(thread.context, 1);
  thread.stack.resize(64 * 1024);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
  makecontext(&start, ThreadMain, 0);
  setcontext(&start);
}

// Returns whether it stopped at a barrier.
bool RunWarp(int warp) {
  Thread* const lanes = threads + warp * kLanes;
  while (true) {
    for (int lane = 0; lane < kLanes; ++lane) Resume(warp * kLanes + lane);
    for (int lane = 0; lane < kLanes; ++lane) {
      Require(lanes[lane].state == lanes[0].state, "a warp must reach its instructions together");
    }
    if (lanes[0].state != State::kAtWarp) return lanes[0].state == State::kAtBarrier;
    instruction(lanes);
  }
}

void RunBlock(int warps) {
  static std::mt19937 random;
  std::memset(shared.data(), kJunk, shared.size());
  std::vector<int> order;
  for (int warp = 0; warp < warps; ++warp) order.push_back(warp);
  for (int waiting = warps; waiting > 0;) {
    std::shuffle(order.begin(), order.end(), random);
    waiting = 0;
    for (const int warp : order) waiting += RunWarp(warp);
    Require(waiting == 0 || waiting == warps, "all warps must reach a barrier");
  }
}

// Execute(operands of each lane) runs once, when the whole warp has arrived.
template <class Operands, void (*Execute)(Operands**)>
void WarpWide(Operands operands) {
  Current().operands = &operands;
  instruction = [](Thread* lanes) {
    Operands* all[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      all[lane] = static_cast<Operands*>(lanes[lane].operands);
    }
    Execute(all);
  };
  Yield(State::kAtWarp);
}

void RequireSharedChunk(const void* pointer) {
  const auto offset = static_cast<const uint8_t*>(pointer) - shared.data();
  Require(offset >= 0 && offset < shared.size() && offset % 16 == 0, "not a shared chunk");
}

struct ShuffleOperands {
  int32_t value;
  int distance;
  int32_t* result;
};

void ExecuteShuffle(ShuffleOperands** lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    *lanes[lane]->result = lanes[lane ^ lanes[lane]->distance]->value;
  }
}

struct LoadOperands {
  const uint32_t* row;
  uint32_t* words;
};

void ExecuteLoad(LoadOperands** lanes) {
  for (int first = 0; first < kLanes; first += 8) {
    int banks = 0;
    for (int lane = first; lane < first + 8; ++lane) {
      banks |= 1 << reinterpret_cast<uintptr_t>(lanes[lane]->row) / 16 % 8;
    }
    Require(banks == 255, "ldmatrix has a bank conflict");
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const test::Element word = test::LoadedWord(lane, i);
      lanes[lane]->words[i] = lanes[word.row]->row[word.column];
    }
  }
}

struct MmaOperands {
  const uint8_t* a;
  const int8_t* b;
  int32_t* sums;
};

void ExecuteMma(MmaOperands** lanes) {
  static const bool faulty = std::getenv("EMULATED_FAULT");
  int16_t a[16][32], b[8][32];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 16; ++i) {
      a[test::MmaA(lane, i).row][test::MmaA(lane, i).column] = lanes[lane]->a[i];
    }
    for (int i = 0; i < 8; ++i) {
      b[test::MmaB(lane, i).column][test::MmaB(lane, i).row] = lanes[lane]->b[i];
    }
  }
  if (faulty) a[15][31] ^= 1;
  for (int i = 0; i < 4 * kLanes; ++i) {
    const test::Element at = test::MmaSum(i / 4, i % 4);
    int32_t sum = 0;
    for (int k = 0; k < 32; ++k) sum += a[at.row][k] * b[at.column][k];
    lanes[i / 4]->sums[i % 4] += sum;
  }
}

}  // namespace

Status RunGrid(uint32_t blocks, int count, int shared_bytes, const std::function<void()>& thread) {
  if (blocks == 0 || count % kLanes || count > kMaxThreads || shared_bytes > kSharedLimit) {
    return {Status::kFailed, "invalid launch"};
  }
  kernel = &thread;
  if (!shared.data() || shared.size() != shared_bytes) shared = test::Guarded(shared_bytes);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) RunBlock(count / kLanes);
  return {};
}

uint8_t* SharedMemory() { return shared.data(); }
void __syncthreads() { Yield(State::kAtBarrier); }
void __trap() { Require(false, "trap"); }

int32_t __shfl_xor_sync(uint32_t mask, int32_t value, int distance) {
  Require(mask == ~0u, "only whole warps are emulated");
  int32_t result;
  WarpWide<ShuffleOperands, ExecuteShuffle>({value, distance, &result});
  return result;
}

uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (selectors >> 4 * i & 7) * 8 & 255) << 8 * i;
  return result;
}

uint32_t __vmaxu4(uint32_t a, uint32_t b) {
  uint32_t result = 0;
  for (uint32_t byte = 255; byte; byte <<= 8) result |= max(a & byte, b & byte);
  return result;
}

void LoadMatrices(const void* row, uint32_t (&words)[4]) {
  RequireSharedChunk(row);
  WarpWide<LoadOperands, ExecuteLoad>({static_cast<const uint32_t*>(row), words});
}

void Mma(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int32_t (&sums)[4]) {
  const uint32_t b[] = {b0, b1};
  WarpWide<MmaOperands, ExecuteMma>(
      {reinterpret_cast<const uint8_t*>(a), reinterpret_cast<const int8_t*>(b), sums});
}

void StartCopy(void* to, const void* from) {
  RequireSharedChunk(to);
  Require(reinterpret_cast<uintptr_t>(from) % 16 == 0, "cp.async needs an aligned source");
  std::memset(to, kJunk, 16);
  Current().copies.push_back({to, from, Current().groups});
}

void CommitCopies() { ++Current().groups; }

void FinishCopies(size_t pending) {
  std::vector<Copy>& copies = Current().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group + pending < Current().groups; ++copy) {
    std::memcpy(copy->to, copy->from, 16);
  }
  copies.erase(copies.begin(), copy);
}

// What runtime.cu has. With few multiprocessors, small cases choose all the tiles.
Status OctetCudaTraits(DeviceTraits* traits) {
  // The two sizes of shared memory get the deep pipelines and the shallow ones.
  static std::mt19937 random;
  *traits = {0, 2, 90, (random() % 2 ? 228 : 100) << 10, 12000, 12090};
  if (const char* const old = std::getenv("EMULATED_DEVICE")) {
    std::sscanf(old, "%d %d", &traits->capability, &traits->driver);
  }
  return {};
}

Status OctetCudaFill(const Queue&, uint8_t value, int64_t bytes, void* to) {
  std::memset(to, value, bytes);
  return {};
}

Status OctetCudaUpload(const Queue&, const void* host, int64_t bytes, void* to) {
  std::memcpy(to, host, bytes);
  return {};
}

Status OctetCudaDownload(const Queue& queue, const void* from, int64_t bytes, void* host) {
  return OctetCudaUpload(queue, from, bytes, host);
}

}  // namespace octet::cuda

std::shared_ptr<void> octet::test::DeviceMemory(int64_t bytes) {
  const auto memory = std::make_shared<Guarded>(bytes);
  std::memset(memory->data(), cuda::kJunk, bytes);
  return {memory, memory->data()};
}
