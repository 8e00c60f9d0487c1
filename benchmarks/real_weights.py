"""The SVD through the Gram matrix on a real model's weights, beside stock and an SVD in double precision.

python benchmarks/real_weights.py [FILE.safetensors]

Without a file it downloads GPT-2 (openai-community/gpt2). Without a GPU, LAPACK's eigensolver stands in.
"""

from __future__ import annotations

import sys
from functools import partial

import torch
from safetensors.torch import load_file

from autotune.errors import LeftToStockError
from autotune.ops.checking import reference
from autotune.ops.registry import timed_route
from autotune.ops.running import routes
from autotune.ops.svd.routes import by_gram


def main(path: str | None = None) -> None:
    if path is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("openai-community/gpt2", "model.safetensors")
    device, svd = "cuda" if torch.cuda.is_available() else "cpu", reference("svd")
    lapack = by_gram.Solvers(lambda gram, compute_v: torch.linalg.eigh(gram), torch.linalg.qr)
    route = routes.load(timed_route("svd", "gram")).call if device == "cuda" else partial(by_gram.svd, lapack)
    print("For ours and then stock: the worst residual, and the worst relative error in a singular value.")
    for name, weight in load_file(path, device).items():
        if weight.dim() != 2:
            continue
        matrices, exact = weight[None], torch.linalg.svdvals(weight.double().cpu())
        print(f"{name} {tuple(weight.shape)}, condition {exact[0] / exact[-1]:.0e}:", end="")
        for call in (route, svd.stock):
            try:
                answer = call(matrices, False, True)
            except LeftToStockError:
                print("  handed over", end="")
                continue
            residual = max(map(float, svd.residuals(matrices, matrices, False, True, *answer).values()))
            print(f"  {residual:.1e} {(answer[1].cpu() / exact - 1).abs().max():.1e}", end="")
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
