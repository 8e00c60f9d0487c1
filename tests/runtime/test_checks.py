"""No route serves a program unchecked on a machine that no table covers."""

import contextlib
import warnings

import pytest
import torch

import autotune
from autotune import AutotuneWarning
from autotune.core.spans import Span
from autotune.ops import plugins
from autotune.ops.lu.reference import determinants
from autotune.ops.lu.routes import cpu
from autotune.ops.registry import routes_of
from autotune.ops.running import calls
from autotune.runtime import backends, learning
from tests.ops.inputs import arguments
from tests.runtime.calls import assert_same
from tests.runtime.machine import FIRST, SECOND, TABLE
from tests.runtime.tables import forcing, portable

HINDRANCES = ["learn=False", "deterministic", "busy", "short of memory", "allowance spent", "a rank"]


def slightly_wrong(answer):
    return answer[0] * 1.001, answer[1]


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def enabled_with(hindrance, monkeypatch):
    if hindrance == "busy":
        monkeypatch.setattr(backends.Cpu, "is_busy", lambda self, index: True)
    if hindrance == "short of memory":
        monkeypatch.setattr(backends.Cpu, "has_free", lambda self, index, size: size == 0)
    if hindrance == "allowance spent":
        learning.memory.spend(1e6)
    if hindrance == "a rank":
        monkeypatch.setenv("WORLD_SIZE", "2")
    mode = deterministic() if hindrance == "deterministic" else contextlib.nullcontext()
    with mode, autotune.enable(TABLE, learn=hindrance != "learn=False"):
        yield


@pytest.mark.parametrize("hindrance", HINDRANCES)
def test_a_wrong_route_never_answers_where_learning_is_put_off(hindrance, machine, monkeypatch):
    machine.flaws[FIRST] = slightly_wrong
    with (
        enabled_with(hindrance, monkeypatch),
        pytest.warns(AutotuneWarning, match="failed its check") as said,
    ):
        assert machine.invert() == machine.invert(5, 100) == {"stock": 1}
    assert len(said) == 1


@pytest.mark.parametrize("hindrance", HINDRANCES)
@pytest.mark.filterwarnings("error")
def test_a_sound_route_is_checked_once_and_serves_from_the_first_call(hindrance, machine, monkeypatch):
    with enabled_with(hindrance, monkeypatch):
        assert machine.invert() == {FIRST: 1}
        checks = machine.checks[FIRST]
        assert machine.invert(5, 100) == {FIRST: 1}
    assert machine.checks[FIRST] == checks > 0


def test_on_a_full_card_nothing_is_loaded_or_checked_until_there_is_room(machine, monkeypatch):
    with autotune.enable(TABLE, learn=False):
        with monkeypatch.context() as patch, pytest.warns(AutotuneWarning, match="ran out of memory"):
            patch.setattr(backends.Cpu, "is_short_of_memory", lambda self, index: True)
            patch.setattr(backends.Cpu, "make_stocks_handles", lambda *_: pytest.fail("it made a handle"))
            assert (machine.invert(), machine.checks) == ({"stock": 1}, {})
        assert machine.invert() == {FIRST: 1}
        monkeypatch.setattr(backends.Cpu, "is_short_of_memory", lambda self, index: True)
        assert machine.invert(5, 100) == {FIRST: 1}
        checks = machine.checks[FIRST]
        torch.linalg.inv(torch.eye(8, dtype=torch.float64).repeat(4, 1, 1))  # loaded, but not yet checked
    assert machine.checks[FIRST] == checks > 0


def test_a_route_that_a_sweep_has_checked_here_is_not_checked_again(machine):
    with autotune.enable(forcing("inv", FIRST)):
        assert (machine.invert(), machine.checks) == ({FIRST: 1}, {})


def test_a_table_that_is_forced_from_another_machine_is_checked(machine, monkeypatch):
    monkeypatch.setattr(backends.Cpu, "describe", lambda self, index: {"torch": "2.13.0"})
    machine.flaws[FIRST] = slightly_wrong
    table = forcing("inv", FIRST, {"cpu": "Made-up CPU", "torch": "2.9.0"})
    with autotune.enable(table, force=True), pytest.warns(AutotuneWarning, match="failed its check"):
        assert machine.invert() == {"stock": 1}


