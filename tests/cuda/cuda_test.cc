// Holds the CUDA kernels to the CPU, bit for bit, on the emulation or on a real GPU.
// Usage: cuda_test CASES [large]. "large" adds layers that fill a real GPU many times over.
#include <cstdio>

#include "tests/core/cases.h"
#include "tests/cuda/memory.h"
#include "tf_ops/cuda/comparison.h"

namespace octet::test {
namespace {

using cuda::Comparison;

std::map<std::string, int> passed;
int failures = 0;

void Report(const char* family, uint32_t seed, const std::string& failure) {
  if (failure.empty() || ++failures > 20) return;
  std::printf("FAILED %s, seed %u: %s\n", family, seed, failure.c_str());
}

void Run(const char* family, uint32_t seed, void (*check)(uint32_t, Comparison&)) {
  Arena arena;
  Comparison compare(arena.queue(), /*misaligned=*/seed % 7 == 6);
  check(seed, compare);
  Report(family, seed, compare.failure());
  for (const auto& [kernel, count] : compare.passed()) passed[kernel] += count;
}

void Convolve(const ConvCase& c, Comparison& compare) {
  compare.Convolve(c.window, c.x, c.shape, c.weights, c.epilogue);
}

void CheckConv(uint32_t seed, Comparison& compare) { Convolve(ConvCase(seed), compare); }

// What converted models hold, and random cases rarely hit: the epilogue that stays in registers.
void ConvolveLinear(ConvCase c, Comparison& compare) {
  c.epilogue.type = Type::kUint8;
  c.epilogue.activation = Activation::kNone;
  c.epilogue.residual = c.Chance(50) ? c.Codes(c.count()) : Operand{};
  Convolve(c, compare);
}

void CheckWholeChunks(uint32_t seed, Comparison& compare) {
  Case c(seed);
  const int64_t groups = c.OneOf({1, 1, 1, 2, 3}), kernel = c.OneOf({1, 3});
  const auto axis = [&] { return c.MakeAxis(kernel, c.OneOf({1, 1, 2}), c.OneOf({1, 1, 2}), 7); };
  const Window window{c.Int(1, 3), axis(), axis(), groups * c.OneOf({16, 32, 48, 64})};
  ConvolveLinear({seed, window, groups * c.OneOf({16, 80, 128, 144, 256}), groups}, compare);
}

// Each count of steps from one to past the longest pipeline, with rows either side of a tile.
void CheckPipeline(uint32_t seed, Comparison& compare) {
  const int64_t rows[] = {63, 64, 65, 127, 128, 129};
  ConvolveLinear({seed, MatrixWindow(rows[seed % 6], 64 * (seed % 9 + 1)), 128}, compare);
}

// Full-scale sums at the greatest depth that always fits.
void CheckDeepSums(uint32_t seed, Comparison& compare) {
  ConvCase c(seed, MatrixWindow(2, 65793), 1);
  c.x.zero_point = seed ? 255 : 0;
  std::memset(const_cast<void*>(c.x.data), 255 - c.x.zero_point, ImageBytes(c.window));
  std::memset(c.weights, -128, c.shape.inputs);
  c.epilogue.type = Type::kInt32;
  Convolve(c, compare);
}

void CheckLargeLayer(uint32_t seed, Comparison& compare) {
  const struct {
    int64_t batch, side, kernel, stride, inputs, outputs, groups;
  } layers[] = {{8, 224, 7, 2, 3, 64, 1},   {16, 56, 1, 1, 64, 256, 1},
                {16, 56, 3, 1, 64, 128, 1}, {8, 14, 1, 2, 1024, 2048, 1},
                {8, 7, 3, 1, 512, 512, 1},  {8, 56, 3, 2, 144, 144, 144}};
  const auto& layer = layers[seed];
  const Axis axis = *Slide({layer.stride, 1, /*same=*/true}, layer.side, layer.kernel);
  ConvCase c(seed, {layer.batch, axis, axis, layer.inputs}, layer.outputs, layer.groups);
  std::mt19937 random(seed);  // a Case may hold one value only, which would hide a race
  const auto scramble = [&](const void* data, int64_t bytes) {
    std::generate_n(static_cast<uint8_t*>(const_cast<void*>(data)), bytes, std::ref(random));
  };
  scramble(c.x.data, layer.batch * ImageBytes(c.window));
  scramble(c.weights, layer.kernel * layer.kernel * c.shape.inputs * layer.outputs);
  ConvolveLinear(c, compare);
}

void CheckPooling(uint32_t seed, Comparison& compare) {
  Case c(seed);
  Window w = c.MakeWindow(c.Channels(), false);
  if (c.Chance(20)) {  // global
    w.y = *Slide({}, w.y.input + 1, w.y.input + 1);
    w.x = *Slide({}, w.x.input + 5, w.x.input + 5);
  }
  const Operand x = c.Codes(w.batch * ImageBytes(w));
  const Epilogue e = c.MakeEpilogue(w.channels, OutputPixels(w) * w.channels, 100);
  compare.MaxPool(w, x);
  compare.AveragePool(w, x, c.Chance(50), e);
}

void CheckImages(uint32_t seed, Comparison& compare) {
  const GroupNormCase n(seed);
  compare.NormalizeGroups(n.norm, n.x, n.epilogue);
  const ResizeCase r(seed);
  compare.ResizeBilinear(r.resize, r.x, r.epilogue);
}

void CheckBinary(uint32_t seed, Comparison& compare) {
  Case c(seed);
  int64_t x_count, y_count, count;
  const Broadcast shape = c.MakeBroadcast(&x_count, &y_count, &count);
  const Operand x = c.Codes(x_count), y = c.CodesOrFloats(y_count);
  compare.Add(shape, x, c.MakeEpilogue(cuda::Channels(shape), y_count, 100));
  compare.Add(shape, {c.Floats(x_count, -100, 100), Type::kFloat},
              c.MakeEpilogue(cuda::Channels(shape), y_count, 100));
  compare.Multiply(shape, x, y, c.MakeEpilogue(cuda::Channels(shape), count, 10000));
}

void CheckUnary(uint32_t seed, Comparison& compare) {
  Case c(seed);
  const int64_t channels = c.Channels(), count = channels * c.Int(1, 100);
  const PerChannel step = c.Parameter(channels, 0.01f, 0.1f);
  float* const reals = c.Floats(count, -10, 10);
  for (const float odd : {INFINITY, -INFINITY, NAN}) reals[c.Int(0, count - 1)] = odd;
  compare.Quantize(count, channels, reals, step, c.ZeroPoint());
  compare.Dequantize(count, channels, c.Codes(count), step);
  const uint8_t* const table = c.Bytes(256);
  compare.Lookup(count, c.Bytes(count), table);
}

void CheckDynamic(uint32_t seed, Comparison& compare) {
  const DynamicCase c(seed, seed % 3 ? 8 : 4);
  compare.DynamicMatMul(c.x, c.shape, c.weights, c.epilogue);
}

// A lone weight, the widest tile, the greatest depth that always fits, and an encoder's layer.
void CheckDynamicEdge(uint32_t seed, Comparison& compare) {
  const struct {
    int64_t rows, inputs, outputs;
  } edges[] = {{9, 1, 1},    {129, 17, 128}, {65, 130, 256},  {127, 520, 128},
               {3, 64, 127}, {2, 65793, 1},  {2048, 768, 768}};
  const auto [rows, inputs, outputs] = edges[seed];
  Case c(seed);
  const FilterShape shape{1, 1, inputs, outputs};
  const bool deep = inputs > 60000;
  float* const x = deep ? c.Floats(rows * inputs, 1, 1) : HardRows(c, rows, inputs);
  int8_t* const weights = c.Weights(shape);
  if (deep) {  // one row has the zero point 0, and the other 255
    std::fill_n(x, inputs, -1.0f);
    std::fill_n(weights, inputs, -128);
  }
  Epilogue e;
  e.scale = c.Parameter(outputs, 0.5, 2);
  e.type = Type::kFloat;
  compare.DynamicMatMul({x, rows, {c.Floats(1, 1, 1), 0}, {}}, shape, weights, e);
  if (deep || rows > 200) return;
  const FilterShape narrow{.inputs = inputs, .outputs = 128 * DivideUp(outputs, 128), .bits = 4};
  e.scale = c.Parameter(narrow.outputs, 0.5, 2);
  compare.DynamicMatMul({x, rows, {c.Floats(1, 1, 1), 0}, {}}, narrow, c.Blocks(narrow), e);
}

void CheckNorm(uint32_t seed, Comparison& compare) {
  const NormCase c(seed);
  compare.Normalize(c.norm, c.x);
  const RotationCase r(seed);
  compare.Rotate(r.r, r.x, r.cosines, r.sines);
  compare.MultiplyFloats(r.count() / 2, r.x, r.x + r.count() / 2);
}

void CheckAttention(uint32_t seed, Comparison& compare) {
  for (const auto kind :
       {AttentionCase::kPlain, AttentionCase::kQuantized, AttentionCase::kCached}) {
    compare.Attend(AttentionCase(seed, kind).a);
  }
}

void CheckRecurrent(uint32_t seed, Comparison& compare) {
  const RecurrentCase c(seed);
  compare.Recur(c.r, RecurrentOp{}.Inputs(c.operands), c.weights);
}

// Sizes either side of one tile and of several, no keys, and an encoder's layer.
void CheckAttentionEdge(uint32_t seed, Comparison& compare) {
  const struct {
    int64_t batch, heads, queries, keys, key_size, value_size;
  } edges[] = {{2, 2, 32, 64, 64, 64},  {1, 1, 33, 129, 63, 65}, {1, 2, 31, 128, 129, 3},
               {2, 1, 65, 200, 32, 32}, {1, 1, 2, 1000, 5, 130}, {2, 2, 3, 0, 4, 4},
               {1, 1, 5, 65, 200, 128}, {1, 2, 9, 3, 1, 9},      {8, 12, 197, 197, 64, 64}};
  const auto [batch, heads, queries, keys, key_size, value_size] = edges[seed];
  Case c(seed);
  const auto tokens = [&](int64_t count, int64_t size, float largest) {
    const int64_t stride = edges[seed].heads * size, floats = edges[seed].batch * count * stride;
    return Tokens{c.Floats(floats, -largest, largest), size, count * stride, stride};
  };
  // Products with the least subnormals round to zeros, whose signs must survive.
  const float largest_value = seed == 7 ? 2e-45f : 2;
  compare.Attend({batch,
                  heads,
                  queries,
                  keys,
                  tokens(queries, key_size, 2),
                  tokens(keys, key_size, 2),
                  tokens(keys, value_size, largest_value),
                  0.2f,
                  c.Floats(batch * queries * keys, -3, 3),
                  {queries * keys, 0, keys, 1}});
}

// Ranges hold 0 or not, and are symmetric or not.
Affine MakeAffine(Case& c, CodeType type) {
  const float step = c.Real(0.01f, 0.1f);
  const int64_t lowest = c.OneOf({0, -128, -128, -128, c.Int(-255, 20)});
  return {type, {lowest * step, (lowest + 255) * step}};
}

void CheckStock(uint32_t seed, Comparison& compare) {
  ConvCase c(seed % 3 + 6 * seed);
  const auto any_type = [&] { return static_cast<CodeType>(c.Int(0, 4)); };
  const auto usual_type = [&] { return c.Chance(70) ? CodeType(c.Int(0, 1)) : any_type(); };
  AffineConv conv{c.window, c.shape, MakeAffine(c, usual_type()), {}, any_type()};
  if (c.Chance(5)) conv.window.batch = 0;
  const CodeType filter_type = usual_type();
  conv.filter.resize(c.Chance(50) ? 1 : c.shape.outputs);
  for (Affine& filter : conv.filter) filter = MakeAffine(c, filter_type);
  const int64_t count = c.window.batch * ImageBytes(c.window);
  const uint8_t* const x = c.Bytes(4 * count);
  compare.AffineConvRelu(
      conv, x, c.Bytes(4 * c.shape.height * c.shape.width * c.shape.inputs * c.shape.outputs));

  const Affine features = MakeAffine(c, static_cast<CodeType>(seed % 5));
  compare.ReluX(PlanReluX(features, c.Real(0, 8), static_cast<CodeType>(seed / 5 % 5)), count, x);

  std::vector<int> sources = {0, 1, 2, 3, 4};
  sources.resize(c.Int(2, 5));
  std::shuffle(sources.begin(), sources.end(), std::mt19937(seed));
  compare.Permute(sources, 4 << seed % 3, c.Bytes(5 * 16));
}

// These must fail before they touch any memory.
void CheckRefusals() {
  const auto expect = [](cuda::Status::Code code, cuda::Status status) {
    Report("refusal", passed["refusal"]++, status.code == code ? "" : "not refused");
  };
  const cuda::Queue full{nullptr, [](void*, int64_t) -> void* { return nullptr; }, nullptr};
  const auto convolve = [&](const Window& w) {
    const cuda::PackedFilter filter{{w.y.kernel, w.x.kernel, w.channels, 2}, nullptr};
    return cuda::OctetCudaConvolve(full, cuda::Method::kFastest, w, {}, filter, {}, nullptr);
  };
  const int64_t limit = int64_t{1} << 31;
  expect(cuda::Status::kTooLarge, cuda::OctetCudaLookup(full, limit, nullptr, nullptr, nullptr));
  expect(cuda::Status::kTooLarge, convolve(MatrixWindow(limit / 16, 16)));
  expect(cuda::Status::kTooLarge, convolve(MatrixWindow(limit / 16, 3)));  // once unfolded
  expect(cuda::Status::kTooLarge, convolve({1, {1, 1, 65, 1, kMaxExtent}, {}, 16}));
  expect(cuda::Status::kOutOfMemory, convolve(MatrixWindow(5, 3)));

  const auto multiply = [&](int64_t rows) {
    return cuda::OctetCudaDynamicMatMul(full, cuda::Method::kFastest, {nullptr, rows, {}, {}},
                                        {{1, 1, 3, 2}, nullptr}, {}, nullptr);
  };
  expect(cuda::Status::kTooLarge, multiply(limit / 16));  // once its rows are padded
  expect(cuda::Status::kOutOfMemory, multiply(5));
  expect(cuda::Status::kTooLarge,
         cuda::OctetCudaNormalize(full, {limit / 4, 4, {}, {}}, nullptr, nullptr));
  const float bias = 0;
  const int64_t side = 1 << 16;
  const Attention square{1, 1, side, side, {}, {}, {}, 1, &bias, {0, 0, side, 1}};
  expect(cuda::Status::kTooLarge, cuda::OctetCudaAttend(full, square, nullptr));
}

}  // namespace
}  // namespace octet::test

