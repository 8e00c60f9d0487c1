// The Cholesky factor of large matrices, in one launch (docs/kernels.md).
// The target is the upper factor U, and `factor` is its adjoint. The host gives a lower one as its transpose.
//
// A block has one tile of U. Off the diagonal, that is a tile of the solution of UᴴU = A, as in any substitution.
// Each column of tiles is a chain.
#include "products.cuh"

static_assert(kWidth == kTile);

// Row k goes to shared memory in step k, not yet divided by its root. What stands below the diagonal is rubbish.
__device__ void factor_on_diagonal(const BlockedCall& call, Tile& tile) {
  auto& rows = tile.shared.solved;
  int info = 0;
  each_of<kRows>([&](int slot) {
    const int steps = min(8, call.n - tile.first_row - 8 * slot);
#pragma unroll 1
    for (int owner = 0; owner < steps; ++owner) {
      const int k = 8 * slot + owner;
      Run<kColumns> own, &passed = reinterpret_cast<Run<kColumns>&>(rows[k][tile.own_column]);
      each_of<kColumns>([&](int place) { own.at[place] = tile.at[slot][place]; });
      if (tile.group == owner) passed = own;
      __syncthreads();
      own = passed;
      T above[kRows];
      each_of<kRows>([&](int later) { if (later >= slot) above[later] = conjugate(rows[k][8 * later + tile.group]); });
      const Real pivot = real_part(rows[k][k]);
      Real scale = usual_reciprocal(pivot);
      if (!is_usual_size(pivot)) {
        scale = 1 / sqrt(pivot);
        each_of<kRows>([&](int later) { if (later >= slot) above[later] = times_real(above[later], scale); });
        if (!info && pivot <= 0) info = tile.first_row + k + 1;
      }
      each_of<kColumns>([&](int place) {
        const T scaled = times_real(own.at[place], scale);
        each_of<kRows>([&](int later) { if (later >= slot) tile.at[later][place] = less_product(tile.at[later][place], above[later], scaled); });
      });
    }
  });
  if (threadIdx.x == 0 && (tile.first_row == 0 || (info && !call.info[tile.matrix]))) call.info[tile.matrix] = info;

  Divisor* roots = tile.shared.divisors;
  if (const int k = threadIdx.x; k < min(kTile, call.n - tile.first_row)) {
    const Real root = sqrt(real_part(rows[k][k]));
    roots[k].lift = root, roots[k].over = T(1 / root);
  }
  __syncthreads();
  each_of<kRows>([&](int slot) {
    const int k = 8 * slot + tile.group;
    const Real root = roots[k].lift, scale = real_part(roots[k].over);
    each_of<kColumns>([&](int place) {
      const int column = tile.own_column + place;
      tile.at[slot][place] = column < k ? T(0) : column == k ? T(root) : times_real(rows[k][column], scale);
    });
  });
}

__device__ void clear_mirror_image(const BlockedCall& call, const Tile& tile) {
  const VectorStrides& strides = call.in_target;
  T* target = call.target + tile.matrix * strides.matrix;
  for (int index = threadIdx.x; index < kTile * kTile; index += kThreads) {
    int down = index % kTile, across = index / kTile;
    if (strides.vector < strides.row) exchange(down, across);
    if (const i64 row = tile.first_column + down; row < call.n) target[row * strides.row + (tile.first_row + across) * strides.vector] = T(0);
  }
}

extern "C" {
__device__ SharedBytes<Shared> autotune_block;

__global__ void __launch_bounds__(kThreads, 1) autotune_fused(const __grid_constant__ BlockedCall call) {
  Tasks tasks(call);
  // Tickets go through the rows of tiles. In each, the diagonal tiles of all the matrices come first.
  const int tiles = divided_up(call.n, kTile);
  int rest = tasks.take_ticket(), down = 0;
  for (; rest >= (tiles - down) * call.batch; ++down) rest -= (tiles - down) * call.batch;
  const bool is_on_diagonal = rest < call.batch;
  const int others = max(1, tiles - down - 1), matrix = is_on_diagonal ? rest : (rest - call.batch) / others;
  const int across = is_on_diagonal ? down : down + 1 + (rest - call.batch) % others;
  const int own_chain = matrix * tiles + across, chain_of_factor = matrix * tiles + down;

  Tile tile{call, shared_as<Shared>(rest), matrix, down * kTile, across * kTile};
  tile.find_columns([](i64 column) { return column; });
  tile.load([](int row) { return row; });
  __syncthreads();
#pragma unroll 1
  for (int k = 0, of_factor = 0, of_own = 0; k < tile.first_row + !is_on_diagonal; k += kTile) {
    if (of_factor <= k) of_factor = tasks.wait_for(chain_of_factor, k + kTile);
    tile.start_loading_factor(k);
    if (k == tile.first_row) break;
    if (of_own <= k && !is_on_diagonal) of_own = tasks.wait_for(own_chain, k + kTile);
    tile.start_loading_solved(k);
    tile.subtract_product();
  }
  if (is_on_diagonal) factor_on_diagonal(call, tile);
  else tile.substitute();
  tile.store();
  tasks.publish(own_chain, tile.first_row + kTile);
  if (!is_on_diagonal) clear_mirror_image(call, tile);
}
}
