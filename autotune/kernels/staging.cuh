// The one argument of the jobs in staging.cu.
#pragma once
#include "scalars.cuh"

template <typename T>
__device__ T not_a_number() { return T(__int_as_float(0x7fc00000)) * T(1); }  // the product spreads it to both parts

__device__ i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

template <typename T>
struct Staging {  // packed by staging.py
  const T* input;
  i64 batch_stride, row_stride, column_stride;
  i64 n, batch;
  T* lu;  // batch matrices, and when inverting a spare one
  T* result;  // null where only a factor is wanted
  int* pivots;
  void** pointers;  // batch each: into lu, into result, into pivots
  int* info;
  i64 with_identity;
  i64 as_cusolver, of_transpose;  // how stock factors these matrices (stock.py)

  __device__ T at(i64 matrix, i64 row, i64 column) const {
    return input[matrix * batch_stride + row * row_stride + column * column_stride];
  }
};
