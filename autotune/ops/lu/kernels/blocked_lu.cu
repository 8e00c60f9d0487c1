// The LU of large matrices with partial pivoting, in one launch (docs/blocked-kernels.md).
//
// A block keeps one strip in its registers. It applies the steps of the earlier strips as they are published,
// CHUNK at a time, and then makes its own. No row is moved: `position` says where the swaps would have put it,
// and blocked_rows.cu moves the rows afterwards.
#include "pivots.cuh"
#include "strips.cuh"

constexpr int kChunk = CHUNK;
using Row = Run<kColumns>;

__device__ inline unsigned largest_in_warp(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  for (int apart = 16; apart; apart /= 2) value = max(value, from_lane_at(value, apart));
  return value;
#endif
}
// Sizes are not negative, so their bits have their order.
__device__ inline float largest_in_warp(float size) { return __int_as_float(largest_in_warp(__float_as_uint(size))); }
__device__ inline double largest_in_warp(double size) {
  const unsigned own = __double2hiint(size), high = largest_in_warp(own);
  return __hiloint2double(high, largest_in_warp(own == high ? unsigned(__double2loint(size)) : 0u));
}

// A warp's best row. Among equal sizes the first position has the highest rank, as in LAPACK. No row has rank 0.
struct alignas(2 * sizeof(Real)) Candidate {
  Real size;
  unsigned rank;

  static constexpr int kPositions = 1 << 16;
  static __device__ unsigned rank_of(int position) { return (kPositions - position) * kMaxWarps + threadIdx.x / 32; }
  static __device__ int position_of(unsigned rank) { return kPositions - rank / kMaxWarps; }
};

struct Shared : Mailbox {
  Strip::Turning turning;
  Row pivot_rows[kChunk], upper[kChunk];  // before and after they are solved for
  Run<kChunk> lower[kChunk];
  Row offered[2][kMaxWarps];  // in this step and the next
  Candidate candidates[2][kMaxWarps];
};

struct Factoring {
  const BlockedCall& call;
  Shared& shared;
  const int matrix;
  T* const lu = call.factor + matrix * call.in_factor.matrix;
  int* const positions = call.position + i64(matrix) * call.n;
  Strip strip;
  int position[kRows];  // -1 past the last row

  // A later strip may have moved `positions` on. That changes nothing for the rows that these steps chose.
  __device__ void apply_steps(int first) {
    T multipliers[kChunk][kRows];
    each_of<kRows>([&](int slot) {
      const int row = min(row_in(slot), call.n - 1);
      each_of<kChunk>([&](int step) { multipliers[step][slot] = lu[(first + step) * call.n + row]; });
      position[slot] = row_in(slot) < call.n ? positions[row] : -1;
    });
    each_of<kRows>([&](int slot) {
      if (const unsigned own = position[slot] - first; own < kChunk) {
        Run<kChunk> left;
        each_of<kChunk>([&](int step) { left.at[step] = multipliers[step][slot]; });
        shared.lower[own] = left;
        pass_row<kColumns>(slot, shared.pivot_rows[own]);
      }
    });
    __syncthreads();
    if (threadIdx.x < kColumns) {
      T column[kChunk];
      each_of<kChunk>([&](int row) {
        const Run<kChunk> left = shared.lower[row];
        column[row] = shared.pivot_rows[row].at[threadIdx.x];
        each_of<kChunk>([&](int step) { if (step < row) column[row] = less_product(column[row], left.at[step], column[step]); });
      });
      each_of<kChunk>([&](int row) { shared.upper[row].at[threadIdx.x] = column[row]; });
    }
    __syncthreads();
    each_of<kChunk>([&](int step) {
      each_of<kRows>([&](int slot) { if (position[slot] <= first + step) multipliers[step][slot] = T(0); });
      const Row row = shared.upper[step];
      strip.subtract(multipliers[step], row.at);
    });
  }

  template <int kLive>
  __device__ __forceinline__ void pass_row(int slot, Row& to) const {
    Run<kLive> row;
    each_of<kLive>([&](int column) { row.at[column] = strip.at[slot][column]; });
    reinterpret_cast<Run<kLive>&>(to) = row;
  }

