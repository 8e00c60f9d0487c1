// The inverse of a tile, by LU with partial pivoting and then both substitutions, as stock does it.
// Gauss-Jordan takes half the steps, but leaves a larger AX - I (docs/kernels.md).
//
// The LU's steps leave U in shared memory, and the inverse of L in the tile. Back substitution ends in place.
#include "elimination.cuh"

__device__ inline int column_start(int k) { return k * (k - 1) / 2; }

struct Own : Steps<InversePivot> {
  union {
    T slab[kSlab];
    T upper[SIZE * (SIZE - 1) / 2];  // by columns, without the diagonal
  };

  __device__ void keep(int k, int, int position, T entry) {
    if (unsigned(position) < unsigned(k)) upper[column_start(k) + position] = entry;
  }
};

struct Inversion : Elimination<Call, Own, InversePivot> {
  __device__ void step_back(int k) {
    pass_row([&](int slot) { return position[slot] == k; });
    __syncwarp();
    const T *column = own.upper + column_start(k), over_pivot = own.pivot[k].reciprocal();
    const auto above = [&](int slot) { return unsigned(position[slot]) < unsigned(k) ? column[position[slot]] : T(0); };
    tile.update([&](int slot) { return above(slot) * over_pivot; }, own.pivot_row[team.group]);
    __syncwarp();
  }

  __device__ void store() {
    const int n = call.n;
    T* result = call.result + team.matrix * n * n;
    T over_pivot[kRows];
    each_slot([&](int slot) { over_pivot[slot] = own.pivot[max(position[slot], 0)].reciprocal(); });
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
  Tile tile(Memory<Own>::spilled());
  Inversion inversion{{call, team, Memory<Own>::of(team), tile}};
  inversion.start();
  tile.load(call, team, inversion.own.slab);
  inversion.factor();
  if (team.first_column_in_warp() >= call.n) return;
  if (GROUPS > 1) inversion.read_positions();
#pragma unroll 1
  for (int k = call.n - 1; k > 0; --k) inversion.step_back(k);
  if (team.matrix < call.batch) inversion.store();
}
}
