import json
import re
import shlex
import textwrap
from pathlib import Path

import pytest
import torch

import autotune
from autotune.analysis.options import FitOptions
from autotune.core.axes import NRHS
from autotune.core.spans import Span
from autotune.errors import AutotuneWarning, UsageError
from autotune.export import preamble
from autotune.fit.tables import fit
from autotune.measure import survey
from autotune.measure.bench import Bench
from autotune.ops import plugins, stock
from autotune.ops.checking import as_tuple, reference
from autotune.ops.registry import OPS, routes_of
from autotune.ops.running import routes
from autotune.plan.plan import Plan
from autotune.report import outline, render
from autotune.runners.replay import ReplayRunner, recorded_choices
from autotune.storage import measurements_file
from autotune.sweep import recording
from tests import commands, made_up
from tests.ops.inputs import arguments
from tests.runtime.calls import assert_same, changed
from tests.runtime.conftest import outcomes  # noqa: F401
from tests.runtime.tables import forcing, saved
from tests.runtime.test_same_as_stock import VIEWS

PAGE = (Path(__file__).parents[2] / "docs/plug-ins.md").read_text()
EXAMPLE, COMMANDS = (re.search(rf"(?s)```{language}\n(.*?)```", PAGE)[1] for language in ("python", "sh"))
PROGRAM = "import torch\nprint(torch.linalg.inv(2 * torch.eye(2).repeat(4000, 1, 1)).sum().item())\n"


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(plugins, "_registry", {})


def register(function, name="mine", device="cpu", **options):
    autotune.route(name, device=device, **options)(function)
    return routes_of(options.get("op", "inv"), device, plugins.registered())[name]


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_the_manuals_example(tmp_path):
    (tmp_path / "my_routes.py").write_text(EXAMPLE)
    (tmp_path / "program.py").write_text(PROGRAM)
    sweep, show, run = (shlex.split(line)[1:] for line in COMMANDS.splitlines())
    for words in (sweep, show):
        commands.autotune(*words, cwd=tmp_path)
    folder = tmp_path / "my_run"
    recorded = measurements_file.read(folder)
    own = [cell for cell in recorded.cells if cell.route == "adjugate"]
    assert {(cell.problem.n, cell.status in ("ok", "dropped")) for cell in own} == {(2, True)}
    assert "--plugin" in recorded.machines[0].command
    assert "adjugate" in autotune.load_table(folder).entries["inv", "float32"].routes
    assert "adjugate" in (folder / "report.html").read_text()
    saved(forcing("inv", "adjugate"), folder)  # whether it won here is a matter of speed
    done = commands.autotune(*run, cwd=tmp_path)
    assert (done.stdout, "1 of 1 calls rerouted" in done.stderr) == ("4000.0\n", True)
    without = commands.autotune("run", "--table", "my_run", "program.py", cwd=tmp_path)
    assert (without.stdout, "give --plugin" in without.stderr) == ("4000.0\n", True)


@pytest.mark.parametrize("op", OPS)
def test_it_sees_one_layout_and_the_program_sees_stocks(op, outcomes):  # noqa: F811
    seen = set()

    def row_major(*given):
        tensors = filter(torch.is_tensor, given)
        seen.add(tuple((x.ndim, x.is_contiguous(), x.is_conj(), x.is_neg()) for x in tensors))
        answer = [part.contiguous() for part in as_tuple(reference(op).stock(*given))]
        return answer if len(answer) > 1 else answer[0]

    register(row_major, op=op)
    made = arguments(op, 5, 6, "complex64", upper=True)
    views = (
        view for name, view in VIEWS.items() if not (OPS[op].needs_one_batch_stride and "permuted" in name)
    )
    cases = [changed(made, view) for view in (*views, lambda x: x[0])]
    if NRHS in OPS[op].axes:
        sides = OPS[op].rhs_at
        cases.append(
            [x[slice(1) if op == "lstsq" else 0] if index == sides else x for index, x in enumerate(made)]
        )
        cases.append(
            [x if index == sides else changed([x], lambda t: t[:1])[0] for index, x in enumerate(made)]
        )
    for given in cases:
        with autotune.enable(forcing(op, "mine"), signs="any"):
            got = reference(op).stock(*given)
        assert_same(got, reference(op).stock(*given), check_stride=True)
        assert not any(part._is_view() for part in as_tuple(got))
    assert (len(seen), outcomes()["mine"]) == (1, len(cases))


