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
