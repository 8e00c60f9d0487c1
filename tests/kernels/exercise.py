"""For compute-sanitizer: every one-launch build, on odd sizes and on batches that fill no block."""

import math
import sys

import torch

from autotune import catalog, ops, routes
from autotune.kernels import builds
from tests.routes.inputs import arguments_for, problem

BATCHES = {"fused_thread": 131, "fused_warp": 19, "fused_block": 3}


def main(dtypes):
    calls = 0
    for spec in (spec for spec in catalog.ROUTES if spec.library == catalog.FUSED):
        route = routes.load(spec, routes.Setup())
        every = (
            problem(spec.op, n, BATCHES[spec.name], dtype, upper=n % 4 == 3)
            for dtype in dtypes
            for n in range(1, 256, 2)
        )
        # The last one for a build is its largest.
        chosen = {builds.for_problem(spec.name, p.op, p.dtype, p.n): p for p in every if spec.takes(p)}
        route.compile_ahead(list(chosen.values()))
        for each in chosen.values():
            matrices, *rest = arguments_for(each)  # on the CPU, where the sanitizer costs nothing
            spoilt = matrices.clone()
            spoilt[-1, each.n // 2] = math.nan
            route.call(spoilt.cuda().mT, *rest)
            answer = ops.as_tuple(route.call(matrices.cuda(), *rest))
            wrong = ops.module(spec.op).wrong_matrices(matrices, *rest, *(part.cpu() for part in answer))
            assert wrong is None, (spec.label, each, wrong)
            calls += 2
    torch.cuda.synchronize()
    print(f"{calls} launches")


if __name__ == "__main__":
    main(sys.argv[1:])
