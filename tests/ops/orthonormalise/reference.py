import torch

from autotune.core.axes import M
from autotune.ops.checking import checks, precise
from autotune.ops.checking.inputs import Draw
from tests.ops.orthonormalise import MODE

stock = torch.linalg.qr


def make_input(problem, device, seed):
    return Draw(problem, device, seed).uniform(problem.get(M), problem.n), problem.get(MODE)


def check(matrices, mode, basis, triangle):
    if triangle.tril(-1).any():
        return "the triangle has entries below its diagonal"
    return checks.residual(basis @ triangle - matrices) or checks.residual(
        checks.less_identity(basis.mH @ basis)
    )


def input_from(matrices, problem):
    return matrices, problem.get(MODE)


def residuals(matrices, given, mode, basis, triangle):
    return {"QR − A": precise.of_factors(basis, triangle, matrices)}
