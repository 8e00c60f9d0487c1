// The LU of a tile. kLu may add the determinant, and kSolve goes on to solve with the whole block.
#include "determinant.cuh"
#include "elimination.cuh"
#ifdef PANEL
#include "substitution.cuh"
#endif

constexpr int kPitch = kHeight + 1;  // odd, so that a matrix can be filled by rows too

struct Own : Steps<ExactPivot> {
  int swapped_with[SIZE];
  T columns[SIZE][kPitch];  // the matrix, and then its LU. The rows stay where they began until all is done

  __device__ void keep(int k, int row, int, T entry) { columns[k][row] = entry; }
};

// The whole block calls it. A team past the end of the batch gets the last matrix, and stores nothing.
__device__ void load(Tile& tile, const Call& call, Team team, Own& own) {
  const T* input = call.input + min(team.matrix, call.batch - 1) * call.batch_stride;
  const auto reads_all = [](int, int) { return true; };
  start_loading<kPitch, LANES>(own.columns[0], input, call.n, call.row_stride, call.column_stride, team.rank, kTeam, reads_all);
  finish_copies();
  each_slot([&](int slot) {
#pragma unroll
    for (int place = 0; place < kColumns; ++place) {
      const int column = team.group * kColumns + place;
      tile(slot, place) = team.row(slot) < call.n && column < call.n ? call.as_read(own.columns[column][team.row(slot)]) : T(0);
    }
  });
  __syncwarp();
}

// For a solve, it also puts the rows in order where they are.
__device__ void store_factors(const SolveCall& call, Team team, Own& own) {
  const int n = call.n;
  const bool is_stored = team.matrix < call.batch && (OP == kLu || blockIdx.x % call.parts == 0);
  T* lu = call.result + team.matrix * n * n + team.lane;
  int row_at[kRows];
  each_slot([&](int slot) { row_at[slot] = own.row_at[min(team.row(slot), n - 1)]; });
  constexpr int kAtOnce = kRows > 2 ? 2 : 4;
#pragma unroll 1
  for (int first = team.group * kAtOnce; first < n; first += GROUPS * kAtOnce) {
    T entries[kAtOnce][kRows];
    const auto each_entry = [&](auto visit) {
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j)
        each_slot([&](int slot) { if (first + j < n && team.row(slot) < n) visit(entries[j][slot], first + j, slot); });
    };
    each_entry([&](T& entry, int k, int slot) { entry = own.columns[k][row_at[slot]]; });
    if (OP == kSolve) __syncwarp(team.acting());
    each_entry([&](T& entry, int k, int slot) {
      if (is_stored) lu[k * n + slot * LANES] = entry;
      if (OP == kSolve) own.columns[k][team.row(slot)] = entry;
    });
  }
  if (!is_stored) return;
  for (int k = team.rank; k < n; k += kTeam) call.pivots[team.matrix * n + k] = own.swapped_with[k] + 1;
  if (call.info && team.rank == 0) call.info[team.matrix] = own.info;
}

__device__ void transpose(Own& own, Team team, int n) {
#pragma unroll 1
  for (int column = team.group; column < n; column += GROUPS)
    for (int row = team.lane; row < column; row += LANES) exchange(own.columns[column][row], own.columns[row][column]);
}

// By the first group.
__device__ void store_determinant(const SolveCall& call, Team team, const Own& own) {
  Determinant whole;
#pragma unroll 1
  for (int k = team.lane; k < call.n; k += LANES) whole.take(call, own.columns[k][own.row_at[k]], own.swapped_with[k] != k);
#pragma unroll 1
  for (int apart = LANES / 2; apart; apart /= 2) {
    const auto from_other = [&](auto value) { return __shfl_xor_sync(team.acting(), value, apart); };
    Determinant other;
    for (int part = 0; part < sizeof(T) / sizeof(Real); ++part)
      reinterpret_cast<Real*>(&other.product)[part] = from_other(reinterpret_cast<Real*>(&whole.product)[part]);
    other.exponent = from_other(whole.exponent), other.logarithm = from_other(whole.logarithm);
    whole.take(call, other);
  }
  if (team.lane == 0 && team.matrix < call.batch) whole.store(call, team.matrix);
}

#ifdef PANEL
constexpr int kMostRegisters = larger(kRegisters + 12, (kSlots + 2) * PANEL * sizeof(T) / 4 + 48);
#else
constexpr int kMostRegisters = kRegisters + 12;
#endif

extern "C" {
__device__ BlockShape autotune_block = Memory<Own>::kBlock;

__global__ void __launch_bounds__(kThreads, larger(65536 / (kThreads * kMostRegisters), 1)) autotune_fused(const SolveCall call) {
  const Team team(OP == kSolve ? blockIdx.x / call.parts : blockIdx.x);
  Own& own = Memory<Own>::of(team);
  Tile tile(Memory<Own>::spilled());
  Elimination<SolveCall, Own, ExactPivot> elimination{call, team, own, tile};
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
