// sytd2: the reduction of a symmetric matrix to tridiagonal form by Householder reflections, in one launch.
//
// The blocks of a team take the rows in turns, and keep them whole in shared memory. The first rows, which are
// finished first, lie in global memory if there is no room. A thread has a few neighbouring columns, and their part of
// each vector. One pass over the rows applies a reflection, and multiplies by the next column before that is normalised.
// So the blocks exchange numbers once a column, and each then works out the next vectors for itself.
#include "exchange.cuh"
#include "reflection.cuh"
#include "tridiagonal.cuh"

constexpr int kColumns = COLUMNS;
constexpr int kRounds = kColumns * sizeof(T) > 16 ? 2 : 3, kAtOnce = 1 << kRounds;  // rows, as the registers allow
constexpr int kPiece = const_min(kColumns, kPack);
constexpr Real kLift = 0x1p30;  // of the whole matrix, so that the squares of a small column do not underflow
constexpr Real kLeastSquares = kIsSingle ? 0x1p-100 : 0x1p-900;
// T gets no smaller entry off its diagonal, since a Sturm sequence must not stop at zero.
constexpr double kLeastCoupling = 0x1p-120;

struct alignas(kPiece * sizeof(T)) Piece { T at[kPiece]; };
struct alignas(2 * sizeof(T)) Pair { T first, second; };
struct alignas(16) OfWarps { T at[MAX_WARPS]; };  // those that have no part hold zeros

__device__ __forceinline__ T total_of(const OfWarps& shared) {
  OfWarps own = shared;
  unrolled<4>([&](int round) {
    const int half = MAX_WARPS / 2 >> round;
    unrolled<MAX_WARPS / 2>([&](int warp) { if (warp < half) own.at[warp] += own.at[warp + half]; });
  });
  return own.at[0];
}

struct SharedStorage {
  OfWarps squares, dots;
  T diagonal, alpha, first_product;
};

struct Reduction {
  const EigenArgs& args;
  const i64 matrix;
  const int n = args.n, team = args.team, member = blockIdx.x % team, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int rows = ceil_div(n - member, team), left = threadIdx.x * kColumns, pitch = blockDim.x * kColumns;
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(shared_memory);
  OfWarps* const row_sums = reinterpret_cast<OfWarps*>(&shared + 1);
  Pair* const of_rows = reinterpret_cast<Pair*>(row_sums + args.row_capacity);  // v and p
  T* const in_shared = reinterpret_cast<T*>(of_rows + args.row_capacity);
  T* const in_global = args.spilled + i64(blockIdx.x) * args.spilled_rows * pitch;
  Slot<Pair>* const slots = reinterpret_cast<Slot<Pair>*>(args.slots) + 2 * matrix * pitch;
  // A loses vwᵀ + wvᵀ, where w = p − half_dot·v. x is the next column, from two places below the diagonal.
  T v[kColumns] = {}, w[kColumns] = {}, x[kColumns], half_dot = 0;
  int own_row[kColumns];  // that has each column's number, or -1 if another block has it

  // A thread's pieces lie apart, so that a warp's lie together.
  __device__ int place_of(int column) const { return (column % kColumns / kPiece * blockDim.x + column / kColumns) * kPiece + column % kPiece; }
  __device__ int slot_of(int column) const { return column % kColumns * blockDim.x + column / kColumns; }
  __device__ T* start_of(int row) const { return row < args.spilled_rows ? in_global + row * pitch : in_shared + (row - args.spilled_rows) * pitch; }

  __device__ void load() {
    const int* order = args.order + matrix * n;
    const Real shrink = unit_with(args.findings_of(matrix).exponent).reciprocal;
    int columns[kColumns];
    unrolled<kColumns>([&](int at) {
      columns[at] = order[min(left + at, n - 1)];
      own_row[at] = left + at < n && (left + at) % team == member ? (left + at) / team : -1;
    });
    const auto scaled = [&](int row, int at) { return args.at(matrix, order[row], columns[at]) * (left + at < n ? shrink : 0) * kLift; };
    unrolled<kColumns>([&](int at) { x[at] = scaled(0, at); });
#pragma unroll 4
    for (int row = 0; row < rows; ++row) {
      T read[kColumns];
      unrolled<kColumns>([&](int at) { read[at] = scaled(member + row * team, at); });
      unrolled<kColumns>([&](int at) { start_of(row)[place_of(left + at)] = read[at]; });
    }
    for (T* zero = reinterpret_cast<T*>(shared_memory) + threadIdx.x; zero < in_shared; zero += blockDim.x) *zero = 0;
    // The last block of reflections is filled up with zeros.
    for (int k = n - 1 + member; args.reflections && k < args.reflection_count; k += team) store_reflection(k, 0);
    __syncthreads();
  }

  __device__ void store_reflection(int k, T tau) const {
    T* to = args.reflections + (matrix * args.reflection_count + k) * args.pitch;
    unrolled<kColumns>([&](int at) { if (left + at < n) to[left + at] = v[at]; });
    if (threadIdx.x == 0) args.taus[matrix * args.reflection_count + k] = tau;
  }

  // The jitter parts equal eigenvalues, so that inverse iteration finds a vector for each.
  __device__ void store_band(int k, T diagonal, T before, T after) const {
    const double size = (double(fabs(diagonal)) + fabs(before) + fabs(after)) / kLift + 0x1p-90;
    const double jitter = args.reflections ? noise(k) * size * (kIsSingle ? 0x1p-25 : 0x1p-44) : 0;
    args.band_of(matrix)[k] = {diagonal / double(kLift) + jitter, k ? copysign(fmax(fabs(before / double(kLift)), kLeastCoupling), double(before)) : 0};
  }

