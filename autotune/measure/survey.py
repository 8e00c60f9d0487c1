"""Worker side: what this machine is, which routes work on it, and which kernels they run."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch

from autotune.analysis import libraries
from autotune.core.fingerprint import machine_id
from autotune.core.measurements import FAILED, NO_MAGMA, UNSUPPORTED, WRONG, Machine, Trace, Unavailable
from autotune.core.names import STOCK, route_label
from autotune.core.problem import Problem
from autotune.errors import NoMagmaError, PastLimitError, SweepError, describe
from autotune.gpu import fingerprint
from autotune.measure import checked_problems, cliff_sides, magma_reach, tracing
from autotune.measure.bench import Bench
from autotune.ops.checking import accuracy, as_tuple, families, reference
from autotune.ops.declaration import BADLY_SCALED, longer_side
from autotune.ops.loops import LARGEST_BATCHED
from autotune.ops.plugins import IF_THAT_IS_MEANT
from autotune.ops.registry import OPS
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running.planned import builds_of
from autotune.plan.grid import Grid


def _info_fault(bench: Bench, spec: RouteSpec, problem: Problem) -> Unavailable | None:
    """Why this route's `info` is not stock's, or None."""
    if (info_at := OPS[spec.op].info_at) is None:
        return None
    for flaw, spoilt in reference(spec.op).awkward_inputs(*bench.make_input(problem)).items():
        if not (spec.serves_programs or as_tuple(spoilt)[0].isfinite().all()):
            continue
        expected, got = (
            bench.select(spec.op, as_tuple(spoilt), name)()[info_at].tolist() for name in (STOCK, spec.name)
        )
        if got != expected:
            return Unavailable(WRONG, f"for {flaw} ({problem}) its info is {got}, and stock's is {expected}")
    return None


def _memory_fault(bench: Bench, spec: RouteSpec, problem: Problem) -> Unavailable | None:
    """What would spoil a program's tensors, though every answer is right."""
    arguments = bench.make_input(problem)
    given = [value for value in arguments if isinstance(value, torch.Tensor)]
    before = [tensor.clone() for tensor in given]
    first, second = (as_tuple(bench.select(spec.op, arguments, spec.name)()) for _ in range(2))
    if not all(map(torch.equal, given, before)):
        return Unavailable(WRONG, f"it writes to its input ({problem})")
    if {tensor.data_ptr() for tensor in second if tensor.numel()} & {
        tensor.data_ptr() for tensor in (*first, *given)
    }:
        return Unavailable(WRONG, f"it returns its input, or memory that it has returned before ({problem})")
    return None


def _is_slow_to_judge(problem: Problem, family: str) -> bool:
    """Small values take a slow routine on the host, and four more calls of a stock that loops."""
    return family in BADLY_SCALED and longer_side(problem) >= LARGEST_BATCHED


def _inaccuracy(bench: Bench, spec: RouteSpec, problems: Sequence[Problem]) -> str | None:
    """How this route falls short of stock on hard matrices, or None."""

    def call_of(name: str) -> Callable[..., Any]:
        return lambda *arguments: bench.select(spec.op, arguments, name)()

    for problem, family in product(problems, OPS[spec.op].families):
        bench.problem = problem
        bench.announce(None)
        has_few = spec.hard_matrices < families.COUNT or _is_slow_to_judge(problem, family)
        judged, few_from_n = problem, 1 if has_few else accuracy.FEW_FROM_N
        if has_few and problem.batch > accuracy.FEW_MATRICES:
            judged = spec.nearest(replace(problem, batch=accuracy.FEW_MATRICES))
        trial = accuracy.Trial(
            judged, family, bench.device, call_of(STOCK), reference(spec.op).stock, few_from_n
        )

        def route(*arguments: Any) -> Any:
            answer = call_of(spec.name)(*arguments)
            bench.timer.wait()
            bench.announce(None)  # the time that judging takes is not the route's
            return answer

        try:
            failure = trial.failure(route)
        except PastLimitError:
            continue
        except Exception as error:
            bench.timer.wait()
            if spec.is_own:
                raise
            failure = f"it raises {describe(error)}"
        if failure:
            return f"on {family} matrices ({problem}) {failure}"
    return None


def _fault(bench: Bench, spec: RouteSpec, avoided: int | None, notes: list[str]) -> Unavailable | None:
    grid, is_plugged = Grid(bench.plan), not spec.is_own
    bench.problem = None
    bench.load(spec.op, spec.name)
    problems = (
        checked_problems.away_from(avoided, grid, spec) if avoided else checked_problems.usual(grid, spec)
    )
    if avoided and not problems:
        return Unavailable(FAILED, f"it crashed or hung at n {avoided}, and takes no other size")
    for problem in problems:
        with contextlib.suppress(PastLimitError):
            fault = _memory_fault(bench, spec, problem) if is_plugged else None
            if fault := fault or _info_fault(bench, spec, problem):
                return fault
    hard = checked_problems.for_accuracy(grid, spec, problems, keeps_to_their_sizes=bool(avoided))
    if spec.name == STOCK or not (inaccuracy := _inaccuracy(bench, spec, hard)):
        return None
    if not (spec.is_approximate or spec.needs_preference):
        return Unavailable(WRONG, inaccuracy + f". {IF_THAT_IS_MEANT}" * is_plugged)
    # No program takes a preference, and whoever declares a plug-in approximate has chosen so.
    notes.append(f"{spec.label} is less accurate than stock, and may still be chosen: {inaccuracy}.")
    return None


