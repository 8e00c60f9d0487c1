// Least squares by a block: it factors the matrix, and then each group solves for one right-hand side at a time.
#include "householder.cuh"

enum Region { kTaus, kTriangle, kVectors };

// R, by columns. Its diagonal is real.
struct Triangle {
  T* const entries;
  const int size;

  __device__ __forceinline__ void solve(Group& group, Column& column) const {
    for (int step = size - 1; step >= 0; --step) {
      const T* own = entries + step * size;
      T solved = T(0);
      column.each(group, step + 1, [&](T entry, int row) { if (row == step) solved = entry; });
      group.sum(solved);
      solved = over_real(solved, real_part(own[step]));
      column.each(group, step + 1, [&](T& entry, int row) {
        entry = row == step ? solved : less_product(entry, own[row], solved);
      });
    }
  }
  __device__ __forceinline__ void solve_with_adjoint(Group& group, Column& column) const {
    for (int step = 0; step < size; ++step) {
      const T* own = entries + step * size;
      T solved = T(0);
      column.each(group, step + 1, [&](T entry, int row) {
        solved = row == step ? solved + entry : less_product(solved, conjugate(own[row]), entry);
      });
      group.sum(solved);
      solved = over_real(solved, real_part(own[step]));
      column.each(group, step + 1, [&](T& entry, int row) { if (row == step) entry = solved; });
    }
  }
};

extern "C" __global__ void __launch_bounds__(kMaxThreads) autotune_fused(Call call) {
  Group group(call.lanes);
  const int rows = call.rows, size = call.columns;
  Householder qr(group, region<Pack>(call, kVectors), region<T>(call, kTaus), rows, size);
  const Triangle triangle{region<T>(call, kTriangle), size};
  for_each_matrix(call, [&](i64 matrix, int part) {
    qr.factor(size, call.factored(matrix), [&](Column& column, int index) {
      column.store(group, size, triangle.entries + index * size);
    });
    __syncthreads();
    const Strided rhs = call.b.matrix(matrix);
    qr.for_each_column(call.count, part, call.parts, [&](int index, bool is_wanted) {
      const i64 place = matrix * call.count + index;
      Column column;
      column.set(group, !is_wanted ? 0 : call.of_adjoint ? size : rows, [&](int row) { return rhs(row, index); });
      if (call.of_adjoint) {  // a wide matrix is RᴴQᴴ, and the shortest solution lies in the span of Q
        triangle.solve_with_adjoint(group, column);
        qr.reflect_backwards(column, size);
      } else {
        qr.reflect_forwards(column, size);
        if (rows > size) {
          Real residual = 0;
          column.each(group, rows, [&](T entry, int row) { if (row >= size) residual += squared(entry); });
          group.sum(residual);
          if (is_wanted && group.lane == 0) call.output<Real>(1)[place] = residual;
        }
        triangle.solve(group, column);
      }
      // As in stock, the solution is the top of a column as long as the longer side.
      T* solution = call.output<T>(0) + place * rows;
      if (is_wanted) column.each(group, call.of_adjoint ? rows : size, [&](T entry, int row) { solution[row] = entry; });
    });
  });
}
