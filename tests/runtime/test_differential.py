"""Every public function beside stock on hard input. Only what docs/guarantees.md lists may differ."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch

import autotune
from autotune.core.axes import M
from autotune.core.names import DTYPES
from autotune.ops.checking import as_tuple, small_values
from autotune.ops.registry import OPS
from tests.runtime import hard_calls
from tests.runtime.hard_calls import FUNCTIONS, NEARLY_SINGULAR, NOT_FINITE, REGULAR, SINGULAR
from tests.runtime.tables import DIRECT, for_spec
from tests.threads import side_by_side

pytestmark = pytest.mark.filterwarnings("error::autotune.AutotuneWarning")

SQUARE = {"cpu": [(3, 3), (12, 12)], "cuda": [(3, 3), (12, 12), (40, 40), (132, 132)]}
OTHER_SIDES = {"cpu": [(9, 4)], "cuda": [(4, 2), (3, 7), (70, 9)]}
BATCH = 5
# These are as well determined by a singular matrix as by any other.
STABLE = ("Q times R", "svd", "torch.svd", "svdvals", "2-norm", "nuclear norm", "eigh", "eigvalsh")
STABLE += ("eig", "eigvals", "matrix_exp", "torch.matrix_exp")
BY_LU = ("inv", "lu_factor", "solve", "slogdet")
READS_NAN_AS_ZERO = ("inv", "lu_factor", "solve", "det", "slogdet")  # in stock's LU of a single matrix


@dataclass(frozen=True)
class Raised:
    kind: type
    words: str


@dataclass
class Case:
    op: str
    function: str
    name: str
    kind: str
    given: tuple
    stocks_and_exact_values: tuple = ()

    def ask_stock(self, device):
        if self.function in ("svdvals", "eigvalsh") and self.name.startswith("graded"):
            matrices, rhs = self.given
            stocks = [
                replace(self, given=(matrices * factor, rhs)).outcome(device)[0][-1:] / factor
                for factor in small_values.MULTIPLES
            ]
            exact = small_values.exact_sizes(matrices.reshape(-1, *matrices.shape[-2:])[-1:])
            self.stocks_and_exact_values = torch.stack(stocks), exact
        return self.outcome(device)

    def exact(self):
        """For subnormal input: the results for a multiple of it that is not, scaled back."""
        scale = 2.0**60
        results = replace(self, given=tuple(each * scale for each in self.given)).outcome("cpu")
        if self.op == "inv":
            results[0] *= scale
        elif self.op == "slogdet":
            results[-1] -= self.given[0].shape[-1] * math.log(scale)
        elif self.op == "lu_factor":
            results[0] /= scale
        return results

    def on_the_cpu(self):
        """A second opinion. Two codes may round alike, so QR's is the furthest on a few multiples."""
        plain = self.outcome("cpu")
        if self.op not in ("qr", "lstsq") or not self.name.startswith("graded") or isinstance(plain, Raised):
            return plain
        others = []
        for factor in small_values.MULTIPLES:
            others.append(replace(self, given=tuple(each * factor for each in self.given)).outcome("cpu"))
            others[-1][-1] /= factor if self.op == "qr" else 1
        return [
            max(each, key=lambda other: (other - each[0]).abs().max()) for each in zip(*others, strict=True)
        ]

    def outcome(self, device):
        """The results have one row for each matrix."""
        count = self.given[0].shape[:-2].numel()
        try:
            results = FUNCTIONS[self.op][self.function](*(each.to(device) for each in self.given))
        except RuntimeError as error:
            # cuSOLVER's code for a matrix with NaN changes from one call of stock to the next.
            return Raised(
                type(error), re.sub(r"(?s)error code: \d+|\nException raised from.*", "", str(error))
            )
        return [each.cpu().reshape(count, -1) for each in as_tuple(results)]

    def __str__(self):
        return f"{self.function} of {tuple(self.given[0].shape)}, {self.name}"


