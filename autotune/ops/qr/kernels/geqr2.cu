// geqr2 of one panel of a tall or large matrix: unblocked Householder QR, with LAPACK's signs.
//
// The panel's rows are divided among the blocks of a team, which keep them in shared memory. One pass over them applies
// a reflection, and also multiplies the next column with all the others. So the blocks exchange sums once a column.
// A few lanes have one row, with a pack of it each. The columns have been scaled by powers of two.
#include "exchange.cuh"
#include "reflection.cuh"
#include "vectors.cuh"

struct PanelArgs { FIELDS(PanelArgs) };

constexpr int kWidth = WIDTH, kLanes = kWidth / kPack, kPitch = PITCH, kGroups = THREADS / kLanes, kWarps = THREADS / 32;
constexpr int kReaders = THREADS / kWidth, kTotals = const_min(kReaders, kWarps);  // for each column
constexpr int kAtOnce = AT_ONCE, kRun = RUN;  // the slots and the rows that a thread loads together
constexpr Real kLeastSquares = kIsSingle ? 0x1p-100 : 0x1p-900, kLift = kIsSingle ? 0x1p105 : 0x1p950;
// Below this, a lifted column's products with its like would underflow, and equal columns would never cancel.
constexpr Real kLeastLiftedSquares = kIsSingle ? 0x1p-4 : 0x1p-20;
constexpr Real kLeastNumber = kIsSingle ? 0x1p-149 : 0x1p-1074;

struct SharedStorage {
  T of_warps[kWarps][kWidth], totals[kWarps][kWidth];
  T diagonal_row[kWidth], to_vector[kWidth], lift[kWidth], beta[kWidth];
};
static_assert(sizeof(SharedStorage) == STORAGE_BYTES);

template <bool kValue>
struct Known { static constexpr bool value = kValue; };

struct PanelQr {
  const PanelArgs& args;
  const i64 matrix;
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(shared_memory);
  T* const tile = reinterpret_cast<T*>(shared_memory + sizeof(SharedStorage));
  const int member = blockIdx.x % args.team, top = member * args.rows_a_block, rows = min(args.rows_a_block, args.rows - top);
  const int left = threadIdx.x % kLanes * kPack;  // the first column of this thread's pack
  unsigned tag = args.first_tag;
  // The reflection that is still to be applied: v is its column times `lift` and `to_vector`, and v·`losses` comes off.
  Real lift = 1;
  T to_vector = T(0);
  Pack losses = {};

  __device__ T& in_work(int row, int column) const { return entry(args.work, args.in_work, matrix, row, column); }
  __device__ Pack& pack_at(int row, int column) const { return *reinterpret_cast<Pack*>(tile + row * kPitch + column); }

  // Calls act(row, first column) for each pack, with neighbouring threads on neighbouring rows.
  template <typename Act>
  __device__ __forceinline__ void each_pack(Act act) const {
#pragma unroll 4
    for (unsigned index = threadIdx.x; index < unsigned(rows) * kLanes; index += THREADS) act(index % rows, index / rows * kPack);
  }

  __device__ void load() const {
    each_pack([&](int row, int first) {
      Pack pack;
      unrolled<kPack>([&](int part) { pack.at[part] = first + part < args.columns ? in_work(top + row, first + part) : T(0); });
      pack_at(row, first) = pack;
    });
    __syncthreads();
  }

  // Applies reflection k − 1, and sums conj(x)·a over the rows below k, where x is column k times `next_lift`.
  __device__ __forceinline__ void pass(int k, Real next_lift) {
    const int last = max(k - 1, 0);
    const bool is_live = left + kPack > last;
    Pack sums = {}, scaled_losses;
    Real squares = 0;
    bool is_zero = true;
    unrolled<kPack>([&](int part) { scaled_losses.at[part] = to_vector * losses.at[part]; });
    // A run of rows is plain if all of them exist and lie below the diagonal, and nothing is lifted.
    const auto run = [&](int first, auto is_plain) {
      Pack packs[kRun];
      T stored[kRun], next[kRun];
      const auto row_at = [&](int at) { return first + at * kGroups + int(threadIdx.x) / kLanes; };
      unrolled<kRun>([&](int at) {
        const bool exists = is_plain.value || row_at(at) < rows;
        packs[at] = is_live && exists ? pack_at(row_at(at), left) : Pack{};
        stored[at] = exists ? tile[row_at(at) * kPitch + last] : T(0);
      });
      __syncwarp();
      unrolled<kRun>([&](int at) {
        const int row = top + row_at(at);
        const T v = row > last ? times_real(stored[at], lift) * to_vector : T(row == last);
        unrolled<kPack>([&](int part) {
          T& own = packs[at].at[part];
          own = is_plain.value ? fnma(stored[at], scaled_losses.at[part], own) : fnma(v, losses.at[part], own);
        });
        if (is_live && (is_plain.value || row_at(at) < rows)) pack_at(row_at(at), left) = packs[at];
      });
      __syncwarp();
      unrolled<kRun>([&](int at) { next[at] = is_plain.value || row_at(at) < rows ? tile[row_at(at) * kPitch + k % kWidth] : T(0); });
      unrolled<kRun>([&](int at) {
        const T x = is_plain.value ? next[at] : top + row_at(at) > k ? times_real(next[at], next_lift) : T(0);
        unrolled<kPack>([&](int part) { sums.at[part] = fma(conjugate(x), packs[at].at[part], sums.at[part]); });
        squares += squared(x), is_zero &= x == T(0);
      });
    };
#pragma unroll 1
    for (int first = 0; first < rows; first += kRun * kGroups) {
      if (top + first > k && first + kRun * kGroups <= rows && lift == 1 && next_lift == 1) run(first, Known<true>());
      else run(first, Known<false>());
    }
    if (!is_zero && squares == 0) squares = kLeastNumber;  // LAPACK reflects unless all are exactly zero
    unrolled<kPack>([&](int part) { sums.at[part] = sum_over_warp(left + part == k ? T(squares) : sums.at[part], kLanes); });
    if (threadIdx.x % 32 < kLanes) reinterpret_cast<Pack&>(shared.of_warps[threadIdx.x / 32][left]) = sums;
    __syncthreads();
  }

