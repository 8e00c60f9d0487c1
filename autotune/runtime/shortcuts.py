"""A quicker way through an operator that calls an op and does a little more, such as the pseudo-inverse."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autotune.core.names import DTYPES
from autotune.errors import describe
from autotune.gpu.tensors import name_of
from autotune.interruptions import raise_if_from_signal_handler
from autotune.runtime import dispatcher
from autotune.runtime.backends import Backend
from autotune.runtime.choices import Chooser


def kernel_for(operator: str, module: str, backend: Backend, chooser: Chooser) -> dispatcher.Override:
    """Make it while stock is in the dispatcher.

    The module has `load`, which checks the function that it returns, and `build` for its kernel.
    """
    stock = dispatcher.stock_releasing_gil(operator)
    loaded: dict[tuple[int, torch.dtype], Callable[..., Any] | None] = {}

    def load(first: Tensor) -> Callable[..., Any] | None:
        try:
            if name_of(first.dtype) not in DTYPES or not chooser.has_tables_for(first.get_device()):
                return None
            with backend.apart_from_the_program():
                function: Callable[..., Any] = backend.run(
                    first.get_device(), pkgutil.resolve_name(module).load, (first,)
                )
        except Exception as error:
            raise_if_from_signal_handler(error)
            chooser.warn_once(
                module, f"Our last step of {operator} failed, so stock's is used: {describe(error)}."
            )
            return None
        return function

    def kernel(first: Tensor, **keywords: Any) -> Any:
        if (key := (first.get_device(), first.dtype)) not in loaded and not backend.is_capturing():
            loaded[key] = load(first)
        function = loaded.get(key)
        result = function and backend.run(key[0], lambda: function(first, **keywords), ())
        return stock(first, **keywords) if result is None else result

    return kernel
