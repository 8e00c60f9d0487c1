// What the one-launch kernels share: their argument, and stock's ways with NaN (docs/kernels.md).
// builds.py defines SCALAR, OP and the sizes, and makes a build for each combination.
#pragma once
#include "scalars.cuh"

using T = SCALAR;
enum Op { kInv, kCholesky, kCholeskyInverse };
constexpr unsigned kWholeWarp = ~0u;

struct Call {  // packed by fused.py
  const T* input;
  T* result;  // column-major
  int* info;  // null for kCholeskyInverse
  i64 batch_stride, row_stride, column_stride, batch;
  int n, upper;
  int as_cusolver;  // whether stock gives this problem to cuSOLVER, which treats NaN in a way of its own

  // The kernels know only lower factors. An upper one is the lower one of the transpose.
  __device__ void transpose_if_upper() { if (upper) exchange(row_stride, column_stride); }
  // Mirrors the input in its other diagonal. A lower triangle stays one, and the strides turn negative.
  __device__ void reflect() {
    input += (n - 1) * (row_stride + column_stride);
    exchange(row_stride, column_stride);
    row_stride = -row_stride, column_stride = -column_stride;
  }
  __device__ bool is_row_major() const { return (column_stride < row_stride) != (OP == kCholeskyInverse && row_stride < 0); }

  __device__ T as_read(T value) const {
    return OP == kInv && as_cusolver && isnan(magnitude(value)) ? T(0) : value;
  }
  template <typename R>
  __device__ bool stops_cholesky(R pivot) const { return pivot <= 0 || (as_cusolver && !upper && isnan(pivot)); }
};

// Every build has one of these, named autotune_block, from which the host learns how to launch it.
struct BlockShape { int threads, matrices, shared_bytes; };

extern __shared__ __align__(16) char shared_memory[];

constexpr int divided_up(int count, int size) { return (count + size - 1) / size; }
constexpr int larger(int one, int other) { return one > other ? one : other; }
