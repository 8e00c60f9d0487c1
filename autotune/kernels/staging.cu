// What a library's LU needs, in one launch: a column-major copy of the input, the identity as the
// right-hand side, and the pointer arrays of the batched routines. On small shapes launches are the cost.
// Also the repairs that make each library treat NaN and singular input as PyTorch does (docs/routes.md).

#include "scalars.cuh"

template <typename T>
__device__ T not_a_number() { return T(__int_as_float(0x7fc00000)) * T(1); }  // the product spreads it to both parts

__device__ i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

template <typename T>
struct Staging {  // packed by staging.py
  const T* input;
  i64 batch_stride, row_stride, column_stride;
  i64 n, batch;
  T* lu;  // batch matrices, and when inverting a spare one
  T* result;  // null where only a factor is wanted
  int* pivots;
  void** pointers;  // batch each: into lu, into result, into pivots
  int* info;
  i64 with_identity;

  __device__ T at(i64 matrix, i64 row, i64 column) const {
    return input[matrix * batch_stride + row * row_stride + column * column_stride];
  }
};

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

// The threads that share one matrix.
struct Warp {
  const int rank = threadIdx.x % 32, size = 32;
  __device__ void sync() const { __syncwarp(); }
};
struct Block {
  const int rank = threadIdx.x, size = blockDim.x;
  __device__ void sync() const { __syncthreads(); }
};

// Textbook LU of the input, a column to a thread. Returns LAPACK's info. For a single matrix stock calls
// cuSOLVER, which reads NaN as zero. A NaN that arises later is its last choice of pivot, and counts as zero.
template <typename T, typename Team>
__device__ int factor_lu(const Staging<T>& s, i64 matrix, Team team) {
  const i64 n = s.n;
  const bool as_cusolver = s.batch == 1;
  T* lu = s.lu + matrix * n * n;
  for (i64 index = team.rank; index < n * n; index += team.size) {
    const T value = s.at(matrix, index % n, index / n);
    lu[index] = as_cusolver && isnan(magnitude(value)) ? T(0) : value;
  }
  team.sync();
  int info = 0;
  for (int k = 0; k < n; ++k) {
    T* column = lu + k * n;
    int best = k;
    for (int row = k + 1; row < n; ++row)
      if (magnitude(column[row]) > magnitude(column[best]) || (as_cusolver && isnan(magnitude(column[best]))))
        best = row;
    const T pivot = column[best];
    if (!info && (pivot == 0 || (as_cusolver && isnan(magnitude(pivot))))) info = k + 1;
    team.sync();
    if (team.rank == 0) s.pivots[matrix * n + k] = best + 1;
    for (int j = team.rank; j < n; j += team.size) exchange(lu[j * n + k], lu[j * n + best]);
    team.sync();
    for (int row = k + 1 + team.rank; pivot != 0 && row < n; row += team.size) column[row] /= pivot;
    team.sync();
    for (int j = k + 1 + team.rank; j < n; j += team.size)
      for (int row = k + 1; row < n; ++row) lu[j * n + row] -= column[row] * lu[j * n + k];
    team.sync();
  }
  return info;
}

template <typename T, typename Team>
__device__ void solve_for_identity(const Staging<T>& s, i64 matrix, Team team) {
  const i64 n = s.n;
  const T* lu = s.lu + matrix * n * n;
  for (int j = team.rank; j < n; j += team.size) {
    T* x = s.result + (matrix * n + j) * n;
    for (int row = 0; row < n; ++row) x[row] = row == j;
    for (int k = 0; k < n; ++k) exchange(x[k], x[s.pivots[matrix * n + k] - 1]);
    for (int k = 0; k < n; ++k)
      for (int row = k + 1; row < n; ++row) x[row] -= lu[k * n + row] * x[k];
    for (int k = n - 1; k >= 0; --k) {
      x[k] /= lu[k * n + k];
      for (int row = 0; row < k; ++row) x[row] -= lu[k * n + row] * x[k];
    }
  }
  team.sync();
}

// Partial pivoting at most doubles an entry in each of matinv's 31 steps, and grows far less in practice:
// the safe bound is the largest value / 2^32. matinv's complex division may square it.
template <typename T> constexpr double kLargestSafe = sizeof(T) == 4 ? 0x1p96 : 0x1p992;
template <typename R> constexpr double kLargestSafe<Complex<R>> = kLargestSafe<R>;
template <typename T> constexpr double kLargestForMatinv = kLargestSafe<T>;
template <typename R> constexpr double kLargestForMatinv<Complex<R>> = sizeof(R) == 4 ? 0x1p30 : 0x1p478;

template <typename T>
__device__ bool is_within(T value, double largest) {
  return magnitude(value) <= decltype(magnitude(value))(largest);
}

// After a library that is not stock's has factored. A block looks through each matrix, and does it again if
// it holds NaN, or values that could overflow into NaN.
template <typename T>
__device__ void mend_lu(const Staging<T>& s) {
  const Block team;
  const i64 matrix = blockIdx.x;
  const unsigned n = s.n;
  const i64 near = min(s.row_stride, s.column_stride), far = max(s.row_stride, s.column_stride);
  const T* input = s.input + matrix * s.batch_stride;
  bool safe = true;
#pragma unroll 8
  for (unsigned index = team.rank; index < n * n; index += team.size)
    safe &= is_within(input[index % n * near + index / n * far], kLargestSafe<T>);
  if (__syncthreads_and(safe)) return;
  const int info = factor_lu(s, matrix, team);
  if (team.rank == 0) s.info[matrix] = info;
  if (s.result) solve_for_identity(s, matrix, team);
}

// matinvBatched takes a NaN pivot for a zero one, so linalg.inv would begin to raise. A warp stages each
// matrix (n <= 32). One that holds NaN, or values that could overflow into NaN, is inverted here, and
// matinv gets a stand-in that yields the right info and whose inverse goes to the spare matrix.
template <typename T>
__device__ void stage_for_matinv(const Staging<T>& s) {
  const i64 matrix = thread_index() / 32;
  if (matrix >= s.batch) return;
  const Warp team;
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
  if (!__all_sync(~0u, safe)) {
    team.sync();
    const int info = factor_lu(s, matrix, team);
    solve_for_identity(s, matrix, team);
    for (int index = team.rank; index < size; index += team.size)
      lu[index] = index % n == index / n && index % n != info - 1;
    result = s.lu + s.batch * size;
  }
  if (team.rank == 0) {
    s.pointers[matrix] = lu;
    s.pointers[s.batch + matrix] = result;
  }
}

// After cuSOLVER's Cholesky for one matrix, where stock runs the batched one. That one does not report a NaN
// pivot, and leaves NaN in all that follows a bad one. A block for each matrix; the factor is in `lu`.
// The upper factor is the lower one of the transpose, for which mending.py has exchanged the input's strides.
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

extern "C" {  // SCALAR is defined by routes/staging.py, which builds each dtype when it is first needed
#define MENDS __global__ void __launch_bounds__(512)
__global__ void autotune_stage(Staging<SCALAR> s) { stage(s); }
__global__ void autotune_clamp_pivots(Staging<SCALAR> s) { clamp_pivots(s); }
__global__ void autotune_stage_for_matinv(Staging<SCALAR> s) { stage_for_matinv(s); }
MENDS autotune_mend_lu(Staging<SCALAR> s) { mend_lu(s); }
MENDS autotune_mend_lower(Staging<SCALAR> s) { mend_cholesky(s, false); }
MENDS autotune_mend_upper(Staging<SCALAR> s) { mend_cholesky(s, true); }
}
