"""Worker side: what this machine is, which routes work on it, and which kernels they run."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product

import torch

from autotune import catalog, libraries, ops
from autotune.cuda import fingerprint
from autotune.errors import PastLimitError, SweepError, describe
from autotune.measurements import Machine, Trace, machine_id
from autotune.problem import STOCK, Problem
from autotune.sweep.bench import Bench
from autotune.sweep.grid import Grid

_INFO_SHAPES = ((8, 3), (32, 4), (130, 3))
_PLUG_IN_SHAPES = ((8, 1), *_INFO_SHAPES)  # no repair hides how it treats a single matrix
# A direct route names its library, so its label needs fewer shapes than a preference's.
_DIRECT_TRACED_BATCHES = (2, 17)


def _info_fault(bench: Bench, spec: catalog.RouteSpec, problem: Problem) -> str | None:
    """Why this route's `info` is not stock's, or None."""
    awkward_inputs = getattr(ops.module(spec.op), "awkward_inputs", None)
    for flaw, spoilt in awkward_inputs(*bench.make_input(problem)).items() if awkward_inputs else ():
        expected, got = (
            bench.select(spec.op, ops.as_tuple(spoilt), name)()[-1].tolist() for name in (STOCK, spec.name)
        )
        if got != expected:
            return f"wrong: for {flaw} ({problem}) its info is {got}, and stock's is {expected}"
    return None


def _memory_fault(bench: Bench, spec: catalog.RouteSpec, problem: Problem) -> str | None:
    """What would spoil a program's tensors, though every answer is right."""
    arguments = bench.make_input(problem)
    given = [value for value in arguments if isinstance(value, torch.Tensor)]
    before = [tensor.clone() for tensor in given]
    first, second = (ops.as_tuple(bench.select(spec.op, arguments, spec.name)()) for _ in range(2))
    if not all(map(torch.equal, given, before)):
        return f"wrong: it writes to its input ({problem})"
    if {tensor.data_ptr() for tensor in second} & {tensor.data_ptr() for tensor in (*first, *given)}:
        return f"wrong: it returns its input, or memory that it has returned before ({problem})"
    return None


def _away_from(n: int, bench: Bench, spec: catalog.RouteSpec, dtypes: list[str]) -> list[Problem]:
    """For a route that has crashed at this size: smaller ones if it takes any, or else larger ones."""
    grid = Grid(bench.plan)
    shapes = *_PLUG_IN_SHAPES, (3, 1), (3, 3)
    taken = grid.nearest_for(
        spec, [grid.at(spec.op, dtype, *shape) for dtype, shape in product(dtypes, shapes)]
    )
    return [problem for problem in taken if problem.n < n] or [problem for problem in taken if problem.n > n]


def _fault(bench: Bench, spec: catalog.RouteSpec, avoided: int | None) -> str | None:
    grid, is_plugged = Grid(bench.plan), spec.library == catalog.PLUGGED
    dtypes = [dtype for op, dtype in grid.kinds if op == spec.op]
    bench.problem = None
    if compile_ahead := bench.load(spec.op, spec.name).compile_ahead:
        every = (grid.at(spec.op, dtype, n, 1) for dtype, n in product(dtypes, grid.sizes(spec.op)))
        compile_ahead(list(filter(spec.takes, every)))
    shapes = _PLUG_IN_SHAPES if is_plugged else _INFO_SHAPES
    problems = [grid.at(spec.op, dtype, *shape) for dtype, shape in product(dtypes, shapes)]
    problems = grid.nearest_for(spec, problems) if is_plugged else list(filter(spec.takes, problems))
    if avoided and not (problems := _away_from(avoided, bench, spec, dtypes)):
        return f"failed: it crashed or hung at n {avoided}, and takes no other size"
    for problem in problems:
        with contextlib.suppress(PastLimitError):
            fault = _memory_fault(bench, spec, problem) if is_plugged else None
            if fault := fault or _info_fault(bench, spec, problem):
                return fault
    return None


