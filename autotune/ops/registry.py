"""Every op that the package has, and the look-up for their routes."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable
from functools import cache

from autotune.core.axes import COMMON_AXES, Axis, in_order
from autotune.core.names import CPU, CUDA, IN_PYTORCH, PLUGGED
from autotune.errors import UsageError
from autotune.ops.declaration import Function, Op
from autotune.ops.route_spec import RouteSpec

_FAMILIES = tuple(
    f"autotune.ops.{family}"
    for family in ("lu", "cholesky", "triangular", "qr", "svd", "eigh", "eig", "matrix_exp")
)
# Further modules with an OPS, to try an op outside the package. Only the environment reaches every worker.
MORE_FAMILIES = "AUTOTUNE_MORE_OPS"

OPS: dict[str, Op] = {
    op.name: op
    for family in (*_FAMILIES, *os.environ.get(MORE_FAMILIES, "").split())
    for op in importlib.import_module(family).OPS
}
FUNCTIONS: dict[str, tuple[Op, Function]] = {
    function.name: (op, function) for op in OPS.values() for function in op.functions
}
ROUTES = tuple(
    spec for device in (CUDA, CPU) for op in OPS.values() for spec in op.routes if spec.device == device
)
OWN_NAMES = frozenset({IN_PYTORCH, *(spec.name for spec in ROUTES)})  # no plug-in has one of these


def refuse_functions(names: Iterable[str]) -> None:
    """Where ops are asked for."""
    for name in filter(FUNCTIONS.__contains__, names):
        op = FUNCTIONS[name][0].name
        raise UsageError(f"{name} is no op of its own: it does its work in {op}.", f"Name {op} instead.")


def stored_axes(op: str) -> tuple[Axis, ...]:
    """Beyond n and batch, what a file may give for an op. A file may name any op."""
    return _STORED_AXES.get(op, COMMON_AXES)


_STORED_AXES = {name: in_order((*COMMON_AXES, *op.axes)) for name, op in OPS.items()}


def routes_of(op: str, device: str, plugged: Iterable[RouteSpec] = ()) -> dict[str, RouteSpec]:
    """By name: the package's own, and then those among these plug-ins."""
    return {spec.name: spec for spec in (*ROUTES, *plugged) if spec.op == op and spec.device == device}


def unknown_route(name: str, op: str, device: str = CUDA) -> RouteSpec:
    """What must be assumed of a plug-in or a file's route. It may allocate, and so feel the state."""
    return RouteSpec(
        name, "autotune.ops.running.plugged:load", op=op, device=device, library=PLUGGED, feels_state=True
    )


@cache
def timed_route(op: str, name: str) -> RouteSpec:
    """For timings, which need not say their device, and whose plug-ins are not loaded."""
    return (routes_of(op, CPU) | routes_of(op, CUDA)).get(name) or unknown_route(name, op)


def caveats_of(ops_and_routes: Iterable[tuple[str, str]]) -> list[str]:
    """To go with any recommendation of these routes."""
    specs = (timed_route(op, route) for op, route in sorted(set(ops_and_routes)))
    return [f"A caution on {spec.label}: {spec.caveat}" for spec in specs if spec.caveat]
