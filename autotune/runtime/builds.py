"""Every build of our kernels that a program may need."""

from __future__ import annotations

import pkgutil
from itertools import product

from autotune.core.names import DTYPES
from autotune.kernels.kernel import Build
from autotune.ops.common_routes import LARGEST_SIDE
from autotune.ops.registry import OPS, ROUTES
from autotune.ops.running.planned import builds_of
from autotune.runtime import deferred


def every_build() -> set[Build]:
    of_routes = (
        builds_of(spec, dtype, range(1, LARGEST_SIDE + 1)) for spec, dtype in product(ROUTES, DTYPES)
    )
    shortcuts = [pkgutil.resolve_name(module) for op in OPS.values() for module in op.shortcuts.values()]
    return {deferred.BUILD}.union(*of_routes, (each.build(dtype) for each in shortcuts for dtype in DTYPES))
