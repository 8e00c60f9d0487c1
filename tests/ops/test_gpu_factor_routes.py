"""The contract that every direct route of the LU and Cholesky ops must keep."""

import pytest
import torch

from autotune.core.axes import UPPER
from autotune.core.names import DTYPES, PREFERENCES
from autotune.ops.checking import as_tuple, reference, why_wrong
from autotune.ops.registry import OPS, ROUTES, timed_route
from autotune.ops.running import routes
from tests.ops.inputs import arguments_for, problem

pytestmark = pytest.mark.gpu

DEVICE = "cuda"
FACTOR_OPS = ("lu_factor", "lu_solve", "cholesky", "cholesky_solve", "cholesky_inverse")
DIRECT = [
    spec
    for spec in ROUTES
    if spec.device == "cuda" and spec.op in FACTOR_OPS and spec.name not in PREFERENCES
]


def cases(*shapes, dtypes=("float32",), only=OPS):
    """A shape is (n, batch, nrhs). Each comes with both factors."""
    found = {
        (spec, problem(spec.op, n, batch, dtype, nrhs, upper)): None
        for spec in DIRECT
        for n, batch, nrhs in shapes
        for dtype in dtypes
        for upper in (False, True)
        if spec.op in only
    }
    return pytest.mark.parametrize(
        ("spec", "shape"), [pytest.param(s, p, id=f"{s.name} {p}") for s, p in found if s.is_worth_timing(p)]
    )


def call(spec, given):
    return as_tuple(routes.load(spec).call(*given))


def stock(spec, given):
    return as_tuple(reference(spec.op).stock(*given))


def changed(given, change):
    return [change(value) if isinstance(value, torch.Tensor) else value for value in given]


def assert_close(got, expected, **options):
    single = expected[0].dtype in (torch.float32, torch.complex64)
    tolerance = 1e-4 if single else 1e-12
    torch.testing.assert_close(got[0], expected[0], atol=tolerance, rtol=tolerance, **options)
    torch.testing.assert_close(got[1:], expected[1:], **options)


@cases(
    (1, 3, 2), (2, 1, 1), (7, 70001, 1), (5, 66000, 4), (17, 5, 40), (33, 33, 33), (129, 11, 1), (384, 2, 7),
    (1031, 3, 1031), dtypes=DTYPES,
)  # fmt: skip
def test_the_answer_is_stocks_and_the_input_is_kept(spec, shape):
    given = arguments_for(shape, DEVICE)
    before = changed(given, torch.clone)
    answer = call(spec, given)
    assert why_wrong(spec.op, given, answer) is None
    torch.testing.assert_close(given, before, atol=0, rtol=0)
    assert_close(answer, stock(spec, given))


@cases((5, 6, 1), (130, 6, 3), dtypes=("complex64",))
def test_views_and_nested_batches(spec, shape):
    given = arguments_for(shape, DEVICE)
    for view in (
        lambda x: x.contiguous(),
        lambda x: x.conj(),
        lambda x: torch.stack([x, x], dim=-1)[..., 0],
        lambda x: x.unflatten(0, (2, 3)),
        lambda x: x[:1].expand(x.shape),
        lambda x: x[1],
    ):
        viewed = changed(given, view)
        answer = call(spec, viewed)
        assert_close(answer, stock(spec, viewed))
        assert answer[0].mT.is_contiguous()


@cases((5, 6, 1), (130, 6, 3), only=("lu_solve", "cholesky_solve"))
def test_one_factor_serves_a_batch_of_right_hand_sides(spec, shape):
    given = list(arguments_for(shape, DEVICE))
    for index in (0, 1) if spec.op == "lu_solve" else (1,):
        given[index] = given[index][0]
    assert_close(call(spec, given), stock(spec, given))


@cases((5, 6, 1), (130, 6, 3), only=("cholesky", "cholesky_solve", "cholesky_inverse"))
def test_the_other_triangle_is_not_read(spec, shape):
    given = arguments_for(shape, DEVICE)
    expected = stock(spec, given)
    junk = torch.full_like(given[-2], 7)
    given[-2].add_(junk.tril(-1) if shape.get(UPPER) else junk.triu(1))
    assert_close(call(spec, given), expected)


@cases((4, 3, 1), (32, 16, 1), (48, 1, 1), (130, 3, 1), dtypes=DTYPES, only=("lu_factor", "cholesky"))
def test_info_is_stocks(spec, shape):
    for flaw, spoilt in reference(spec.op).awkward_inputs(*arguments_for(shape, DEVICE)).items():
        given = as_tuple(spoilt)
        assert call(spec, given)[-1].tolist() == stock(spec, given)[-1].tolist(), flaw


@cases((30, 8, 1), (300, 16, 300), (1024, 4, 512))
def test_on_a_side_stream_with_tf32_allowed(spec, shape):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a route on another stream would read the input before it exists
        given = arguments_for(shape, DEVICE, seed=shape.n)
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            answer = call(spec, given)
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False
        assert why_wrong(spec.op, given, answer) is None


@pytest.mark.parametrize("op", ["lu_factor", "lu_solve", "cholesky_solve", "cholesky_inverse"])
def test_own_magma_stands_in_for_the_preference(op):
    from autotune.gpu import magma

    route = routes.load(timed_route(op, "magma"), str(magma.inside_torch()))
    given = arguments_for(problem(op, 40, 3, nrhs=2100), DEVICE)
    assert why_wrong(op, given, as_tuple(route.call(*given))) is None
    assert route.preference == "default"
