"""Which routes compete for one table entry, on which shapes, and within which limits."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from autotune.analysis.eligibility import Eligibility, is_for_programs
from autotune.analysis.options import FitOptions
from autotune.analysis.timings import Shape, geometric_mean, routes_in, shapes_of
from autotune.core.axes import BATCH, COMMON_AXES, Axis, N, Size, every_axis
from autotune.core.boxes import Box
from autotune.core.measurements import FIT, IMPORTED, Machine, Measurements
from autotune.core.names import (
    CUDA,
    CUSOLVER,
    DISPATCH,
    IN_PYTORCH,
    MAGMA,
    PATCH,
    STOCK,
    THRESHOLDS,
    UPSTREAM,
)
from autotune.core.notes import Note
from autotune.core.problem import axes_of
from autotune.core.spans import Span
from autotune.errors import UsageError
from autotune.fit import caveats, faults
from autotune.ops import contests, stock
from autotune.ops.registry import OPS, routes_of, stored_axes, timed_route

MAX_ROUTES, MAX_ENTRIES, MAX_MACHINES = 32, 64, 256
ENOUGH_SHAPES = 50  # a machine that timed fewer only adds to the others


@dataclass(frozen=True)
class FitTask:
    kind: str
    op: str
    dtype: str
    routes: tuple[str, ...]
    limits: Mapping[str, Box]
    baseline: str
    baseline_is_stock: bool  # False where the best single route stands in
    otherwise: str
    training: tuple[Shape, ...]
    held_out: tuple[Shape, ...]  # timed only for scoring
    imported: frozenset[str]  # machines
    axes: tuple[Axis, ...] = (N, BATCH)  # n, batch, and the others on which the shapes differ
    # The same task in the other dtypes, timed on one of the same machines.
    other_dtypes: tuple[FitTask, ...] = ()
    eligibility: Eligibility = field(default_factory=Eligibility)
    # By route. No rule may reach into one.
    failure_regions: Mapping[str, Sequence[Box]] = field(default_factory=dict)
    max_rules: int | None = None  # for any one state

    @cached_property
    def columns(self) -> tuple[Axis, ...]:
        """The axes of the classifier's rows. Stored classifiers have the common ones first, for every op."""
        common = every_axis(COMMON_AXES)
        return (
            *common,
            *(axis for axis in axes_of(shape.problem for shape in self.shapes) if axis not in common),
        )

    @property
    def has_variants(self) -> bool:
        return len(self.axes) > 2

    @property
    def uses_surrogate(self) -> bool:
        """Whether the fit estimates between the timed shapes: for many axes, or many dtypes."""
        return self.has_variants or len(self.other_dtypes) > 1

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.training + self.held_out


def _tried(shape: Shape, routes: Sequence[str]) -> bool:
    """A shape on which every route failed counts too: the table must abstain there."""
    return any(route in shape.unusable for route in routes) or any(
        cell.route in routes for cell in shape.cells
    )


def best_single_route(shapes: Sequence[Shape], routes: Sequence[str]) -> str:
    """Of the routes that were timed most often, the one that loses least."""
    regrets = defaultdict(list)
    for shape in shapes:
        for state in shape.times:
            times = shape.among(state, routes)
            for route, time in times.items():
                regrets[route].append(time / min(times.values()))
    most = max(map(len, regrets.values()))
    common = [route for route in sorted(regrets) if len(regrets[route]) >= 0.9 * most]
    return min(common, key=lambda route: geometric_mean(regrets[route]))


def _timed_box(shapes: Sequence[Shape], route: str) -> Box:
    """Where a file timed a route. A side is open if the route goes as far as the file does."""
    problems = [shape.problem for shape in shapes]
    timed = [shape.problem for shape in shapes if any(cell.route == route for cell in shape.cells)]
    spans: dict[Axis, Span] = {}
    for size in (axis for axis in axes_of(problems) if isinstance(axis, Size)):
        own, every = (list(map(size.code, each)) for each in (timed, problems))
        spans[size] = Span(
            min(own) if min(own) > min(every) else size.whole.low, max(own) if max(own) < max(every) else None
        )
    return Box.of(spans)


def _limits(
    op: str, dtype: str, route: str, timed_on: Mapping[str, Sequence[Shape]], imported: frozenset[str]
) -> Box:
    """Of a plug-in, as of a file's route, only the timings can say how far it goes."""
    spec = timed_route(op, route)
    limits = spec.limits_for(dtype)
    for machine, shapes in timed_on.items():
        if not spec.is_own or machine in imported:
            limits &= _timed_box(shapes, route)
    return limits


