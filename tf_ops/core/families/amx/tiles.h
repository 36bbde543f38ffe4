// AMX's eight tile registers. 0 to 3 hold sums, 4 and 5 inputs, and 6 and 7 weights.
#ifndef TF_OPS_CORE_FAMILIES_AMX_TILES_H_
#define TF_OPS_CORE_FAMILIES_AMX_TILES_H_

#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

constexpr int kTileRows = 16, kTileBytes = 64;
constexpr int kInputs = 4, kWeights = 6;

#ifdef OCTET_SIMDE
#include "tests/core/emulated_tiles.h"
#else
// GCC 12's intrinsics do not tell the compiler which memory they touch.
OCTET_INLINE void LoadShapes(const void* from) {
  asm volatile("ldtilecfg (%0)" : : "r"(from) : "memory");
}

OCTET_INLINE void StoreShapes(void* to) { asm volatile("sttilecfg (%0)" : : "r"(to) : "memory"); }

template <int kTile>
OCTET_INLINE void LoadTile(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

// For data that will not be read again soon.
template <int kTile>
OCTET_INLINE void StreamTile(const void* from, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
OCTET_INLINE void ZeroTile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
OCTET_INLINE void StoreTile(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

template <int kSums, int kUnsigned, int kSigned>
OCTET_INLINE void DotTiles() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kUnsigned), "i"(kSigned));
}
#endif

// Shapes the tiles for `rows` rows of `steps` words. That takes as long as ten products, so shapes
// that are right stay. They are read back, since other libraries use this thread's tiles too.
inline void ShapeTiles(int rows, int steps) {
  struct alignas(64) Shapes {
    uint8_t palette, first_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
  } wanted = {}, current;
  wanted.palette = 1;
  for (int tile = 0; tile < 8; ++tile) {
    wanted.bytes[tile] = tile >= kInputs && tile < kWeights ? 4 * steps : kTileBytes;
    wanted.rows[tile] = tile < kWeights ? rows : steps;
  }
  StoreShapes(&current);
  if (memcmp(&wanted, &current, sizeof wanted)) LoadShapes(&wanted);
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_AMX_TILES_H_
