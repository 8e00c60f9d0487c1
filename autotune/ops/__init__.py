"""One file an op: its inputs and its check. Neither calls cuSOLVER, which would add a handle.

`make_input` gives a route's arguments, and `check` takes those and then its results. As in torch,
one tensor stands alone and several come as a tuple. An op with an `info` also has `awkward_inputs`.

For `accuracy`, `input_from` makes the arguments out of given matrices, on the CPU. `residuals` takes those
matrices, the arguments and the results, and gives each of LAPACK's scaled residuals for each matrix.
"""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any


def module(op: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{op}")


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple) else (values,)
