// The matrix exponential by scaling and squaring, with a Taylor polynomial in Horner's form over A².
//
// Each matrix is scaled by its own 1-norm, to under 1/2. A few threads have one matrix, padded to SIZE, and each holds a
// tile of it whose rows and columns lie evenly apart. The factors of a product go through shared memory.
//
// One large entry scales all the others down to where 1 + x rounds them away, as an incoming gradient does in the
// backward pass. So a diagonal entry is kept as its distance from 1 for as long as it is near 1.
#include "common.cuh"

struct ExpArgs { FIELDS(ExpArgs) };

constexpr int N = SIZE, kTile = TILE, kSide = N / kTile, kPitch = N | 1, kDegree = kIsSingle ? 8 : 16;

struct SharedStorage {
  T left[N][kPitch], right[N][kPitch], diagonal[kPitch];
};
static_assert(sizeof(SharedStorage) == STORAGE_BYTES);

using Tile = T[kTile][kTile];

template <typename Act>
__device__ __forceinline__ void each_entry(Act act) {
#pragma unroll
  for (int index = 0; index < kTile * kTile; ++index) act(index / kTile, index % kTile);
}

struct Exponential {
  SharedStorage& shared = reinterpret_cast<SharedStorage*>(shared_memory)[threadIdx.x / (kSide * kSide)];
  const int top = threadIdx.x / kSide % kSide, left = threadIdx.x % kSide;
  Tile a, x;

  __device__ int row(int down) const { return top + down * kSide; }
  __device__ int column(int across) const { return left + across * kSide; }
  __device__ bool is_diagonal(int down, int across) const { return down == across && top == left; }

  __device__ __forceinline__ void share(const Tile& tile, T (&to)[N][kPitch]) const {
    each_entry([&](int down, int across) { to[row(down)][column(across)] = tile[down][across]; });
  }

  // Adds `factor` times `shared.right` to x.
  __device__ __forceinline__ void add_product(const T (&factor)[N][kPitch], int n) {
#pragma unroll 4
    for (int k = 0; k < n; ++k)
      each_entry([&](int down, int across) { x[down][across] = fma(factor[row(down)][k], shared.right[k][column(across)], x[down][across]); });
  }

  // Returns how often the result must be squared. A matrix whose norm is not finite becomes NaN.
  __device__ __forceinline__ int scale(int n) {
    share(a, shared.right);
    __syncthreads();
    for (int own = top * kSide + left; own < n; own += kSide * kSide) {
      Real sum = 0;
      for (int k = 0; k < n; ++k) sum += fabs(real_part(shared.right[k][own])) + fabs(imaginary_part(shared.right[k][own]));
      shared.diagonal[own] = T(sum);
    }
    __syncthreads();
    Real norm = 0, zero = 0;
    for (int k = 0; k < n; ++k) norm = fmax(norm, real_part(shared.diagonal[k])), zero += real_part(shared.diagonal[k]) * 0;
    const int squarings = zero == 0 && norm >= Real(0.5) ? ilogb(norm) + 2 : 0;
    const Real factor = ldexp(Real(1), -squarings) + zero;
    each_entry([&](int down, int across) { a[down][across] = times_real(a[down][across], factor); });
    return squarings;
  }

  // Leaves exp(A) − I in x.
  __device__ __forceinline__ void sum_series(int n) {
    share(a, shared.right);
    __syncthreads();
    each_entry([&](int down, int across) { x[down][across] = T(0); });
    add_product(shared.right, n);
    share(x, shared.left);
    // Each step makes I + A/k + A²X/(k(k + 1)), which is the series from its term k − 1 on, over that term.
#pragma unroll 1
    for (int k = kDegree - 1; k > 0; k -= 2) {
      const Real over_k = 1 / Real(k), over_next = 1 / Real(k + 1);
      if (k < kDegree - 1) {
        __syncthreads();
        share(x, shared.right);
        __syncthreads();
        each_entry([&](int down, int across) { x[down][across] = T(0); });
        add_product(shared.left, n);
      }
      each_entry([&](int down, int across) {
        x[down][across] = times_real(a[down][across] + times_real(x[down][across], over_next), over_k);
        if (k > 1 && is_diagonal(down, across)) x[down][across] = x[down][across] + T(1);
      });
    }
  }

  // With X = D + F, where D is diagonal and F is not, X² = D² + DF + FD + F².
  __device__ __forceinline__ void square(int times, int n) {
    T less_one[kTile], whole[kTile];  // of the diagonal
    each_entry([&](int down, int across) {
      if (down == across) less_one[down] = x[down][down], whole[down] = x[down][down] + T(1);
      if (is_diagonal(down, across)) x[down][down] = T(0);
    });
#pragma unroll 1
    for (; __syncthreads_or(times > 0); --times) {
      share(x, shared.right);
      each_entry([&](int down, int across) { if (is_diagonal(down, across)) shared.diagonal[row(down)] = whole[down]; });
      __syncthreads();
      if (times <= 0) continue;
      each_entry([&](int down, int across) {
        if (!is_diagonal(down, across)) x[down][across] = (shared.diagonal[row(down)] + shared.diagonal[column(across)]) * x[down][across];
      });
      add_product(shared.right, n);
      each_entry([&](int down, int across) {
        if (!is_diagonal(down, across)) return;
        less_one[down] = fma(less_one[down], T(2) + less_one[down], x[down][down]);
        whole[down] = fma(whole[down], whole[down], x[down][down]), x[down][down] = T(0);
        if (squared(less_one[down]) < Real(0.25)) whole[down] = T(1) + less_one[down];
        else less_one[down] = whole[down] - T(1);
      });
    }
    each_entry([&](int down, int across) { if (is_diagonal(down, across)) x[down][down] = whole[down]; });
  }
};

extern "C" __global__ void __launch_bounds__(MATRICES * kSide * kSide) KERNEL(const ExpArgs args) {
  const i64 matrix = i64(blockIdx.x) * MATRICES + threadIdx.x / (kSide * kSide);
  const int n = args.n;
  Exponential own;
  const auto is_inside = [&](int down, int across) { return matrix < args.batch && own.row(down) < n && own.column(across) < n; };
  each_entry([&](int down, int across) {
    const i64 place = matrix * args.matrix_stride + own.row(down) * args.row_stride + own.column(across) * args.column_stride;
    own.a[down][across] = is_inside(down, across) ? conjugate_if(args.is_conjugated, args.input[place]) : T(0);
  });
  const int squarings = own.scale(n);
  own.sum_series(n);
  own.square(squarings, n);
  each_entry([&](int down, int across) {
    if (is_inside(down, across)) args.result[(matrix * n + own.row(down)) * n + own.column(across)] = own.x[down][across];
  });
}
