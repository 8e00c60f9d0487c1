// The LU of large matrices with partial pivoting, in one launch (docs/kernels.md).
//
// A block keeps one strip in its registers. It applies the steps of the earlier strips as they are published,
// CHUNK at a time, and then makes its own. No row is moved: `position` says where the swaps would have put it,
// and blocked_rows.cu moves the rows afterwards.
#include "pivots.cuh"
#include "strips.cuh"

constexpr int kChunk = CHUNK;

__device__ inline unsigned largest_in_warp(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  for (int apart = 16; apart; apart /= 2) value = max(value, from_lane_at(value, apart));
  return value;
#endif
}
// A claim is a candidate's leading bits and its row in one word, so that one reduction finds the pivot.
constexpr unsigned kRowBits = 2047;
static_assert(kMaxWarps * kRowsOfWarp <= kRowBits + 1);

__device__ inline bool is_near(unsigned claim, unsigned other) { return (claim ^ other) - 1 < kRowBits; }

// A warp's best row.
struct alignas(8) Bid { unsigned claim; int is_in_doubt; };
struct Offer { Row row; int position; };

struct Shared : Mailbox {
  Strip::Turning turning;
  Row pivot_rows[kChunk], upper[kChunk];  // before and after they are solved for
  Run<kChunk> lower[kChunk];
  Bid bids[2][kMaxWarps];  // in this step and the next
  Offer offers[2][kMaxWarps];
  Real exact[kMaxWarps];
};

struct Factoring {
  const BlockedCall& call;
  Shared& shared;
  const int matrix;
  T* const lu = call.factor + matrix * call.in_factor.matrix + row_in(0);  // at this thread's first row
  int* const positions = call.position + i64(matrix) * call.n + row_in(0);
  Strip strip;
  int position[kRows];  // -1 past the last row
  int own_pivot;  // each of the first threads notes that of one column

