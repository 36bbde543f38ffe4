#include "tf_ops/core/pooling.h"

#include "tf_ops/core/block.h"
#include "tf_ops/core/window.h"

namespace octet {
namespace {

// Cuts a pooling op into tasks of up to kPixels output pixels and kChannels channels. Large
// windows, as in global pooling, get fewer pixels: about kCells cells in all.
class PoolTasks {
 public:
  static constexpr int64_t kPixels = 28, kChannels = 256, kCells = 256;

  struct Task {
    int64_t pixel, pixels, channel, channels;
  };

  PoolTasks(const Window& window, const void* x)
      : w_(window),
        x_(static_cast<const uint8_t*>(x)),
        pixels_(std::clamp<int64_t>(kCells / (window.y.kernel * window.x.kernel), 1, kPixels)),
        chunks_(DivideUp(window.channels, kChannels)) {}

  int64_t count() const { return DivideUp(OutputPixels(w_), pixels_) * chunks_; }

  Task operator[](int64_t index) const {
    const int64_t pixel = index / chunks_ * pixels_, channel = index % chunks_ * kChannels;
    return {pixel, std::min(pixels_, OutputPixels(w_) - pixel), channel,
            std::min(kChannels, w_.channels - channel)};
  }

  // Calls visit(i, patch) for the task's i-th pixel.
  template <class Visit>
  void ForEachPatch(const Task& task, Visit visit) const {
    int64_t ox = task.pixel % w_.x.output, oy = task.pixel / w_.x.output % w_.y.output;
    int64_t image = task.pixel / w_.x.output / w_.y.output;
    for (int64_t i = 0; i < task.pixels; ++i) {
      const auto [y, rows] = Inside(w_.y, oy);
      const auto [x, columns] = Inside(w_.x, ox);
      const int64_t at = ((image * w_.y.input + y) * w_.x.input + x) * w_.channels + task.channel;
      const bool empty = rows == 0 || columns == 0;
      visit(i, Patch{empty ? x_ : x_ + at, empty ? 0 : rows, columns, w_.x.input * w_.channels,
                     w_.channels, task.channels});
      if (++ox < w_.x.output) continue;
      ox = 0;
      if (++oy < w_.y.output) continue;
      oy = 0;
      ++image;
    }
  }

 private:
  // The first input under an output, and how many there are.
  static std::pair<int64_t, int64_t> Inside(const Axis& axis, int64_t output) {
    const int64_t corner = output * axis.stride - axis.padding;
    const int64_t begin = std::clamp<int64_t>(corner, 0, axis.input);
    return {begin, std::clamp<int64_t>(corner + axis.kernel, 0, axis.input) - begin};
  }

  const Window& w_;
  const uint8_t* x_;
  int64_t pixels_, chunks_;
};

}  // namespace

void MaxPool(const Family& family, const Pool& pool, const Window& window, const uint8_t* x,
             uint8_t padding_code, uint8_t* out) {
  const PoolTasks tasks(window, x);
  const int64_t cells = window.y.kernel * window.x.kernel;
  ParallelFor(pool, tasks.count(), 0, [&](int64_t index, Scratch&) {
    const PoolTasks::Task task = tasks[index];
    tasks.ForEachPatch(task, [&](int64_t i, const Patch& patch) {
      family.max_patch(patch, patch.rows * patch.columns < cells ? padding_code : 0,
                       out + (task.pixel + i) * window.channels + task.channel);
    });
  });
}

void AveragePool(const Family& family, const Pool& pool, const Window& window, const Operand& x,
                 bool count_padding, const Epilogue& epilogue, void* out) {
  const PoolTasks tasks(window, x.data);
  const int64_t cells = window.y.kernel * window.x.kernel;
  const int64_t stride = RoundUp(std::min(PoolTasks::kChannels, window.channels), 16);
  const Destination to{&epilogue, out, window.channels};
  const auto run = [&](int64_t index, Scratch& scratch) {
    const PoolTasks::Task task = tasks[index];
    auto* const means = reinterpret_cast<float*>(scratch.data);
    tasks.ForEachPatch(task, [&](int64_t i, const Patch& patch) {
      const int64_t count = count_padding ? cells : patch.rows * patch.columns;
      family.average_patch(patch, x.zero_point, static_cast<float>(std::max<int64_t>(count, 1)),
                           means + i * stride);
    });
    family.finish(epilogue, BlockAt(to, {means, Type::kFloat}, stride, task.pixel, task.pixels,
                                    task.channel, task.channels));
  };
  ParallelFor(pool, tasks.count(), PoolTasks::kPixels * stride * sizeof(float), run);
}

}  // namespace octet
