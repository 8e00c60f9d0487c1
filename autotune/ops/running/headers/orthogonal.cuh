// What the kernels of QR, least squares, SVD and eigh share: their argument, and scaling (docs/spectral-kernels.md).
// Sizes come with the argument, so that one build serves many shapes.
#pragma once
#include "scalars.cuh"

using T = SCALAR;
using Real = decltype(real_part(T()));
constexpr bool kIsSingle = sizeof(Real) == 4;
constexpr Real kEpsilon = kIsSingle ? 0x1p-23 : 0x1p-52;
constexpr unsigned kWholeWarp = ~0u;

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
  template <typename V>
  __device__ V* output(int index) const { return static_cast<V*>(outputs[index]); }
};

extern __shared__ __align__(16) char shared_memory[];

// A power of two near a number, so that scaling by it rounds nothing. It and its reciprocal are normal.
struct Unit {
  Real size, reciprocal;

  __device__ explicit Unit(float near) {
    const int exponent = min(max(int(__float_as_uint(near) >> 23 & 0xff), 1), 253);
    size = __int_as_float(exponent << 23), reciprocal = __int_as_float((254 - exponent) << 23);
  }
  __device__ explicit Unit(double near) {
    const int exponent = min(max(__double2hiint(near) >> 20 & 0x7ff, 1), 2045);
    size = __hiloint2double(exponent << 20, 0), reciprocal = __hiloint2double((2046 - exponent) << 20, 0);
  }
};

// A Householder reflection I - tau v vᴴ, with LAPACK's signs. Its adjoint turns a column into beta and zeros.
struct Reflection {
  T tau = T(0), to_vector = T(0);  // the column's scaled entries times `to_vector` are those of v
  Real beta;  // scaled

  // `alpha` is the scaled entry on the diagonal, and `squares` sums it with those below.
  __device__ Reflection(T alpha, Real squares, bool is_zero_below) : beta(real_part(alpha)) {
    if (is_zero_below && imaginary_part(alpha) == 0) return;
    // The scaling keeps all this in range, so a step of Newton's method does for a square root and a division.
    const Real rough = rsqrt(squares), root = squares * rough;
    const Real norm = fma(fma(-root, root, squares), rough / 2, root), over_norm = fma(fma(-norm, rough, Real(1)), rough, rough);
    beta = -copysign(norm, beta);
    const T gap = alpha - T(beta);
    tau = times_real(gap, copysign(over_norm, -beta)), to_vector = reciprocal(gap);
  }
};
