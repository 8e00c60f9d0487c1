"""Resuming and sharing a plan, on made-up cards, where every stage of a GPU sweep can be cut short."""

import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

import pytest

from autotune import pipeline
from autotune.core.fingerprint import machine_id
from autotune.core.measurements import MEASURED, Machine, Trace
from autotune.core.problem import Problem
from autotune.core.workload import WorkloadItem
from autotune.errors import SweepError, UsageError
from autotune.gpu import outside
from autotune.plan.plan import Plan
from autotune.runners import placement as sites
from autotune.runners.runner import RunnerLostError
from autotune.storage import measurements_file, run_folder
from autotune.sweep import resuming
from autotune.sweep.fleet import Fleet
from tests import made_up
from tests.commands import doubled

NARROW = {"sizes": (8, 32, 96, 200), "batches": (1, 4, 32), "dtypes": ("float32",)}
DEMANDS = [WorkloadItem(Problem("inv", "float32", n, 7), calls=n) for n in (5, 50, 90)]


class Card(made_up.Runner):
    def __init__(self, name="Made-up GPU", jobs_until=None, then=KeyboardInterrupt):
        super().__init__()
        self.name, self.jobs_until, self.then = name, jobs_until, then

    def identify(self, deadline):
        return Machine(machine_id({"gpu": self.name}), {"gpu": self.name})

    def run(self, job, deadline):
        if len(self.jobs) == self.jobs_until:
            raise self.then
        return [replace(cell, machine=self.identify(0).id) for cell in super().run(job, deadline)]


def sweep(folder, cards, items=(), **choices):
    plan, said = Plan(**choices), []
    earlier = resuming.runs_in(folder, plan, items, MEASURED)
    fleet = Fleet(plan, {str(n): card for n, card in enumerate(cards)}, lambda stage: None, said.append)
    fleet.settle_in(folder, earlier)
    return fleet.record("autotune sweep", items, earlier), " ".join(said)


def planned(run):
    """How often each is repeated depends on the noise."""
    return {(c.problem, c.route, c.history, c.use) for c in run.cells}


@pytest.mark.parametrize(
    ("choices", "items"),
    [(NARROW, ()), (NARROW, DEMANDS), (NARROW | {"histories": ("fresh", "threads")}, ())],
    ids=["pinned", "workload", "histories"],
)
def test_a_sweep_that_is_torn_again_and_again_ends_with_the_same_cells(tmp_path, choices, items):
    whole = sweep(tmp_path / "whole", [Card()], items, **choices)[0][tmp_path / "whole"]
    path, chance = tmp_path / run_folder.MEASUREMENTS, random.Random(0)
    for _ in range(40):
        with suppress(KeyboardInterrupt):
            sweep(tmp_path, [card := Card(jobs_until=2)], items, **choices)
        if len(card.jobs) == 2:  # into the last job, which has two lines or more
            path.write_bytes(path.read_bytes()[: -chance.randrange(1, 300)])
    run = sweep(tmp_path, [Card()], items, **choices)[0][tmp_path]
    assert planned(run) == planned(whole)
    assert measurements_file.read(tmp_path).cells == run.cells
    assert not doubled(tmp_path)
    routes = Counter((c.problem, c.history, c.round) for c in run.cells)
    assert set(routes.values()) == set(Counter((c.problem, c.history, c.round) for c in whole.cells).values())


@pytest.mark.slow
def test_the_attempts_share_one_budget_and_every_stage_gets_its_turn(tmp_path):
    timing_s = 0
    for jobs in (30, 200, 400, 300, 150, None):
        with suppress(KeyboardInterrupt):
            sweep(tmp_path, [card := Card(jobs_until=jobs)], budget_s=240)
        timing_s += card.now - 10
    cells = measurements_file.read(tmp_path).cells
    assert 190 < timing_s <= Plan(budget_s=240).timing_ends_s(0) - 10
    assert len({cell.problem for cell in cells if cell.use == "score"}) > 100
    assert not doubled(tmp_path)