def _has_shapes_for(op: str, route: str, shapes: Sequence[Shape]) -> bool:
    """A narrow sweep may have none, and then says nothing of the route by not timing it."""
    spec = timed_route(op, route)
    return any(spec.is_worth_timing(shape.problem) for shape in shapes)


def _varied_axes(shapes: Sequence[Shape]) -> tuple[Axis, ...]:
    values = {pair for shape in shapes for pair in shape.problem.others}
    return every_axis(axis for axis, count in Counter(axis for axis, _ in values).items() if count > 1)


def _comparable(shapes: list[Shape], notes: list[Note | str]) -> list[Shape]:
    """A timing that does not give its value on an axis cannot stand beside those that do."""
    op, dtype = shapes[0].problem.op_and_dtype
    for axis in stored_axes(op):
        stated = [shape for shape in shapes if shape.problem.get(axis) is not None]
        if 0 < len(stated) < len(shapes):
            notes.append(
                Note(op, dtype, f"left out {len(shapes) - len(stated)} shapes that do not give {axis.name}.")
            )
            shapes = stated
    return shapes


def _with_other_dtypes(tasks: Sequence[FitTask]) -> list[FitTask]:

    def machines_of(task: FitTask) -> set[str]:
        counts = Counter(shape.machine for shape in task.training)
        return {
            machine for machine, count in counts.items() if count >= min(ENOUGH_SHAPES, max(counts.values()))
        }

    described = [(c, (c.kind, c.op, c.routes, c.axes), machines_of(c)) for c in tasks]
    return [
        replace(
            own,
            other_dtypes=tuple(
                c for c, alike, on in described if c is not own and alike == key and on & machines
            ),
        )
        for own, key, machines in described
    ]


def _for_a_patch(op: str, routes: Sequence[str], baseline: str, options: FitOptions) -> tuple[str, ...]:
    """Stock and the routes that PyTorch has. Beside `pytorch`, --routes may name more that it has."""
    if op in OPS and OPS[op].patch_through:
        return ()
    vouched_for = options.routes if IN_PYTORCH in options.routes else ()
    specs = (timed_route(op, route) for route in routes if route != baseline)
    others = [s.name for s in specs if s.name in vouched_for or (s.in_pytorch and not s.needs_preference)]
    return tuple(sorted((*others, baseline))) if others else ()


