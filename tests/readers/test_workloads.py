from pathlib import Path

import pytest

from autotune import AutotuneError
from autotune.core.problem import Problem
from autotune.core.workload import WorkloadItem
from autotune.readers import workloads
from autotune.storage import workload_file
from tests.values import problem_at

VERSION_1 = Path(__file__).parents[1] / "samples" / "workload-version-1.csv"
CLEAN = "op,dtype,n,batch,calls\ninv,float32,4,1500,2000\ncholesky,float64,64,1,3\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, device="cuda", encoding="utf-8"):
        (tmp_path / "calls.csv").write_text(text, encoding)
        return workloads.read(tmp_path / "calls.csv", device)

    return from_text


def test_version_1_opens_whole():
    items, notes = workloads.read(VERSION_1, "cuda")
    written = workload_file.encode(WorkloadItem(d.problem, d.calls, "cuda") for d in items).decode()
    stored = VERSION_1.read_text().splitlines()
    assert ([line.split(",")[:8] for line in written.splitlines()], notes) == (
        [s.split(",")[:8] for s in stored],
        [],
    )


def test_version_2_opens_and_skips_what_is_not_tuned():
    items, notes = workloads.read(VERSION_1.with_name("workload-version-2.csv"), "cpu")
    assert [(str(item.problem), item.calls) for item in items] == [
        ("cholesky float32, n 6, batch 50, lower", 20),
        ("det float32, n 6, batch 50", 20),
        ("eigh float32, n 6, batch 50, lower, vectors", 20),
        ("inv float32, n 6, batch 50", 20),
        ("qr float32, n 3, batch 50, m 6, mode reduced", 20),
        ("solve float32, n 6, batch 50, nrhs 1", 20),
        ("solve_triangular float32, n 6, batch 50, nrhs 6, lower", 40),
        ("svd float32, n 6, batch 50, m 6, values, reduced", 20),
    ]
    assert notes[0].endswith("left out: multi_dot, norm.")
    assert all(said in notes[1] for said in ("inv (empty)", "lu_solve (adjoint is True)", "(not square"))


def test_a_typed_row_of_an_op_that_is_not_tuned_is_skipped(read):
    items, (note,) = read(CLEAN + "torch.linalg.ldl_factor,half,4,1,1\nCross,float32,0,1,1\n")
    assert (items, note.endswith(": cross, ldl_factor.")) == (read(CLEAN)[0], True)


@pytest.mark.parametrize(
    "text",
    [
        "My model\n\nOp;DType;N;Batch;Calls\n;;;;\nINV;Float32;4;1.500;2.000\n"
        "cholesky;double;64;1;3\nTotal;;;;2003",
        "| op | n | dtype | batch | count |\n|--|--|--|--|--|\n| torch.inverse | 4 | fp32 | 1,500 | 2000 |\n"
        "| linalg.cholesky_ex | 64 | float64 | 1 | 3 |",
        "op\tdtype\tshape\tcalls\ninv\tfloat32\t(3, 500, 4, 4)\t2e3\ncholesky\tfloat64\t64x64\t3.0",
        CLEAN.replace("2000", "1200") + "# later\n" + CLEAN.splitlines()[0] + "\ninv,float32,4,1500,800\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_files_as_people_save_them(text, encoding, read):
    assert read(text, encoding=encoding) == read(CLEAN)
    assert read(CLEAN)[0][1] == WorkloadItem(Problem("inv", "float32", 4, 1500), 2000)


def test_solve_means_the_op_in_every_version_and_nrhs_may_stand_in_a_remark(read):
    items, notes = read("op,n,batch,remark\nsolve,12,9,a repro (nrhs=n)\ncholesky_solve,5,1,\n")
    assert [item.problem for item in items] == [
        problem_at("cholesky_solve", "float32", 5, 1, 1, False),
        problem_at("solve", "float32", 12, 9, 12),
    ]
    assert len(notes) == 2


def test_rows_of_another_device_count_only_if_there_are_no_others(read):
    text = "op,dtype,n,batch,device\ninv,float32,3,1,cpu\n"
    assert len(read(text)[0]) == 1
    items, notes = read(text + "inv,float32,4,1,cuda:0\n")
    assert ([d.problem.n for d in items], len(notes)) == ([4], 1)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "holds no workload"),
        ("op,n,batch\n", "no rows"),
        ("op,n,batch\ncross,4,1", "no row that can be tuned.*cross"),
        ("op,n,batch\ncholeski,4,1", "line 2: the op is 'choleski'"),
        ("op,dtype,n,batch\ninv,half,4,1", "line 2: the dtype is 'half'"),
        ("op,n,batch\n\ninv,0,1", "line 3: n must be a whole number"),
        ("op,n,batch\ninv,4,", "line 2: .* not a number, as"),
        ("op,n,batch\ninv", "line 2: .* not a number, as"),
        ("op,n,batch\ninv,4,1,500", "line 2: there are 4 cells"),
        ("op,n,batch\ninv,1e99,1", "line 2: n must be from"),
        ("op,n,size\ninv,4,4", "two columns"),
        ("op,n,workload_version\ninv,4,3", "version 3.*Upgrade"),
    ],
)
def test_a_bad_file_gets_its_cause(text, said, read):
    with pytest.raises(AutotuneError, match=said):
        read(text)


