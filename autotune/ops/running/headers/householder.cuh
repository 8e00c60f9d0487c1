// Householder QR by a block. Each group keeps a column in registers, and only the reflections pass through memory.
// With more columns than groups they are taken a panel at a time. The build defines CHUNKS, the packs of a thread.
#pragma once
#include "groups.cuh"

constexpr int kMaxThreads = 512;
// Loads in a band are in flight together. A vector of one band stays in registers between its two uses.
constexpr int kBand = CHUNKS <= 8 ? CHUNKS : 4;

struct Column {
  Pack packs[CHUNKS];

  // Calls visit(entry, row) for this thread's entries in the first rows.
  template <typename Visit>
  __device__ __forceinline__ void each(const Group& group, int rows, Visit visit) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      if (chunk * group.lanes * kPack >= rows) break;
#pragma unroll
      for (int at = 0; at < kPack; ++at)
        if (const int row = (chunk * group.lanes + group.lane) * kPack + at; row < rows) visit(packs[chunk].at[at], row);
    }
  }
  // To value(row) in the first rows, and zero below. It has no branch, so that no load waits for another.
  template <typename Value>
  __device__ __forceinline__ void set(const Group& group, int rows, Value value) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk)
#pragma unroll
      for (int at = 0; at < kPack; ++at) {
        const int row = (chunk * group.lanes + group.lane) * kPack + at;
        packs[chunk].at[at] = row < rows ? value(row) : T(0);
      }
  }
  __device__ __forceinline__ void store(const Group& group, int rows, T* column) {
    if (rows % kPack) return each(group, rows, [&](T entry, int row) { column[row] = entry; });
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk)  // a result's columns are then aligned like packs
      if (const int pack = chunk * group.lanes + group.lane; pack * kPack < rows)
        reinterpret_cast<Pack*>(column)[pack] = packs[chunk];
  }
};

struct Householder {
  Group& group;
  Pack* const vectors;  // each has zeros above its 1. Packs of only those zeros are neither written nor read
  T* const taus;
  const int rows, count, pitch;  // the count of reflections, and the packs of a vector

  __device__ Householder(Group& group, Pack* vectors, T* taus, int rows, int columns)
      : group(group), vectors(vectors), taus(taus), rows(rows), count(min(rows, columns)),
        pitch((rows + kPack - 1) / kPack) {}

  // column -= tau v vᴴ column
  __device__ __forceinline__ void reflect(Column& column, int step, T tau, bool is_wanted = true) {
    const Pack* vector = vectors + step * pitch + group.lane;
    const int from = step / kPack - group.lane, to = pitch - group.lane;
    Pack band[kBand];
    const auto load_band = [&](int first) {
      if (kBand < CHUNKS && ((first + kBand) * group.lanes <= step / kPack || first * group.lanes >= pitch)) return false;
#pragma unroll
      for (int chunk = 0; chunk < kBand; ++chunk) {
        const int pack = (first + chunk) * group.lanes;
        band[chunk] = pack >= from && pack < to ? vector[pack] : Pack{};
      }
      return true;
    };
    T partial[2] = {T(0), T(0)};
#pragma unroll
    for (int first = 0; first < CHUNKS; first += kBand)
      if (load_band(first))
#pragma unroll
        for (int index = 0; index < kBand * kPack; ++index) {
          const int chunk = index / kPack, at = index % kPack;
          partial[index % 2] =
              plus_product(partial[index % 2], conjugate(band[chunk].at[at]), column.packs[first + chunk].at[at]);
        }
    T weight = partial[0] + partial[1];
    group.sum(weight);
    weight = weight * tau;
    if (!is_wanted) return;
#pragma unroll
    for (int first = 0; first < CHUNKS; first += kBand)
      if (kBand == CHUNKS || load_band(first))
#pragma unroll
        for (int index = 0; index < kBand * kPack; ++index) {
          T& entry = column.packs[first + index / kPack].at[index % kPack];
          entry = less_product(entry, band[index / kPack].at[index % kPack], weight);
        }
  }

