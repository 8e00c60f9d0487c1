"""What each release of PyTorch does, and so which routes may stand in for it."""

import ctypes
from pathlib import Path

import pytest
import torch

from autotune.core.problem import Problem
from autotune.ops import stock
from autotune.ops.lu.stock import INVERTING
from autotune.ops.registry import routes_of, timed_route
from autotune.ops.stock import Stock
from tests.ops.inputs import problem


@pytest.mark.parametrize(
    ("version", "shape", "libraries"),
    [
        ("2.9.1+cu128", (96, 2, "float64"), "cublas"),
        ("2.11.0", (2000, 1), "cusolver"),
        ("2.11.0", (16, 4000), "cublas"),
        ("2.11.0", (17, 17), "magma"),
        ("2.12.1", (129, 2), "magma"),
        ("2.13.0", (96, 2, "float64"), "cusolver"),
        ("2.13.0", (96, 2), "cublas"),
        ("2.14.1", (129, 2), "magma"),
        ("2.15.0", (17, 17), "cublas"),
        ("2.16.0+cu132", (255, 3), "cusolver"),
        ("2.16.0", (256, 4), "pytorch"),
        ("2.16.0", (256, 65536), "cublas"),
        ("2.13.0a0+git1234567", (96, 2, "float64"), "cublas cusolver"),
        ("2.17.0.dev20261201", (64, 64), "cublas magma"),
        ("3.0.0", (8, 64), "cublas"),
        ("", (300, 8), "magma pytorch"),
    ],
)
def test_the_library_that_factors(version, shape, libraries):
    assert INVERTING.lu(Stock(version).build, problem("inv", *shape)).libraries == set(libraries.split())


def test_a_build_without_magma_never_waits():
    build = Stock("2.11.0", has_magma=False)
    assert [INVERTING.lu(build.build, problem("inv", n, 20)).libraries for n in (511, 512)] == [
        {"cublas"},
        {"cusolver"},
    ]
    assert not any(build.may_wait(problem(op, 200, 20)) for op in ("inv", "cholesky_solve"))


@pytest.mark.parametrize(
    ("version", "op", "waits", "may_wait"),
    [
        ("2.11.0", "cholesky_solve", True, True),
        ("2.12.0", "cholesky_solve", False, False),
        ("2.14.0", "inv", True, True),
        ("2.15.0", "inv", False, False),
        ("2.99.0", "inv", False, True),
    ],
)
def test_where_stock_waits(version, op, waits, may_wait):
    shape = problem(op, 200, 20)
    assert (Stock(version).waits(shape), Stock(version).may_wait(shape)) == (waits, may_wait)


@pytest.mark.parametrize(("dtype", "last"), [("float64", 512), ("complex64", 384), ("complex128", 256)])
def test_where_magma_has_an_info_of_its_own(dtype, last):
    found = [
        INVERTING.lu(Stock("2.11.0").build, problem("inv", n, 2, dtype)).is_irregular
        for n in (last, last + 1)
    ]
    assert found == [False, True]


