// The Cholesky factor and inverse of a matrix that fits in one thread's registers.
#include "thread.cuh"

__device__ int place(const Call& call, int row, int column) {
  return call.upper ? row * N + column : column * N + row;
}

__device__ int cholesky(const Call& call, T (&a)[N][N], T* out) {
  int info = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const auto pivot = real_part(a[k][k]), root = sqrt(pivot), scale = 1 / root;
    if (!info && call.stops_cholesky(pivot)) info = k + 1;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      out[place(call, i, k)] = a[i][k] = i < k ? T(0) : i == k ? T(root) : times_real(a[i][k], scale);
#pragma unroll
      for (int j = k + 1; j <= i; ++j) a[i][j] = less_product(a[i][j], a[i][k], conjugate(a[j][k]));
    }
  }
  return info;
}

__device__ int cholesky_inverse(const Call& call, T (&a)[N][N], T* out) {
#pragma unroll
  for (int i = 0; i < N; ++i) a[i][i] = reciprocal(a[i][i]);
  // The factor's inverse W takes its place. It solves WL = I, since LW = I loses accuracy in the product.
#pragma unroll
  for (int j = N - 2; j >= 0; --j)
#pragma unroll
    for (int i = N - 1; i > j; --i) {
      T sum = T(0);
#pragma unroll
      for (int k = i; k > j; --k) sum = less_product(sum, a[i][k], a[k][j]);
      a[i][j] = sum * a[j][j];
    }
#pragma unroll
  for (int j = 0; j < N; ++j)
#pragma unroll
    for (int i = j; i < N; ++i) {
      T sum = T(0);
#pragma unroll
      for (int k = i; k < N; ++k) sum = less_product(sum, -conjugate(a[k][i]), a[k][j]);
      out[place(call, j, i)] = conjugate(sum);
      out[place(call, i, j)] = sum;
    }
  return 0;
}

__device__ __forceinline__ int compute(const Call& call, T (&a)[N][N], T* out) {
  if constexpr (OP == kCholesky) return cholesky(call, a, out);
  else return cholesky_inverse(call, a, out);
}
