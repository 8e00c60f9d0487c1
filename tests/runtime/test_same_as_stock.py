"""With any route forced, a program sees what it sees on stock."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import autotune
from autotune.core.axes import NRHS, M
from autotune.core.names import DTYPES
from autotune.ops.registry import OPS
from tests.ops.inputs import arguments_for
from tests.runtime.calls import Passing, arguments, assert_same, call, changed, problems
from tests.runtime.tables import each_route, for_spec

pytestmark = pytest.mark.filterwarnings("error::autotune.AutotuneWarning")

VIEWS = {
    "as made": lambda x: x,
    "row-major": lambda x: x.contiguous(),
    "conjugated": lambda x: x.conj(),
    "negated": lambda x: x if x.dtype == torch.int32 else torch._neg_view(-x),
    "strided": lambda x: torch.stack([x, x], dim=-1)[..., 0],
    "nested": lambda x: x.unflatten(0, (2, 1, -1)),
    "nested and permuted": lambda x: x.unflatten(0, (2, -1)).transpose(0, 1),
    "expanded": lambda x: x[:1].expand(x.shape),
}


@each_route()
@pytest.mark.parametrize("dtype", DTYPES)
def test_values_and_strides_for_every_view_with_the_input_kept(spec, dtype, both):
    for name, view in VIEWS.items():
        if OPS[spec.op].needs_one_batch_stride and "permuted" in name:
            continue  # stock raises
        given = changed(arguments(spec, dtype), view)
        before = changed(given, torch.clone)
        got, expected = both(lambda given=given: call(spec, given))
        assert_same(got, expected, check_stride=True)
        assert [(x._is_view(), x.is_conj()) for x in got] == [(x._is_view(), x.is_conj()) for x in expected]
        count = len(OPS[spec.op].inputs)
        torch.testing.assert_close(given[:count], before[:count], atol=0, rtol=0)


@each_route()
def test_single_matrices_sizes_of_one_and_both_factors(spec, both):
    loosely = 5 if spec.op == "eig" else 1  # at n 130, LAPACK's own result is 1.5e-4 from the exact one
    for upper in (False, True):
        for shape in problems(spec, [(1, 1), (1, 3), (4, 1), (40, 1), (130, 2)], upper=upper):
            given = arguments_for(shape, spec.device)
            for viewed in [given, *[changed(given, lambda x: x[0])] * (shape.batch == 1)]:
                assert_same(*both(lambda viewed=viewed: call(spec, viewed)), loosely, check_stride=True)


@each_route(lambda spec: NRHS in OPS[spec.op].axes)
def test_broadcasting(spec, both):
    given = arguments(spec)
    sides = OPS[spec.op].rhs_at
    one_side = [
        x[slice(1) if spec.op == "lstsq" else 0] if index == sides else x for index, x in enumerate(given)
    ]
    one_factor = [x if index == sides else changed([x], lambda t: t[:1])[0] for index, x in enumerate(given)]
    for each in (one_side, one_factor):
        assert_same(*both(lambda each=each: call(spec, each)), check_stride=True)


def outcome(function):
    try:
        return function()
    except Exception as error:
        return type(error), str(error).split("\nException raised from")[0]


@each_route()
def test_empty_and_wrong_calls_are_left_to_stock(spec, both):
    given = arguments(spec)
    empty = changed(given, lambda x: x[:0])
    assert_same(*both(lambda: call(spec, empty), rerouted=False), check_stride=True)
    wrong = [changed(given, lambda x: x.long()), changed(given, lambda x: x[0, 0])]
    if spec.op != "lu_factor" and M not in OPS[spec.op].axes:
        wrong.append(changed(given, lambda x: x[:, 1:]))
    if NRHS in OPS[spec.op].axes:
        wrong += [[given[0][:4], *given[1:]]]
    if NRHS in OPS[spec.op].axes and spec.op != "solve_triangular":  # stock casts there
        wrong += [[given[0].double(), *given[1:]]]
    for each in wrong:
        got, expected = both(lambda each=each: outcome(lambda: call(spec, each)), rerouted=False)
        assert issubclass(expected[0], Exception)
        assert got == expected


@each_route(lambda spec: NRHS in OPS[spec.op].axes and spec.device == "cuda")
def test_tensors_on_different_devices_get_stocks_message(spec):
    given = arguments(spec)
    for at in range(len(OPS[spec.op].inputs)):
        mixed = [x.cpu() if index == at else x for index, x in enumerate(given)]
        expected = outcome(lambda mixed=mixed: call(spec, mixed))
        with autotune.enable(for_spec(spec), force=True):
            call(spec, given)  # so that there is a short way for these shapes
            got = outcome(lambda mixed=mixed: call(spec, mixed))
        assert (got, expected[0]) == (expected, RuntimeError)


RAISING = {
    "inv": (torch.linalg.inv, torch.inverse, lambda x: torch.linalg.inv_ex(x, check_errors=True)),
    "solve": (
        lambda x: torch.linalg.solve(x, x[..., 0]),
        lambda x: torch.linalg.solve_ex(x, x, check_errors=True),
    ),
    "lu_factor": (torch.linalg.lu_factor, lambda x: torch.linalg.lu_factor_ex(x, check_errors=True)),
    "cholesky": (torch.linalg.cholesky, lambda x: torch.linalg.cholesky_ex(x, check_errors=True)),
}


@each_route(lambda spec: spec.op in RAISING)
def test_a_singular_matrix_raises_stocks_error(spec, both):
    matrices = arguments(spec)[0]
    for function in RAISING[spec.op]:
        assert_same(*both(lambda function=function: function(matrices)))
    matrices[3, :, 2] = matrices[3, 2] = 0
    for function in RAISING[spec.op]:
        got, expected = both(lambda function=function: outcome(lambda: function(matrices)))
        assert issubclass(expected[0], RuntimeError)
        assert got == expected


@each_route(lambda spec: spec.op in ("inv", "cholesky_solve"))
def test_out_is_filled_and_returned(spec, both):
    given = arguments(spec)
    function = torch.linalg.inv if spec.op == "inv" else torch.cholesky_solve

    def into_out():
        out = torch.zeros_like(given[0])
        assert function(*given, out=out) is out
        return out

    # PyTorch fills the `out` of cholesky_solve from the functional overload.
    assert_same(*both(into_out, rerouted=spec.op != "inv"), check_stride=True)


def of_first(spec, given):
    return lambda first: call(spec, [first, *given[1:]])[0]


@each_route()
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_autograd_in_both_modes_and_twice_over(spec, dtype, both):
    given = arguments(spec, dtype)
    function = of_first(spec, given)

    def derivatives():
        leaf = given[0].clone().requires_grad_()
        (first,) = torch.autograd.grad(function(leaf).abs().square().sum(), leaf, create_graph=True)
        (second,) = torch.autograd.grad(first.abs().square().sum(), leaf)
        return first, second, torch.func.jvp(function, (given[0],), (given[0],))[1]

    assert_same(*both(derivatives), loosely=1e3)


@each_route()
def test_vmap(spec, both):
    given = changed(arguments(spec), lambda x: x.unflatten(0, (2, -1)))
    axes = tuple(0 if isinstance(value, torch.Tensor) else None for value in given)
    assert_same(*both(lambda: torch.vmap(lambda *each: call(spec, each), axes)(*given)))


class Subclass(torch.Tensor):
    pass


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@each_route()
def test_autocast_and_other_modes(spec, both):
    given = arguments(spec)
    for mode in (
        lambda: torch.autocast(spec.device, torch.bfloat16),
        torch.inference_mode,
        Passing,
        lambda: torch.device("meta"),
        lambda: default_dtype(torch.float64),
    ):

        def in_mode(mode=mode):
            with mode():
                return call(spec, given)

        assert_same(*both(in_mode), check_stride=True)
    got, expected = both(lambda: call(spec, changed(given, lambda x: x.as_subclass(Subclass))))
    assert type(got[0]) is type(expected[0]) is Subclass
    assert_same(got, expected)


@each_route(lambda spec: spec.device == "cuda" or spec.name == "lapack_triangular")
def test_compile(spec, both):
    given = arguments(spec)
    torch.compiler.reset()
    compiled = torch.compile(lambda *each: call(spec, each), fullgraph=spec.op != "lstsq")  # as on stock
    assert_same(both(lambda: compiled(*given))[0], call(spec, given), check_stride=True)


@each_route(lambda spec: spec.name in ("lapack_solve", "fused_warp") and spec.op == "inv")
def test_dynamo_keeps_out_of_the_kernel(spec, both):
    given, graphs = arguments(spec), []
    torch.compiler.reset()
    uncompiled = torch.compiler.disable(lambda x: torch.linalg.inv_ex(x), recursive=False)
    compiled = torch.compile(lambda x: uncompiled(x), backend=lambda graph, _: graphs.append(graph) or graph)
    assert_same(*both(lambda: compiled(*given)))
    assert not graphs


@each_route()
def test_threads(spec, outcomes):
    inputs = [arguments(spec, seed=seed) for seed in range(4)]
    call(spec, inputs[0])  # stock's first call must not come from several threads at once
    together = threading.Barrier(len(inputs))

    def work(given):
        together.wait()
        if spec.device == "cpu":
            return [call(spec, given)[0] for _ in range(30)]
        with torch.cuda.stream(torch.cuda.Stream()):
            return [call(spec, given)[0] for _ in range(30)]

    def in_threads():
        with ThreadPoolExecutor(len(inputs)) as pool:
            answers = [answer for own in pool.map(work, inputs) for answer in own]
        if spec.device == "cuda":
            torch.cuda.synchronize()
        return torch.stack(answers)

    expected = torch.stack([call(spec, given)[0] for given in inputs for _ in range(30)])
    expected.sum().item()
    with autotune.enable(for_spec(spec), force=True, signs="any"):
        assert_same(in_threads(), expected)
    assert outcomes() == {spec.name: 120}
