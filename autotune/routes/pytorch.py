"""`torch.linalg.inv_ex` under each preference."""

import torch

from autotune.routes import Route, Setup


def stock(setup: Setup) -> Route:
    return Route(torch.linalg.inv_ex)


def prefer_cusolver(setup: Setup) -> Route:
    return Route(torch.linalg.inv_ex, "cusolver")


def prefer_magma(setup: Setup) -> Route:
    if setup.magma_path:
        from autotune.routes import magma

        return magma.new_queue(setup)
    if not torch.cuda.has_magma:
        raise RuntimeError("this PyTorch was built without MAGMA")
    return Route(torch.linalg.inv_ex, "magma")
