// Substitution with matrices of up to SIZE rows, which a block holds in shared memory. A group of SPREAD lanes
// holds a panel of PANEL vectors in its registers, each lane with every SPREAD-th row of them.
#pragma once
#include "solves.cuh"

constexpr int kSlots = divided_up(SIZE, SPREAD);
constexpr int kStepsAtOnce = PANEL == 1 ? 4 : 1;
constexpr int kColumnPitch = kSlots * SPREAD + 1;  // odd, so that it can be filled by rows too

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

  template <bool kIsForward>
  __device__ __forceinline__ void substitute(const T* matrix, int n, Diagonal diagonal) {
#pragma unroll
    for (int turn = 0; turn < kSlots; ++turn) {
      const int slot = kIsForward ? turn : kSlots - 1 - turn, steps = min(n - slot * SPREAD, SPREAD);
      if (steps <= 0) continue;
      const Divisor divisor(diagonal == kDivides ? matrix[min(slot * SPREAD + lane, n - 1) * (kColumnPitch + 1)] : T(1));
#pragma unroll(kStepsAtOnce)
      for (int step = 0; step < steps; ++step) {
        const int owner = kIsForward ? step : steps - 1 - step;
        const T* column = matrix + (slot * SPREAD + owner) * kColumnPitch + lane;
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
  const int n;
  const i64 first_matrix, first_vector;
  const int matrices, vectors;
  T* const staged;
  unsigned char* const row_at;  // for each row of each LU, where it stood before the swaps

  __device__ explicit Substitution(const SolveCall& call)
      : call(call), n(call.n), first_matrix(i64(blockIdx.x / call.parts) * call.matrices_a_block),
        first_vector(i64(blockIdx.x % call.parts) * call.vectors_a_block),
        matrices(min(call.batch - first_matrix, i64(call.matrices_a_block))),
        vectors(min(call.vectors - first_vector, i64(call.vectors_a_block))), staged(reinterpret_cast<T*>(shared_memory)),
        row_at(reinterpret_cast<unsigned char*>(staged + call.matrices_a_block * n * kColumnPitch)) {}

  // The lanes go along whichever way the entries are nearer, and a warp takes 32 / kLanes such lines at once.
  __device__ void start_loading(const T* input, i64 batch_stride, i64 row_stride, i64 column_stride) const {
    constexpr int kLanes = SIZE <= 8 ? 8 : SIZE <= 16 ? 16 : 32;
    const bool by_rows = column_stride < row_stride;
    const i64 near = min(row_stride, column_stride), far = max(row_stride, column_stride);
#pragma unroll 2
    for (unsigned line = threadIdx.x / kLanes; line < matrices * SIZE; line += blockDim.x / kLanes) {
      const int matrix = line / SIZE, across = line % SIZE;
      const T* from = input + (first_matrix + matrix) * batch_stride + across * far;
      T* to = staged + matrix * n * kColumnPitch;
#pragma unroll
      for (int turn = 0; turn < divided_up(SIZE, kLanes); ++turn) {
        const int along = turn * kLanes + threadIdx.x % kLanes, row = by_rows ? across : along, column = by_rows ? along : across;
        if (along >= n || across >= n || !call.reads(row, column)) continue;
        start_copy(to + column * kColumnPitch + row, from + along * near);
        if (call.is_mirrored && row > column) start_copy(to + row * kColumnPitch + column, from + along * near);
      }
    }
  }

  // Each row follows the swaps backwards by itself, which is quicker than one thread making them all.
  __device__ void follow_swaps() const {
    for (unsigned index = threadIdx.x; index < matrices * SIZE; index += blockDim.x) {
      const int* pivots = call.pivots + (first_matrix + index / SIZE) * n;
      int row = index % SIZE;
#pragma unroll 8
      for (int k = n - 1; k >= 0; --k) {
        const int other = call.row_named_by(pivots[k]);
        row = row == k ? other : row == other ? k : row;
      }
      row_at[index] = row;
    }
  }

  __device__ void solve_panel(int matrix, int first, bool is_stored) const {
    const T* own = staged + matrix * n * kColumnPitch;
    const unsigned char* rows = row_at + matrix * SIZE;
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

    if (call.forward != kSkipped) panel.substitute<true>(own, n, call.forward);
    panel.each(n, [&](T& entry, int, int) { entry = conjugate_if(call.is_mirrored, entry); });
    if (call.backward != kSkipped) panel.substitute<false>(own, n, call.backward);

    find_starts(call.in_solution);
    panel.each(n, [&](T& entry, int j, int row) {
      const i64 at = starts[j] + (call.swaps == kSwapsLast ? rows[row] : row) * call.in_solution.row;
      if (is_stored && first + j < vectors) call.solution[at] = conjugate_if(call.conjugates_solution != call.is_mirrored, entry);
    });
  }

  // The whole block calls it.
  __device__ void solve_with(const T* input, i64 batch_stride, i64 row_stride, i64 column_stride) const {
    start_loading(input, batch_stride, row_stride, column_stride);
    if (call.swaps != kNoSwaps) follow_swaps();
    finish_copies();
    const unsigned panels = (vectors + PANEL - 1) / PANEL, count = matrices * panels;
    // A group past the end repeats the last panel, since its warp needs it for each shuffle.
    const unsigned warps_first = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0, 32) * (32 / SPREAD);
#pragma unroll 1
    for (unsigned first = warps_first; first < count; first += blockDim.x / SPREAD) {
      const unsigned own = first + threadIdx.x % 32 / SPREAD, taken = min(own, count - 1);
      solve_panel(taken / panels, taken % panels * PANEL, own == taken);
    }
  }
};
