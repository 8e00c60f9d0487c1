import codecs
import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune import readers
from autotune.analysis.options import FitOptions
from autotune.core.axes import NRHS, UPPER
from autotune.errors import FileError
from autotune.fit.tables import fit
from autotune.readers import text as text_module
from autotune.storage import table_file

SAMPLES = Path(__file__).parents[1] / "samples"
LONG, WIDE, MARKDOWN, COMPARE = (
    (SAMPLES / n).read_text() for n in ("long.csv", "wide.csv", "pasted.md", "compare.txt")
)
EXPECTED = {
    (8, 1, "cusolver"): 60.5, (8, 1, "magma"): 80.25,
    (8, 1024, "cusolver"): 950, (8, 1024, "magma"): 1234.567,
    (256, 1, "cusolver"): 410.1, (256, 1, "magma"): 2100,
    (256, 1024, "cusolver"): 98000.5, (256, 1024, "magma"): 21000.125,
}  # fmt: skip


def times(run):
    return {(*cell.problem.shape, cell.route): cell.samples[0] for cell in run.cells}


def ops_and_dtypes(run):
    return {(cell.problem.op, cell.problem.dtype) for cell in run.cells}


def decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text)


SAVED = {
    "as it is": lambda text: text,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-le"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "upper case": str.upper,
    "title case": str.title,
    "micro sign": lambda text: re.sub(r"(?<![a-z])us\b", "µs", text),
    "micro sign in upper case": lambda text: re.sub(r"(?<![a-z])us\b", "µs", text).upper(),
    "Windows-1252": lambda text: re.sub(r"(?<![a-z])us\b", "µs", text).encode("cp1252"),
    "a title": lambda text: "My timings, H100; 3 May\n\n" + text,
    "a footer": lambda text: text + "\nExported by a script, page 1\n",
    "empty rows": lambda text: text.replace("\n", "\n\n"),
}
SEPARATED = {
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "   "),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "decimal commas": lambda text: decimal_commas(text.replace(",", ";")),
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "thousands marks": lambda text: re.sub(
        r"\b(\d{1,2})(\d{3})\b", r"\1.\2", decimal_commas(text.replace(",", ";"))
    ),
    "empty cells around": lambda text: ",,,\n" + "".join(f",{line},,\n,,,\n" for line in text.splitlines()),
    "a row number": lambda text: "".join(f"{i or ''},{line}\n" for i, line in enumerate(text.splitlines())),
    "a repeated header": lambda text: text + text,
    "as Markdown": lambda text: "".join(f"| {line.replace(',', ' | ')} |\n" for line in text.splitlines()),
}


@pytest.mark.parametrize(
    "sample", [LONG, WIDE, MARKDOWN, COMPARE], ids=["long", "wide", "markdown", "compare"]
)
@pytest.mark.parametrize("how", SAVED)
def test_every_format_however_it_is_saved(read, sample, how):
    run = read(SAVED[how](sample))
    assert times(run) == EXPECTED
    assert ops_and_dtypes(run) == {("inv", "float32")}