@pytest.mark.parametrize("learns", [False, True])
def test_a_rejection_holds_in_later_runs_and_at_other_sizes_until_its_file_is_deleted(learns, machine):
    machine.flaws[FIRST] = slightly_wrong
    with autotune.enable(TABLE, learn=learns), pytest.warns(AutotuneWarning):
        machine.invert()
    machine.flaws.clear()  # as where it is wrong only at some sizes
    machine.restart()
    with autotune.enable(TABLE), pytest.warns(AutotuneWarning, match="failed its check") as said:
        assert FIRST not in machine.invert(3, 900)
    (path,) = (path for path in machine.files if str(path) in str(said[0].message))
    path.unlink()
    machine.restart()
    with autotune.enable(TABLE, learn=False):
        assert machine.invert(2, 3) == {FIRST: 1}


def test_a_capture_before_the_check_gets_stock_and_a_warning(machine, monkeypatch):
    with autotune.enable(TABLE, learn=False):
        with monkeypatch.context() as patch, pytest.warns(AutotuneWarning, match="before the capture"):
            patch.setattr(backends.Cpu, "is_capturing", lambda self: True)
            assert machine.invert() == {"stock": 1}
        assert machine.invert() == {FIRST: 1}


@pytest.mark.parametrize("op", ["det", "slogdet"])
@pytest.mark.parametrize("learns", [False, True])
def test_a_pytorch_that_keeps_another_lu_gets_stocks_gradient(op, learns, monkeypatch):
    """It is our model of PyTorch that is turned round here, which comes to the same."""
    real = calls.takes_determinant_of_transpose
    for module in (cpu, determinants):  # the route, and the check that a sweep makes
        monkeypatch.setattr(module, "takes_determinant_of_transpose", lambda x: not real(x))
    leaf = arguments(op, 5, 6, "float64")[0].contiguous().requires_grad_()

    def gradient():
        answer = getattr(torch.linalg, op)(leaf)
        return torch.autograd.grad((answer if op == "det" else answer[1]).sum(), leaf)

    expected, table = gradient(), portable(op, {[*routes_of(op, "cpu")][1]: Span(1, 8)})
    monkeypatch.setattr("autotune.core.lesson.Lesson.choose", lambda self, problem, route, usable: route)
    with autotune.enable(table, learn=learns), pytest.warns(AutotuneWarning, match="is not stock's"):
        assert_same(gradient(), expected)


def by_the_adjugate(matrices):
    a, b, c, d = matrices.flatten(1).unbind(1)
    inverse = torch.stack([d, -b, -c, a], dim=1) / (a * d - b * c)[:, None]
    return inverse.view(-1, 2, 2), torch.linalg.inv_ex(matrices).info


@pytest.mark.parametrize("approximate", [False, True])
def test_a_plug_in_that_is_less_accurate_than_stock_must_say_so(approximate, outcomes, monkeypatch):
    monkeypatch.setattr(plugins, "_registry", {})
    autotune.route("mine", device="cpu", n=2, approximate=approximate)(by_the_adjugate)
    with autotune.enable(forcing("inv", "mine")), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        huge = torch.linalg.inv(torch.tensor([[3e20, 1e20], [1e20, 2e20]]))
    assert (outcomes()["mine"], bool(huge.isfinite().all() and huge.all())) == (approximate, not approximate)
    assert ["approximate=True" in str(each.message) for each in said] == [True] * (not approximate)


def test_a_lesson_changes_no_route_once_the_program_needs_the_same_bits(machine, monkeypatch):
    machine.us[SECOND] = 50
    with autotune.enable(TABLE):
        machine.invert()
        assert machine.invert() == {SECOND: 1}
        with deterministic():
            assert machine.invert() == {FIRST: 1}
        with monkeypatch.context() as patch:
            patch.setattr(torch.distributed.distributed_c10d._world, "default_pg", object())
            assert machine.invert() == {FIRST: 1}
    for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"):
        machine.restart()
        with monkeypatch.context() as patch:
            patch.setenv(name, "4")
            with autotune.enable(TABLE):
                assert machine.invert() == machine.invert(8, 99) == {FIRST: 1}
    monkeypatch.setenv("WORLD_SIZE", "1")
    with autotune.enable(TABLE):
        assert machine.invert() == {SECOND: 1}


def test_nor_does_the_state(machine, monkeypatch):
    monkeypatch.setattr(backends.Cpu, "state", lambda self, index: "slow")
    with autotune.enable(forcing("inv", FIRST, slow=SECOND)):
        assert machine.invert() == {SECOND: 1}
        with deterministic():
            assert machine.invert() == {FIRST: 1}
