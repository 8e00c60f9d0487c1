// The real Schur form of a small matrix in one thread: gebal, gehd2, and lahqr with Francis's double shifts.
// The build defines SIZE, the largest n. A warp's matrices are interleaved in shared memory, so no banks conflict.
#pragma once
#include "reflection.cuh"

constexpr Real kEpsilon = kIsSingle ? 0x1p-23 : 0x1p-52, kNegligible = kIsSingle ? 0x1p-100 : 0x1p-900;

// One thread's share of shared memory.
struct Interleaved {
  Real* start;
  int columns;

  __device__ Real& operator()(int row, int column = 0) const { return start[(row * columns + column) * 32]; }
  __device__ Interleaved after(int rows, int own_columns) const { return {&(*this)(rows), own_columns}; }
};

// A Z = Z H throughout, for the scaled matrix A. Z is orthogonal but for the balancing.
struct RealSchur {
  const int n;
  const bool has_vectors;
  const Interleaved h, z;

  // A row or a column that is zero off the diagonal has an exact eigenvalue, and moves to an end.
  __device__ void isolate(int& low, int& high) const {
    for (int own = low; own <= high && low < high; ++own) {
      bool is_row_zero = true, is_column_zero = true;
      for (int other = low; other <= high; ++other)
        if (other != own) is_row_zero &= h(own, other) == 0, is_column_zero &= h(other, own) == 0;
      if (!is_row_zero && !is_column_zero) continue;
      const int end = is_row_zero ? high-- : low++;
      for (int other = 0; other < n; ++other) exchange(h(own, other), h(end, other));
      for (int other = 0; other < n; ++other) exchange(h(other, own), h(other, end));
      for (int other = 0; other < n * has_vectors; ++other) exchange(z(other, own), z(other, end));
      own = low - 1;
    }
  }

  // Each row gets about the norm of its column, by powers of two.
  __device__ void balance(int low, int high) const {
    for (int sweeps = 0, has_changed = 1; has_changed && sweeps < 32; ++sweeps) {
      has_changed = 0;
      for (int own = low; own <= high; ++own) {
        Real row = 0, column = 0;
        for (int other = low; other <= high; ++other) row += squared(h(own, other)), column += squared(h(other, own));
        if (min(row, column) < kNegligible) continue;
        row = sqrt(row), column = sqrt(column);
        const Real factor = Unit(sqrt(2 * row / column)).size;
        if (column * factor + row / factor >= Real(0.95) * (column + row)) continue;
        for (int other = 0; other < n; ++other) if (other != own) h(own, other) /= factor, h(other, own) *= factor;
        for (int other = 0; other < n * has_vectors; ++other) z(other, own) *= factor;
        has_changed = 1;
      }
    }
  }

  // The reflection that turns so many entries of `v` into one, which it returns. It acts on the rows and the columns
  // from `first` on. Those rows are zero before the column `left`, and those columns from the row `bottom` on.
  template <int kMost>
  __device__ __forceinline__ Real reflect(Real (&v)[kMost], int count, int first, int left, int bottom) const {
    const auto each = [&](auto act) {
#pragma unroll
      for (int at = 0; at < kMost; ++at) if (at < count) act(at);
    };
    Real below = 0, squares = 0;
    each([&](int at) { below = fmax(below, at ? fabs(v[at]) : 0); });
    if (below == 0) return v[0];
    const Unit unit(fmax(below, fabs(v[0])));
    each([&](int at) { v[at] *= unit.reciprocal, squares += squared(v[at]); });
    const Reflection reflection(v[0], squares, false);
    each([&](int at) { v[at] = at ? v[at] * reflection.to_vector : 1; });
    const auto apply = [&](auto entry) {
      Real held[kMost], dot = 0;
      each([&](int at) { held[at] = entry(first + at), dot += v[at] * held[at]; });
      each([&](int at) { entry(first + at) = fnma(reflection.tau * dot, v[at], held[at]); });
    };
    for (int column = left; column < n; ++column) apply([&](int row) -> Real& { return h(row, column); });
    for (int row = 0; row < bottom; ++row) apply([&](int column) -> Real& { return h(row, column); });
    for (int row = 0; row < n * has_vectors; ++row) apply([&](int column) -> Real& { return z(row, column); });
    return reflection.beta * unit.size;
  }

