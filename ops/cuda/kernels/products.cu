// Rounding the operands of a product. The product itself is cuBLAS's.

// To the nearest bfloat16, and a tie to the even one.
template <int N>
__global__ void to_bfloat16(const float* values, unsigned short* out, i64 packs) {
  Index at = thread_index();
  if (at >= packs) return;
  Pack<float, N> given = load<N>(values + at * N);
  Pack<unsigned short, N> rounded;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    unsigned bits = __float_as_uint(given[i]);
    rounded[i] = given[i] != given[i] ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  store(out + at * N, rounded);
}
