// The inverse of a tile, by LU with partial pivoting and then both substitutions, as stock does it.
// Gauss-Jordan takes half the steps, but leaves a larger AX - I (docs/kernels.md).
//
// No row is ever moved: `position` says where the swaps would have put it. Step k hands U's column k to
// shared memory, and reuses its registers for column k of the inverse of L. Back substitution ends in place.
#include "tiles.cuh"

struct Own {
  GroupRow pivot_row[GROUPS];
  union {
    T slab[kSlab];
    T upper[SIZE * (SIZE - 1) / 2];  // by columns, without the diagonal
  };
  T below[2][kHeight];  // the pivot's column, of this step and the next
  T over_pivot[SIZE];
  int position[kHeight], row_at[SIZE], info;
};

__device__ inline int column_start(int k) { return k * (k - 1) / 2; }

// A candidate's magnitude and position in one word, so that one reduction finds the pivot. Magnitudes
// within 0.1% can tie, and then the first position wins, as it does for equal ones in LAPACK.
constexpr unsigned kPositions = SIZE < 64 ? 63 : 255;
static_assert(SIZE <= kPositions);

__device__ inline unsigned leading_bits(float size) { return __float_as_uint(size) << 1; }
__device__ inline unsigned leading_bits(double size) { return unsigned(__double2hiint(size)) << 1; }

__device__ unsigned claim(const Call& call, T value, int position, int k) {
  const auto size = magnitude(value);
  // cuBLAS and MAGMA keep a NaN that stands on the diagonal. Any other NaN ranks as zero.
  const bool counts = size > 0 || (size != 0 && position == k && !call.as_cusolver());
  const unsigned rank = !counts ? 0 : size > 0 ? (leading_bits(size) & ~kPositions) | (kPositions + 1) : ~kPositions;
  return position < k ? 0 : rank | (kPositions - position);
}

__device__ unsigned largest_in_group(Team team, unsigned value) {
#if __CUDA_ARCH__ >= 800 && LANES * GROUPS >= 32
  return __reduce_max_sync(team.acting(), value);
#else
#pragma unroll
  for (int apart = LANES / 2; apart; apart /= 2) value = max(value, __shfl_xor_sync(team.acting(), value, apart));
  return value;
#endif
}

// By the group that has column k.
__device__ void choose_pivot(const Call& call, Team team, Own& own, Tile& tile, int k) {
  unsigned best = 0;
  int best_slot = 0;
  T candidate = T(1);
  tile.each_row([&](int slot, auto&& row) {
    const unsigned offered = claim(call, row[0], own.position[team.row(slot)], k);
    if (offered > best) best = offered, best_slot = slot, candidate = row[0];
  });
  const unsigned winner = largest_in_group(team, best);
  const T over_candidate = reciprocal(candidate);
  const int chosen = kPositions - (winner & kPositions);
  tile.each_row([&](int slot, auto&& row) {
    const int was = own.position[team.row(slot)], now = was == chosen ? k : was == k ? chosen : was;
    own.position[team.row(slot)] = now;
    own.below[k % 2][team.row(slot)] = now > k ? row[0] : T(0);
    if (unsigned(now) < unsigned(k)) own.upper[column_start(k) + now] = row[0];
    row[0] = T(now == k);
  });
  if (best == winner) {
    own.row_at[k] = team.row(best_slot), own.over_pivot[k] = over_candidate;
    if (winner <= kPositions && !own.info) own.info = k + 1;
  }
}

// Takes a multiple of row k from each other row. `entry` gives what stands in a row's column k.
template <typename Entry>
__device__ void eliminate(const Call& call, Team team, Own& own, Tile& tile, int k, Entry entry) {
  const unsigned pivot_row = own.row_at[k];
  const T over_pivot = own.over_pivot[k];
  GroupRow& passed = own.pivot_row[team.group];
  if (pivot_row % LANES == team.lane)
    tile.with_row(pivot_row / LANES, [&](auto&& row) {
#pragma unroll
      for (int place = 0; place < kColumns; ++place) passed.at[place] = row[place];
    });
  __syncwarp();
  tile.update(0, call.n, [&](int slot) { return entry(team.row(slot)) * over_pivot; }, passed);
  __syncwarp();
}

extern "C" {
__device__ BlockShape autotune_block = Memory<Own>::kBlock;

__global__ void __launch_bounds__(kThreads, kBlocksAtOnce) autotune_fused(const Call call) {
  const Team team;
  const int n = call.n;
  Own& own = Memory<Own>::of(team);
  Tile tile(Memory<Own>::spilled());
  for (int row = team.rank; row < kHeight; row += kTeam) own.position[row] = row < n ? row : -1;
  if (team.rank == 0) own.info = 0;
  tile.load(call, team, own.slab);

  const bool has_columns = team.first_column_in_warp() < n;
#pragma unroll 1
  for (int k = 0; k < n; ++k) {
    if (GROUPS == 1 || team.group == k / kColumns) choose_pivot(call, team, own, tile, k);
    team.sync();
    if (has_columns) eliminate(call, team, own, tile, k, [&](int row) { return own.below[k % 2][row]; });
  }
  if (!has_columns) return;
#pragma unroll 1
  for (int k = n - 1; k > 0; --k)
    eliminate(call, team, own, tile, k, [&](int row) {
      const unsigned position = own.position[row];
      return position < unsigned(k) ? own.upper[column_start(k) + position] : T(0);
    });

  if (team.matrix >= call.batch) return;
  if (team.rank == 0) call.info[team.matrix] = own.info;
  T* result = call.result + team.matrix * n * n;
  int starts[kColumns];
#pragma unroll
  for (int place = 0; place < kColumns; ++place) {
    const int column = Tile::column_in(team, place, 2 * n - 1);
    starts[place] = column < n ? own.row_at[column] * n : -1;
  }
  tile.each_row([&](int slot, auto&& row) {
    const int position = own.position[team.row(slot)];
    if (position < 0) return;
    const T over_pivot = own.over_pivot[position];
#pragma unroll
    for (int place = 0; place < kColumns; ++place)
      if (starts[place] >= 0) result[starts[place] + position] = row[place] * over_pivot;
  });
}
}
