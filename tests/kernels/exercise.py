"""For compute-sanitizer: every build of an op's kernels, on odd sizes and on batches that fill no block."""

import math
import sys
from itertools import product
from unittest import mock

import torch

from autotune.core.names import DTYPES
from autotune.gpu import device, driver
from autotune.ops.checking import as_tuple, reference
from autotune.ops.registry import OPS, routes_of, timed_route
from autotune.ops.running import routes
from autotune.ops.running.planned import builds_of
from tests.ops import kinds
from tests.ops.inputs import arguments_for, in_every_setting, problem, rectangular, within
from tests.runtime.calls import changed

BATCHES = {"fused_thread": 131, "fused_warp": 19, "fused_block": 2}


def tiled(op, dtype):
    for name, batch in BATCHES.items():
        spec = timed_route(op, name)
        # A build gets the last size that is listed for it: its least odd one, if it has any.
        sizes = (*range(2, 9, 2), *range(255, 0, -2))
        every = (problem(op, n, batch, dtype, upper=n % 3 == 0) for n in sizes)
        for each in {builds_of(spec, dtype, [p.n]).pop(): p for p in every if spec.takes(p)}.values():
            yield spec, each


def orthogonal(op, dtype):
    """Square, tall and wide; groups within a warp and of several; one panel and more; and a workspace."""
    small = [("fused_thread", m, n, 67) for m, n in ((1, 1), (2, 2), (3, 3), (4, 3), (2, 4), (5, 5), (6, 6))]
    sides = (
        (1, 1),
        (7, 7),
        (11, 11),
        (37, 5),
        (3, 19),
        (23, 23),
        (35, 35),
        (301, 3),
        (701, 5),
        (1101, 9),
        (4001, 17),
    )
    for turn, (name, m, n, batch) in enumerate([*small, *(("fused_block", m, n, 3) for m, n in sides)]):
        spec, shape = timed_route(op, name), rectangular(op, m, n, batch, dtype, full_matrices=False)
        if spec.takes(shape):
            yield spec, in_every_setting(shape)[turn % len(OPS[op].settings)] if m < 30 else shape


def solves(op, dtype):
    """Every size of team, filled or nearly so, with narrow panels and with wide ones."""
    for spec in (spec for spec in routes_of(op, "cuda").values() if spec.is_one_launch):
        sizes = range(1, 9) if spec.name == "fused_thread" else (8, 13, 24, 31, 32, 48, 63, 64, 96, 127, 128)
        for n, nrhs in product(sizes, (3, 2203)[: 1 + (OPS[op].rhs_at is not None)]):
            shape = problem(
                op, n, 2 if nrhs > 3 or n > 32 else 67 if n < 7 else 19, dtype, nrhs, upper=n % 3 == 1
            )
            if spec.takes(shape):
                yield spec, shape


def blocked(op, dtype):
    """Sizes that fill no panel or tile. With fewer multiprocessors, a small batch gets wider tiles."""
    longer = [(515, 1, 132), (1027, 1, 132)] if op in ("lu_factor", "qr") else []
    cases = [(131, 1, 132), (133, 19, 132), (129, 35, 1), (129, 35, 0), *longer]
    for turn, (n, nrhs, multiprocessors) in enumerate(cases):
        m, columns = {"qr": (n, 19), "lstsq": (n, 19) if turn % 2 else (19, n)}.get(op, (n, n))
        with mock.patch.object(driver, "multiprocessors", return_value=multiprocessors):
            yield (
                timed_route(op, "blocked"),
                rectangular(op, m, columns, 2, dtype, nrhs=nrhs, upper=bool(turn % 2)),
            )


def with_one_kernel(op, dtype):
    (spec,) = (spec for spec in routes_of(op, "cuda").values() if spec.is_one_launch)
    for n in (2, 3, 4, 5, 7, 11, 15, 23, 31, 47, 63):
        if spec.takes(shape := problem(op, n, 131 if n < 9 else 3, dtype)):
            yield spec, shape


def large(op, dtype):
    """The kernels that these use differ little by dtype, and take long under the sanitizer."""
    for spec in routes_of(op, "cuda").values():
        if spec.is_for_large_matrices and spec.name != "blocked" and dtype == "float32":
            yield spec, within(spec, rectangular(op, 515, 67, 2, dtype))


def every_call(op):
    small = tiled if op in kinds.INVERSE_AND_CHOLESKY else solves if op in kinds.SOLVE_OPS else orthogonal
    for dtype in DTYPES:
        yield from (with_one_kernel if op in ("eig", "matrix_exp") else small)(op, dtype)
        yield from large(op, dtype)
        yield from blocked(op, dtype) if op in kinds.BLOCKED_OPS else ()


def main(op):
    launches = 0
    for spec, each in every_call(op):
        matrices, *rest = arguments_for(each)  # on the CPU, where the sanitizer costs nothing
        matrices[0, matrices.shape[1] // 2] = math.nan
        if op == "svd" and each.n > 1:
            matrices[1, :, 0] = 0  # so that a basis has to be completed
        given = matrices.mT.contiguous().mT if launches % 2 else matrices.contiguous()
        with mock.patch.object(device.Gpu, "was_set", return_value=False):  # or the NaN ends the call
            answer = as_tuple(routes.load(spec).call(*changed([given, *rest], torch.Tensor.cuda)))
        sound = changed([given, *rest, *answer], lambda x: x.cpu()[1:])
        assert (wrong := reference(op).check(*sound)) is None, (spec.name, each, wrong)
        launches += 1
        print(spec.name, each, file=sys.stderr)
    torch.cuda.synchronize()
    print(f"{launches} launches")


if __name__ == "__main__":
    main(*sys.argv[1:])
