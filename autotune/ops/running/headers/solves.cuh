// What the kernels of the solves and determinants share (docs/kernels.md).
//
// Every solve is posed as Mx = b, for the vectors b that belong to each matrix M. The host turns a solve
// from the right, an adjoint or a conjugated view into strides and flags, so nothing is copied first.
#pragma once
#include "copies.cuh"
#include "divisor.cuh"
#include "fused.cuh"
#include "vectors.cuh"

enum Diagonal : int { kSkipped, kOnes, kDivides };  // of one substitution
enum Swaps : int { kNoSwaps, kSwapsFirst, kSwapsLast };

// For counts whose product is under 2^31, or a size that is larger than the count.
__device__ inline unsigned quotient_by(unsigned count, unsigned over_size) { return __umulhi(2 * count, over_size); }

struct SolveCall : Call {  // packed by solve_calls.py. `batch` counts the matrices, and `result` is their LU
  VectorStrides in_rhs, in_solution;
  i64 nrhs, vectors;  // for each matrix: in one repeat, and in all
  int matrices_a_block, vectors_a_block, parts;  // so many blocks share the vectors of the same matrices
  Diagonal forward, backward;  // with the lower triangle of M, and then with the upper
  Swaps swaps;
  int is_transposed;  // M is the transpose of the LU that this launch has made
  int is_mirrored;  // the upper triangle of M is the adjoint of the lower
  int conjugates_rhs, conjugates_solution;
  int is_dense;  // each solution follows the one before
  unsigned over_vectors, over_parts;  // 2^31 over each, rounded up
  int by_modulus;  // as cuBLAS picks complex pivots. LAPACK takes |re| + |im|
  int* pivots;
  const T* rhs;
  T* solution;
  T* determinant;  // or its sign, if there is a logarithm
  Real* logarithm;

  __device__ i64 start_of(const VectorStrides& strides, i64 matrix, i64 vector) const {
    return strides.start_of(matrix, vector, nrhs, vectors);
  }
  // A block's place, if blocks share out matrices and then their vectors.
  __device__ unsigned set_of_matrices() const { return quotient_by(blockIdx.x, over_parts); }
  __device__ unsigned part() const { return blockIdx.x - set_of_matrices() * parts; }
  // A program may pass any numbers as pivots, and none must lead outside the matrix.
  __device__ int row_named_by(int pivot) const { return min(unsigned(pivot - 1), unsigned(n - 1)); }
};

// Starts to copy those entries of an n × n matrix for which reads(row - column) holds, into columns that lie kPitch apart.
// So many threads share the work, in runs of kLanes that go along whichever way the entries are nearer.
template <int kPitch, int kLanes, typename Reads>
__device__ __forceinline__ void start_loading(T* to, const T* from, int n, i64 row_stride, i64 column_stride, int rank, int threads, Reads reads) {
  constexpr int kLinesAtOnce = SIZE <= 2 * kLanes ? 4 : 2;
  const bool by_rows = column_stride < row_stride;
  const i64 near = min(row_stride, column_stride), far = max(row_stride, column_stride);
  const int lines = threads / kLanes, lane = rank % kLanes, to_near = by_rows ? kPitch : 1, to_far = by_rows ? 1 : kPitch;
  int across = rank / kLanes;
  from += across * far + lane * near, to += across * to_far + lane * to_near;
#pragma unroll(kLinesAtOnce)
  for (; across < n; across += lines, from += lines * far, to += lines * to_far)
#pragma unroll
    for (int ahead = 0; ahead < SIZE; ahead += kLanes) {
      const int along = ahead + lane;
      start_copy(to + ahead * to_near, from + ahead * near, along < n && reads(by_rows ? across - along : along - across));
    }
}