@pytest.mark.parametrize("sample", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("how", SEPARATED)
def test_csv_however_it_is_separated(read, sample, how):
    run = read(SEPARATED[how](sample))
    assert times(run) == EXPECTED
    assert len(run.cells) == len(EXPECTED)


@pytest.mark.parametrize("title", ["Größe – €", "Замеры", "┌──┬──┐", "\x1b[1m32×32\x1b[0m"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_short_file_with_many_symbols_is_read_as_it_was_written(title, encoding):
    saved = f"{title}\n`x` in **µs** (10^-6 s)"
    assert text_module.lines_of(text_module.decoded(saved.encode(encoding), Path()), Path()) == [
        title.replace("\x1b[1m", "").removesuffix("\x1b[0m"),
        "`x` in μs (10^-6 s)",
    ]


@pytest.mark.parametrize("extra", [b"", b"\n"])
def test_a_file_that_does_not_decode_says_so(read, extra):
    with pytest.raises(FileError, match="not text in UTF-8, UTF-16 or Windows-1252"):
        read("測定　結果\n".encode("shift-jis") + LONG.encode() + extra)


@pytest.mark.parametrize("sample", [MARKDOWN, COMPARE])
def test_pasted_tables_with_decimal_commas(read, sample):
    assert times(read(decimal_commas(sample))) == EXPECTED


def test_the_same_table_results(read):
    rows = [f"{n};{b};{(n + b) / 1e3};{(n * b + 9) / 4e3}" for n in (2, 8, 32, 128) for b in (1, 4, 16)]
    clean = "n,batch,cusolver (ms),magma (ms)\n" + "\n".join(rows).replace(";", ",")
    messy = decimal_commas(
        "Results\r\n\r\nN;Batch;cuSOLVER [ms];MAGMA [ms]\r\n" + "\r\n".join(reversed(rows))
    )
    tables = [
        fit(read(content), FitOptions()).tables["thresholds"] for content in (clean, messy.encode("utf-16"))
    ]
    assert tables[0].entries["inv", "float32"].rules["any"]
    assert table_file.encode(tables[0]) == table_file.encode(tables[1])


@pytest.mark.parametrize(
    "content",
    [
        "n,batch,route,time_ms\n8,2,x,1.5",
        "n,batch,route,time (s)\n8,2,x,1.5e-3",
        "n,batch,route,time,unit\n8,2,x,1500000,ns",
        "n,batch,route,std_us,median_ms\n8,2,x,3,1.5",
        "n,batch,route,time\n8,2,x,1.5 ms",
        "n,batch,x_ms\n8.0,2.0,1.5 ± 0.1",
        "n,batch,x (us),y (us)\n8,2,1 500,n/a\n9,2,,\nTotal,,1500,",
        "shape,x (ms)\n(2, 8, 8),1.5",
        "shape,x (ms)\n2x8x8,1.5",
        "| shape | x (ms) |\n|-|-|\n| torch.Size([2, 8, 8]) | 1.5 |",
        "| shape | x (ms) |\n|-|-|\n| [2] 8 torch.float32 | 1.5 |",
        "| | x (ms) |\n|---|---|\n| batch size=2, n=8 | 1.5 |",
        "shape | x\n--- | ---\n(2, 8, 8) | 1.5\n\nTimes are in milliseconds.",
        "n,batch,x (ms),iterations\n8,2,1.5,100",
    ],
)
def test_units_and_shapes(read, content):
    assert times(read(content)) == {(8, 2, "x"): 1500}


def test_what_compare_really_prints(read):
    from torch.utils.benchmark import Compare, Measurement
    from torch.utils.benchmark.utils.common import TaskSpec

    def measurement(dtype, shape, route, seconds):
        label = f"linalg.inv {dtype}"
        return Measurement(
            1, [seconds] * 3, TaskSpec("", "", label=label, sub_label=str(shape), description=route)
        )

    compare = Compare(
        [
            measurement("torch.float32", (4, 32, 32), "cuSOLVER", 120e-6),
            measurement("torch.float32", (4, 32, 32), "MAGMA", 180e-6),
            measurement("torch.float32", (64, 64), "MAGMA", 300e-6),
            measurement("torch.float64", (2, 512, 512), "cuSOLVER", 0.0125),
        ]
    )
    compare.colorize()
    run = read(str(compare))
    assert {(c.problem.dtype, *c.problem.shape, c.route, c.samples[0]) for c in run.cells} == {
        ("float32", 32, 4, "cusolver", 120),
        ("float32", 32, 4, "magma", 180),
        ("float32", 64, 1, "magma", 300),
        ("float64", 512, 2, "cusolver", 12500),
    }


def test_flags_fill_in_and_a_default_is_announced(read):
    named = read(WIDE, ops=["cholesky_inverse"], dtypes=["float64"])
    assert (ops_and_dtypes(named), named.machines[0].notes) == ({("cholesky_inverse", "float64")}, ())
    assert "inv is assumed" in read(WIDE).machines[0].notes[0]
    assert ops_and_dtypes(read(LONG, dtypes=["float64"])) == {("inv", "float32")}


def test_a_gpu_column_keeps_machines_apart_and_a_word_marks_a_failure(read):
    run = read("gpu,n,batch,x (us)\nA,8,1,5\nB,8,1,OOM\na,9,1,6")
    assert [machine.name for machine in run.machines] == ["A", "B"]
    assert [cell.status for cell in run.cells] == ["ok", "failed", "ok"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("n,batch,x (fortnights)\n8,1,5", "line 1: the column 'x (fortnights)' has no known unit"),
        ("n,batch,x (us),y (hz)\n8,1,5,6", "line 1: the column 'y (hz)' has no known unit"),
        ("n,batch,x (us),magma\n8,1,5,6", "line 1: the column 'magma' has no known unit"),
        ("n,batch,route,time_min\n8,1,x,5", "line 1: the column 'time_min' has no known unit"),
        ("n,batch,x (us)\n8,1,5 min", "line 2: the time '5 min' has the unknown unit"),
        ("title\n\nn,batch,x (us)\n8,1,5\n8,2,-5", "line 5: the time '-5' is negative"),
        ("n,batch,x (us)\n8,1,0", "line 2: the time '0' is zero"),
        ("n\tbatch\tx (us)\n8\t1\t950\n8\t2\t1,234", "line 3: '1,234' is ambiguous"),
        ("n;batch;x (us)\n8;1;950\n8;2;1.234", "line 3: '1.234' is ambiguous"),
        ("n;batch;x (us)\n8;1;1,5\n8;2;2.5\n8;3;1,234", "line 4: '1,234' is ambiguous"),
        ("n,batch,x (us)\n8,1,63,8", "line 2: there are 4 cells under a header of 3"),
        ("n,batch,x (us)\n8.5,1,5", "line 2: n must be a whole number"),
        ("n,batch,x (us)\n8,1,5\n,2,5", "line 3: n is missing"),
        ("n,batch,x (us)\n8,1,5\neight,2,5", "line 3: 'eight' is not a number"),
        ("n,x (us),count\n8,5,64", "line 1: there is no batch column"),
        ("Batched\nn,x (us)\n8,5", "line 2: there is no batch column"),
        ("n,x (us)\n8,5\n8,9", "line 3: there is no batch column, and line 2 has the same n"),
        ("n,batch,time_us\n8,1,5", "line 1: there is a column of times, but none of routes"),
        ("n,batch,x (us),X (ms)\n8,1,5,6", "line 1: two columns are named 'x'"),
        ("n,batch,state,x (us)\n8,1,warm,5", "line 2: the state is 'warm'"),
        ("| shape | x (us) |\n| (4, 8, 9) | 5 |", "line 2: the shape '(4, 8, 9)' does not end in a square"),
        ("n,batch,nrhs,x (us)\n8,1,1,5\n8,1,8,9", "line 3: this times the same shape as line 2"),
        ("op,n,batch,nrhs,x (us)\nlu_solve,8,1,0,5", "line 2: nrhs must be a whole number from 1"),
        ("op,n,batch,upper,x (us)\ncholesky,8,1,both,5", "line 2: the factor is 'both'"),
        ("op,n,batch,trans,x (us)\nlu_solve,8,1,N,5\nlu_solve,8,1,T,9", "line 3: this times the same shape"),
        ("", "holds no table"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(read, content, message):
    with pytest.raises(FileError, match=re.escape(message)):
        read(content)


def test_a_file_past_the_limit_is_refused(read):
    with pytest.raises(FileError, match="past the limit"):
        read("\n" * (text_module.MAX_LINES + 1))


@settings(max_examples=400)
@given(
    sample=st.sampled_from([LONG, WIDE, MARKDOWN, COMPARE]),
    edits=st.lists(
        st.tuples(st.integers(0, 500), st.integers(0, 9), st.text('019.,;|"\n\t ()[]-ex²٣', max_size=4))
    ),
)
def test_damage_gives_timings_or_a_message(tmp_path_factory, sample, edits):
    for start, length, inserted in edits:
        sample = sample[:start] + inserted + sample[start + length :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(sample)
    with contextlib.suppress(FileError):
        assert all(time > 0 for cell in readers.read(path).cells for time in cell.samples)


@pytest.mark.parametrize(
    "content",
    [
        (SAMPLES / "solves.csv").read_text(),
        "Op;N;Batch;RHS;Uplo;stock (us)\ncholesky_solve;8;4;1;L;50\ncholesky_solve;8;4;n;U;70\ninv;8;4;;;90",
        "| shape | stock (us) |\n| cholesky_solve (4, 8, 8) nrhs=1, lower | 50 |\n"
        "| cholesky_solve (4, 8, 8), upper=True, nrhs=8 | 70 |\n| inv (4, 8, 8) | 90 |",
    ],
)
def test_nrhs_and_the_factor_are_read(read, content):
    found = {
        (c.problem.op, c.problem.get(NRHS), c.problem.get(UPPER)): c.samples[0]
        for c in read(content).cells
        if c.route == "stock"
    }
    assert found == {
        ("cholesky_solve", 1, False): 50,
        ("cholesky_solve", 8, True): 70,
        ("inv", None, None): 90,
    }


def test_a_file_that_gives_neither_serves_every_nrhs_and_both_factors(read):
    table = fit(read(WIDE, ops=["cholesky_solve"]), FitOptions()).tables["thresholds"]
    assert {
        table.choose("cholesky_solve", "float32", 256, 1024, nrhs=k, upper=k == 9) for k in (None, 1, 9)
    } == {"magma"}
