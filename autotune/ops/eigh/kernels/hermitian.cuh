// A Hermitian matrix, of which only the lower triangle is read. The upper one is the lower one of the adjoint.
#pragma once
#include "rotations.cuh"

struct Hermitian {
  Strided lower;

  __device__ T operator()(int row, int column) const {
    const T value = lower(max(row, column), min(row, column));
    return row == column ? T(real_part(value)) : row > column ? value : conjugate(value);
  }
};

// How large an entry of the diagonal may grow in the rotations, from its row's largest entry and the matrix's.
// In a graded matrix that is indefinite, large rows can spill into a small one, and drown what it determines.
__device__ inline Real growth_limit(T diagonal, Real in_row, Real largest) {
  return 32 * in_row < largest ? 48 * fmax(magnitude(diagonal), in_row / largest * in_row) : Extent::infinity();
}

// Two large rows with next to nothing on the diagonal make a saddle point. Its small eigenvalues cancel in the rotations,
// and stock's reduction to tridiagonal form may keep them.
__device__ inline bool is_slight(Real value, Real beside, int n) { return SLIGHT_FOR_EACH_ROW * n * fabs(value) < beside; }
__device__ inline bool lacks_diagonal(Real diagonal, Real in_row, Real largest, int n) {
  return 32 * in_row >= largest && is_slight(diagonal, in_row, n);
}
