import ast
import json
import math
import random
import subprocess
from dataclasses import replace
from itertools import product

import pytest

from autotune import load_table
from autotune.core.axes import BATCH, NRHS, M, N
from autotune.core.boxes import Box
from autotune.core.measurements import Machine
from autotune.core.spans import Span
from autotune.core.table import Entry, Rule, Table
from autotune.export import cpp, python
from autotune.export.branches import own_axes
from autotune.ops.registry import OPS
from autotune.storage import table_file
from tests.commands import autotune
from tests.export.compiling import ROOT, VERSION_1, ask_header, run_program
from tests.values import range_of

LARGEST = 2**63 - 1
STATES = ("fast", "slow", None)
VERSION_2 = ROOT / "tests/samples/version-2"
TABLES = sorted([*ROOT.glob("models/*/*.json"), *ROOT.glob("tests/samples/version-*/*.json")])
PATCH = ROOT / "models/h100-patch/dispatch.json"


def sides(span):
    return {span.low - 1, span.low} | (set() if span.high is None else {span.high, span.high + 1})


def boundary_shapes(entry):
    """Both sides of every corner of every rule and of the range, and of the largest products."""
    covered = entry.range
    boxes = {covered.box, *(rule.box & covered.box for rules in entry.rules.values() for rule in rules)}
    shapes = set()
    for box in boxes:
        for n, batch in product(sides(box.n), sides(box.batch)):
            shapes |= {
                (n, batch, nrhs) for nrhs in (sides(box.span(NRHS)) | {n} if NRHS in box.bounds else {0, n})
            }
    for n, nrhs in {(n, nrhs) for n, _, nrhs in shapes if n > 0}:
        for factors, most in covered.largest.items():
            divisor = math.prod(
                {"n": n, "m": n, "nrhs": max(nrhs, 1), "batch": 1}[size.name] for size in factors
            )
            shapes |= {(n, most // divisor + step, nrhs) for step in (0, 1)}
    return {shape for shape in shapes if max(shape) <= LARGEST}


def calls_for(table):
    generator, calls = random.Random(0), []
    extremes = set(product((-LARGEST - 1, -1, 0, 2, 2**21, 2**32, LARGEST), repeat=3))
    for (op, dtype), entry in table.entries.items():
        drawn = {tuple(int(2 ** generator.uniform(0, top)) for top in (13.5, 21, 12)) for _ in range(1000)}
        for n, batch, nrhs in sorted(boundary_shapes(entry) | drawn | extremes):
            calls += [
                (op, dtype, n, batch, state, nrhs, upper) for state in STATES for upper in (False, True)
            ]
    return [*calls, ("qr", "float32", 8, 4, None, None, False), (op, "int8", 8, 4, None, None, False)]


def python_module(table):
    namespace = {}
    exec(python.render(table), namespace)
    return namespace


def calls_with_further_axes(table):
    """For the ops that have some. A call ends with a value for each such axis of the table."""
    generator, axes = random.Random(0), own_axes(table)
    for (op, dtype), entry in ((pair, e) for pair, e in table.entries.items() if e.range.own_axes):
        covered = entry.range.box
        for box in dict.fromkeys((covered, *(rule.box & covered for rule in entry.rules["fast"]))):
            for _ in range(600):
                n, batch, nrhs, m = (
                    generator.choice(
                        [*sides(span), max(1, span.low), 2**32, int(2 ** generator.uniform(0, 12))]
                    )
                    if generator.random() < 0.6
                    else max(1, span.low)
                    for span in map(box.span, (N, BATCH, NRHS, M))
                )
                m = generator.choice((max(1, m), n)) if M in entry.range.own_axes else n
                values = [m if axis == M else generator.choice(axis.values) for axis in axes]
                yield op, dtype, n, batch, generator.choice(STATES), nrhs, False, *values


def ask_table_with_further_axes(table, calls):
    axes = own_axes(table)
    for call in calls:
        own = table.entries[call[:2]].range.own_axes
        yield table.choose(*call[:7], **{a.name: v for a, v in zip(axes, call[7:], strict=True) if a in own})


def assert_exports_answer(table, folder, calls, expected):
    choose = python_module(table)["choose"]
    for answers in ([choose(*call) for call in calls], ask_header(folder, cpp.render(table), calls)):
        differing = [(call, a, b) for call, a, b in zip(calls, expected, answers, strict=True) if a != b]
        assert differing[:3] == []


def assert_all_three_agree(table, folder):
    calls = calls_for(table)
    expected = [table.choose(*call) for call in calls]
    assert_exports_answer(table, folder, calls, expected)
    if own_axes(table):
        calls = list(calls_with_further_axes(table))
        further = list(ask_table_with_further_axes(table, calls))
        assert_exports_answer(table, folder, calls, further)
        expected += further
    assert set(expected) >= {rule.route for entry in table.entries.values() for rule in entry.rules["fast"]}


@pytest.mark.slow
@pytest.mark.parametrize("path", TABLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_header_the_module_and_the_table_agree(path, tmp_path):
    assert_all_three_agree(load_table(path), tmp_path)


def entry(op, dtype, routes, covered=None):
    rules = tuple(Rule(Box(Span(n, n)), route) for n, route in enumerate(routes, start=2))
    covered = covered or range_of(Span(2, 99), Span(1, 99), 10**6, 10**8)
    return Entry(
        op, dtype, tuple(routes), routes[0], covered, dict.fromkeys(("fast", "slow", "any"), rules), routes[0]
    )


def table_of(*entries, **others):
    return Table("dispatch", {(e.op, e.dtype): e for e in entries}, **others)


@pytest.mark.slow
def test_names_from_a_file_stay_text(tmp_path):
    names = [
        "class", "other", "3d", "a-b", "a_b", "a b", "A_B", "a_b_2", "é", "漢", "NULL", "x\0y", "??/", "\\",
        "*/", "{x}", '"); std::abort(); //', "'\nraise SystemExit(3)\n#", "\u202e", "coding: rot13",
        "\\\n#error", "Stock", "x" * 300,
    ]  # fmt: skip
    table = table_of(
        *(entry(name, name, names) for name in names),
        entry("a", "b c", ["x"]),
        entry("a b", "c", ["y"]),
        machines=tuple(
            Machine(name, {"gpu": name, "torch": name, name: name}, command=name) for name in names
        ),
        fit_options={"routes": names, "baseline": "??/"},
    )
    (tmp_path / "table.json").write_bytes(table_file.encode(table))
    table = load_table(tmp_path / "table.json")
    assert_all_three_agree(table, tmp_path)
    assert cpp.render(table).isascii()
    assert python.render(table).isascii()


def test_bounds_past_64_bits_neither_overflow_nor_widen_the_range(tmp_path):
    covered = range_of(Span(2, 2**70), Span(1), 2**100, 2**150)
    beyond = (Rule(Box(Span(2**64)), "y"), Rule(Box(Span(50, 2**64 - 1)), "z"))
    huge = replace(
        entry("inv", "float32", ["x", "y", "z"], covered),
        rules=dict.fromkeys(("fast", "slow", "any"), beyond),
    )
    calls = [
        ("inv", "float32", n, batch, None, 0, False)
        for n, batch in ((2, 2**59), (2**20, 7), (LARGEST, LARGEST))
    ]
    assert ask_header(tmp_path, cpp.render(table_of(huge)), calls) == ["x", "z", "stock"]


def test_the_typed_functions_abstain_on_calls_that_were_not_measured(tmp_path):
    table = table_of(*(entry(op, "float32", ["x"]) for op in OPS))
    checks = """
    #include "rules.h"
    #include "rules.h"
    using namespace autotune;
    enum class ScalarType { Half, Float, Double, ComplexFloat, ComplexDouble };
    constexpr auto f = dtype_of(ScalarType::Float);
    static_assert(choose_lu_factor(f, 8, 8, 4, true) == Route::kX);
    static_assert(choose_lu_factor(f, 9, 8, 4, true) == Route::kStock);
    static_assert(choose_lu_factor(f, 8, 8, 4, false) == Route::kStock);
    static_assert(choose_lu_solve(f, 8, 4, 1, false, State::kSlow) == Route::kX);
    static_assert(choose_lu_solve(f, 8, 4, 1, true) == Route::kStock);
    static_assert(choose_cholesky(f, 8, 4, true) == Route::kX);
    static_assert(choose_cholesky_solve(f, 8, 4, 1, true) == Route::kX);
    static_assert(choose_cholesky_inverse(f, 8, 4, false) == Route::kX);
    static_assert(choose_inv(dtype_of(ScalarType::Half), 8, 4) == Route::kStock);
    static_assert(choose("inv", "float32", 8, 4, "fast") == "x");
    #include <cstdio>
    int main() { std::puts("compiled"); }
    """
    assert run_program(tmp_path, cpp.render(table), checks) == "compiled\n"


def test_the_module_imports_nothing_and_takes_what_choose_takes():
    table = load_table(VERSION_1 / "thresholds.json")
    nodes = ast.walk(ast.parse(python.render(table)))
    assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    choose = python_module(table)["choose"]
    assert (
        choose(op="inv", dtype="torch.float32", n=96, batch=32, state="fast", nrhs=None, upper=False)
        == "magma"
    )
    with pytest.raises(ValueError, match="no state 'warm'"):
        choose("inv", "float32", 96, 32, "warm")


@pytest.mark.parametrize(("format", "name"), [("cpp", "rules.h"), ("python", "rules.py.txt")])
def test_the_generated_code_is_as_reviewed(format, name):
    done = autotune("export", VERSION_2 / "dispatch.json", "--format", format)
    assert done.stdout == (ROOT / "tests/samples/exported" / name).read_text()


def test_the_opening_comment_gives_the_evidence_and_the_commands():
    def comment(table):
        return " ".join(cpp.render(table).partition("#ifndef")[0].replace("//", " ").split())

    table = load_table(PATCH.with_name("patch.json"))
    evidence = table.entries["lu_solve", "float32"].evidence
    regret, (low, high) = (
        max(f["regret"] for f in evidence["held_out"].values()),
        evidence["over_stock"]["interval"],
    )
    for expected in (
        "H100", "For PyTorch 2.11", f"lu_solve float32: regret {regret:.3f}", "No rule depends on the state",
        f"(95% interval {low:.2f}-{high:.2f}), worst loss", "autotune sweep --gpu 0", "--routes pytorch",
        "autotune export fitted/patch.json --format cpp",
    ):  # fmt: skip
        assert expected in comment(table)
    by_state = load_table(ROOT / "models/h100/thresholds.json")
    blind = max(
        f["regret"] for f in by_state.entries["inv", "float32"].evidence["held_out_without_state"].values()
    )
    assert f"Without the state: regret {blind:.3f}" in comment(by_state)
    replayed = replace(table, machines=(replace(table.machines[0], origin="replayed"),))
    assert "Replayed" in cpp.render(replayed)


def test_only_a_header_that_a_patch_cannot_use_draws_a_warning(tmp_path):
    assert autotune("export", PATCH, "--format", "CPP", "--out", tmp_path / "lu.h").stderr == ""
    assert (tmp_path / "lu.h").read_text() == cpp.render(load_table(PATCH))
    assert "no routine for cublas_getri" in autotune("export", VERSION_1, "--format", "cpp").stderr


def test_a_header_that_is_slower_than_stock_draws_a_warning():
    warning = autotune("export", ROOT / "models/h100/thresholds.json", "--format", "cpp").stderr
    assert "slower than stock PyTorch for" in warning and "lu_solve float32" in warning


@pytest.mark.parametrize("timed", [(), ("9.0",), ("8.6", "12.0", "unknown", "9.0); abort(")])
def test_the_guard_holds_for_the_cards_that_were_timed(timed, tmp_path):
    machines = tuple(Machine(text, {"capability": text}) for text in timed)
    table, cards = (
        table_of(entry("inv", "float32", ["x"]), machines=machines),
        [(9, 0), (8, 6), (8, 0), (12, 0)],
    )
    expected = [f"{major}.{minor}" in timed for major, minor in cards]
    assert [python_module(table)["holds_for"](*card) for card in cards] == expected
    prints = "".join(f'std::printf("%d", autotune::holds_for{card});' for card in cards)
    program = f'#include "rules.h"\n#include <cstdio>\nint main() {{ {prints} }}'
    assert run_program(tmp_path, cpp.render(table), program) == "".join(str(int(each)) for each in expected)


def test_the_probe_and_the_schema_need_no_table():
    assert autotune("export", "--format", "probe").stdout == cpp.PROBE.read_text()
    assert json.loads(autotune("export", "--format", "schema").stdout)["properties"]["entries"]


def test_wrong_calls_lose_nothing(tmp_path):
    path = tmp_path / "mine.json"
    path.write_bytes(content := table_file.encode(table_of()))
    assert "would replace" in autotune("export", path, "--format", "cpp", "--out", path, expect=2).stderr
    assert "has no rules" in autotune("export", path, "--format", "cpp", expect=1).stderr
    assert "needs a table" in autotune("export", "--format", "python", expect=2).stderr
    assert path.read_bytes() == content
    path.write_bytes(
        table_file.encode(table_of(replace(entry("inv", "float32", ["x"]), evidence={"held_out": 3})))
    )
    assert "The evidence in" in autotune("export", path, "--format", "cpp", expect=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("with_solve", [0, 1])
def test_the_extension_compiles_against_pytorch_with_the_shipped_header(tmp_path, with_solve):
    from torch.utils.cpp_extension import include_paths

    (tmp_path / "autotune_lu.h").write_text(cpp.render(load_table(PATCH.with_name("patch.json"))))
    system = [word for path in include_paths() for word in ("-isystem", path)]
    source = ROOT / "benchmarks/patched_lu.cpp"
    command = [
        "g++",
        "-std=c++20",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsyntax-only",
        f"-DWITH_LU_SOLVE={with_solve}",
        "-I",
        tmp_path,
        *system,
        source,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_two_headers_serve_in_one_file_and_the_first_keeps_the_plain_names(tmp_path):
    first, second = load_table(VERSION_1 / "thresholds.json"), load_table(PATCH.with_name("patch.json"))
    (tmp_path / "second.h").write_text(cpp.render(second, "lu"))
    source = """#include "rules.h"
        #include "second.h"
        #include "rules.h"
        #include <iostream>
        int main() {
          std::cout << autotune::choose("inv", "float32", 96, 32, "fast") << ' '
                    << autotune::lu::choose("lu_factor", "float32", 128, 64);
        }"""
    assert run_program(tmp_path, cpp.render(first), source) == "magma cublas_batched"


def test_a_short_table_exports_as_a_function_that_gives_its_answers(tmp_path):
    table = load_table(ROOT / "data/patched/three-rules.json")
    text = autotune("export", ROOT / "data/patched/three-rules.json", "--format", "function").stdout
    function = next(part for part in text.split("\n\n") if "route_for_lu_factor_float32(" in part)
    assert len(function.splitlines()) < 30
    entry = table.entries["lu_factor", "float32"]
    shapes = sorted({(n, batch) for n, batch, _ in boundary_shapes(entry)})
    routes = ["stock", *sorted(entry.chosen_routes - {"stock"})]
    calls = "".join(
        f"std::cout << int(route_for_lu_factor_float32({n}, {n}, {batch}, true));" for n, batch in shapes
    )
    source = f'#include "rules.h"\n#include <iostream>\nint main() {{ {calls} }}'
    answers = run_program(tmp_path, f"#include <cstdint>\n{text}", source)
    assert [routes[int(code)] for code in answers] == [
        table.choose("lu_factor", "float32", *s) for s in shapes
    ]


def test_a_table_that_depends_on_the_state_is_no_short_function():
    done = autotune("export", ROOT / "models/h100/thresholds.json", "--format", "function", expect=2)
    assert "--format cpp" in done.stderr


def test_cusolvers_batched_eigh_is_never_exported_without_its_fault():
    table = table_of(entry("eigh", "float32", ["cusolver_batched"]))
    assert "low-rank" in " ".join(cpp.render(table).replace("//", " ").split()).replace(
        "low rank", "low-rank"
    )
