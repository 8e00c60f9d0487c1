// Before the reduction: each row's largest entry, and in a second launch the rows' order. A warp has one row.
//
// Large rows go first, since Householder's reduction then keeps the small eigenvalues of a graded matrix best.
// A diagonal matrix is put in the order of its eigenvalues, and is then finished.
#include "tridiagonal.cuh"

constexpr Real kLeastScale = 0x1p-44;  // of a row, beside the largest. The later steps would lose its eigenvalue

__device__ void find_scale(const EigenArgs& args, i64 matrix, int row) {
  Real largest = 0, zero = 0;
#pragma unroll 8
  for (int column = threadIdx.x % 32; column < args.n; column += 32) {
    const T value = args.at(matrix, row, column);
    largest = fmax(largest, column == row ? 0 : fabs(value)), zero += value * 0;
  }
  unrolled<5>([&](int round) { largest = fmax(largest, shfl_xor(largest, 1 << round)); });
  zero = sum_over_warp(zero);
  if (threadIdx.x % 32) return;
  if (isnan(zero)) args.fail(matrix);
  if (largest > 0) args.findings_of(matrix).is_dense = 1;
  const Real diagonal = args.at(matrix, row, row), scale = fmax(largest, fabs(diagonal));
  args.scales[2 * matrix * args.n + row] = scale, args.scales[(2 * matrix + 1) * args.n + row] = -diagonal;
  raise_to(&args.findings_of(matrix).exponent, exponent_bits(scale));
}

// Whether most of a row is zero, leaving out the columns that are all zero. A row with only its diagonal does not count.
__device__ bool is_sparse(const EigenArgs& args, i64 matrix, int row, const Real* scales) {
  int entries = 0, columns = 0;
#pragma unroll 8
  for (int column = threadIdx.x % 32; column < args.n; column += 32)
    entries += column != row && args.at(matrix, row, column) != 0, columns += scales[column] != 0;
  entries = sum_over_warp(entries), columns = sum_over_warp(columns);
  return entries > 0 && 2 * entries < columns;
}

__device__ void find_place(const EigenArgs& args, i64 matrix, int row) {
  Findings& findings = args.findings_of(matrix);
  const Real *keys = args.scales + (2 * matrix + !findings.is_dense) * args.n, own = keys[row];
  int place = 0;
  bool is_small = false;
#pragma unroll 8
  for (int other = threadIdx.x % 32; other < args.n; other += 32)
    place += keys[other] > own || (keys[other] == own && other < row), is_small |= keys[other] > WIDEST_SPREAD * own;
  place = sum_over_warp(place), is_small = __any_sync(kWholeWarp, is_small);
  if (is_small && findings.is_dense && is_sparse(args, matrix, row, keys)) findings.is_sparse = 1;
  if (threadIdx.x % 32) return;
  args.places[matrix * args.n + row] = place, args.order[matrix * args.n + place] = row;
  if (own == 0) return;
  const Real scale = fabs(own) * unit_with(findings.exponent).reciprocal;
  if (findings.exponent == 0 || (findings.is_dense && scale < kLeastScale)) args.fail(matrix);
  if (is_small) findings.is_graded = 1;
  else if (findings.is_dense && fabs(args.at(matrix, row, row)) < own / (SLIGHT_FOR_EACH_ROW * args.n)) atomicAdd(&findings.lacking_rows, 1);
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ EigenArgs args) {
  const i64 warp = (i64(blockIdx.x) * THREADS + threadIdx.x) / 32, matrix = warp / args.n;
  if (matrix >= args.batch) return;
  if (args.job == kFindScales) find_scale(args, matrix, warp % args.n);
  else find_place(args, matrix, warp % args.n);
}
