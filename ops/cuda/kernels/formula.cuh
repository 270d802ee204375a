// What generated formulas need. formulas.py prints each as a struct, which goes between this file and the kernel's.

// A formula's constants are an argument, so that changing one compiles nothing.
template <class F, class T>
struct Constants {
  Wide<T> values[F::CONSTANTS];
};

// Reflects a negative argument, raises a small one, and sums the asymptotic series.
template <class W>
__device__ W digamma(W argument) {
  constexpr double PI = 3.14159265358979323846;
  double x = argument, result = 0;
  if (x == 0) return W(-1 / x);
  if (x < 0) {
    double fraction = x - floor(x);
    result = fraction == 0 ? infinity() - infinity() : -PI / tan(PI * fraction);
    x = 1 - x;
  }
  for (; x < 10; x += 1) result -= 1 / x;
  double s = 1 / (x * x);
  double series = 1 / 12. - s * (1 / 120. - s * (1 / 252. - s * (1 / 240. - s * (1 / 132. - s * 691 / 32760.))));
  return W(result + log(x) - 0.5 / x - s * series);
}
