#include "tf_ops/core/conv.h"

#include "tf_ops/core/window.h"

namespace octet {
namespace {

int Side(Method method) { return method == Method::kWinograd2 ? 2 : 4; }

// Cycles on one core for arithmetic that overlaps, mostly, with one pass over weights in memory.
// Winograd's weights are 3.6 or 8 times as large, which decides against it on small images.
double Cycles(double arithmetic, double weight_bytes) {
  constexpr double kBytesPerCycle = 5, kNotOverlapped = 0.3;
  const double memory = weight_bytes / kBytesPerCycle;
  return std::max(arithmetic, memory) + kNotOverlapped * std::min(arithmetic, memory);
}

double DirectCycles(const Window& w, const Filter& filter, float macs_per_cycle) {
  const double weights = 9.0 * w.channels * filter.weights().shape.outputs;
  return Cycles(OutputPixels(w) * weights / macs_per_cycle, weights);
}

double WinogradCycles(const Window& w, const Filter& filter, int side) {
  // Cycles per position of a tile to transform one vector of input or output channels.
  constexpr double kInputCycles = 3.5, kOutputCycles = 4;
  const Family& family = filter.family();
  const int64_t outputs = filter.weights().shape.outputs;
  const double positions = (side + 2) * (side + 2);
  const double tiles = 1.0 * w.batch * DivideUp(w.y.output, side) * DivideUp(w.x.output, side);
  const double weights = positions * w.channels * outputs;
  const double transforms = positions * (kInputCycles * DivideUp(w.channels, 2 * family.lanes) +
                                         kOutputCycles * DivideUp(outputs, family.lanes));
  return Cycles(tiles * (weights / family.word_gemm.macs_per_cycle + transforms), 2 * weights);
}

Screening::Choice ChooseScreen(const Filter& filter, int64_t rows, const Screening::ReadRow& read) {
  if (Screening::Handles(filter.family(), filter.weights())) {
    return filter.screening().Choose(rows, read);
  }
  return {kScreens, filter.family().gemm.macs_per_cycle};
}

Method FastestMethod(const Window& window, const Operand& x, const Filter& filter) {
  if (Handles(Method::kDepthwise, window, filter)) return Method::kDepthwise;
  const auto read = [&](int64_t pixel, uint8_t* codes) {
    filter.family().screened[0].gather({&window, static_cast<const uint8_t*>(x.data),
                                        static_cast<uint8_t>(x.zero_point), pixel, 1, 0,
                                        window.channels, codes, 0});
    return x.zero_point;
  };
  const auto [screen, macs_per_cycle] = ChooseScreen(filter, OutputPixels(window), std::ref(read));
  auto best = static_cast<Method>(screen);
  double least = DirectCycles(window, filter, macs_per_cycle);
  for (const Method method : {Method::kWinograd4, Method::kWinograd2}) {
    if (!filter.family().word_gemm.multiply) break;
    const double cycles = WinogradCycles(window, filter, Side(method));
    if (cycles < least && Handles(method, window, filter)) {
      best = method;
      least = cycles;
    }
  }
  return best;
}

}  // namespace

bool Handles(Method method, const Window& window, const Filter& filter) {
  if (method == Method::kDirect) return true;
  if (method < Method::kDirect) return Screening::Handles(filter.family(), filter.weights());
  if (method == Method::kDepthwise) return DepthwiseConv::Handles(filter.weights(), window);
  return WinogradConv::Handles(filter.family(), filter.weights(), window, Side(method));
}

void Convolve(const Pool& pool, const Window& window, const Operand& x, const Filter& filter,
              const Epilogue& epilogue, void* out) {
  if (OutputPixels(window) == 0) return;
  Convolve(FastestMethod(window, x, filter), pool, window, x, filter, epilogue, out);
}

void Convolve(Method method, const Pool& pool, const Window& window, const Operand& x,
              const Filter& filter, const Epilogue& epilogue, void* out) {
  if (OutputPixels(window) == 0) return;
  const Destination to{&epilogue, out, filter.weights().shape.outputs};
  if (method <= Method::kDirect) {
    return filter.direct(static_cast<Screen>(method)).Run(pool, window, x, to);
  }
  if (method == Method::kDepthwise) return filter.depthwise().Run(pool, window, x, to);
  filter.winograd(Side(method)).Run(pool, window, x, to);
}

bool DynamicMatMul(const Pool& pool, const FloatRows& x, const Filter& filter,
                   const Epilogue& epilogue, void* out) {
  if (x.rows == 0) return true;
  const auto read = [&](int64_t row, uint8_t* codes) {
    const int64_t depth = filter.weights().shape.inputs;
    const Buffer stage(depth * sizeof(float) + kCacheLine);
    RowEncoding encoding;
    filter.family().quantize_rows({{x.data + row * depth, 1, x.scale, x.bias},
                                   depth,
                                   stage.data<float>(),
                                   codes,
                                   0,
                                   &encoding});
    return encoding.zero_point;
  };
  const Screen screen = ChooseScreen(filter, x.rows, std::ref(read)).screen;
  return DynamicMatMul(static_cast<Method>(screen), pool, x, filter, epilogue, out);
}

bool DynamicMatMul(Method method, const Pool& pool, const FloatRows& x, const Filter& filter,
                   const Epilogue& epilogue, void* out) {
  const Destination to{&epilogue, out, filter.weights().shape.outputs};
  return x.rows == 0 || filter.direct(static_cast<Screen>(method)).Run(pool, x, to);
}

}  // namespace octet
