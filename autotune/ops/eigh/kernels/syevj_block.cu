// syevj and heevj: two-sided Jacobi in round-robin order. A block has one matrix. In each round, a thread for each
// pair of indices finds its rotation. Then a thread takes the four entries where two pairs cross.
#include "groups.cuh"
#include "hermitian.cuh"

struct Decomposition {
  const OrthogonalArgs& args;
  Group& group;
  const i64 index;
  // An odd size is padded with zeros, which are never rotated.
  const int size = args.columns, pairs = (size + 1) / 2, pitch = args.rotating_pitch;
  T *const matrix = region<T>(args, kMatrix), *const vectors = region<T>(args, kVectors);
  Rotation* const rotations = region<Rotation>(args, kRotations);
  Real* const values = region<Real>(args, kValues);  // during the sweeps, the peaks of the diagonal's entries
  Real* const values_out = args.output<Real>(0) + index * size;
  T* const vectors_out = args.output<T>(1) + index * size * args.count;

  template <typename Visit>
  __device__ __forceinline__ void each_entry(int rows, Visit visit) const {
    for (unsigned place = threadIdx.x; place < rows * rows; place += blockDim.x) visit(int(place % rows), int(place / rows));
  }

  // It also rotates the four entries where the pair crosses itself.
  __device__ __forceinline__ Rotation rotation_for(const TwoSided& method, int first, int second) const {
    T &upper = matrix[second * pitch + first], &lower = matrix[first * pitch + second];
    T &on_first = matrix[first * pitch + first], &on_second = matrix[second * pitch + second];
    const Real diagonal[2] = {real_part(on_first), real_part(on_second)};
    T between = times_real(upper + conjugate(lower), Real(0.5));  // the two halves differ by rounding
    Rotation rotation{T(0), T(0)};
    if (method.is_worth_rotating(diagonal[0], diagonal[1], between)) {
      Real shift;
      rotation = Rotation::of(diagonal[0], diagonal[1], between, shift);
      on_first = T(diagonal[0] - shift), on_second = T(diagonal[1] + shift), between = T(0);
      values[first] = fmax(values[first], fabs(real_part(on_first))), values[second] = fmax(values[second], fabs(real_part(on_second)));
    }
    upper = between, lower = conjugate(between);
    return rotation;
  }

  // Returns whether it converged.
  __device__ __forceinline__ bool diagonalise(const TwoSided& method) const {
    const Tournament tournament(size);
    const int down = threadIdx.x % pairs, step = blockDim.x / pairs;
    const int first_across = threadIdx.x < step * pairs ? threadIdx.x / pairs : pairs;
    for (int sweeps = 0; sweeps < kMaxSweeps; ++sweeps) {
      for (int round = 0; round < tournament.rounds; ++round) {
        const int rows[2] = {tournament.first(round, down), tournament.second(round, down)};
        if (threadIdx.x < pairs) rotations[down] = rotation_for(method, rows[0], rows[1]);
        __syncthreads();
        const Rotation of_rows = rotations[down].for_rows();
        for (int across = first_across; across < pairs; across += step) {
          const int starts[2] = {tournament.first(round, across) * pitch, tournament.second(round, across) * pitch};
          const Rotation of_columns = rotations[across];
          T own[4], gathered[4];
#pragma unroll
          for (int at = 0; at < 4; ++at) {
            own[at] = matrix[starts[at / 2] + rows[at % 2]];
            gathered[at] = args.count ? vectors[starts[at / 2] + rows[at % 2]] : T(0);
          }
          of_columns.apply(own[0], own[2]), of_columns.apply(own[1], own[3]);
          of_rows.apply(own[0], own[1]), of_rows.apply(own[2], own[3]);
          of_columns.apply(gathered[0], gathered[2]), of_columns.apply(gathered[1], gathered[3]);
#pragma unroll
          for (int at = 0; at < 4; ++at) {
            if (across != down) matrix[starts[at / 2] + rows[at % 2]] = own[at];
            if (args.count) vectors[starts[at / 2] + rows[at % 2]] = gathered[at];
          }
        }
        __syncthreads();
      }
      bool is_large = false;
      each_entry(size, [&](int row, int column) {
        is_large |= row != column && method.is_large(matrix[column * pitch + row], values[column], values[row]);
      });
      if (!__syncthreads_or(is_large)) return true;
    }
    return false;
  }

  // Returns whether it has stored an answer.
  __device__ __forceinline__ bool compute() const {
    const Hermitian entry{args.factored(index)};
    Extent extent;
    each_entry(2 * pairs, [&](int row, int column) {
      const T value = matrix[column * pitch + row] = max(row, column) < size ? entry(row, column) : T(0);
      if (args.count) vectors[column * pitch + row] = T(row == column);
      extent.take(value);
    });
    extent.join_block(group);
    if (!extent.is_finite()) return false;
    // Stock's syevj raises on a matrix that is all subnormal.
    if (kIsSingle && size >= 32 && extent.largest > 0 && extent.largest < 0x1p-126f) args.leave_to_stock();
    const Scaling scaling(extent.largest);
    Real squares = 0;
    each_entry(2 * pairs, [&](int row, int column) {
      T& value = matrix[column * pitch + row];
      value = scaling.applied(value), squares += squared(value);
      if (row == column) values[row] = fabs(real_part(value));
    });
    __syncthreads();
    Real* const limits = region<Real>(args, kOrder);  // which is free until the values are sorted
    const Real largest = real_part(scaling.applied(extent.largest));
    int lacking_rows = 0;
    for (int at = threadIdx.x; at < size; at += blockDim.x) {
      Real in_row = 0;
#pragma unroll 2
      for (int column = 0; column < size; ++column) in_row = fmax(in_row, magnitude(matrix[column * pitch + at]));
      limits[at] = growth_limit(real_part(matrix[at * pitch + at]), in_row, largest);
      lacking_rows += lacks_diagonal(values[at], in_row, largest, size);
    }
    __syncthreads();
    const bool is_saddle_point = group.sum_in_block(lacking_rows) > 1;
    if (!diagonalise(TwoSided(group.sum_in_block(squares), size))) return false;

    int* order = region<int>(args, kOrder);
    for (int at = threadIdx.x; at < size; at += blockDim.x) {
      if (values[at] > limits[at] || is_out_of_range(values[at], extent)) args.leave_to_stock();
      values[at] = real_part(matrix[at * pitch + at]);
      if (is_saddle_point && is_slight(values[at], largest, size)) args.leave_to_stock();
    }
    __syncthreads();
    sort_indices(values, size, true, order);
    __syncthreads();
    for (int at = threadIdx.x; at < size; at += blockDim.x) values_out[at] = scaling.undone(values[order[at]]);
    each_entry(args.count, [&](int row, int column) { vectors_out[column * size + row] = vectors[order[column] * pitch + row]; });
    return true;
  }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS) KERNEL(const __grid_constant__ OrthogonalArgs args) {
  Group group(1);
  for_each_matrix(args, [&](i64 index, int) {
    const Decomposition eigh{args, group, index};
    if (eigh.compute()) return;
    if (threadIdx.x == 0) args.leave_to_stock();
    fill(eigh.values_out, eigh.size, not_a_number<Real>());
    fill(eigh.vectors_out, eigh.size * args.count, not_a_number<T>());
  });
}
