// geev of small real matrices. A thread has one: its real Schur form, and then each vector by back substitution (trevc).
// As in LAPACK, a real eigenvalue has a real vector, and a complex pair comes as exact conjugates, the upper one first.
// Each vector has length 1, and its largest entry is real.
#include "real_schur.cuh"

struct EigArgs { FIELDS(EigArgs) };

using Number = Complex<Real>;
constexpr Real kLeastPivot = kIsSingle ? 0x1p-60 : 0x1p-400;

struct Eigenvector {
  const RealSchur& schur;
  const Interleaved parts;  // real and imaginary, for each row
  const Number value;
  const int end;  // of its entries in the Schur basis
  const Interleaved h = schur.h;

  __device__ Number at(int row) const { return {parts(row, 0), parts(row, 1)}; }
  __device__ void set(int row, Number entry) const { parts(row, 0) = entry.re, parts(row, 1) = entry.im; }
  __device__ Number shifted(int row, int column) const { return Number(h(row, column)) - (row == column ? value : Number(0)); }

  // An equal eigenvalue makes a pivot zero, and a rounding of the matrix would not.
  __device__ Number as_pivot(Number entry) const {
    const Real least = fmax(kEpsilon * magnitude(value), kLeastPivot);
    return magnitude(entry) < least ? Number(least) : entry;
  }

  __device__ Number right_side(int row, int first) const {
    Number sum = 0;
    for (int column = first; column < end; ++column) sum -= times_real(at(column), h(row, column));
    return sum;
  }

  // Two rows from k on, by elimination with complete pivoting.
  __device__ void solve_block(int k) const {
    int row = k, column = k;
    for (int other = 1; other < 4; ++other)
      if (magnitude(shifted(k + other / 2, k + other % 2)) > magnitude(shifted(row, column))) row = k + other / 2, column = k + other % 2;
    const int next_row = 2 * k + 1 - row, next_column = 2 * k + 1 - column;
    const Number pivot = as_pivot(shifted(row, column)), multiple = shifted(next_row, column) / pivot, given = right_side(row, k + 2);
    const Number second = fnma(multiple, given, right_side(next_row, k + 2)) / as_pivot(fnma(multiple, shifted(row, next_column), shifted(next_row, next_column)));
    set(next_column, second), set(column, fnma(shifted(row, next_column), second, given) / pivot);
  }

  // The eigenvalue's own block starts at the row `first`.
  __device__ void substitute(int first) const {
    if (end == first + 1) set(first, 1);
    else if (fabs(h(first, first + 1)) >= fabs(h(first + 1, first))) set(first, 1), set(first + 1, over_real(-shifted(first, first), h(first, first + 1)));
    else set(first + 1, 1), set(first, over_real(-shifted(first + 1, first + 1), h(first + 1, first)));
    for (int k = first - 1; k >= 0; --k) {
      if (k > 0 && h(k, k - 1) != 0) solve_block(--k);
      else set(k, right_side(k, k + 1) / as_pivot(shifted(k, k)));
      const Real shrink = Unit(fmax(magnitude(at(k)), magnitude(at(k + 1)))).reciprocal;
      for (int row = k; shrink < 1 && row < end; ++row) set(row, times_real(at(row), shrink));
    }
  }

  // As a column of a row-major matrix.
  __device__ void store(Number* to) const {
    const int n = schur.n;
    Real largest = 0, squares = 0;
    for (int row = 0; row < n; ++row) {
      Number sum = 0;
      for (int column = 0; column < end; ++column) sum = sum + times_real(at(column), schur.z(row, column));
      set(n + row, sum), largest = fmax(largest, magnitude(sum));
    }
    const auto scaled = [&](int row) { return times_real(at(n + row), Unit(largest).reciprocal); };
    int top = 0;
    for (int row = 0; row < n; ++row) squares += squared(scaled(row)), top = squared(scaled(row)) > squared(scaled(top)) ? row : top;
    const Number factor = over_real(conjugate(scaled(top)), sqrt(squares * squared(scaled(top))));
    for (int row = 0; row < n; ++row) {
      Number entry = scaled(row) * factor;
      if (row == top || value.im == 0) entry.im = 0;
      to[row * n] = entry;
      if (value.im != 0) to[row * n + 1] = conjugate(entry);
    }
  }
};

extern "C" __global__ void __launch_bounds__(32) KERNEL(const EigArgs args) {
  const i64 matrix = i64(blockIdx.x) * 32 + threadIdx.x;
  if (matrix >= args.batch) return;
  const int n = args.n;
  const Interleaved h{reinterpret_cast<Real*>(shared_memory) + threadIdx.x, n}, z = h.after(n, n);
  const RealSchur schur{n, args.vectors != nullptr, h, z};
  Number *values = args.values + matrix * n, *vectors = args.vectors + matrix * n * n;

  Real largest = 0, zero = 0;
  for (int row = 0; row < n; ++row)
#pragma unroll 4
    for (int column = 0; column < n; ++column) {
      const Real entry = h(row, column) = args.input[matrix * args.matrix_stride + row * args.row_stride + column * args.column_stride];
      largest = fmax(largest, fabs(entry)), zero += entry * 0;
    }
  const Unit unit(largest);
  for (int index = 0; index < n * n; ++index) {
    h(0, index) *= unit.reciprocal;
    if (schur.has_vectors) z(0, index) = index % (n + 1) == 0;
  }

  if (zero != 0 || !schur.find()) {
    *args.flag = 1;
    for (int index = 0; index < n; ++index) values[index] = not_a_number<Number>();
    for (int index = 0; index < n * n * schur.has_vectors; ++index) vectors[index] = not_a_number<Number>();
    return;
  }
  for (int k = 0, end; k < n; k = end) {
    end = k + 1 + (k + 1 < n && h(k + 1, k) != 0);
    Number value = h(k, k);
    if (end > k + 1) {
      Real size;
      const Real square = schur.discriminant(k, size);
      value = {(h(k, k) + h(k + 1, k + 1)) / 2, size * sqrt(-square)};
      values[k + 1] = times_real(conjugate(value), unit.size);
    }
    values[k] = times_real(value, unit.size);
    if (!schur.has_vectors) continue;
    const Eigenvector vector{schur, z.after(n, 2), value, end};
    vector.substitute(k);
    vector.store(vectors + k);
  }
}
