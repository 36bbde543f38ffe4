// Lays the patches under a few output pixels out as the rows of a matrix. A kernel row is copied
// as one run, so a three-channel image wastes no lanes.
#ifndef TF_OPS_CORE_SIMD_GATHER_H_
#define TF_OPS_CORE_SIMD_GATHER_H_

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

// Writes codes in the form `kInput`, a whole vector at a time.
template <class V, Input kInput>
struct RunWriter {
  static constexpr int kSize = SizeOf(kInput);
  static constexpr int kCodes = V::kBytes / kSize;
  static constexpr bool kCopiesPlainly = kInput == Input::kBytes;

  OCTET_INLINE auto Convert(const uint8_t* codes) {
    if constexpr (kInput == Input::kWords) {
      return V::WidenToWords(codes);
    } else {
      return Load<typename V::Bytes>(codes) ^ uint8_t { OffsetOf(kInput) };
    }
  }

  // Reads and writes up to a vector past the run.
  OCTET_INLINE void CopyVectors(const uint8_t* from, int64_t count, uint8_t* to) {
    int64_t i = 0;
    do {
      // GCC 12 would jam the loops of successive runs, and put one's surplus over the next.
      asm volatile("");
      Store(to + i * kSize, Convert(from + i));
    } while ((i += kCodes) < count);
  }

  // Reads nothing at or past `end`.
  OCTET_INLINE void Copy(const uint8_t* from, int64_t count, const uint8_t* end, uint8_t* to) {
    if (end - from >= count + kCodes) return CopyVectors(from, count, to);
    const int64_t whole = count / kCodes * kCodes;
    if (whole) CopyVectors(from, whole, to);
    uint8_t rest[kCodes] = {};
    memcpy(rest, from + whole, count - whole);
    CopyVectors(rest, 1, to + whole * kSize);
  }

  OCTET_INLINE void Fill(uint8_t code, int64_t count, uint8_t* to) {
    const auto codes = Splat<typename V::Bytes>(code);
    const auto value = Convert(reinterpret_cast<const uint8_t*>(&codes));
    for (int64_t i = 0; i < count; i += kCodes) Store(to + i * kSize, value);
  }
};

// Any patch: (y, x) is its corner, and `image` points at the first wanted channel.
template <class Writer>
void GatherCells(const GatherArgs& a, const uint8_t* image, const uint8_t* end, int64_t y,
                 int64_t x, uint8_t* to) {
  const Window w = *a.window;
  const bool adjacent = w.x.dilation == 1 && a.channels == w.channels;
  for (int64_t ky = 0; ky < w.y.kernel; ++ky, y += w.y.dilation) {
    for (int64_t kx = 0, cells; kx < w.x.kernel; kx += cells) {
      const int64_t column = x + kx * w.x.dilation;
      if (y < 0 || y >= w.y.input || column < 0 || column >= w.x.input) {
        cells = 1;
        Writer::Fill(a.zero_point, a.channels, to);
      } else {
        cells = adjacent ? Min(w.x.kernel - kx, w.x.input - column) : 1;
        Writer::Copy(image + (y * w.x.input + column) * w.channels, cells * a.channels, end, to);
      }
      to += cells * a.channels * Writer::kSize;
    }
  }
}

// `count` patches in a row that are a run for each kernel row. A short run, as in a first layer,
// is one store of the narrowest vector that holds it.
template <class Writer>
void GatherRuns(const GatherArgs& a, const uint8_t* corner, int64_t count, uint8_t* to) {
  const Window& w = *a.window;
  const int64_t run = w.x.kernel * a.channels, height = w.y.kernel, row_stride = a.row_stride;
  const int64_t down = w.y.dilation * w.x.input * w.channels, right = w.x.stride * w.channels;
  const auto each = [&](auto rows, auto copy) {
    for (; count > 0; --count, corner += right, to += row_stride) {
      for (int64_t ky = 0; ky < rows; ++ky) copy(corner + ky * down, to + ky * run * Writer::kSize);
    }
  };
  const auto each_as = [&](auto vector) {
    const auto copy = [](auto* from, auto* to) { Store(to, Load<decltype(vector)>(from)); };
    height == 3   ? each(Constant<3>(), copy)
    : height == 7 ? each(Constant<7>(), copy)
                  : each(height, copy);
  };
  if constexpr (Writer::kCopiesPlainly) {
    if (run <= kUnit) return each_as(Unit{});
    if constexpr (Writer::kCodes >= 2 * kUnit) {
      if (run <= 2 * kUnit) return each_as(Vectors<2 * kUnit>::Bytes{});
    }
  }
  each(height, [&](auto* from, auto* to) { Writer::CopyVectors(from, run, to); });
}

