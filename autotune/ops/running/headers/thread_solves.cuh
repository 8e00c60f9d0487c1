// A thread for each vector of exactly SIZE rows. A block takes a run of all the vectors, and moves them and
// their matrices through shared memory, so that its loads and stores are coalesced.
#pragma once
#include "solves.cuh"

constexpr int N = SIZE, kElements = N * N, kMostThreads = 128;
constexpr int kMatrixPitch = kElements | 1, kVectorPitch = N | 1;  // odd, so that the lanes meet different banks

template <typename R>
__device__ R quotient(R value, R divisor) { return value / divisor; }
template <typename R>
__device__ Complex<R> quotient(Complex<R> value, Complex<R> divisor) { return Divisor(divisor).divide(value); }

template <bool kIsForward, bool kIsTransposed>
__device__ __forceinline__ void substitute(const T* matrix, Diagonal diagonal, T (&x)[N]) {
#pragma unroll
  for (int step = 0; step < N; ++step) {
    const int k = kIsForward ? step : N - 1 - step;
    if (diagonal == kDivides) x[k] = quotient(x[k], matrix[k * N + k]);
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (kIsForward ? i > k : i < k) x[i] = less_product(x[i], matrix[kIsTransposed ? i * N + k : k * N + i], x[k]);
  }
}

// This block's vectors and matrices. A kernel that only factors has one vector a matrix, and no room for it.
struct Run {
  const SolveCall& call;
  const i64 first, first_matrix, skipped;  // so many vectors of the first matrix belong to earlier blocks
  const unsigned count, of_first_matrix, matrices;
  T *const staged_matrices, *const staged_vectors;
  int* const staged_pivots;

  __device__ explicit Run(const SolveCall& call)
      : call(call), first(i64(blockIdx.x) * call.vectors_a_block),
        first_matrix(OP == kLu ? first : quotient_of_counts(first, call.vectors)),
        skipped(OP == kLu ? 0 : first - first_matrix * call.vectors),
        count(min(call.batch * call.vectors - first, i64(call.vectors_a_block))),
        of_first_matrix(min(call.vectors - skipped, i64(count))), matrices(matrix_of(count - 1) + 1),
        staged_matrices(reinterpret_cast<T*>(shared_memory)),
        staged_vectors(staged_matrices + call.matrices_a_block * kMatrixPitch),
        staged_pivots(reinterpret_cast<int*>(staged_vectors + (OP == kLu ? 0 : call.vectors_a_block * kVectorPitch))) {}

  // Both count from the block's first. A division would take longer than solving for the vector.
  __device__ unsigned matrix_of(unsigned vector) const {
    if (OP == kLu) return vector;
    return vector < of_first_matrix ? 0 : 1 + quotient_by(vector - of_first_matrix, call.over_vectors);
  }
  __device__ i64 start_of(const VectorStrides& strides, unsigned vector) const {
    const unsigned matrix = matrix_of(vector);
    return call.start_of(strides, first_matrix + matrix, skipped + vector - matrix * call.vectors);
  }

  // Column-major. Here a whole matrix is read, since its triangles share their cache lines.
  __device__ void start_loading_matrices() const {
    const T* input = call.input + first_matrix * call.batch_stride;
    const i64 near = min(call.row_stride, call.column_stride), far = max(call.row_stride, call.column_stride);
    // A thread keeps to one entry of its matrices, so that the loop only has to add.
    const unsigned at_once = max(blockDim.x / kElements, 1u);
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < at_once * kElements; index += blockDim.x) {
      const unsigned entry = index % kElements, along = entry % N, across = entry / N;
      unsigned matrix = index / kElements;
      const T* from = input + matrix * call.batch_stride + along * near + across * far;
      T* to = staged_matrices + matrix * kMatrixPitch + (call.is_row_major() ? along * N + across : entry);
#pragma unroll 4
      for (; matrix < matrices; matrix += at_once, from += at_once * call.batch_stride, to += at_once * kMatrixPitch)
        start_copy(to, from);
    }
  }

  __device__ void start_loading_pivots() const {
    for (unsigned index = threadIdx.x; index < matrices * N; index += blockDim.x)
      start_copy(staged_pivots + index + index / N * (kVectorPitch - N), call.pivots + first_matrix * N + index);
  }

  __device__ void start_loading_vectors() const {
    const VectorStrides& strides = call.in_rhs;
    const auto load = [&](auto start_of) {
#pragma unroll 2
      for (unsigned vector = threadIdx.x; vector < count; vector += blockDim.x) {
        const T* from = start_of(vector);
#pragma unroll
        for (int row = 0; row < N; ++row) start_copy(staged_vectors + vector * kVectorPitch + row, from + row * strides.row);
      }
    };
    if (call.vectors != call.nrhs) return load([&](unsigned vector) { return call.rhs + start_of(strides, vector); });
    const T* start = call.rhs + first_matrix * strides.matrix + skipped * strides.vector;
    const i64 to_next_matrix = strides.matrix - call.vectors * strides.vector;
    load([&](unsigned vector) { return start + vector * strides.vector + matrix_of(vector) * to_next_matrix; });
  }

  // So many runs of kSize values, which lie kPitch apart in shared memory.
  template <int kSize, int kPitch, typename V>
  __device__ static void store(V* to, const V* staged, unsigned runs) {
#pragma unroll 4
    for (unsigned index = threadIdx.x; index < runs * kSize; index += blockDim.x)
      to[index] = staged[index + index / kSize * (kPitch - kSize)];
  }

  __device__ void solve_vector(unsigned vector) const {
    const T* matrix = staged_matrices + matrix_of(vector) * kMatrixPitch;
    const int* pivots = staged_pivots + matrix_of(vector) * kVectorPitch;
    T x[N], *own = staged_vectors + vector * kVectorPitch;
    const auto swap = [&](int row) { exchange(own[row], own[call.row_named_by(pivots[row])]); };
    if (call.swaps == kSwapsFirst)
#pragma unroll
      for (int row = 0; row < N; ++row) swap(row);
#pragma unroll
    for (int row = 0; row < N; ++row) x[row] = conjugate_if(call.conjugates_rhs, own[row]);

    if (OP == kSolve && call.is_transposed) substitute<true, true>(matrix, call.forward, x);
    else if (call.forward != kSkipped) substitute<true, false>(matrix, call.forward, x);
#pragma unroll
    for (int row = 0; row < N; ++row) x[row] = conjugate_if(call.is_mirrored, x[row]);
    if (call.is_transposed || call.is_mirrored) substitute<false, true>(matrix, call.backward, x);
    else if (call.backward != kSkipped) substitute<false, false>(matrix, call.backward, x);

#pragma unroll
    for (int row = 0; row < N; ++row) own[row] = conjugate_if(call.conjugates_solution != call.is_mirrored, x[row]);
    if (call.swaps == kSwapsLast)
#pragma unroll
      for (int row = N - 1; row >= 0; --row) swap(row);
    if (call.is_dense) return;
    T* solution = call.solution + start_of(call.in_solution, vector);
#pragma unroll
    for (int row = 0; row < N; ++row) solution[row * call.in_solution.row] = own[row];
  }

  // Once all is staged. The whole block calls it.
  __device__ void solve_vectors() const {
#pragma unroll 1
    for (unsigned vector = threadIdx.x; vector < count; vector += blockDim.x) solve_vector(vector);
    if (!call.is_dense) return;
    __syncthreads();
    store<N, kVectorPitch>(call.solution + first * N, staged_vectors, count);
  }
};
