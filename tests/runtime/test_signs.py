"""Which calls of the SVD and of eigh are rerouted by default, and what `signs="any"` adds."""

import textwrap

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import autotune
from autotune.core.lesson import Lesson
from autotune.core.spans import Span
from autotune.ops import stock
from autotune.runtime import backends, dispatcher, learning
from autotune.runtime.tally import FOR_ITS_SIGNS
from tests import commands
from tests.ops.inputs import problem
from tests.runtime.calls import assert_same
from tests.runtime.tables import each_route, for_spec, forcing, portable, saved

LOOP = "lapack_loop"
NEED_NO_FLAG = {
    "svd": (
        torch.linalg.svdvals,
        torch.linalg.pinv,
        torch.pinverse,
        torch.linalg.matrix_rank,
        torch.linalg.cond,
        lambda x: torch.linalg.pinv(x, atol=x.new_full(x.shape[:-2], 0.5)),
        lambda x: torch.linalg.matrix_norm(x, 2),
        lambda x: torch.linalg.matrix_norm(x, "nuc"),
    ),
    "eigh": (
        torch.linalg.eigvalsh,
        lambda x: torch.linalg.pinv(x, hermitian=True),
        lambda x: torch.linalg.matrix_rank(x, hermitian=True),
    ),
}
each_with_signs = each_route(lambda spec: spec.op in NEED_NO_FLAG and spec.takes(problem(spec.op, 4, 6)))


def matrices(device="cpu"):
    return (torch.eye(4) * 3 + torch.rand(6, 4, 4, generator=torch.Generator().manual_seed(0))).to(device)


@each_with_signs
def test_vectors_stay_on_stock_unless_any_signs_are_accepted(spec, outcomes):
    given, function = matrices(spec.device), getattr(torch.linalg, spec.op)
    expected = function(given)
    with autotune.enable(for_spec(spec), force=True):
        NEED_NO_FLAG[spec.op][1](given)  # the same call of the op, where its signs cancel
        assert all(map(torch.equal, function(given), expected))
        assert outcomes() == {spec.name: 1, FOR_ITS_SIGNS: 1}
    with autotune.enable(for_spec(spec), force=True, signs=" Any"):
        function(given)
    assert outcomes()[spec.name] == 2


@each_with_signs
def test_the_functions_that_show_no_signs_need_no_flag(spec, outcomes):
    given = matrices(spec.device)
    with autotune.enable(for_spec(spec), force=True):
        got = [function(given) for function in NEED_NO_FLAG[spec.op]]
    assert outcomes() == {spec.name: len(got)}
    for own, function in zip(got, NEED_NO_FLAG[spec.op], strict=True):
        assert_same(own, function(given), check_stride=True)


def test_the_pseudo_inverse_is_rerouted_with_its_gradient_and_the_values_alone_are_not(outcomes):
    leaf = matrices().requires_grad_()

    def gradient():
        return torch.autograd.grad(
            torch.linalg.pinv(leaf).square().sum() + torch.linalg.svdvals(leaf).sum(), leaf
        )

    with autotune.enable(forcing("svd", LOOP)):
        got = gradient()
    assert outcomes() == {LOOP: 1, FOR_ITS_SIGNS: 1}
    assert_same(got, gradient())


def test_an_error_in_the_pseudo_inverse_does_not_leave_signs_open(outcomes):
    with autotune.enable(forcing("svd", LOOP)):
        with pytest.raises(RuntimeError, match="expected a tensor with 2 or more dimensions"):
            torch.linalg.pinv(torch.ones(3))
        torch.linalg.svd(matrices())
    assert outcomes() == {FOR_ITS_SIGNS: 1}


@pytest.mark.parametrize("wrong", ["all", True])
def test_other_signs_are_refused(wrong):
    with pytest.raises(autotune.AutotuneError, match=r"signs cannot be.*'any'"):
        autotune.enable(forcing("svd", LOOP), signs=wrong)


def test_a_function_is_no_op_to_ask_for():
    with pytest.raises(autotune.AutotuneError, match="Name svd instead"):
        autotune.enable(forcing("svd", LOOP), ops="pinv")


