// Householder QR of large matrices, and products with its Q (docs/kernels.md).
//
// A block keeps one strip in its registers, and passes it through the reflections one by one. In a factorisation it
// takes those of the earlier strips as they are published, and then makes its own. `factor` is as LAPACK leaves it.
#include "reflection.cuh"
#include "strips.cuh"

enum Job { kFactor, kTimesAdjointOfQ, kTimesQ };

struct Shared : Mailbox {
  Strip::Turning turning;
  Row of_warps[2][kMaxWarps], diagonal_row[2];  // in this step and the next
  Real units[kColumns];  // by which the columns are scaled
};

struct Reflecting {
  const BlockedCall& call;
  Shared& shared;
  const int matrix;
  T* const factor = call.factor + matrix * call.in_factor.matrix + row_in(0);  // at this thread's first row
  T* const taus = call.taus + i64(matrix) * call.n;
  const int end_of_warp = from_lane(row_in(0), 0) + kRowsOfWarp;  // so the compiler sees that all lanes branch alike
  Strip strip;
  int turn = 0;

  // Combines each column's values over the block. In each round a lane hands half of its columns to another.
  // Zero must change nothing, since it stands for the warps that have no part.
  template <typename Combine>
  __device__ __forceinline__ void over_block(Row& row, Combine combine, bool has_part = true) {
    constexpr int kLanes = 32 / kColumns;  // that end up with the same column
    if (has_part)
      each_of<5>([&](int round) {
        const int apart = 16 >> round, half = kColumns >> (round + 1);
        const bool keeps_second = threadIdx.x & apart;
        if (half == 0) row.at[0] = combine(row.at[0], from_lane_at(row.at[0], apart));
        each_of<kColumns / 2>([&](int column) {
          if (column >= half) return;
          const T first = row.at[column], second = row.at[column + half];
          row.at[column] = combine(keeps_second ? second : first, from_lane_at(keeps_second ? first : second, apart));
        });
      });
    Row* of_warps = shared.of_warps[turn ^= 1];
    const int own_column = threadIdx.x % 32 / kLanes, lane = threadIdx.x % kLanes;
    if (lane == 0) of_warps[threadIdx.x / 32].at[own_column] = has_part ? row.at[0] : T(0);
    __syncthreads();
    if (blockDim.x <= 64) {
      const Row first = of_warps[0], second = of_warps[1];
      each_of<kColumns>([&](int column) { row.at[column] = combine(first.at[column], second.at[column]); });
    } else {
      T whole = of_warps[0].at[own_column];
      each_of<kMaxWarps - 1>([&](int warp) { whole = combine(whole, of_warps[warp + 1].at[own_column]); });
      each_of<kColumns>([&](int column) { row.at[column] = from_lane(whole, column * kLanes); });
    }
  }

  // For each column, the sum of term(sum so far, slot, column) over the rows. Those above `first` add nothing.
  template <typename Term>
  __device__ __forceinline__ Row sums(int first, Term term) {
    Row row;
    each_of<kColumns>([&](int column) { row.at[column] = T(0); });
    if (reaches(first)) Strip::each_entry([&](int slot, int column) { row.at[column] = term(row.at[column], slot, column); });
    over_block(row, [](T one, T other) { return one + other; }, reaches(first));
    return row;
  }
  __device__ bool reaches(int row) const { return end_of_warp > row; }

  struct Stored { T vector[kRows], tau; };
  __device__ __forceinline__ Stored stored(int k) const {
    Stored own;
    const T* column = factor + k * call.rows;
    each_of<kRows>([&](int slot) {
      own.vector[slot] = T(row_in(slot) == k);
      load_if(k < row_in(slot) & row_in(slot) < call.rows, column + 32 * slot, own.vector[slot]);
    });
    own.tau = taus[k];
    return own;
  }

  // So many reflections from k on, or for Q itself from k back. Each is loaded while the one before it is applied.
  __device__ void apply(int k, int count) {
    const int step = call.job == kTimesQ ? -1 : 1;
    Stored next = stored(k);
#pragma unroll 1
    for (; count--; k += step) {
      const Stored own = next;
      next = stored(count ? k + step : k);
      Row row = sums(k, [&](T sum, int slot, int column) { return plus_product(sum, conjugate(own.vector[slot]), strip.at[slot][column]); });
      if (!reaches(k)) continue;
      each_of<kColumns>([&](int column) { row.at[column] = conjugate_if(step > 0, own.tau) * row.at[column]; });
      strip.subtract(own.vector, row.at);
    }
  }

  // So that no square overflows. Scaling a column changes no reflection.
  __device__ void scale_columns() {
    Row largest;
    const auto larger_of = [](T one, T other) { return T(fmax(real_part(one), real_part(other))); };
    Strip::each_entry([&](int slot, int column) {
      const T size = T(magnitude(strip.at[slot][column]));
      largest.at[column] = slot ? larger_of(largest.at[column], size) : size;
    });
    over_block(largest, larger_of);
    each_of<kColumns>([&](int column) {
      const Unit unit(real_part(largest.at[column]));
      each_of<kRows>([&](int slot) { strip.at[slot][column] = times_real(strip.at[slot][column], unit.reciprocal); });
      if (threadIdx.x == 0) shared.units[column] = unit.size;
    });
    __syncthreads();
  }

