// Which routine to call for a linear algebra op, fitted to timings by
// linalg-autotune.
//
// The answer 'stock' abstains, and leaves the call to PyTorch's own heuristic.
// It is given for all that was not measured: shapes out of range, and
// rectangular, unpivoted or transposed LU calls.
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
//     fitted shapes, as none were held out.
//   lu_factor complex64: regret 1.000, at worst 1.00; 1.00x stock; on the
//     fitted shapes, as none were held out. Without the state: not scored.
//
// Generated. To make it again:
//   autotune sweep --gpu 0 --out run1
//   autotune fit run1 --out fitted
//   autotune export fitted/dispatch.json --format cpp

#ifndef AUTOTUNE_RULES_4BAEDDFC60F2_H_
#define AUTOTUNE_RULES_4BAEDDFC60F2_H_

#include <cstdint>
#include <string_view>

namespace autotune {

using std::int64_t;

#ifndef AUTOTUNE_RULES_H_
// Whether MAGMA's queue allocates cheaply: `autotune export --format probe`.
enum class State { kUnknown, kFast, kSlow };
#endif

namespace rules_dispatch_cholesky_solve_lu_factor_complex64_made_up_gpu {

enum class Dtype { kFloat32, kFloat64, kComplex64, kComplex128, kOther };
enum class Route { kStock, kMagmaBatched, kTriangular };

// Whether a card of this compute capability was timed.
constexpr bool holds_for(
    [[maybe_unused]] int major,
    [[maybe_unused]] int minor) {
  return false;
}

namespace by_dtype {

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

} // namespace by_dtype

constexpr Route choose_cholesky_solve(
    Dtype dtype,
    int64_t n,
    int64_t batch,
    int64_t nrhs,
    bool upper,
    [[maybe_unused]] State state = State::kUnknown) {
  if (dtype == Dtype::kComplex64) {
    return by_dtype::for_cholesky_solve_complex64(n, batch, nrhs, upper);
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
    return by_dtype::for_lu_factor_complex64(n, batch, state);
  }
  return Route::kStock;
}

// For c10::ScalarType, without including it.
template <typename ScalarType>
constexpr Dtype dtype_of(ScalarType type) {
  return type == ScalarType::Float ? Dtype::kFloat32
      : type == ScalarType::Double ? Dtype::kFloat64
      : type == ScalarType::ComplexFloat ? Dtype::kComplex64
      : type == ScalarType::ComplexDouble ? Dtype::kComplex128
      : Dtype::kOther;
}

constexpr std::string_view name_of(Route route) {
  return route == Route::kMagmaBatched ? "magma_batched"
      : route == Route::kTriangular ? "triangular"
      : std::string_view("stock");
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
  const Dtype known_dtype = dtype == "complex64" ? Dtype::kComplex64
      : Dtype::kOther;
  const State known_state = state == "fast" ? State::kFast
      : state == "slow" ? State::kSlow
      : State::kUnknown;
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

} // namespace rules_dispatch_cholesky_solve_lu_factor_complex64_made_up_gpu

// The names of a file's first such header need only `autotune::`.
#ifndef AUTOTUNE_RULES_H_
#define AUTOTUNE_RULES_H_
using namespace rules_dispatch_cholesky_solve_lu_factor_complex64_made_up_gpu;
#endif

} // namespace autotune

#endif // AUTOTUNE_RULES_4BAEDDFC60F2_H_
