from dataclasses import replace

import pytest

from autotune.analysis import timings
from autotune.analysis.options import FitOptions
from autotune.core.measurements import Cell
from autotune.core.problem import Problem
from autotune.core.table import UNTRUSTED
from autotune.fit.tables import table_alone
from autotune.measure.conditions import Reading, Watch
from autotune.sweep.quarantine import Quarantine
from tests import made_up

QUIET = Reading(100, wait_us=20)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"reference_us": 130}, None),
        ({"reference_us": 170}, "slow_reference"),
        ({"shared": True}, "busy_gpu"),
        ({"reference_us": 2100, "wait_us": 2000}, "busy_gpu"),
        ({"throttled": True}, "throttled"),
        ({"at_s": 1, "queued_s": 0.4}, "busy_host"),
        ({"at_s": 1, "queued_s": 0.05}, None),
    ],
)
def test_what_counts_as_a_disturbance(change, cause):
    watch = Watch()
    assert not any(watch.disturbance(QUIET, QUIET) for _ in range(10))
    assert watch.disturbance(QUIET, replace(QUIET, **change)) == cause


class Shared(made_up.Runner):
    """While another process runs, the worst route seems to be the best."""

    def __init__(self, start, end):
        super().__init__()
        self.start, self.end = start, end

    def run(self, job, deadline):
        cells = super().run(job, deadline)
        if not self.start <= self.now < self.end:
            return cells
        return [replace(c, samples=(1e6 / c.samples[0],), disturbed="busy_gpu") for c in cells]


def test_disturbed_shapes_are_timed_again_and_crown_no_winner(tmp_path):
    run = made_up.sweep(tmp_path, Shared(60, 68), dtypes=("float32",))
    hit = {cell.problem for cell in run.cells if cell.disturbed}
    shapes = [shape for shape in timings.shapes_of(run.cells) if shape.problem in hit]
    assert len(shapes) > 40
    for shape in shapes:
        truth = made_up.true_time(shape.problem, "stock", "fast")
        assert (shape.disturbed, shape.times["fast"]["stock"]) == (None, pytest.approx(truth, rel=0.02))


def test_a_sweep_that_is_disturbed_throughout_keeps_its_samples_and_warns(tmp_path):
    run = made_up.sweep(tmp_path, Shared(0, 1e9), budget_s=40, dtypes=("float32",))
    table = table_alone(run, FitOptions(), "dispatch")
    assert table.entries
    assert any("another process was using the GPU" in note and UNTRUSTED in note for note in table.notes)


def test_a_route_is_spared_more_as_its_faults_cost_more():
    quarantine = Quarantine(budget_s=300)

    def at(n):
        return Problem("inv", "float32", n, 4)

    def spared_after(*sizes):
        quarantine.note(Cell(at(n), "mine", "fresh", status="failed", seconds=13) for n in sizes)
        return [n for n in (4, 5, 64, 70, 900) if quarantine.spares("mine", at(n))]

    quarantine.note([Cell(at(4), "mine", "fresh", samples=(1,))])
    assert spared_after(64) == [64]
    assert spared_after(65, 66) == [64, 70, 900]
    assert spared_after(67, 68, 69) == [5, 64, 70, 900]


@pytest.mark.gpu
def test_nvml_answers_for_the_card_that_torch_has():
    import torch

    from autotune.gpu import monitor

    assert monitor.Monitor(str(torch.cuda.get_device_properties(0).uuid))._card is not None
    assert not monitor.Monitor("no such card").is_shared()
