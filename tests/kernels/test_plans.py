import struct
from enum import IntEnum

import pytest

from autotune.core.names import DTYPES
from autotune.errors import PastLimitError
from autotune.kernels.arguments import Pointer, Struct, struct_bytes
from autotune.kernels.plan import Card
from autotune.ops.registry import ROUTES, timed_route
from autotune.ops.running.planned import builds_of
from autotune.plan.grid import Grid
from autotune.plan.plan import Plan
from tests.card import plan_for
from tests.kernels.emulated_device import HOPPER
from tests.ops.inputs import problem

OWN = [spec for spec in ROUTES if spec.planner]


def test_a_struct_is_laid_out_as_c_lays_it_out():
    side = IntEnum("Side", {"LEFT": 0, "FAR_RIGHT": 1})
    args = Struct(
        "Args", count="int", data="T*", sides=side, sizes="int[2]", inner=Struct("Inner", size="i64")
    )
    packed, pointers, _ = args.pack(
        {"count": 3, "data": Pointer(1, 8), "sides": side.FAR_RIGHT, "sizes": (5,)}
    )
    assert (struct.unpack("i4xQ3i4xq", packed), pointers) == ((3, 0, 1, 5, 0, 0), ((8, Pointer(1, 8)),))
    assert "enum Side : int { kLeft = 0, kFarRight = 1 };" in args.definitions
    assert struct_bytes((3, 4), (1, 8), (1, 4)) == 32
    with pytest.raises(TypeError, match="no field cuont"):
        args.pack({"cuont": 3})


def test_every_kernel_has_a_symbol_of_its_own():
    kernels = {build.kernel for spec in OWN for build in builds_of(spec, "float32", range(1, 300))}
    assert len({kernel.symbol for kernel in kernels}) == len(kernels) > 20


@pytest.mark.parametrize("spec", OWN, ids=lambda spec: spec.label)
def test_a_plan_is_plain_data_and_launches_only_the_builds_that_its_planner_lists(spec):
    for dtype in DTYPES:
        draws = Grid(Plan(ops=(spec.op,), dtypes=(dtype,))).draws(spec.op, dtype, "test")
        for shape in (
            spec.limits_for(dtype).nearest(next(draws)) for _ in range(10 * (dtype in spec.dtypes))
        ):
            plan = plan_for(spec, shape, HOPPER)
            assert len({plan, plan_for(spec, shape, HOPPER)}) == 1
            assert {launch.config.build for launch in plan.launches} <= builds_of(spec, dtype, [shape.n])


def test_a_t4_takes_every_blocked_kernel_and_the_float32_inverse_up_to_n_160():
    t4, inverse = Card(64 << 10, 40), timed_route("inv", "fused_block")
    for spec in (spec for spec in OWN if spec.name == "blocked"):
        assert all(
            plan_for(spec, problem(spec.op, n, 64, d), t4).launches for d in DTYPES for n in (129, 2048)
        )
    assert plan_for(inverse, problem("inv", 160), t4).launches
    with pytest.raises(PastLimitError, match="KiB of shared memory"):
        plan_for(inverse, problem("inv", 161), t4)
