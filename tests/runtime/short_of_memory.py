"""For a process of its own: every route's first call comes while the card is all but full."""

import contextlib
import tempfile
import warnings
from pathlib import Path

import torch

import autotune
from autotune.core.names import CUDA
from autotune.runtime import switch, tally
from tests.ops.inputs import arguments_for
from tests.runtime.calls import assert_same, call, problems
from tests.runtime.tables import DIRECT, for_spec

FREE_MIB = (8, 20, 28, 36, 60)


@contextlib.contextmanager
def leaving(free_mib):
    from autotune.gpu import driver

    taken = driver.allocate(torch.cuda.mem_get_info()[0] - (free_mib << 20))
    try:
        yield
    finally:
        driver.free(taken)


def main():
    warnings.simplefilter("ignore", autotune.AutotuneWarning)
    specs = [spec for spec in DIRECT if spec.device == CUDA and problems(spec)]
    inputs = {spec: arguments_for(problems(spec)[-1], "cuda") for spec in specs}
    expected = {spec: call(spec, inputs[spec]) for spec in specs}
    torch.empty(64 << 20, dtype=torch.uint8, device="cuda")  # stays in torch's cache, for the results
    with leaving(4096):  # room for every handle. Mapping a whole card for each call would take long
        for spec in specs:
            _on_a_full_card(spec, inputs[spec], expected[spec], "stock alone")
        for spec in specs:
            _first_calls(spec, inputs[spec], expected[spec])


def _on_a_full_card(spec, given, expected, stage):
    for free_mib in FREE_MIB:
        try:
            with leaving(free_mib):
                answer = call(spec, given)
        except RuntimeError as error:
            raise AssertionError(f"{spec.label}, {stage}, with {free_mib} MiB free") from error
        assert_same(answer, expected, loosely=10)


def _first_calls(spec, given, expected):
    with tempfile.TemporaryDirectory() as folder:
        switch.process.tally = tally.Tally(folder)
        with autotune.enable(for_spec(spec), force=True, signs="any"):
            _on_a_full_card(spec, given, expected, "before the route is loaded")
            short = tally.read(Path(folder))
            assert_same(call(spec, given), expected, loosely=10)
            (last,) = tally.read(Path(folder)) - short
            _on_a_full_card(spec, given, expected, "once the route is loaded")
    print(spec.label, {line.route or line.reason: count for line, count in short.items()}, flush=True)
    assert last.route == spec.name, last