// `count` patches in a row whose cells lie apart, as a group's do. Each cell is read and written in
// whole vectors.
template <class Writer>
void GatherApart(const GatherArgs& args, const uint8_t* image, int64_t y, int64_t x, int64_t count,
                 uint8_t* to) {
  const GatherArgs a = args;
  const Window w = *a.window;
  const auto each = [&](auto height, auto width, auto channels) {
    for (; count > 0; --count, x += w.x.stride, to += a.row_stride) {
      uint8_t* cell = to;
      for (int64_t ky = 0; ky < height; ++ky) {
        const int64_t row = y + ky * w.y.dilation;
        for (int64_t kx = 0; kx < width; ++kx, cell += channels * Writer::kSize) {
          const int64_t column = x + kx * w.x.dilation;
          if (row < 0 || row >= w.y.input || column < 0 || column >= w.x.input) {
            Writer::Fill(a.zero_point, channels, cell);
          } else {
            Writer::CopyVectors(image + (row * w.x.input + column) * w.channels, channels, cell);
          }
        }
      }
    }
  };
  if (w.y.kernel != 3 || w.x.kernel != 3) return each(w.y.kernel, w.x.kernel, a.channels);
  constexpr Constant<3> kThree;
  a.channels == Writer::kCodes ? each(kThree, kThree, Constant<Writer::kCodes>())
                               : each(kThree, kThree, a.channels);
}

template <class V, Input kInput>
void Gather(const GatherArgs& args) {
  using Writer = RunWriter<V, kInput>;
  const GatherArgs a = args;
  const Window w = *a.window;
  const int64_t row_bytes = w.x.input * w.channels, image_bytes = w.y.input * row_bytes;
  const uint8_t* const end = a.x + w.batch * image_bytes;
  // Most patches are a run per kernel row, clear of the padding and of the buffer's end.
  const bool runs = w.x.kernel == 1 || (w.x.dilation == 1 && a.channels == w.channels);
  const int64_t run = w.x.kernel * a.channels;
  const int64_t last_y = w.y.input - 1 - (w.y.kernel - 1) * w.y.dilation;
  const int64_t last_x = w.x.input - w.x.kernel;

  uint8_t* to = a.rows;
  for (int64_t pixel = a.first; pixel < a.first + a.count;) {
    const int64_t line = pixel / w.x.output, ox = pixel % w.x.output;
    const int64_t pixels = Min(w.x.output - ox, a.first + a.count - pixel);
    const int64_t image = line / w.y.output * image_bytes + a.channel;
    const int64_t y = line % w.y.output * w.y.stride - w.y.padding;
    int64_t x_limit = -1;
    if (runs && y >= 0 && y <= last_y) {
      const int64_t bottom = image + (y + (w.y.kernel - 1) * w.y.dilation) * row_bytes;
      const int64_t room = end - a.x - bottom - run - Writer::kCodes;
      x_limit = room >= row_bytes ? last_x : room < 0 ? -1 : Min(last_x, room / w.channels);
    }
    int64_t x = ox * w.x.stride - w.x.padding;
    pixel += pixels;
    if (!runs && image_bytes) {
      const int64_t below = Min(y + (w.y.kernel - 1) * w.y.dilation + 1, w.y.input);
      const int64_t last_cell = image + below * row_bytes - w.channels;
      const auto gather = [&](auto writer) {
        using Narrowest = decltype(writer);
        if (last_cell + RoundUp(a.channels, Narrowest::kCodes) > end - a.x) return false;
        GatherApart<Narrowest>(args, a.x + image, y, x, pixels, to);
        return true;
      };
      using Short =
          std::conditional_t<Writer::kSize == 1, RunWriter<Vectors<kUnit>, kInput>, Writer>;
      if (a.channels <= 2 * kUnit && a.channels < Writer::kCodes ? gather(Short())
                                                                 : gather(Writer())) {
        to += pixels * a.row_stride;
        continue;
      }
    }
    for (int64_t i = 0, count; i < pixels;
         i += count, x += count * w.x.stride, to += count * a.row_stride) {
      if (x < 0 || x > x_limit) {
        count = 1;
        GatherCells<Writer>(args, image_bytes ? a.x + image : a.x, end, y, x, to);
      } else {
        count = Min(pixels - i, (x_limit - x) / w.x.stride + 1);
        GatherRuns<Writer>(args, a.x + image + y * row_bytes + x * w.channels, count, to);
      }
    }
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_GATHER_H_
