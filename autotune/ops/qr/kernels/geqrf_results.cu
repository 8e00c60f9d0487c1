// What the recursive QR hands out: R, put together and scaled back, or the squared residuals of least squares.
// A block has one column.
#include "large.cuh"
#include "vectors.cuh"
#include "reflection.cuh"

struct ResultArgs { FIELDS(ResultArgs) };

__device__ void write_triangle(const ResultArgs& args, i64 matrix, int column) {
  const Real unit = unit_with(args.exponents[matrix * args.columns + column]).size;
  const int in_tops_from = column < args.count ? column - column % args.in_tops.vector : args.rows;
  for (int row = threadIdx.x; row < args.rows; row += THREADS) {
    T value = T(0);
    if (row <= column) {
      const T* from = row < in_tops_from ? &entry(args.source, args.in_source, matrix, row, column) : &entry(args.tops, args.in_tops, matrix, row - in_tops_from, column);
      value = times_real(*from, unit);
    }
    if (args.flag && row == column && !is_normal(real_part(value))) value = not_a_number<T>(), *args.flag = 1;
    args.triangle[(matrix * args.columns + column) * args.rows + row] = value;
  }
}

__device__ void write_residual(const ResultArgs& args, i64 matrix, int column) {
  Real *of_warps = reinterpret_cast<Real*>(shared_memory), sum = 0;
#pragma unroll 8
  for (int row = threadIdx.x; row < args.rows; row += THREADS) sum += squared(entry(args.source, args.in_source, matrix, row, column));
  sum = sum_over_warp(sum);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = sum_over_warp(threadIdx.x < THREADS / 32 ? of_warps[threadIdx.x] : Real(0));
  if (threadIdx.x == 0) args.residuals[matrix * args.columns + column] = sum;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const ResultArgs args) {
  if (args.residuals) write_residual(args, blockIdx.x / args.columns, blockIdx.x % args.columns);
  else write_triangle(args, blockIdx.x / args.columns, blockIdx.x % args.columns);
}
