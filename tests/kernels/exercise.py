"""For compute-sanitizer: every one-launch build of an op, on odd sizes and on batches that fill no block."""

import math
import sys

import torch

from autotune.ops.checking import as_tuple, why_wrong
from autotune.ops.registry import timed_route
from autotune.ops.running import builds, routes
from tests.ops.inputs import arguments_for, problem

BATCHES = {"fused_thread": 131, "fused_warp": 19, "fused_block": 2}


def main(op, dtype):
    launches = 0
    for name, batch in BATCHES.items():
        spec = timed_route(op, name)
        route = routes.load(spec)
        # A build gets the last size that is listed for it: its least odd one, if it has any.
        sizes = (*range(2, 9, 2), *range(255, 0, -2))
        every = (problem(op, n, batch, dtype, upper=n % 3 == 0) for n in sizes)
        for each in {builds.for_problem(name, op, dtype, p.n): p for p in every if spec.takes(p)}.values():
            matrices, *rest = arguments_for(each)  # on the CPU, where the sanitizer costs nothing
            matrices[0, each.n // 2] = math.nan
            given = matrices.mT.contiguous().mT if launches % 2 else matrices.contiguous()
            answer = as_tuple(route.call(given.cuda(), *rest))
            wrong = why_wrong(op, (matrices[1:], *rest), tuple(part.cpu()[1:] for part in answer))
            assert wrong is None, (name, each, wrong)
            launches += 1
            print(name, each, file=sys.stderr)
    torch.cuda.synchronize()
    print(f"{launches} launches")


if __name__ == "__main__":
    main(*sys.argv[1:])
