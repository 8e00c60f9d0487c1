// The steps of an LU with partial pivoting on a tile. No row is ever moved: `position` says where the swaps
// would have put it. Step k hands column k to shared memory, and leaves the identity's column in its place.
#pragma once
#include "pivots.cuh"
#include "tiles.cuh"

// What a team's steps share. An op adds the room for its columns, and keep(k, row, position, entry).
template <typename Pivot>
struct Steps {
  GroupRow pivot_row[GROUPS];
  T below[2][kHeight];  // the pivot's column, of this step and the next
  Pivot pivot[SIZE];
  int position[kHeight], row_at[SIZE], info;
};

// A candidate's leading bits and position in one word, so that one reduction finds the pivot. Sizes within
// 0.1% can tie, and then the first position wins, as it does for equal ones in LAPACK.
constexpr unsigned kPositions = SIZE < 64 ? 63 : 255;
static_assert(SIZE <= kPositions);

__device__ inline unsigned leading_bits(float size) { return __float_as_uint(size) << 1; }
__device__ inline unsigned leading_bits(double size) { return unsigned(__double2hiint(size)) << 1; }

__device__ unsigned claim(const Call& call, Real size, int position, int k) {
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
template <typename AnyCall, typename Own, typename Pivot>
struct Elimination {
  const AnyCall& call;
  const Team team;
  Own& own;
  Tile& tile;
  int position[kRows];  // up to date only in the group that chooses, until all have read them again

  __device__ void load() {
    for (int row = team.rank; row < kHeight; row += kTeam) own.position[row] = row < call.n ? row : -1;
    if (team.rank == 0) own.info = 0;
    tile.load(call, team, own.slab);
    if (GROUPS == 1) read_positions();
  }

  __device__ void read_positions() {
    each_slot([&](int slot) { position[slot] = own.position[team.row(slot)]; });
  }

  // Where candidates tie in their leading bits, it withdraws the claims of all but the largest.
  __device__ bool settle_ties(unsigned winner, unsigned (&claims)[kRows]) {
    const auto ties = [&](int slot) { return winner > kPositions && (claims[slot] ^ winner) <= kPositions; };
    bool has_rival = false;
    each_slot([&](int slot) { has_rival |= ties(slot) && claims[slot] != winner; });
    if (!__any_sync(team.acting(), has_rival)) return false;
    Real sizes[kRows], largest = 0;
    each_slot([&](int slot) { largest = fmax(largest, sizes[slot] = ties(slot) ? pivot_size(call, tile(slot, 0)) : Real(0)); });
#pragma unroll 1
    for (int apart = LANES / 2; apart; apart /= 2) largest = fmax(largest, __shfl_xor_sync(team.acting(), largest, apart));
    each_slot([&](int slot) { if (sizes[slot] < largest) claims[slot] = 0; });
    return true;
  }

  // By the group that has column k.
  __device__ void choose_pivot(int k) {
    unsigned claims[kRows], best, winner;
    int best_slot;
    Pivot candidate;
    each_slot([&](int slot) { claims[slot] = claim(call, pivot_size(call, tile(slot, 0)), position[slot], k); });
    const auto vote = [&] {
      T entry = T(1);
      best = best_slot = 0;
      each_slot([&](int slot) { if (claims[slot] > best) best = claims[slot], best_slot = slot, entry = tile(slot, 0); });
      winner = largest_in_group(team, best);
      candidate = Pivot(entry);
    };
    vote();
    if constexpr (OP != kInv)
      if (settle_ties(winner, claims)) vote();
    const int chosen = kPositions - (winner & kPositions);
    if (best == winner) {
      own.row_at[k] = team.row(best_slot), own.pivot[k] = candidate;
      if constexpr (OP != kInv) own.swapped_with[k] = chosen;
    }
    each_slot([&](int slot) {
      const int was = position[slot], now = position[slot] = was == chosen ? k : was == k ? chosen : was;
      if (GROUPS > 1) own.position[team.row(slot)] = now;
      own.below[k % 2][team.row(slot)] = now > k ? tile(slot, 0) : T(0);
      own.keep(k, team.row(slot), now, tile(slot, 0));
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
    const Pivot pivot = own.pivot[k];
    tile.update([&](int slot) { return pivot.multiplier(entry(slot)); }, passed);
    __syncwarp();
  }

  __device__ void step_forward(int k) {
    const int row = GROUPS > 1 ? own.row_at[k] : 0;
    const auto is_pivot = [&](int slot) { return GROUPS > 1 ? team.row(slot) == row : position[slot] == k; };
    eliminate(k, is_pivot, [&](int slot) { return own.below[k % 2][team.row(slot)]; });
  }

  // The inverse goes on in the columns that an LU is done with, and forms the inverse of L there.
  __device__ void factor() {
    const int n = call.n, first_column = team.first_column_in_warp();
    const int last_step = first_column >= n ? -1 : OP == kInv ? n - 1 : min(first_column + kColumnsInWarp, n) - 2;
#pragma unroll 1
    for (int k = 0; k < n; ++k) {
      if (GROUPS == 1 || team.group == k / kColumns) {
        if (GROUPS > 1 && k % kColumns == 0) read_positions();
        choose_pivot(k);
      }
      if (GROUPS > 1) team.sync();
      if (k <= last_step) step_forward(k);
    }
  }
};