  // Makes reflection k from the strip's first column, which then leaves. Past the last row there is none to make.
  __device__ void step(int k) {
    constexpr Real kLeastSquares = kIsSingle ? 0x1p-100 : 0x1p-900, kLift = kIsSingle ? 0x1p75 : 0x1p600;
    each_of<kRows>([&](int slot) { if (row_in(slot) == k) strip.pass_row(slot, shared.diagonal_row[k & 1]); });
    T vector[kRows], alpha;
    Row row, diagonal;
    Real lift = 1, squares, below;
    each_of<kRows>([&](int slot) { vector[slot] = row_in(slot) > k ? strip.at[slot][0] : T(0); });
    // What is left of a column can be so small that its squares underflow. It is then lifted and summed again.
#pragma unroll 1
    for (;; lift = kLift) {
      row = sums(k, [&](T sum, int slot, int column) { return plus_product(sum, conjugate(vector[slot]), column ? strip.at[slot][column] : vector[slot]); });
      diagonal = shared.diagonal_row[k & 1];
      alpha = k < call.n ? times_real(diagonal.at[0], lift) : T(1), below = real_part(row.at[0]), squares = below + squared(alpha);
      if (!(squares < kLeastSquares) || lift > 1) break;
      each_of<kRows>([&](int slot) { vector[slot] = times_real(vector[slot], kLift); });
    }
    bool is_zero_below = below == 0;
    if (is_zero_below) {
      each_of<kRows>([&](int slot) { is_zero_below &= vector[slot] == T(0); });
      is_zero_below = __syncthreads_and(is_zero_below);
    }
    const bool is_nothing = squares < kLeastSquares;
    const Reflection reflection(is_nothing ? T(real_part(alpha)) : alpha, squares, is_zero_below || is_nothing);

    const Real unit = shared.units[k & (kColumns - 1)];
    T beta = T(reflection.beta * (lift > 1 ? 1 / kLift : 1) * unit);
    if (call.has_flaw && !is_normal(real_part(beta))) beta = not_a_number<T>(), *call.has_flaw = 1;
    T *packed = factor + k * call.rows, *triangle = call.target + matrix * call.in_target.matrix + k * call.target_rows + row_in(0);
    each_of<kRows>([&](int slot) {
      const int own = row_in(slot);
      const T scaled = vector[slot] * reflection.to_vector, above = times_real(strip.at[slot][0], unit), rest = own == k ? beta : T(0);
      const T of_triangle = own < k ? above : rest;
      vector[slot] = own == k ? T(1) : scaled;
      store_if(own < call.rows, packed + 32 * slot, own > k ? vector[slot] : of_triangle);
      store_if(own < call.target_rows, triangle + 32 * slot, of_triangle);
    });
    store_if(threadIdx.x == 0 & k < call.n, taus + k, reflection.tau);
    each_of<kColumns>([&](int column) {
      const T product = plus_product(diagonal.at[column], conjugate(reflection.to_vector), row.at[column]);
      row.at[column] = k < call.n ? conjugate(reflection.tau) * product : T(0);
    });
    strip.subtract<kColumns, 1>(vector, row.at);
  }

  // With the sum of the squares of the rows that the target has no room for, if that is wanted.
  __device__ void store(i64 first) {
    each_of<kColumns>([&](int column) {
      T* to = call.target + call.start_of(call.in_target, matrix, first + column);
      each_of<kRows>([&](int slot) {
        if (row_in(slot) >= call.target_rows || first + column >= call.vectors) return;
        to[row_in(slot) * call.in_target.row] = strip.at[slot][column];
        if (call.has_flaw && !isfinite(magnitude(strip.at[slot][column]))) *call.has_flaw = 1;
      });
    });
    if (!call.residuals) return;
    const Row rest = sums(call.target_rows, [&](T sum, int slot, int column) { return row_in(slot) < call.target_rows ? sum : sum + T(squared(strip.at[slot][column])); });
    each_of<kColumns>([&](int column) {
      if (threadIdx.x == 0 && first + column < call.vectors) call.residuals[matrix * call.vectors + first + column] = real_part(rest.at[column]);
    });
  }
};

extern "C" {
__device__ SharedBytes<Shared> autotune_block;

__global__ void __launch_bounds__(32 * kMaxWarps, BLOCKS) autotune_fused(const __grid_constant__ BlockedCall call) {
  Tasks tasks(call);
  const bool factors = call.job == kFactor;
  // The last columns of Q take longest, so they start first.
  const int ticket = factors ? tasks.take_ticket() : gridDim.x - 1 - blockIdx.x, matrix = ticket % call.batch;
  const i64 first = i64(ticket / call.batch) * kColumns, end = min(first + kColumns, call.vectors);
  Reflecting own{call, shared_as<Shared>(ticket), matrix};
  for (int index = threadIdx.x; index < 2 * kMaxWarps * kColumns; index += blockDim.x) reinterpret_cast<T*>(own.shared.of_warps)[index] = T(0);
  __syncthreads();
  if (call.source) own.strip.load(call, matrix, first, own.shared.turning);
  else Strip::each_entry([&](int slot, int column) { own.strip.at[slot][column] = T(row_in(slot) == first + column); });
  if (factors) own.scale_columns();

  // A later reflection leaves a column of the identity as it is.
  const int count = min(i64(call.n), factors ? first : call.source ? call.n : end);
#pragma unroll 1
  for (int done = 0, ready; done < count; done = ready) {
    ready = factors ? min(count, tasks.wait_for(matrix, done + 1)) : count;
    own.apply(call.job == kTimesQ ? count - 1 : done, ready - done);
  }
  if (!factors) return own.store(first);
#pragma unroll 1
  for (int k = first; k < end; ++k) {
    own.step(k);
    if (k < call.n && ((k + 1) % CHUNK == 0 || k + 1 == call.n)) tasks.publish(matrix, k + 1);
  }
}
}