def test_too_many_rows_are_refused(read):
    with pytest.raises(AutotuneError, match="limit"):
        read(CLEAN * 40_000)


def test_a_form_of_a_solve_shares_the_rules_of_its_default(read):
    header = "op,dtype,n,batch,nrhs,left,trans\n"
    assert read(header + "lu_solve,float32,8,2,3,false,T") == read(header + "lu_solve,float32,8,2,3,,")


def test_calls_that_stay_on_stock_are_left_out_with_a_note(read):
    items, notes = read(
        "op,dtype,M,n,batch,adjoint\nlu_factor,float32,8,8,2,\nlu_factor,float32,900,8,3,\n"
        "lu_factor,float32,,4,2,False\ncholesky_solve,float32,8,8,2,True"
    )
    assert [item.problem.shape for item in items] == [(4, 2), (8, 2)]
    assert [("m is not n" in note, "adjoint is true" in note) for note in notes] == [
        (True, False),
        (False, True),
    ]
    with pytest.raises(AutotuneError, match=r"no row that can be tuned.*m is not n"):
        read("op,m,n\nlu_factor,9,8")


def test_raised_numbers_and_ops_in_words(read):
    ((item,), _) = read("op,n,batch,calls\nLU factorization,32²,2¹⁰,10³")
    assert (item.problem, item.calls) == (Problem("lu_factor", "float32", 32, 1024), 1000)


@pytest.mark.parametrize(
    "text",
    [
        "op,m,n,batch,full_matrices\nsvd,100,12,256,false",
        "Op;M;N;Batch;Full matrices\ntorch.linalg.svd;100;12;256;0",
        "op,n,full_matrices\nSVD,256x100x12,reduced",
        'op,n\npinv,"(256, 100, 12)"',
    ],
)
def test_a_tall_matrix_and_its_options_as_people_type_them(text, read):
    ((item,), _) = read(text)
    assert str(item.problem) == "svd float32, n 12, batch 256, m 100, vectors, reduced"


def test_a_call_that_was_traced_before_its_op_was_tuned_may_be_empty_or_of_any_dtype(read):
    header, *rows = VERSION_1.with_name("workload-version-2.csv").read_text().splitlines()
    odd = ["qr,float32,0,1,,,1,cpu,2,6,0.1,", "svd,float16,3,1,,,1,cpu,2,6,0.1,"]
    items, notes = read("\n".join([header, *rows, *odd]), "cpu")
    assert items == read("\n".join([header, *rows]), "cpu")[0]
    assert all(said in notes[1] for said in ("qr (empty)", "svd (the dtype is float16)"))
