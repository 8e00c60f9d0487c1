// stebz: every eigenvalue of a tridiagonal matrix, by multisection with Sturm sequences, in double precision.
//
// A group of lanes has one eigenvalue, and cuts its interval once for each lane. The cuts are even in the numbers' bit
// patterns, so a small eigenvalue gets as many digits as a large one. The sequence is that of the leading minors,
// which needs no division, and is scaled back every few steps.
#include "tridiagonal.cuh"

constexpr int kSteps = STEPS;
constexpr double kBound = 0x1p15;  // past every eigenvalue, in units of the largest entry

__device__ inline double number_at(i64 place) { return copysign(__longlong_as_double(llabs(place)), double(place)); }

// `band` has the squares of the entries off the diagonal, and whole runs of steps.
__device__ int count_below(const Band* band, int rows, double cut) {
  double minor = 1, before = 0;
  int count = 0;
#pragma unroll 2
  for (int first = 0; first < rows; first += kSteps) {
    unrolled<kSteps>([&](int step) {
      const Band own = band[first + step];
      const double next = fma(own.diagonal - cut, minor, -own.before * before);
      count += unsigned(__double2hiint(next) ^ __double2hiint(minor)) >> 31;
      before = minor, minor = next;
    });
    const double scale = __hiloint2double(2046 - max(max(exponent_bits(minor), exponent_bits(before)), 1) << 20, 0);
    minor *= scale, before *= scale;
  }
  return count;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ EigenArgs args) {
  const int lanes = args.lanes, blocks = ceil_div(args.n * lanes, THREADS), rows = ceil_div(args.n, kSteps) * kSteps;
  const int matrix = blockIdx.x / blocks, index = (blockIdx.x % blocks * THREADS + threadIdx.x) / lanes, lane = threadIdx.x % lanes;
  if (!args.needs_solving(matrix)) return;
  Band* band = reinterpret_cast<Band*>(shared_memory);
  for (int row = threadIdx.x; row < rows; row += THREADS) {
    const Band own = args.band_of(matrix)[min(row, args.n - 1)];
    band[row] = row < args.n ? Band{own.diagonal, squared(own.before)} : Band{2 * kBound, 0x1p-240};
  }
  __syncthreads();

  // The eigenvalue is at `low`, or less than `width` places after it.
  i64 low = -__double_as_longlong(kBound);
  const unsigned long long least_width = kIsSingle && !args.reflections ? 1 << 24 : 1;
  for (unsigned long long width = -2ull * low; width > least_width;) {
    width = (width + lanes) / (lanes + 1);
    int passed = count_below(band, rows, number_at(low + width * (lane + 1))) <= index;
    for (int distance = 1; distance < lanes; distance *= 2) passed += shfl_xor(passed, distance);
    low += width * passed;
  }
  if (lane == 0 && index < args.n) args.roots[i64(matrix) * args.n + index] = number_at(low + least_width / 2);
}
