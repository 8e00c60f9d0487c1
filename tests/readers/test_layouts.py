"""One set of made-up timings gives one reading, however its file lays it out."""

import json
from itertools import product
from pathlib import Path

import pytest

from autotune import readers
from autotune.errors import FileError

POSTED = Path(__file__).parents[1] / "samples" / "posted"
GRID = set(product((6, 24, 96), (1, 5, 40, 300)))
EXPECTED = {
    ("x", 8, 1): 1500, ("x", 8, 5): 2500, ("x", 32, 1): 3500, ("x", 32, 5): 4500,
    ("y", 8, 1): 5500, ("y", 8, 5): 6500, ("y", 32, 1): 7500, ("y", 32, 5): 8500,
}  # fmt: skip
RECORDS = [{"route": r, "n": n, "batch": b, "median_ms": us / 1000} for (r, n, b), us in EXPECTED.items()]
ROWS = ["8,1,1.5,5.5", "8,5,2.5,6.5", "32,1,3.5,7.5", "32,5,4.5,8.5"]
WIDE = "n,batch,x (ms),y (ms)\n" + "\n".join(ROWS)


def times(run):
    return {(cell.route, cell.problem.n, cell.problem.batch): cell.samples[0] for cell in run.cells}


@pytest.mark.parametrize(
    "content",
    [
        "| route | (8, 8) | (5, 8, 8) | 32x32 | 5x32x32 |\n|-|-|-|-|-|\n| x (ms) | 1.5 | 2.5 | 3.5 | 4.5 |\n"
        "| y (ms) | 5.5 | 6.5 | 7.5 | 8.5 |\n| speed-up | 1.1 | 1.2 | 1.3 | 1.4 |",
        "in ms\n\n     [1] 8   [5] 8   [1] 32   [5] 32\n"
        "x    1.5     2.5     3.5      4.5\ny    5.5     6.5   7.5   8.5",
        "route,8x8,5x8x8,32x32,5x32x32,mean\n\nx (ms),1.5,2.5,3.5,4.5,3\n,,,,,\n"
        "later\ny (ms),5.5,6.5,7.5,8.5,7",
        "n,8,8,32,32\nbatch,1,5,1,5\nx (ms),1.5,2.5,3.5,4.5\ny (ms),5.5,6.5,7.5,8.5",
        "X, times in ms\nn \\ batch;1;5\n8;1,5;2,5\n32;3,5;4,5\n\nY\nn \\ batch;1;5\n8;5,5;6,5\n32;7,5;8,5",
        "## x (ms)\n|n|batch=1|batch=5|\n|8|1.5|2.5|\n|32|3.5|4.5|\n"
        "## y (ms)\n|n|batch=1|batch=5|\n|8|5.5|6.5|\n"
        "|32|7.5|8.5|\n## Speed-up\n|n|batch=1|batch=5|\n|8|1.1|1.2|",
        "x (ms)\nMatrix size\nbatch 8 32\n1 1.5 3.5\n5 2.5 4.5\n\n"
        "y (ms)\nMatrix size\nbatch 8 32\n1 5.5 7.5\n5 6.5 8.5",
        "n\tbatch\t\tx (ms)\ty (ms)\n" + "\n".join(row.replace(",", "\t\t") for row in ROWS),
        "n\tbatch\tx (ms)\t\ty (ms)\n" + "\n".join(row.replace(",", "\t") for row in ROWS),
        WIDE.replace("1.5", "**1.5**").replace("6.5", "<b>6.5</b>").replace("8.5", "__8.5__"),
        WIDE.replace("(ms)", "(ms/iter)"),
        WIDE.replace(" (ms)", "").replace(".5", ".5 ms/iter"),
        WIDE.replace(",1,", ",[],").replace(",5,", ",[5],"),
        WIDE.replace(",1,", ",(),").replace(",5,", ',"torch.Size([1, 5])",'),
        WIDE + "\n\ncard,tests\nfirst,12\n",
        "started\n" + "\n".join(map(json.dumps, [{"host": "x"}, *RECORDS])) + "\ndone",
        json.dumps(RECORDS),
        json.dumps({"seed": 3, "results": RECORDS}, indent=2),
    ],
)
def test_every_layout_gives_the_same_timings(read, content):
    assert times(read(content)) == EXPECTED


