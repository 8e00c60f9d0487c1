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
from autotune.core.axes import M
from autotune.core.fingerprint import machine_id
from autotune.core.measurements import FAILED, NO_MAGMA, UNSUPPORTED, WRONG, Machine, Trace, Unavailable
from autotune.core.names import CPU, CUDA, STOCK, route_label
from autotune.core.problem import Problem
from autotune.errors import NoMagmaError, PastLimitError, SweepError, describe
from autotune.gpu import fingerprint
from autotune.measure import cliff_sides, magma_reach, tracing
from autotune.measure.bench import Bench
from autotune.ops.checking import accuracy, as_tuple, families, reference
from autotune.ops.declaration import BADLY_SCALED, longer_side
from autotune.ops.loops import LARGEST_BATCHED
from autotune.ops.plugins import IF_THAT_IS_MEANT
from autotune.ops.registry import OPS
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running.planned import builds_of
from autotune.plan.grid import Grid

_INFO_SHAPES = ((8, 3), (32, 4), (130, 3))
_PLUG_IN_SHAPES = ((8, 1), *_INFO_SHAPES)  # a library may treat a single matrix otherwise
_LARGEST_FOR_ACCURACY = {CUDA: 256, CPU: 32}  # in n
_TALL_AND_WIDE = ((40, 8), (3, 5))  # m and n
_EVERY_OPTION_UP_TO = 32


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


def _accuracy_problems(spec: RouteSpec, problems: Sequence[Problem]) -> list[Problem]:
    """At the same sizes. Our own routes get batches as large as they take, which saves calls."""
    largest = _LARGEST_FOR_ACCURACY[spec.device]
    small = [p for p in problems if p.n <= largest and p.largest_input <= families.COUNT * largest**2]
    if not spec.is_own and not small:  # its limits leave out every small problem
        small = [spec.limits.nearest(replace(problem, batch=1)) for problem in problems]
    if spec.is_own:
        small = [spec.limits.nearest(replace(problem, batch=spec.hard_matrices)) for problem in small]
    one_a_size = [*{(problem.dtype, problem.n): problem for problem in small}.values()]
    with_options = (
        p.with_values(setting)
        for p in one_a_size
        if p.n <= _EVERY_OPTION_UP_TO
        for setting in OPS[spec.op].settings[1:]
    )
    return list(filter(spec.takes, [*one_a_size, *with_options]))


def _tall_and_wide(spec: RouteSpec, dtypes: Sequence[str]) -> list[Problem]:
    """For accuracy, if the op takes such matrices."""
    op = OPS[spec.op]
    shapes = product(dtypes, _TALL_AND_WIDE if M in op.axes else ())
    problems = (op.problem(dtype, n, spec.hard_matrices, {M: m}) for dtype, (m, n) in shapes)
    moved = (spec.limits_for(p.dtype).nearest(p.with_values(op.bench_setting or {})) for p in problems)
    return list(filter(spec.takes, dict.fromkeys(moved)))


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
            judged = spec.limits.nearest(replace(problem, batch=accuracy.FEW_MATRICES))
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


def _away_from(n: int, bench: Bench, spec: RouteSpec, dtypes: list[str]) -> list[Problem]:
    """For a route that has crashed at this size: smaller ones if it takes any, or else larger ones."""
    grid = Grid(bench.plan)
    shapes = *_PLUG_IN_SHAPES, (3, 1), (3, 3)
    taken = grid.nearest_for(
        spec, [grid.at(spec.op, dtype, *shape) for dtype, shape in product(dtypes, shapes)]
    )
    return [problem for problem in taken if problem.n < n] or [problem for problem in taken if problem.n > n]


def _fault(bench: Bench, spec: RouteSpec, avoided: int | None, notes: list[str]) -> Unavailable | None:
    grid, is_plugged = Grid(bench.plan), not spec.is_own
    dtypes = [dtype for op, dtype in grid.ops_and_dtypes if op == spec.op and dtype in spec.dtypes]
    bench.problem = None
    bench.load(spec.op, spec.name)
    shapes = _PLUG_IN_SHAPES if is_plugged else _INFO_SHAPES
    problems = [grid.at(spec.op, dtype, *shape) for dtype, shape in product(dtypes, shapes)]
    within = [problem for problem in problems if problem.n in spec.limits.n]
    problems = grid.nearest_for(spec, within if within and not is_plugged else problems)
    if avoided and not (problems := _away_from(avoided, bench, spec, dtypes)):
        return Unavailable(FAILED, f"it crashed or hung at n {avoided}, and takes no other size")
    for problem in problems:
        with contextlib.suppress(PastLimitError):
            fault = _memory_fault(bench, spec, problem) if is_plugged else None
            if fault := fault or _info_fault(bench, spec, problem):
                return fault
    hard = [*_accuracy_problems(spec, problems), *_tall_and_wide(spec, [] if avoided else dtypes)]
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
