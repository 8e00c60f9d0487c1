// The middle step of larfb: from W = VᴴC it makes the X for which C − VX is C after a block of reflections.
//
// LAPACK multiplies by a triangle T there. Its inverse is the upper triangle of VᴴV with 1/tau on the diagonal, so this
// substitutes with VᴴV, and T is never formed. A warp has a few columns of W, whose rows its lanes take in turns.
#include "large.cuh"
#include "vectors.cuh"

struct ReflectArgs { FIELDS(ReflectArgs) };

constexpr int kSlots = SLOTS, kColumns = COLUMNS, kAhead = sizeof(T) == 16 ? 4 : 8;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const ReflectArgs args) {
  const int lane = threadIdx.x % 32, count = args.count, warps = ceil_div(args.columns, kColumns);
  const i64 warp = (i64(blockIdx.x) * THREADS + threadIdx.x) / 32, matrix = warp / warps;
  const int first = warp % warps * kColumns;
  if (matrix >= args.batch) return;
  // Q itself takes the reflections from the last to the first. Any place past the end stands for the last one.
  const auto in_order = [&](int place) { return args.is_adjoint ? min(place, count - 1) : max(count - 1 - place, 0); };
  const auto in_products = [&](int slot, int column) -> T& {
    return entry(args.products, args.in_products, matrix, in_order(32 * slot + lane), min(first + column, args.columns - 1));
  };

  T rest[kSlots][kColumns], taus[kSlots];
  unrolled<kSlots>([&](int slot) {
    taus[slot] = conjugate_if(args.is_adjoint, args.taus[matrix * args.taus_apart + in_order(32 * slot + lane)]);
    unrolled<kColumns>([&](int column) { rest[slot][column] = in_products(slot, column); });
  });
  unrolled<kSlots>([&](int slot) {
#pragma unroll 1
    for (int start = 0; start < min(32, count - 32 * slot); start += kAhead) {
      T overlaps[kAhead][kSlots];
      unrolled<kAhead>([&](int step) {
        const T* from = &entry(args.gram, args.in_gram, matrix, 0, in_order(32 * slot + start + step));
        unrolled<kSlots>([&](int later) { if (later >= slot) overlaps[step][later] = from[in_order(32 * later + lane)]; });
      });
      unrolled<kAhead>([&](int step) {
        unrolled<kColumns>([&](int column) {
          const T solved = shfl(taus[slot] * rest[slot][column], start + step);
          unrolled<kSlots>([&](int later) {
            if (later > slot || (later == slot && lane > start + step)) rest[later][column] = fnma(overlaps[step][later], solved, rest[later][column]);
          });
        });
      });
    }
    unrolled<kColumns>([&](int column) {
      if (32 * slot + lane < count && first + column < args.columns) in_products(slot, column) = taus[slot] * rest[slot][column];
    });
  });
}
