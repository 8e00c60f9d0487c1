"""Short ways to write the values that tests need most."""

from autotune.core.axes import BATCH, NRHS, UPPER, N
from autotune.core.boxes import Box
from autotune.core.problem import Problem
from autotune.core.table import Range


def problem_at(op, dtype, n, batch, nrhs=None, upper=None):
    return Problem(op, dtype, n, batch, {NRHS: nrhs, UPPER: upper})


def shape_at(n, batch, nrhs=None, upper=None):
    """For boxes and rules, which look at no op or dtype."""
    return problem_at("", "", n, batch, nrhs, upper)


def range_of(n, batch, elements, work):
    return Range(Box(n, batch), {(N, N, BATCH): elements, (N, N, N, BATCH): work})
