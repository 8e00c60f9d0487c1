// The QR factorisation of a matrix that fits in one thread's registers.
#include "small.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) autotune_fused(Call call) {
  const Item item(call.batch);
  Square matrix, basis;
  set(matrix, call.rows, call.columns, call.factored(item.index));
  const SmallHouseholder qr(matrix, call.rows, call.columns);
  item.store(call.output<T>(1), max(qr.count, call.count), call.columns,
             [&](int row, int column) { return row <= column ? matrix[column][row] : T(0); });
  qr.form_basis(basis, call.count);
  item.store(call.output<T>(0), call.rows, call.count, [&](int row, int column) { return basis[column][row]; });
}
