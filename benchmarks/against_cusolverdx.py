"""Time cuSolverDx beside the default tables on small float32 matrices, or print an earlier run's figures.

python benchmarks/against_cusolverdx.py OUT.json BUILDS

BUILDS is a folder for the compiled kernels. Making them takes a minute, and needs nvidia-libmathdx-cu13.
Both sides are replayed from CUDA graphs, so the times leave out the host.
"""

from __future__ import annotations

import argparse
import ctypes
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver, nvjitlink, nvrtc
from torch import Tensor, linalg

import autotune
from autotune.gpu.driver import checked, current_stream
from autotune.measure.timer import Timer
from autotune.storage import files

SIZES, LARGEST_FOR_A_THREAD, THREADS = (3, 6, 12, 24, 48), 6, 128
BATCHES, CALLS_IN_A_GRAPH, COMPARED = (128, 2048, 32768), 10, 128
OURS = "ours"


@dataclass(frozen=True)
class Case:
    function: str
    arguments: str  # by their names in the .cu file
    kept: str  # those of them that are results
    call: Callable[[Tensor, Tensor], Tensor]  # it takes matrices and right-hand sides
    from_outputs: Callable[[Tensor, Tensor], Tensor] = lambda factors, second: second
    options: dict[str, str] = field(default_factory=dict)
    is_hermitian: bool = False


_solving = partial(Case, "gesv_partial_pivot", "a pivots second info", "second")
_PLAIN, _LOWER = {"transpose_mode": "non_transposed"}, {"fill_mode": "lower"}
CASES = {
    "inv": _solving(lambda a, b: linalg.inv_ex(a)[0], options=_PLAIN),
    "solve": _solving(lambda a, b: linalg.solve_ex(a, b)[0], options=_PLAIN),
    "lu_factor": Case(
        "getrf_partial_pivot",
        "a pivots info",
        "a pivots",
        lambda a, b: linalg.lu_factor_ex(a)[0],
        lambda a, _: a,
    ),
    "cholesky": Case(
        "potrf", "a info", "a", lambda a, b: linalg.cholesky_ex(a)[0], lambda a, _: a.tril(), _LOWER, True
    ),
    "qr, R alone": Case("geqrf", "a second", "a", lambda a, b: linalg.qr(a, "r")[1], lambda a, _: a.triu()),
    "eigh": Case(
        "heev",
        "a second workspace info",
        "a second",
        lambda a, b: linalg.eigh(a)[0],
        options=_LOWER | {"job": "overwrite_vectors"},
        is_hermitian=True,
    ),
    "svdvals": Case(
        "gesvd",
        "a second workspace info",
        "second",
        lambda a, b: linalg.svdvals(a),
        options={"job": "no_vectors"},
    ),
}


def _executions(n: int) -> tuple[str, ...]:
    return ("Block", "Thread") if n <= LARGEST_FOR_A_THREAD else ("Block",)


def _path(folder: Path, name: str, n: int, execution: str) -> Path:
    return folder / f"{name.split(',')[0]}-{n}-{execution}.cubin"


def _linked(source: str, function: bytes, library: bytes, capability: int) -> bytes:
    """With link-time optimisation, which inlines NVIDIA's function."""
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"batched.cu", 0, [], []))
    checked(nvrtc.nvrtcCompileProgram(program, 3, [b"-dlto", b"-rdc=true", b"-arch=sm_%d" % capability]))
    kernel = b" " * checked(nvrtc.nvrtcGetLTOIRSize(program))
    checked(nvrtc.nvrtcGetLTOIR(program, kernel))
    linker = nvjitlink.create(2, ["-lto", f"-arch=sm_{capability}"])
    for part in (kernel, function, library):
        nvjitlink.add_data(linker, nvjitlink.InputType.ANY, part, len(part), "part")
    nvjitlink.complete(linker)
    image = bytearray(nvjitlink.get_linked_cubin_size(linker))
    nvjitlink.get_linked_cubin(linker, image)
    return bytes(image)


def _build(name: str, n: int, execution: str, capability: int, path: Path) -> None:
    """With NVIDIA's suggested shape of a block, which is kept in a file beside the kernel."""
    from nvmath import device

    case, by_thread, columns = CASES[name], execution == "Thread", n if name == "inv" else 1
    card, arguments = device.ComputeCapability(*divmod(capability, 10)), case.arguments.split()
    describe = partial(
        device.Solver,
        case.function,
        (n, n, columns),
        np.float32,
        execution,
        sm=card,
        arrangement=["row_major"],
    )
    matrices = (
        THREADS if by_thread else describe(batches_per_block="suggested", **case.options).batches_per_block
    )
    block = {} if by_thread else {"batches_per_block": matrices, "block_dim": "suggested"}
    solver = describe(**case.options, **block)
    code, symbol = device.compile_solver_execute(solver, ("lto", card), "compiled_leading_dim")
    definitions = {
        "FUNCTION": symbol,
        "PARAMETERS": ", ".join("int*" if each in ("pivots", "info") else "float*" for each in arguments),
        "ARGUMENTS": ", ".join(arguments),
        "N": n,
        "SECOND_ELEMENTS": n * columns,
        "WORKSPACE": max(1, solver.workspace_size if "workspace" in arguments else 0),
        "MATRICES": matrices,
        "THREADS": THREADS if by_thread else solver.block_size,
        "BY_THREAD": int(by_thread),
        "READS_RHS": int(name == "solve"),
        "KEEPS_FACTORS": int("a" in case.kept.split()),
        "KEEPS_SECOND": int("second" in case.kept),
        "KEEPS_PIVOTS": int("pivots" in case.kept),
    }
    text = "".join(f"#define {word} {value}\n" for word, value in definitions.items())
    source = text + Path(__file__).with_suffix(".cu").read_text()
    image = _linked(source, bytes(code.data), device.get_solver_universal_fatbin(), capability)
    files.replace(path.with_suffix(".json"), json.dumps([matrices, definitions["THREADS"]]).encode())
    files.replace(path, image)


