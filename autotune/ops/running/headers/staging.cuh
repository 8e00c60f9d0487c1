// The one argument of the jobs that stage a library's input or repair its answer, and their teams of threads.
#pragma once
#include "scalars.cuh"

__device__ i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

template <typename T>
struct Staging {  // packed by jobs.py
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

// The threads that share one matrix. The lanes of a warp go down a column, and the warps across the columns.
struct Thread {
  static constexpr int lanes = 1;
  const int rank = 0, size = 1;
  const i64 matrix = thread_index();
  __device__ void sync() const {}
  __device__ bool all(bool holds) const { return holds; }
};
struct Warp {
  static constexpr int lanes = 32;
  const int rank = threadIdx.x % 32, size = 32;
  const i64 matrix = thread_index() / 32;
  __device__ void sync() const { __syncwarp(); }
  __device__ bool all(bool holds) const { return sync(), __all_sync(~0u, holds); }
};
struct Block {
  static constexpr int lanes = 32;
  const int rank = threadIdx.x, size = blockDim.x;
  const i64 matrix = blockIdx.x;
  __device__ void sync() const { __syncthreads(); }
  __device__ bool all(bool holds) const { return __syncthreads_and(holds); }
};
