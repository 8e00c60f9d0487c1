// Which routine to call for a linear algebra op, fitted to timings by
// linalg-autotune.
//
// The answer 'stock' abstains, and leaves the call to PyTorch's own heuristic.
// It is given for all that was not measured: rectangular, unpivoted and
// transposed calls, and shapes out of range.
//
// The timings do not say which PyTorch version they are for.
//
// Timed on:
//   Made-up GPU.
//
// Regret is the chosen route's time over the best of the table's routes, as a
// geometric mean on held-out shapes in the worse state. Leave the state out to
// get the form that needs no probe.
//   cholesky_solve complex64: regret 1.000, at worst 1.00; 1.68x stock; on the
//     fitted shapes, as none were held out. The state changes nothing.
//   lu_factor complex64: regret 1.000, at worst 1.00; 1.00x stock; on the
//     fitted shapes, as none were held out. Without the state: not scored.
//
// Generated. To make it again:
//   autotune sweep --gpu 0 --out run1
//   autotune fit run1 --out fitted
//   autotune export fitted/dispatch.json --format cpp

#ifndef AUTOTUNE_RULES_H_
#define AUTOTUNE_RULES_H_

#include <cstdint>
#include <string_view>

namespace autotune {

using std::int64_t;

enum class Dtype {
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kOther,
};

// Whether MAGMA's queue allocates cheaply: `autotune export --format probe`.
enum class State {
  kUnknown,
  kFast,
  kSlow,
};

enum class Route {
  kStock,
  kMagmaBatched,
  kTriangular,
};

// For c10::ScalarType, without including it.
template <typename ScalarType>
constexpr Dtype dtype_of(ScalarType type) {
  switch (type) {
    case ScalarType::Float:
      return Dtype::kFloat32;
    case ScalarType::Double:
      return Dtype::kFloat64;
    case ScalarType::ComplexFloat:
      return Dtype::kComplex64;
    case ScalarType::ComplexDouble:
      return Dtype::kComplex128;
    default:
      return Dtype::kOther;
  }
}

constexpr std::string_view name_of(Route route) {
  switch (route) {
    case Route::kMagmaBatched:
      return "magma_batched";
    case Route::kTriangular:
      return "triangular";
    default:
      return "stock";
  }
}

namespace detail {

constexpr Route for_cholesky_solve_complex64(
    int64_t n,
    int64_t batch,
    int64_t nrhs,
    bool upper) {
  // Not measured.
  if (n < 8 || n > 96 ||
      batch < 4 || batch > 4 ||
      nrhs < 1 || nrhs > 96 ||
      batch > 36864 / n / n ||
      batch > 3538944 / n / n / n ||
      batch > 36864 / n / nrhs ||
      batch > 3538944 / n / n / nrhs) {
    return Route::kStock;
  }
  if (upper ||
      (nrhs == n && !upper)) {
    return Route::kTriangular;
  }
  return Route::kStock;
}

constexpr Route for_lu_factor_complex64(int64_t n, int64_t batch, State state) {
  // Not measured.
  if (n < 8 || n > 96 ||
      batch < 4 || batch > 4 ||
      batch > 36864 / n / n ||
      batch > 3538944 / n / n / n) {
    return Route::kStock;
  }
  if (state == State::kFast) {
    if (n >= 28) {
      return Route::kMagmaBatched;
    }
  }
  return Route::kStock;
}

} // namespace detail

constexpr Route choose_cholesky_solve(
    Dtype dtype,
    int64_t n,
    int64_t batch,
    int64_t nrhs,
    bool upper,
    [[maybe_unused]] State state = State::kUnknown) {
  if (dtype == Dtype::kComplex64) {
    return detail::for_cholesky_solve_complex64(n, batch, nrhs, upper);
  }
  return Route::kStock;
}

constexpr Route choose_lu_factor(
    Dtype dtype,
    int64_t m,
    int64_t n,
    int64_t batch,
    bool pivot,
    State state = State::kUnknown) {
  if (m != n || !pivot) {
    return Route::kStock;
  }
  if (dtype == Dtype::kComplex64) {
    return detail::for_lu_factor_complex64(n, batch, state);
  }
  return Route::kStock;
}

// By name, as in Python. `state` is "fast" or "slow", or else not known.
// A solve needs `nrhs`.
constexpr std::string_view choose(
    std::string_view op,
    std::string_view dtype,
    int64_t n,
    int64_t batch,
    std::string_view state = "",
    int64_t nrhs = 0,
    bool upper = false) {
  Dtype known_dtype = Dtype::kOther;
  if (dtype == "float32") {
    known_dtype = Dtype::kFloat32;
  }
  if (dtype == "float64") {
    known_dtype = Dtype::kFloat64;
  }
  if (dtype == "complex64") {
    known_dtype = Dtype::kComplex64;
  }
  if (dtype == "complex128") {
    known_dtype = Dtype::kComplex128;
  }
  State known_state = State::kUnknown;
  if (state == "fast") {
    known_state = State::kFast;
  }
  if (state == "slow") {
    known_state = State::kSlow;
  }
  if (op == "cholesky_solve") {
    return name_of(choose_cholesky_solve(
        known_dtype, n, batch, nrhs, upper, known_state));
  }
  if (op == "lu_factor") {
    return name_of(choose_lu_factor(
        known_dtype, n, n, batch, /*pivot=*/true, known_state));
  }
  return "stock";
}

} // namespace autotune

#endif // AUTOTUNE_RULES_H_
