import textwrap

import pytest

import autotune
from autotune.runtime import checks, switch, tally
from tests.runtime.counting import outcomes_in
from tests.runtime.machine import Machine
from tests.runtime.tables import for_spec, forcing, saved


@pytest.fixture(autouse=True)
def outcomes(tmp_path, monkeypatch):
    """A function that gives the calls so far, by route or by reason."""
    folder = tmp_path / "tally"
    folder.mkdir()
    monkeypatch.setattr(switch.process, "tally", tally.Tally(str(folder)))
    monkeypatch.setattr(switch.process, "said", set())
    monkeypatch.setattr(checks, "memory", checks.Memory())

    yield lambda: outcomes_in(folder)
    autotune.disable()


@pytest.fixture
def both(spec, outcomes):
    """Runs a function with the route forced, and then on stock. The route must have taken a call."""

    def run(function, rerouted=True):
        before = outcomes()[spec.name]
        with autotune.enable(for_spec(spec), force=True, signs="any"):
            got = function()
        assert (outcomes()[spec.name] > before) == rerouted, outcomes()
        return got, function()

    return run


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return Machine(monkeypatch, tmp_path / "cache")


@pytest.fixture
def table(tmp_path):
    return saved(forcing("inv", "lapack_solve"), tmp_path / "run")


@pytest.fixture
def script(tmp_path):
    def write(code, name="program.py"):
        (tmp_path / name).write_text(textwrap.dedent(code))
        return tmp_path / name

    return write
