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
  const bool counts = size > 0 || (size != 0 && position == k && !call.as_cusolver);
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

// One thread's part in it.
struct Inversion {
  const Call& call;
  const Team team;
  Own& own;
  Tile& tile;
  int position[kRows];  // up to date only in the group that chooses, until all have read them again

  __device__ void read_positions() {
    each_slot([&](int slot) { position[slot] = own.position[team.row(slot)]; });
  }

  // By the group that has column k.
  __device__ void choose_pivot(int k) {
    unsigned best = 0;
    int best_slot = 0;
    T candidate = T(1);
    each_slot([&](int slot) {
      const unsigned offered = claim(call, tile(slot, 0), position[slot], k);
      if (offered > best) best = offered, best_slot = slot, candidate = tile(slot, 0);
    });
    const unsigned winner = largest_in_group(team, best);
    const T over_candidate = reciprocal(candidate);
    if (best == winner) own.row_at[k] = team.row(best_slot), own.over_pivot[k] = over_candidate;
    const int chosen = kPositions - (winner & kPositions);
    each_slot([&](int slot) {
      const int was = position[slot], now = position[slot] = was == chosen ? k : was == k ? chosen : was;
      if (GROUPS > 1) own.position[team.row(slot)] = now;
      own.below[k % 2][team.row(slot)] = now > k ? tile(slot, 0) : T(0);
      if (unsigned(now) < unsigned(k)) own.upper[column_start(k) + now] = tile(slot, 0);
      tile(slot, 0) = T(now == k);
    });
    if (winner <= kPositions && team.lane == 0 && !own.info) own.info = k + 1;
  }

  // Takes a multiple of row k from each other row. `entry` gives what stands in a slot's column k.
  template <typename IsPivot, typename Entry>
  __device__ void eliminate(int k, IsPivot is_pivot, Entry entry) {
    GroupRow& passed = own.pivot_row[team.group];
    each_slot([&](int slot) {
      if (!is_pivot(slot)) return;
      GroupRow row;  // or each store would wait for a load of a spilled slot
#pragma unroll
      for (int place = 0; place < kColumns; ++place) row.at[place] = tile(slot, place);
      passed = row;
    });
    __syncwarp();
    const T over_pivot = own.over_pivot[k];
    tile.update([&](int slot) { return entry(slot) * over_pivot; }, passed);
    __syncwarp();
  }

  __device__ void step_forward(int k) {
    const int row = GROUPS > 1 ? own.row_at[k] : 0;
    const auto is_pivot = [&](int slot) { return GROUPS > 1 ? team.row(slot) == row : position[slot] == k; };
    eliminate(k, is_pivot, [&](int slot) { return own.below[k % 2][team.row(slot)]; });
  }

  __device__ void step_back(int k) {
    const T* column = own.upper + column_start(k);
    const auto above = [&](int slot) { return unsigned(position[slot]) < unsigned(k) ? column[position[slot]] : T(0); };
    eliminate(k, [&](int slot) { return position[slot] == k; }, above);
  }

  __device__ void store() {
    const int n = call.n;
    T* result = call.result + team.matrix * n * n;
    T over_pivot[kRows];
    each_slot([&](int slot) { over_pivot[slot] = own.over_pivot[max(position[slot], 0)]; });
#pragma unroll
    for (int place = 0; place < kColumns; ++place) {
      const int k = Tile::column_in(team, place, 2 * n - 1);
      T* column = result + own.row_at[min(k, n - 1)] * n;
      each_slot([&](int slot) {
        if (k < n && position[slot] >= 0) column[position[slot]] = tile(slot, place) * over_pivot[slot];
      });
    }
    if (team.rank == 0) call.info[team.matrix] = own.info;
  }
};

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

  Inversion inversion{call, team, own, tile};
  if (GROUPS == 1) inversion.read_positions();
  const bool has_columns = team.first_column_in_warp() < n;
#pragma unroll 1
  for (int k = 0; k < n; ++k) {
    if (GROUPS == 1 || team.group == k / kColumns) {
      if (GROUPS > 1 && k % kColumns == 0) inversion.read_positions();
      inversion.choose_pivot(k);
    }
    if (GROUPS > 1) team.sync();
    if (has_columns) inversion.step_forward(k);
  }
  if (!has_columns) return;
  if (GROUPS > 1) inversion.read_positions();
#pragma unroll 1
  for (int k = n - 1; k > 0; --k) inversion.step_back(k);
  if (team.matrix < call.batch) inversion.store();
}
}
