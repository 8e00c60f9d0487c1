// Least squares with a thread for each right-hand side. Each factors its matrix itself, which is quicker than sharing.
#include "small.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) autotune_fused(Call call) {
  const Item item(call.batch * call.count);
  const i64 index = item.index / call.count;
  const Strided rhs = call.b.matrix(index);
  Square matrix;
  T column[N];
  set(matrix, call.rows, call.columns, call.factored(index));
  below(N, [&](int row) {
    column[row] = row < (call.of_adjoint ? call.columns : call.rows) ? rhs(row, item.index - index * call.count) : T(0);
  });
  const SmallHouseholder qr(matrix, call.rows, call.columns);
  // The NaN spreads to the solution.
  below(qr.count, [&](int step) { if (!is_normal(real_part(matrix[step][step]))) matrix[step][step] = not_a_number<T>(); });

  if (call.of_adjoint) {  // a wide matrix is RᴴQᴴ, and the shortest solution lies in the span of Q
    below(qr.count, [&](int step) {
      below(step, [&](int row) { column[step] = less_product(column[step], conjugate(matrix[step][row]), column[row]); });
      column[step] = over_real(column[step], real_part(matrix[step][step]));
    });
    qr.reflect_backwards(column);
  } else {
    qr.reflect_forwards(column);
#pragma unroll
    for (int step = N - 1; step >= 0; --step)
      if (step < qr.count) {
        column[step] = over_real(column[step], real_part(matrix[step][step]));
        below(step, [&](int row) { column[row] = less_product(column[row], matrix[step][row], column[step]); });
      }
    if (call.rows > call.columns) {
      Real residual = 0;
      below(call.rows, [&](int row) { if (row >= call.columns) residual += squared(column[row]); });
      item.store(call.output<Real>(1), 1, 1, [&](int, int) { return residual; });
    }
  }
  // As in stock, the solution is the top of a column as long as the longer side.
  T* solution = call.output<T>(0) + item.index * call.rows;
  bool is_finite = true;
  below(item.is_repeat() ? 0 : call.of_adjoint ? call.rows : call.columns, [&](int row) {
    solution[row] = column[row], is_finite &= isfinite(magnitude(column[row]));
  });
  if (!is_finite) call.leave_to_stock();
}
