// Splitting and joining arrays along one axis.

// Copies `width` neighbouring elements of each row. Rows start at an offset, and are a stride apart.
template <class T>
__global__ void copy_block(const T* source, i64 source_offset, i64 source_stride, T* out, i64 offset, i64 stride,
                           i64 height, i64 width) {
  i64 row = thread_number() / width, column = thread_number() % width;
  if (row < height) out[offset + row * stride + column] = source[source_offset + row * source_stride + column];
}
