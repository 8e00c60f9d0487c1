// Two passes in which a block has one column.
//
// The first turns G = ZᵀZ into (3I − G)/2, in place. Multiplying Z by that is a step of Newton and Schulz, which squares
// its distance from orthonormal. The second writes the results, with the rows back in their order.
#include "tridiagonal.cuh"

constexpr Real kLargestOverlap = 5e-4;  // whose square is a rounding in single precision
// Beside the largest entry. Under the first, a root is a zero that the jitter has moved. Up to the second it lacks digits.
constexpr double kLeastRoot = 0x1p-105, kLeastSureRoot = 0x1p-64;
constexpr double kSmallForEachRow = 25;  // as in running/grading.py

__device__ void correct_gram(const EigenArgs& args, i64 matrix, int column) {
  if (!args.findings_of(matrix).is_dense) return;
  T* gram = args.vectors + (matrix * args.n + column) * args.n;
#pragma unroll 4
  for (int row = threadIdx.x; row < args.n; row += THREADS) {
    const T excess = gram[row] - T(row == column);
    if (!(fabs(excess) < kLargestOverlap)) args.fail(matrix);
    gram[row] = T(row == column) - excess / 2;
  }
}

__device__ void write_results(const EigenArgs& args, i64 matrix, int column) {
  const Findings findings = args.findings_of(matrix);
  const int n = args.n;
  if (threadIdx.x == 0) {
    Real value = not_a_number<Real>();
    if (!findings.has_failed && findings.is_dense) {
      const double *roots = args.roots + matrix * n, root = roots[column];
      value = (fabs(root) < kLeastRoot ? 0 : root) * unit_with(findings.exponent).size;
      const bool is_small = fabs(root) * kSmallForEachRow * n < fmax(-roots[0], roots[n - 1]);
      const bool is_unsure = kLeastRoot <= fabs(root) && fabs(root) < kLeastSureRoot;
      const bool stock_does_better = findings.lacking_rows > 1 || findings.is_sparse || (findings.is_graded && args.leaves_small_values);
      if (!isfinite(value) || (findings.is_graded && is_unsure) || (is_small && stock_does_better)) *args.flag = 1;
    } else if (!findings.has_failed) {
      value = args.at(matrix, args.order[matrix * n + column], args.order[matrix * n + column]);
    }
    args.values[matrix * n + column] = value;
  }
  if (!args.vectors) return;
#pragma unroll 4
  for (int row = threadIdx.x; row < n; row += THREADS) {
    const int place = args.places[matrix * n + row];
    const T value = findings.is_dense ? args.line(args.sorted_vectors, matrix, column)[place] : T(place == column);
    args.vectors[(matrix * n + column) * n + row] = findings.has_failed ? not_a_number<T>() : value;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ EigenArgs args) {
  if (args.job == kCorrectGram) correct_gram(args, blockIdx.x / args.n, blockIdx.x % args.n);
  else write_results(args, blockIdx.x / args.n, blockIdx.x % args.n);
}
