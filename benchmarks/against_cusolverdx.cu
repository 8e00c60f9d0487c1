// Makes a batched routine of a cuSolverDx function, which works on matrices that are already loaded.
//
// A block loads and stores its matrices together, so that neighbouring threads touch neighbouring words. With
// BY_THREAD each thread then takes one matrix into its registers. The batch must be a multiple of MATRICES.

extern "C" __device__ void FUNCTION(PARAMETERS);

constexpr int kElements = N * N, kSecondElements = SECOND_ELEMENTS;

// An odd distance between matrices keeps the threads on different banks.
__device__ constexpr int pitch(int elements) { return BY_THREAD ? elements | 1 : elements; }

template <int kEach, typename Act>
__device__ void each_element(Act act) {
  for (int index = threadIdx.x; index < MATRICES * kEach; index += THREADS)
    act(index / kEach * pitch(kEach) + index % kEach, 1LL * blockIdx.x * MATRICES * kEach + index);
}

template <int kCount>
__device__ void copy(const float* from, float* to) {
#pragma unroll
  for (int index = 0; index < kCount; ++index) to[index] = from[index];
}

__device__ void call(float* a, float* second, int* pivots, float* workspace, int* info) { FUNCTION(ARGUMENTS); }

// `second` is the right-hand side and then the solution, or the values, or the reflectors' factors.
extern "C" __global__ void __launch_bounds__(THREADS)
    batched(const float* matrices, const float* rhs, float* factors, float* seconds, int* all_pivots, int* infos) {
  __shared__ __align__(16) float a[MATRICES * pitch(kElements)], second[MATRICES * pitch(kSecondElements)];
  const long long first = 1LL * blockIdx.x * MATRICES;
  each_element<kElements>([&](int own, long long place) { a[own] = matrices[place]; });
  each_element<kSecondElements>([&](int own, long long place) {
    second[own] = READS_RHS ? rhs[place] : float(place % kSecondElements % (N + 1) == 0);  // or an identity
  });
  __syncthreads();
  if constexpr (BY_THREAD) {
    float* const in_a = a + threadIdx.x * pitch(kElements);
    float* const in_second = second + threadIdx.x * pitch(kSecondElements);
    float own_a[kElements], own_second[kSecondElements], workspace[WORKSPACE];
    int pivots[N] = {}, info = 0;
    copy<kElements>(in_a, own_a), copy<kSecondElements>(in_second, own_second);
    call(own_a, own_second, pivots, workspace, &info);
    copy<kElements>(own_a, in_a), copy<kSecondElements>(own_second, in_second);
    infos[first + threadIdx.x] = info;
    if (KEEPS_PIVOTS)
      for (int row = 0; row < N; ++row) all_pivots[(first + threadIdx.x) * N + row] = pivots[row];
  } else {
    __shared__ __align__(16) float workspace[WORKSPACE];
    __shared__ int pivots[MATRICES * N];
    call(a, second, pivots, workspace, infos + first);
    __syncthreads();
    if (KEEPS_PIVOTS) each_element<N>([&](int own, long long place) { all_pivots[place] = pivots[own]; });
  }
  __syncthreads();
  if (KEEPS_FACTORS) each_element<kElements>([&](int own, long long place) { factors[place] = a[own]; });
  if (KEEPS_SECOND) each_element<kSecondElements>([&](int own, long long place) { seconds[place] = second[own]; });
}
