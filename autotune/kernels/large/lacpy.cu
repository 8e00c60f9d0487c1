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

  // Each lane looks after the exponent of one column.
  int* const exponent = args.exponents + i64(matrix) * args.columns + min(left + lane, args.columns - 1);
  const Real shrink = args.exponents && args.job == kCopy ? unit_with(*exponent).reciprocal : 1;
  const bool is_row_major = args.in_source.vector < args.in_source.row;
  if (args.source) {
    T read[kTile / kAtOnce];
    const auto each_entry = [&](auto act) {
      unrolled<kTile / kAtOnce>([&](int turn) { is_row_major ? act(turn, line + turn * kAtOnce, lane) : act(turn, lane, line + turn * kAtOnce); });
    };
    each_entry([&](int turn, int row, int column) {
      read[turn] = top + row < args.rows && left + column < args.columns ? entry(args.source, args.in_source, matrix, top + row, left + column) : T(0);
    });
    each_entry([&](int turn, int row, int column) { tile[column][row] = conjugate_if(args.conjugates, read[turn]); });
    __syncthreads();
  }

  if (args.job == kFindExponents) {
    if (line || left + lane >= args.columns) return;
    int bits = 0;
    unrolled<kTile>([&](int row) { bits = max(bits, exponent_bits(magnitude(tile[lane][row]))); });
    return raise_to(exponent, bits);
  }
  T* const target = &entry(args.target, args.in_target, matrix, top + lane, 0);
  unrolled<kTile / kAtOnce>([&](int turn) {
    const int own = line + turn * kAtOnce, row = top + lane, column = left + own;
    T value = times_real(args.source ? tile[own][lane] : T(args.job == kIdentity && row == column), shfl(shrink, own));
    if (row >= args.rows || column >= args.columns || (args.job == kMirror && row > column)) return;
    if (args.job == kMirror && row == column) value = T(real_part(value));
    if (args.flag && !isfinite(magnitude(value))) *args.flag = 1;
    target[column * args.in_target.vector] = value;
  });
}
