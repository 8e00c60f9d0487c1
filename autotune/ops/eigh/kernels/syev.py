"""The symmetric eigenproblem of large matrices, through a tridiagonal matrix (docs/kernels.md).

The vectors have single precision's accuracy, also for input in double precision.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from autotune.kernels.arguments import ceil_div, round_up
from autotune.kernels.call import Call, View
from autotune.kernels.kernel import WARP, Build
from autotune.kernels.large import larfb
from autotune.kernels.orthogonal import SLIGHT_FOR_EACH_ROW, WIDEST_SPREAD
from autotune.kernels.plan import FLAG, Card, LaunchConfig, Plan, PlanBuilder, Planner
from autotune.ops.eigh import UPLO, has_vectors
from autotune.ops.eigh.kernels import sytd2
from autotune.ops.eigh.kernels.tridiagonal import Job, kernel
from autotune.ops.eigh.stock import may_run_jacobi

_STURM_STEPS, _NORMALISED_TOGETHER = 8, 8
_KERNELS = {
    name: (kernel(name), macros)
    for name, macros in {
        "syev_order": {
            "THREADS": 128,
            "WIDEST_SPREAD": WIDEST_SPREAD,
            "SLIGHT_FOR_EACH_ROW": SLIGHT_FOR_EACH_ROW,
        },
        "stebz": {"THREADS": 128, "STEPS": _STURM_STEPS},
        "stein": {"THREADS": WARP},
        "stein_normalise": {"THREADS": 256, "VECTORS": _NORMALISED_TOGETHER},
        "syev_results": {"THREADS": 128},
    }.items()
}


@dataclass(frozen=True)
class Tuning:
    reduction: sytd2.Tuning = field(default_factory=sytd2.Tuning)
    reflections_at_once: int = larfb.MOST_REFLECTIONS
    # More lanes for each eigenvalue take fewer rounds, and more work. So many threads fill a multiprocessor.
    bisecting_threads: int = 192


def _builds(tuning: Tuning, dtype: str, n: int) -> list[Build]:
    reductions = (tuning.reduction.build(dtype, n, spills=spills) for spills in (False, True))
    return [
        *reductions,
        *larfb.builds(dtype),
        *(own.build(dtype, **macros) for own, macros in _KERNELS.values()),
    ]


class _Solver:
    def __init__(self, builder: PlanBuilder, tuning: Tuning) -> None:
        call = builder.call
        self._builder, self._tuning, self._n, self._batch = builder, tuning, call.problem.n, int(call.batch)
        self._pitch, rows = round_up(self._n, 4), self._batch * self._n
        matrices = call.matrices.transposed(call.problem.get(UPLO) == "U")
        self._fields: dict[str, Any] = {
            "input": matrices.start,
            "in_input": matrices.strides,
            "values": call.pointer_to("eigenvalues"),
            "flag": FLAG,
            "findings": builder.zeros(6 * self._batch),
            "scales": builder.workspace(2 * rows),
            "order": builder.workspace(rows, "int32"),
            "places": builder.workspace(rows, "int32"),
            "bands": builder.workspace(2 * rows, "float64"),
            "roots": builder.workspace(rows, "float64"),
            "batch": self._batch,
            "n": self._n,
            "pitch": self._pitch,
        }

    def _launch(self, name: str, grid: int, shared_bytes: int = 0, **fields: Any) -> None:
        own, macros = _KERNELS[name]
        build = own.build(self._builder.call.problem.dtype, **macros)
        self._builder.launch(
            LaunchConfig(build, grid, macros["THREADS"], shared_bytes), **self._fields, **fields
        )

    def _blocks_for(self, name: str, threads: int) -> int:
        return ceil_div(threads, _KERNELS[name][1]["THREADS"])

    def keep_reflections(self) -> None:
        blocks = ceil_div(self._n, self._tuning.reflections_at_once)
        self._width = round_up(ceil_div(self._n, blocks), 8)
        count = blocks * self._width
        self._fields |= {
            "reflection_count": count,
            "reflections": self._builder.workspace(self._batch * count * self._pitch),
            "taus": self._builder.workspace(self._batch * count),
            "vectors": self._builder.call.pointer_to("eigenvectors"),
        }

    def find_values(self) -> None:
        n, batch = self._n, self._batch
        for job in (Job.FIND_SCALES, Job.FIND_ORDER):
            self._launch("syev_order", self._blocks_for("syev_order", batch * n * WARP), job=job)
        sytd2.launch(self._builder, self._tuning.reduction, **self._fields)
        threads = self._tuning.bisecting_threads * self._builder.card.multiprocessors
        lanes = next((lanes for lanes in (32, 16, 8, 4, 2) if batch * n * lanes <= threads), 1)
        grid = batch * self._blocks_for("stebz", n * lanes)
        self._launch("stebz", grid, 16 * round_up(n, _STURM_STEPS), lanes=lanes)

    def find_vectors(self) -> None:
        builder, n, batch = self._builder, self._n, self._batch
        # Each of these workspaces serves again once its doubles have been used.
        first, second = (builder.workspace(batch * n * self._pitch, "float64") for _ in range(2))
        self._fields |= {
            "reciprocals": first,
            "unit_vectors": first,
            "iterates": second,
            "sorted_vectors": second,
        }
        self._launch("stein", batch * self._blocks_for("stein", n))
        shared_bytes = 32 * _KERNELS["stein_normalise"][1]["THREADS"]
        self._launch("stein_normalise", batch * ceil_div(n, _NORMALISED_TOGETHER), shared_bytes)
        transposed, vectors = (View.column_major(start, self._pitch, n) for start in (first, second))
        gram = View.column_major(self._fields["vectors"], n, n)
        builder.multiply(transposed, transposed.adjoint(), gram, (n, n, n))
        self._launch("syev_results", batch * n, job=Job.CORRECT_GRAM)
        builder.multiply(transposed.adjoint(), gram, vectors, (n, n, n))
        self._transform_back(vectors)

    def _transform_back(self, vectors: View) -> None:
        """ormtr. One product makes VᵀV for every block of reflections."""
        builder, n, width, count = self._builder, self._n, self._width, self._fields["reflection_count"]
        at = partial(View.from_entry, item_bytes=builder.call.item_bytes)
        reflections = View.column_major(self._fields["reflections"], self._pitch, count)
        taus = View.column_major(self._fields["taus"], count, 1)
        grams = View.column_major(builder.workspace(self._batch * count * width), width, count)
        in_blocks = replace(reflections, matrix=width * self._pitch)
        builder.multiply(
            in_blocks.adjoint(), in_blocks, replace(grams, matrix=width * width), (width, width, n),
            batch=self._batch * count // width,
        )  # fmt: skip
        reflector = larfb.Reflector(builder, width, n, longest_sum=n)
        for first in reversed(range(0, min(count, n - 1), width)):
            block = larfb.Block(at(reflections, first, first), at(taus, first, 0), n - first, width)
            target = at(vectors, first, 0)
            products = reflector.products(block, target, n)
            reflector.finish(block, at(grams, 0, first), products, target, n, is_adjoint=False)

    def write_results(self) -> None:
        call = self._builder.call
        leaves = may_run_jacobi(call.stock, call.problem)
        self._launch("syev_results", self._batch * self._n, job=Job.WRITE_RESULTS, leaves_small_values=leaves)


def _plan(tuning: Tuning, call: Call, card: Card) -> Plan:
    card.require_fast_float64()
    builder = PlanBuilder(call, card)
    solver = _Solver(builder, tuning)
    if has_vectors(call.problem):
        solver.keep_reflections()
    solver.find_values()
    if has_vectors(call.problem):
        solver.find_vectors()
    solver.write_results()
    return builder.plan()


def planner(tuning: Tuning) -> Planner:
    return Planner(partial(_plan, tuning), partial(_builds, tuning))


SYEV = planner(Tuning())