@pytest.mark.parametrize(
    ("version", "route", "shape", "reason"),
    [
        ("2.11.0", "magma", ("inv", 200, 20), "preference"),
        ("2.11.0", "magma_kept_queue", ("inv", 128, 16), "waits"),
        ("2.11.0", "magma_kept_queue", ("inv", 128, 17), None),
        ("2.11.0", "magma_kept_queue", ("lu_solve", 200, 20), "waits"),
        ("2.11.0", "cublas_batched", ("lu_factor", 384, 1), None),
        ("2.11.0", "cublas_batched", ("lu_factor", 385, 1), "NaN"),
        ("2.11.0", "cusolver_loop", ("inv", 1000, 1), None),
        ("2.11.0", "cusolver_batched", ("cholesky", 8, 1), "NaN"),
        ("2.11.0", "cusolver_loop", ("cholesky", 8, 1), None),
        ("2.11.0", "cusolver_8_streams", ("lu_factor", 64, 4, "complex64"), "pivots"),
        ("2.11.0", "cusolver_8_streams", ("lu_factor", 200, 4, "complex64"), None),
        ("2.11.0", "cublas_batched", ("lu_factor", 200, 4, "complex64"), "pivots"),
        ("2.10.0", "fused_thread", ("inv", 4, 100), None),
        ("2.10.0", "cusolver_loop", ("inv", 1000, 1), "NaN"),
        ("2.11.0a0+eb65b36", "fused_thread", ("inv", 4, 100), "another info"),
        ("2.13.0", "cublas_batched", ("lu_factor", 96, 2, "complex128"), "pivots"),
        ("2.13.0", "cusolver_loop", ("lu_factor", 96, 2, "complex128"), None),
        ("2.15.0", "cusolver_8_streams", ("lu_factor", 200, 4, "complex64"), "pivots"),
        ("2.15.0", "cublas_batched", ("lu_factor", 200, 4, "complex64"), None),
        ("2.15.0", "cusolver_8_streams", ("inv", 256, 4), "NaN"),
        ("2.15.0", "magma_kept_queue", ("inv", 128, 17), "waits"),
        ("2.99.0", "fused_warp", ("inv", 32, 1000), None),
        ("2.99.0", "fused_block", ("inv", 96, 2, "float64"), "NaN"),
        ("2.99.0", "magma_kept_queue", ("inv", 128, 17), "waits"),
        ("2.99.0", "cublas_batched", ("lu_factor", 64, 64, "complex64"), "pivots"),
        ("2.99.0", "cusolver_8_streams", ("lu_factor", 64, 64, "complex64"), "pivots"),
    ],
)
def test_what_a_program_may_not_get(version, route, shape, reason):
    found = Stock(version).why_ineligible(routes_of(shape[0], "cuda")[route], problem(*shape))
    assert reason in found if reason else found is None


def test_the_magma_preference_loops_only_where_the_transpose_is_factored():
    shapes = [("inv", 2, 2**20), ("inv", 2, 64), ("inv", 2, 2**20, "complex64"), ("lu_factor", 2, 2**20)]
    assert [Stock("2.10.0").loops_under_magma(problem(*shape)) for shape in shapes] == [True, *[False] * 3]
    assert not Stock("2.11.0").loops_under_magma(problem(*shapes[0]))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_this_pytorch_factors_what_it_is_said_to(dtype):
    zero_first_row = torch.tensor([[0, 0], [1, 1]], dtype=getattr(torch, dtype))
    of_transpose = INVERTING.lu(stock.installed().build, problem("inv", 2, 1, dtype)).of_transpose
    assert torch.linalg.inv_ex(zero_first_row).info == (1 if of_transpose else 2)


@pytest.mark.skipif(not torch.cuda.has_magma, reason="needs a build for CUDA, though no GPU")
@pytest.mark.parametrize(("op", "routine"), [("lu_factor", "getrf"), ("cholesky_solve", "potrs")])
def test_this_pytorch_has_magmas_routine_where_it_is_said_to_wait(op, routine):
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cuda_linalg.so"))
    assert hasattr(library, f"magma_s{routine}_batched") == stock.installed().waits(problem(op, 200, 20))


@pytest.mark.parametrize("op", ["inv", "lu_factor"])
@pytest.mark.parametrize(
    ("dtype", "n", "batch", "is_taken"),
    [
        ("float32", 2048, 1, True),
        ("complex64", 512, 1, True),
        ("complex64", 513, 1, False),
        ("complex128", 513, 2, True),
    ],
)
def test_a_single_complex_matrix_of_several_panels_stays_on_stock(op, dtype, n, batch, is_taken):
    reason = Stock("2.11.0").why_ineligible(timed_route(op, "blocked"), Problem(op, dtype, n, batch))
    assert (reason is None) == is_taken
