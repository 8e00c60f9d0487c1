// What a library's LU needs, in one launch: a column-major copy of the input, the identity as the
// right-hand side, and the pointer arrays of the batched routines. On small shapes launches are the cost.
// Also the repairs that make each library treat NaN and singular input as PyTorch does (docs/guarantees.md).

#include "textbook_lu.cuh"

template <typename T, typename Index>
__device__ void stage_element(const Staging<T>& s, Index index) {
  const Index n = s.n;
  const Index row = index % n, column = index / n % n, matrix = index / n / n;
  s.lu[index] = s.at(matrix, row, column);
  // cuBLAS promises no inverse for a singular matrix, and old memory must not pass for one.
  s.result[index] = s.with_identity ? T(row == column) : not_a_number<T>();
  // On a column of NaN, MAGMA's LU leaves the pivot unset and then reads it.
  if (index < s.batch * s.n) s.pivots[index] = 1;
  if (index < s.batch) {
    s.pointers[index] = s.lu + index * s.n * s.n;
    s.pointers[s.batch + index] = s.result + index * s.n * s.n;
    s.pointers[2 * s.batch + index] = s.pivots + index * s.n;
  }
}

template <typename T>
__device__ void stage(const Staging<T>& s) {
  const i64 index = thread_index(), total = s.batch * s.n * s.n;
  if (index >= total) return;
  // 64-bit division would cost more than the copy.
  if (total >> 32) stage_element<T, i64>(s, index);
  else stage_element<T, unsigned>(s, index);
}

// For a column of NaN, MAGMA's LU can name a pivot outside the matrix, and the solve then faults.
template <typename T>
__device__ void clamp_pivots(const Staging<T>& s) {
  const i64 index = thread_index();
  if (index < s.batch * s.n && (s.pivots[index] < 1 || s.pivots[index] > s.n))
    s.pivots[index] = index % s.n + 1;
}

// Partial pivoting at most doubles an entry in each step, and grows far less in practice:
// the safe bound is the largest value / 2^32. matinv's complex division may square it.
template <typename T> constexpr double kLargestSafe = sizeof(T) == 4 ? 0x1p96 : 0x1p992;
template <typename R> constexpr double kLargestSafe<Complex<R>> = kLargestSafe<R>;
template <typename T> constexpr double kLargestForMatinv = kLargestSafe<T>;
template <typename R> constexpr double kLargestForMatinv<Complex<R>> = sizeof(R) == 4 ? 0x1p30 : 0x1p478;

template <typename T>
__device__ bool is_within(T value, double largest) {
  return magnitude(value) <= decltype(magnitude(value))(largest);
}

// After a route has factored in another way than stock. A team looks through each matrix, and does it again
// if it holds NaN, or values that could overflow into NaN. A singular matrix's info differs from that of its
// transpose, so where stock factors the transpose, those are done again too.
template <typename T, typename Team>
__device__ void mend_lu(const Staging<T>& s, Team team) {
  if (team.matrix >= s.batch) return;
  const unsigned n = s.n;
  const i64 near = min(s.row_stride, s.column_stride), far = max(s.row_stride, s.column_stride);
  const T* input = s.input + team.matrix * s.batch_stride;
  const int routes_info = s.info[team.matrix];
  bool safe = !(s.of_transpose && routes_info);
#pragma unroll 8
  for (unsigned index = team.rank; index < n * n; index += team.size)
    safe &= is_within(input[index % n * near + index / n * far], kLargestSafe<T>);
  if (team.all(safe)) return;
  const Outcome outcome = factor_lu(s, team);
  if (team.rank == 0) s.info[team.matrix] = outcome.info;
  // Where no NaN was read or arose, the libraries agree, and the route's answer stands.
  const bool agrees = !(s.as_cusolver || s.of_transpose || routes_info || outcome.info || outcome.has_nan);
  if (s.result && !agrees) solve_for_identity(s, team, outcome);
}

// matinvBatched takes a NaN pivot for a zero one, so linalg.inv would begin to raise. A warp stages each
// matrix. One that holds NaN, or values that could overflow into NaN, is inverted here, and
// matinv gets a stand-in that yields the right info and whose inverse goes to the spare matrix.
template <typename T>
__device__ void stage_for_matinv(const Staging<T>& s) {
  const Warp team;
  const i64 matrix = team.matrix;
  if (matrix >= s.batch) return;
  const int n = s.n, size = n * n;
  T* lu = s.lu + matrix * size;
  T* result = s.result + matrix * size;
  bool safe = true;
  for (int index = team.rank; index < size; index += team.size) {
    const T value = s.at(matrix, index % n, index / n);
    lu[index] = value;
    result[index] = not_a_number<T>();
    safe &= is_within(value, kLargestForMatinv<T>);
  }
  if (!team.all(safe)) {
    const Outcome outcome = factor_lu(s, team);
    solve_for_identity(s, team, outcome);
    for (int index = team.rank; index < size; index += team.size)
      lu[index] = index % n == index / n && index % n != outcome.info - 1;
    result = s.lu + s.batch * size;
  }
  if (team.rank == 0) {
    s.pointers[matrix] = lu;
    s.pointers[s.batch + matrix] = result;
  }
}

template <typename T> __device__ void mend_lu_by_thread(const Staging<T>& s) { mend_lu(s, Thread()); }
template <typename T> __device__ void mend_lu_by_warp(const Staging<T>& s) { mend_lu(s, Warp()); }
template <typename T> __device__ void mend_lu_by_block(const Staging<T>& s) { mend_lu(s, Block()); }

// builds.py defines SCALAR and JOB, so that a program compiles only the jobs that it needs.
extern "C" __global__ void __launch_bounds__(512) autotune_stage(Staging<SCALAR> s) { JOB(s); }