  // Each warp offers its best row before the block knows the winner, which saves a barrier.
  template <int kLive>
  __device__ __forceinline__ Candidate choose_pivot(int k) {
    Real sizes[kRows], largest = 0;
    each_of<kRows>([&](int slot) {
      // cuBLAS and MAGMA keep a NaN that stands on the diagonal. Any other NaN ranks as zero.
      const Real size = pivot_size(call, strip.at[slot][0]), infinity = __int_as_float(0x7f800000);
      sizes[slot] = position[slot] < k ? Real(-1) : position[slot] == k && !call.as_cusolver ? fmin(size, infinity) : fmax(size, Real(0));
      largest = fmax(largest, sizes[slot]);
    });
    Candidate best{largest_in_warp(largest), 0};
    each_of<kRows>([&](int slot) { if (sizes[slot] == best.size) best.rank = max(best.rank, Candidate::rank_of(position[slot])); });
    best.rank = largest_in_warp(best.rank);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    each_of<kRows>([&](int slot) {
      if (position[slot] == Candidate::position_of(best.rank)) pass_row<kLive>(slot, shared.offered[k % 2][warp]);
    });
    if (lane == 0) shared.candidates[k % 2][warp] = best;
    __syncthreads();
    const Candidate other = shared.candidates[k % 2][min(lane, int(blockDim.x / 32) - 1)];
    best.size = largest_in_warp(other.size);
    best.rank = largest_in_warp(other.size == best.size ? other.rank : 0u);
    return best;
  }

  template <int kLive>
  __device__ __forceinline__ void step(int k) {
    const Candidate best = choose_pivot<kLive>(k);
    const int chosen = Candidate::position_of(best.rank);
    const Run<kLive> row = reinterpret_cast<const Run<kLive>&>(shared.offered[k % 2][best.rank % kMaxWarps]);
    ExactPivot pivot(row.at[0], Usual());
    if (!is_usual_size(best.size)) {
      pivot = ExactPivot(row.at[0]);
      if (best.size == 0 && threadIdx.x == 0 && !call.info[matrix]) call.info[matrix] = k + 1;
    }
    T multipliers[kRows];
    each_of<kRows>([&](int slot) {
      const int was = position[slot];
      position[slot] = was == chosen ? k : was == k ? chosen : was;
      const T entry = strip.at[slot][0], multiplier = pivot.multiplier(entry);
      multipliers[slot] = position[slot] > k ? multiplier : T(0);
      if (was >= 0) lu[k * call.n + row_in(slot)] = position[slot] > k ? multiplier : entry;
    });
    if (threadIdx.x == 0) call.pivots[i64(matrix) * call.n + k] = chosen + 1;
    strip.subtract<kLive, 1>(multipliers, row.at);
  }

  // The later steps have fewer columns left, and take a shorter loop.
  template <int kLive>
  __device__ __forceinline__ void own_steps(int k, Tasks& tasks) {
    constexpr int kSteps = smaller(kLive, 8);
    const int end = min(k + kSteps, call.n);
#pragma unroll 1
    while (k < end) {
      step<kLive>(k);
      if (++k % kChunk && k < call.n) continue;
      each_of<kRows>([&](int slot) { if (position[slot] >= 0) positions[row_in(slot)] = position[slot]; });
      if (k < call.n) tasks.publish(matrix, k);
    }
    if constexpr (kLive > kSteps) own_steps<kLive - kSteps>(k, tasks);
  }
};

extern "C" {
__device__ SharedBytes<Shared> autotune_block;

__global__ void __launch_bounds__(32 * kMaxWarps, BLOCKS) autotune_fused(const __grid_constant__ BlockedCall call) {
  Tasks tasks(call);
  const int ticket = tasks.take_ticket(), matrix = ticket % call.batch, first = ticket / call.batch * kColumns;
  Factoring own{call, *reinterpret_cast<Shared*>(shared_memory), matrix};
  own.strip.load(call, matrix, first, own.shared.turning);
  if (call.as_cusolver)
    Strip::each_entry([&](int slot, int column) { if (isnan(magnitude(own.strip.at[slot][column]))) own.strip.at[slot][column] = T(0); });
  each_of<kRows>([&](int slot) { own.position[slot] = row_in(slot) < call.n ? row_in(slot) : -1; });
  if (first == 0 && threadIdx.x == 0) call.info[matrix] = 0;

#pragma unroll 1
  for (int k = 0, published = 0; k < first; k += kChunk) {
    if (published < k + kChunk) published = tasks.wait_for(matrix, k + kChunk);
    own.apply_steps(k);
  }
  own.own_steps<kColumns>(first, tasks);
  if (first + kColumns >= call.n)
    each_of<kRows>([&](int slot) { if (own.position[slot] >= 0) call.order[i64(matrix) * call.n + own.position[slot]] = row_in(slot); });
}
}
