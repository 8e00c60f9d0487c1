// How a pivot is judged and divided by. The inverse returns no LU, so it may be less exact in both.
#pragma once
#include "solves.cuh"

__device__ inline Real pivot_size(const Call&, T value) { return magnitude(value); }
__device__ inline Real pivot_size(const SolveCall& call, T value) {
  const Real size = magnitude(value);
  if constexpr (sizeof(T) == sizeof(Real)) return size;
  else return call.by_modulus && !isnan(size) ? hypot(real_part(value), imaginary_part(value)) : size;
}

struct QuickPivot {
  T over;

  QuickPivot() = default;
  __device__ explicit QuickPivot(T value) : over(reciprocal(value)) {}
  __device__ T multiplier(T entry) const { return entry * over; }
};

// Its multipliers are rounded as a division's are, so that equal rows cancel and `info` reports them.
// Under a zero pivot the entries stay as they are, as in LAPACK.
struct ExactPivot {
  Divisor divisor;
  T lifted;

  ExactPivot() = default;
  __device__ explicit ExactPivot(T value) {
    if (value == T(0)) value = T(1);
    divisor = Divisor(value);
    lifted = isinf(magnitude(value)) ? T(0) : times_real(value, divisor.lift);
  }
  __device__ T multiplier(T entry) const {
    const T rough = divisor.divide(entry);
    return plus_product(rough, less_product(times_real(entry, divisor.lift), rough, lifted), divisor.over);
  }
};