def cases(op, dtype, device):
    """On hard input stock's SVD takes hundreds of sweeps on a GPU.

    So there the functions take turns, but for finite matrices of the least size. All call the same operator.
    """
    for at, case in enumerate(every_case(op, dtype, device)):
        if case.function == "eigvals" and case.kind == NOT_FINITE:
            continue  # stock does not look, and its LAPACK may end the process
        if (op, device) == ("matrix_exp", "cuda") and case.name.startswith("inf"):
            continue  # stock would square that matrix 2⁶³ times
        side = max(case.given[0].shape[-2:])
        if op == "eig" and side > 40:
            continue  # stock takes 10 ms for each
        is_slow = (op, device) == ("svd", "cuda") and (side > 3 or case.kind == NOT_FINITE)
        is_basic = case.function in ("svd", "svdvals") and case.kind != NOT_FINITE
        if not is_slow or is_basic or at % (13 if side > 32 else 3) == 0:
            yield case


def every_case(op, dtype, device):
    """The last matrix of a batch is the hard one. It also comes alone."""
    for sides in SQUARE[device] + OTHER_SIDES[device] * (op in hard_calls.RECTANGULAR):
        matrices, rhs = hard_calls.sound(op, *sides, getattr(torch, dtype), BATCH)
        for name, kind, hard in hard_calls.spoilt(op, matrices[-1]):
            own_rhs = rhs[-1] * (hard.abs().max() if kind == REGULAR else 1)
            batched = torch.cat([matrices[:-1], hard[None]]), torch.cat([rhs[:-1], own_rhs[None]])
            for function in FUNCTIONS[op]:
                yield from (Case(op, function, name, kind, given) for given in (batched, (hard, own_rhs)))


def are_near(got, expected, on_cpu, n):
    """For one matrix. Stock's distance from torch on the CPU shows how far rounding can move a result."""
    if not (expected.is_floating_point() or expected.is_complex()):
        return got.equal(expected) or got.equal(on_cpu)
    if not expected.isfinite().all():  # stock has overflowed, and may have done so on its way
        return True
    precision = torch.finfo(expected.dtype)
    got, expected, on_cpu = (each.to(torch.complex128) for each in (got, expected, on_cpu))
    rounding = n * precision.eps * expected.abs().max().clamp(min=precision.tiny)
    return (got - expected).abs().max() <= 50 * (rounding + (on_cpu - expected).abs().nan_to_num(0, 0).max())


def is_finite(results):
    return all(each[-1].isfinite().all() for each in results)


def hard_matrix_differs(case, got, expected, on_cpu):
    n, has_info = max(case.given[0].shape[-2:]), case.function.endswith("_ex")
    if case.kind == NEARLY_SINGULAR and case.function not in STABLE:
        return None
    may_name_another = case.op == "cholesky" and case.kind == NOT_FINITE
    if has_info and not (
        got[-1].bool().equal(expected[-1].bool()) if may_name_another else got[-1].equal(expected[-1])
    ):
        return f"info is {got[-1].tolist()}, and stock's {expected[-1].tolist()}"
    if has_info and expected[-1][-1]:
        return None
    may_spread = case.name.startswith("inf") and not OPS[case.op].leaves_flaws_to_stock and not is_finite(got)
    if case.kind in (NOT_FINITE, SINGULAR) and is_finite(got) != is_finite(expected) and not may_spread:
        return f"finite is {is_finite(got)}, and on stock {is_finite(expected)}"
    if case.kind == NOT_FINITE and not OPS[case.op].leaves_flaws_to_stock:
        return None
    if case.kind == SINGULAR and case.op == "qr" and case.function not in STABLE:
        return None
    known = case.stocks_and_exact_values
    if known and (excess := small_values.excess(got[0][-1:], *known)) > 1:
        return f"a small value is off by {excess:.3g} times what is allowed"
    near = (are_near(*(each[-1] for each in own), n) for own in zip(got, expected, on_cpu, strict=True))
    return None if all(near) else f"its values differ: {got[0][-1][:4]}, and on stock {expected[0][-1][:4]}"


def is_an_answer(case, results):
    if isinstance(results, Raised) or (case.function.endswith("_ex") and results[-1].any()):
        return False
    return is_finite(results)


def is_excused_by_subnormal_pivots(case, got, expected):
    """Stock's libraries overflow on such a pivot, or take it for zero. An answer of ours must be right."""
    if case.name != "subnormal" or case.op not in BY_LU or got == []:
        return False
    exact = case.exact()

    def is_right(results):
        errors = (
            ((a[-1] - b[-1]).abs().max(), b[-1].abs().max()) for a, b in zip(results, exact, strict=True)
        )
        near = (error <= 0.02 * (1 if case.op == "slogdet" else size) for error, size in errors)
        return is_an_answer(case, results) and all(near)

    if not isinstance(expected, Raised) and is_right(expected):
        return False
    return not is_an_answer(case, got) or is_right(got)


