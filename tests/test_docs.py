import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

from autotune import load_table, readers
from autotune.core.axes import M
from autotune.core.names import DTYPES
from autotune.ops.registry import ROUTES
from autotune.readers import workloads
from autotune.report import thresholds
from autotune.storage import workload_file
from tests.ops import kinds
from tests.runtime.tables import is_orthogonal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [
        code for page in pages for code in re.findall(rf"(?s)```(?:{language})\n(.*?)```", page.read_text())
    ]


@pytest.mark.filterwarnings("ignore::autotune.AutotuneWarning")
@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_hold(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(code, {"__name__": "example"})


# For each command that the docs show, what its output must have.
PRINTED_BY = {
    "autotune show": r"^The batches at which MAGMA beats cuSOLVER, for inv",
    "autotune show models/h100/dispatch.json": r"(?m)^inv float32\. Covers(.|\n)*^both .* fused_thread",
    "autotune export data/patched/three-rules.json --format function": r"route_for_lu_factor_float32\(",
    "autotune show portable": r"(?m)^inv float32\. It has no opinion(.|\n)*^both +1–\d +any +fused_thread",
    "autotune score": r"(?m)^inv float32 +fast +\d{3,4} +1\.\d{3}×(.|\n)*The worst misses",
    "autotune report": r"^# Routes for inv on NVIDIA H100(.|\n)*### Held-out regret",
    "autotune compare": r"Changed: gpu was NVIDIA H200(.|\n)*thresholds +inv float32 +fast +\d+ +1\.\d{3}×",
    "autotune export": r"constexpr Route choose_lu_factor\((.|\n)*#endif",
    "python benchmarks/time_programs.py": r"(?m)^pissa_2048, any signs: .* a gain of 11\.121",
    "python benchmarks/large.py": r"(?m)^svd: 8\.79× over 15 shapes",
    "python benchmarks/against_cusolverdx.py": r"(?m)^cholesky: 0\.52 over 15",
    "python benchmarks/against_a_checkout.py": r"over a copy +1\.34",
    "python benchmarks/patched_lu.py": r"lu_factor.* 1\.\d\d",
}


@pytest.mark.slow
@pytest.mark.parametrize("line", [line[2:] for code in blocks("console") for line in code.splitlines()])
def test_console_examples_print_what_the_docs_promise(line):
    program, *words = shlex.split(line)
    command = [sys.executable, *(["-m", "autotune"] if program == "autotune" else []), *words]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert re.search(PRINTED_BY.get(line) or PRINTED_BY[f"{program} {words[0]}"], done.stdout), done.stdout[
        :3000
    ]


@pytest.mark.parametrize("content", blocks("csv|markdown|text", [ROOT / "docs/formats.md"])[1:])
def test_example_files_are_read(content, tmp_path):
    (tmp_path / "example").write_text(content)
    cells = readers.read(tmp_path / "example").cells
    assert (32, 4, "magma", (180,)) in {(*cell.problem.shape, cell.route, cell.samples) for cell in cells}


def test_the_example_workload_is_what_a_trace_writes(tmp_path):
    content, _ = blocks("csv", [ROOT / "docs/formats.md"])
    (tmp_path / "example").write_text(content)
    items = workloads.read(tmp_path / "example", "cuda")[0]
    written = workload_file.encode([replace(item, device="cuda") for item in items]).decode()
    assert sorted(written.splitlines()) == sorted(content.splitlines())


@pytest.mark.parametrize("page", [*PAGES, ROOT / "data/README.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / path).read_text(errors="replace"))
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
        ]


@pytest.mark.parametrize("code", blocks("cpp", [ROOT / "docs/patch.md"]))
def test_the_patch_in_the_manual_is_the_one_that_was_timed(code):
    assert textwrap.indent(code, "  ") in (ROOT / "benchmarks/patched_lu.cpp").read_text()


def test_the_kernels_page_has_the_declared_limits():
    text = (ROOT / "docs/kernels.md").read_text()
    for spec in (spec for spec in ROUTES if spec.is_one_launch and spec.op in kinds.INVERSE_AND_CHOLESKY):
        row = next(line for line in text.splitlines() if line.startswith(f"| `{spec.name}`"))
        largest = [int(re.findall(r"\d+", cell)[-1]) for cell in row.strip("|").split("|")[2:]]
        assert largest == [spec.limits_for(dtype).n.high for dtype in ("float32", "complex64", "complex128")]


def test_the_solve_kernels_page_has_the_declared_limits():
    lines = (
        (ROOT / "docs/kernels.md").read_text().partition("## Solves")[2].partition("\n## ")[0].splitlines()
    )
    for spec in (s for s in ROUTES if s.is_one_launch and s.op in kinds.SOLVE_OPS):
        (row,) = (x for x in lines if x.startswith(f"| `{spec.name}`") and f"`{spec.op}`" in x)
        *others, last = (spec.limits_for(dtype).n for dtype in DTYPES)
        assert {f"| n {span.low}–{span.high} | n {last.low}–{last.high} |" for span in others} == {
            row[row.index("| n ") :]
        }


def test_the_spectral_kernels_page_has_the_declared_limits():
    lines = (ROOT / "docs/kernels.md").read_text().partition("## QR")[2].splitlines()
    for spec in (spec for spec in ROUTES if spec.is_one_launch and is_orthogonal(spec)):
        (row,) = (
            x for x in lines if x.startswith(f"| `{spec.name}`") and re.search(f"`{spec.op}`|all four", x)
        )
        boxes = map(spec.limits_for, ("float32", "complex64", "complex128"))
        assert row.endswith("".join(f"| {b.span(M).high or b.n.high} × {b.n.high} " for b in boxes) + "|")


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_route_is_documented():
    text = (ROOT / "docs/routes.md").read_text()
    assert [spec.name for spec in ROUTES if f"`{spec.name}`" not in text] == []


@pytest.mark.parametrize("name", ["__init__.py", "reference.py"])
def test_the_op_in_the_manual_is_the_one_that_the_tests_add(name):
    source = (ROOT / "tests/ops/orthonormalise" / name).read_text().rpartition('"""\n\n')[2]
    assert source in blocks("python|py", [ROOT / "docs/architecture.md"])


@pytest.mark.parametrize("name", ["expm.py", "expm.cu"])
def test_the_kernel_in_the_manual_is_the_one_that_the_tests_run(name):
    source = (ROOT / "tests/ops/exponential/kernels" / name).read_text()
    assert source in blocks("py|cuda", [ROOT / "docs/architecture.md"])


def test_the_readmes_thresholds_are_the_shipped_ones():
    entry = load_table(ROOT / "models/h100/thresholds.json").entries["inv", "float32"]
    rows = [f"| {' | '.join(row[-3:])} |" for row in thresholds.grid([entry]).rows]
    assert "|---|\n" + "\n".join(rows) + "\n\n" in PAGES[0].read_text()


def test_the_code_points_only_to_pages_that_exist():
    sources = [path for folder in ("autotune", "benchmarks") for path in (ROOT / folder).rglob("*.*")]
    texts = (path.read_text() for path in sources if path.suffix in (".py", ".cu", ".cuh", ".json", ".h"))
    assert {name for text in texts for name in re.findall(r"docs/([\w-]+\.md)", text)} <= {
        p.name for p in PAGES
    }


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 22_000
