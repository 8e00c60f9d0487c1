// The LU of a tile. kLu may add the determinant, and kSolve goes on to solve with the whole block.
#include "determinant.cuh"
#include "elimination.cuh"
#ifdef PANEL
#include "substitution.cuh"
#endif

struct Own : Steps<ExactPivot> {
  int swapped_with[SIZE];
  union {
    T slab[kSlab];
    T columns[SIZE][kHeight];  // with the rows where they began, and not yet divided by their pivots
  };

  __device__ void keep(int k, int row, int, T entry) { columns[k][row] = entry; }
};

__device__ void store_factors(const SolveCall& call, Team team, const Own& own) {
  const int n = call.n;
  T* lu = call.result + team.matrix * n * n;
  int row_at[kRows];
  each_slot([&](int slot) { row_at[slot] = own.row_at[min(team.row(slot), n - 1)]; });
#pragma unroll 4
  for (int k = team.group; k < n; k += GROUPS) {
    const ExactPivot pivot = own.pivot[k];
    each_slot([&](int slot) {
      const T entry = own.columns[k][row_at[slot]];
      if (team.row(slot) < n) lu[k * n + team.row(slot)] = team.row(slot) > k ? pivot.multiplier(entry) : entry;
    });
  }
  for (int k = team.rank; k < n; k += kTeam) call.pivots[team.matrix * n + k] = own.swapped_with[k] + 1;
  if (call.info && team.rank == 0) call.info[team.matrix] = own.info;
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
  elimination.load();
  elimination.factor();
  team.sync();
  // Blocks that share a matrix each factor it, and store the same values.
  if (team.matrix < call.batch) store_factors(call, team, own);
#ifdef PANEL
  __syncthreads();
  const int n = call.n;
  Substitution(call).solve_with(call.result, n * n, call.is_transposed ? n : 1, call.is_transposed ? 1 : n);
#else
  if (call.determinant && team.group == 0) store_determinant(call, team, own);
#endif
}
}
