// A thread for each matrix of exactly SIZE rows, all of it in registers. A warp moves its matrices through
// shared memory, so that its loads and stores are coalesced.
#include "fused.cuh"

constexpr int N = SIZE, kElements = N * N;
constexpr int kPitch = kElements | 1;  // odd, so that the lanes meet different banks
constexpr int kTurns = divided_up(32, kElements * sizeof(T));  // the least matrices would keep too few loads in flight
constexpr int kPerWarp = 32 * kTurns, kWarps = kElements * sizeof(T) > 128 ? 2 : 4;

// Each takes the matrix in `a`, writes the answer to `out` in column-major order, and returns info.

__device__ int invert(const Call& call, T (&a)[N][N], T* out) {
  int info = 0, row_at[N];
#pragma unroll
  for (int i = 0; i < N; ++i) row_at[i] = i;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    int best = k;
    auto largest = magnitude(a[k][k]);
    if (call.as_cusolver && isnan(largest)) largest = 0;
#pragma unroll
    for (int i = k + 1; i < N; ++i)
      if (magnitude(a[i][k]) > largest) best = i, largest = magnitude(a[i][k]);
    if (!info && largest == 0) info = k + 1;
    // Every row is offered the swap, since a register has no address.
#pragma unroll
    for (int i = k + 1; i < N; ++i) {
      const auto offer = [&](auto& one, auto& other) {
        const auto was_one = one, was_other = other;
        one = i == best ? was_other : was_one, other = i == best ? was_one : was_other;
      };
      offer(row_at[k], row_at[i]);
#pragma unroll
      for (int j = 0; j < N; ++j) offer(a[k][j], a[i][j]);
    }
    a[k][k] = reciprocal(a[k][k]);
#pragma unroll
    for (int i = k + 1; i < N; ++i) {
      a[i][k] = a[i][k] * a[k][k];
#pragma unroll
      for (int j = k + 1; j < N; ++j) a[i][j] = less_product(a[i][j], a[i][k], a[k][j]);
    }
  }
#pragma unroll
  for (int j = 0; j < N; ++j) {
    T x[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x[i] = T(i == j);
#pragma unroll
      for (int k = j; k < i; ++k) x[i] = less_product(x[i], a[i][k], x[k]);
    }
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
#pragma unroll
      for (int k = N - 1; k > i; --k) x[i] = less_product(x[i], a[i][k], x[k]);
      out[row_at[j] * N + i] = x[i] = x[i] * a[i][i];
    }
  }
  return info;
}

__device__ int place(const Call& call, int row, int column) {
  return call.upper ? row * N + column : column * N + row;
}

__device__ int cholesky(const Call& call, T (&a)[N][N], T* out) {
  int info = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const auto pivot = real_part(a[k][k]), root = sqrt(pivot), scale = 1 / root;
    if (!info && call.stops_cholesky(pivot)) info = k + 1;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      out[place(call, i, k)] = a[i][k] = i < k ? T(0) : i == k ? T(root) : times_real(a[i][k], scale);
#pragma unroll
      for (int j = k + 1; j <= i; ++j) a[i][j] = less_product(a[i][j], a[i][k], conjugate(a[j][k]));
    }
  }
  return info;
}

__device__ int cholesky_inverse(const Call& call, T (&a)[N][N], T* out) {
#pragma unroll
  for (int i = 0; i < N; ++i) a[i][i] = reciprocal(a[i][i]);
  // The factor's inverse W takes its place. It solves WL = I, since LW = I loses accuracy in the product.
#pragma unroll
  for (int j = N - 2; j >= 0; --j)
#pragma unroll
    for (int i = N - 1; i > j; --i) {
      T sum = T(0);
#pragma unroll
      for (int k = i; k > j; --k) sum = less_product(sum, a[i][k], a[k][j]);
      a[i][j] = sum * a[j][j];
    }
#pragma unroll
  for (int j = 0; j < N; ++j)
#pragma unroll
    for (int i = j; i < N; ++i) {
      T sum = T(0);
#pragma unroll
      for (int k = i; k < N; ++k) sum = less_product(sum, -conjugate(a[k][i]), a[k][j]);
      out[place(call, j, i)] = conjugate(sum);
      out[place(call, i, j)] = sum;
    }
  return 0;
}

extern "C" {
__device__ BlockShape autotune_block = {32 * kWarps, kPerWarp * kWarps, kWarps * kPerWarp * kPitch * sizeof(T)};

__global__ void __launch_bounds__(32 * kWarps) autotune_fused(Call call) {
  call.transpose_if_upper();
  const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const i64 first = (i64(blockIdx.x) * kWarps + warp) * kPerWarp;
  if (first >= call.batch) return;
  const unsigned count = min(call.batch - first, i64(kPerWarp));
  T* staged = reinterpret_cast<T*>(shared_memory) + warp * kPerWarp * kPitch;

  const T* input = call.input + first * call.batch_stride;
  const i64 near = min(call.row_stride, call.column_stride), far = max(call.row_stride, call.column_stride);
#pragma unroll 16
  for (unsigned turn = 0; turn < kElements * kTurns; ++turn) {
    const unsigned index = turn * 32 + lane, matrix = index / kElements, along = index % N, across = index / N % N;
    // Past the end it reads the last matrix again: a branch would make each load wait for the one before.
    staged[matrix * kPitch + (call.is_row_major() ? along * N + across : across * N + along)] =
        input[min(matrix, count - 1) * call.batch_stride + along * near + across * far];
  }
  __syncwarp();

  for (unsigned matrix = lane; matrix < count; matrix += 32) {
    T a[N][N], *own = staged + matrix * kPitch;
#pragma unroll
    for (int index = 0; index < kElements; ++index) a[index % N][index / N] = call.as_read(own[index]);
    if constexpr (OP == kInv) call.info[first + matrix] = invert(call, a, own);
    if constexpr (OP == kCholesky) call.info[first + matrix] = cholesky(call, a, own);
    if constexpr (OP == kCholeskyInverse) cholesky_inverse(call, a, own);
  }
  __syncwarp();

  T* result = call.result + first * kElements;
#pragma unroll 16
  for (unsigned turn = 0; turn < kElements * kTurns; ++turn) {
    const unsigned index = turn * 32 + lane;
    const T value = staged[index + index / kElements * (kPitch - kElements)];
    if (index < count * kElements) result[index] = value;
  }
}
}
