"""The inverse's repairs for releases other than the one that is installed.

The routes are told that stock is such a release, and are held against the calls that it would make.
"""

import pytest
import torch

from autotune.core.names import REAL_DTYPES
from autotune.ops.lu.routes import like_stock
from autotune.ops.lu.stock import INVERTING
from autotune.ops.running import routes
from autotune.ops.stock import Stock
from tests.ops.inputs import arguments_for, problem
from tests.runtime.tables import each_route
from tests.runtime.test_on_gpu import flaws


def by_cusolver_loop(matrices):
    return [torch.stack(parts) for parts in zip(*map(torch.linalg.inv_ex, matrices), strict=True)]


def by_transpose(matrices):
    lu, pivots, info = torch.linalg.lu_factor_ex(matrices.mT)
    identity = torch.eye(lu.shape[-1], dtype=lu.dtype, device=lu.device).expand_as(lu)
    return torch.linalg.lu_solve(lu, pivots, identity, adjoint=True), info


@pytest.fixture
def pretend(monkeypatch):
    def as_release(version):
        monkeypatch.setattr(like_stock, "installed", lambda: Stock(version))
        like_stock.stocks_lu.cache_clear()
        return Stock(version)

    yield as_release
    like_stock.stocks_lu.cache_clear()


def summed_up(inverse, info):
    return info.tolist(), (inverse.isfinite().all((1, 2)) & (info == 0)).tolist()


@each_route(lambda spec: (spec.device, spec.op) == ("cuda", "inv"))
@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_info_and_nan_are_those_of_the_release(spec, dtype, pretend):
    cases = [
        ("2.10.0", by_transpose, shape) for shape in [(3, 1), (4, 3), (24, 18), (48, 1), (70, 2), (140, 3)]
    ]
    cases += [("2.16.0", by_cusolver_loop, shape) for shape in [(96, 2), (140, 2), (240, 3)]]
    compared, differences = 0, []
    for version, reference, (n, batch) in cases:
        shape, release = problem("inv", n, batch, dtype), pretend(version)
        if release.why_ineligible(spec, shape) or (
            version > "2.11" and not INVERTING.lu(release.build, shape).as_cusolver
        ):
            continue
        call = routes.load(spec).call
        for edits in flaws(n):
            (matrices,) = arguments_for(shape, "cuda")
            for place, value in edits:
                matrices[-1][place] = value
            got, expected = summed_up(*call(matrices)), summed_up(*reference(matrices))
            compared += 1
            differences += [f"{version} {shape} {edits}: {got}, not {expected}"] * (got != expected)
    assert compared
    assert not differences, "\n".join(differences)
