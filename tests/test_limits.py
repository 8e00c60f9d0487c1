"""Input past a limit is refused by name. `benchmarks/limits.py` measures how soon."""

import gzip
import json
import resource
from collections import Counter
from pathlib import Path

import pytest

from autotune.core.table import Rule
from tests.commands import autotune, running

SAMPLE = Path(__file__).parent / "samples" / "version-3"
HEADER, CELL = (SAMPLE / "measurements.jsonl").read_bytes().splitlines(keepends=True)[:2]
MB = 1 << 20
FIT, SHOW = ("fit", "--out", "unused"), ("show",)


def table_with(**keys):
    return json.dumps(json.loads((SAMPLE / "dispatch.json").read_text()) | keys).encode()


PAST_A_LIMIT = {
    "16 MB": (SHOW, lambda: b" " * 17 * MB),
    "nested more than 32": (SHOW, lambda: b"[" * MB),
    "32 deep": (SHOW, lambda: table_with(notes=json.loads("[" * 40 + "0" + "]" * 40))),
    "1000 entries": (SHOW, lambda: table_with(entries=[{}] * 1001)),
    "256 MB": (FIT, lambda: gzip.compress(bytes(16 * MB)) * 200),
    "1,000,000 lines": (FIT, lambda: HEADER + b"\n" * 50 * MB),
    "line 3: it is longer than": (FIT, lambda: HEADER + CELL + b"[0" + b",0" * 50 * MB + b"]"),
    "500000 lines": (FIT, lambda: b"n,batch,route,time_us\r" + b"8,1,magma,5\r" * 2 * MB),
    "20000 characters": (FIT, lambda: b"n,batch\n" * 9000 + b"8," * 10_001 + b"\n8,1"),
}


@pytest.mark.slow
@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_under_a_memory_cap(limit, tmp_path):
    words, content = PAST_A_LIMIT[limit]
    (tmp_path / "input").write_bytes(content())

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (600 * MB, 600 * MB))

    with running(*words, tmp_path / "input", prepare=cap) as process:
        errors = process.communicate()[1]
    assert (process.returncode, limit in errors, "Traceback" in errors) == (1, True, False), errors


def test_a_plan_past_the_limit_is_refused():
    many = ",".join(map(str, range(1, 201)))
    words = "--ops", "lu_solve", "--sizes", many, "--batches", many, "--nrhs", many
    assert "the limit is 200,000" in autotune("sweep", "--cpu", *words, expect=2).stderr


def test_show_lists_many_rules_without_comparing_each_with_each(tmp_path, monkeypatch):
    entry, compared = json.loads(table_with())["entries"][0], []
    rules = [{"n": [n, n], "batch": [1, None], "route": "stock"} for n in range(1, 1001)]
    entry["rules"] = {"fast": rules, "slow": rules[::-1], "any": rules[1:]}
    (tmp_path / "table.json").write_bytes(
        table_with(entries=[entry | {"dtype": d} for d in ("one", "other")])
    )
    is_equal = Rule.__eq__
    monkeypatch.setattr(Rule, "__eq__", lambda *pair: compared.append(1) or is_equal(*pair))
    listed = Counter(
        line.partition(" ")[0] for line in autotune("show", tmp_path / "table.json").stdout.splitlines()
    )
    assert (listed["both"], listed["fast"], listed["slow"]) == (2 * (999 + 1), 2, 2)
    assert len(compared) < 20 * 1000
