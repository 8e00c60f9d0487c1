"""The compiled executor on the CPU, where the emulator stands in for the driver."""

import os
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from dataclasses import replace
from unittest import mock

import pytest
import torch

import autotune
from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.core.table import Rule
from autotune.native import build, library
from autotune.ops.checking import as_tuple, reference
from autotune.ops.registry import OPS, ROUTES, timed_route
from autotune.ops.running import planned, routes
from autotune.ops.stock import Stock
from autotune.runtime import router, selection, switch, tally, watched_settings
from tests.kernels.emulated_device import Emulator
from tests.ops.inputs import arguments, arguments_for, problem, within
from tests.runtime.counting import outcomes_in
from tests.runtime.tables import DIRECT, forcing, saved

PASSED_ON = [op for op in OPS if not OPS[op].leaves_flaws_to_stock]
INVERSE = timed_route("inv", "fused_thread")
invert = torch.linalg.inv_ex


def on_the_cpu(op):
    return next(spec.name for spec in DIRECT if (spec.op, spec.device) == (op, "cpu"))


def only_from_n_99(op):
    table = forcing(op, on_the_cpu(op))
    rules = (Rule(Box(Span(99)), on_the_cpu(op)),)
    entries = {pair: replace(e, rules=dict.fromkeys(e.rules, rules)) for pair, e in table.entries.items()}
    return replace(table, entries=entries)


@pytest.fixture
def emulated(compiled, monkeypatch):
    """From a route for GPUs: its emulator, and a table that sends the CPU's calls there."""

    def make(spec):
        emulator = Emulator(compiled)
        route = planned.route_on(lambda index: emulator, OPS[spec.op], planned.planner_of(spec))
        monkeypatch.setattr(routes, "load_for_a_program", lambda spec: route)
        monkeypatch.setattr(Stock, "why_ineligible", lambda *_: None)  # the CPU's route may take few matrices
        return emulator, forcing(spec.op, on_the_cpu(spec.op))

    return make


@pytest.fixture
def in_python(monkeypatch):
    """The calls that have reached a router without a fast path."""
    calls, real = [], router.Router._with_a_new_signature
    monkeypatch.setattr(
        router.Router, "_with_a_new_signature", lambda *given: calls.append(1) or real(*given)
    )
    return calls


def matrices(batch, n=3):
    return arguments("inv", n, batch)[0]


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, atol=0, rtol=0, check_stride=True)


def test_it_loads():
    assert library.described() == "the compiled executor"


def test_without_it_the_executor_in_python_serves(monkeypatch, tmp_path, emulated):
    monkeypatch.setattr(build, "library_path", lambda: tmp_path / "none.so")
    monkeypatch.setattr(library, "_loaded", library._loaded.__wrapped__)
    emulator, table = emulated(INVERSE)
    with autotune.enable(table):
        torch.testing.assert_close(
            [invert(matrices(4))[0] @ matrices(4) for _ in range(3)][-1], torch.eye(3).expand(4, 3, 3)
        )
    assert "C++ compiler" in library.described()
    assert emulator.launches >= 3 and not emulator.compiled_launches


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec",
    [s for s in ROUTES if s.planner and s.name != "blocked_product"],  # its least n takes minutes to emulate
    ids=lambda s: s.label,
)
def test_both_executors_give_the_bits_of_a_plan_made_for_that_batch(spec, emulated, monkeypatch):
    emulator, table = emulated(spec)
    batches = (5, 5, 6, 7, 8, 1, 1, 7, 34, 33, 47) if spec.is_one_launch else (5, 5, 6, 7)
    given = [arguments_for(within(spec, problem(spec.op, 4, batch))) for batch in batches]
    expected = [as_tuple(emulator.route(spec.op, spec.name)(*each)) for each in given]
    for executor in ("python", "compiled"):
        monkeypatch.setenv(library.SWITCH, executor)
        with autotune.enable(table, signs="any"):
            assert_equal([(*as_tuple(reference(spec.op).stock(*each)),) for each in given], expected)
        is_cooperative = spec.name in ("recursive", "tridiagonal")  # such plans always run from Python
        assert bool(emulator.compiled_launches) == (executor == "compiled" and not is_cooperative)


