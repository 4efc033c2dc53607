#pragma once

#include "simd.h"

namespace handrot::HANDROT_ISA {

template <class T>
HANDROT_INLINE void transpose_tile(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                                   int rows, int columns) {
  constexpr int L = kLanes<T>;
  Vec<T> tile[L];
  HANDROT_UNROLL
  for (int i = 0; i < L; ++i) {
    const T* row = from + (i < rows ? i : 0) * from_stride;
    tile[i] = columns == L ? load(row) : load_first(row, columns);
  }
  transpose(tile);
  HANDROT_UNROLL
  for (int i = 0; i < L; ++i) {
    if (i >= columns) break;
    rows == L ? store(to + i * to_stride, tile[i]) : store_first(to + i * to_stride, tile[i], rows);
  }
}

struct DoNothing {
  void operator()() const {}
};

// to[column * to_stride + row] = from[row * from_stride + column]
// Calls `on_tile` before each square tile.
template <class T, class OnTile = DoNothing>
static void transpose_matrix(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                             int64_t rows, int64_t columns, OnTile on_tile = {}) {
  constexpr int64_t L = kLanes<T>;
  const int tile_rows = lesser(rows, L), tile_columns = lesser(columns, L);
  // One odd row or column, as 7x7 maps have, is not worth a tile.
  const int64_t tiled_rows = rows - (rows > L && rows % L == 1),
                tiled_columns = columns - (columns > L && columns % L == 1);
  for (int64_t i = 0; i < tiled_rows; i += L) {
    for (int64_t j = 0; j < tiled_columns; j += L) {
      on_tile();
      // The last tile overlaps its neighbour rather than hang over the edge.
      const int64_t row = lesser(i, rows - tile_rows), column = lesser(j, columns - tile_columns);
      const T* source = from + row * from_stride + column;
      T* target = to + column * to_stride + row;
      if (tile_rows == L && tile_columns == L) {
        transpose_tile(source, from_stride, target, to_stride, L, L);
      } else {
        transpose_tile(source, from_stride, target, to_stride, tile_rows, tile_columns);
      }
    }
  }
  if (tiled_rows < rows) {
    for (int64_t j = 0; j < columns; ++j)
      to[j * to_stride + tiled_rows] = from[tiled_rows * from_stride + j];
  }
  if (tiled_columns < columns) {
    for (int64_t i = 0; i < rows; ++i)
      to[tiled_columns * to_stride + i] = from[i * from_stride + tiled_columns];
  }
}

}  // namespace handrot::HANDROT_ISA
