// Hiding the negatives that are a row's own positives. Each row has `count` of those.

template <class T>
__global__ void hide_own(const T* scores, const i64* own, const i64* drawn, T* out, i64 size, i64 width, i64 count,
                         double low) {
  i64 at = thread_number();
  if (at >= size) return;
  i64 row = at / width, id = drawn[at - row * width];
  bool is_own = false;
  for (i64 positive = row * count; positive < (row + 1) * count; ++positive) is_own |= own[positive] == id;
  out[at] = is_own ? T(low) : scores[at];
}
