"""The source of the QR, least squares, SVD and eigh kernels, compiled for the CPU and held against LAPACK."""

import math

import pytest
import torch

from autotune.core.names import DTYPES
from autotune.ops.checking import accuracy, families, reference
from autotune.ops.declaration import OrthogonalKernels
from autotune.ops.registry import OPS, ROUTES
from autotune.ops.running import layouts, orthogonal
from autotune.ops.running.launches import ADDRESSES, Card
from autotune.ops.running.needed_builds import needed_by
from autotune.plan.grid import Grid
from autotune.plan.plan import Plan
from tests.ops.inputs import arguments_for, in_every_setting, rectangular
from tests.runtime.calls import assert_same

ORTHOGONAL = [name for name, op in OPS.items() if isinstance(op.fused, OrthogonalKernels)]
HOPPER, T4 = Card(227 << 10, 132), Card(64 << 10, 40)
CRAMPED = Card(1 << 10, 1)  # so that small matrices spill, and a block takes several
GUARD, UNWRITTEN = 64, 77  # elements on each side of an output, and their value


def guarded(layout):
    span = 1 + sum((size - 1) * step for size, step in zip(layout.shape, layout.strides, strict=True))
    around = torch.full((span + 2 * GUARD,), UNWRITTEN, dtype=layout.dtype)
    result = around.as_strided(layout.shape, layout.strides, GUARD)
    return around, result.conj() if layout.is_conjugated else result


@pytest.fixture
def emulated(compiled):
    def route(op, team, card=HOPPER, backwards=False):
        def call(*arguments):
            problem, batch = layouts.problem_and_batch(OPS[op], arguments)
            launch = orthogonal.launch_for(f"fused_{team}", problem, card)
            arounds, results = zip(
                *map(guarded, layouts.of_problem(problem, batch, on_gpu=True)), strict=True
            )
            workspace = torch.full((launch.workspace_bytes + GUARD,), 0xFF, dtype=torch.uint8)
            first, *_, second = [*arguments[:1], *arguments[: len(OPS[op].inputs)]]
            pointers = (each.data_ptr() for each in (*(results * 2)[:3], workspace))
            addresses = ADDRESSES.pack(
                *pointers, first.data_ptr(), *first.stride(), second.data_ptr(), *second.stride()
            )
            assert compiled(launch.build).launch_blocks(
                addresses + launch.constants, launch.blocks, launch.threads, launch.shared_bytes, backwards
            )
            assert all((torch.cat([each[:GUARD], each[-GUARD:]]) == UNWRITTEN).all() for each in arounds)
            assert (workspace[-GUARD:] == 0xFF).all()
            return results

        return call

    return route


@pytest.mark.slow
@pytest.mark.parametrize("op", ORTHOGONAL)
@pytest.mark.parametrize(
    ("team", "dtype", "m", "n", "batch", "card"),
    [
        ("thread", "float32", 1, 1, 70, HOPPER),
        ("thread", "float32", 3, 3, 131, HOPPER),
        ("thread", "complex64", 5, 2, 33, HOPPER),
        ("thread", "complex64", 3, 5, 5, HOPPER),
        ("block", "float32", 1, 1, 2, HOPPER),
        ("block", "float32", 7, 2, 2, HOPPER),
        ("block", "float32", 19, 19, 2, HOPPER),
        ("block", "complex64", 12, 12, 2, HOPPER),
        ("block", "complex64", 5, 14, 2, HOPPER),
        ("block", "float64", 23, 9, 5, CRAMPED),
    ],
)
def test_the_answer_is_right_in_any_layout_and_setting(emulated, op, team, dtype, m, n, batch, card):
    for turn, problem in enumerate(in_every_setting(rectangular(op, m, n, batch, dtype))):
        matrices, *rest = arguments_for(problem)
        for given in (matrices, matrices.mT.contiguous().mT):
            answer = emulated(op, team, card, backwards=bool(turn % 2))(given, *rest)
            assert reference(op).check(matrices, *rest, *answer) is None, problem
            if op in ("qr", "lstsq"):  # which have one right answer
                assert_same(answer, reference(op).stock(matrices, *rest), loosely=300, check_stride=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "dtype", "m", "n", "others"),
    [
        ("qr", "complex128", 300, 3, {}),  # a group of several warps
        ("qr", "complex128", 600, 6, {}),  # two panels
        ("qr", "float32", 3, 1100, {}),  # the blocks share the columns of R
        ("lstsq", "float32", 7, 3, {"nrhs": 1100}),
        ("lstsq", "complex128", 3, 300, {}),
        ("svd", "complex128", 300, 3, {"full_matrices": False}),
        ("svd", "float32", 41, 41, {}),
        ("eigh", "float32", 37, 37, {}),
    ],
)
def test_longer_columns_and_more_of_them(emulated, op, dtype, m, n, others):
    given = arguments_for(rectangular(op, m, n, 1, dtype, **others))
    assert reference(op).check(*given, *emulated(op, "block")(*given)) is None