  // Updates these rows, and sums each one's products with x over the warp. `start` is that of row 0.
  __device__ __forceinline__ void pass(T* start, int first, int end, bool is_live) {
#pragma unroll 1
    for (; first < end; first += kAtOnce) {
      T sums[kAtOnce] = {};
      const auto piece_at = [&](int row, int piece) { return reinterpret_cast<Piece*>(start + row * pitch) + piece * blockDim.x + threadIdx.x; };
      if (is_live)
        unrolled<kColumns / kPiece>([&](int piece) {
          Piece held[kAtOnce];
          Pair own[kAtOnce];
          unrolled<kAtOnce>([&](int row) { if (first + row < end) held[row] = *piece_at(first + row, piece), own[row] = of_rows[first + row]; });
          unrolled<kAtOnce>([&](int row) {
            if (first + row >= end) return;
            const T own_v = own[row].first, own_w = fnma(half_dot, own_v, own[row].second);
            unrolled<kPiece>([&](int part) {
              const int at = piece * kPiece + part;
              held[row].at[part] = fnma(own_v, w[at], fnma(own_w, v[at], held[row].at[part]));
              sums[row] = fma(held[row].at[part], x[at], sums[row]);
            });
            *piece_at(first + row, piece) = held[row];
          });
        });
      // In each round a lane hands half of its rows to another.
      unrolled<kRounds>([&](int round) {
        const int apart = 16 >> round, half = kAtOnce >> (round + 1);
        unrolled<kAtOnce / 2>([&](int row) {
          if (row < half) sums[row] = (lane & apart ? sums[row + half] : sums[row]) + shfl_xor(lane & apart ? sums[row] : sums[row + half], apart);
        });
      });
      unrolled<5 - kRounds>([&](int round) { sums[0] += shfl_xor(sums[0], 1 << round); });
      if (const int row = first + lane / (32 / kAtOnce); lane % (32 / kAtOnce) == 0 && row < end) row_sums[row].at[warp] = sums[0];
    }
  }

  __device__ void run() {
    const int last = member + (rows - 1) * team;
    const bool stores = last == n - 1;  // this block is the only one that lasts to the end
    T before = 0;
#pragma unroll 1
    for (int k = 0, first = 0;; ++k) {
      first += member + first * team <= k;
      T squares = 0;
      unrolled<kColumns>([&](int at) {
        if (left + at == k) shared.diagonal = x[at];
        if (left + at == k + 1) shared.alpha = x[at];
        x[at] = left + at > k + 1 ? x[at] : 0, squares += squared(x[at]);
      });
      // A warp takes part for one step more than it has columns, and so leaves zeros behind.
      if ((warp + 1) * 32 * kColumns > k) {
        squares = sum_over_warp(squares);
        if (lane == 0) shared.squares.at[warp] = squares;
        const bool is_live = left + kColumns > k + 1 && left < n;
        if (SPILLS) pass(in_global, first, min(args.spilled_rows, rows), is_live);
        pass(in_shared - args.spilled_rows * pitch, max(first, args.spilled_rows), rows, is_live);
      }
      __syncthreads();
      const unsigned tag = k + 1;
      Slot<Pair>* const own_slots = slots + k % 2 * pitch;
      // The last threads are the longest in use, so the first ones send.
      for (int row = first + threadIdx.x; row < rows; row += blockDim.x)
        own_slots[slot_of(member + row * team)].send({total_of(row_sums[row]), start_of(row)[place_of(k + 1)]}, tag);
      const T diagonal = shared.diagonal, alpha = shared.alpha, below = total_of(shared.squares);
      if (k == n - 1) return threadIdx.x == 0 ? store_band(k, diagonal, before, 0) : void();
      if (last <= k + 1 && !stores) return;
      const Reflection reflection(alpha, below + squared(alpha), below < kLeastSquares);
      if (stores && threadIdx.x == 0) store_band(k, diagonal, before, reflection.beta);
      before = reflection.beta;

      Pair received[kColumns];  // Ax, and column k + 1
      receive(received, tag, [&](int at) { return left + at > k && left + at < n ? own_slots + at * blockDim.x + threadIdx.x : nullptr; });
      T dot = 0;
      unrolled<kColumns>([&](int at) {
        v[at] = left + at == k + 1 ? T(1) : x[at] * reflection.to_vector;
        w[at] = reflection.tau * fma(reflection.to_vector, received[at].first, received[at].second);
        dot = fma(v[at], w[at], dot);
        if (own_row[at] >= 0) of_rows[own_row[at]] = {v[at], w[at]};
        if (left + at == k + 1) shared.first_product = w[at];
      });
      dot = sum_over_warp(dot);
      if (lane == 0) shared.dots.at[warp] = dot;
      __syncthreads();
      half_dot = reflection.tau / 2 * total_of(shared.dots);
      const T first_w = shared.first_product - half_dot;
      unrolled<kColumns>([&](int at) {
        w[at] = fnma(half_dot, v[at], w[at]);
        x[at] = fnma(v[at], first_w, received[at].second - w[at]);
      });
      if (stores && args.reflections) store_reflection(k, reflection.tau);
    }
  }
};

extern "C" __global__ void __launch_bounds__(32 * MAX_WARPS, 1) KERNEL(const __grid_constant__ EigenArgs args) {
  static_assert(sizeof(SharedStorage) <= STORAGE_BYTES);
  for (int matrix = blockIdx.x / args.team; matrix < args.batch; matrix += gridDim.x / args.team) {
    if (!args.needs_solving(matrix)) continue;
    Reduction reduction{args, matrix};
    reduction.load();
    reduction.run();
    __syncthreads();
  }
}
