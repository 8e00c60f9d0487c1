// stein: the eigenvectors of a tridiagonal matrix by two steps of inverse iteration, in double precision.
// A thread has one, and solves by an LDLᵀ factorisation without pivoting. The vectors are stored side by side, by rows.
#include "tridiagonal.cuh"

constexpr int kAhead = 16;  // rows that are loaded together, since each step waits for the one before it

struct InverseIteration {
  const EigenArgs& args;
  const int matrix, index, n = args.n;
  const Band* const band = args.band_of(matrix);
  double *const reciprocals = args.line(args.reciprocals, matrix, 0) + index, *const vector = args.line(args.iterates, matrix, 0) + index;

  // With the first forward substitution, from a random start.
  __device__ void factor(double root) const {
    double reciprocal = 0, solved = 0;
    for (int first = 0; first < n; first += kAhead) {
      Band own[kAhead];
      unrolled<kAhead>([&](int step) { own[step] = band[min(first + step, n - 1)]; });
      unrolled<kAhead>([&](int step) {
        const int row = first + step;
        const double shifted = own[step].diagonal - root, least = 0x1p-60 * (fabs(own[step].diagonal) + fabs(own[step].before) + 0x1p-120);
        const double pivot = fnma(squared(own[step].before), reciprocal, shifted);
        solved = fnma(own[step].before * reciprocal, solved, noise(row * n + index));
        reciprocal = reciprocal_of(fabs(pivot) < least ? least : pivot);
        if (row < n) reciprocals[i64(row) * args.pitch] = reciprocal, vector[i64(row) * args.pitch] = solved;
      });
    }
  }

  // With L, or with DLᵀ from the last row up.
  template <bool kIsBackward>
  __device__ void substitute() const {
    double solved = 0, carried = 0;
    for (int first = 0; first < n; first += kAhead) {
      const auto row_at = [&](int step) { return kIsBackward ? max(n - 1 - first - step, 0) : min(first + step, n - 1); };
      double given[kAhead], reciprocal[kAhead], before[kAhead];
      unrolled<kAhead>([&](int step) {
        const i64 row = row_at(step);
        given[step] = vector[row * args.pitch], reciprocal[step] = reciprocals[row * args.pitch], before[step] = band[row].before;
      });
      unrolled<kAhead>([&](int step) {
        if (kIsBackward) solved = fnma(carried * reciprocal[step], solved, given[step] * reciprocal[step]), carried = before[step];
        else solved = fnma(carried * before[step], solved, given[step]), carried = reciprocal[step];
        if (first + step < n) vector[i64(row_at(step)) * args.pitch] = solved;
      });
    }
  }

  // Pivots are neither tiny nor huge, so two steps of Newton's method do without a division's special cases.
  static __device__ double reciprocal_of(double value) {
#ifdef __CUDA_ARCH__
    double near;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(near) : "d"(value));
    const double error = fma(-value, near, 1.0);
    near = fma(fma(error, error, error), near, near);
    return fma(fma(-value, near, 1.0), near, near);
#else
    return 1 / value;
#endif
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ EigenArgs args) {
  const int blocks = ceil_div(args.n, THREADS), matrix = blockIdx.x / blocks, index = blockIdx.x % blocks * THREADS + threadIdx.x;
  if (index >= args.n || !args.needs_solving(matrix)) return;
  const InverseIteration own{args, matrix, index};
  own.factor(args.roots[i64(matrix) * args.n + index]);
  own.substitute<true>();
  own.substitute<false>();
  own.substitute<true>();
}