@pytest.mark.slow
@pytest.mark.parametrize("op", ORTHOGONAL)
@pytest.mark.parametrize(
    ("team", "dtype", "m", "n"),
    [
        ("thread", "float32", 3, 3),
        ("thread", "complex64", 5, 4),
        ("block", "float32", 7, 7),
        ("block", "complex64", 3, 7),
        ("block", "float64", 9, 4),
    ],
)
def test_it_is_as_accurate_as_lapack_on_every_family(emulated, op, team, dtype, m, n):
    stock, problem = reference(op).stock, rectangular(op, m, n, families.COUNT, dtype)
    for family in OPS[op].families:
        trial = accuracy.Trial(problem, family, torch.device("cpu"), stock, stock)
        assert trial.failure(emulated(op, team)) is None, family


@pytest.mark.slow
@pytest.mark.parametrize("op", ORTHOGONAL)
@pytest.mark.parametrize(("team", "n"), [("thread", 3), ("block", 7)])
@pytest.mark.parametrize("flaw", [math.nan, math.inf])
def test_an_entry_that_is_not_finite_spoils_its_own_matrix_alone(emulated, op, team, n, flaw):
    matrices, *rest = arguments_for(rectangular(op, n, n))
    expected = emulated(op, team)(matrices, *rest)
    matrices[1, 2, 1] = flaw
    got = [each for each in emulated(op, team)(matrices, *rest) if each.numel()]
    assert all(own[::2].equal(theirs[::2]) for own, theirs in zip(got, expected, strict=False))
    is_spoilt = torch.cat([each[1].isnan().flatten() for each in got])
    assert is_spoilt.all() if OPS[op].returns_vectors else is_spoilt.any()


@pytest.mark.slow
@pytest.mark.parametrize(("team", "n"), [("thread", 3), ("block", 7)])
def test_exact_cases_stay_exact(emulated, team, n):
    identity = torch.eye(n)[None]
    assert all(each.equal(identity) for each in emulated("qr", team)(identity, "reduced"))
    values = torch.tensor([[3, 1e-3, *[1e-20] * (n - 2)]])
    assert emulated("svd", team)(values.flip(1).diag_embed(), False, False)[1].equal(values)
    unread = values.diag_embed() + torch.full((n, n), math.nan).triu(1)
    assert emulated("eigh", team)(unread, "L", True)[0].equal(values.flip(1))


@pytest.mark.parametrize(
    "spec", [s for s in ROUTES if s.is_one_launch and s.op in ORTHOGONAL], ids=lambda s: s.label
)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("card", [HOPPER, T4], ids=["Hopper", "T4"])
def test_every_shape_within_the_limits_has_a_launch_that_fits_the_card(spec, dtype, card):
    limits, needed = spec.limits_for(dtype), needed_by(spec, dtype, ())
    draws = Grid(Plan(ops=(spec.op,), dtypes=(dtype,))).draws(spec.op, dtype, "test")
    drawn = [next(draws) for _ in range(100)]
    for problem in map(limits.nearest, [*drawn, rectangular(spec.op, 2**20, 2**20, 2**20, dtype)]):
        launch = orthogonal.launch_for(spec.name, problem, card)
        assert launch.build in needed
        assert launch.shared_bytes <= card.shared_bytes
        assert launch.threads % 32 == 0 < launch.threads <= 1024
