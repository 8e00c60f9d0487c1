"""Tables as people post them, where the words around the numbers matter. All timings are made up."""

import json
import re

import pytest

from autotune import load_table
from autotune.errors import FileError
from tests.commands import autotune

TABLE = "| n | batch | old (us) | new (us) |\n|---|---|---|---|\n| 8 | 2 | 5 | 7 |\n"
OTHER_TIMES = TABLE.replace("5 | 7", "50 | 70")


def found(run, *fields):
    def field(cell, name):
        return cell.samples[0] if name == "us" else (cell.problem.record | {"route": cell.route})[name]

    return {
        tuple(field(cell, name) for name in fields) if fields[1:] else field(cell, *fields)
        for cell in run.cells
    }


def notes(run):
    return " ".join(run.machines[0].notes)


@pytest.mark.parametrize(
    ("sizes", "batch", "expected"),
    [
        (["32²", "128²"], "8", {(32, 8), (128, 8)}),
        (["2²", "10²"], "2³", {(2, 8), (10, 8)}),
        (["32<sup>2</sup>", "4^2"], "2**10", {(32, 1024), (4, 1024)}),
        (["2²", "2⁵", "10²", "7"], "10³", {(4, 1000), (32, 1000), (100, 1000), (7, 1000)}),
        (
            ["8 x 32²", "(8, 16²)", "[8] 12²", "(2³, 4, 4)", "n=6², batch=8"],
            "8",
            {(n, 8) for n in (32, 16, 12, 4, 6)},
        ),
    ],
)
def test_a_raised_number_is_a_square_or_a_power(read, sizes, batch, expected):
    rows = "".join(f"| {size} | {batch} | 1.5×10³ |\n" for size in sizes)
    run = read(f"| size | batch | x¹ (us) |\n{rows}")
    assert (found(run, "n", "batch"), found(run, "route", "us")) == (expected, {("x", 1500)})


@pytest.mark.parametrize(
    "content",
    [
        "n,batch,CPU (us),old (us),new (us)\n8,2,1,5,7",
        "Compared with the CPU\nn,batch,cpu_time (us),old (us),new (us)\n8,2,1,5,7",
        "On an H100\nn,batch,numpy (us),old (us),new (us)\n8,2,1,5,7",
        "n,batch,route,time_us\n8,2,torch cpu,1\n8,2,old,5\n8,2,new,7",
        "device,n,batch,old (us),new (us)\ncpu,8,2,50,70\ncuda:0,8,2,5,7",
        "| shape | old (us) | new (us) |\n| (2, 8, 8) cpu | 50 | 70 |\n| (2, 8, 8) cuda | 5 | 7 |",
        f"### CPU\n{OTHER_TIMES}\n### CUDA\n{TABLE}",
        f"{TABLE}\nAnd on a Xeon:\n{OTHER_TIMES}\nAgain:\n{OTHER_TIMES}",
    ],
)
def test_cpu_timings_are_left_out_with_a_note(read, content):
    run = read(content)
    assert found(run, "route", "us") == {("old", 5), ("new", 7)}
    assert len(run.machines) == 1
    assert re.search("no GPU route|of the CPU", notes(run))


def test_cpu_timings_stay_if_they_are_all_or_are_asked_for(read):
    assert found(read(f"On the CPU\n{TABLE}"), "route") == {"old", "new"}
    assert found(read(TABLE.replace("old", "numpy")), "route") == {"numpy", "new"}
    assert found(read(TABLE.replace("old", "cpu"), asked_for=["cpu"]), "route") == {"cpu", "new"}
    assert found(read("CPU: Xeon\n" + TABLE.replace("old", "magma")), "route") == {"magma", "new"}


@pytest.mark.parametrize(
    ("title", "op", "dtype"),
    [
        ("LU solve on the card, torch.float64", "lu_solve", "float64"),
        ("Batched LU decomposition", "lu_factor", "float32"),
        ("LU, fp64", "lu_factor", "float64"),
        ("./testing_zpotrf_batched", "cholesky", "complex128"),
        ("cublasDgetrsBatched", "lu_solve", "float64"),
        ("Matrix inversion via LU factorization, which should solve this", "inv", "float32"),
        ("Timings of `torch.linalg.lstsq`.", "lstsq", "float32"),
        ("Least-squares fits", "lstsq", "float32"),
        ("The pseudo-inverse", "pinv", "float32"),
        ("torch.linalg.matrix_exp", "matrix_exp", "float32"),
        ("linalg.solve_ex", "solve", "float32"),
    ],
)
def test_an_op_named_in_words_above_or_below(read, title, op, dtype):
    for content in (f"{title}\n\n{TABLE}", f"{TABLE}\n{title}\n", f"{title.upper()}\n{TABLE}"):
        assert found(read(content), "op", "dtype") == {(op, dtype)}


