// What the kernels of QR, least squares, SVD and eigh share: their argument (docs/kernels.md).
// Sizes come with the argument, so that one build serves many shapes.
#pragma once
#include "reflection.cuh"

constexpr Real kEpsilon = kIsSingle ? 0x1p-23 : 0x1p-52;

struct Strided {
  const T* data;
  i64 batch_stride, row_stride, column_stride, is_conjugated;

  __device__ Strided matrix(i64 index) const {
    return {data + index * batch_stride, 0, row_stride, column_stride, is_conjugated};
  }
  __device__ Strided adjoint() const { return {data, batch_stride, column_stride, row_stride, !is_conjugated}; }
  __device__ T operator()(i64 row, i64 column) const {
    const T value = data[row * row_stride + column * column_stride];
    return is_conjugated ? conjugate(value) : value;
  }
};

struct Call {  // packed by orthogonal.py, from a Launch of launches.py
  void* outputs[3];  // in the order of the op's results. Matrices are column-major
  char* workspace;
  int* flag;  // in the host's memory. It is null in a captured graph
  Strided a, b;  // b has the right-hand sides
  i64 batch, workspace_bytes;  // the latter for each block
  int rows, columns;  // of the matrix that is factored
  int of_adjoint;  // whether that is the adjoint of a
  int count;  // the right-hand sides, or the columns of Q, U or V that are wanted
  int lanes, rotating_lanes;  // the threads that share a column, and those that share a pair of columns
  int parts;  // the blocks that share a matrix. Each factors it, and gives its part of the results
  int rotating_pitch;  // between the columns that are rotated, in elements
  int regions[6];  // in bytes: where each lies in shared memory or, counted down from -1, in the workspace

  __device__ Strided factored(i64 index) const { return of_adjoint ? a.matrix(index).adjoint() : a.matrix(index); }
  // The host then gives the whole call to stock.
  __device__ void leave_to_stock() const { if (flag) *flag = 1; }
  template <typename V>
  __device__ V* output(int index) const { return static_cast<V*>(outputs[index]); }
};
