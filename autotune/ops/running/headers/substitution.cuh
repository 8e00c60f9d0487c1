// Substitution with matrices of up to SIZE rows, which a block holds in shared memory. A group of SPREAD lanes
// holds a panel of PANEL vectors in its registers, each lane with every SPREAD-th row of them.
#pragma once
#include "solves.cuh"

constexpr int kSlots = divided_up(SIZE, SPREAD);
constexpr int kStepsAtOnce = PANEL == 1 ? 4 : 1;

template <typename R>
__device__ R from_lane_in_group(R value, int lane) { return __shfl_sync(kWholeWarp, value, lane, SPREAD); }
template <typename R>
__device__ Complex<R> from_lane_in_group(Complex<R> value, int lane) {
  return {from_lane_in_group(value.re, lane), from_lane_in_group(value.im, lane)};
}

// Rows from n on hold anything. They are never passed on, and never stored.
struct Panel {
  const int lane = threadIdx.x % SPREAD;
  T x[kSlots][PANEL];

  template <bool kIsForward, int kPitch>
  __device__ __forceinline__ void substitute(const T* matrix, int n, Diagonal diagonal) {
#pragma unroll
    for (int turn = 0; turn < kSlots; ++turn) {
      const int slot = kIsForward ? turn : kSlots - 1 - turn, steps = min(n - slot * SPREAD, SPREAD);
      if (steps <= 0) continue;
      const Divisor divisor(diagonal == kDivides ? matrix[min(slot * SPREAD + lane, n - 1) * (kPitch + 1)] : T(1));
#pragma unroll(kStepsAtOnce)
      for (int step = 0; step < steps; ++step) {
        const int owner = kIsForward ? step : steps - 1 - step;
        const T* column = matrix + (slot * SPREAD + owner) * kPitch + lane;
        T solved[PANEL];
#pragma unroll
        for (int j = 0; j < PANEL; ++j) solved[j] = from_lane_in_group(divisor.divide(x[slot][j]), owner);
#pragma unroll
        for (int other = kIsForward ? slot : 0; other <= (kIsForward ? kSlots - 1 : slot); ++other) {
          // A factor of zero would not do for the solved rows, since it turns infinity into NaN.
          const bool is_due = other != slot || (kIsForward ? lane > owner : lane < owner);
          const T factor = column[other * SPREAD];
#pragma unroll
          for (int j = 0; j < PANEL; ++j) x[other][j] = is_due ? less_product(x[other][j], factor, solved[j]) : x[other][j];
        }
      }
#pragma unroll
      for (int j = 0; j < PANEL; ++j) x[slot][j] = divisor.divide(x[slot][j]);
    }
  }

  // Calls visit(entry, vector, row) for each entry within the matrix.
  template <typename Visit>
  __device__ __forceinline__ void each(int n, Visit visit) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot * SPREAD + lane >= n) continue;
#pragma unroll
      for (int j = 0; j < PANEL; ++j) visit(x[slot][j], j, slot * SPREAD + lane);
    }
  }
};

// One block's matrices, and its part of their vectors.
struct Substitution {
  const SolveCall& call;
  const i64 first_matrix, first_vector;
  const int matrices, vectors;

  __device__ explicit Substitution(const SolveCall& call)
      : call(call), first_matrix(i64(blockIdx.x / call.parts) * call.matrices_a_block),
        first_vector(i64(blockIdx.x % call.parts) * call.vectors_a_block),
        matrices(min(call.batch - first_matrix, i64(call.matrices_a_block))),
        vectors(min(call.vectors - first_vector, i64(call.vectors_a_block))) {}

  // For each row of the LU, `rows` says where it stood before the swaps.
  template <int kPitch, typename Row>
  __device__ void solve_panel(const T* own, const Row* rows, int matrix, int first, bool is_stored) const {
    const int n = call.n;
    Panel panel;
    i64 starts[PANEL];
    const auto find_starts = [&](const VectorStrides& strides) {
#pragma unroll
      for (int j = 0; j < PANEL; ++j)
        starts[j] = call.start_of(strides, first_matrix + matrix, first_vector + min(first + j, vectors - 1));
    };
#pragma unroll
    for (int index = 0; index < kSlots * PANEL; ++index) panel.x[index / PANEL][index % PANEL] = T(0);
    find_starts(call.in_rhs);
    panel.each(n, [&](T& entry, int j, int row) {
      entry = conjugate_if(call.conjugates_rhs, call.rhs[starts[j] + (call.swaps == kSwapsFirst ? rows[row] : row) * call.in_rhs.row]);
    });

    if (call.forward != kSkipped) panel.substitute<true, kPitch>(own, n, call.forward);
    panel.each(n, [&](T& entry, int, int) { entry = conjugate_if(call.is_mirrored, entry); });
    if (call.backward != kSkipped) panel.substitute<false, kPitch>(own, n, call.backward);

    find_starts(call.in_solution);
    panel.each(n, [&](T& entry, int j, int row) {
      const i64 at = starts[j] + (call.swaps == kSwapsLast ? rows[row] : row) * call.in_solution.row;
      if (is_stored && first + j < vectors) call.solution[at] = conjugate_if(call.conjugates_solution != call.is_mirrored, entry);
    });
  }

  // The whole block calls it. The two functions say where in shared memory each matrix and its rows are.
  template <int kPitch, typename MatrixAt, typename RowsAt>
  __device__ void solve(MatrixAt matrix_at, RowsAt rows_at) const {
    const unsigned panels = (vectors + PANEL - 1) / PANEL, count = matrices * panels;
    // A group past the end repeats the last panel, since its warp needs it for each shuffle.
    const unsigned warps_first = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0, 32) * (32 / SPREAD);
#pragma unroll 1
    for (unsigned first = warps_first; first < count; first += blockDim.x / SPREAD) {
      const unsigned own = first + threadIdx.x % 32 / SPREAD, taken = min(own, count - 1);
      const unsigned matrix = taken / panels;
      solve_panel<kPitch>(matrix_at(matrix), rows_at(matrix), matrix, taken % panels * PANEL, own == taken);
    }
  }
};
