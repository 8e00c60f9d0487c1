// The repair that makes a loop over cuSOLVER treat NaN and indefinite input as PyTorch does.
#include "staging.cuh"

// After cuSOLVER's Cholesky for one matrix, where stock runs the batched one. That one does not report a NaN
// pivot, and leaves NaN in all that follows a bad one. A block for each matrix; the factor is in `lu`.
// The upper factor is the lower one of the transpose, for which nonfinite.py has exchanged the input's strides.
template <typename T>
__device__ void mend_cholesky(const Staging<T>& s, bool upper) {
  const Block team;
  const i64 matrix = blockIdx.x, n = s.n;
  T* factor = s.lu + matrix * n * n;
  const auto L = [=](i64 row, i64 column) -> T& { return factor[upper ? row * n + column : column * n + row]; };
  const auto each_from = [&](i64 first, auto act) {
    for (i64 column = first; column < n; ++column)
      for (i64 row = column + team.rank; row < n; row += team.size) act(row, column);
  };
  int info = s.info[matrix];
  bool suspect = info != 0;
  for (i64 k = team.rank; k < n; k += team.size) suspect |= !isfinite(magnitude(L(k, k)));
  if (!__syncthreads_or(suspect)) return;

  bool infinite = false;
  each_from(0, [&](i64 row, i64 column) { infinite |= isinf(magnitude(s.at(matrix, row, column))); });
  if (__syncthreads_or(infinite)) {  // the two part ways at once, so start again
    each_from(0, [&](i64 row, i64 column) { L(row, column) = s.at(matrix, row, column); });
    info = 0;
    for (int k = 0; k < n; ++k) {
      team.sync();
      const auto pivot = real_part(L(k, k)), root = sqrt(pivot);
      if (!info && pivot <= 0) info = k + 1;
      team.sync();
      for (i64 row = k + team.rank; row < n; row += team.size)
        L(row, k) = row == k ? T(root) : over_real(L(row, k), root);
      team.sync();
      each_from(k + 1, [&](i64 row, i64 column) { L(row, column) -= L(row, k) * conjugate(L(column, k)); });
    }
  } else if (info) {
    const i64 k = info - 1;
    bool from_nan = isnan(real_part(s.at(matrix, k, k)));
    for (i64 column = team.rank; column < k; column += team.size) from_nan |= isnan(magnitude(L(k, column)));
    const bool zero_pivot = L(k, k) == 0;
    if (__syncthreads_or(from_nan)) info = 0;
    each_from(k, [&](i64 row, i64 column) {
      if (row > k || !zero_pivot) L(row, column) = not_a_number<T>();
    });
  }
  if (team.rank == 0) s.info[matrix] = info;
}

template <typename T> __device__ void mend_lower(const Staging<T>& s) { mend_cholesky(s, false); }
template <typename T> __device__ void mend_upper(const Staging<T>& s) { mend_cholesky(s, true); }

// builds.py defines SCALAR and JOB, so that a program compiles only the jobs that it needs.
extern "C" __global__ void __launch_bounds__(512) autotune_stage(Staging<SCALAR> s) { JOB(s); }
