"""Seeded properties of tables and of the readers."""

import json
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune import AutotuneError, load_table, readers
from autotune.analysis import comparison
from autotune.core.axes import NRHS, UPPER
from autotune.core.boxes import Box
from autotune.core.measurements import DISTURBANCES, Cell, Machine, Measurements
from autotune.core.problem import Problem
from autotune.core.spans import NO, YES, Span
from autotune.core.table import Entry, Range, Rule, Table
from autotune.core.workload import WorkloadItem
from autotune.readers import workloads
from autotune.storage import measurements_file, table_file, workload_file
from tests import schema
from tests.values import problem_at, shape_at

SAMPLES = Path(__file__).parent / "samples"
ROUTES, STATES = ("stock", "one", 'o"ther\n'), ("fast", "slow", "any")

sizes = st.integers(1, 12)
calls = st.tuples(sizes, sizes, sizes, st.booleans())
spans = st.builds(lambda low, more: Span(low, more and low + more - 1), sizes, st.none() | sizes)
flags = st.sampled_from([Span(0, 1), NO, YES])
others = st.fixed_dictionaries({NRHS: st.just(Span(0)) | spans, NRHS.is_n: flags, UPPER: flags})
boxes = st.builds(Box, spans, spans, others)


@st.composite
def rules(draw):
    """Each later box is cut out of the earlier ones."""
    found = []
    for box in draw(st.lists(boxes, max_size=4)):
        found = [Rule(rest, rule.route) for rule in found for rest in rule.box.without(box)]
        found.append(Rule(box, draw(st.sampled_from(ROUTES))))
    return tuple(found)


