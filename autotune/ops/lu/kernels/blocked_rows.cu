// The small jobs around a blocked LU: following its swaps, moving rows, and the determinant.
#include "blocked.cuh"
#include "copies.cuh"
#include "determinant.cuh"

enum Job { kFollowSwaps, kMoveRows, kDeterminant };

// From `pivots` to `order` and `position`. Each thread follows one place back through all the swaps.
__device__ void follow_swaps(const BlockedCall& call) {
  const int n = call.n, parts = divided_up(n, blockDim.x), place = blockIdx.x % parts * blockDim.x + threadIdx.x;
  const i64 start = i64(blockIdx.x / parts) * n;
  int* swapped_with = reinterpret_cast<int*>(shared_memory);
  // A program may pass any numbers as pivots, and none must lead outside the matrix.
  for (int k = threadIdx.x; k < n; k += blockDim.x) swapped_with[k] = min(unsigned(call.pivots[start + k] - 1), unsigned(n - 1));
  __syncthreads();
  if (place >= n) return;
  int row = place;
#pragma unroll 8
  for (int k = n - 1; k >= 0; --k) {
    const int other = swapped_with[k];
    row = row == k ? other : row == other ? k : row;
  }
  call.order[start + place] = row, call.position[start + row] = place;
}

// In each of the target's vectors, place i gets what stood in place order[i].
__device__ void move_rows(const BlockedCall& call) {
  const int n = call.n, parts = (call.vectors - 1) / call.vectors_a_block + 1, matrix = blockIdx.x / parts;
  const i64 first = i64(blockIdx.x % parts) * call.vectors_a_block, step = call.in_target.row;
  const int count = min(i64(call.vectors_a_block), call.vectors - first);
  T* held = reinterpret_cast<T*>(shared_memory);
  const auto start = [&](int vector) { return call.target + call.start_of(call.in_target, matrix, first + vector); };
  for (int vector = 0; vector < count; ++vector) {
    const T* from = start(vector);
    for (int row = threadIdx.x; row < n; row += blockDim.x) start_copy(held + vector * n + row, from + row * step);
  }
  finish_copies();
  for (int row = threadIdx.x; row < n; row += blockDim.x) {
    const T* from = held + call.order[i64(matrix) * n + row];
    for (int vector = 0; vector < count; ++vector) start(vector)[row * step] = from[vector * n];
  }
}

// By one warp for each matrix.
__device__ void take_determinant(const BlockedCall& call) {
  const i64 matrix = blockIdx.x, n = call.n;
  Determinant whole;
  for (int k = threadIdx.x; k < n; k += 32) whole.take(call, call.factor[(matrix * n + k) * n + k], call.pivots[matrix * n + k] != k + 1);
  whole.join_lanes(call, kWholeWarp, 32);
  if (threadIdx.x == 0) whole.store(call, matrix);
}

extern "C" __global__ void autotune_fused(const __grid_constant__ BlockedCall call) {
  if (call.job == kFollowSwaps) follow_swaps(call);
  else if (call.job == kMoveRows) move_rows(call);
  else take_determinant(call);
}