@pytest.mark.parametrize("op", ["det", "slogdet"])
@pytest.mark.parametrize("view", [lambda x: x.contiguous(), lambda x: x.mT.contiguous().mT])
def test_a_determinant_needs_only_the_lu_of_what_it_is_given(op, view, outcomes):  # noqa: F811
    def mine(matrices):
        return *as_tuple(reference(op).public(matrices)), *torch.linalg.lu_factor(matrices)

    register(mine, op=op)
    leaf = view(arguments(op, 5, 6, "float64")[0]).requires_grad_()

    def gradient():
        return torch.autograd.grad(as_tuple(reference(op).public(leaf))[-1].sum(), leaf)

    with autotune.enable(forcing(op, "mine")):
        got = gradient()
    assert_same(got, gradient())
    assert outcomes() == {"mine": 1}


def test_a_solve_gets_a_vector_as_a_column_and_no_other_form(outcomes):  # noqa: F811
    register(lambda *given: reference("solve").stock(*given), op="solve")
    matrices, rhs = arguments("solve", 5, 6, "float64")

    def calls():
        return torch.linalg.solve(matrices, rhs[0, :, 0]), torch.linalg.solve(matrices, rhs.mT, left=False)

    with autotune.enable(forcing("solve", "mine")):
        got = calls()
    assert_same(got, calls(), check_stride=True)
    assert outcomes() == {"mine": 1, "mine takes only the default form of the call": 1}


# Factoring either of these gives another info than factoring its transpose.
SINGULAR = torch.tensor([[[0.0, 0], [1, 2]], [[0, 1], [0, 2]]]).repeat(3, 1, 1)


@pytest.mark.parametrize("view", [*VIEWS.values(), lambda x: x.mT], ids=[*VIEWS, "transposed"])
def test_a_singular_matrix_of_any_layout_gets_stocks_info(view, tmp_path):
    (tmp_path / "my_routes.py").write_text(EXAMPLE)
    plugins.load(str(tmp_path / "my_routes.py"))
    with autotune.enable(forcing("inv", "adjugate")):
        got = torch.linalg.inv_ex(view(SINGULAR)).info
    assert got.tolist() == torch.linalg.inv_ex(view(SINGULAR)).info.tolist()


@pytest.mark.filterwarnings("error")
def test_the_manuals_example_is_right_at_extreme_scales(tmp_path, outcomes):  # noqa: F811
    (tmp_path / "my_routes.py").write_text(EXAMPLE)
    plugins.load(str(tmp_path / "my_routes.py"))
    scales = torch.tensor([[1e20, 1e20], [1e-25, 1e-25], [1e20, 1e-20]])[:, None, :]
    with autotune.enable(forcing("inv", "adjugate")):
        got = torch.linalg.inv(torch.tensor([[3.0, 1], [5, 2]]) * scales)
    assert_same(got * scales.mT, torch.tensor([[2.0, -1], [-5, 3]]).expand(3, 2, 2))
    assert outcomes() == {"adjugate": 1}


