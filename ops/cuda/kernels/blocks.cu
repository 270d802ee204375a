// Splitting and joining arrays along one axis.

// Copies `width` neighbouring elements of each row. Rows start at an offset, and are a stride apart.
template <class T, int N>
__global__ void copy_block(const T* source, i64 source_offset, i64 source_stride, T* out, i64 offset, i64 stride,
                           i64 height, i64 width) {
  PackPlace<N> place(width);
  if (place.row >= height) return;
  store(out + offset + place.row * stride + place.column,
        load<N>(source + source_offset + place.row * source_stride + place.column));
}
