// Small dense products, which unlike cuBLAS's can be part of a CUDA graph.

constexpr int SIDE = 32, HALF = SIDE / 2;  // a block's tile of the result. A thread has two of its rows and two columns

// Reads a tile of a (length, depth) matrix so that neighbouring threads read neighbours, however it is stored.
template <class T>
__device__ void load_tile(Wide<T> (*tile)[SIDE + 1], const T* matrix, i64 length, i64 depth, bool is_depth_last,
                          i64 first, i64 first_term, int terms) {
  for (int at = threadIdx.x; at < SIDE * SIDE; at += BLOCK) {
    int place = is_depth_last ? at / SIDE : at % SIDE, term = is_depth_last ? at % SIDE : at / SIDE;
    if (term >= terms) continue;
    i64 i = first + place, k = first_term + term;
    tile[term][place] = i < length ? Wide<T>(matrix[is_depth_last ? i * depth + k : k * length + i]) : 0;
  }
}

// `count` products of (height, depth) and (depth, width). The depth is cut into parts of `stretch` terms, and `out`
// is (parts, count, height, width).
template <class T, class Out>
__global__ void small_product(const T* a, const T* b, Out* out, i64 count, i64 height, i64 width, i64 depth, i64 stretch,
                              i64 transpose_a, i64 transpose_b, i64 add) {
  __shared__ Wide<T> left[SIDE][SIDE + 1], right[SIDE][SIDE + 1];
  unsigned across = (width + SIDE - 1) / SIDE, down = (height + SIDE - 1) / SIDE, result = blockIdx.x / across / down;
  i64 top = blockIdx.x / across % down * SIDE, side = blockIdx.x % across * SIDE, product = result % unsigned(count);
  i64 begin = result / unsigned(count) * stretch, end = lesser(begin + stretch, depth);
  int row = threadIdx.x / HALF, column = threadIdx.x % HALF;
  Wide<T> sums[2][2] = {};
  for (; begin < end; begin += SIDE) {
    int terms = lesser(end - begin, SIDE);
    load_tile(left, a + product * height * depth, height, depth, !transpose_a, top, begin, terms);
    load_tile(right, b + product * width * depth, width, depth, transpose_b, side, begin, terms);
    __syncthreads();
    if (top + row < height && side + column < width) {
#pragma unroll 8
      for (int k = 0; k < terms; ++k) {
        for (int i = 0; i < 2; ++i) {
          for (int j = 0; j < 2; ++j) sums[i][j] += left[k][row + i * HALF] * right[k][column + j * HALF];
        }
      }
    }
    __syncthreads();  // the next round writes the tiles again
  }
  for (int i = 0; i < 2; ++i) {
    for (int j = 0; j < 2; ++j) {
      i64 y = top + row + i * HALF, x = side + column + j * HALF;
      if (y < height && x < width) deliver(out + (result * height + y) * width + x, sums[i][j], add);
    }
  }
}