def without_order(error):
    return replace(error, words=re.sub(r"order \d+", "", error.words))


def difference(case, got, expected, on_cpu):
    if is_excused_by_subnormal_pivots(case, got, expected):
        return None
    may_hide_nan = case.kind == NOT_FINITE and case.op in READS_NAN_AS_ZERO and case.given[0].ndim == 2
    if may_hide_nan and not isinstance(got, Raised) and not is_finite(got):
        return None
    if isinstance(got, Raised) or isinstance(expected, Raised):
        is_the_same = isinstance(got, Raised) and got == expected
        if case.op == "cholesky" and case.kind == NOT_FINITE and type(got) is type(expected):
            is_the_same = without_order(got) == without_order(expected)
        if is_the_same or (case.kind == NEARLY_SINGULAR and case.function not in STABLE):
            return None
        return " against stock's ".join(
            e.words if isinstance(e, Raised) else "answer" for e in (got, expected)
        )
    if [(each.shape, each.dtype) for each in got] != [(each.shape, each.dtype) for each in expected]:
        return "its shapes or dtypes differ"
    on_cpu, n = expected if isinstance(on_cpu, Raised) else on_cpu, max(case.given[0].shape[-2:])
    for own in zip(got, expected, on_cpu, strict=True):
        if not all(are_near(*rows, n) for rows in zip(*(each[:-1] for each in own), strict=True)):
            return "a sound matrix of the batch differs"
    return hard_matrix_differs(case, got, expected, on_cpu) if got else None


def may_be_rerouted_by_default(case):
    """Singular vectors stay on stock, and the least size is enough to show that."""
    return case.function not in ("svd", "torch.svd") or case.given[0].shape[-2:] == (3, 3)


def is_within(limits, case):
    rows, columns = case.given[0].shape[-2:]
    if case.op == "svd":
        return rows in limits.span(M) and columns in limits.n
    return rows in limits.n or columns in limits.n


def settings(op, dtype, device):
    """As a program turns it on, and then with each route forced. The function says which cases it gets."""
    if device == "cuda":
        yield "the default tables", {}, may_be_rerouted_by_default
        yield "the portable default", {"table": "portable", "learn": False}, may_be_rerouted_by_default
    for spec in DIRECT:
        if (spec.op, spec.device) == (op, device):
            options = {"table": for_spec(spec), "force": True, "signs": "any"}
            yield spec.name, options, partial(is_within, spec.limits_for(dtype))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS)
def test_nothing_differs_from_stock_but_what_the_guarantees_list(op, dtype, device, outcomes):
    every = list(cases(op, dtype, device))
    stocks = side_by_side(lambda case: case.ask_stock(device), every, op, device)
    on_cpu = [own if c.kind == NOT_FINITE else c.on_the_cpu() for c, own in zip(every, stocks, strict=True)]
    differences = []
    for name, options, takes in settings(op, dtype, device):
        taken = [at for at, case in enumerate(every) if takes(case)]
        with autotune.enable(**options):
            ours = side_by_side(lambda at: every[at].outcome(device), taken, op, device)
        for at, got in zip(taken, ours, strict=True):
            if found := difference(every[at], got, stocks[at], on_cpu[at]):
                differences.append(f"{name}: {every[at]}: {found}")
    routes = Counter({spec.name: outcomes()[spec.name] for spec in DIRECT if spec.op == op})
    print(f"{len(every)} cases; rerouted: {+routes}")
    assert routes.total() > len(every) / 4
    assert not differences, "\n".join(differences)


def test_the_comparison_finds_a_lost_error_a_wrong_small_value_and_a_sign():
    every = {
        (case.function, case.name): case for op in ("eigh", "qr") for case in cases(op, "float64", "cpu")
    }

    def found(function, name, change):
        case = every[function, name]
        expected = case.ask_stock("cpu")
        assert difference(case, expected, expected, expected) is None
        return difference(case, change(expected), expected, expected)

    assert "stock's answer" in found("eigvalsh", "zero", lambda _: Raised(RuntimeError, "failed"))
    assert "small value" in found("eigvalsh", "graded, falling", lambda own: [own[0] + 1e-17])
    assert "values differ" in found("qr", "a negative zero first", lambda own: [-own[0], -own[1]])