  // A later strip may have moved `positions` on. That changes nothing for the rows that these steps chose.
  __device__ void apply_steps(int first) {
    T multipliers[kChunk][kRows];
    // The rows that were chosen before are not loaded, and those past the matrix count among them.
    each_of<kChunk>([&](int step) {
      const T* column = lu + (first + step) * call.n;
      each_of<kRows>([&](int slot) {
        multipliers[step][slot] = T(0);
        load_if(position[slot] >= first, column + 32 * slot, multipliers[step][slot]);
      });
    });
    each_of<kRows>([&](int slot) { load_if(position[slot] >= first, positions + 32 * slot, position[slot]); });
    each_of<kRows>([&](int slot) {
      if (const unsigned own = position[slot] - first; own < kChunk) {
        Run<kChunk> left;
        each_of<kChunk>([&](int step) { left.at[step] = multipliers[step][slot]; });
        shared.lower[own] = left;
        strip.pass_row(slot, shared.pivot_rows[own]);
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

  // Returns the block's highest claim, and whether another is near it.
  // Each warp offers its best row before the block knows the winner, which saves a barrier.
  template <int kLive>
  __device__ __forceinline__ Bid auction(int k, const unsigned (&claims)[kRows]) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned best = 0;
    each_of<kRows>([&](int slot) { best = max(best, claims[slot]); });
    best = largest_in_warp(best);
    bool is_in_doubt = false;
    Offer& offer = shared.offers[k & 1][warp];
    each_of<kRows>([&](int slot) {
      is_in_doubt |= is_near(claims[slot], best);
      if (row_in(slot) == (best & kRowBits)) strip.pass_row<kLive>(slot, offer.row), offer.position = position[slot];
    });
    shared.bids[k & 1][warp] = {best, __any_sync(kWholeWarp, is_in_doubt)};
    __syncthreads();
    const Bid other = shared.bids[k & 1][min(lane, int(blockDim.x / 32) - 1)];
    best = largest_in_warp(other.claim);
    return {best, __any_sync(kWholeWarp, is_near(other.claim, best) | (other.claim == best & other.is_in_doubt))};
  }

  __device__ Real largest_in_block(Real value) {
#pragma unroll 1
    for (int apart = 16; apart; apart /= 2) value = fmax(value, from_lane_at(value, apart));
    __syncthreads();
    if (threadIdx.x % 32 == 0) shared.exact[threadIdx.x / 32] = value;
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < blockDim.x / 32; ++warp) value = fmax(value, shared.exact[warp]);
    return value;
  }

  // The slow way, for sizes that are near a tie, extreme, zero or NaN. Only the largest get a claim, and among
  // them the first position wins, as in LAPACK. Returns that size.
  __device__ Real claim_exactly(int k, unsigned (&claims)[kRows]) {
    Real sizes[kRows], largest = 0;
    each_of<kRows>([&](int slot) {
      // cuBLAS and MAGMA keep a NaN that stands on the diagonal. Any other NaN ranks as zero.
      const Real size = pivot_size(call, strip.at[slot][0]), infinity = __int_as_float(0x7f800000);
      const bool keeps_nan = position[slot] == k && !call.cusolvers_panels;
      sizes[slot] = position[slot] < k ? Real(-1) : keeps_nan ? fmin(size, infinity) : fmax(size, Real(0));
      largest = fmax(largest, sizes[slot]);
    });
    largest = largest_in_block(largest);
    each_of<kRows>([&](int slot) { claims[slot] = sizes[slot] == largest ? ~position[slot] * (kRowBits + 1) | row_in(slot) : 0; });
    return largest;
  }

  template <int kLive>
  __device__ __forceinline__ void step(int k) {
    unsigned claims[kRows];
    each_of<kRows>([&](int slot) {
      const unsigned claim = (leading_bits(pivot_size(call, strip.at[slot][0])) & ~kRowBits) | row_in(slot);
      claims[slot] = position[slot] < k ? 0 : claim;
    });
    Bid best = auction<kLive>(k, claims);
    const auto offer = [&]() -> const Offer& { return shared.offers[k & 1][(best.claim & kRowBits) / kRowsOfWarp]; };
    T multipliers[kRows];
    const auto divide = [&](FactorPivot pivot) { each_of<kRows>([&](int slot) { multipliers[slot] = pivot.multiplier(strip.at[slot][0]); }); };
    divide(FactorPivot(offer().row.at[0], Usual()));
    if (best.is_in_doubt | !is_usual(best.claim)) {
      if (claim_exactly(k, claims) == 0 && threadIdx.x == 0 && !call.info[matrix]) call.info[matrix] = k + 1;
      best = auction<kLive>(k, claims);
      const T pivot = offer().row.at[0];
      if (call.has_flaw && threadIdx.x == 0 && (pivot == T(0) || !isfinite(magnitude(pivot)))) *call.has_flaw = 1;
      divide(FactorPivot(pivot));
    }

    const Run<kLive> row = reinterpret_cast<const Run<kLive>&>(offer().row);
    const int chosen = offer().position;
    T* column = lu + k * call.n;
    each_of<kRows>([&](int slot) {
      const int was = position[slot];
      position[slot] = was == chosen ? k : was == k ? chosen : was;
      store_if(was >= 0, column + 32 * slot, position[slot] > k ? multipliers[slot] : strip.at[slot][0]);
      multipliers[slot] = position[slot] > k ? multipliers[slot] : T(0);
    });
    if (threadIdx.x == (k & (kColumns - 1))) own_pivot = chosen + 1;
    strip.subtract<kLive, 1>(multipliers, row.at);
  }

  // As cuSOLVER does in the rows that are left, when it comes to a panel.
  __device__ void read_nan_as_zero(int k) {
    Strip::each_entry([&](int slot, int column) {
      if (position[slot] >= k && isnan(magnitude(strip.at[slot][column]))) strip.at[slot][column] = T(0);
    });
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
      each_of<kRows>([&](int slot) { store_if(position[slot] >= 0, positions + 32 * slot, position[slot]); });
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
  Factoring own{call, shared_as<Shared>(ticket), matrix};
  own.strip.load(call, matrix, first, own.shared.turning);
  each_of<kRows>([&](int slot) { own.position[slot] = row_in(slot) < call.n ? row_in(slot) : -1; });
  if (first == 0 && threadIdx.x == 0) call.info[matrix] = 0;

  int start_of_panel = first / 64 * 64;  // or negative, if stock does not run cuSOLVER
  while (start_of_panel >= 0 && !(call.cusolvers_panels >> start_of_panel / 64 & 1)) start_of_panel -= 64;
#pragma unroll 1
  for (int k = 0, published = 0;; k += kChunk) {
    if (k == start_of_panel) own.read_nan_as_zero(k);
    if (k == first) break;
    if (published < k + kChunk) published = tasks.wait_for(matrix, k + kChunk);
    own.apply_steps(k);
  }
  own.own_steps<kColumns>(first, tasks);
  if (const int k = first + threadIdx.x; k < min(first + kColumns, call.n)) call.pivots[i64(matrix) * call.n + k] = own.own_pivot;
  if (first + kColumns >= call.n)
    each_of<kRows>([&](int slot) { if (own.position[slot] >= 0) call.order[i64(matrix) * call.n + own.position[slot]] = row_in(slot); });
}
}
