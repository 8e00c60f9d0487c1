"""Programs that train or adapt models, and factor one matrix a call. They need peft and e3nn."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

Work = Callable[[], list[float]]
_BLOCK = 1024  # Shampoo cuts longer sides into these


def _adapter(method: str, width: int, device: str) -> Work:
    """PEFT starts adapters of rank 16 on a square layer, and on one that is four times as wide."""
    import peft

    base = nn.Sequential(nn.Linear(width, width, device=device), nn.Linear(width, 4 * width, device=device))

    def work() -> list[float]:
        config = peft.LoraConfig(r=16, target_modules=["0", "1"], init_lora_weights=method)
        layers = peft.get_peft_model(copy.deepcopy(base), config).base_model.model
        return [layer.get_delta_weight("default").norm().item() for layer in layers]

    return work


class _TwoLayers:
    """Two transformer layers of GPT-2's width, which fit a fixed target on 1,024 tokens."""

    def __init__(self, device: str) -> None:
        layer = partial(
            nn.TransformerEncoderLayer, 768, 12, 3072, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.model = nn.Sequential(layer(), layer()).to(device)
        self.tokens, self.target = torch.randn(2, 4, 256, 768, device=device)
        self.weights = [each for each in self.model.parameters() if each.dim() == 2]
        self._start = [each.detach().clone() for each in self.weights]

    def restart(self) -> None:
        torch._foreach_copy_([each.data for each in self.weights], self._start)

    def loss_and_gradients(self) -> tuple[Tensor, tuple[Tensor, ...]]:
        loss = (self.model(self.tokens) - self.target).square().mean()
        return loss, torch.autograd.grad(loss, self.weights)


def _factors(gradient: Tensor) -> list[Tensor]:
    return [gradient @ gradient.T, gradient.T @ gradient]


def _add_to_factors(factors: list[Tensor], gradient: Tensor) -> None:
    for factor, new in zip(factors, _factors(gradient), strict=True):
        factor.lerp_(new, 0.05)


def soap_steps(device: str) -> Work:
    """Ten steps of SOAP: Adam in the factors' eigenbases. The last refreshes each basis with one QR."""
    layers = _TwoLayers(device)
    first_factors = [*map(_factors, layers.loss_and_gradients()[1])]
    first_bases = [[torch.linalg.eigh(each)[1].flip(1) for each in own] for own in first_factors]

    def refresh(factors: list[Tensor], bases: list[Tensor], squares: Tensor) -> Tensor:
        for side, (factor, basis) in enumerate(zip(factors, bases, strict=True)):
            order = (basis.T @ factor @ basis).diagonal().argsort(descending=True)
            squares = squares.index_select(side, order)
            bases[side] = torch.linalg.qr(factor @ basis[:, order]).Q
        return squares

    def work() -> list[float]:
        layers.restart()
        factors, bases = copy.deepcopy(first_factors), [*map(list, first_bases)]
        momenta, squares = ([torch.zeros_like(each) for each in layers.weights] for _ in range(2))
        for step in range(1, 11):
            loss, gradients = layers.loss_and_gradients()
            for at, (gradient, (left, right)) in enumerate(zip(gradients, bases, strict=True)):
                momenta[at].lerp_(gradient, 0.05)
                squares[at].lerp_((left.T @ gradient @ right).square(), 0.05)
                rotated = left.T @ momenta[at] @ right / (squares[at].sqrt() + 1e-8)
                layers.weights[at].data.sub_(left @ rotated @ right.T, alpha=3e-4)
                _add_to_factors(factors[at], gradient)
                if step % 10 == 0:
                    squares[at] = refresh(factors[at], bases[at], squares[at])
        return [loss.item()]

    return work


def _blocks(matrices: list[Tensor] | tuple[Tensor, ...]) -> Iterator[Tensor]:
    return (block for each in matrices for rows in each.split(_BLOCK) for block in rows.split(_BLOCK, 1))


def _inverse_fourth_root(factor: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(factor)
    root: Tensor = vectors * (values - values[0].clamp(max=0) + 1e-12).pow(-0.25) @ vectors.T
    return root


def shampoo_steps(device: str) -> Work:
    """Twenty steps of Shampoo with Adam's step length. The first refreshes each root with one eigh."""
    layers = _TwoLayers(device)
    first_factors = [*map(_factors, _blocks(layers.loss_and_gradients()[1]))]

    def work() -> list[float]:
        layers.restart()
        factors, weights = copy.deepcopy(first_factors), [*_blocks([each.data for each in layers.weights])]
        momenta, squares = ([torch.zeros_like(each) for each in weights] for _ in range(2))
        roots = []
        for step in range(20):
            loss, gradients = layers.loss_and_gradients()
            for at, gradient in enumerate(_blocks(gradients)):
                _add_to_factors(factors[at], gradient)
                if step % 20 == 0:
                    roots.append([*map(_inverse_fourth_root, factors[at])])
                momenta[at].lerp_(gradient, 0.1)
                squares[at].lerp_(gradient.square(), 0.05)
                direction = roots[at][0] @ momenta[at] @ roots[at][1]
                length = (momenta[at] / (squares[at].sqrt() + 1e-8)).norm()
                weights[at].sub_(direction * (length / (direction.norm() + 1e-16)), alpha=3e-4)
        return [loss.item()]

    return work


def wigner(device: str) -> Work:
    """e3nn makes the Wigner matrices of 50,000 rotations, up to l = 4."""
    from e3nn import o3

    angles = o3.rand_angles(50_000, device=device)

    def work() -> list[float]:
        with torch.device(device):  # where it then makes its generators
            matrices = [o3.wigner_D(degree, *angles) for degree in range(5)]
        return torch.stack([each.abs().mean() for each in matrices]).tolist()

    return work


MODEL_PROGRAMS: dict[str, Callable[[str], Work]] = {
    **{
        f"{method}_{width}": partial(_adapter, method, width)
        for method in ("pissa", "olora")
        for width in (2048, 4096)
    },
    **{program.__name__: program for program in (soap_steps, shampoo_steps, wigner)},
}
