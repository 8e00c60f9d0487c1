// A solve with given factors of a few rows: a triangle, an LU, or a Cholesky factor.
#include "thread_solves.cuh"

extern "C" __global__ void __launch_bounds__(kMostThreads) autotune_fused(const SolveCall call) {
  const Run run(call);
  run.start_loading_matrices();
  if (call.swaps != kNoSwaps) run.start_loading_pivots();
  run.start_loading_vectors();
  finish_copies();
  run.solve_vectors();
}
