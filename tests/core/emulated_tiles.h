// AMX's instructions as Intel's manual defines them, with a trap for each fault that it lists.
// amx/tiles.h includes this inside its namespace.
#ifndef TESTS_CORE_EMULATED_TILES_H_
#define TESTS_CORE_EMULATED_TILES_H_

thread_local struct {
  int bytes(int tile) const { return Load<uint16_t>(shapes + 16 + 2 * tile); }
  int rows(int tile) const { return shapes[48 + tile]; }

  uint8_t shapes[64];
  uint8_t data[8][16][64];
} tiles;

inline void Require(bool holds) {
  if (!holds) __builtin_trap();
}

inline void LoadShapes(const void* from) {
  memcpy(tiles.shapes, from, sizeof tiles.shapes);
  memset(tiles.data, 0, sizeof tiles.data);
  Require(tiles.shapes[0] == 1);
  for (int t = 0; t < 8; ++t) {
    Require(tiles.rows(t) <= 16 && tiles.bytes(t) <= 64 && !tiles.rows(t) == !tiles.bytes(t));
  }
}

inline void StoreShapes(void* to) { memcpy(to, tiles.shapes, sizeof tiles.shapes); }

template <int kTile>
void LoadTile(const void* from, int64_t stride) {
  Require(tiles.rows(kTile));
  for (int r = 0; r < tiles.rows(kTile); ++r) {
    memcpy(tiles.data[kTile][r], static_cast<const char*>(from) + r * stride, tiles.bytes(kTile));
  }
}

template <int kTile>
void StreamTile(const void* from, int64_t stride) {
  LoadTile<kTile>(from, stride);
}

template <int kTile>
void ZeroTile() {
  Require(tiles.rows(kTile));
  memset(tiles.data[kTile], 0, sizeof tiles.data[kTile]);
}

template <int kTile>
void StoreTile(void* to, int64_t stride) {
  Require(tiles.rows(kTile));
  for (int r = 0; r < tiles.rows(kTile); ++r) {
    memcpy(static_cast<char*>(to) + r * stride, tiles.data[kTile][r], tiles.bytes(kTile));
  }
}

template <int kSums, int kUnsigned, int kSigned>
void DotTiles() {
  Require(tiles.rows(kSums) == tiles.rows(kUnsigned) &&
          tiles.bytes(kSums) == tiles.bytes(kSigned) &&
          tiles.bytes(kUnsigned) == 4 * tiles.rows(kSigned));
  for (int r = 0; r < tiles.rows(kSums); ++r) {
    for (int at = 0; at < tiles.bytes(kSums); at += 4) {
      uint32_t sum = Load<uint32_t>(&tiles.data[kSums][r][at]);
      for (int k = 0; k < tiles.bytes(kUnsigned); ++k) {
        const int8_t weight = tiles.data[kSigned][k / 4][at + k % 4];
        sum += tiles.data[kUnsigned][r][k] * weight;
      }
      Store(&tiles.data[kSums][r][at], sum);
    }
  }
}

#endif  // TESTS_CORE_EMULATED_TILES_H_
