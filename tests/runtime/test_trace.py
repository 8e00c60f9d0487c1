"""`autotune trace`: every call of torch.linalg, its time, and what could be saved."""

import csv
import textwrap
from collections import Counter
from itertools import islice

import pytest
import torch

from autotune.readers import workloads
from autotune.runtime import tally, traced
from autotune.runtime.rerouting import Rerouting
from autotune.runtime.selection import Selection
from tests.commands import autotune
from tests.runtime.tables import forcing, saved

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def trace(tmp_path):
    """Runs a function as `trace` would. Gives its result, and its calls by op and shapes."""

    def run(function):
        (folder := tmp_path / f"trace-{len(list(tmp_path.iterdir()))}").mkdir()
        rerouting = Rerouting(Selection(), tally.Tally(str(folder)), tracing=True, timing=True)
        rerouting.start()
        try:
            result = function()
        finally:
            rerouting.stop()
        calls = traced.longest_first(tally.read(folder), tally.read_seconds(folder))
        assert all(each.seconds > 0 for each in calls)
        alike = (Counter({(each.line.op, each.shapes, each.line.reason): each.calls}) for each in calls)
        return result, sum(alike, Counter())

    return run


@pytest.mark.parametrize("device", DEVICES)
def test_each_call_is_recorded_once_under_its_own_name(device, trace):
    matrices = (torch.eye(3, device=device) * 2).repeat(4, 1, 1).requires_grad_()

    def program():
        for _ in range(2):
            torch.linalg.solve(matrices, matrices[..., 0])
        torch.linalg.eigh(matrices), torch.linalg.svdvals(matrices), torch.linalg.qr(matrices[..., :2])
        torch.linalg.matrix_power(matrices, -2), torch.linalg.multi_dot([matrices[0], matrices[1]])
        torch.linalg.inv(matrices[0].detach(), out=torch.empty(0, device=device))
        torch.linalg.cholesky(matrices).sum().backward()

    assert trace(program)[1] == {
        ("solve", "4×3×3, 4×3", ""): 2,
        ("eigh", "4×3×3", ""): 1,
        ("svd", "4×3×3", ""): 1,
        ("qr", "4×3×2", ""): 1,
        ("inv", "4×3×3", ""): 1,
        ("multi_dot", "3×3, 3×3", ""): 1,
        ("inv", "3×3", "it has out="): 1,
        ("cholesky", "4×3×3", ""): 1,
        ("solve_triangular", "4×3×3, 4×3×3", ""): 2,  # in the backward pass
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_function_of_torch_linalg_is_seen_and_answers_as_before(trace):
    from torch.testing._internal.common_methods_invocations import op_db

    def answers(info):
        found = []
        for sample in islice(info.sample_inputs("cpu", torch.float64, info.supports_autograd), 12):
            answer = info.op(sample.input, *sample.args, **sample.kwargs)
            parts = answer if isinstance(answer, tuple) else (answer,)
            found.append(parts)
            wanted = [part for part in parts if part.requires_grad]
            if wanted and getattr(sample.input, "requires_grad", False):
                total = sum(part.abs().sum() for part in wanted)
                found.append(torch.autograd.grad(total, sample.input, allow_unused=True))
        return found

    infos = [info for info in op_db if info.name.startswith("linalg.")]
    assert len(infos) > 35
    for info in infos:
        got, calls = trace(lambda info=info: answers(info))
        torch.testing.assert_close(got, answers(info), equal_nan=True, msg=info.name)
        assert calls, info.name


@pytest.mark.slow
def test_transforms_and_the_compiler_work_under_a_trace(trace):
    def function(matrix):
        return torch.linalg.solve(matrix, matrix[0]).sum() + torch.linalg.matrix_norm(
            torch.linalg.inv(matrix)
        )

    matrices = torch.rand(5, 3, 3) + 2 * torch.eye(3)
    for wrapped in (torch.func.grad(function), torch.func.jacfwd(function)):
        got, calls = trace(lambda wrapped=wrapped: torch.vmap(wrapped)(matrices))
        torch.testing.assert_close(got, torch.vmap(wrapped)(matrices))
        assert ("inv", "5×3×3", "") in calls
    compiled = torch.compile(function, backend="aot_eager", dynamic=True, fullgraph=True)
    got, calls = trace(lambda: compiled(matrices[0]))
    torch.testing.assert_close(got, function(matrices[0]))
    assert calls["inv", "3×3", ""] == 1


@pytest.mark.gpu
def test_a_graph_can_be_captured_under_a_trace(trace):
    matrices, graph = 2 * torch.eye(3, device="cuda").repeat(4, 1, 1), torch.cuda.CUDAGraph()

    def program():
        torch.linalg.inv_ex(matrices)
        with torch.cuda.graph(graph):
            return torch.linalg.inv_ex(matrices).inverse

    inverse, calls = trace(program)
    graph.replay()
    assert (inverse.sum(), calls) == (6, {("inv", "4×3×3", ""): 2})


@pytest.mark.slow
@pytest.mark.whole_cpu
@pytest.mark.parametrize("device", DEVICES)
def test_it_ends_with_a_table_and_its_file_is_a_workload(device, tmp_path):
    program = f"""
        import torch
        matrices = torch.eye(4, device="{device}").repeat(6, 1, 1)
        for _ in range(30):
            torch.linalg.solve(matrices, matrices[..., :2]), torch.linalg.ldl_factor_ex(matrices)
            torch.linalg.norm(matrices[..., :3]), torch.linalg.inv_ex(matrices)
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    table = ["--table", saved(forcing("inv", "lapack_solve"), tmp_path / "run")] * (device == "cpu")
    done = autotune("trace", *table, "--out", tmp_path / "calls.csv", tmp_path / "program.py")
    print(done.stderr)
    lines = {words[0]: " ".join(words) for words in map(str.split, done.stderr.splitlines())}
    assert lines["op"] == "op line shapes calls seconds share of the run expected saving"
    assert "program.py:5 float32 6×4×4, 6×4×2 30 " in lines["solve"]
    assert all(lines[op].endswith("% none: this op is not tuned") for op in ("ldl_factor", "norm"))
    assert lines["inv"].endswith(("%)", "too little to tell"))
    assert "is expected to save" in lines["torch.linalg"]
    rows = {row["op"]: row for row in csv.DictReader((tmp_path / "calls.csv").read_text().splitlines())}
    assert (rows["norm"]["m"], rows["norm"]["n"], rows["solve"]["nrhs"]) == ("4", "3", "2")
    assert all(float(row["seconds"]) > 0 for row in rows.values())
    items, (note,) = workloads.read(tmp_path / "calls.csv", device)
    assert [(item.problem.op, item.calls) for item in items] == [("inv", 30), ("solve", 30)]
    assert note.endswith("does not tune are left out: ldl_factor, norm.")
