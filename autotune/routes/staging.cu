// What a library's LU needs, in one launch: a column-major copy of the input, the identity as the
// right-hand side, and the pointer arrays of the batched routines. On small shapes launches are the cost.
// Also the repairs that make each library treat NaN and singular input as PyTorch does.

using i64 = long long;

constexpr int kHoldsNan = 1, kHoldsInfinity = 2;

// NVRTC has no <complex>. This is as much of it as the kernels below need.
template <typename R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
  __device__ Complex(R re, R im = 0) : re(re), im(im) {}
  __device__ bool operator==(Complex o) const { return re == o.re && im == o.im; }
  __device__ bool operator!=(Complex o) const { return !(*this == o); }
  __device__ Complex operator*(Complex o) const { return {re * o.re - im * o.im, re * o.im + im * o.re}; }
  __device__ Complex operator/(Complex o) const {
    const R scale = fmax(fabs(o.re), fabs(o.im));  // or the squares would overflow
    const R x = o.re / scale, y = o.im / scale, norm = x * x + y * y;
    return Complex(re / scale, im / scale) * Complex(x / norm, -y / norm);
  }
  __device__ void operator-=(Complex o) { re -= o.re, im -= o.im; }
  __device__ void operator/=(Complex o) { *this = *this / o; }
};

// What LAPACK picks pivots by. It is NaN or infinite where either part is.
template <typename R>
__device__ R magnitude(R value) { return fabs(value); }
template <typename R>
__device__ R magnitude(Complex<R> value) { return fabs(value.re) / 2 + fabs(value.im) / 2; }

template <typename T>
__device__ T not_a_number() { return T(__int_as_float(0x7fc00000)) * T(1); }  // the product spreads it to both parts

__device__ i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

template <typename T>
struct Staging {  // packed by staging.py
  const T* input;
  i64 batch_stride, row_stride, column_stride;
  i64 n, batch;
  T* lu;  // batch matrices, and a spare one
  T* result;
  int* pivots;
  void** pointers;  // batch each: into lu, into result, into pivots
  int* info;
  int* flags;  // null, or a zero for each matrix
  i64 with_identity;
};

template <typename T, typename Index>
__device__ void stage_element(const Staging<T>& s, Index index) {
  const Index n = s.n;
  const Index row = index % n, column = index / n % n, matrix = index / n / n;
  const T value = s.input[matrix * s.batch_stride + row * s.row_stride + column * s.column_stride];
  s.lu[index] = value;
  // cuBLAS promises no inverse for a singular matrix, and old memory must not pass for one.
  s.result[index] = s.with_identity ? T(row == column) : not_a_number<T>();
  if (s.flags && !isfinite(magnitude(value)))
    atomicOr(s.flags + matrix, isnan(magnitude(value)) ? kHoldsNan : kHoldsInfinity);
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

// cuSOLVER's LU can turn NaN into a finite answer, and infinity into a zero pivot.
template <typename T>
__device__ void restore_nan(const Staging<T>& s) {
  const i64 index = thread_index(), size = s.n * s.n;
  if (index >= s.batch * size) return;
  const int flags = s.flags[index / size];
  if (flags & kHoldsNan) s.result[index] = not_a_number<T>();
  if (flags && index % size == 0) s.info[index / size] = 0;
}

// For a column of NaN, MAGMA's LU can name a pivot outside the matrix, and the solve then faults.
template <typename T>
__device__ void clamp_pivots(const Staging<T>& s) {
  const i64 index = thread_index();
  if (index < s.batch * s.n && (s.pivots[index] < 1 || s.pivots[index] > s.n))
    s.pivots[index] = index % s.n + 1;
}

// Textbook LU and solve by one warp, a column to a lane. Returns LAPACK's info.
template <typename T>
__device__ int invert_in_warp(T* lu, T* result, int n, int lane) {
  const bool active = lane < n;
  T* own = lu + lane * n;
  T* x = result + lane * n;
  for (int row = 0; active && row < n; ++row) x[row] = row == lane;
  int info = 0;
  for (int k = 0; k < n; ++k) {
    const T* column = lu + k * n;
    int best = k;
    for (int row = k + 1; row < n; ++row)
      if (magnitude(column[row]) > magnitude(column[best])) best = row;
    __syncwarp();
    if (active) {
      T held = own[k]; own[k] = own[best]; own[best] = held;
      held = x[k]; x[k] = x[best]; x[best] = held;
    }
    __syncwarp();
    if (column[k] == 0 && !info) info = k + 1;
    for (int row = k + 1; active && column[k] != 0 && row < n; ++row) {
      const T factor = column[row] / column[k];
      if (lane > k) own[row] -= factor * own[k];
      x[row] -= factor * x[k];
    }
    __syncwarp();
  }
  for (int k = n - 1; active && k >= 0; --k) {
    x[k] /= lu[k * n + k];
    for (int row = 0; row < k; ++row) x[row] -= lu[k * n + row] * x[k];
  }
  __syncwarp();
  return info;
}

// matinvBatched takes a NaN pivot for a zero one, so linalg.inv would begin to raise. A warp stages each
// matrix (n <= 32). One that holds NaN, or values that could overflow into NaN, is inverted here, and
// matinv gets a stand-in that yields the right info and whose inverse goes to the spare matrix.
template <typename T>
__device__ void stage_for_matinv(const Staging<T>& s, double largest_safe) {
  const i64 matrix = thread_index() / 32;
  if (matrix >= s.batch) return;
  const int lane = threadIdx.x % 32, n = s.n, size = n * n;
  const T* input = s.input + matrix * s.batch_stride;
  T* lu = s.lu + matrix * size;
  T* result = s.result + matrix * size;
  bool safe = true;
  for (int index = lane; index < size; index += 32) {
    const T value = input[index % n * s.row_stride + index / n * s.column_stride];
    lu[index] = value;
    result[index] = not_a_number<T>();
    safe &= magnitude(value) <= decltype(magnitude(value))(largest_safe);
  }
  if (!__all_sync(~0u, safe)) {
    __syncwarp();
    const int info = invert_in_warp(lu, result, n, lane);
    for (int index = lane; index < size; index += 32)
      lu[index] = index % n == index / n && index % n != info - 1;
    result = s.lu + s.batch * size;
  }
  if (lane == 0) {
    s.pointers[matrix] = lu;
    s.pointers[s.batch + matrix] = result;
  }
}

// Partial pivoting at most doubles an entry in each of 31 steps: the safe bound is the largest value / 2^32.
// A complex division may square it.
template <typename T> constexpr double kLargestSafe = sizeof(T) == 4 ? 0x1p96 : 0x1p992;
template <typename R> constexpr double kLargestSafe<Complex<R>> = sizeof(R) == 4 ? 0x1p30 : 0x1p478;

extern "C" {  // SCALAR is defined by staging.py, which builds each dtype when it is first needed
__global__ void autotune_stage(Staging<SCALAR> s) { stage(s); }
__global__ void autotune_restore_nan(Staging<SCALAR> s) { restore_nan(s); }
__global__ void autotune_clamp_pivots(Staging<SCALAR> s) { clamp_pivots(s); }
__global__ void autotune_stage_for_matinv(Staging<SCALAR> s) { stage_for_matinv(s, kLargestSafe<SCALAR>); }
}
