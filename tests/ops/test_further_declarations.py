"""An operator without `out=`, complex results of real input, two operators, and the manual's kernel."""

import csv
import json
import subprocess
import sys
import textwrap

import pytest
import torch

from autotune.core.names import DTYPES
from autotune.ops import registry
from autotune.ops.running import planned, routes
from tests.commands import in_new_process
from tests.kernels.conftest import compiled  # noqa: F401
from tests.kernels.emulated_device import Emulator
from tests.ops import exponential

PROGRAM = """
    import torch
    torch.manual_seed(0)
    def calls(matrices):
        leaf = matrices.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(torch.linalg.matrix_exp(leaf).sum(), leaf)
        return gradient, torch.linalg.eigvals(matrices), *torch.linalg.eig(matrices)
    inputs = [torch.randn(batch, 3, 3, dtype=torch.float64) for batch in (4, 4, 20)]
"""


@pytest.mark.slow
@pytest.mark.parametrize("op", ["matrix_exp", "eig"])
def test_a_program_gets_stocks_answers_from_the_route_and_from_stock(op):
    """The route takes batches up to 8. No sweep has checked it, so it is first compared with stock."""
    code = f"""
        import json, warnings, autotune
        from tests.runtime.counting import start_counting
        from tests.runtime.tables import portable
        from autotune.core.spans import Span
        warnings.simplefilter("error")
        expected, outcomes = [calls(each) for each in inputs], start_counting()
        with autotune.enable(portable({op!r}, {{"lapack_loop": Span(1, 8)}}), learn=False, signs="any"):
            torch.testing.assert_close([calls(each) for each in inputs], expected)
        print(json.dumps(outcomes()))
    """
    command = [sys.executable, "-c", textwrap.dedent(PROGRAM) + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"lapack_loop": 4, "past the limits of lapack_loop": 2}


@pytest.mark.slow
def test_a_trace_names_the_op_and_the_option_of_each_operator(tmp_path):
    (tmp_path / "program.py").write_text(textwrap.dedent(PROGRAM) + "calls(inputs[0])\n")
    done = in_new_process("trace", "--out", tmp_path / "calls.csv", tmp_path / "program.py")
    assert done.returncode == 0, done.stderr
    rows = csv.DictReader((tmp_path / "calls.csv").read_text().splitlines())
    assert sorted((row["op"], row["n"], row["eigenvectors"]) for row in rows) == [
        ("eig", "3", "false"),
        ("eig", "3", "true"),
        ("matrix_exp", "3", ""),
        ("matrix_exp", "6", ""),
    ]


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_a_sweep_checks_and_times_them(tmp_path):
    narrowed = "--dtypes", "float64", "--sizes", "4", "--batches", "2,4", "--budget", "40s"
    done = in_new_process("sweep", "--cpu", "--ops", "matrix_exp,eig", *narrowed, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    header, *cells = map(json.loads, (tmp_path / "measurements.jsonl").read_text().splitlines())
    assert header["machines"][0]["unavailable"] == {}
    timed = {
        (cell["op"], cell.get("eigenvectors"))
        for cell in cells
        if cell["route"] == "lapack_loop" and cell["samples_us"]
    }
    assert timed == {("matrix_exp", None), ("eig", False), ("eig", True)}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", DTYPES[1:3])
def test_the_kernel_of_the_manual(device, dtype, compiled, monkeypatch):  # noqa: F811
    monkeypatch.setitem(registry.OPS, "exponential", exponential.EXPONENTIAL)
    spec = exponential.EXPONENTIAL.routes[1]
    on_gpu = device == "cuda"
    call = (
        routes.load(spec).call
        if on_gpu
        else Emulator(compiled).route(spec.op, spec.name, planned.planner_of(spec))
    )
    matrices = torch.randn(600, 1, 1, dtype=getattr(torch, dtype), device=device)[::2].conj()
    torch.testing.assert_close(call(matrices), torch.linalg.matrix_exp(matrices))
