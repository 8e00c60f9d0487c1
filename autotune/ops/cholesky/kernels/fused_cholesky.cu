// The Cholesky factor of a tile, and the inverse from such a factor. In both, step k makes one vector of
// column k, and the columns after it lose a multiple of that vector.
//
// kCholesky: the vector is the factor's column.
// kCholeskyInverse: the steps are a forward substitution. They leave Y, the adjoint of the factor's inverse,
// in the upper triangle, while the rows below k still hold the factor. A second pass multiplies Y's adjoint
// by Y. That product is accurate only if the substitution starts from the factor's last row, so the factor
// is reflected on the way in, and the answer on the way out (docs/kernels.md).
#include "tiles.cuh"

struct Own {
  GroupRow adjoint[2][GROUPS];  // in the order that the tile's columns have in this step, and in the next
  T vector[2][kHeight];
  T slab[kSlab];
  int info;
};

// By the group that has column k.
__device__ void make_vector(const Call& call, Team team, Own& own, Tile& tile, int k) {
  T diagonal = T(0);
  each_slot([&](int slot) { diagonal = team.row(slot) <= k ? tile(slot, 0) : diagonal; });
  diagonal = from_lane(diagonal, k % LANES, LANES, team.acting());
  const auto pass_on = [&](int row, T factor, T value) {
    own.vector[k % 2][row] = factor;
    if (row < kWidth)
      own.adjoint[k % 2][row / kColumns].at[(row + kColumns - k % kColumns) % kColumns] = conjugate(value);
  };
  if constexpr (OP == kCholesky) {
    const auto root = sqrt(real_part(diagonal)), scale = 1 / root;
    if (team.lane == 0 && call.stops_cholesky(real_part(diagonal)) && !own.info) own.info = k + 1;
    T* result = call.result + team.matrix * call.n * call.n;
    each_slot([&](int slot) {
      const int i = team.row(slot);
      const T value = i < k ? T(0) : i == k ? T(root) : times_real(tile(slot, 0), scale);
      pass_on(i, value, value);
      if (i < call.n && team.matrix < call.batch) result[call.upper ? i * call.n + k : k * call.n + i] = value;
    });
  } else {
    const T scale = conjugate(reciprocal(diagonal));
    each_slot([&](int slot) {
      const int i = team.row(slot);
      const T value = i < k ? tile(slot, 0) * scale : i == k ? scale : -tile(slot, 0);
      pass_on(i, i <= k ? -value : T(0), i > k ? value : T(0));
      tile(slot, 0) = i <= k ? value : T(0);
    });
  }
}

// A warp leaves the steps once it is past its last column, and its columns stay in the places they then have.
__device__ inline int steps_that_update(int column, int n) { return min((column / kColumnsInWarp + 1) * kColumnsInWarp, n); }

// From the last row up, each row of Y leaves the tile, and its product with its own adjoint is added.
__device__ void multiply_by_adjoint(Team team, Own& own, Tile& tile, int n) {
  int entry_of[kRows];  // for each slot's row i, where column i stands in a row that is passed on
  each_slot([&](int slot) {
    const int i = min(team.row(slot), kWidth - 1);
    entry_of[slot] = i / kColumns * sizeof(GroupRow) +
                     (i + kColumns - steps_that_update(i, n) % kColumns) % kColumns * sizeof(T);
  });
  const int first_column = team.first_column_in_warp();
#pragma unroll 1
  for (int k = n - 1; k >= 0; --k) {
    GroupRow* passed = own.adjoint[(k + 1) % 2];  // some may still read the other, from the last step
    each_slot([&](int slot) {
      if (team.row(slot) != k) return;
      GroupRow row;
#pragma unroll
      for (int place = 0; place < kColumns; ++place) row.at[place] = tile(slot, place), tile(slot, place) = T(0);
      passed[team.group] = row;
    });
    team.sync();
    const auto column = [&](int slot) {
      return -conjugate(*reinterpret_cast<const T*>(reinterpret_cast<const char*>(passed) + entry_of[slot]));
    };
    if (first_column < n && first_column + kColumnsInWarp > k) tile.update_in_place(column, passed[team.group], k);
  }
}

extern "C" {
__device__ BlockShape autotune_block = Memory<Own>::kBlock;

__global__ void __launch_bounds__(kThreads, kBlocksAtOnce) autotune_fused(Call call) {
  static_assert(kWidth <= kHeight);
  call.transpose_if_upper();
  if constexpr (OP == kCholeskyInverse) call.reflect();
  const Team team;
  const int n = call.n;
  Own& own = Memory<Own>::of(team);
  Tile tile(Memory<Own>::spilled());
  if (team.rank == 0) own.info = 0;
  tile.load(call, team, own.slab);

  const int first_column = team.first_column_in_warp(), end_column = first_column + kColumnsInWarp;
#pragma unroll 1
  for (int k = 0; k < n; ++k) {
    if (GROUPS == 1 || team.group == k / kColumns) make_vector(call, team, own, tile, k);
    team.sync();
    const int first_due = OP == kCholesky ? k + 1 : 0;  // the factor's rows must move with the rest
    const bool is_due = first_column < n && end_column > (OP == kCholesky ? k + 1 : k);
    const auto vector = [&](int slot) { return own.vector[k % 2][team.row(slot)]; };
    if (is_due) tile.update(vector, own.adjoint[k % 2][team.group], first_due);
  }
  if constexpr (OP == kCholeskyInverse) multiply_by_adjoint(team, own, tile, n);

  if (team.matrix >= call.batch) return;
  if constexpr (OP == kCholesky) {
    if (team.rank == 0) call.info[team.matrix] = own.info;
  } else {
    T* last = call.result + (team.matrix + 1) * n * n - 1;
    each_slot([&](int slot) {
#pragma unroll
      for (int place = 0; place < kColumns; ++place) {
        const int i = team.row(slot), j = Tile::column_in(team, place, steps_that_update(first_column, n));
        if (i < n && j < n) last[-(j * n + i)] = call.upper ? tile(slot, place) : conjugate(tile(slot, place));
      }
    });
  }
}
}
