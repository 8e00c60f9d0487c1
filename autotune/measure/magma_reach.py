"""Worker side: one message for all the routes that a PyTorch with less of MAGMA leaves out."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from autotune.core.measurements import NO_MAGMA, Unavailable
from autotune.core.names import MAGMA, route_label
from autotune.errors import NoMagmaError
from autotune.ops.registry import OPS
from autotune.plan.plan import Plan

_WAYS_OUT = (
    'For the whole comparison, run `pip install ".[magma]"` in a clone, which installs PyTorch 2.11, or give '
    "--magma the path of a libmagma.so."
)


def _has(routine: str) -> bool:
    from autotune.gpu import magma

    try:
        magma.load(None).require(routine)
    except (NoMagmaError, OSError):
        return False
    return True


def explained(plan: Plan, unavailable: Mapping[str, Unavailable]) -> tuple[dict[str, Unavailable], list[str]]:
    """The reasons by route, with NO_MAGMA wherever that is the cause; and the message, if there is any."""
    reasons = dict(unavailable)
    if plan.magma:
        lacking = ", ".join(label for label, why in reasons.items() if why == NO_MAGMA)
        return reasons, [
            f"{plan.magma} lacks routines that these need, so they are not timed: {lacking}."
        ] * bool(lacking)
    for spec in plan.specs():
        # A preference that has nothing to call is ignored, which only the kernel trace has shown.
        is_ignored, routine = spec.name == MAGMA and spec.label in reasons, OPS[spec.op].magma_routine
        if is_ignored and routine and not _has(routine):
            reasons[spec.label] = NO_MAGMA
    if not (left_out := [spec.label for spec in plan.specs() if reasons.get(spec.label) == NO_MAGMA]):
        return reasons, []
    reach = "reaches only MAGMA's LU, and not its solves" if _has("getrf") else "cannot reach MAGMA"
    without_rules = [op for op in plan.ops if route_label(op, MAGMA) in left_out]
    thresholds = f"thresholds.json gets no rules for {', '.join(without_rules)}. " * bool(without_rules)
    return reasons, [
        f"PyTorch {torch.__version__} {reach}, so these routes are not timed: {', '.join(left_out)}. "
        f"{thresholds}dispatch.json is made from the other routes. {_WAYS_OUT}"
    ]
