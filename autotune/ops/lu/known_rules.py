"""The hand-made rules for these ops that a report scores beside ours."""

from autotune.core.names import CUSOLVER, MAGMA
from autotune.ops.common_routes import CUSOLVER_LOOP
from autotune.ops.declaration import KnownRule, UpstreamRule
from autotune.ops.lu.stock import CUBLAS_BATCHED, route_by_thresholds, suits_own_lu

OF_2021 = KnownRule(
    "the 2021 rule",
    "cusolver up to batch 2, then magma",
    (CUSOLVER, MAGMA),
    lambda problem: CUSOLVER if problem.batch <= 2 else MAGMA,
)

PR_185344 = UpstreamRule(
    "the rule of pytorch#185344",
    "pytorch/pytorch#185344 chooses between cuBLAS's batched LU and a cuSOLVER loop. Ours is fitted here "
    "over the same two routes, and both are judged on the same shapes, which neither has seen. Ours has "
    "the advantage of being fitted to these machines: upstream's is one rule for four cards. Where one "
    "route is too slow to be worth timing, the other counts as right. Both are called from Python, which "
    "costs the loop a little more, and that shows at batch 1. Main has since got a kernel of its own for n "
    "from 256 at batch 4–65535, and uses the rule only elsewhere.",
    (CUBLAS_BATCHED, CUSOLVER_LOOP),
    route_by_thresholds,
    between="cuBLAS and cuSOLVER",
    decides_on_main=lambda problem: not suits_own_lu(problem),
)
