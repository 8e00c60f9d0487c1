// Scaling by a power of two, and the Householder reflection of a column that has been scaled so.
#pragma once
#include "kernel.cuh"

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