def test_repeated_tabs_still_hold_an_empty_cell(read):
    assert times(read("n\tbatch\tx (us)\ty (us)\n8\t1\t\t7\n9\t1\t5\t6")) == {
        ("y", 8, 1): 7, ("x", 9, 1): 5, ("y", 9, 1): 6,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x (ms)\nn,1,5\n8,1.5,2.5", "line 2: it is not clear what runs down"),
        ("route,8,32\nx (ms),1.5,2.5", "line 1: it is not clear what the numbers across the top are"),
        ("in ms\nbatch,8,32\n1,1.5,2.5", "no title says which route"),
        ("x (ms)\nbatch   8   32   64\n1   1.5   2.5", "line 3: there are 2 times under 3 sizes"),
        ('{"n": 8, "route": "a", "time_us": 5}\n{"n": 9, "route": ', "line 2: this is not valid JSON"),
    ],
)
def test_an_ambiguous_layout_is_refused(read, content, cause):
    with pytest.raises(FileError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("name", "op", "dtype", "first_us"),
    [
        ("description-with-other-tables.md", "svd", "float32", {"old latency": 123.5, "new latency": 39.9}),
        ("status-and-size-detail.txt", "cholesky_solve", "float32", {"stock": 123.5, "ours latency": 39.9}),
        ("torch-column-is-stock.md", "slogdet", "float32", {"stock": 370.5, "ours latency": 39.9}),
        (
            "drivers-in-column-names.md",
            "svd",
            "float32",
            {"magma": 359, "after_1_gesvd": 40, "after_2_gesvdj": 123},
        ),
        ("a-grid-for-each-route.txt", "eigh", "float32", {"batched": 123, "looped": 40}),
        ("one-json-a-line.jsonl", "svd", "float64", {"gesvd": 39.9, "gesvdj": 123.5}),
    ],
)
def test_a_posted_table_is_read_whole(name, op, dtype, first_us):
    run = readers.read(POSTED / name)
    assert {cell.problem.op_and_dtype for cell in run.cells} == {(op, dtype)}
    assert set(times(run)) == {(route, *shape) for route in first_us for shape in GRID}
    assert {route: times(run)[route, 6, 1] for route in first_us} == first_us


def test_the_right_hand_side_may_come_first_and_the_factor_last():
    records = [cell.problem.record for cell in readers.read(POSTED / "status-and-size-detail.txt").cells]
    assert {(record["nrhs"], record["upper"]) for record in records} == {(3, False)}


def test_unnamed_arguments_are_asked_about_and_then_read(read):
    content = (POSTED / "benchmark-names-and-args.csv").read_text()
    with pytest.raises(FileError, match="Which of 'arg0' and 'arg1' is n"):
        read(content)
    run = read(content.replace("arg0", "n").replace("arg1", "batch").replace("<float", "<double"))
    assert {cell.problem.op_and_dtype for cell in run.cells} == {("svd", "float64")}
    assert sorted(us for (_, *shape), us in times(run).items() if shape == [6, 5]) == [75.3, 124.1]


def test_a_failed_status_is_no_timing(read):
    run = read("route,n,batch,status,time_us\na,8,1,ok,5\nb,8,1,FAILED,1")
    assert {cell.route: cell.samples for cell in run.cells} == {"a": (5,), "b": ()}


def test_timings_past_a_routes_limits_are_named(read):
    run = read("op,n,batch,cublas_matinv (us),stock (us)\ninv,2,1,5,9\ninv,16,1,5,9\ninv,32,1,5,9")
    (note,) = (note for note in run.machines[0].notes if "past the limits" in note)
    assert "2 timings of cublas_matinv for inv float32, from line 3" in note
    assert "(n 1–3)" in note


def test_a_long_file_shows_its_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "_LINES_A_REPORT", 2)
    (tmp_path / "wide.csv").write_text(WIDE + "\n")
    stages = []
    readers.read(tmp_path / "wide.csv", announce=stages.append)
    assert stages[-2:] == ["reading the times, line 2 of 5", "reading the times, line 4 of 5"]
