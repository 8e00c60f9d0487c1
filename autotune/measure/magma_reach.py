"""Worker side: one message for all the routes that a PyTorch with less of MAGMA leaves out."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from autotune.core.measurements import NO_MAGMA
from autotune.errors import NoMagmaError
from autotune.ops import catalog
from autotune.plan.plan import Plan

# What the MAGMA preference must have to mean anything. `cholesky` ignores it on torch 2.11 too.
_ROUTINES = {
    "inv": "getrf",
    "lu_factor": "getrf",
    "lu_solve": "getrs",
    "cholesky_solve": "potrs",
    "cholesky_inverse": "potrs",
}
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


def explained(plan: Plan, unavailable: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The reasons by route, with NO_MAGMA wherever that is the cause; and the message, if there is any."""
    reasons = dict(unavailable)
    if plan.magma:
        lacking = ", ".join(label for label, why in reasons.items() if why == NO_MAGMA)
        return reasons, [
            f"{plan.magma} lacks routines that these need, so they are not timed: {lacking}."
        ] * bool(lacking)
    for spec in plan.specs():
        # A preference that has nothing to call is ignored, which only the kernel trace has shown.
        is_ignored = spec.name == catalog.MAGMA and spec.label in reasons and spec.op in _ROUTINES
        if is_ignored and not _has(_ROUTINES[spec.op]):
            reasons[spec.label] = NO_MAGMA
    if not (left_out := [spec.label for spec in plan.specs() if reasons.get(spec.label) == NO_MAGMA]):
        return reasons, []
    reach = "reaches only MAGMA's LU, and not its solves" if _has("getrf") else "cannot reach MAGMA"
    without_rules = [op for op in plan.ops if catalog.label(op, catalog.MAGMA) in left_out]
    thresholds = f"thresholds.json gets no rules for {', '.join(without_rules)}. " * bool(without_rules)
    return reasons, [
        f"PyTorch {torch.__version__} {reach}, so these routes are not timed: {', '.join(left_out)}. "
        f"{thresholds}dispatch.json is made from the other routes. {_WAYS_OUT}"
    ]
