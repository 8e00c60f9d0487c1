"""An exception from the program's signal handler reaches the program, wherever in our code it lands."""

import functools
import signal
import sys
import warnings
from pathlib import Path

import pytest
import torch

import autotune
from tests.runtime.machine import FIRST, TABLE, raising

PACKAGE = str(Path(autotune.__file__).parent)


def on_alarm(number, frame):
    raise TimeoutError("the program's own")


class Deadline:
    def __call__(self, *given):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # as a handler for one alarm does
        raise OSError("the program's own")


@pytest.fixture(autouse=True)
def handler_is_restored():
    before = signal.getsignal(signal.SIGALRM)
    yield
    signal.signal(signal.SIGALRM, before)


def interrupted(function, seen):
    """Sends a real signal at the first line of ours that is not in `seen`. Returns that line, if any."""
    hit = []

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(PACKAGE) or hit:
            return None
        if event == "line" and (place := (frame.f_code.co_filename, frame.f_lineno)) not in seen:
            seen.add(place), hit.append(place)
            signal.raise_signal(signal.SIGALRM)
        return trace

    sys.settrace(trace)
    try:
        function()
    except TimeoutError:
        return hit[0]
    finally:
        sys.settrace(None)
    assert not hit, f"lost at {hit}"
    return None


@pytest.mark.slow
@pytest.mark.parametrize("learns", [False, True])
def test_at_every_line_of_a_first_call(learns, machine):
    signal.signal(signal.SIGALRM, on_alarm)
    with autotune.enable(TABLE):
        machine.invert()  # for the imports
    seen, place = set(), True
    while place:
        machine.restart()
        for path in machine.files:
            path.unlink()
        with autotune.enable(TABLE, learn=learns), warnings.catch_warnings():
            warnings.simplefilter("error", autotune.AutotuneWarning)
            place = interrupted(machine.invert, seen)
            assert machine.invert()  # and the program can go on
    assert len(seen) > 300


@pytest.mark.parametrize(
    "handler", [on_alarm, Deadline(), functools.partial(lambda *given: on_alarm(0, 0), 1)]
)
@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.filterwarnings("error")
def test_whatever_kind_of_callable_the_handler_is(handler, learns, machine):
    signal.signal(signal.SIGALRM, handler)
    machine.flaws[FIRST] = lambda answer: signal.raise_signal(signal.SIGALRM)
    with autotune.enable(TABLE, learn=learns), pytest.raises(OSError, match="the program's own"):
        machine.invert()


def test_a_routes_own_error_of_the_same_type_is_still_caught(machine):
    signal.signal(signal.SIGALRM, on_alarm)
    machine.flaws[FIRST] = raising(TimeoutError("of a library"))
    with autotune.enable(TABLE, learn=False), pytest.warns(autotune.AutotuneWarning, match="of a library"):
        assert torch.linalg.inv(torch.eye(8)).sum() == 8
