// An LU and an inverse that treat NaN and infinity as stock does, for the few matrices that need it.
// The loops are not unrolled, since every program waits for this to compile and few ever run it.
#pragma once
#include "staging.cuh"

// Takes `factor(row)` times row k from the rows `first` to `end` of a column-major matrix, from `column` on.
template <typename T, typename Team, typename Factor>
__device__ void eliminate(Team team, T* matrix, int n, int k, int first, int end, int column, Factor factor) {
  constexpr int kAtOnce = Team::lanes == 1 ? 1 : 8;  // loads in flight, since each waits for the cache
#pragma unroll 1
  for (column += team.rank / Team::lanes * kAtOnce; column < n; column += team.size / Team::lanes * kAtOnce) {
    T *columns = matrix + i64(column) * n, in_row_k[kAtOnce], held[kAtOnce];
    const int last = n - 1 - column;
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) in_row_k[j] = columns[min(j, last) * n + k];
#pragma unroll 1
    for (int row = first + team.rank % Team::lanes; row < end; row += Team::lanes) {
      const T multiple = factor(row);
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) held[j] = columns[min(j, last) * n + row];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j)
        if (j <= last) columns[j * n + row] = less_product(held[j], multiple, in_row_k[j]);
    }
  }
  team.sync();
}

// Each warp finds it for itself. cuSOLVER takes NaN last. The others keep a NaN that stands on the diagonal.
template <typename T, typename Team>
__device__ int pivot_row(const Staging<T>& s, Team team, const T* column, int k) {
  decltype(magnitude(*column)) largest = -2;
  int best = k;
#pragma unroll 1
  for (int row = k + team.rank % Team::lanes; row < s.n; row += Team::lanes) {
    const auto size = isnan(magnitude(column[row])) ? -1 : magnitude(column[row]);
    if (size > largest) largest = size, best = row;
  }
  for (int apart = Team::lanes / 2; apart; apart /= 2) {
    const auto size = __shfl_xor_sync(~0u, largest, apart);
    const int row = __shfl_xor_sync(~0u, best, apart);
    if (size > largest || (size == largest && row < best)) largest = size, best = row;
  }
  return !s.as_cusolver && isnan(magnitude(column[k])) ? k : best;
}

struct Outcome { int info; bool has_nan; };

// Textbook LU of the input, in stock's way. cuSOLVER reads NaN as zero, and counts a NaN pivot as a zero one.
template <typename T, typename Team>
__device__ Outcome factor_lu(const Staging<T>& s, Team team) {
  const int n = s.n;
  const i64 elements = s.n * s.n;
  T* lu = s.lu + team.matrix * elements;
  int* pivots = s.pivots + team.matrix * n;
#pragma unroll 1
  for (i64 index = team.rank; index < elements; index += team.size) {
    const i64 row = index % n, column = index / n;
    const T value = s.of_transpose ? s.at(team.matrix, column, row) : s.at(team.matrix, row, column);
    lu[index] = s.as_cusolver && isnan(magnitude(value)) ? T(0) : value;
  }
  team.sync();
  int info = 0;
#pragma unroll 1
  for (int k = 0; k < n; ++k) {
    T* column = lu + i64(k) * n;
    const int best = pivot_row(s, team, column, k);
    const T pivot = column[best];
    const bool is_nan = isnan(magnitude(pivot));
    if (!info && (pivot == 0 || (s.as_cusolver && is_nan))) info = k + 1;
    team.sync();
    if (is_nan) {  // and so is all that follows
#pragma unroll 1
      for (int row = k + team.rank; row < n; row += team.size) pivots[row] = row + 1;
#pragma unroll 1
      for (i64 index = i64(k) * n + team.rank; index < elements; index += team.size)
        if (index % n >= k) lu[index] = not_a_number<T>();
      team.sync();
      return {info, true};
    }
    if (team.rank == 0) pivots[k] = best + 1;
#pragma unroll 1
    for (i64 j = team.rank; j < n; j += team.size) exchange(lu[j * n + k], lu[j * n + best]);
    team.sync();
#pragma unroll 1
    for (int row = k + 1 + team.rank; pivot != 0 && row < n; row += team.size) column[row] /= pivot;
    team.sync();
    eliminate(team, lu, n, k, k + 1, n, k + 1, [&](int row) { return column[row]; });
  }
  return {info, false};  // a NaN anywhere would have reached a pivot
}

// The inverse from that LU, which has none if it is singular or holds NaN.
template <typename T, typename Team>
__device__ void solve_for_identity(const Staging<T>& s, Team team, Outcome outcome) {
  const int n = s.n;
  const bool has_none = outcome.info || outcome.has_nan;
  const T* lu = s.lu + team.matrix * n * n;
  const int* pivots = s.pivots + team.matrix * n;
  T* x = s.result + team.matrix * n * n;
#pragma unroll 1
  for (i64 index = team.rank; index < s.n * n; index += team.size)
    x[index] = has_none ? not_a_number<T>() : T(index % (n + 1) == 0);
  team.sync();
  if (has_none) return;

  const auto entry = [&](i64 row, i64 column) { return lu[s.of_transpose ? row * n + column : column * n + row]; };
  const auto swap_rows = [&](int k, int step) {
#pragma unroll 1
    for (i64 j = team.rank; j < n; j += team.size)
#pragma unroll 1
      for (int row = k; 0 <= row && row < n; row += step) exchange(x[j * n + row], x[j * n + pivots[row] - 1]);
    team.sync();
  };
  const auto substitute = [&](int k, int first, int end, bool has_diagonal) {
#pragma unroll 1
    for (i64 j = team.rank; has_diagonal && j < n; j += team.size) x[j * n + k] /= entry(k, k);
    team.sync();
    eliminate(team, x, n, k, first, end, 0, [&](int row) { return entry(row, k); });
  };
  if (!s.of_transpose) swap_rows(0, 1);
#pragma unroll 1
  for (int k = 0; k < n; ++k) substitute(k, k + 1, n, s.of_transpose);
#pragma unroll 1
  for (int k = n - 1; k >= 0; --k) substitute(k, 0, k, !s.of_transpose);
  if (s.of_transpose) swap_rows(n - 1, -1);
}
