import json
import re
from pathlib import Path

import pytest

from autotune import AutotuneError, files, load_table, measurements_file, table_file

VERSION_1 = Path(__file__).parent / "samples" / "version-1"
RUN = (VERSION_1 / "measurements.jsonl").read_bytes()


def test_version_1_opens_whole():
    assert measurements_file.encode(measurements_file.read(VERSION_1)) == RUN
    for name in ("thresholds.json", "dispatch.json"):
        assert table_file.encode(load_table(VERSION_1 / name)) == (VERSION_1 / name).read_bytes()


def test_choose():
    table = load_table(VERSION_1 / "thresholds.json")
    choices = [
        table.choose(op="inv", dtype="float32", n=96, batch=32, state=state) for state in ("fast", "slow")
    ]
    assert choices == ["magma", "cusolver"]
    assert table.choose("inv", "torch.float32", 96, 128, nrhs=None, upper=False) == "magma"
    assert load_table(VERSION_1).kind == "dispatch"
    with pytest.raises(ValueError, match="no state 'warm'"):
        table.choose("inv", "float32", 96, 32, "warm")


@pytest.mark.parametrize(
    "problem",
    [
        ("inv", "float32", 97, 4),
        ("inv", "float32", 7, 4),
        ("inv", "float32", 8, 0),
        ("inv", "float32", 8, 129),
        ("inv", "float64", 8, 4),
        ("qr", "float32", 8, 4),
    ],
)
def test_what_was_not_measured_is_left_to_stock(problem):
    assert load_table(VERSION_1 / "thresholds.json").choose(*problem) == "stock"


def test_the_range_also_bounds_the_work(simulated_fit):
    entry = simulated_fit.tables["thresholds"].entries["inv", "float32"]
    assert [entry.choose(2048, batch, "any") == "stock" for batch in (4, 5)] == [False, True]
    assert [entry.choose(64, batch, "any") == "stock" for batch in (16384, 16385)] == [False, True]


def test_a_rule_is_one_line():
    lines = table_file.encode(load_table(VERSION_1)).decode().splitlines()
    assert any(
        re.search(r'\{"n": \[.*"batch": \[.*"route": "cublas_getri", "libraries": \[\]\}', line)
        for line in lines
    )


def first_rules(document):
    return document["entries"][0]["rules"]["fast"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(version=99), "Upgrade"),
        (lambda d: d.update(format="other"), "not in the autotune-table format"),
        (lambda d: d["entries"][0].pop("range"), "entry 1: the key 'range' is missing"),
        (lambda d: first_rules(d)[0].update(n=[9, 3]), "the largest n must be"),
        (lambda d: first_rules(d)[0].update(batch=[1.5, None]), "the least batch must be"),
        (lambda d: first_rules(d)[0].update(route="typo"), "'typo' is not one of"),
        (lambda d: first_rules(d).append(first_rules(d)[0]), "overlap"),
    ],
)
def test_a_wrongly_edited_table_is_refused(tmp_path, edit, message):
    document = json.loads((VERSION_1 / "thresholds.json").read_text())
    edit(document)
    (tmp_path / "table.json").write_text(json.dumps(document))
    with pytest.raises(AutotuneError, match=message):
        load_table(tmp_path / "table.json")


def test_a_torn_last_line_costs_only_itself():
    assert (
        measurements_file.decode(RUN[:-30], Path()).cells == measurements_file.decode(RUN, Path()).cells[:-1]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version":1', b'"version":2', "Upgrade"),
        (b'"status":"ok"', b'"status":"good"', "line 2: status is 'good'"),
        (b'"samples_us":[', b'"samples_us":[-1,', "line 2: a timed cell"),
        (b'"round":', b"", "line 2"),
    ],
)
def test_a_damaged_run_names_the_line(old, new, message):
    with pytest.raises(AutotuneError, match=message):
        measurements_file.decode(RUN.replace(old, new, 1), Path("run"))


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(AutotuneError, match="limit"):
        files.read_bytes(VERSION_1 / "measurements.jsonl", most=100)
