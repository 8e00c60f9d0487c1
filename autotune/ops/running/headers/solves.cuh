// What the kernels of the solves and determinants share (docs/solve-kernels.md).
//
// Every solve is posed as Mx = b, for the vectors b that belong to each matrix M. The host turns a solve
// from the right, an adjoint or a conjugated view into strides and flags, so nothing is copied first.
#pragma once
#include "fused.cuh"

// Where a matrix's vectors lie. A matrix that is broadcast over a batch meets `nrhs` of them in each repeat.
struct VectorStrides { i64 matrix, repeat, vector, row; };

enum Diagonal : int { kSkipped, kOnes, kDivides };  // of one substitution
enum Swaps : int { kNoSwaps, kSwapsFirst, kSwapsLast };

struct SolveCall : Call {  // packed by solve_launches.py. `batch` counts the matrices, and `result` is their LU
  VectorStrides in_rhs, in_solution;
  i64 nrhs, vectors;  // for each matrix: in one repeat, and in all
  int matrices_a_block, vectors_a_block, parts;  // so many blocks share the vectors of the same matrices
  Diagonal forward, backward;  // with the lower triangle of M, and then with the upper
  Swaps swaps;
  int is_transposed;  // M is the transpose of the LU that this launch has made
  int is_mirrored;  // the upper triangle of M is the adjoint of the lower
  int conjugates_rhs, conjugates_solution;
  int is_dense;  // each solution follows the one before
  int by_modulus;  // as cuBLAS picks complex pivots. LAPACK takes |re| + |im|
  int* pivots;
  const T* rhs;
  T* solution;
  T* determinant;  // or its sign, if there is a logarithm
  Real* logarithm;

  __device__ i64 start_of(const VectorStrides& strides, i64 matrix, i64 vector) const {
    const i64 repeat = vectors == nrhs ? 0 : vectors >> 32 ? vector / nrhs : i64(unsigned(vector) / unsigned(nrhs));
    return matrix * strides.matrix + repeat * strides.repeat + (vector - repeat * nrhs) * strides.vector;
  }
  __device__ bool reads(int row, int column) const {
    return row == column || (row > column ? forward : is_mirrored ? kSkipped : backward) != kSkipped;
  }
  // A program may pass any numbers as pivots, and none must lead outside the matrix.
  __device__ int row_named_by(int pivot) const { return min(unsigned(pivot - 1), unsigned(n - 1)); }
};

__device__ inline T conjugate_if(bool holds, T value) { return holds ? conjugate(value) : value; }

// From global to shared memory. It needs no register, so all of a thread's copies are in flight at once.
template <typename V>
__device__ void start_copy(V* to, const V* from) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from), "n"(sizeof(V)) : "memory");
#else
  *to = *from;
#endif
}

// The whole block calls it.
__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// Divides by multiplying. The reciprocal of a subnormal number would overflow, so that is lifted first.
struct Divisor {
  Real lift;
  T over;

  Divisor() = default;
  __device__ explicit Divisor(T value)
      : lift(magnitude(value) < Real(sizeof(Real) == 4 ? 0x1p-120 : 0x1p-1016) ? Real(0x1p64) : Real(1)),
        over(reciprocal(times_real(value, lift))) {}
  __device__ T divide(T value) const { return times_real(value, lift) * over; }
};