int main(int argc, char** argv) {
  using namespace octet::test;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  octet::cuda::DeviceTraits device;
  if (const char* const error = octet::cuda::OctetCudaTraits(&device).message) {
    std::printf("FAILED to find a GPU: %s\n", error);
    return 1;
  }
  Arena arena;
  const octet::cuda::Status status = octet::cuda::OctetCudaSelfCheck(arena.queue());
  Report("first use", 0, status.code ? status.message : "");
  if (status.code) return 1;
  const uint32_t cases = std::stoi(argv[1]);
  const bool large = argc > 2;
  for (uint32_t seed = 0; seed < cases; ++seed) {
    for (const uint32_t each : {2 * seed, 2 * seed + 1}) Run("convolution", each, CheckConv);
    Run("pooling", seed, CheckPooling);
    Run("images", seed, CheckImages);
    Run("binary", seed, CheckBinary);
    Run("unary", seed, CheckUnary);
    Run("stock", seed, CheckStock);
    Run("dynamic", seed, CheckDynamic);
    Run("norm", seed, CheckNorm);
    Run("attention", seed, CheckAttention);
    if (seed < cases / 3) Run("recurrent", seed, CheckRecurrent);
    if (seed < (large ? 7 : 6)) Run("dynamic edge", seed, CheckDynamicEdge);
    if (seed < (large ? 9 : 8)) Run("attention edge", seed, CheckAttentionEdge);
    if (seed < cases / 3) Run("whole chunks", seed, CheckWholeChunks);
    if (seed < 18) Run("pipeline", seed, CheckPipeline);
    if (seed < 2) Run("deep sums", seed, CheckDeepSums);
    if (seed < 6 && large) Run("large layer", seed, CheckLargeLayer);
  }
  CheckRefusals();
  for (const auto& [name, count] : passed) std::printf("%s: %d\n", name.c_str(), count);
  std::printf("failures: %d\n", failures);
  return failures > 0;
}
