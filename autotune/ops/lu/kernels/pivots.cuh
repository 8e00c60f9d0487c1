// How a pivot is judged and divided by.
#pragma once
#include "divisor.cuh"

template <typename AnyCall>
__device__ Real pivot_size(const AnyCall& call, T value) {
  const Real size = magnitude(value);
  if constexpr (sizeof(T) == sizeof(Real)) return size;
  else return call.by_modulus && !isnan(size) ? hypot(real_part(value), imaginary_part(value)) : size;
}

// A claim to be the pivot starts with these. They have the order of the sizes, and NaN's are the largest.
__device__ inline unsigned leading_bits(float size) { return __float_as_uint(size) << 1; }
__device__ inline unsigned leading_bits(double size) { return unsigned(__double2hiint(size)) << 1; }
__device__ inline bool is_usual(unsigned claim) {
  constexpr unsigned kExponentStep = sizeof(Real) == 4 ? 1 << 24 : 1 << 21;
  return claim - (leading_bits(Real(1)) - kUsualExponents * kExponentStep) < 2 * kUsualExponents * kExponentStep;
}

// For the inverse, which a zero pivot fills with infinity and NaN.
struct QuickPivot {
  T over;

  QuickPivot() = default;
  __device__ explicit QuickPivot(T value) : over(reciprocal(value)) {}
  __device__ QuickPivot(T value, Usual) : over(usual_reciprocal(value)) {}
  __device__ T multiplier(T entry) const { return entry * over; }
};

// Its multipliers are rounded as a division's are, so that equal rows cancel and `info` reports them.
// Under a zero pivot the entries stay as they are, as in LAPACK.
struct alignas(16) ExactPivot {
  Divisor divisor;
  T lifted;

  ExactPivot() = default;
  __device__ explicit ExactPivot(T value) {
    if (value == T(0)) value = T(1);
    divisor = Divisor(value);
    lifted = isinf(magnitude(value)) ? T(0) : times_real(value, divisor.lift);
  }
  __device__ ExactPivot(T value, Usual) : lifted(value) { divisor.lift = 1, divisor.over = usual_reciprocal(value); }
  __device__ T multiplier(T entry) const {
    const T rough = divisor.divide(entry);
    return plus_product(rough, less_product(times_real(entry, divisor.lift), rough, lifted), divisor.over);
  }
};
