import itertools

import pytest
import torch

from autotune.core.measurements import Trace
from autotune.core.problem import Problem
from autotune.errors import FLAGGED, LeftToStockError
from autotune.gpu.state import AllocatorState
from autotune.measure import stopping
from autotune.measure.bench import Bench
from autotune.measure.stopping import StoppingRule
from autotune.measure.survey import untrue_labels
from autotune.measure.timer import Timer
from autotune.ops.lu.routes import cpu
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running.routes import Route
from autotune.plan.job import Job
from autotune.plan.plan import Plan

PROBLEM = Problem("inv", "float32", 4, 2)


def race(costs_us, tasks=None):
    """Calls only queue their cost, and the wait spends it, as on a device."""
    now, queued, order = [0.0], [], []
    streams = {route: itertools.cycle(costs) for route, costs in costs_us.items()}

    def wait():
        now[0] += sum(queued) / 1e6
        queued.clear()

    def select(route):
        order.append(route)
        return lambda: queued.append(next(streams[route]))

    rule = StoppingRule(tasks or [tuple(costs_us)])
    return Timer(wait, lambda: now[0]).race(list(costs_us), select, rule), rule.samples, order


def test_routes_take_turns_and_the_wait_is_timed():
    statuses, samples, order = race({"a": [100], "b": [110]})
    assert statuses == {"a": "ok", "b": "ok"}
    assert samples == {"a": [100] * 12, "b": [110] * 12}
    assert order == ["a", "b", "b", "a", "a", "b"]


def test_a_hopeless_route_is_dropped_but_stock_never_is():
    statuses, samples, _ = race({"quick": [2000], "hopeless": [90_000], "stock": [90_000]})
    assert statuses == {"quick": "ok", "hopeless": "dropped", "stock": "ok"}
    assert len(samples["hopeless"]) == 1


def test_one_hiccup_drops_nobody():
    assert race({"a": [2000], "b": [5000, *[1900] * 50]})[0]["b"] == "ok"


def test_a_route_is_judged_only_against_its_own_rivals():
    statuses, _, _ = race({"a": [50], "cusolver": [400], "magma": [410]}, [("a",), ("cusolver", "magma")])
    assert set(statuses.values()) == {"ok"}


def test_a_noisy_close_call_gets_more_samples_but_not_without_end():
    _, samples, _ = race({"a": [100, 130, 70, 115, 85, 140, 60], "b": [101]})
    assert len(samples["a"]) == stopping.MAX_SAMPLES


class ScriptedState(AllocatorState):
    def __init__(self, states, can_be_slow=True):
        self.states, self.can_be_slow = iter(states), can_be_slow

    def probe(self):
        state = next(self.states)
        return state, 70.0 if state == "slow" else 4.0

    def pin(self, state):
        return state == "fast" or self.can_be_slow


def measure(state, history, **job):
    bench = Bench(Plan(device="cpu"), lambda route: None)
    bench.state = state
    cells = bench.measure(Job(PROBLEM, ("stock", "lapack_solve"), history, **job))
    return [(cell.route, cell.history, cell.state, cell.probes) for cell in cells], cells


def test_a_timing_is_made_again_when_its_probes_disagree():
    seen, _ = measure(ScriptedState(["fast", "slow", "slow", "slow"]), "fresh")
    assert seen[0] == ("stock", "fresh", "slow", (70, 70))


@pytest.mark.parametrize(
    ("batch", "hard_draws", "status"), [(256, 2, "ok"), (256, 3, "unsupported"), (2, 1, "unsupported")]
)
def test_a_long_batch_that_holds_a_hard_matrix_is_drawn_again(batch, hard_draws, status, monkeypatch):
    seen = {}

    def route(matrices):
        if seen.setdefault(matrices.sum().item(), len(seen)) < hard_draws:
            raise LeftToStockError(FLAGGED)
        return torch.linalg.inv_ex(matrices)

    monkeypatch.setattr(cpu, "solve", lambda setup: Route(route))
    job = Job(Problem("inv", "float32", 4, batch), ("lapack_solve",), "fresh")
    assert [cell.status for cell in Bench(Plan(device="cpu"), lambda route: None).measure(job)] == [status]


def test_probes_that_never_agree_give_no_timing():
    _, cells = measure(ScriptedState(itertools.cycle(["fast", "slow"])), "fresh")
    assert {(cell.status, cell.state) for cell in cells} == {("unsteady", None)}


def test_pinned_jobs_time_some_routes_again_in_the_slow_state():
    seen, _ = measure(ScriptedState(["fast", "fast", "slow", "slow"]), "pinned", also_slow=("stock",))
    assert [row[:3] for row in seen] == [
        ("stock", "pinned:fast", "fast"),
        ("lapack_solve", "pinned:fast", "fast"),
        ("stock", "pinned:slow", "slow"),
    ]
    seen, _ = measure(ScriptedState(["fast"] * 2, can_be_slow=False), "pinned", also_slow=("stock",))
    assert len(seen) == 2


def test_an_ignored_or_unproven_preference_is_not_called_magma():
    spec = RouteSpec("magma", "", op="inv", needs_preference=True, must_run="magma")
    assert (
        "ran cublas in its place"
        in untrue_labels([spec], [Trace(PROBLEM, "magma", ("cublas",))])["magma"].detail
    )
    assert "no kernel trace" in untrue_labels([spec], [])["magma"].detail
    assert not untrue_labels([spec], [Trace(PROBLEM, "magma", ("cublas", "magma"))])


def test_a_route_is_dropped_only_if_it_is_hopeless_in_every_contest():
    verdicts = []
    for tasks in ([("a", "b", "c")], [("a", "b", "c"), ("b", "c")]):
        rule = StoppingRule(tasks)
        for route, time in (("a", 10), ("b", 100), ("c", 101)):
            rule.add(route, [time] * 4)
        verdicts.append(rule.verdict("c"))
    assert verdicts == ["dropped", None]