@st.composite
def tables(draw):
    problems = [
        problem_at("cholesky_solve", "float32", *call)
        for call in draw(st.lists(calls, min_size=1, max_size=9))
    ]
    own = {state: draw(rules()) for state in STATES}
    entry = Entry(
        *problems[0].op_and_dtype, ROUTES, "stock", Range.of(problems), own, draw(st.sampled_from(ROUTES))
    )
    return Table(
        "dispatch", {problems[0].op_and_dtype: entry}, notes=tuple(draw(st.lists(st.text(), max_size=2)))
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "file"


@pytest.mark.slow
@given(tables())
def test_a_table_comes_back_as_it_was_written(path, table):
    path.write_bytes(table_file.encode(table))
    assert load_table(path) == table
    schema.check(path.read_text())


@given(tables(), st.lists(calls, min_size=30), st.sampled_from(STATES))
def test_lookup_does_what_the_files_own_text_says(table, asked, state):
    (entry,) = json.loads(table_file.encode(table))["entries"]
    for n, batch, nrhs, upper in asked:
        values = {"n": n, "batch": batch, "nrhs": nrhs, "nrhs_is_n": nrhs == n, "upper": upper}
        products = {
            "n2_batch": n * n,
            "n3_batch": n**3,
            "n_nrhs_batch": n * nrhs,
            "n2_nrhs_batch": n * n * nrhs,
        }

        def holds(record, values=values):
            bounds = ((record[axis], value) for axis, value in values.items() if axis in record)
            return all(b == v if isinstance(b, bool) else b[0] <= v <= (b[1] or v) for b, v in bounds)

        covered = holds(entry["range"]) and all(
            batch * p <= entry["range"][key] for key, p in products.items()
        )
        (route,) = [rule["route"] for rule in entry["rules"][state] if holds(rule)] or [entry["otherwise"]]
        chosen = table.choose(
            "cholesky_solve", "float32", n, batch, None if state == "any" else state, nrhs, upper
        )
        assert chosen == (route if covered else "stock")


@given(st.lists(boxes, max_size=6))
def test_the_quick_search_for_an_overlap_agrees_with_trying_every_pair(listed):
    pairs = [(i, j) for (i, one), (j, other) in combinations(enumerate(listed), 2) if one.meets(other)]
    assert table_file.first_overlap(listed) in (pairs or [None])


@pytest.mark.slow
@given(tables(), tables(), st.lists(calls, min_size=50))
def test_compare_lists_a_call_just_where_its_route_has_changed(before, after, asked):
    (old,), (new,) = before.entries.values(), after.entries.values()
    corners = [shape_at(*call) for call in ((1, 1, 1, False), (12, 12, 11, True))]
    new = replace(new, range=Range.of(corners))
    moves = comparison.moves(old, new)
    problems = [shape_at(*call) for call in asked]
    for problem in (each for each in problems if each in old.range and each in new.range):
        routes = tuple(entry.choose(problem, "slow") for entry in (old, new))
        listed = [pair for box, pair, states in moves if "slow" in states and problem in box]
        assert listed == [routes] * (routes[0] != routes[1])


times = st.floats(0.01, 1e7)
cells = st.builds(
    Cell,
    st.builds(Problem, st.just("inv"), st.just("float32"), sizes, sizes),
    route=st.text(min_size=1),
    history=st.just("fresh"),
    machine=st.just("id"),
    samples=st.lists(times, min_size=1, max_size=3).map(tuple),
    note=st.text('}{"\\\né'),
    reference_us=st.none() | times,
    disturbed=st.sampled_from([None, *DISTURBANCES]),
    at_s=st.none(),
)


@pytest.mark.slow
@given(st.lists(cells, min_size=1, max_size=3))
def test_a_run_that_is_cut_anywhere_gives_its_whole_lines(listed):
    content = measurements_file.encode(Measurements((Machine("id", {}),), tuple(listed)))
    for end in range(content.index(b"\n"), len(content) + 1):
        whole = content[: end + 1].count(b"\n") - 1
        assert measurements_file.decode(content[:end], Path()).cells == tuple(listed[:whole])


timings = st.dictionaries(
    st.tuples(sizes, sizes, st.sampled_from(["magma", "cusolver"])), st.integers(1, 99999), min_size=1
)


@given(
    timings,
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_timings_read_the_same_however_they_were_saved(path, timed, separator, end, encoding, shout):
    rows = [("n", "batch", "route", "time_us"), *((*key, time / 10) for key, time in timed.items())]
    text = end.join(["My timings", *(separator.join(map(str, row)) for row in rows)])
    path.write_bytes((text.upper() if shout else text).encode(encoding))
    read = {(*cell.problem.shape, cell.route): cell.samples for cell in readers.read(path).cells}
    assert read == {key: (time / 10,) for key, time in timed.items()}


@given(st.dictionaries(calls, st.integers(1, 2**40), min_size=1))
def test_a_workload_comes_back_as_it_was_written(path, counts):
    wanted = {problem_at("cholesky_solve", "float64", *call): count for call, count in counts.items()}
    path.write_bytes(workload_file.encode([WorkloadItem(*item, device="cuda") for item in wanted.items()]))
    assert {item.problem: item.calls for item in workloads.read(path, "cuda")[0]} == wanted


READERS = {
    **dict.fromkeys(("long.csv", "wide.csv", "pasted.md", "compare.txt", "solves.csv"), readers.read),
    "version-3/measurements.jsonl": readers.read,
    "version-2/dispatch.json": load_table,
    "workload-version-1.csv": lambda path: workloads.read(path, "cuda"),
}
scraps = st.binary(max_size=4) | st.sampled_from(
    [b'"', b",", b"\n", b"|", b"-", b"1e999", b"null", b"[", b"9" * 30]
)


@pytest.mark.slow
@pytest.mark.parametrize("sample", READERS)
@settings(max_examples=150)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), scraps), min_size=1, max_size=4))
def test_a_damaged_file_is_read_or_refused_by_name(path, sample, edits):
    content = (SAMPLES / sample).read_bytes()
    for where, length, scrap in edits:
        start = int(where * len(content))
        content = content[:start] + scrap + content[start + length :]
    path.write_bytes(content)
    try:
        assert READERS[sample](path)
    except AutotuneError as error:
        assert str(path) in error.cause and error.hint
