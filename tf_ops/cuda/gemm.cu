// Convolution as an implicit GEMM. The tensor-core and dp4a forms differ only in their main loop.
#include "tf_ops/cuda/gemm_tile.cuh"
#include "tf_ops/cuda/tiles.h"

namespace octet::cuda {
namespace {

template <class T, bool kTensorCores>
class Block {
 public:
  OCTET_DEVICE explicit Block(const Gemm& gemm)
      : gemm_(gemm), at_(gemm), shared_(*reinterpret_cast<typename T::Shared*>(SharedMemory())) {}

  OCTET_DEVICE void Run() {
    const Loader<T> loader(gemm_, at_);
    if (gemm_.linear && gemm_.output.e.residual.data) FetchResidual();
#pragma unroll 1
    for (int step = 0; step < T::kStages - 1; ++step) loader.Start(step, shared_.loop.stages[step]);
    FetchParameters();
    AwaitCopies<T::kStages - 2>();
    __syncthreads();
    StartSums();
    if constexpr (kTensorCores) {
      SumWithMma(loader);
    } else {
      SumWithDp4a(loader);
    }
    if (!gemm_.linear) return FinishAny();
    gemm_.output.e.residual.data ? FinishLinear<true>() : FinishLinear<false>();
  }

 private:
  using Stage = typename T::Stage;

  // A warp's operands for half a step.
  struct Fragments {
    uint32_t x[T::kWarpRows / 16][4], weights[kWarpColumns / 16][4];
  };

  // Up to four channels from `channel` on, for a row and channel within the tile.
  // None, if that lies outside the output.
  OCTET_DEVICE Place PlaceOf(uint32_t row, uint32_t channel) const {
    const uint32_t pixel = at_.row + row, in_group = at_.column + channel;
    const uint32_t first = at_.group * gemm_.outputs + in_group;
    const bool inside = pixel < gemm_.pixels && in_group < gemm_.outputs;
    const int count = inside ? min(gemm_.outputs - in_group, 4u) : 0;
    return {pixel, first, pixel * gemm_.channels + first, count};
  }

  // It joins the first group of copies, and so arrives while the sums are formed.
  OCTET_DEVICE void FetchResidual() {
    const auto* const residual = static_cast<const uint8_t*>(gemm_.output.e.residual.data);
#pragma unroll
    for (int r = 0; r < T::kLaneRows; ++r) {
      const Place place = PlaceOf(at_.LaneRow(r), at_.LaneChannel());
      if (place.count)
        CopyAsync<false>(&shared_.loop.residual[r][threadIdx.x], residual + place.index);
    }
  }

  OCTET_DEVICE void FetchParameters() {
    const Epilogue& e = gemm_.output.e;
    const uint32_t q = threadIdx.x;
    if (q >= T::kColumns / 4) return;
    const Quad<int32_t> sums = gemm_.weight_sums[(at_.group * gemm_.columns + at_.column) / 4 + q];
    const Place place = PlaceOf(0, 4 * q);
    if (gemm_.linear && place.count) {
      const Quad<float> scale = Values(e.scale, place.channel, 4);
      const Quad<float> bias = Values(e.bias, place.channel, 4);
      if (e.residual.data) shared_.residual_scale[q] = Values(e.residual_scale, place.channel, 4);
      shared_.scale[q] = scale;
      shared_.bias[q] = bias;
    }
    // sum((x - z) * w) is sum(x * w) - z * sum(w), with padding that holds z.
    const int z = gemm_.zero_point;
    shared_.start[q] = {{-z * sums.at[0], -z * sums.at[1], -z * sums.at[2], -z * sums.at[3]}};
  }

  OCTET_DEVICE void StartSums() {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const Quad<int32_t> start = shared_.start[at_.LaneChannel() / 4 + q];
#pragma unroll
      for (int i = 0; i < 4 * T::kLaneRows; ++i) sums_.At(i / 4, 4 * q + i % 4) = start.at[i % 4];
    }
  }