def test_a_problem_keeps_its_route_when_its_class_could_be_learnt_later(outcomes, monkeypatch):
    monkeypatch.setattr(learning, "memory", learning.Memory())
    monkeypatch.setattr(learning, "FIRST_PAUSE_S", 0)
    monkeypatch.setattr(learning.Race, "run", lambda race, *_: Lesson(race._problem, 1.0, {LOOP: 900.0}, {}))
    table, leaf = portable("qr", {LOOP: Span(1, 8)}), matrices().requires_grad_()
    with autotune.enable(table), monkeypatch.context() as patch:
        patch.setattr(backends.Cpu, "is_busy", lambda *_: True)
        loss = checkpoint(lambda x: torch.linalg.qr(x).Q.sin().sum(), leaf, use_reentrant=False)
    with autotune.enable(table):
        torch.linalg.qr(leaf[:5])  # of the same class, which would now learn that stock is faster
        loss.backward()
    assert (len(learning.memory.taught), outcomes()[LOOP], outcomes().total()) == (0, 3, 3)


def test_stock_fails_on_a_long_batch_of_eigenproblems_only_where_it_does_not_loop():
    fails = [
        stock.Stock(version).fails_on_size(problem("eigh", n, batch))
        for version, n, batch in [
            ("2.11.0", 3, 65535),
            ("2.11.0", 3, 65536),
            ("2.11.0", 33, 65536),
            ("2.12.0", 33, 65536),
        ]
    ]
    assert fails == [False, True, False, True]


@pytest.mark.parametrize(("cuda", "fails"), [("12.8", True), ("13.1", True), ("13.2", False)])
def test_stock_fails_on_very_many_right_hand_sides_only_up_to_cuda_13_1(cuda, fails):
    for op in ("lstsq", "solve_triangular"):
        assert stock.Stock("2.11.0", cuda=cuda).fails_on_size(problem(op, 4, 2, nrhs=524_281)) == fails


REFUSAL = (
    "cusolver error: CUSOLVER_STATUS_INVALID_VALUE, when calling `cusolverDnXsyevBatched_bufferSize(...)`"
)


@pytest.mark.parametrize(
    ("words", "is_rescued"), [(REFUSAL, True), ("linalg.eigh: it did not converge", False)]
)
def test_a_batch_that_stock_refuses_is_rescued_at_any_length(words, is_rescued, monkeypatch):
    real = dispatcher.stock_releasing_gil("_linalg_eigh")

    def refusing(given, *rest, **keywords):
        if given.shape[:-2].numel() > 2000:
            raise RuntimeError(words)
        return real(given, *rest, **keywords)

    monkeypatch.setattr(dispatcher, "stock_releasing_gil", lambda *_: refusing)
    given = matrices().repeat(400, 1, 1)
    with autotune.enable(forcing("eigh", LOOP), ops="eigh"):
        if is_rescued:
            got = torch.linalg.eigh(given)
        else:
            with pytest.raises(RuntimeError, match=words):
                torch.linalg.eigh(given)
    if is_rescued:
        assert_same(got, torch.linalg.eigh(given), check_stride=True)


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_the_commands_say_what_any_signs_would_save(tmp_path):
    program = """
        import torch
        matrices = torch.rand(6, 4, 4)
        for _ in range(3):
            torch.linalg.svd(matrices), torch.linalg.pinv(matrices[:5])
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    words = "--table", saved(forcing("svd", LOOP), tmp_path / "run"), tmp_path / "program.py"
    said = commands.autotune("run", "--summary", *words).stderr
    assert "3 of 6 calls rerouted" in said
    assert "With --signs any, the 3 calls that return vectors are expected to" in said
    said = commands.autotune("run", "--summary", "--signs", "any", *words).stderr
    assert ("6 of 6 calls rerouted" in said, "--signs" in said) == (True, False)
    lines = commands.autotune("trace", "--out", tmp_path / "calls.csv", *words).stderr.splitlines()
    # Both come from one line of the program, and are listed apart since only one needs the flag.
    assert {line.split()[3] for line in lines if line.startswith("svd")} == {"6×4×4", "5×4×4"}
