// The QR factorisation of a matrix by a block.
#include "householder.cuh"

enum Region { kTaus, kVectors };

extern "C" __global__ void __launch_bounds__(kMaxThreads) autotune_fused(Call call) {
  Group group(call.lanes);
  Householder qr(group, region<Pack>(call, kVectors), region<T>(call, kTaus), call.rows, call.columns);
  const int triangle_rows = max(qr.count, call.count);
  for_each_matrix(call, [&](i64 matrix, int part) {
    const auto keep = [&](Column& column, int index) {
      column.store(group, triangle_rows, call.output<T>(1) + (matrix * call.columns + index) * triangle_rows);
    };
    qr.factor(call.columns, call.factored(matrix), keep, part, call.parts);
    qr.for_each_column(call.count, part, call.parts, [&](int index, bool is_wanted) {
      Column column = qr.of_basis(index);
      if (is_wanted) column.store(group, call.rows, call.output<T>(0) + (matrix * call.count + index) * call.rows);
    });
  });
}