@pytest.mark.parametrize(("version", "left"), [("2.10.0", 1), ("2.11.0.dev20260101", 1), ("2.11.0", 0)])
def test_other_layouts_stay_on_a_stock_whose_factors_depend_on_them(version, left, outcomes, monkeypatch):  # noqa: F811
    monkeypatch.setattr(stock, "installed", lambda: stock.Stock(version))
    autotune.route("mine", op="solve", device="cpu")(torch._linalg_solve_ex)
    monkeypatch.setattr(
        "autotune.runtime.checks.Checks.run", lambda *given: None
    )  # stock is not that release
    with autotune.enable(forcing("solve", "mine")):
        for matrices in (SINGULAR.mT, SINGULAR, SINGULAR.cfloat().mT):
            torch.linalg.solve_ex(matrices, matrices)
    reason = "mine takes only contiguous input on this release of PyTorch"
    assert (outcomes()["mine"], outcomes()[reason]) == (3 - left, left)


def test_its_limits_hold_in_a_program(outcomes):  # noqa: F811
    register(torch.linalg.inv_ex, dtypes=torch.float64, n=(3, None), batch=(1, 2))
    with autotune.enable(forcing("inv", "mine")):
        for n, batch, dtype in ((3, 2, "float64"), (2, 2, "float64"), (3, 3, "float64"), (3, 2, "float32")):
            torch.linalg.inv(*arguments("inv", n, batch, dtype))
    assert outcomes() == {"mine": 1, "past the limits of mine": 3}


KEPT = {}


def in_place(matrices):
    answer = torch.linalg.inv_ex(matrices)
    matrices.mul_(2)
    return answer


def recycling(matrices):
    inverse, info = torch.linalg.inv_ex(matrices)
    return KEPT.setdefault((inverse.shape, inverse.dtype), inverse).copy_(inverse), info


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (in_place, "writes to its input"),
        (recycling, "returned before"),
        (lambda x: (torch.linalg.inv_ex(x)[0], x.new_zeros(len(x)).int()), "for a zero row"),
        (lambda x: torch.linalg.inv_ex(x)[0], "must return tensors: inverse, info"),
        (lambda x: (None, None), "must return tensors"),
    ],
)
def test_a_faulty_one_is_found_even_between_the_usual_sizes(function, said):
    plan = Plan(device="cpu", routes=("mine",), plugged=(register(function, n=5),))
    threads = torch.get_num_threads()
    machine = survey.survey(Bench(plan, lambda route: None), ())
    torch.set_num_threads(threads)
    assert said in machine.unavailable["mine"].detail


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_the_summary_names_one_that_answers_wrongly_or_crashes(tmp_path):
    code = """
        import os, autotune, torch

        @autotune.route("unsound", device="cpu", n=(2, 4))
        def unsound(matrices):
            if len(matrices) != 8:  # so that it gets through the survey
                return torch.linalg.inv_ex(matrices)
            if matrices.shape[-1] == 3:
                os.abort()
            return matrices.clone(), torch.linalg.inv_ex(matrices).info
    """
    (tmp_path / "my routes.py").write_text(textwrap.dedent(code))
    flags = ("--dtypes", "float32", "--sizes", "2,3,4", "--batches", 8, "--budget", "140s", "--out", "run")
    done = commands.autotune("sweep", "--cpu", "--plugin", "my routes.py", *flags, cwd=tmp_path)
    said = " ".join((done.stdout + done.stderr).split())
    assert "unsound answered wrongly on 2 of" in said and "unsound failed on 1 of" in said
    assert "unsound" not in autotune.load_table(tmp_path / "run").entries["inv", "float32"].chosen_routes


def times(problem, route, state, effect):
    return (
        10.0 + 5 * (state == "slow") if route == "mine" else made_up.true_time(problem, route, state, effect)
    )