  // Clears so many entries of a column, less one, below its entry under the diagonal.
  template <int kMost>
  __device__ __forceinline__ void clear_column(int column, int count, int bottom) const {
    Real v[kMost];
#pragma unroll
    for (int at = 0; at < kMost; ++at) if (at < count) v[at] = h(column + 1 + at, column), h(column + 1 + at, column) = 0;
    h(column + 1, column) = reflect(v, count, column + 1, column + 1, bottom);
  }

  // Whether the entry before the diagonal is as good as zero. The second test keeps small eigenvalues accurate.
  __device__ bool splits_at(int k) const {
    const Real under = fabs(h(k, k - 1)), over = fabs(h(k - 1, k)), own = fabs(h(k, k)), gap = fabs(h(k - 1, k - 1) - h(k, k));
    if (under <= kNegligible) return true;
    Real beside = fabs(h(k - 1, k - 1)) + own;
    if (beside == 0) beside = (k > 1 ? fabs(h(k - 1, k - 2)) : 0) + (k + 1 < n ? fabs(h(k + 1, k)) : 0);
    if (under > kEpsilon * beside) return false;
    const Real scale = 1 / (fmax(under, over) + fmax(own, gap));
    return under * scale * over <= fmax(kNegligible, kEpsilon * (own * scale * gap));
  }

  // Of the block of two rows from k on, the eigenvalues are its mean diagonal ± size·√(what this returns).
  __device__ Real discriminant(int k, Real& size) const {
    const Real half_gap = (h(k, k) - h(k + 1, k + 1)) / 2;
    const Unit unit(fmax(fabs(half_gap), sqrt(fabs(h(k, k + 1))) * sqrt(fabs(h(k + 1, k)))));
    size = unit.size;
    return fma(h(k, k + 1) * unit.reciprocal, h(k + 1, k) * unit.reciprocal, squared(half_gap * unit.reciprocal));
  }

  // Such a block stays only for a complex pair. Otherwise an eigenvector of it is turned into the first axis.
  __device__ void split_if_real(int k) const {
    Real size;
    const Real square = discriminant(k, size), half_gap = (h(k, k) - h(k + 1, k + 1)) / 2;
    if (square < 0) return;
    const Real from_last = half_gap + copysign(size * sqrt(square), half_gap);
    const Real first = h(k + 1, k + 1) + from_last, second = h(k + 1, k + 1) - (from_last == 0 ? 0 : h(k, k + 1) / from_last * h(k + 1, k));
    Real v[] = {from_last, h(k + 1, k)};
    reflect(v, 2, k, k, k + 2);
    h(k, k) = first, h(k + 1, k + 1) = second, h(k + 1, k) = 0;
  }

  // The shifts are the eigenvalues of the last two rows. Every tenth sweep takes others, which ends a cycle.
  __device__ void sweep(int low, int high, int number) const {
    Real a = h(high - 1, high - 1), b = h(high - 1, high), c = h(high, high - 1), d = h(high, high);
    if (number % 10 == 0) c = fabs(c) + fabs(h(high - 1, high - 2)), b = Real(-0.4375) * c, a = d += Real(0.75) * c;
    const Real under = h(low + 1, low), from_a = h(low, low) - a, from_d = h(low, low) - d;
    const Real scale = 1 / (fabs(under) + fabs(from_a) + fabs(from_d) + fabs(c));
    Real v[] = {from_a * scale * from_d - c * scale * b + under * scale * h(low, low + 1),
                under * scale * (from_a + (h(low + 1, low + 1) - d)), under * scale * h(low + 2, low + 1)};
    reflect(v, 3, low, low, min(low + 4, high + 1));
    for (int column = low; column < high - 1; ++column) clear_column<3>(column, min(3, high - column), min(column + 5, high + 1));
  }

  // Returns whether it has converged.
  __device__ bool find() const {
    int first = 0, last = n - 1;
    isolate(first, last);
    balance(first, last);
    for (int column = first; column < last - 1; ++column) clear_column<SIZE - 1>(column, last - column, last + 1);
    for (int high = last, sweeps = 0; high > 0;) {
      int low = high;
      while (low > 0 && !splits_at(low)) --low;
      if (low) h(low, low - 1) = 0;
      if (low == high - 1) split_if_real(low);
      if (low >= high - 1) high = low - 1, sweeps = 0;
      else if (++sweeps > 300) return false;
      else sweep(low, high, sweeps);
    }
    return true;
  }
};