  // By Qᴴ, as far as it is known after so many steps.
  __device__ __forceinline__ void reflect_forwards(Column& column, int steps) {
    for (int step = 0; step < steps; ++step) reflect(column, step, conjugate(taus[step]));
  }
  // By Q. The later steps leave a column alone if it is zero from that row on.
  __device__ __forceinline__ void reflect_backwards(Column& column, int steps) {
    for (int step = steps - 1; step >= 0; --step) reflect(column, step, taus[step]);
  }

  // Stores the reflection of the owner's column, and leaves that a column of R.
  __device__ __forceinline__ void make_reflection(Column& column, int step, bool is_owner) {
    T alpha = T(0);
    Real below = 0, squares = 0;
    const int diagonal = step - group.lane * kPack, span = group.lanes * kPack;
    const auto from_diagonal = [&](auto visit) {  // with each entry's distance below it. Rows past the end are zero
#pragma unroll
      for (int chunk = 0; chunk < CHUNKS; ++chunk)
        if (CHUNKS <= 2 || ((chunk + 1) * span > step && chunk * span < rows))
#pragma unroll
          for (int at = 0; at < kPack; ++at) visit(column.packs[chunk].at[at], chunk * span + at - diagonal);
    };
    from_diagonal([&](T entry, int down) {
      if (down == 0) alpha = entry;
      if (down > 0) below += magnitude(entry), squares += squared(entry);
    });
    group.sum(alpha, below, squares);
    squares += squared(alpha);

    Unit unit(Real(1));
    constexpr Real kSafe = kIsSingle ? 0x1p80 : 0x1p900;
    if (group.any_beside(is_owner && !(squares > 1 / kSafe && squares < kSafe))) {
      unit = Unit(below + magnitude(alpha));
      alpha = times_real(alpha, unit.reciprocal), squares = 0;
      from_diagonal([&](T entry, int down) { if (down >= 0) squares += squared(times_real(entry, unit.reciprocal)); });
      group.sum(squares);
    }
    if (!is_owner) return;

    const Reflection reflection(alpha, squares, below == 0);
    if (group.lane == 0) taus[step] = reflection.tau;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      const int pack = chunk * group.lanes + group.lane;
      if (pack < step / kPack || pack >= pitch) continue;
      Pack vector;
#pragma unroll
      for (int at = 0; at < kPack; ++at) {
        T& entry = column.packs[chunk].at[at];
        const int down = pack * kPack + at - step;
        vector.at[at] = down > 0 ? times_real(entry, unit.reciprocal) * reflection.to_vector : T(down == 0);
        if (down >= 0) entry = T(down ? 0 : reflection.beta * unit.size);
      }
      vectors[step * pitch + pack] = vector;
    }
  }

  // Factors the matrix entry(row, column), and hands each column of R to keep(column, its index).
  // Columns past the last reflection are shared among the parts.
  template <typename Entry, typename Keep>
  __device__ __forceinline__ void factor(int columns, Entry entry, Keep keep, int part = 0, int parts = 1) {
    for (int first = 0, panel = 0; first < columns; first += group.count, ++panel) {
      const bool is_own_panel = parts == 1 || panel % parts == part;
      if (first >= count && !is_own_panel) continue;
      const int own = first + group.index;
      Column column;
      column.set(group, own < columns ? rows : 0, [&](int row) { return entry(row, own); });
      if (group.must_join(own < columns)) reflect_forwards(column, min(first, count));
      for (int step = first; step < min(first + group.count, count); ++step) {
        if (group.must_join(own == step)) make_reflection(column, step, own == step);
        __syncthreads();
        if (group.must_join(own > step && own < columns)) reflect(column, step, conjugate(taus[step]), own > step);
      }
      if (own < columns && is_own_panel) keep(column, own);
    }
  }

  // Calls work(index, is_wanted) for this part's share of so many columns. Some groups only keep others company.
  template <typename Work>
  __device__ __forceinline__ void for_each_column(int columns, int part, int parts, Work work) {
    for (i64 first = part * group.count; first < columns; first += parts * group.count)
      if (const int own = first + group.index; group.must_join(own < columns)) work(own, own < columns);
  }

  // `diagonal` times a column of Q.
  __device__ __forceinline__ Column of_basis(int index, Real diagonal = 1) {
    Column column;
    column.set(group, rows, [&](int row) { return T(row == index ? diagonal : 0); });
    reflect_backwards(column, min(count, index - group.index + group.last_beside() + 1));
    return column;
  }
};
