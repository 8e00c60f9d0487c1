// syevj and heevj: two-sided cyclic Jacobi. A thread has one matrix in its registers.
#include "hermitian.cuh"
#include "small.cuh"

// Only the entries above the diagonal are kept up. Returns whether it converged.
__device__ __forceinline__ bool diagonalise(Square& matrix, Real (&values)[N], Real (&peaks)[N], Square& vectors) {
  Real squares = 0;
  each_entry(matrix, [&](T entry) { squares += squared(entry); });
  const TwoSided method(squares, N);
  for (int sweeps = 0; sweeps < kMaxSweeps; ++sweeps) {
    bool is_diagonal = true;
    below(N, [&](int second) {
      below(second, [&](int first) {
        if (!method.is_worth_rotating(values[first], values[second], matrix[second][first])) return;
        Real shift;
        const Rotation rotation = Rotation::of(values[first], values[second], matrix[second][first], shift);
        values[first] -= shift, values[second] += shift, matrix[second][first] = T(0);
        peaks[first] = fmax(peaks[first], fabs(values[first])), peaks[second] = fmax(peaks[second], fabs(values[second]));
        below(N, [&](int row) {
          rotation.apply(vectors[first][row], vectors[second][row]);
          if (row == first || row == second) return;
          T &one = row < first ? matrix[first][row] : matrix[row][first];
          T &other = row < second ? matrix[second][row] : matrix[row][second];
          const auto mirror = [&] {
            if (row > first) one = conjugate(one);
            if (row > second) other = conjugate(other);
          };
          mirror(), rotation.apply(one, other), mirror();
        });
      });
    });
    below(N, [&](int column) {
      below(column, [&](int row) { is_diagonal &= !method.is_large(matrix[column][row], peaks[column], peaks[row]); });
    });
    if (is_diagonal) return true;
  }
  return false;
}

extern "C" __global__ void __launch_bounds__(kThreads) KERNEL(OrthogonalArgs args) {
  const Item item(args.batch);
  Square matrix, vectors;
  set(matrix, N, N, Hermitian{args.factored(item.index)});
  Extent extent;
  each_entry(matrix, [&](T entry) { extent.take(entry); });
  const Scaling scaling(extent.largest);
  each_entry(matrix, [&](T& entry) { entry = extent.is_finite() ? scaling.applied(entry) : T(0); });
  set(vectors, N, N, [](int row, int column) { return T(row == column); });
  const Real largest = real_part(scaling.applied(extent.largest));
  Real values[N], peaks[N], limits[N];
  int lacking_rows = 0;
  below(N, [&](int index) {
    Real in_row = 0;
    below(N, [&](int row) { in_row = fmax(in_row, magnitude(matrix[index][row])); });
    values[index] = real_part(matrix[index][index]), peaks[index] = fabs(values[index]);
    limits[index] = growth_limit(values[index], in_row, largest);
    lacking_rows += lacks_diagonal(values[index], in_row, largest, N);
  });
  const bool is_sound = diagonalise(matrix, values, peaks, vectors) && extent.is_finite();
  below(N, [&](int index) {
    const bool has_lost_digits = peaks[index] > limits[index] || (lacking_rows > 1 && is_slight(values[index], largest, N));
    if (!is_sound || is_out_of_range(peaks[index], extent) || (N > 2 && has_lost_digits)) args.leave_to_stock();
  });
  const Real one_if_sound = is_sound ? 1 : not_a_number<Real>();

  sort_columns(values, N, true, vectors);
  item.store(args.output<Real>(0), N, 1, [&](int row, int) { return scaling.undone(values[row]) * one_if_sound; });
  if (args.count)
    item.store(args.output<T>(1), N, N, [&](int row, int column) { return times_real(vectors[column][row], one_if_sound); });
}
