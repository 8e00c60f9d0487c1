"""Programs that know nothing of autotune. `time_programs.py` times them with the tables off and on.

python benchmarks/programs.py NAME [DEVICE] runs one by itself, for `autotune run` or `autotune trace`.
They need kornia, torch-kf, gpytorch, botorch, pyro-ppl, torchaudio, peft and e3nn.
"""

from __future__ import annotations

import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from model_programs import MODEL_PROGRAMS
from torch import Tensor

# A program makes its data, and returns its work. That gives a few numbers that are free of vectors' signs.
Work = Callable[[], list[float]]


def _gradient_statistics(device: str) -> Tensor:
    gradient = torch.randn(24, 256, 512, device=device)
    return 1e-3 * torch.eye(256, device=device) + gradient @ gradient.mT / 512


def shampoo(device: str) -> Work:
    """Shampoo refreshes the inverse fourth roots of 24 blocks of 256 × 256."""
    statistics = _gradient_statistics(device)

    def work() -> list[float]:
        values, vectors = torch.linalg.eigh(statistics)
        roots = vectors * values.pow(-0.25)[:, None] @ vectors.mT
        return [roots.diagonal(0, 1, 2).mean().item(), roots.square().sum().item()]

    return work


def soap(device: str) -> Work:
    """SOAP refreshes the bases of 24 blocks of 256 × 256, by a step of power iteration and a QR."""
    statistics, bases = _gradient_statistics(device), torch.eye(256, device=device).repeat(24, 1, 1)

    def work() -> list[float]:
        refreshed = torch.linalg.qr(statistics @ bases).Q
        estimates = (refreshed * (statistics @ refreshed)).sum(-2)
        return [estimates[:, 0].mean().item(), estimates[:, -1].mean().item()]

    return work


def kabsch(device: str) -> Work:
    """Kabsch alignment of 131,072 sets of 16 points, with its backward pass."""
    source = torch.randn(131072, 16, 3, device=device, requires_grad=True)
    target = source.detach().flip(-1) * torch.tensor([1.0, -1, 1], device=device) + 0.1 * torch.randn_like(
        source
    )

    def work() -> list[float]:
        left, _, right = torch.linalg.svd(source.mT @ target)
        handedness = torch.linalg.det(left @ right).detach().sign()
        rotations = torch.cat([left[..., :2], left[..., 2:] * handedness[:, None, None]], -1) @ right
        loss = (source @ rotations - target).square().mean()
        (gradient,) = torch.autograd.grad(loss, source)
        return [loss.item(), gradient.abs().mean().item()]

    return work


def _marquardt(device: str, solve: Callable[[Tensor, Tensor], Tensor]) -> Work:
    x, eye = torch.linspace(0, 3, 32, device=device), torch.eye(4, device=device)

    def curve_and_jacobian(parameters: Tensor) -> tuple[Tensor, Tensor]:
        height, rate, slope, offset = parameters[..., None].unbind(1)
        decay = (-rate * x).exp()
        columns = decay, -height * x * decay, x.expand_as(decay), torch.ones_like(decay)
        return height * decay + slope * x + offset, torch.stack(columns, -1)

    truth = 1 + torch.rand(20_000, 4, device=device)
    observed = curve_and_jacobian(truth)[0] + 0.01 * torch.randn(20_000, 32, device=device)

    def work() -> list[float]:
        parameters = torch.full_like(truth, 1.5)
        for _ in range(10):
            values, jacobian = curve_and_jacobian(parameters)
            step = solve(jacobian.mT @ jacobian + 1e-2 * eye, jacobian.mT @ (observed - values)[..., None])
            parameters = parameters + step[..., 0]
        return [(parameters - truth).abs().mean().item()]

    return work


def marquardt(device: str) -> Work:
    """Levenberg–Marquardt fits 20,000 curves of four parameters, in ten steps by Cholesky."""
    return _marquardt(device, lambda normal, rhs: torch.cholesky_solve(rhs, torch.linalg.cholesky(normal)))


def marquardt_by_solve(device: str) -> Work:
    """The same, by `solve`."""
    return _marquardt(device, torch.linalg.solve)


