// Adds up the parts of a product whose long sums were split. A group of lanes has one entry of the result.
#include "large.cuh"

struct SumArgs { FIELDS(SumArgs) };

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const SumArgs args) {
  constexpr int kEntries = 32 / LANES;  // for a warp
  const int lane = threadIdx.x % 32, own = (blockIdx.x * THREADS + threadIdx.x) / 32 * kEntries + lane % kEntries;
  T sum = T(0);
#pragma unroll 8
  for (int part = lane / kEntries; part < args.count; part += LANES) sum = sum + args.parts[i64(part) * args.entries + min(own, args.entries - 1)];
  sum = sum_over_warp(sum, kEntries);
  if (lane < kEntries && own < args.entries) args.target[own] = sum;
}
