import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from autotune import pipeline
from autotune.core.measurements import Trace
from autotune.core.problem import Problem
from autotune.errors import FileError, UsageError
from autotune.ops.registry import unknown_route
from autotune.plan.job import Job
from autotune.plan.plan import Plan
from autotune.runners import live
from autotune.runners.replay import ReplayRunner, recorded_choices
from autotune.storage import measurements_file
from autotune.sweep import recording
from autotune.workers import processes
from autotune.workers.pool import WorkerPool

NO_HURRY = 600.0


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_a_misbehaving_route_costs_only_its_own_cell(monkeypatch):
    monkeypatch.setattr(processes, "WORKER_COMMAND", (str(Path(__file__).with_name("faulty_worker.py")),))
    routes = ("stock", "lapack_solve", "lapack_lu_solve")
    with closing(live.LiveRunner(Plan(device="cpu"), time.monotonic(), 3)) as runner:
        machine = runner.survey(NO_HURRY)
        jobs = [Job(Problem("inv", "float32", n, 3), routes, "fresh") for n in (5, 6)]
        at_5, at_6 = ({cell.route: cell for cell in runner.run(job, NO_HURRY)} for job in jobs)
        assert runner.run(jobs[1], deadline=0) == []
    assert list(machine.unavailable) == ["lapack_triangular"]
    assert "for NaN" in machine.unavailable["lapack_triangular"].detail
    assert [at_5[route].status for route in routes] == ["ok", "failed", "wrong"]
    assert "status -11" in at_5["lapack_solve"].note
    assert (at_6["lapack_lu_solve"].status, at_6["lapack_lu_solve"].note) == (
        "failed",
        "RuntimeError: invalid argument",
    )
    assert at_6["lapack_solve"].samples


def test_another_librarys_time_is_never_filed_under_magma(monkeypatch, simulated_run):
    monkeypatch.setattr(WorkerPool, "start", lambda self: None)
    runner = live.LiveRunner(Plan(), time.monotonic(), 0)
    traces = (
        Trace(Problem("inv", "float32", 16, 1), "magma", ("cusolver",)),
        Trace(Problem("inv", "float32", 16, 8), "magma", ("magma",)),
    )
    runner._machine = replace(simulated_run.machines[0], traces=traces)
    (cell,) = runner.run(Job(Problem("inv", "float32", 20, 1), ("magma",), "pinned"), NO_HURRY)
    assert (cell.status, cell.samples, cell.note) == ("unsupported", (), "runs cusolver here, not magma")


def replay(source, folder, **choices):
    plan = Plan(**choices)
    recording.record(plan, ReplayRunner(source, plan), folder / "measurements.jsonl", "", lambda stage: None)
    return measurements_file.read(folder)


@pytest.mark.slow
def test_a_full_replay_gives_each_recorded_cell_once(simulated_run, tmp_path):
    replayed = replay(simulated_run, tmp_path)
    assert replayed.machines[0].origin == "replayed"
    assert len(replayed.cells) == len(simulated_run.cells)
    assert set(replayed.cells) == set(simulated_run.cells)


@pytest.mark.parametrize("choices", [{"budget_s": 45}, {"sizes": (32, 64)}, {"routes": ("magma",)}])
def test_a_narrower_replay_invents_nothing(simulated_run, tmp_path, choices):
    cells = replay(simulated_run, tmp_path, **choices).cells
    assert any(cell.use == "fit" for cell in cells)
    assert set(cells) < set(simulated_run.cells)


@pytest.mark.parametrize("choices", [{"sizes": (9000,)}, {"histories": ("fresh",)}, {"ops": ("cholesky",)}])
def test_a_replay_refuses_what_was_not_recorded(simulated_run, choices):
    with pytest.raises(UsageError, match="invents none"):
        ReplayRunner(simulated_run, Plan(**choices))


@pytest.mark.slow
def test_a_replay_of_several_ops_gives_each_recorded_cell_once(wide_fit, tmp_path):
    cells = replay(wide_fit.run, tmp_path, **recorded_choices(wide_fit.run)).cells
    assert Counter(cells) == Counter(wide_fit.run.cells)


@pytest.mark.parametrize(
    "damage",
    [
        {"batches": [1, [[]]]},
        {"pairs": True},
        {"pairs": ["a\nb"]},
        {"workload": [[]]},
        {"budget_s": 10**400},
        {"budget_s": None},
        {"seed": [None]},
        {"device": 1.5},
    ],
)
def test_a_damaged_plan_is_named(simulated_run, damage):
    with pytest.raises(FileError, match=f"for {next(iter(damage))}"):
        recorded_choices(replace(simulated_run, plan=simulated_run.plan | damage))


@pytest.mark.slow
def test_a_replay_that_was_cut_short_resumes(small_folder, tmp_path):
    source = measurements_file.read(small_folder)
    plan, path = Plan(**recorded_choices(source)), tmp_path / "measurements.jsonl"
    recording.record(plan, ReplayRunner(source, plan), path, "", lambda stage: None)
    whole = measurements_file.read(path).cells
    path.write_bytes(path.read_bytes()[:-50_000])
    assert pipeline.sweep_replayed(plan, source, "name", tmp_path, lambda stage: None).run.cells == whole
    assert measurements_file.read(path).cells == whole


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_a_worker_that_dies_between_jobs_costs_no_cell():
    job = Job(Problem("inv", "float32", 4, 3), ("stock", "lapack_solve"), "fresh")
    with closing(live.LiveRunner(Plan(device="cpu"), time.monotonic(), 2)) as runner:
        runner.run(job, NO_HURRY)
        runner._worker._process.kill()
        assert [bool(cell.samples) for cell in runner.run(job, NO_HURRY)] == [True, True]


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_a_hang_that_the_deadline_cuts_short_still_counts_against_the_plug_in():
    source = str(Path(__file__).parents[1] / "sweep/faulty_routes.py")
    plan = Plan(device="cpu", plugged=(replace(unknown_route("hangs", "inv", "cpu"), source=source),))
    sound, hung = (Job(Problem("inv", "float32", n, 3), ("stock", "hangs"), "fresh") for n in (4, 16))
    with closing(live.LiveRunner(plan, time.monotonic(), 1)) as runner:
        runner.run(sound, NO_HURRY)
        (cell,) = runner.run(hung, runner.elapsed() + 4)
    assert (cell.route, cell.status, cell.use) == ("hangs", "failed", "sentinel")