  // Every block gets the team's sums in the same order, and so the same bits. The first block also sends row k.
  __device__ __forceinline__ void exchange_sums(int k) {
    ++tag;
    const int column = threadIdx.x % kWidth, reader = threadIdx.x / kWidth;
    Slot<T>* const slots = reinterpret_cast<Slot<T>*>(args.slots) + (2 * matrix + tag % 2) * args.slots_apart + column;
    T total = T(0);
    if (column >= k) {
      if (reader == 0) {
        T sum = shared.of_warps[0][column];
        unrolled<kWarps - 1>([&](int warp) { sum = sum + shared.of_warps[warp + 1][column]; });
        slots[member * kWidth].send(sum, tag);
      }
      if (reader == kReaders - 1 && member == 0) slots[args.team * kWidth].send(tile[k * kPitch + column], tag);
#pragma unroll 1
      for (int first = reader; first <= args.team; first += kAtOnce * kReaders) {
        T parts[kAtOnce];
        const auto sender = [&](int at) { return first + at * kReaders; };
        receive(parts, tag, [&](int at) { return sender(at) <= args.team ? slots + sender(at) * kWidth : nullptr; });
        unrolled<kAtOnce>([&](int at) {
          if (sender(at) < args.team) total = total + parts[at];
          if (sender(at) == args.team) shared.diagonal_row[column] = parts[at];
        });
      }
    }
    total = sum_over_warp(total, kWidth);
    if (threadIdx.x % 32 < kWidth) shared.totals[threadIdx.x / const_max(kWidth, 32)][column] = total;
    __syncthreads();
  }

  // Returns false if what is left of the column is so small that its squares underflow. It must then be lifted.
  __device__ __forceinline__ bool make_reflection(int k, Real own_lift) {
    Pack sums = {};
    Real below = 0;
    unrolled<kTotals>([&](int at) {
      const Pack part = reinterpret_cast<const Pack&>(shared.totals[at][left]);
      unrolled<kPack>([&](int own) { sums.at[own] = sums.at[own] + part.at[own]; });
      below += real_part(shared.totals[at][k]);
    });
    const T alpha = times_real(shared.diagonal_row[k], own_lift);
    const Real squares = below + squared(alpha);
    const bool is_nothing = squares < (own_lift == 1 ? kLeastSquares : kLeastLiftedSquares);
    lift = own_lift, to_vector = T(0), losses = {};
    if (is_nothing && lift == 1) return false;
    const Reflection reflection(is_nothing ? T(real_part(alpha)) : alpha, squares, below == 0 || is_nothing);
    to_vector = reflection.to_vector;
    unrolled<kPack>([&](int part) {
      if (left + part > k) losses.at[part] = conjugate(reflection.tau) * fma(conjugate(to_vector), sums.at[part], shared.diagonal_row[left + part]);
    });
    if (threadIdx.x == THREADS - 1) {
      shared.to_vector[k] = to_vector, shared.lift[k] = T(lift), shared.beta[k] = T(reflection.beta * (lift > 1 ? 1 / kLift : 1));
      if (member == 0) args.taus[matrix * args.taus_apart + k] = reflection.tau;
    }
    return true;
  }

  // The vectors get their ones and zeros. The part of R that stood there goes to `tops`.
  __device__ void store() const {
    const auto in_tops = [&](int row, int column) -> T& { return entry(args.tops, args.in_tops, matrix, row, column); };
    each_pack([&](int own, int first) {
      const Pack pack = pack_at(own, first);
      unrolled<kPack>([&](int part) {
        const int row = top + own, column = first + part;
        if (column >= args.columns) return;
        if (row <= column) in_tops(row, column) = row == column ? shared.beta[column] : pack.at[part];
        in_work(row, column) = row > column ? times_real(pack.at[part], real_part(shared.lift[column])) * shared.to_vector[column] : T(row == column);
      });
    });
    for (int index = member * THREADS + threadIdx.x; index < args.above * args.columns; index += args.team * THREADS) {
      const int row = index % args.above - args.above, column = index / args.above;
      in_tops(row, column) = in_work(row, column), in_work(row, column) = T(0);
    }
    __syncthreads();
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) KERNEL(const __grid_constant__ PanelArgs args) {
  for (int matrix = blockIdx.x / args.team; matrix < args.batch; matrix += gridDim.x / args.team) {
    PanelQr own{args, matrix};
    own.load();
    Real lift = 1;
#pragma unroll 1
    for (int k = 0;;) {
      own.pass(k, lift);
      if (k == args.columns) break;
      own.exchange_sums(k);
      if (own.make_reflection(k, lift)) ++k, lift = 1;
      else lift = kLift;
    }
    own.store();
  }
}
