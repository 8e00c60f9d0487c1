// The LU of matrices that each fit in one thread's registers. kLu may add the determinant, and kSolve solves.
#include "determinant.cuh"
#include "thread_lu.cuh"
#include "thread_solves.cuh"

__device__ __forceinline__ void factor(const SolveCall& call, const Run& run, unsigned matrix) {
  T a[N][N], *own = run.staged_matrices + matrix * kMatrixPitch;
  int* pivots = run.staged_pivots + matrix * kVectorPitch;
#pragma unroll
  for (int index = 0; index < kElements; ++index) a[index % N][index / N] = call.as_read(own[index]);
  const int info = factor_in_registers<FactorPivot>(call, a, [&](int k, int row) { pivots[k] = row + 1; });
#pragma unroll
  for (int index = 0; index < kElements; ++index) own[index] = a[index % N][index / N];
  if (call.info) call.info[run.first_matrix + matrix] = info;
  if (OP != kLu || !call.determinant) return;
  Determinant determinant;
#pragma unroll 1
  for (int k = 0; k < N; ++k) determinant.take(call, own[k * N + k], pivots[k] != k + 1);
  determinant.store(call, run.first_matrix + matrix);
}

extern "C" __global__ void __launch_bounds__(kMostThreads) autotune_fused(const SolveCall call) {
  const Run run(call);
  run.start_loading_matrices();
  if constexpr (OP == kSolve) run.start_loading_vectors();
  finish_copies();
#pragma unroll 1
  for (unsigned matrix = threadIdx.x; matrix < run.matrices; matrix += blockDim.x) factor(call, run, matrix);
  __syncthreads();

  // Blocks that share a matrix each factor it, and the first of them stores the LU.
  const unsigned shared = run.skipped > 0, count = run.matrices - shared;
  const i64 first = run.first_matrix + shared;
  Run::store<kElements, kMatrixPitch>(call.result + first * kElements, run.staged_matrices + shared * kMatrixPitch, count);
  Run::store<N, kVectorPitch>(call.pivots + first * N, run.staged_pivots + shared * kVectorPitch, count);
  if constexpr (OP == kSolve) run.solve_vectors();
}