def masked(device: str) -> Work:
    """Newton's method solves 20,000 systems of three equations, and drops each one once it has converged."""
    mixing = torch.eye(3, device=device) + 0.1 * torch.randn(20_000, 3, 3, device=device)
    runs = itertools.count()

    def work() -> list[float]:
        # The targets move a little, so that each run meets new batch sizes.
        targets = torch.logspace(0, 4 + 1e-5 * next(runs), 20_000, device=device)[:, None].expand(-1, 3)
        points, active = targets.clone(), torch.arange(20_000, device=device)
        while len(active):
            own, own_mixing = points[active], mixing[active]
            residual = own**3 + (own_mixing @ own[..., None])[..., 0] - targets[active]
            step = torch.linalg.solve(own_mixing + torch.diag_embed(3 * own**2), residual[..., None])[..., 0]
            points[active] = own - step
            active = active[(step.abs() > 1e-4 * own.abs()).any(-1)]
        return [(points**3 / targets).mean().item()]

    return work


def kalman(device: str) -> Work:
    """torch-kf follows 10,000 tracks in space for 50 steps."""
    from torch_kf import GaussianState
    from torch_kf.ckf import constant_kalman_filter

    tracker = constant_kalman_filter(0.3, 0.05, dim=3, order=1).to(torch.device(device))
    seen = torch.randn(50, 10_000, 3, 1, device=device).cumsum(0)
    covariance = torch.eye(6, device=device) * (1 + torch.rand(10_000, 1, 1, device=device))

    def work() -> list[float]:
        state = GaussianState(torch.zeros(10_000, 6, 1, device=device), covariance)
        for positions in seen:
            state = tracker.update(tracker.predict(state), positions)
        return [state.mean.abs().mean().item(), state.covariance.mean().item()]

    return work


def pnp(device: str) -> Work:
    """kornia finds 256 camera poses from 50 points each, ten times."""
    from kornia.geometry import solve_pnp_dlt

    world = torch.randn(256, 50, 3, device=device)
    moved = world + torch.tensor([0.3, -0.2, 8.0], device=device)
    image, intrinsics = moved[..., :2] / moved[..., 2:], torch.eye(3, device=device).repeat(256, 1, 1)

    def work() -> list[float]:
        for _ in range(10):
            poses = solve_pnp_dlt(world, image, intrinsics)
        return [*poses[..., 3].mean(0).tolist(), poses[..., :3].diagonal(0, 1, 2).mean().item()]

    return work


def warp(device: str) -> Work:
    """kornia warps 64 images of 256 × 256 by their corners, ten times."""
    from kornia.geometry import get_perspective_transform, warp_perspective

    images = torch.rand(64, 3, 256, 256, device=device)
    corners = torch.tensor([[0.0, 0], [255, 0], [255, 255], [0, 255]], device=device).repeat(64, 1, 1)
    moved = corners + 20 * torch.randn_like(corners)

    def work() -> list[float]:
        for _ in range(10):
            warped = warp_perspective(images, get_perspective_transform(corners, moved), (256, 256))
        return [warped.mean().item()]

    return work


def _gaussian_processes(device: str, count: int, points: int, dtype: torch.dtype, passes: int) -> Work:
    import gpytorch

    batch = torch.Size([count])
    x = torch.rand(*batch, points, 3, device=device, dtype=dtype)
    y = (6 * x).sin().sum(-1) + 0.1 * torch.randn_like(x[..., 0])

    class Model(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch))
            self.mean = gpytorch.means.ConstantMean(batch_shape=batch)
            rbf = gpytorch.kernels.RBFKernel(batch_shape=batch)
            self.kernel = gpytorch.kernels.ScaleKernel(rbf, batch_shape=batch)

        def forward(self, points: Tensor) -> object:
            return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    model = Model().to(x)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def work() -> list[float]:
        with gpytorch.settings.max_cholesky_size(points):
            for _ in range(passes):
                loss = -likelihood(model(x), y).mean()
                gradients = torch.autograd.grad(loss, list(model.parameters()))
        return [loss.item(), sum(gradient.abs().sum().item() for gradient in gradients)]

    return work


def many_gps(device: str) -> Work:
    """GPyTorch takes five gradients for 2,048 Gaussian processes of 128 points."""
    return _gaussian_processes(device, 2048, 128, torch.float32, 5)


def few_gps(device: str) -> Work:
    """GPyTorch takes ten gradients for eight Gaussian processes of 512 points, in float64."""
    return _gaussian_processes(device, 8, 512, torch.float64, 10)


def one_large_gp(device: str) -> Work:
    """GPyTorch takes three gradients for one Gaussian process of 4,096 points, in float64."""
    return _gaussian_processes(device, 1, 4096, torch.float64, 3)