def build_all(folder: Path, capability: int) -> None:
    for name, n in product(CASES, SIZES):
        for execution in _executions(n):
            if not (path := _path(folder, name, n, execution)).exists():
                _build(name, n, execution, capability, path)


def _inputs(case: Case, n: int, batch: int) -> tuple[Tensor, Tensor]:
    """Well conditioned. Unless they are Hermitian, each column's pivot lies in another row."""
    matrices = torch.randn(batch, n, n, device="cuda") / n**0.5 + 6 * torch.eye(n, device="cuda")
    matrices = matrices + matrices.mT if case.is_hermitian else matrices.roll(1, 1)
    return matrices.contiguous(), torch.randn(batch, n, 1, device="cuda")


def _loaded(path: Path, name: str, n: int) -> tuple[int, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]]:
    """The matrices that a block takes, and a call for any multiple of that."""
    in_a_block, threads = json.loads(path.with_suffix(".json").read_text())
    module = checked(driver.cuModuleLoadData(path.read_bytes()))
    kernel = checked(driver.cuModuleGetFunction(module, b"batched"))

    def call(matrices: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor]:
        batch = len(matrices)
        outputs = torch.empty_like(matrices), torch.empty_like(matrices if name == "inv" else rhs)
        whole_numbers = [matrices.new_empty(batch * each, dtype=torch.int32) for each in (n, 1)]
        pointers = tuple(each.data_ptr() for each in (matrices, rhs, *outputs, *whole_numbers))
        geometry, arguments = (
            (batch // in_a_block, 1, 1, threads, 1, 1, 0),
            (pointers, (ctypes.c_void_p,) * 6),
        )
        checked(driver.cuLaunchKernel(kernel, *geometry, current_stream(0), arguments, 0))
        return outputs

    return in_a_block, call


def _graph_of(call: Callable[[], object]) -> Callable[[], object]:
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(CALLS_IN_A_GRAPH):
            call()
    return graph.replay


def _time_one(name: str, n: int, batch: int, folder: Path) -> dict[str, float]:
    case = CASES[name]
    theirs = {each: _loaded(_path(folder, name, n, each), name, n) for each in _executions(n)}
    multiple = int(np.lcm.reduce([in_a_block for in_a_block, _ in theirs.values()]))
    given = _inputs(case, n, batch + -batch % multiple)
    graphs = {OURS: _graph_of(partial(case.call, *given))}
    expected = case.call(*(each[-COMPARED:].cpu() for each in given)).abs().flatten(1)
    for execution, (_, call) in theirs.items():
        got = case.from_outputs(*call(*given))[-COMPARED:].cpu().abs().flatten(1)
        torch.testing.assert_close(got, expected, atol=1e-3, rtol=1e-3)
        graphs[execution] = _graph_of(partial(call, *given))
    medians = Timer(torch.cuda.synchronize).medians(list(graphs), graphs.__getitem__)
    return {side: each / CALLS_IN_A_GRAPH for side, each in medians.items()}


def time_all(folder: Path) -> Iterator[dict[str, Any]]:
    for name, n, batch in product(CASES, SIZES, BATCHES):
        try:
            yield {"name": name, "n": n, "batch": batch, "us": _time_one(name, n, batch, folder)}
        except (AssertionError, RuntimeError) as error:
            yield {"name": name, "n": n, "batch": batch, "error": repr(error)}


def print_figures(document: dict[str, Any]) -> None:
    print(f"{document['fingerprint']['gpu']}: the time of cuSolverDx's faster execution over ours")
    for name, rows in groupby(document["rows"], lambda row: row["name"]):
        gains = []
        for row in rows:
            if times := dict(row.get("us", {})):
                ours = times.pop(OURS)
                gains.append(min(times.values()) / ours)
            said = f"{gains[-1]:.2f}, and ours takes {ours:.1f} µs" if times else row["error"]
            print(f"  {name} of {row['batch']} × {row['n']} × {row['n']}: {said}")
        if gains:
            print(f"{name}: {geometric_mean(gains):.2f} over {len(gains)} shapes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new file, or the output of an earlier run")
    parser.add_argument("builds", type=Path)
    asked = parser.parse_args()
    if not asked.out.exists():
        from autotune.gpu import fingerprint

        major, minor = torch.cuda.get_device_capability()
        build_all(asked.builds, 10 * major + minor)
        with autotune.enable(signs="any"):
            found = {"fingerprint": fingerprint.of_gpu(None), "rows": list(time_all(asked.builds))}
        files.replace(asked.out, json.dumps(found).encode())
    print_figures(json.loads(files.read_bytes(asked.out)))
