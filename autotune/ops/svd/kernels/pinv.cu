// The pseudo-inverse V Σ⁺ Uᴴ from a reduced SVD. A thread has one entry.
#include "common.cuh"

struct PinvArgs { FIELDS(PinvArgs) };

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const PinvArgs args) {
  const int m = args.m, n = args.n, count = min(m, n), index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= args.batch * m * n) return;
  const int matrix = index / (m * n), row = index / m % n, column = index % m;
  const T *left = args.left + matrix * m * count + column, *right = args.right + matrix * n * count + row;
  const Real* values = args.values + matrix * count;
  const double by_default = (kIsSingle ? 0x1p-23 : 0x1p-52) * max(m, n);
  const double absolute = args.atol ? *args.atol : 0, relative = (args.rtol ? *args.rtol : by_default) * values[0];
  T sum = T(0);
#pragma unroll 4
  for (int k = 0; k < count; ++k) {
    const Real reciprocal = values[k] > absolute && values[k] > relative ? 1 / values[k] : 0;
    sum = fma(times_real(right[k * n], reciprocal), conjugate(left[k * m]), sum);
  }
  args.result[index] = sum;
}
