// How a pivot is judged and divided by.
#pragma once
#include "solves.cuh"

__device__ inline Real pivot_size(const Call&, T value) { return magnitude(value); }
__device__ inline Real pivot_size(const SolveCall& call, T value) {
  const Real size = magnitude(value);
  if constexpr (sizeof(T) == sizeof(Real)) return size;
  else return call.by_modulus && !isnan(size) ? hypot(real_part(value), imaginary_part(value)) : size;
}

// A usual size is one whose reciprocal is far from overflow and underflow, and if complex, its square too.
constexpr int kUsualExponents = (sizeof(Real) == 4 ? 120 : 1000) / (sizeof(T) / sizeof(Real));
struct Usual {};

// As exact as a division, without its branches for the other sizes.
__device__ inline float usual_reciprocal(float value) {
  float rough;
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(value));
#else
  rough = 1 / value;
#endif
  return fma(fma(-value, rough, 1.f), rough, rough);
}
__device__ inline double usual_reciprocal(double value) {
  double rough;  // it has 20 bits
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(value));
#else
  rough = __hiloint2double(__double2hiint(1 / value), 0);
#endif
  const double error = fma(-value, rough, 1.), closer = fma(fma(error, error, error), rough, rough);
  return fma(fma(-value, closer, 1.), closer, closer);
}
template <typename R>
__device__ Complex<R> usual_reciprocal(Complex<R> value) { return times_real(conjugate(value), usual_reciprocal(squared(value))); }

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
