"""An op that the package knows nothing of: rectangular, with an option and two outputs.

It stands on PyTorch's QR, so that a real kernel is taken over. AUTOTUNE_MORE_OPS names this module.
"""

from autotune.core.axes import M, N, Option
from autotune.core.names import CPU
from autotune.ops.common_routes import CPU_LOOP, CPU_STOCK, Family
from autotune.ops.declaration import Op, column_major, row_major

MODE = Option("mode", ("reduced", "complete"))


def basis_size(problem):
    rows = problem.get(M)
    return rows if problem.get(MODE) == "complete" else min(rows, problem.n)


ORTHONORMALISE = Op(
    "orthonormalise",
    aten="linalg_qr",
    inputs={"matrices": row_major(M, N)},
    options=(MODE,),
    outputs={"basis": column_major(M, basis_size), "triangle": column_major(basis_size, N)},
    reference=f"{__name__}.reference",
    routes=[CPU_STOCK, CPU_LOOP, Family(__name__).route("reflections", "cpu:reflections", device=CPU)],
)

OPS = (ORTHONORMALISE,)