def test_captions_below_their_tables(read):
    run = read(f"{TABLE}\nTable 1: cholesky\n\n{OTHER_TIMES}\nTable 2: inverse\n")
    assert found(run, "op", "us") == {("cholesky", 5), ("cholesky", 7), ("inv", 50), ("inv", 70)}


@pytest.mark.parametrize(
    ("title", "flag", "op"),
    [
        ("Inverse", "cholesky_inverse", "cholesky_inverse"),
        ("Solves", "lu_solve", "lu_solve"),
        ("Inverse, and no det", "inv", "inv"),
        ("lstsq", "inv", "lstsq"),
        ("Cholesky", "inv", "cholesky"),
    ],
)
def test_the_flag_settles_a_title_but_does_not_overrule_it(read, title, flag, op):
    assert found(read(f"{title}\n{TABLE}", ops=[flag]), "op") == {op}


def test_the_files_name_is_the_last_resort(read):
    run = read(TABLE, name="cholesky-inverse-2021.csv")
    assert (found(run, "op"), "cholesky-inverse-2021.csv" in notes(run)) == ({"cholesky_inverse"}, True)
    assert found(read(TABLE, name="qr.csv", ops=["inv"]), "op") == {"inv"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("lu_solve CUSOLVER,lu_solve MAGMA", {("lu_solve", "cusolver"), ("lu_solve", "magma")}),
        ("inv_magma,cholesky_magma", {("inv", "magma"), ("cholesky", "magma")}),
        ("det before,inv before", {("det", "det before"), ("inv", "inv before")}),
        ("lu_inv,chol_inv", {("inv", "lu_inv"), ("inv", "chol_inv")}),
        ("old_magma,new_cusolver", {("inv", "magma"), ("inv", "cusolver")}),
        ("old_magma,new_magma", {("inv", "old_magma"), ("inv", "new_magma")}),
        ("with magma,without magma", {("inv", "magma"), ("inv", "without magma")}),
        ("magma_batched,lapack_lu_solve", {("inv", "magma_batched"), ("inv", "lapack_lu_solve")}),
    ],
)
def test_an_op_or_a_library_in_a_routes_name(read, names, expected):
    one, other = names.split(",")
    assert found(read(f"n,batch,{one} (us),{other} (us)\n8,2,5,7"), "op", "route") == expected
    assert found(read(f"n,batch,route,time_us\n8,2,{one},5\n8,2,{other},7"), "op", "route") == expected


def test_a_dtype_in_a_columns_name_and_a_library_in_a_title(read):
    run = read("n,batch,magma fp32 (us),magma fp64 (us)\n8,2,5,7")
    assert found(run, "dtype", "route", "us") == {("float32", "magma", 5), ("float64", "magma", 7)}
    run = read("MAGMA\nn,batch,time (us)\n8,2,5\n\ncuSOLVER\nn,batch,time (us)\n8,2,7")
    assert found(run, "route", "us") == {("magma", 5), ("cusolver", 7)}


@pytest.mark.parametrize(
    ("label", "nrhs"),
    [("(2, 6, 6)  (2, 6, 48)", 48), ("(2, 6, 3), (2, 6, 6)", 3), ("2x6x6 2x6x6", 6), ("(2, 6, 6) (2, 6)", 1)],
)
def test_a_second_shape_is_the_right_hand_sides(read, label, nrhs):
    run = read(f"lu_solve\n| shape | x (us) |\n| {label} | 5 |")
    assert found(run, "n", "batch", "nrhs") == {(6, 2, nrhs)}


@pytest.mark.parametrize(
    "cell",
    [
        "0.5 ***slower", "0.5 slower", "0.5 (was 0.9)", "0.5 ⚠", "0.5 <- best", "**500** us",
        "500 µs ± 410 ns per loop (mean ± std. dev. of 7 runs)", "500 us per loop", "0.0005 (s)",
    ],
)  # fmt: skip
def test_a_remark_after_a_time(read, cell):
    run = read(f"| Dimensions | x (ms) | Improvement factor |\n| 2 x 8 x 8 | {cell} | 0.3 |")
    assert found(run, "n", "batch", "route", "us") == {(8, 2, "x", 500)}


def test_a_missing_batch_comes_from_the_title_or_is_one(read):
    run = read("[<class 'numpy.float64'>]\n\tsize, x (ms)\n\t200, 0.5")
    assert (found(run, "dtype", "n", "batch"), "single matrices" in notes(run)) == (
        {("float64", 200, 1)},
        True,
    )
    run = read("batch size = 1,024\nn,x (ms)\n8,1\n\nBatches of 4\nsize,x (ms)\n8x8,2")
    assert found(run, "batch", "us") == {(1024, 1000), (4, 2000)}
    assert found(read("| shape | x (us) |\n| batch=4, 8x8 | 5 |"), "batch") == {4}


