"""An op that is declared here alone goes through every command."""

import csv
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from autotune.ops import registry
from tests import schema
from tests.commands import autotune, in_new_process
from tests.export.compiling import run_program

pytestmark = [pytest.mark.slow, pytest.mark.whole_cpu]

ROOT = Path(__file__).parents[2]
OP = "orthonormalise"
# n, batch, m and the mode. Its route wins on the first alone.
CALLS = [(8, 16, 64, "complete"), (8, 16, 64, "reduced"), (8, 16, 8, "complete"), (24, 16, 4, "complete")]


@pytest.fixture(scope="module", autouse=True)
def declared_in_new_processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(registry.MORE_FAMILIES, "tests.ops.orthonormalise")
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


def succeeding(*words):
    done = in_new_process(*words)
    assert done.returncode == 0, done.stderr
    return done


def printed_by(code):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


@pytest.fixture(scope="module")
def run(tmp_path_factory, declared_in_new_processes):
    folder = tmp_path_factory.mktemp("new-op")
    narrowed = "--dtypes", "float64", "--sizes", "8,24", "--batches", "4,16", "--budget", "60s"
    succeeding("sweep", "--cpu", "--ops", OP, *narrowed, "--out", folder)
    return folder


def test_it_is_swept_on_all_its_axes(run):
    header, *cells = map(json.loads, (run / "measurements.jsonl").read_text().splitlines())
    assert header["machines"][0]["unavailable"] == {}
    assert {cell["status"] for cell in cells} <= {"ok", "dropped"}
    assert {cell["route"] for cell in cells} == {"stock", "lapack_loop", "reflections"}
    forms = {(cell["mode"], (cell["m"] > cell["n"]) - (cell["m"] < cell["n"])) for cell in cells}
    assert forms == {(mode, form) for mode in ("reduced", "complete") for form in (-1, 0, 1)}


def test_the_table_splits_on_the_rows_and_the_option(run):
    schema.check((run / "dispatch.json").read_text())
    chosen = printed_by(f"""
        import json, autotune
        table = autotune.load_table({str(run)!r})
        calls = [*{CALLS}, (8, 16, 64, "r"), (8, 16, 10**6, "complete")]
        print(json.dumps([table.choose({OP!r}, "float64", n, b, m=m, mode=mode) for n, b, m, mode in calls]))
    """)
    assert chosen == ["reflections", *["stock"] * 5]


def test_a_fit_of_the_stored_run_gives_the_same_table(run, tmp_path):
    succeeding("fit", run, "--out", tmp_path)
    assert (tmp_path / "dispatch.json").read_bytes() == (run / "dispatch.json").read_bytes()
    assert "No threshold has moved" in succeeding("compare", run, tmp_path).stdout
    assert f"{OP} float64" in succeeding("score", run / "dispatch.json", run).stdout


def test_the_report_shows_its_axes(run):
    markdown = succeeding("report", run, "--format", "markdown").stdout
    for expected in (
        "mode complete",
        "<summary>Complete and reduced modes</summary>",
        "a table blind to m",
        "n·m·batch up to",
    ):
        assert expected in markdown
    assert "data:image/png" in (run / "report.html").read_text()


def test_both_exports_choose_as_the_table_does(run, tmp_path):
    module, header = (
        succeeding("export", run / "dispatch.json", "--format", f).stdout for f in ("python", "cpp")
    )
    calls = [
        (n, batch, m, mode)
        for n in (7, 8, 9, 24, 25)
        for batch in (4, 16, 17)
        for m in (1, 4, 8, 9, 16, 17, 24, 25, 64, 512, 513)
        for mode in ("reduced", "complete", "r")
    ]
    expected = printed_by(f"""
        import json, autotune
        table = autotune.load_table({str(run)!r})
        chosen = [table.choose({OP!r}, "float64", n, b, m=m, mode=mode) for n, b, m, mode in {calls}]
        print(json.dumps(chosen))
    """)
    assert {"reflections", "stock"} <= set(expected)
    namespace = {}
    exec(module, namespace)
    assert [namespace["choose"](OP, "float64", n, b, m=m, mode=mode) for n, b, m, mode in calls] == expected
    asking = "".join(
        f'std::cout << autotune::choose("{OP}", "float64", {n}, {b}, "", 0, false, {m}, "{mode}") << " ";'
        for n, b, m, mode in calls
    )
    source = f"""
        #include "rules.h"
        #include <iostream>
        using namespace autotune;
        static_assert(choose_{OP}(Dtype::kFloat64, 64, 8, 16, "complete") == Route::kReflections);
        int main() {{ {asking} }}
    """
    assert run_program(tmp_path, header, source).split() == expected


PROGRAM = f"""
    import torch
    for n, batch, m, mode in [*{CALLS}, (8, 16, 64, "r")]:
        matrices = torch.randn(2, batch // 2, m, n, dtype=torch.float64)
        expected = torch.linalg.qr(matrices, mode, out=(matrices.new_empty(0), matrices.new_empty(0)))
        torch.testing.assert_close(torch.linalg.qr(matrices, mode), expected, check_stride=True)
"""


def test_a_program_is_rerouted_and_gets_stocks_answer(run, tmp_path):
    (tmp_path / "program.py").write_text(textwrap.dedent(PROGRAM))
    said = " ".join(succeeding("run", "--table", run, "--summary", tmp_path / "program.py").stderr.split())
    assert "1 of 5 calls rerouted" in said
    assert f"{OP} rerouted to reflections 1 float64, n 8, batch 16, m 64, mode complete" in said
    assert f"{OP} passed on: mode is r 1" in said


def test_a_trace_of_it_is_a_workload(tmp_path):
    (tmp_path / "program.py").write_text(textwrap.dedent(PROGRAM))
    succeeding("trace", "--out", tmp_path / "calls.csv", tmp_path / "program.py")
    every_row = list(csv.DictReader((tmp_path / "calls.csv").read_text().splitlines()))
    assert {row["stays_on_stock"] for row in every_row if row["op"] == OP} == {"", "mode is r", "it has out="}
    rows = [row for row in every_row if not row["stays_on_stock"]]
    assert sorted((int(r["n"]), int(r["batch"]), int(r["m"]), r["mode"]) for r in rows) == sorted(CALLS)
    read = printed_by(f"""
        import json, pathlib
        from autotune.readers import workloads
        items = workloads.read(pathlib.Path({str(tmp_path / "calls.csv")!r}), "cpu")[0]
        print(json.dumps([list(item.problem.values.values()) for item in items]))
    """)
    assert sorted(map(tuple, read)) == sorted(CALLS)


def test_where_it_is_not_declared_its_files_are_refused_and_not_misread(run, tmp_path):
    for words in (("show", run / "dispatch.json"), ("fit", run, "--out", tmp_path)):
        assert f"knows neither the op {OP} nor its key 'm'" in autotune(*words, expect=1).stderr