def _tasks_for(
    shapes: list[Shape], machines: Sequence[Machine], options: FitOptions, notes: list[Note | str]
) -> list[FitTask]:
    op, dtype = shapes[0].problem.op, shapes[0].problem.dtype
    imported = frozenset(machine.id for machine in machines if machine.origin == IMPORTED)
    note = partial(Note, op, dtype)
    training = [shape for shape in shapes if shape.use == FIT]
    if not training:
        return []
    # A shape that any machine trained on is not unseen.
    trained_on = {shape.problem for shape in training}
    held_out = [shape for shape in shapes if shape.problem not in trained_on]
    by_machine = defaultdict(list)
    for shape in training:
        by_machine[shape.machine].append(shape)
    timed_on: dict[str, dict[str, list[Shape]]] = defaultdict(dict)  # by route and machine
    for machine, own in by_machine.items():
        for route in routes_in(own):
            timed_on[route][machine] = own
    left_out = sorted(
        route
        for route, timed_by in timed_on.items()
        if any(_has_shapes_for(op, route, by_machine[other]) for other in by_machine.keys() - timed_by.keys())
    )
    timed = sorted(timed_on.keys() - left_out)
    if left_out:
        notes.append(note(f"left out, since not every machine timed them: {', '.join(left_out)}."))
    chosen = contests.named_by(op, options.routes or timed, timed)
    if IN_PYTORCH in set(options.routes) - set(timed):
        notes += caveats.on_a_patch(op, dtype, set(timed) - set(chosen))
    if not chosen:
        return []
    baseline = options.baseline or STOCK
    baseline_is_stock = baseline in timed
    if not baseline_is_stock:
        baseline = best_single_route(training, chosen)
        notes.append(
            note(
                f"no route is marked as stock PyTorch, so the best single route, {baseline}, stands in "
                "as the baseline. Name one with --baseline."
            )
        )
    files = [own for machine, own in by_machine.items() if machine in imported]
    if any(timed_route(op, route).feels_state for route in chosen):
        notes += map(note, caveats.on_states(by_machine, imported))
    rivals = contests.for_tables(op, chosen)
    if len(files) == len(by_machine):
        rivals[DISPATCH] = tuple(chosen)
    else:
        rivals[DISPATCH] = tuple(sorted({*rivals[DISPATCH], baseline}))
    if baseline_is_stock and (for_a_patch := _for_a_patch(op, rivals[DISPATCH], baseline, options)):
        rivals[PATCH] = for_a_patch
    if op in OPS and (rule := OPS[op].upstream_rule) and set(rule.routes) <= set(chosen):
        rivals[UPSTREAM] = rule.routes
    tasks = []
    for kind, routes in rivals.items():
        if kind == THRESHOLDS and len(routes) < 2:
            if op not in OPS or MAGMA in routes_of(op, CUDA):
                text = "thresholds.json has no rules: it needs timings of cusolver and magma."
                notes.append(note(text, THRESHOLDS))
            continue
        if kind == THRESHOLDS:
            otherwise = CUSOLVER
        else:
            otherwise = baseline if baseline in routes else best_single_route(training, routes)
        limits = {route: _limits(op, dtype, route, timed_on[route], imported) for route in routes}
        for_programs = is_for_programs(kind, options.routes)
        allowed = Eligibility(machine for machine in machines if for_programs and machine.id in by_machine)
        usable = [
            tuple(allowed.marked((shape for shape in part if _tried(shape, routes)), routes))
            for part in (training, held_out)
        ]
        notes += (note(text, kind) for text in caveats.on_ineligible_winners(usable[0], routes))
        tasks.append(
            FitTask(
                kind, op, dtype, routes, limits, baseline, baseline_is_stock, otherwise,
                usable[0], usable[1], imported, _varied_axes(usable[0]), eligibility=allowed,
                max_rules=options.max_rules,
            )
        )  # fmt: skip
    return tasks


def newer_kernels(op: str, machines: Sequence[Machine]) -> set[Box]:
    """Where the newest PyTorch has a kernel of its own that one of these machines lacks."""
    builds = (stock.on_machine(machine.fingerprint).build for machine in machines)
    return {box for build in builds for box in OPS[op].stock.newer_kernels(build)} if op in OPS else set()


def _kept_out(task: FitTask, failures: Mapping[str, Sequence[Box]], machines: Sequence[Machine]) -> FitTask:
    """Of where a route fails. A patch must also leave alone a newer kernel, which these timings lack."""
    if task.kind != PATCH or task.op not in OPS:
        return replace(task, failure_regions=failures)
    newer = newer_kernels(task.op, machines)
    others = {route: [*failures.get(route, ()), *newer] for route in task.routes if route != task.baseline}
    return replace(task, failure_regions={**failures, **{r: boxes for r, boxes in others.items() if boxes}})


def tasks_in(run: Measurements, options: FitOptions) -> tuple[list[FitTask], list[Note | str]]:
    """Every task, and what a user should know about how the timings were taken."""
    swept = run.swept_cells()
    shapes, memory_notes = faults.within_memory(shapes_of(run.cells), swept)
    options.check_against(shapes)
    if len(options.routes or routes_in(shapes)) > MAX_ROUTES:
        raise UsageError(
            f"There are more than {MAX_ROUTES} routes, which is the limit.", "Choose with --routes."
        )
    groups = defaultdict(list)
    for shape in shapes:
        if options.selects(shape.problem):
            groups[shape.problem.op, shape.problem.dtype].append(shape)
    if len(groups) > MAX_ENTRIES or len(run.machines) > MAX_MACHINES:
        raise UsageError(
            f"A fit takes at most {MAX_ENTRIES} pairs of op and dtype, from {MAX_MACHINES} machines.",
            "Choose with --ops and --dtypes, or give fewer sources.",
        )
    names = run.machine_names()
    notes: list[Note | str] = [
        *caveats.on_disturbances(shapes, names),
        *caveats.on_noise(shapes, names),
        *memory_notes,
    ]
    failure_regions = faults.failure_regions(swept)
    tasks = [
        _kept_out(task, failure_regions.get((task.op, task.dtype), {}), run.machines)
        for group in groups.values()
        for task in _tasks_for(_comparable(group, notes), run.machines, options, notes)
    ]
    return _with_other_dtypes(tasks), notes