TESTER = """% Usage: ./testing_dgetrf_batched [options]

% BatchCount   M     N    CPU Gflop/s (ms)   MAGMA Gflop/s (ms)   CUBLAS Gflop/s (ms)   ||PA-LU||/(||A||*N)
%==========================================================================================================
        40    96    96      1.00 (  23.59)     51.65 (   0.46)       7.66 (   3.08)     1.2e-18   ok
       300    96    96     ---   (  ---  )    185.09 (1000.96)      ---   (  ---  )     ---
"""


def test_magmas_tester_has_its_times_in_brackets(read):
    run = read(TESTER)
    assert found(run, "op", "dtype", "n") == {("lu_factor", "float64", 96)}
    assert found(run, "batch", "route", "us") == {
        (40, "magma", 460),
        (40, "cublas", 3080),
        (300, "magma", 1000960),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("n,batch,x (us)\n8,1,5\n32²,1,5", "line 3: it is not clear what '32^2' means"),
        ("n,batch,x (us)\n10²,1,5", "may mean 10 or 100"),
        ("n,batch,x (us)\n8,1,0.35¹", "line 2: '0.35^1' is not a number"),
        ("n,batch,x (us)\n8₂,1,5", "line 2: '8†2' is not a number"),
        ("n,batch,x (us)\n8,1,5 / 7", "line 2: '5 / 7' is not a number"),
        ("n;batch;x (us)\n8;1;100 loops, best of 3: 44 us per loop", "line 2"),
        ("n,batch,x (us),y (us)\n8,1,1e300,1e-300", "line 2: the time '1e300' is out of range"),
        ("m,n,batch,x (us)\n8,8,1,5\n16,8,1,5", "line 3: the matrix has 16 rows and 8 columns"),
        ("pinv\n| shape | x (us) |\n| (4, 9, 8) | 5 |", "(the op is pinv)"),
        (f"Inverse and det\n{TABLE}", "of det, inv. Give one with --ops"),
        (f"{TABLE}\nqr\n{OTHER_TIMES}", "names no op, though a later one does. Give it with --ops"),
        (
            "n,batch,inv (us),qr (us)\n8,1,5,7",
            "the ops inv, qr. If they are ways to compute one op, name it with --ops",
        ),
        ("Inverse\nn,batch,qr magma (us),qr cusolver (us)\n8,1,5,7", "of inv, qr. Give one with --ops"),
        (f"MAGMA\n{TABLE}\ncuSOLVER\n{OTHER_TIMES}", "under another setting"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, content, message):
    with pytest.raises(FileError, match=re.escape(message)):
        read(content)


@pytest.mark.slow
def test_no_command_takes_a_file_of_one_op_for_another(tmp_path):
    rows = "".join(f"{n},{b},{n},{b * 9}\n" for n in (4, 16, 64) for b in (1, 4, 16))
    for op in ("inv", "lstsq"):
        (tmp_path / op).write_text(f"linalg.{op}\nn,batch,old_magma (us),new_cusolver (us)\n{rows}")
    refused = autotune("fit", "lstsq", "--ops", "inv", "--out", "run", cwd=tmp_path, expect=2)
    assert "There are timings of lstsq" in refused.stderr
    autotune("fit", "inv", "--baseline", "old_magma", "--out", "run", cwd=tmp_path)
    assert load_table(tmp_path / "run").entries["inv", "float32"].routes == ("cusolver", "old_magma")
    scored = json.loads(autotune("score", "run/dispatch.json", "inv", "--json", cwd=tmp_path).stdout)
    assert scored["states"]["any"]["shapes"] == 9
    assert "nothing that" in autotune("score", "run/dispatch.json", "lstsq", cwd=tmp_path, expect=1).stderr


@pytest.mark.parametrize(
    "text", ["qr\n| shape | x (us) |\n| (4, 9, 8) | 5 |", "op,M,N,batch,x (us)\nQR,9,8,4,5"]
)
def test_an_op_for_tall_matrices_may_have_them(text, read):
    assert [str(cell.problem) for cell in read(text).cells] == ["qr float32, n 8, batch 4, m 9"]


def test_routines_that_one_file_compares_stay_apart(read):
    text = "op,n,batch,x (us)\n" + "".join(f"{op},8,4,5\n" for op in ("svd", "svdvals", "gesvdj"))
    assert found(read(text), "op") == {"svd", "svdvals", "gesvdj"}
