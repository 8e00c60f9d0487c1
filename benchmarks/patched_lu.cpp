// PyTorch with the patch of docs/patch.md, without building it: these two
// functions take the place of its CUDA kernels for lu_factor and lu_solve.
// patched_lu.py builds and times this.

#include <ATen/Context.h>
#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/lu_unpack.h>
#include <torch/library.h>

#include "autotune_lu.h"

namespace at::native {

// libtorch_cuda_linalg.so exports these, and no installed header declares them.
void lu_factor_batched_cublas(const Tensor&, const Tensor&, const Tensor&, bool);
void lu_factor_looped_cusolver(const Tensor&, const Tensor&, const Tensor&, bool);
void lu_solve_batched_cublas(const Tensor&, const Tensor&, const Tensor&, TransposeType);
void lu_solve_looped_cusolver(const Tensor&, const Tensor&, const Tensor&, TransposeType);

namespace {

// A stub hides its kernels, but its one member is the struct that holds them.
template <typename Stub>
auto cuda_kernel_of(Stub& stub) {
  static_assert(sizeof(Stub) == sizeof(DispatchStubImpl));
  return reinterpret_cast<typename Stub::FnPtr>(
      reinterpret_cast<DispatchStubImpl&>(stub).cuda_dispatch_ptr);
}

const auto stock_lu_factor = cuda_kernel_of(lu_factor_stub);
const auto stock_lu_solve = cuda_kernel_of(lu_solve_stub);

// The patch asks the current device. This file includes no CUDA header, so it is told.
int card_major = 0;
int card_minor = 0;

bool has_timed_card() {
  return autotune::holds_for(card_major, card_minor);
}

// The next three stand for routines that are private to PyTorch's file. MAGMA's
// are reached through the preference, which is safe only with a single thread.
struct PreferMagma {
  PreferMagma() {
    globalContext().setLinalgPreferredBackend(LinalgBackend::Magma);
  }
  ~PreferMagma() {
    globalContext().setLinalgPreferredBackend(LinalgBackend::Default);
  }
};

void lu_factor_batched_magma(const Tensor& input, const Tensor& pivots, const Tensor& infos, bool compute_pivots) {
  PreferMagma guard;
  stock_lu_factor(input, pivots, infos, compute_pivots);
}

#if WITH_LU_SOLVE
void lu_solve_batched_magma(const Tensor& LU, const Tensor& pivots, const Tensor& B, TransposeType trans) {
  PreferMagma guard;
  stock_lu_solve(LU, pivots, B, trans);
}

// The steps of the route `triangular`.
void lu_solve_triangular(const Tensor& LU, const Tensor& pivots, const Tensor& B, TransposeType /*trans*/) {
  const auto in_bytes = LU.new_empty({1}, kByte).expand(LU.sizes());
  const auto order = std::get<0>(at::lu_unpack(in_bytes, pivots, /*unpack_data=*/false)).argmax(-2, /*keepdim=*/true);
  const auto columns = B.mT();
  auto solution = B;
  const auto permuted = columns.gather(-1, order.expand(columns.sizes())).mT();
  at::linalg_solve_triangular_out(solution, LU, permuted, /*upper=*/false, /*left=*/true, /*unitriangular=*/true);
  at::linalg_solve_triangular_out(solution, LU, solution, /*upper=*/true);
}
#endif

void patched_lu_factor(const Tensor& input, const Tensor& pivots, const Tensor& infos, bool compute_pivots) {
  const auto batch_size = batchCount(input);
  const auto m = input.size(-2);
  const auto n = input.size(-1);
  if (has_timed_card() && at::globalContext().linalgPreferredBackend() == at::LinalgBackend::Default) {
    const auto dtype = autotune::dtype_of(input.scalar_type());
    switch (autotune::choose_lu_factor(dtype, m, n, batch_size, compute_pivots)) {
      case autotune::Route::kCublasBatched:
        return lu_factor_batched_cublas(input, pivots, infos, compute_pivots);
      case autotune::Route::kCusolverLoop:
        return lu_factor_looped_cusolver(input, pivots, infos, compute_pivots);
      case autotune::Route::kMagmaBatched:
        return lu_factor_batched_magma(input, pivots, infos, compute_pivots);
      default:
        break;
    }
  }
  stock_lu_factor(input, pivots, infos, compute_pivots);
}

#if WITH_LU_SOLVE
void patched_lu_solve(const Tensor& LU, const Tensor& pivots, const Tensor& B, TransposeType trans) {
  const auto b = batchCount(B);
  const auto n = LU.size(-2);
  const auto k = B.size(-1);
  // One LU that is broadcast over a batch was not measured.
  if (has_timed_card() && at::globalContext().linalgPreferredBackend() == at::LinalgBackend::Default &&
      batchCount(LU) == b) {
    const auto dtype = autotune::dtype_of(LU.scalar_type());
    switch (autotune::choose_lu_solve(dtype, n, b, k, trans != TransposeType::NoTranspose)) {
      case autotune::Route::kCublasBatched:
        return lu_solve_batched_cublas(LU, pivots, B, trans);
      case autotune::Route::kCusolverLoop:
        return lu_solve_looped_cusolver(LU, pivots, B, trans);
      case autotune::Route::kMagmaBatched:
        return lu_solve_batched_magma(LU, pivots, B, trans);
      case autotune::Route::kTriangular:
        return lu_solve_triangular(LU, pivots, B, trans);
      default:
        break;
    }
  }
  stock_lu_solve(LU, pivots, B, trans);
}
#else
const auto patched_lu_solve = stock_lu_solve;
#endif

void set_patched(bool patched, int64_t major, int64_t minor) {
  card_major = static_cast<int>(major);
  card_minor = static_cast<int>(minor);
  lu_factor_stub.set_cuda_dispatch_ptr(patched ? &patched_lu_factor : stock_lu_factor);
  lu_solve_stub.set_cuda_dispatch_ptr(patched ? patched_lu_solve : stock_lu_solve);
}

TORCH_LIBRARY(autotune_patch, library) {
  library.def("set_patched", &set_patched);
}

} // namespace
} // namespace at::native
