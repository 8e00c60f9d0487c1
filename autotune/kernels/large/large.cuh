// Small things that the kernels for one large matrix share.
#pragma once
#include "common.cuh"

// Unrolled, so that an array which it indexes can stay in registers.
template <int kCount, typename Act>
__device__ __forceinline__ void unrolled(Act act) {
#pragma unroll
  for (int index = 0; index < kCount; ++index) act(index);
}

template <typename V>
__device__ __forceinline__ V sum_over_warp(V value, int least_distance = 1) {
#pragma unroll
  for (int distance = 16; distance >= least_distance; distance /= 2) value = value + shfl_xor(value, distance);
  return value;
}

// Blocks agree on a Unit by taking the largest of these. Infinity and NaN have the largest of all.
__device__ inline int exponent_bits(float value) { return __float_as_uint(value) >> 23 & 0xff; }
__device__ inline int exponent_bits(double value) { return __double2hiint(value) >> 20 & 0x7ff; }
__device__ inline Unit unit_with(int bits) { return Unit(kIsSingle ? Real(__int_as_float(bits << 23)) : Real(__hiloint2double(bits << 20, 0))); }
__device__ inline void raise_to(int* largest, int bits) {
  if (bits > *static_cast<volatile int*>(largest)) atomicMax(largest, bits);  // which few then need
}

template <typename V, typename Strides>
__device__ V& entry(V* start, const Strides& strides, i64 matrix, i64 row, i64 column) {
  return start[matrix * strides.matrix + row * strides.row + column * strides.vector];
}
