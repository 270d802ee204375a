// Adding a gradient to a total. No total changes while `fault` holds something that the user has not been told of.

template <class T, int N>
__global__ void add_dense(const T* gradient, i64 count, i64 adds, const i64* fault, T* total) {
  if (thread_index() >= count / N || *fault) return;
  Index at = thread_index() * N;
  Pack<Wide<T>, N> sum = load_wide<N>(gradient + at);
  if (adds) sum += load_wide<N>(total + at);
  store(total + at, converted<T>(sum));
}

// The rest add a compact gradient to a row_sparse total. The rows of both may be padded.

// With null `first`, those are the first `first_count` rows.
__global__ void join_rows(const i64* first, i64 first_count, const i64* second, i64 second_count, i64* out) {
  i64 at = thread_number();
  if (at < first_count) out[at] = first ? first[at] : at;
  else if (at < first_count + second_count) out[at] = second[at - first_count];
}

template <class T, int N>
__global__ void add_at_rows(const T* total, const i64* total_rows, i64 total_count, const T* gradient,
                            const i64* gradient_rows, i64 gradient_count, const i64* rows, i64 count, i64 width,
                            const i64* fault, i64* out_rows, T* out) {
  if (thread_index() >= count * width / N || *fault) return;
  Index at = thread_index() * N, place = at / Index(width), column = at - place * Index(width);
  Pack<Wide<T>, N> sum = {};
  if (!is_padding(rows, place)) {
    i64 old = place_of(rows[place], total_rows, total_count), own = place_of(rows[place], gradient_rows, gradient_count);
    if (old >= 0) sum = load_wide<N>(total + old * width + column);
    if (own >= 0) sum += load_wide<N>(gradient + own * width + column);
  }
  if (!column) out_rows[place] = rows[place];
  store(out + at, converted<T>(sum));
}