@pytest.mark.parametrize("executor", ["python", "compiled"])
def test_new_batches_are_decided_once_for_a_range(executor, emulated, monkeypatch):
    monkeypatch.setenv(library.SWITCH, executor)
    (_, table), decided, decide = emulated(INVERSE), [], router.Router._decide
    monkeypatch.setattr(router.Router, "_decide", lambda *a, **k: decided.append(1) or decide(*a, **k))
    every = matrices(128)
    expected = invert(every)[0]
    with autotune.enable(table):
        for batch in range(65, 129):
            torch.testing.assert_close(invert(every[:batch])[0], expected[:batch])
        routers = switch.process.rerouting.devices["cpu"].routers["linalg_inv_ex"]
    assert len(decided) == len(routers._choices) == 2
    assert len(routers._fast_paths) <= 1


@pytest.mark.parametrize("executor", ["python", "compiled"])
def test_a_range_ends_where_the_table_chooses_otherwise(executor, emulated, monkeypatch):
    monkeypatch.setenv(library.SWITCH, executor)
    emulator, table = emulated(INVERSE)
    rules = (Rule(Box(Span(), Span(21, 27)), on_the_cpu("inv")),)
    entries = {pair: replace(e, rules=dict.fromkeys(e.rules, rules)) for pair, e in table.entries.items()}
    taken = set()
    with autotune.enable(replace(table, entries=entries)):
        for batch in [24, 25, 19, 30, *range(14, 36)] * 2:
            before = emulator.launches
            invert(matrices(batch))
            taken.add((batch, emulator.launches > before))
    assert taken == {(batch, 21 <= batch <= 27) for batch in range(14, 36)}


@pytest.mark.parametrize("op", [op for op in PASSED_ON if OPS[op].operators[0].has_out])
def test_a_call_goes_to_stock_without_python(op, in_python):
    given, call = [arguments(op, 9, batch) for batch in (5, 5, 6, 7, 8, 5, 1, 1)], reference(op).stock
    expected = [call(*each) for each in given]
    with warnings.catch_warnings(action="error"), autotune.enable(only_from_n_99(op)):
        assert_equal([call(*each) for each in given], expected)
    assert len(in_python) == 3


def test_views_that_it_cannot_tell_from_plain_tensors_give_their_own_answers(emulated):
    emulator, table = emulated(next(s for s in ROUTES if s.op == "solve_triangular" and s.is_one_launch))
    factor, rhs, _ = arguments("solve_triangular", 4, 5, "complex64")
    views = [(factor, rhs), (factor.conj(), rhs), (factor, rhs.conj()), (torch._neg_view(factor), rhs)] * 3

    def calls():
        return [torch.linalg.solve_triangular(*each, upper=False) for each in views]

    expected = calls()
    with autotune.enable(table):
        torch.testing.assert_close(calls(), expected)
    assert emulator.compiled_launches == 2


def test_stocks_error_comes_through_whole_after_a_call_that_was_replayed():
    def failure():
        with pytest.raises(torch.linalg.LinAlgError) as caught:
            torch.cholesky_inverse(torch.zeros(3, 3))
        return str(caught.value)

    expected = failure()
    with autotune.enable(only_from_n_99("cholesky_inverse")):
        for _ in range(2):
            torch.cholesky_inverse(torch.eye(3))
        assert failure() == expected


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, TimeoutError])
def test_a_signal_handlers_exception_comes_through_it(error, monkeypatch):
    def handler(*_):
        raise error("the program's own")

    before = signal.signal(signal.SIGUSR1, handler)
    monkeypatch.setattr(router.Router, "_decide", lambda *_, **__: signal.raise_signal(signal.SIGUSR1))
    try:
        with autotune.enable(only_from_n_99("inv")), pytest.raises(error, match="the program's own"):
            invert(matrices(2))
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_it_keeps_no_tensor(emulated):
    emulator, on_a_route = emulated(INVERSE)
    for table in (on_a_route, only_from_n_99("inv")):
        with autotune.enable(table):
            for _ in range(3):
                given = matrices(4).clone()
                storages = [weakref.ref(each.untyped_storage()) for each in (given, *invert(given))]
                del given
                emulator.forget_allocations()
                assert [each() for each in storages] == [None] * 3


