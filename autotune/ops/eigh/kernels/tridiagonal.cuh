// What the steps of the tridiagonal eigensolver share (syev.py). Its matrices are real.
#pragma once
#include "large.cuh"
#include "vectors.cuh"

// What is known of one matrix. It starts as zeros.
struct Findings {
  int exponent;  // of its largest entry
  int is_dense;  // or else it is diagonal, and is only sorted
  int is_graded;  // some rows are much smaller than others
  int is_sparse;  // in some of those small rows. Sorting then breaks up a band, which stock would keep
  int lacking_rows;  // which have next to nothing on the diagonal. Two make a saddle point, as in hermitian.cuh
  int has_failed;
};

// Row k of the tridiagonal matrix T, in units of the matrix's largest entry.
struct alignas(16) Band { double diagonal, before; };

struct EigenArgs {
  FIELDS(EigenArgs)

  __device__ Findings& findings_of(i64 matrix) const { return reinterpret_cast<Findings*>(findings)[matrix]; }
  __device__ Band* band_of(i64 matrix) const { return reinterpret_cast<Band*>(bands) + matrix * n; }
  __device__ bool needs_solving(i64 matrix) const { return findings_of(matrix).is_dense && !findings_of(matrix).has_failed; }
  __device__ void fail(i64 matrix) const { findings_of(matrix).has_failed = 1, *flag = 1; }
  // From the triangle that the call names.
  __device__ T at(i64 matrix, int row, int column) const { return entry(input, in_input, matrix, max(row, column), min(row, column)); }
  // A square workspace, whose lines are `pitch` apart.
  template <typename V>
  __device__ V* line(V* start, i64 matrix, int index) const { return start + (matrix * n + index) * pitch; }
};

// A fixed number from -1 to 1 that looks random.
__device__ inline double noise(unsigned seed) {
  unrolled<2>([&](int) { seed = (seed ^ seed >> 15) * 0x9e3779b1u + 1; });
  return int(seed ^ seed >> 15) * 0x1p-31;
}
