// Jacobi's rotations, for SVD and eigh: their angles, their order, and when they have converged.
#pragma once
#include "orthogonal.cuh"

constexpr int kMaxSweeps = 60;  // far more than any matrix has been seen to need

// Brings a matrix's largest entry near 2^18. Fourth powers then stay in range for all that is not negligible.
struct Scaling {
  Unit unit;
  __device__ explicit Scaling(Real largest) : unit(largest) {}
  __device__ T applied(T value) const { return times_real(times_real(value, unit.reciprocal), Real(0x1p18)); }
  __device__ Real undone(Real value) const { return value * Real(0x1p-18) * unit.size; }
};
// The square of a scaled size that is far below the rounding of the largest entry.
constexpr Real kNegligible = kIsSingle ? 0x1p-36 : 0x1p-164;

// It makes the Hermitian matrix [[first, between], [conjugate(between), second]] diagonal.
struct alignas(2 * sizeof(T) < 16 ? 2 * sizeof(T) : 16) Rotation {
  T sine, half_tangent;

  // `shift` is what moves from the first entry of the diagonal to the second.
  static __device__ Rotation of(Real first, Real second, T between, Real& shift) {
    const Real gap = (second - first) / 2, over_radius = rsqrt(gap * gap + squared(between));
    const Real cosine_squared = Real(0.5) + fabs(gap) * over_radius / 2, over_cosine = rsqrt(cosine_squared);
    const Real factor = copysign(over_radius / 2, gap) * over_cosine;
    const T sine = times_real(between, factor);
    shift = squared(between) * factor * over_cosine;
    return {sine, times_real(sine, quick_reciprocal(1 + cosine_squared * over_cosine))};
  }
  static __device__ float quick_reciprocal(float value) { return __fdividef(1, value); }
  static __device__ double quick_reciprocal(double value) { return 1 / value; }

  __device__ Rotation for_rows() const { return {conjugate(sine), conjugate(half_tangent)}; }
  // As three shears. A cosine would round to 1 at small angles, and the columns would grow with each rotation.
  __device__ void apply(T& one, T& other) const {
    one = less_product(one, conjugate(half_tangent), other);
    other = plus_product(other, sine, one);
    one = less_product(one, conjugate(half_tangent), other);
  }
};

// The pairs of a round-robin tournament. With an odd count, pair 0 has the index `count`, which sits out.
struct Tournament {
  int rounds;
  __device__ explicit Tournament(int count) : rounds((count - 1) | 1) {}
  __device__ int first(int round, int pair) const { return round + pair - (round + pair >= rounds ? rounds : 0); }
  __device__ int second(int round, int pair) const { return pair ? round - pair + (round < pair ? rounds : 0) : rounds; }
};

// What one sweep of the one-sided method has met. It makes pairs of columns orthogonal.
struct OneSidedSweep {
  bool met_oblique = false, turned_far = false;

  // From the squared norms of two columns and their inner product. False if they are to stay as they are.
  __device__ bool rotation_for(Real first, Real second, T between, Rotation& rotation) {
    const Real size = squared(between), orthogonal = first * second * (kEpsilon * kEpsilon);
    if (!(size > orthogonal && min(first, second) > kNegligible)) return false;
    Real shift;
    rotation = Rotation::of(first, second, between, shift);
    met_oblique |= size > 16 * orthogonal;
    // Below this, what one rotation undoes of another is lost in rounding, and no further sweep need check it.
    turned_far |= size > orthogonal * (1 / (4 * kEpsilon)) || squared(rotation.sine) > kEpsilon / 4;
    return true;
  }
  // Whether a column may have been left out of some rotation, so that it gives no singular vector.
  static __device__ bool is_lost(Real norm) { return norm * norm <= 4 * kNegligible; }
};

// The two-sided method, which makes a Hermitian matrix diagonal.
struct TwoSided {
  Real tolerance;  // for the square of an entry off the diagonal

  __device__ TwoSided(Real squares, int size) : tolerance(squares * (kEpsilon * kEpsilon / 4) / size) {}
  __device__ bool is_large(T entry) const { return squared(entry) > tolerance; }
  // A smaller entry still counts beside small eigenvalues, which makes those of a graded matrix more accurate.
  __device__ bool is_worth_rotating(Real first, Real second, T between) const {
    return squared(between) > min(tolerance, max(fabs(first * second) * (kEpsilon * kEpsilon / 4), kNegligible));
  }
};
