"""Comparing a route with stock itself on one small call, inside a program (docs/using.md).

Every result is compared, also the LU and the pivots that only a backward pass reads. PyTorch computes a
gradient from a call's inputs and results alone, so where those are stock's, the gradient is too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

from autotune.core.axes import BATCH, LEFT, NRHS, Axis, M, N
from autotune.core.problem import Problem
from autotune.errors import LeftToStockError, WrongRouteError
from autotune.ops import checking
from autotune.ops.checking import accuracy, as_tuple, precise, reference
from autotune.ops.plugins import IF_THAT_IS_MEANT
from autotune.ops.registry import OPS
from autotune.ops.route_spec import RouteSpec
from autotune.ops.running.routes import RouteFunction
from autotune.ops.stock import installed

_SIDE = 4  # a smaller matrix would hide too many mistakes
_FEW_HARD_MATRICES_FROM_N = 33


def small_problem(spec: RouteSpec, problem: Problem) -> Problem:
    """With this problem's options, and square, tall or wide as it is, if the route's limits allow."""
    rows = M.code(problem) or problem.n
    sizes: dict[Axis, int] = {N: _SIDE + (rows < problem.n), M: _SIDE + (rows > problem.n), BATCH: 2, NRHS: 3}
    limits = spec.limits_for(problem.dtype)
    small = problem.with_values({a: limits.span(a).nearest(sizes[a]) for a in problem.values if a in sizes})
    # A route may be only for sizes at which stock gets a batch wrong.
    return small.with_values({BATCH: 1}) if installed().fails_on_size(small) else small


def _to(device: torch.device | str, values: Any) -> list[Any]:
    return [each.to(device, copy=True) if isinstance(each, Tensor) else each for each in as_tuple(values)]


def _variants(spec: RouteSpec, problem: Problem) -> Iterator[tuple[Any, ...]]:
    """On the CPU, in each form that the route takes. The layout varies too: it decides whose LU is kept."""
    op, made = OPS[spec.op], list(checking.make_input(problem, torch.device("cpu"), seed=0))
    matrices = made[op.matrices_at]
    if op.keeps_one_route:  # its input is ill-conditioned, so that rounding would move the results far
        matrices.diagonal(0, 1, 2).add_(3 * max(matrices.shape[1:]) ** 0.5)
    defaults = tuple(form.default for form in op.forms)
    every_form = product(*(form.values for form in op.forms)) if spec.takes_every_form else [defaults]
    for forms, laid_out in product(every_form, (matrices.contiguous(), matrices.mT.contiguous().mT)):
        given = made.copy()
        given[op.matrices_at] = laid_out
        if op.rhs_at is not None and not dict(zip(op.forms, forms, strict=True)).get(LEFT, True):
            given[op.rhs_at] = given[op.rhs_at].mT
        yield *given, *(() if forms == defaults else forms)


def _layout(result: Tensor) -> tuple[Any, ...]:
    strides = [stride for size, stride in zip(result.shape, result.stride(), strict=True) if size > 1]
    return result.shape, result.dtype, strides


def _is_near(own: Tensor, theirs: Tensor) -> bool:
    if not own.numel() or not (own.is_floating_point() or own.is_complex()):
        return own.equal(theirs)
    tolerance = 32 * max(8, *own.shape) * torch.finfo(own.dtype).eps
    return bool((own - theirs).abs().max() <= tolerance * theirs.abs().max().clamp(min=1))


def _difference(problem: Problem, given: tuple[Any, ...], answer: Any, expected: Any) -> str | None:
    op, own = OPS[problem.op], _to("cpu", answer)
    has_signs = op.shows_signs(problem)
    for (name, operand), mine, theirs in zip(op.outputs.items(), own, _to("cpu", expected), strict=True):
        if _layout(mine) != _layout(theirs):
            return f"its {name} has another shape, dtype or strides than stock's"
        is_free = op.has_free_order or (has_signs and operand.is_matrix)
        if not is_free and not _is_near(mine, theirs):
            return f"its {name} is not stock's"
    with precise.WidenedProducts():  # the program may have allowed products of lower precision
        return reference(op.name).check(*given, *own) if has_signs else None


def _inaccuracy(
    problem: Problem, device: torch.device, route: RouteFunction, stock: RouteFunction
) -> str | None:
    for family in OPS[problem.op].families:
        on_cpu = reference(problem.op).stock
        trial = accuracy.Trial(problem, family, device, stock, on_cpu, _FEW_HARD_MATRICES_FROM_N)
        if failure := trial.failure(route):
            return f"on {family} matrices {failure}. {IF_THAT_IS_MEANT}"
    return None


def check(
    spec: RouteSpec, problem: Problem, device: torch.device, route: RouteFunction, stock: RouteFunction
) -> None:
    """Raises WrongRouteError. A plug-in gets hard matrices too, since it may have changed after its sweep."""
    for given in _variants(spec, problem):
        with contextlib.suppress(LeftToStockError):
            answer, expected = (call(*_to(device, given)) for call in (route, stock))
            if wrong := _difference(problem, given, answer, expected):
                raise WrongRouteError(wrong)
    if not (spec.is_own or spec.is_approximate) and (wrong := _inaccuracy(problem, device, route, stock)):
        raise WrongRouteError(wrong)