  OCTET_DEVICE void Read(const Stage& stage, int half, Fragments& to) const {
    const uint32_t lane = at_.lane;
    const uint32_t x = Slot(at_.warp_row + lane % 16, 2 * half + lane / 16);
    const uint32_t w = Slot(at_.warp_column + lane / 16 * 8 + lane % 8, 2 * half + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < T::kWarpRows / 16; ++i) LoadMatrices(&stage.x[x] + 64 * i, to.x[i]);
#pragma unroll
    for (int j = 0; j < kWarpColumns / 16; ++j) {
      LoadMatrices(&stage.weights[w] + 64 * j, to.weights[j]);
    }
  }

  OCTET_DEVICE void Multiply(const Fragments& f) {
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; ++j) {
      const uint32_t* const weights = f.weights[j / 2] + j % 2 * 2;
#pragma unroll
      for (int i = 0; i < T::kWarpRows / 16; ++i) {
        Mma(f.x[i], weights[0], weights[1], sums_.parts[i][j]);
      }
    }
  }

  // Copies run kStages - 1 steps ahead, and fragments half a step. The one barrier both publishes
  // the next stage and frees the current one, which by then is all in registers.
  OCTET_DEVICE void SumWithMma(const Loader<T>& loader) {
    Fragments first, second;
    Read(shared_.loop.stages[0], 0, first);
    uint32_t step = 0, current = 0, spare = T::kStages - 1;
#pragma unroll 1
    do {
      Read(shared_.loop.stages[current], 1, second);
      loader.Start(step + T::kStages - 1, shared_.loop.stages[spare]);
      Multiply(first);
      spare = current;
      current = current + 1 == T::kStages ? 0 : current + 1;
      AwaitCopies<T::kStages - 2>();
      __syncthreads();
      Read(shared_.loop.stages[current], 0,
           first);  // unused after the last step, but saves a branch
      Multiply(second);
    } while (++step < gemm_.steps);
  }

  OCTET_DEVICE void SumWithDp4a(const Loader<T>& loader) {
    static_assert(T::kStages == 2);
    for (uint32_t step = 0; step < gemm_.steps; ++step) {
      loader.Start(step + 1, shared_.loop.stages[(step + 1) % 2]);
#pragma unroll 1
      for (int chunk = 0; chunk < kStep / kChunk; ++chunk)
        Dot(shared_.loop.stages[step % 2], chunk);
      AwaitCopies<0>();
      __syncthreads();
    }
  }

  OCTET_DEVICE void Dot(const Stage& stage, int chunk) {
    Chunk x[T::kLaneRows];
#pragma unroll
    for (int r = 0; r < T::kLaneRows; ++r) x[r] = stage.x[Slot(at_.LaneRow(r), chunk)];
#pragma unroll
    for (int c = 0; c < 16; ++c) {
      const uint32_t column = at_.warp_column + c / 2 * 8 + at_.lane % 4 * 2 + c % 2;
      const Chunk w = stage.weights[Slot(column, chunk)];
#pragma unroll
      for (int i = 0; i < 4 * T::kLaneRows; ++i) {
        sums_.At(i / 4, c) = Dot4(x[i / 4].at[i % 4], w.at[i % 4], sums_.At(i / 4, c));
      }
    }
  }

  // The usual epilogue goes straight from registers to memory, 16 codes at a time.
  template <bool kResidual>
  OCTET_DEVICE void FinishLinear() {
    const Output& output = gemm_.output;
    const uint32_t first = at_.LaneChannel() / 4;
#pragma unroll
    for (int r = 0; r < T::kLaneRows; ++r) {
      const Place place = PlaceOf(at_.LaneRow(r), at_.LaneChannel());
      if (!place.count) return;
      Chunk codes;
      if (kResidual) codes = shared_.loop.residual[r][threadIdx.x];
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        Quad<float> v =
            ToFloat(sums_.QuadAt(r, q)) * shared_.scale[first + q] + shared_.bias[first + q];
        if (kResidual) {
          v = v + Centered(codes.at[q], output.e.residual.zero_point) *
                      shared_.residual_scale[first + q];
        }
        codes.at[q] = output.round(v);
      }
      *reinterpret_cast<Chunk*>(static_cast<uint8_t*>(output.data) + place.index) = codes;
    }
  }

  // Any other is too long to unroll, so it loops over sums that it has put where the stages were.
  OCTET_DEVICE void FinishAny() {
    constexpr int kQuads = T::kColumns / 4;
    const auto staged = [&](uint32_t row, uint32_t q) -> Quad<int32_t>& {
      return shared_.sums[row][q ^ q / 8 % 2 * 2 ^ row % 2];  // spreads a store over all banks
    };
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4 * T::kLaneRows; ++i) {
      staged(at_.LaneRow(i / 4), at_.LaneChannel() / 4 + i % 4) = sums_.QuadAt(i / 4, i % 4);
    }
    __syncthreads();
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < T::kRows * kQuads; i += kThreads) {
      const Place place = PlaceOf(i / kQuads, i % kQuads * 4);
      if (!place.count) continue;
      const Quad<int32_t> sums = staged(i / kQuads, i % kQuads);
      gemm_.encodings ? FinishRow(sums, place) : gemm_.output.FinishSums(sums, place);
    }
  }

  // These sums started at 0, since each row has a zero point of its own.
  OCTET_DEVICE void FinishRow(Quad<int32_t> sums, Place place) const {
    const RowEncoding row = gemm_.encodings[place.row];
    const Quad<int32_t> weights = gemm_.weight_sums[place.channel / 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] -= row.zero_point * weights.at[i];
    gemm_.output.Finish(ToFloat(sums) * Splat(row.step), place);
  }

  const Gemm& gemm_;
  const typename T::Position at_;
  typename T::Shared& shared_;
  typename T::Sums sums_;
};

