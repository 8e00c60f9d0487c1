// What every kernel of an op starts from. Its build defines SCALAR.
#pragma once
#include "scalars.cuh"

using T = SCALAR;
using Real = decltype(real_part(T()));
constexpr bool kIsSingle = sizeof(Real) == 4;
constexpr unsigned kWholeWarp = ~0u;

// What a thread loads at once.
constexpr int kPack = 16 / sizeof(T);
struct alignas(16) Pack { T at[kPack]; };

extern __shared__ __align__(16) char shared_memory[];

constexpr int divided_up(int count, int size) { return (count + size - 1) / size; }
constexpr int larger(int one, int other) { return one > other ? one : other; }
constexpr int smaller(int one, int other) { return one < other ? one : other; }

// A power of two near a number, so that scaling by it rounds nothing. It and its reciprocal are normal.
struct Unit {
  Real size, reciprocal;

  __device__ explicit Unit(float near) {
    const int exponent = min(max(int(__float_as_uint(near) >> 23 & 0xff), 1), 253);
    size = __int_as_float(exponent << 23), reciprocal = __int_as_float((254 - exponent) << 23);
  }
  __device__ explicit Unit(double near) {
    const int exponent = min(max(__double2hiint(near) >> 20 & 0x7ff, 1), 2045);
    size = __hiloint2double(exponent << 20, 0), reciprocal = __hiloint2double((2046 - exponent) << 20, 0);
  }
};

__device__ inline T conjugate_if(bool holds, T value) { return holds ? conjugate(value) : value; }

template <typename R>
__device__ R from_lane_at(R value, int distance, unsigned acting = kWholeWarp) { return __shfl_xor_sync(acting, value, distance); }
template <typename R>
__device__ Complex<R> from_lane_at(Complex<R> value, int distance, unsigned acting = kWholeWarp) {
  return {from_lane_at(value.re, distance, acting), from_lane_at(value.im, distance, acting)};
}

template <typename R>
__device__ R from_lane(R value, int lane, int lanes = 32, unsigned acting = kWholeWarp) { return __shfl_sync(acting, value, lane, lanes); }
template <typename R>
__device__ Complex<R> from_lane(Complex<R> value, int lane, int lanes = 32, unsigned acting = kWholeWarp) {
  return {from_lane(value.re, lane, lanes, acting), from_lane(value.im, lane, lanes, acting)};
}
