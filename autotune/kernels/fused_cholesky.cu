// The Cholesky factor of a tile, and the inverse from such a factor. In both, step k makes one vector v
// of column k, and the whole tile changes by v times its adjoint.
//
// kCholesky: v is the factor's column, and the rest of the matrix loses the product.
// kCholeskyInverse: down to row k, v is the adjoint of row k of the factor's inverse, and below that the
// factor's column, negated. Rows 0 to k gain the product: up to column k it adds to the answer, and further
// on it is the forward substitution for the rows to come. The rows below still hold the factor.
#include "tiles.cuh"

struct Own {
  GroupRow adjoint[2][GROUPS];  // in the order that the tile's columns have in this step, and in the next
  T vector[2][kHeight];
  T slab[kSlab];
  int info;
};

template <typename R>
__device__ R from_lane(Team team, R value, int lane) { return __shfl_sync(team.acting(), value, lane, LANES); }
template <typename R>
__device__ Complex<R> from_lane(Team team, Complex<R> value, int lane) {
  return {from_lane(team, value.re, lane), from_lane(team, value.im, lane)};
}

// By the group that has column k.
__device__ void make_vector(const Call& call, Team team, Own& own, Tile& tile, int k) {
  T diagonal = T(0);
  each_slot([&](int slot) { diagonal = team.row(slot) <= k ? tile(slot, 0) : diagonal; });
  diagonal = from_lane(team, diagonal, k % LANES);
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
      pass_on(i, i <= k ? -value : T(0), value);
      tile(slot, 0) = T(0);
    });
  }
}

extern "C" {
__device__ BlockShape autotune_block = Memory<Own>::kBlock;

__global__ void __launch_bounds__(kThreads, kBlocksAtOnce) autotune_fused(Call call) {
  static_assert(kWidth <= kHeight);
  call.transpose_if_upper();
  const Team team;
  const int n = call.n;
  Own& own = Memory<Own>::of(team);
  Tile tile(Memory<Own>::spilled());
  if (team.rank == 0) own.info = 0;
  tile.load(call, team, own.slab);

  const int first_column = team.first_column_in_warp(), end_column = first_column + 32 / LANES * kColumns;
#pragma unroll 1
  for (int k = 0; k < n; ++k) {
    if (GROUPS == 1 || team.group == k / kColumns) make_vector(call, team, own, tile, k);
    team.sync();
    const int first_due = OP == kCholesky ? k + 1 : 0;
    const auto vector = [&](int slot) { return own.vector[k % 2][team.row(slot)]; };
    if (first_column < n && end_column > first_due) tile.update(vector, own.adjoint[k % 2][team.group], first_due);
  }

  if (team.matrix >= call.batch) return;
  if constexpr (OP == kCholesky) {
    if (team.rank == 0) call.info[team.matrix] = own.info;
  } else {
    T* result = call.result + team.matrix * n * n;
    each_slot([&](int slot) {
#pragma unroll
      for (int place = 0; place < kColumns; ++place) {
        const int i = team.row(slot), j = Tile::column_in(team, place, n);
        if (i < n && j < n) result[j * n + i] = call.upper ? conjugate(tile(slot, place)) : tile(slot, place);
      }
    });
  }
}
}