def _compile_ahead(bench: Bench, skip: Collection[str]) -> None:
    """All at once, so that every core is used. A build that fails shows when its route is checked."""
    grid = Grid(bench.plan)
    needed = {
        build
        for spec, (op, dtype) in product(bench.plan.specs(without=skip), grid.ops_and_dtypes)
        if op == spec.op
        for build in builds_of(spec, dtype, grid.sizes(op))
    }
    bench.problem = None
    bench.announce(None)
    with contextlib.suppress(Exception):
        from autotune.gpu import nvrtc

        nvrtc.compile_ahead(needed, nvrtc.current_architecture())


def _unavailable(
    bench: Bench, skip: Collection[str], avoided: Mapping[str, int], notes: list[str]
) -> dict[str, Unavailable]:
    reasons = {}
    for spec in bench.plan.specs(without=skip):
        try:
            fault = _fault(bench, spec, avoided.get(spec.label), notes)
        except NoMagmaError:
            fault = NO_MAGMA
        except Exception as error:
            bench.timer.wait()
            fault = Unavailable(UNSUPPORTED, f"{describe(error)}")
        if fault:
            reasons[spec.label] = fault
    return reasons


def untrue_labels(specs: Collection[RouteSpec], traces: Collection[Trace]) -> dict[str, Unavailable]:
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
            reasons[spec.label] = Unavailable(
                UNSUPPORTED, f"this PyTorch ran {' and '.join(sorted(ran))} in its place"
            )
        elif spec.needs_preference:
            reasons[spec.label] = Unavailable(
                UNSUPPORTED, "no kernel trace could show that this PyTorch heeds the preference"
            )
    return reasons


def identify(bench: Bench) -> Machine:
    if bench.plan.magma:
        _check_own_magma(bench.plan.magma)
    described = fingerprint.of_gpu(bench.plan.magma) if bench.device.type == "cuda" else fingerprint.of_host()
    return Machine(machine_id(described), described)


def survey(
    bench: Bench, skip: Collection[str], avoided: Mapping[str, int] | None = None, seeks_cliffs: bool = True
) -> Machine:
    """`avoided` has the size at which a route crashed the last survey. It is then not traced."""
    plan, avoided = bench.plan, avoided or {}
    on_gpu = bench.device.type == "cuda"
    machine = identify(bench)
    notes: list[str] = []
    if on_gpu:
        _compile_ahead(bench, skip)
    unavailable = _unavailable(bench, skip, avoided, notes)
    bench.announce(None)
    # Rough timings come first, since the profiler leaves this process slower.
    near_cliffs = cliff_sides.search(bench) if on_gpu and seeks_cliffs and not plan.is_short else []
    calls = tracing.calls_to_trace(plan, {*skip, *unavailable, *avoided}) if on_gpu else []
    launches = tracing.launches_of(bench, [*calls, *((problem, STOCK) for problem in near_cliffs)])
    traces = []
    kernels: dict[str, set[str]] = defaultdict(set)
    for problem, name in filter(launches.__contains__, calls):
        launched = launches[problem, name]
        known = {libraries.short_name(k): library for k in launched if (library := libraries.library_of(k))}
        traces.append(Trace(problem, name, tuple(sorted(set(known.values()))) or libraries.NONE_KNOWN))
        kernels[route_label(problem.op, name)] |= set(known)
    unavailable = untrue_labels(plan.specs(), traces) | unavailable
    if on_gpu:
        unavailable, explanation = magma_reach.explained(plan, unavailable)
        notes = [*explanation, *notes]
    return replace(
        machine,
        unavailable=unavailable,
        notes=tuple(notes),
        waiting_plug_ins=tuple(spec.label for spec in plan.specs() if spec.waits and not spec.is_own),
        traces=tuple(traces),
        cliff_sides=tuple(cliff_sides.described(p, launches.get((p, STOCK), {})) for p in near_cliffs),
        kernels={name: sorted(names) for name, names in kernels.items()},
    )


def _check_own_magma(path: str) -> None:
    from autotune.gpu import magma

    try:
        magma.load(path)
    except (OSError, RuntimeError) as error:
        raise SweepError(
            f"Cannot use {path} as MAGMA: {error}.",
            f"Give --magma a shared libmagma with 32-bit integers, built for CUDA {torch.version.cuda}.",
        ) from None
