"""The few driver calls that PyTorch does not offer."""

from typing import Any

from cuda.bindings import driver


def checked(result: tuple[Any, ...]) -> Any:
    """Unpack the (status, value) that NVIDIA's bindings return, raising on a bad status."""
    if result[0]:
        raise RuntimeError(f"CUDA call failed: {result[0]!r}")
    return result[1] if len(result) > 1 else None


def allocate(size: int) -> int:
    """`cudaMalloc`, past PyTorch's cache."""
    return int(checked(driver.cuMemAlloc(size)))


def free(address: int) -> None:
    checked(driver.cuMemFree(address))


def wait() -> None:
    """For the whole device, at the cost of C++: `torch.cuda.synchronize` takes several times as long."""
    checked(driver.cuCtxSynchronize())
