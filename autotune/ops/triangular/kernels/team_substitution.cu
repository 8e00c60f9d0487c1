// A solve with given factors: a triangle, an LU, or a Cholesky factor.
#include "substitution.cuh"

constexpr int kMostThreads = 256;
constexpr int kRegisters = (kSlots + 2) * PANEL * sizeof(T) / 4 + 48;  // or the compiler takes all that it may

extern "C" __global__ void __launch_bounds__(kMostThreads, larger(65536 / (kMostThreads * kRegisters), 1))
    autotune_fused(const SolveCall call) {
  Substitution(call).solve_with(call.input, call.batch_stride, call.row_stride, call.column_stride);
}