def _unavailable(bench: Bench, skip: Collection[str], avoided: Mapping[str, int]) -> dict[str, str]:
    reasons = {}
    for spec in bench.plan.specs(without=skip):
        try:
            fault = _fault(bench, spec, avoided.get(spec.label))
        except Exception as error:
            bench.timer.wait()
            fault = f"unsupported: {describe(error)}"
        if fault:
            reasons[spec.label] = fault
    return reasons


def _trace(bench: Bench, skip: Collection[str]) -> list[tuple[Problem, str, set[str]]]:
    from autotune.cuda.trace import kernel_trace

    calls = []
    with kernel_trace() as (end_section, sections):
        for problem in Grid(bench.plan).traced():
            arguments = bench.make_input(problem)
            for name, spec in bench.plan.routes_for(problem.op).items():
                wanted = name in catalog.PREFERENCES or problem.batch in _DIRECT_TRACED_BATCHES
                if wanted and spec.label not in skip and spec.is_worth_timing(problem):
                    # A route that raises on a shape is recorded when that shape is timed.
                    with contextlib.suppress(Exception):
                        bench.select(problem.op, arguments, name)()
                    end_section()
                    calls.append((problem, name))
        bench.problem = None
        bench.announce(None)
    if len(sections) != len(calls):  # the profiler is shut out, or it lost events
        return []
    return [(problem, name, kernels) for (problem, name), kernels in zip(calls, sections, strict=True)]


def untrue_labels(specs: Collection[catalog.RouteSpec], traces: Collection[Trace]) -> dict[str, str]:
    """Routes that never ran the library they are named for, each with the reason."""
    reasons = {}
    for spec in specs:
        ran = {
            name
            for trace in traces
            if (trace.problem.op, trace.route) == (spec.op, spec.name)
            for name in trace.libraries
        }
        if spec.must_run is None or spec.must_run in ran:
            continue
        if ran:
            reasons[spec.label] = f"unsupported: this PyTorch ran {' and '.join(sorted(ran))} in its place"
        elif spec.needs_preference:
            reasons[spec.label] = (
                "unsupported: no kernel trace could show that this PyTorch heeds the preference"
            )
    return reasons


def identify(bench: Bench) -> Machine:
    if bench.plan.magma:
        _check_own_magma(bench.plan.magma)
    described = fingerprint.of_gpu(bench.plan.magma) if bench.device.type == "cuda" else fingerprint.of_host()
    return Machine(machine_id(described), described)


def survey(bench: Bench, skip: Collection[str], avoided: Mapping[str, int] | None = None) -> Machine:
    """`avoided` has the size at which a route crashed the last survey. It is then not traced."""
    plan, avoided = bench.plan, avoided or {}
    on_gpu = bench.device.type == "cuda"
    machine = identify(bench)
    unavailable = _unavailable(bench, skip, avoided)
    bench.announce(None)
    traces = []
    kernels: dict[str, set[str]] = defaultdict(set)
    for problem, name, launched in _trace(bench, {*skip, *unavailable, *avoided}) if on_gpu else []:
        known = {libraries.short_name(k): library for k in launched if (library := libraries.library_of(k))}
        traces.append(Trace(problem, name, tuple(sorted(set(known.values()))) or libraries.NONE_KNOWN))
        kernels[catalog.label(problem.op, name)] |= set(known)
    return replace(
        machine,
        unavailable=untrue_labels(plan.specs(), traces) | unavailable,
        traces=tuple(traces),
        kernels={name: sorted(names) for name, names in kernels.items()},
    )


def _check_own_magma(path: str) -> None:
    from autotune.cuda import magma

    try:
        magma.load(path)
    except (OSError, RuntimeError) as error:
        raise SweepError(
            f"Cannot use {path} as MAGMA: {error}.",
            f"Give --magma a shared libmagma with 32-bit integers, built for CUDA {torch.version.cuda}.",
        ) from None
