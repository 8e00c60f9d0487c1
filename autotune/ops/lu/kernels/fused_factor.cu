// The LU of a tile. kLu may add the determinant, and kSolve goes on to solve with the whole block.
#include "determinant.cuh"
#include "elimination.cuh"
#ifdef PANEL
#include "substitution.cuh"
#endif

constexpr int kPitch = kHeight + 1;  // odd, so that a matrix can be filled by rows too
static_assert(kWidth == SIZE && SIZE % 4 == 0);
#ifdef PANEL
static_assert(kSlots * SPREAD <= kHeight);  // a panel reads whole slots
#endif

struct Own : Steps<FactorPivot> {
  int swapped_with[SIZE];
  T columns[SIZE][kPitch];  // the matrix, and then its LU. The rows stay where they began until all is done

  __device__ void keep(int k, int row, int, T entry) { columns[k][row] = entry; }
};

// The whole block calls it. A team past the end of the batch gets the last matrix, and stores nothing.
// Rows and columns from n on hold anything, since no pivot is ever taken from them.
__device__ void load(Tile& tile, const Call& call, Team team, Own& own) {
  const T* input = call.input + min(team.matrix, call.batch - 1) * call.batch_stride;
  const auto reads_all = [](int) { return true; };
  start_loading<kPitch, LANES>(own.columns[0], input, call.n, call.row_stride, call.column_stride, team.rank, kTeam, reads_all);
  finish_copies();
  each_slot([&](int slot) {
#pragma unroll
    for (int place = 0; place < kColumns; ++place)
      tile(slot, place) = call.as_read(own.columns[team.group * kColumns + place][team.row(slot)]);
  });
  __syncwarp();
}

// For a solve, it also puts the rows in order where they are.
__device__ void store_factors(const SolveCall& call, Team team, Own& own) {
  const int n = call.n;
  const bool is_stored = team.matrix < call.batch && (OP == kLu || call.part() == 0);
  constexpr int kAtOnce = kRows > 2 ? 2 : 4;
  T* lu = call.result + (team.matrix * n + team.group * kAtOnce) * n + team.lane;
  int row_at[kRows], stored_columns[kRows];
  each_slot([&](int slot) {
    row_at[slot] = own.row_at[min(team.row(slot), n - 1)];
    stored_columns[slot] = is_stored && team.row(slot) < n ? n : 0;
  });
#pragma unroll 1
  for (int first = team.group * kAtOnce; first < n; first += GROUPS * kAtOnce, lu += GROUPS * kAtOnce * n) {
    T entries[kAtOnce][kRows];
    const auto each_entry = [&](auto visit) {
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) each_slot([&](int slot) { visit(entries[j][slot], j, slot); });
    };
    each_entry([&](T& entry, int j, int slot) { entry = own.columns[first + j][row_at[slot]]; });
    each_entry([&](T& entry, int j, int slot) { if (first + j < stored_columns[slot]) (lu + j * n)[slot * LANES] = entry; });
    if (OP != kSolve) continue;
    __syncwarp(team.acting());
    each_entry([&](T& entry, int j, int slot) { own.columns[first + j][team.row(slot)] = entry; });
  }
  if (!is_stored) return;
#pragma unroll 1
  for (int k = team.rank; k < n; k += kTeam) call.pivots[team.matrix * n + k] = own.swapped_with[k] + 1;
  if (call.info && team.rank == 0) call.info[team.matrix] = own.info;
}

__device__ void transpose(Own& own, Team team, int n) {
#pragma unroll 1
  for (int column = team.group; column < n; column += GROUPS)
#pragma unroll 1
    for (int row = team.lane; row < column; row += LANES) exchange(own.columns[column][row], own.columns[row][column]);
}

// By the first group.
__device__ void store_determinant(const SolveCall& call, Team team, const Own& own) {
  Determinant whole;
#pragma unroll 1
  for (int k = team.lane; k < call.n; k += LANES) whole.take(call, own.columns[k][own.row_at[k]], own.swapped_with[k] != k);
  whole.join_lanes(call, team.acting(), LANES);
  if (team.lane == 0 && team.matrix < call.batch) whole.store(call, team.matrix);
}

#ifdef PANEL
constexpr int kMostRegisters = larger(kRegisters + 4, (kSlots + 2) * PANEL * sizeof(T) / 4 + 48);
#else
constexpr int kMostRegisters = kRegisters + 4;
#endif

extern "C" {
__device__ BlockShape autotune_block = Memory<Own>::kBlock;

__global__ void __launch_bounds__(kThreads, larger(65536 / (kThreads * kMostRegisters), 1)) autotune_fused(const SolveCall call) {
  const Team team(OP == kSolve ? call.set_of_matrices() : blockIdx.x);
  Own& own = Memory<Own>::of(team);
  Tile tile(Memory<Own>::spilled());
  Elimination<SolveCall, Own, FactorPivot> elimination{call, team, own, tile};
  elimination.start();
  load(tile, call, team, own);
  elimination.factor();
  team.sync();
  store_factors(call, team, own);  // blocks that share a matrix each factor it, and the first stores it
#ifdef PANEL
  __syncthreads();
  if (call.is_transposed) transpose(own, team, call.n), __syncthreads();
  const auto own_of = [](int matrix) { return reinterpret_cast<Own*>(shared_memory + matrix * Memory<Own>::kPitch); };
  Substitution(call).solve<kPitch>(
      [&](int matrix) { return own_of(matrix)->columns[0]; }, [&](int matrix) { return own_of(matrix)->row_at; });
#else
  if (call.determinant && team.group == 0) store_determinant(call, team, own);
#endif
}
}