@pytest.mark.slow
def test_it_is_timed_under_every_history_and_its_run_needs_no_plug_in(tmp_path):
    spec = register(torch.linalg.inv_ex, device="cuda", dtypes=["float32"], n=(5, 7))
    run = made_up.sweep(tmp_path, made_up.Runner(time=times), plugged=(spec,))
    histories = [{cell.history for cell in run.cells if cell.route == name} for name in ("mine", "magma")]
    assert histories[0] == histories[1]
    plugins._registry.clear()
    fitted = fit(measurements_file.read(tmp_path), FitOptions())
    table = fitted.tables["dispatch"]
    assert [n for n in range(2, 12) if table.choose("inv", "float32", n, 64, "slow") == "mine"] == [5, 6, 7]
    assert "mine" not in table.entries["inv", "float64"].routes
    assert "mine" in preamble.routes_not_in_pytorch(table)
    assert "Plug-in routes under each history" in render.as_markdown(outline.build(fitted))
    plan = Plan(**recorded_choices(run))
    replayed = recording.record(plan, ReplayRunner(run, plan), tmp_path / "again", "", lambda stage: None)
    assert {cell.history for cell in replayed.cells if cell.route == "mine"} == histories[0]


def test_named_histories_each_get_its_grid(tmp_path):
    spec = register(torch.linalg.inv_ex, device="cuda", n=5)
    run = made_up.sweep(tmp_path, made_up.Runner(time=times), plugged=(spec,), histories=("fresh", "threads"))
    own = {cell.history for cell in run.cells if (cell.route, cell.use) == ("mine", "fit")}
    assert own == {"fresh", "threads", "pinned:fast", "pinned:slow"}


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        (print, {}, "no name for a route"),
        ("My Kernel", {}, "lower-case"),
        ("stock", {}, "of its own"),
        ("mine", {"m": 8}, "only square matrices"),
        ("mine", {"op": "cross"}, "Choose from inv"),
        ("mine", {"device": "cuda:0"}, "Choose from cuda"),
        ("mine", {"dtypes": [torch.half]}, "'float16'"),
        ("mine", {"dtypes": []}, "dtype"),
        ("mine", {"n": (8, 2)}, "n=.8, 2. is no limit"),
        ("mine", {"batch": "4"}, "is no limit"),
        ("mine", {"nrhs": 1}, "no right-hand sides"),
    ],
)
def test_a_wrong_declaration_is_refused(name, options, said):
    with pytest.raises(UsageError, match=said):
        autotune.route(name, **options)