def test_a_stopped_sweep_may_get_another_budget_but_no_other_workload(tmp_path):
    with suppress(KeyboardInterrupt):
        sweep(tmp_path, [Card(jobs_until=5)], DEMANDS, **NARROW)
    with pytest.raises(UsageError, match="workload's rows differ"):
        sweep(tmp_path, [Card()], DEMANDS[1:], **NARROW)
    sweep(tmp_path, [Card()], DEMANDS, budget_s=600, **NARROW)
    assert measurements_file.read(tmp_path).plan["budget_s"] == 600


def test_a_sweep_that_resumes_keeps_its_traces_and_adds_those_that_it_lacked():
    old, again, new = (
        Trace(DEMANDS[0].problem, route, (library,))
        for route, library in [("stock", "magma"), ("stock", "cublas"), ("fused_warp", "autotune")]
    )
    machine = Card().identify(0)
    recorded, surveyed = replace(machine, traces=(old,)), replace(machine, traces=(again, new))
    assert resuming.machine_to_go_on_with(recorded, surveyed).traces == (old, new)


def test_like_cards_split_the_shapes_and_keep_each_to_one(tmp_path):
    cards = [Card(), Card(), Card()]
    runs, _ = sweep(tmp_path, cards, **NARROW)
    shares = [{job.problem for job in card.jobs} for card in cards]
    assert all(shares) and sum(map(len, shares)) == len(set().union(*shares))
    assert planned(runs[tmp_path]) == planned(
        sweep(tmp_path / "one", [Card()], **NARROW)[0][tmp_path / "one"]
    )


def test_a_lost_cards_jobs_go_to_the_others(tmp_path):
    runs, said = sweep(tmp_path, [Card(), Card(jobs_until=12, then=RunnerLostError("gone"))], **NARROW)
    assert "Lost 1: gone" in said
    assert planned(runs[tmp_path]) == planned(
        sweep(tmp_path / "one", [Card()], **NARROW)[0][tmp_path / "one"]
    )
    assert not doubled(tmp_path)


def test_when_a_kinds_last_card_is_lost_the_others_finish_and_it_can_resume(tmp_path):
    with pytest.raises(SweepError, match="same command again"):
        sweep(tmp_path, [Card("A", jobs_until=9, then=RunnerLostError("gone")), Card("B")], **NARROW)
    with pytest.raises(SweepError, match="gpu was A, and is now B"):
        sweep(tmp_path, [Card("B")], **NARROW)
    runs, _ = sweep(tmp_path, [finished := Card("B"), Card("A")], **NARROW)
    assert not finished.jobs
    assert [folder.name[:2] for folder in runs] == ["a-", "b-"]
    assert len({frozenset(planned(run)) for run in runs.values()}) == 1


@pytest.fixture
def cards(monkeypatch):
    """Two of one kind and one of another, by the number that each runner was given."""
    made = {}
    monkeypatch.setattr(outside, "visible_gpus", lambda: 3)
    monkeypatch.setattr(
        sites, "LiveRunner", lambda plan, *rest: made.setdefault(plan.gpu, Card("AAB"[plan.gpu]))
    )
    return made


@pytest.mark.slow
def test_all_gpus_give_a_folder_a_kind_and_a_joint_table_and_enable_takes_the_kinds_own(cards):
    folder = run_folder.for_sweep(None, "gpus")
    plan = Plan(budget_s=100, **NARROW)
    fit = pipeline.sweep_live(
        plan, folder, time.monotonic(), lambda stage: None, placement=sites.Placement(None)
    )
    assert all(cards[number].jobs for number in range(3))
    assert {machine.command.split()[3] for machine in fit.run.machines} == {"all"}
    used = defaultdict(set)
    for cell in fit.run.cells:
        used[fit.run.machine_names()[cell.machine]].add(cell.card)
    assert used == {"A": {"GPU 0", "GPU 1"}, "B": {"GPU 2"}}
    assert [path.parent for path in run_folder.latest_tables()] == [
        *run_folder.machine_folders(folder),
        folder,
    ]


def test_a_card_that_cuda_does_not_show_is_refused(cards, tmp_path):
    with pytest.raises(SweepError, match="no GPU 3: CUDA sees 3"):
        pipeline.sweep_live(
            Plan(), tmp_path / "run", 0, lambda stage: None, placement=sites.Placement((0, 3))
        )
    assert not cards and not (tmp_path / "run").exists()