def test_its_calls_are_counted(emulated, monkeypatch, tmp_path):
    monkeypatch.setattr(switch.process, "tally", tally.Tally(str(tmp_path)))
    emulator, table = emulated(INVERSE)
    with autotune.enable(table):
        for _ in range(5):
            invert(matrices(4))
    assert (outcomes_in(tmp_path), emulator.compiled_launches) == ({on_the_cpu("inv"): 5}, 4)


def test_setting_a_preferred_library_drops_its_programs(emulated, in_python):
    setter = "_set_linalg_preferred_backend"
    # A build for the CPU has none to set.
    with mock.patch.dict(watched_settings.SETTERS, {setter: id}), autotune.enable(emulated(INVERSE)[1]):
        for name in ("default", "cusolver"):
            invert(matrices(4)), invert(matrices(4))
            torch.backends.cuda.preferred_linalg_library(name)
        invert(matrices(4))
    assert (len(in_python), getattr(torch._C, setter)) == (2, id)
    watched_settings.stop_watching()


@pytest.mark.parametrize(
    "op", [op for op in OPS if op not in (*PASSED_ON, "eig")]
)  # whose layout differs by device
def test_a_flagged_matrix_goes_to_stock_and_the_next_call_does_not(op, emulated):
    emulator, table = emulated(timed_route(op, "fused_block"))
    call, sound = reference(op).stock, arguments(op, 4)
    flawed = [sound[0].clone().fill_(torch.nan), *sound[1:]]

    def outcome():
        try:
            return as_tuple(call(*flawed))[0].isnan().all().item()
        except RuntimeError as error:
            return str(error)

    expected = outcome()
    with autotune.enable(table, signs="any"):
        first = call(*sound)
        assert outcome() == expected
        before = emulator.launches
        assert_equal(call(*sound), first)
    assert (emulator.compiled_launches, emulator.launches - before) == (2, 1)


def test_threads_share_it_while_programs_come_and_go():
    given, failures = [matrices(batch) for batch in range(1, 12)], []
    expected = [invert(each)[0] for each in given]

    def work():
        for _ in range(100):
            failures.extend(a for a, b in zip(given, expected, strict=True) if not invert(a)[0].equal(b))

    with autotune.enable(only_from_n_99("inv")):
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            switch.process.rerouting._forget()
            threads[0].join(0.002)
    assert not failures


def test_a_forked_child_goes_on(emulated):
    given = matrices(4)
    with autotune.enable(emulated(INVERSE)[1]):
        expected = [invert(given)[0] for _ in range(2)][-1].tolist()
        if not (child := os.fork()):
            os._exit(any(invert(given)[0].tolist() != expected for _ in range(3)))
        assert os.waitpid(child, 0)[1] == 0


def test_a_second_enable_reads_no_file_and_keeps_what_was_decided(tmp_path, monkeypatch, in_python):
    monkeypatch.setattr(selection, "_SETTLED_NS", 0)
    path, read, load = saved(only_from_n_99("inv"), tmp_path / "run"), [], selection.load_table
    monkeypatch.setattr(selection, "load_table", lambda path: read.append(path) or load(path))
    for _ in range(3):
        with autotune.enable(path):
            invert(matrices(4))
    assert (len(read), len(in_python)) == (1, 1)
    saved(only_from_n_99("cholesky"), tmp_path / "run")
    with autotune.enable(path):
        assert [*switch.process.rerouting.devices["cpu"].routers] == ["linalg_cholesky_ex"]


@pytest.mark.slow
def test_it_is_clean_under_the_address_sanitizer(tmp_path):
    path = build.build(
        tmp_path / "sanitized.so", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover"
    )
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    code = f"""
import os, sys, pathlib, pytest
from autotune.native import build
del os.environ["LD_PRELOAD"]
build.library_path = lambda: pathlib.Path({str(path)!r})
options = "-qs", "-pno:cacheprovider", "--basetemp={tmp_path}/inner", "-m", "not slow"
sys.exit(pytest.main([{__file__!r}, *options]))
"""
    settings = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0"}
    ended = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True
    )
    assert ended.returncode == 0 and " skipped" not in ended.stdout, (
        ended.stdout[-3000:] + ended.stderr[-3000:]
    )
