// After inverse iteration: checks each vector's residual, takes from it what it shares with the one before, and
// normalises it. Two eigenvalues may still be too close to part, but hardly ever three.
// A block has a few neighbouring vectors, and several threads for each share its rows.
#include "tridiagonal.cuh"

constexpr int kVectors = VECTORS, kSharers = THREADS / kVectors;
constexpr double kLargestResidual = kIsSingle ? 0x1p-24 : 0x1p-40;  // beside the matrix's norm

struct Sums { double squares, overlap, squares_before, residual; };

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ EigenArgs args) {
  const int n = args.n, blocks = ceil_div(n, kVectors), matrix = blockIdx.x / blocks, sharer = threadIdx.x / kVectors;
  const int wanted = blockIdx.x % blocks * kVectors + threadIdx.x % kVectors, index = min(wanted, n - 1), before = max(index - 1, 0);
  if (!args.findings_of(matrix).is_dense) return;  // and not `has_failed`, which may change while this block starts
  const Band* band = args.band_of(matrix);
  const double* roots = args.roots + i64(matrix) * n;
  const auto at = [&](int row, int vector) { return args.line(args.iterates, matrix, row)[vector]; };

  Sums sums = {};
#pragma unroll 4
  for (int row = sharer; row < n; row += kSharers) {
    const int next = min(row + 1, n - 1);
    const double own = at(row, index), other = at(row, before), after = next > row ? band[next].before : 0;
    sums.squares += own * own, sums.overlap += own * other, sums.squares_before += other * other;
    sums.residual += squared(band[row].before * at(max(row - 1, 0), index) + (band[row].diagonal - roots[index]) * own + after * at(next, index));
  }
  Sums* parts = reinterpret_cast<Sums*>(shared_memory) + threadIdx.x % kVectors;
  parts[sharer * kVectors] = sums, sums = {};
  __syncthreads();
  for (int other = 0; other < kSharers; ++other) {
    const Sums part = parts[other * kVectors];
    sums = {sums.squares + part.squares, sums.overlap + part.overlap, sums.squares_before + part.squares_before, sums.residual + part.residual};
  }
  const double share = index ? sums.overlap / sums.squares_before : 0, squares = fnma(share, sums.overlap, sums.squares);
  if (!(sums.residual < squares * squared(kLargestResidual * fmax(-roots[0], roots[n - 1])))) args.fail(matrix);
  const double scale = rsqrt(squares);
  if (wanted >= n) return;
#pragma unroll 4
  for (int row = sharer; row < n; row += kSharers) args.line(args.unit_vectors, matrix, row)[index] = fnma(share, at(row, before), at(row, index)) * scale;
}