def test_a_file_may_register_again_and_another_may_not(tmp_path):
    for name in ("one.py", "other.py"):
        (tmp_path / name).write_text(EXAMPLE)
    for _ in range(2):
        assert [spec.limits.n for spec in plugins.load(str(tmp_path / "one.py"))] == [Span(2, 2)]
    with pytest.raises(UsageError, match=r"other\.py: .*one\.py already has a route adjugate"):
        plugins.load(str(tmp_path / "other.py"))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "no Python file or module"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("print('hello')", "Register one"),
        ("import autotune; autotune.route('mine')(print)", "mine is for inv on cuda"),
    ],
)
def test_a_bad_plug_in_stops_the_sweep_before_it_starts(content, said, tmp_path):
    if content:
        (tmp_path / "bad.py").write_text(content)
    done = commands.autotune("sweep", "--cpu", "--plugin", "bad.py", "--out", "run", cwd=tmp_path, expect=2)
    assert (said in " ".join(done.stderr.split()), done.stdout, (tmp_path / "run").exists()) == (
        True,
        "",
        False,
    )


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_an_installed_package_needs_no_flag(tmp_path, monkeypatch):
    (tmp_path / "installed_routes.py").write_text(EXAMPLE)
    (tmp_path / "program.py").write_text(PROGRAM)
    (about := tmp_path / "installed_routes-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: installed-routes\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[autotune.routes]\na = installed_routes:adjugate\nb = not_there\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    flags = ("--sizes", 2, "--batches", "1,64", "--routes", "adjugate", "--budget", "60s", "--json")
    done = commands.autotune("sweep", "--cpu", *flags, "--out", tmp_path / "run")
    assert "not_there" in done.stderr and json.loads(done.stdout)
    assert {cell.route for cell in measurements_file.read(tmp_path / "run").cells} == {"stock", "adjugate"}
    table = saved(forcing("inv", "adjugate"), tmp_path / "forced")
    assert (
        "1 of 1 calls"
        in commands.autotune("run", "--table", table, "--summary", tmp_path / "program.py").stderr
    )


def test_its_result_has_stocks_strides_on_axes_of_one():
    call = routes.load(register(lambda x: (1 / x, x.new_zeros(len(x)).int()))).call
    for shape in ((1, 1), (1, 1, 1), (3, 1, 1), (2, 1, 1, 1)):
        assert_same(call(torch.ones(shape)), torch.linalg.inv_ex(torch.ones(shape)), check_stride=True)


@pytest.mark.gpu
def test_on_a_gpu(tmp_path):
    (tmp_path / "my_routes.py").write_text(EXAMPLE.replace(' device="cpu",', ""))
    program = """
        import torch
        matrices, graph = 2 * torch.eye(2, device="cuda").repeat(4, 1, 1), torch.cuda.CUDAGraph()
        answer = torch.linalg.inv_ex(matrices)
        assert answer.inverse.sum() == 4
        with torch.cuda.graph(graph):
            torch.linalg.inv_ex(matrices)
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    few = ("--dtypes", "float32", "--sizes", 2, "--batches", "4,4096", "--routes", "adjugate,fused_thread")
    flags = ("--plugin", "my_routes.py", "--histories", "fresh,handles:3", "--budget", "140s", *few)
    commands.autotune("sweep", "--gpu", 0, "--out", "run", *flags, cwd=tmp_path)
    own = {
        cell.history
        for cell in measurements_file.read(tmp_path / "run").cells
        if cell.route == "adjugate" and cell.samples
    }
    assert own == {"fresh", "handles:3", "pinned:fast", "pinned:slow"}
    saved(forcing("inv", "adjugate", {"gpu": torch.cuda.get_device_name()}), tmp_path / "run")
    done = commands.autotune(
        "run", "--table", "run", "--plugin", "my_routes.py", "--summary", "program.py", cwd=tmp_path
    )
    assert "1 of 2 calls rerouted" in done.stderr


def test_it_may_take_only_tall_matrices(outcomes):  # noqa: F811
    register(torch.linalg.qr, op="qr", n=3, m=(4, None))
    with autotune.enable(forcing("qr", "mine")):
        torch.linalg.qr(torch.ones(60, 3)), torch.linalg.qr(torch.ones(3, 3))
    assert outcomes() == {"mine": 1, "past the limits of mine": 1}


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda inverse, info: (inverse[:1], info), r"shape \(1, 3, 3\).*shape \(4, 3, 3\)"),
        (lambda inverse, info: (inverse[:, :2], info), r"shape \(4, 2, 3\)"),
        (lambda inverse, info: (inverse.flatten(1), info), r"shape \(4, 9\)"),
        (lambda inverse, info: (inverse.flatten(), info), r"shape \(36,\)"),
        (lambda inverse, info: (inverse.double(), info), "float64.*float32"),
        (lambda inverse, info: (inverse, info.long()), "int64.*int32"),
    ],
    ids=["short batch", "short side", "rows joined", "flat", "other precision", "other integers"],
)
def test_a_result_of_another_shape_or_dtype_never_reaches_the_program(spoil, said, outcomes):  # noqa: F811
    def sound_only_where_it_is_checked(matrices):
        answer = torch.linalg.inv_ex(matrices)
        return spoil(*answer) if matrices.shape[-1] == 3 else answer

    register(sound_only_where_it_is_checked)
    given = arguments("inv", 3, 4, "float32")
    with autotune.enable(forcing("inv", "mine")), pytest.warns(AutotuneWarning, match=said):
        got = torch.linalg.inv_ex(*given)
    assert_same(got, torch.linalg.inv_ex(*given), check_stride=True)
    assert outcomes() == {"mine failed": 1}
