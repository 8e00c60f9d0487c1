"""Programs that know nothing of autotune, to be timed with and without `autotune run`.

python benchmarks/programs.py gpytorch|kalman|pnp|shampoo|soap [DEVICE]
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable

import torch


def gpytorch_fit(device: str) -> list[float]:
    """Eight independent Gaussian processes of 512 points each, by Adam on the marginal likelihood."""
    import gpytorch

    batch = torch.Size([8])
    x = torch.rand(*batch, 512, 3, device=device, dtype=torch.float64)
    y = (6 * x).sin().sum(-1) + 0.1 * torch.randn_like(x[..., 0])

    class Model(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch))
            self.mean = gpytorch.means.ConstantMean(batch_shape=batch)
            rbf = gpytorch.kernels.RBFKernel(batch_shape=batch)
            self.kernel = gpytorch.kernels.ScaleKernel(rbf, batch_shape=batch)

        def forward(self, points: torch.Tensor) -> object:
            return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    model = Model().to(x)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(200):
        optimiser.zero_grad()
        loss = -likelihood(model(x), y).sum()
        loss.backward()
        optimiser.step()
    return [loss.item(), model.kernel.base_kernel.lengthscale.mean().item()]


def kalman_filter(device: str) -> list[float]:
    """2,000 steps of 10,000 tracks in space, with the textbook gain P Hᵀ S⁻¹."""
    tracks, eye = 10_000, torch.eye(6, device=device)
    motion = eye + 0.1 * torch.diag(eye.new_ones(3), 3)
    truth = torch.randn(tracks, 6, device=device)
    mean, covariance = torch.zeros_like(truth), eye * (1 + torch.rand(tracks, 1, 1, device=device))
    for _ in range(2000):
        truth, mean = truth @ motion.T, mean @ motion.T
        covariance = motion @ covariance @ motion.T + 1e-3 * eye
        innovation = truth[:, :3] + 0.3 * torch.randn_like(truth[:, :3]) - mean[:, :3]
        gain = covariance[:, :, :3] @ torch.linalg.inv(covariance[:, :3, :3] + 0.09 * eye[:3, :3])
        mean = mean + (gain @ innovation.unsqueeze(-1)).squeeze(-1)
        covariance = covariance - gain @ covariance[:, :3]
    return [(mean - truth).square().mean().sqrt().item(), covariance.mean().item()]


def poses_from_points(device: str) -> list[float]:
    """kornia's direct linear transform, 10 times over 256 sets of 50 points."""
    from kornia.geometry import solve_pnp_dlt

    world = torch.randn(256, 50, 3, device=device)
    shift = torch.tensor([0.3, -0.2, 8.0], device=device)
    image = (world + shift)[..., :2] / (world + shift)[..., 2:]
    intrinsics = torch.eye(3, device=device).repeat(256, 1, 1)
    for _ in range(10):
        poses = solve_pnp_dlt(world, image, intrinsics)
    return [*poses[..., 3].mean(0).tolist(), poses[..., :3].diagonal(0, 1, 2).mean().item()]


def shampoo_refresh(device: str) -> list[float]:
    """Ten refreshes of the inverse fourth roots of 24 blocks of 256 × 256, each after a new gradient."""
    statistics = 1e-3 * torch.eye(256, device=device).repeat(24, 1, 1)
    for _ in range(10):
        gradient = torch.randn(24, 256, 512, device=device)
        statistics = 0.9 * statistics + 0.1 * gradient @ gradient.mT
        values, vectors = torch.linalg.eigh(statistics)
        roots = vectors * values.pow(-0.25)[:, None] @ vectors.mT
    return [roots.diagonal(0, 1, 2).mean().item(), roots.square().sum().item()]


def soap_refresh(device: str) -> list[float]:
    """Ten refreshes of the bases of 24 blocks of 256 × 256, each by a step of power iteration and a QR."""
    statistics = 1e-3 * torch.eye(256, device=device).repeat(24, 1, 1)
    bases = torch.eye(256, device=device).repeat(24, 1, 1)
    for _ in range(10):
        gradient = torch.randn(24, 256, 512, device=device)
        statistics = 0.9 * statistics + 0.1 * gradient @ gradient.mT
        bases = torch.linalg.qr(statistics @ bases).Q
    estimates = (bases * (statistics @ bases)).sum(-2)
    return [estimates[:, 0].mean().item(), estimates[:, -1].mean().item(), bases[:, 0].mean().item()]


PROGRAMS: dict[str, Callable[[str], list[float]]] = {
    "gpytorch": gpytorch_fit,
    "kalman": kalman_filter,
    "pnp": poses_from_points,
    "shampoo": shampoo_refresh,
    "soap": soap_refresh,
}

if __name__ == "__main__":
    name, device, *_ = *sys.argv[1:], "cuda"
    seconds = []
    for _repeat in range(3):  # the first also pays for imports, handles and loading
        torch.manual_seed(0)
        started = time.perf_counter()
        result = PROGRAMS[name](device)
        seconds.append(round(time.perf_counter() - started, 4))
    print(json.dumps({"program": name, "result": result, "seconds": seconds}))
