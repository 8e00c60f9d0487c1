// Passes over whole matrices: lacpy, laset, the columns' largest exponents, and a triangle's mirror image.
// A block has a tile, which it turns in shared memory if the source is row-major. The target is column-major.
#include "large.cuh"
#include "vectors.cuh"

struct CopyArgs { FIELDS(CopyArgs) };

constexpr int kTile = TILE, kAtOnce = THREADS / kTile;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const CopyArgs args) {
  auto& tile = *reinterpret_cast<T(*)[kTile][kTile + 1]>(shared_memory);
  const unsigned down = ceil_div(args.rows, kTile), across = ceil_div(args.columns, kTile);
  const int matrix = blockIdx.x / (down * across), top = blockIdx.x % down * kTile, left = blockIdx.x / down % across * kTile;
  const int lane = threadIdx.x % kTile, line = threadIdx.x / kTile;
  if (args.job == kMirror && top > left) return;

  const bool is_row_major = args.in_source.vector < args.in_source.row;
  unrolled<kTile / kAtOnce>([&](int turn) {
    int row = lane, column = line + turn * kAtOnce;
    if (is_row_major) exchange(row, column);
    const bool is_read = args.source && top + row < args.rows && left + column < args.columns;
    tile[column][row] = is_read ? entry(args.source, args.in_source, matrix, top + row, left + column) : T(0);
  });
  __syncthreads();

  unrolled<kTile / kAtOnce>([&](int turn) {
    const int row = top + lane, column = left + line + turn * kAtOnce;
    if (column >= args.columns) return;
    T value = conjugate_if(args.conjugates, tile[column - left][lane]);
    int* const exponent = args.exponents + i64(matrix) * args.columns + column;
    if (args.job == kFindExponents) {
      int bits = exponent_bits(magnitude(value));
      unrolled<5>([&](int round) { bits = max(bits, shfl_xor(bits, 1 << round)); });
      if (lane == 0) raise_to(exponent, bits);
      return;
    }
    if (row >= args.rows || (args.job == kMirror && row > column)) return;
    if (args.job == kIdentity && row == column) value = T(1);
    if (args.job == kMirror && row == column) value = T(real_part(value));
    if (args.exponents) value = times_real(value, unit_with(*exponent).reciprocal);
    if (args.flag && !isfinite(magnitude(value))) *args.flag = 1;
    entry(args.target, args.in_target, matrix, row, column) = value;
  });
}