def acquisition(device: str) -> Work:
    """BoTorch scores 512 sets of four candidates by expected improvement, with five gradients."""
    from botorch.acquisition import qLogExpectedImprovement
    from botorch.models import SingleTaskGP

    x = torch.rand(100, 6, device=device, dtype=torch.float64)
    y = (6 * x).sin().sum(-1, keepdim=True)
    improvement = qLogExpectedImprovement(SingleTaskGP(x, y), best_f=y.max())
    candidates = torch.rand(512, 4, 6, device=device, dtype=torch.float64, requires_grad=True)

    def work() -> list[float]:
        for _ in range(5):
            score = improvement(candidates).mean()
            (gradient,) = torch.autograd.grad(score, candidates)
        return [score.item(), gradient.abs().mean().item()]

    return work


def botorch_round(device: str) -> Work:
    """BoTorch fits a Gaussian process to 300 points, and optimises four candidates from eight starts."""
    from botorch.acquisition import qLogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    x = torch.rand(300, 6, device=device, dtype=torch.float64)
    y, bounds = (6 * x).sin().sum(-1, keepdim=True), torch.stack([0 * x[0], 0 * x[0] + 1])

    def work() -> list[float]:
        torch.manual_seed(0)
        model = SingleTaskGP(x, y)
        # With few steps allowed, rounding cannot change how many are taken.
        fit_gpytorch_mll(
            ExactMarginalLogLikelihood(model.likelihood, model), optimizer_kwargs={"options": {"maxiter": 20}}
        )
        improvement = qLogExpectedImprovement(model, best_f=y.max())
        _, score = optimize_acqf(
            improvement, bounds, q=4, num_restarts=8, raw_samples=256, options={"maxiter": 20}
        )
        return [score.item()]

    return work


def mixture(device: str) -> Work:
    """Pyro takes ten gradients for a mixture of eight Gaussians in 16 dimensions, on 50,000 points."""
    import pyro
    from pyro import distributions

    points, eye = torch.randn(50_000, 16, device=device), torch.eye(16, device=device)
    means = torch.randn(8, 16, device=device, requires_grad=True)
    roots = (eye + 0.1 * torch.randn(8, 16, 16, device=device)).requires_grad_()
    weights = distributions.Categorical(torch.ones(8, device=device))

    def model() -> None:
        parts = distributions.MultivariateNormal(means, roots @ roots.mT + 0.1 * eye)
        with pyro.plate("points", len(points), device=device):
            pyro.sample("seen", distributions.MixtureSameFamily(weights, parts), obs=points)

    def work() -> list[float]:
        for _ in range(10):
            loss: Any = pyro.infer.Trace_ELBO().differentiable_loss(model, lambda: None)
            gradients = torch.autograd.grad(loss, (means, roots))
        return [loss.item(), gradients[1].abs().mean().item()]

    return work


def beamformer(device: str) -> Work:
    """torchaudio's MVDR beamformer cleans 16 recordings from eight microphones, 20 times."""
    from torchaudio.transforms import PSD, SoudenMVDR

    spectra = torch.randn(16, 8, 257, 200, device=device, dtype=torch.complex64)
    mask, density, beamform = torch.rand(16, 257, 200, device=device), PSD(), SoudenMVDR()

    def work() -> list[float]:
        for _ in range(20):
            cleaned = beamform(spectra, density(spectra, mask), density(spectra, 1 - mask), 0)
        return [cleaned.abs().mean().item()]

    return work


def transformer(device: str) -> Work:
    """A transformer layer takes ten gradients. It never calls `torch.linalg`."""
    layer = torch.nn.TransformerEncoderLayer(512, 8, dropout=0.0, batch_first=True, device=device)
    tokens = torch.randn(16, 256, 512, device=device)

    def work() -> list[float]:
        for _ in range(10):
            loss = layer(tokens)[..., 0].square().mean()
            gradients = torch.autograd.grad(loss, list(layer.parameters()))
        return [loss.item(), gradients[0].abs().mean().item()]

    return work


PROGRAMS: dict[str, Callable[[str], Work]] = {
    program.__name__: program
    for program in (
        shampoo, soap, kabsch, marquardt, marquardt_by_solve, masked, kalman, pnp, warp, many_gps, few_gps,
        one_large_gp, acquisition, botorch_round, mixture, beamformer, transformer,
    )
} | MODEL_PROGRAMS  # fmt: skip

if __name__ == "__main__":
    name, device, *_ = *sys.argv[1:], "cuda"
    torch.manual_seed(0)
    work, seconds = PROGRAMS[name](device), []
    for _repeat in range(3):  # the first also pays for handles and loading
        started = time.perf_counter()
        result = work()
        seconds.append(round(time.perf_counter() - started, 4))
    print(json.dumps({"program": name, "result": result, "seconds": seconds}))
