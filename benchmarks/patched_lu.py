"""Time PyTorch with a table's header patched in (patched_lu.cpp) against stock, on new random shapes.

python benchmarks/patched_lu.py TABLE --out DIR [--gpu N] [--shapes 100]
"""

from __future__ import annotations

import argparse
import functools
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

from autotune import Table, load_table
from autotune.analysis.timings import CLEAR, geometric_mean, shapes_of
from autotune.core.fingerprint import machine_id
from autotune.core.measurements import PINNED, SCORE, Machine, Measurements
from autotune.core.names import ANY, STOCK
from autotune.core.problem import Problem
from autotune.export import cpp
from autotune.ops import registry
from autotune.plan.grid import Grid
from autotune.plan.job import Job
from autotune.plan.plan import Plan
from autotune.storage import measurements_file

SOURCE = Path(__file__).with_suffix(".cpp")
PATCHED = "patched"


def ops_for(table: Table) -> tuple[str, ...]:
    """The inverse calls the other two."""
    has_solve = any(op == "lu_solve" for op, _ in table.entries)
    return ("lu_factor", "lu_solve", "inv") if has_solve else ("lu_factor",)


def build(table: Table, gpu: int) -> Callable[[bool], None]:
    """Compile and load the extension. Returns its switch."""
    import torch
    from torch.utils import cpp_extension

    libraries = Path(torch.__file__).parent / "lib"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "autotune_lu.h").write_text(cpp.render(table))
        cpp_extension.load(
            "autotune_patch",
            [str(SOURCE)],
            extra_cflags=["-O2", f"-DWITH_LU_SOLVE={int('lu_solve' in ops_for(table))}"],
            extra_include_paths=[folder],
            extra_ldflags=["-ltorch_cuda_linalg", f"-Wl,-rpath,{libraries}"],
            build_directory=folder,
            is_python_module=False,
        )
    capability = torch.cuda.get_device_capability(gpu)
    return lambda patched: torch.ops.autotune_patch.set_patched(patched, *capability)


def time_new_shapes(table: Table, gpu: int, count: int, path: Path) -> None:
    from autotune.gpu import fingerprint
    from autotune.measure.bench import Arguments, Bench

    set_patched = build(table, gpu)

    class Both(Bench):
        """The sweep's check and timer, on the same public call with the patch off and on."""

        def select(self, op: str, arguments: Arguments, name: str) -> Callable[[], Any]:
            set_patched(name == PATCHED)
            return functools.partial(self.load(op, STOCK).call, *arguments)

    plan = Plan(gpu=gpu, ops=ops_for(table), dtypes=tuple(dict.fromkeys(dtype for _, dtype in table.entries)))
    bench, grid = Both(plan, lambda route: None), Grid(plan)
    described = fingerprint.of_gpu(None)
    machine = Machine(machine_id(described), described, command="python benchmarks/patched_lu.py")
    measurements_file.create(path, Measurements((machine,), plan=asdict(plan)))
    for problems in islice(
        zip(*(grid.draws(*kind, PATCHED) for kind in plan.ops_and_dtypes), strict=False), count
    ):
        for problem in problems:
            cells = bench.measure(
                Job(problem, (STOCK, PATCHED), PINNED, use=SCORE, also_slow=(STOCK, PATCHED))
            )
            measurements_file.append(path, (replace(cell, machine=machine.id) for cell in cells))


def names_a_route(table: Table, problem: Problem) -> bool:
    calls = [problem]
    if problem.op == "inv":
        calls = [
            replace(problem, op="lu_factor"),
            registry.OPS["lu_solve"].problem(problem.dtype, *problem.shape),
        ]
    entries = ((table.entries.get(call.op_and_dtype), call) for call in calls)
    return any(entry and entry.choose(call, ANY) != STOCK for entry, call in entries)


def print_figures(table: Table, timed: Measurements) -> None:
    shapes = shapes_of(timed.cells)
    gains: dict[tuple[str, str, str], dict[bool, list[float]]] = defaultdict(lambda: {True: [], False: []})
    for shape in shapes:
        for state, times in shape.times.items():
            for dtype in (shape.problem.dtype, "all") if len(times) == 2 else ():
                gains[shape.problem.op, state, dtype][names_a_route(table, shape.problem)].append(
                    times[STOCK] / times[PATCHED]
                )
    print(
        f"{len(shapes)} shapes, {sum(bool(shape.unusable) for shape in shapes)} with a wrong answer or an "
        "error"
    )
    for key, split in sorted(gains.items()):
        every = split[True] + split[False]
        print(*key, f"gain {geometric_mean(every):.3f} on {len(every)} shapes", end="")
        for label, own in (("rerouted", split[True]), ("left to stock", split[False])):
            if own:
                losses = sum(gain * CLEAR < 1 for gain in own)
                print(
                    f"; {len(own)} {label}: {geometric_mean(own):.3f}, from {min(own):.2f} to "
                    f"{max(own):.2f}, {losses} lose over 3%",
                    end="",
                )
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a patch.json for lu_factor, and perhaps lu_solve")
    parser.add_argument("--out", type=Path, required=True, help="a new folder, or timings that exist")
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=100, help="for each op and dtype")
    arguments = parser.parse_args()
    table = load_table(arguments.table)
    path = arguments.out if arguments.out.is_file() else arguments.out / measurements_file.NAME
    if not path.exists():
        time_new_shapes(table, arguments.gpu, arguments.shapes, path)
    print_figures(table, measurements_file.read(path))


if __name__ == "__main__":
    main()
