// What the one-launch kernels share: their argument, and stock's ways with NaN (docs/kernels.md).
// builds.py defines SCALAR, OP and the sizes, and makes a build for each combination.
#pragma once
#include "kernel.cuh"

enum Op { kInv, kCholesky, kCholeskyInverse, kLu, kSolve, kSubstitution };

struct Call {  // packed by fused.py
  const T* input;
  T* result;  // column-major
  int* info;  // null if the op has none
  i64 batch_stride, row_stride, column_stride, batch;
  int n, upper;
  int as_cusolver;  // whether stock gives this problem to cuSOLVER, which treats NaN in a way of its own
  int is_conjugated;  // whether the input is a conjugated view. Only kLu and kSolve are given one
  static constexpr bool by_modulus = false;  // see SolveCall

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
    if ((OP == kLu || OP == kSolve) && is_conjugated) value = conjugate(value);
    return (OP == kInv || OP == kLu) && as_cusolver && isnan(magnitude(value)) ? T(0) : value;
  }
  template <typename R>
  __device__ bool stops_cholesky(R pivot) const { return pivot <= 0 || (as_cusolver && !upper && isnan(pivot)); }
};

// A build whose blocks are all alike has one of these, named autotune_block, and the host launches it so.
struct BlockShape { int threads, matrices, shared_bytes; };