template <class T, bool kTensorCores>
__global__ void __launch_bounds__(kThreads, T::kBlocks) GemmKernel(const Gemm gemm) {
  if constexpr (kHasMma || !kTensorCores) {
    Block<T, kTensorCores>(gemm).Run();
  } else {
    __trap();
  }
}

template <int kIndex = 0>
Status LaunchTiles(const Queue& queue, int tile, const MatrixLayout& layout, Gemm gemm) {
  if constexpr (kIndex + 1 < kTileCount) {
    if (tile != kIndex) return LaunchTiles<kIndex + 1>(queue, tile, layout, gemm);
  }
  constexpr TileShape kShape = kTiles[kIndex];
  using T = Tile<kShape.rows, kShape.columns, kShape.stages, kShape.blocks>;
  static_assert(sizeof(typename T::Shared) == kShape.shared_bytes());
  const int64_t column_tiles = layout.columns / T::kColumns;
  gemm.column_tiles = Divisor(column_tiles);
  const int64_t blocks = DivideUp(gemm.pixels, T::kRows) * layout.groups * column_tiles;
  return Launch(queue, GemmKernel<T, kShape.method != Method::kDp4a>, blocks, kThreads,
                kShape.shared_bytes(), gemm);
}

bool IsLinear(const Output& output, const MatrixLayout& layout) {
  const Epilogue& e = output.e;
  return e.type == Type::kUint8 && e.activation == Activation::kNone &&
         (!e.residual.data || e.residual.type == Type::kUint8) && layout.outputs % kChunk == 0 &&
         Aligned(output.data) && Aligned(e.residual.data);
}

}  // namespace

Status ImplicitGemm(const Queue& queue, Method method, const Window& window, const Operand& x,
                    const MatrixLayout& layout, const void* packed, const Output& output,
                    const RowEncoding* encodings) {
  const auto* const weights = static_cast<const uint8_t*>(packed);
  const Gemm gemm{Image(window),
                  static_cast<const uint8_t*>(x.data),
                  x.zero_point,
                  encodings,
                  weights,
                  reinterpret_cast<const Quad<int32_t>*>(weights + layout.weight_bytes()),
                  static_cast<uint32_t>(OutputPixels(window)),
                  static_cast<uint32_t>(layout.steps),
                  static_cast<uint32_t>(layout.groups * layout.outputs),
                  static_cast<uint32_t>(layout.columns),
                  static_cast<uint32_t>(layout.outputs),
                  Divisor(window.channels / layout.groups),
                  Divisor(window.x.kernel),
                  Divisor(),
                  Divisor(layout.groups),
                  output,
                  !encodings && IsLinear(output, layout)};
  DeviceTraits device;
  OCTET_TRY(OctetCudaTraits(&device));
  if (method == Method::kFastest) {
    method = FastestMethod(device, gemm.pixels, layout.groups, layout.columns, layout.steps);
  }
  return LaunchTiles(queue, TileOf(device, method), layout, gemm);
}

}  // namespace octet::cuda
