// The inverse of a matrix that fits in one thread's registers.
#include "thread.cuh"

__device__ __forceinline__ int compute(const Call& call, T (&a)[N][N], T* out) {
  int info = 0, row_at[N];
#pragma unroll
  for (int i = 0; i < N; ++i) row_at[i] = i;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    int best = k;
    auto largest = magnitude(a[k][k]);
    if (call.as_cusolver && isnan(largest)) largest = 0;
#pragma unroll
    for (int i = k + 1; i < N; ++i)
      if (magnitude(a[i][k]) > largest) best = i, largest = magnitude(a[i][k]);
    if (!info && largest == 0) info = k + 1;
    // Every row is offered the swap, since a register has no address.
#pragma unroll
    for (int i = k + 1; i < N; ++i) {
      const auto offer = [&](auto& one, auto& other) {
        const auto was_one = one, was_other = other;
        one = i == best ? was_other : was_one, other = i == best ? was_one : was_other;
      };
      offer(row_at[k], row_at[i]);
#pragma unroll
      for (int j = 0; j < N; ++j) offer(a[k][j], a[i][j]);
    }
    a[k][k] = reciprocal(a[k][k]);
#pragma unroll
    for (int i = k + 1; i < N; ++i) {
      a[i][k] = a[i][k] * a[k][k];
#pragma unroll
      for (int j = k + 1; j < N; ++j) a[i][j] = less_product(a[i][j], a[i][k], a[k][j]);
    }
  }
#pragma unroll
  for (int j = 0; j < N; ++j) {
    T x[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x[i] = T(i == j);
#pragma unroll
      for (int k = j; k < i; ++k) x[i] = less_product(x[i], a[i][k], x[k]);
    }
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
#pragma unroll
      for (int k = N - 1; k > i; --k) x[i] = less_product(x[i], a[i][k], x[k]);
      out[row_at[j] * N + i] = x[i] = x[i] * a[i][i];
    }
  }
  return info;
}
