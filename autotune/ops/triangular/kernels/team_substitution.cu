// A solve with given factors: a triangle, an LU, or a Cholesky factor.
#include "substitution.cuh"

constexpr int kPitch = kSlots * SPREAD + 1;  // odd, so that a matrix can be filled by rows too
constexpr int kMostThreads = 256;
constexpr int kRegisters = (kSlots + 2) * PANEL * sizeof(T) / 4 + 48;  // or the compiler takes all that it may

// Only the triangles that are used. Each matrix gets as many threads as there are to spare.
__device__ void start_loading_matrices(const SolveCall& call, const Substitution& block, T* staged) {
  constexpr int kLeastThreads = SIZE <= 8 ? 8 : SIZE <= 16 ? 16 : 32;
  int threads = blockDim.x;
  while (threads > kLeastThreads && threads * block.matrices > blockDim.x) threads /= 2;
  const bool has_lower = call.forward != kSkipped, has_upper = call.backward != kSkipped;
#pragma unroll 1
  for (int matrix = threadIdx.x / threads; matrix < block.matrices; matrix += blockDim.x / threads)
#pragma unroll 1
    for (int is_mirror = 0; is_mirror <= call.is_mirrored; ++is_mirror) {
      const bool reads_lower = has_lower && !is_mirror, reads_upper = has_upper && is_mirror == call.is_mirrored;
      const int least = reads_upper ? -SIZE : 0, most = reads_lower ? SIZE : -is_mirror;  // of row - column
      start_loading<kPitch, kLeastThreads>(
          staged + matrix * call.n * kPitch, call.input + (block.first_matrix + matrix) * call.batch_stride, call.n,
          is_mirror ? call.column_stride : call.row_stride, is_mirror ? call.row_stride : call.column_stride,
          threadIdx.x % threads, threads, [&](int below) { return least <= below && below <= most; });
    }
}

// Each row follows the swaps backwards by itself, which is quicker than one thread making them all.
__device__ void follow_swaps(const SolveCall& call, const Substitution& block, unsigned char* row_at) {
  for (unsigned index = threadIdx.x; index < block.matrices * SIZE; index += blockDim.x) {
    const int* pivots = call.pivots + (block.first_matrix + index / SIZE) * call.n;
    int row = index % SIZE;
#pragma unroll 8
    for (int k = call.n - 1; k >= 0; --k) {
      const int other = call.row_named_by(pivots[k]);
      row = row == k ? other : row == other ? k : row;
    }
    row_at[index] = row;
  }
}

extern "C" __global__ void __launch_bounds__(kMostThreads, larger(65536 / (kMostThreads * kRegisters), 1))
    autotune_fused(const SolveCall call) {
  const Substitution block(call);
  T* staged = reinterpret_cast<T*>(shared_memory);
  auto* row_at = reinterpret_cast<unsigned char*>(staged + call.matrices_a_block * call.n * kPitch);
  start_loading_matrices(call, block, staged);
  if (call.swaps != kNoSwaps) follow_swaps(call, block, row_at);
  finish_copies();
  block.solve<kPitch>([&](int matrix) { return staged + matrix * call.n * kPitch; }, [&](int matrix) { return row_at + matrix * SIZE; });
}
