"""Standing in for a kernel in PyTorch's dispatcher, and reaching the one that was there."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

Override = Callable[..., Any]
COMPOSITE, CONJUGATE = "CompositeImplicitAutograd", "Conjugate"
_COMPOSITES = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")


def is_supported() -> bool:
    return hasattr(torch.library, "get_kernel")  # from PyTorch 2.9


def arguments_of(name: str) -> list[Any]:
    """As the operator's schema describes them. The name may end in an overload's, such as `.out`."""
    operator, _, overload = name.partition(".")
    return list(torch._C._get_schema(f"aten::{operator}", overload).arguments)


def linalg_operators() -> list[str]:
    """Every overload behind `torch.linalg` in this release."""
    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names())
    return sorted(name for name in names if name.startswith(("linalg_", "_linalg_")))


def is_composite(name: str) -> bool:
    """Whether one kernel serves all devices and autograd, by calling other operators."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", COMPOSITE))


def has_kernel(name: str, key: str) -> bool:
    return bool(torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{name}", key))


def stock_holding_gil(name: str, key: str) -> Override:
    """The cheapest way to the kernel that is there now.

    It holds the GIL, so it is not for a call that waits for the device.
    """
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    return functools.partial(torch.library.get_kernel(f"aten::{name}", key).call_boxed, keys)


def stock_releasing_gil(name: str) -> Override:
    """The same stock code by way of the overload with `out`, which lets other threads run."""
    operator, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, operator), overload or "default")
    for key in _COMPOSITES:
        if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key):
            return functools.partial(op._op_dk, getattr(torch._C.DispatchKey, key))
    function = getattr(torch, name, None) or getattr(torch.linalg, name.removeprefix("linalg_"))
    return lambda first, *rest, **keywords: function(first, *rest, **keywords, out=first.new_empty(0))


def resolves_conjugates(name: str) -> bool:
    """Whether the dispatcher copies a conjugated view before the operator's kernel sees it."""
    return not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", CONJUGATE)


def before_that_copy(name: str, key: str, take: Override) -> Override:
    """A kernel for CONJUGATE. It offers a call to `take`, which may decline it by returning None."""
    resolve = torch.library.get_kernel(f"aten::{name}", CONJUGATE).call_boxed
    own, device = (getattr(torch._C.DispatchKey, each) for each in (CONJUGATE, key))

    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        is_next = keys.remove(own).highestPriorityTypeId() == device  # and no mode, subclass or transform
        result = take(*arguments, **keywords) if is_next else None
        return resolve(keys, *arguments, **keywords) if result is None else result

    return kernel


def _hide_from_dynamo(kernel: Override) -> None:
    """After a graph break it would try to compile these frames. `torch.compiler.disable` costs seconds."""
    with contextlib.suppress(AttributeError):
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))


def override(kernels: Mapping[tuple[str, str], Override]) -> Callable[[], None]:
    """Register kernels, by name and dispatch key. Returns what takes them out again."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for (name, key), kernel in kernels.items():
            _hide_from_dynamo(kernel)
            library.impl(name, kernel, key, with_keyset=key == CONJUGATE)
    return library._destroy
