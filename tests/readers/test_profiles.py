"""Workloads from what `torch.profiler` writes."""

import gzip
from pathlib import Path

import pytest
import torch
from torch import linalg

from autotune import load_table, readers
from autotune.errors import FileError
from autotune.ops.registry import OPS
from autotune.readers import workloads
from tests.commands import autotune

POSTED = Path(__file__).parents[1] / "samples" / "posted"


def calls_in(path):
    return {str(item.problem): item.calls for item in workloads.read(path, "cuda")[0]}


def profile(program, *, record_shapes=True):
    with torch.profiler.profile(record_shapes=record_shapes) as found:
        program()
    return found


def program():
    square, sides = torch.eye(6).repeat(3, 10, 1, 1), torch.ones(10, 6, 2)
    tall = torch.rand(4, 24, 6, dtype=torch.complex128)
    linalg.inv(square), torch.inverse(square), linalg.inv_ex(square), square @ square
    linalg.solve(square, square[..., 0]), linalg.cholesky(square), linalg.cholesky(square, upper=True)
    torch.cholesky_solve(sides, square), linalg.svdvals(tall), linalg.pinv(tall)


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_a_trace_of_the_installed_torch_gives_each_call_once(tmp_path, name):
    def with_calls_for_stock():
        program()
        linalg.solve(torch.eye(5), torch.ones(2, 5), left=False)
        linalg.inv(torch.eye(7), out=torch.empty(7, 7)), linalg.det(torch.ones(0, 3, 3))

    profile(with_calls_for_stock).export_chrome_trace(str(tmp_path / "trace.json"))
    (tmp_path / "trace.json.gz").write_bytes(gzip.compress((tmp_path / "trace.json").read_bytes()))
    assert calls_in(tmp_path / name) == {
        "inv float32, n 6, batch 30": 3,
        "solve float32, n 6, batch 30, nrhs 1": 1,
        "solve float32, n 5, batch 1, nrhs 2": 1,
        "cholesky float32, n 6, batch 30, lower": 1,
        "cholesky float32, n 6, batch 30, upper": 1,
        "cholesky_solve float32, n 6, batch 30, nrhs 2, lower": 1,
        "svd complex128, n 6, batch 4, m 24, values, reduced": 1,
        "svd complex128, n 6, batch 4, m 24, vectors, reduced": 1,
    }


def test_its_table_of_averages_gives_the_same_calls_without_dtypes_and_options(tmp_path):
    (tmp_path / "table.txt").write_text(
        profile(program).key_averages(group_by_input_shape=True).table(row_limit=-1)
    )
    assert calls_in(tmp_path / "table.txt") == {
        "inv float32, n 6, batch 30": 3,
        "solve float32, n 6, batch 30, nrhs 1": 1,
        "cholesky float32, n 6, batch 30, lower": 2,
        "cholesky_solve float32, n 6, batch 30, nrhs 2, lower": 1,
        "svd float32, n 6, batch 4, m 24, vectors, full": 2,
    }
    assert "float32 is assumed" in " ".join(workloads.read(tmp_path / "table.txt", "cuda")[1])


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_an_ops_options_and_forms_follow_its_inputs_as_in_its_operator(op):
    arguments = [
        each.name for each in getattr(torch.ops.aten, op.operators[0].name).default._schema.arguments
    ]
    declared = [each.name for each in (*op.options, *op.forms) if each not in op.operators[0].setting]
    assert arguments[len(op.inputs) :][: len(declared)] == declared


def test_a_profile_without_shapes_is_refused(tmp_path):
    found = profile(program, record_shapes=False)
    found.export_chrome_trace(str(tmp_path / "trace.json"))
    (tmp_path / "table.txt").write_text(found.key_averages().table())
    (tmp_path / "grouped.txt").write_text(found.key_averages(group_by_input_shape=True).table())
    for path in (*tmp_path.iterdir(), POSTED / "profiler-rows-no-shapes.md"):
        with pytest.raises(FileError, match="record_shapes"):
            calls_in(path)


@pytest.mark.parametrize(
    ("name", "dtype", "counts"),
    [("profiler-trace.json", "float64", (3, 3, 1)), ("profiler-table-with-shapes.txt", "float32", (8, 8, 2))],
)
def test_a_posted_profile(name, dtype, counts):
    problems = (
        "inv float32, n 6, batch 300",
        "cholesky_solve float32, n 6, batch 300, nrhs 2, lower",
        f"qr {dtype}, n 6, batch 40, m 24, mode reduced",
    )
    assert calls_in(POSTED / name) == dict(zip(problems, counts, strict=True))


def test_a_trace_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "cut.json").write_bytes((POSTED / "profiler-trace.json").read_bytes()[:3000])
    with pytest.raises(FileError, match="Export the trace again"):
        calls_in(tmp_path / "cut.json")


def test_a_replay_takes_the_workloads_ops_or_says_at_once_why_not(small_folder, tmp_path):
    recorded = readers.read(small_folder).cells[-1].problem
    calls = tmp_path / "calls.csv"
    replay = ("sweep", "--replay", small_folder, "--workload", calls, "--out", tmp_path / "run")
    calls.write_text("op,n,batch\nqr,8,4")
    refusal = autotune(*replay, expect=2)
    assert "qr" in refusal.stderr
    assert not (tmp_path / "run").exists()
    calls.write_text(f"op,dtype,n,batch\n{recorded.op},{recorded.dtype},11,13")
    assert "1 of the workload's problems were not recorded" in autotune(*replay).stderr
    assert set(load_table(tmp_path / "run" / "dispatch.json").entries) == {recorded.op_and_dtype}


def test_eig_and_eigvals_are_told_apart_by_their_operators(tmp_path):
    matrices = torch.eye(3).repeat(2, 1, 1)
    found = profile(lambda: (torch.linalg.eig(matrices), [torch.linalg.eigvals(matrices) for _ in range(2)]))
    found.export_chrome_trace(str(tmp_path / "trace.json"))
    (tmp_path / "table.txt").write_text(found.key_averages(group_by_input_shape=True).table())
    for path in tmp_path.iterdir():
        assert calls_in(path) == {
            "eig float32, n 3, batch 2, vectors": 1,
            "eig float32, n 3, batch 2, values": 2,
        }
