"""The function that PyTorch calls for a rerouted op. It looks up the call's signature, and does no more.

There is one for each number of input tensors, since a loop over them would cost microseconds.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from torch import Tensor

from autotune.runtime.dispatcher import Override

LongWay = Callable[[Hashable, tuple[Any, ...], dict[str, Any]], Any]  # signature, arguments and keywords


def looking_up(tensor_count: int, fast_paths: Mapping[Hashable, Override], long_way: LongWay) -> Override:
    find = fast_paths.get

    def with_one(one: Tensor, *rest: Any, **keywords: Any) -> Any:
        signature = one.shape, one.dtype, *rest, *keywords.items()
        if fast_path := find(signature):
            return fast_path(one, *rest, **keywords)
        return long_way(signature, (one, *rest), keywords)

    def with_two(one: Tensor, two: Tensor, *rest: Any, **keywords: Any) -> Any:
        signature = one.shape, one.dtype, two.shape, two.dtype, *rest, *keywords.items()
        if fast_path := find(signature):
            return fast_path(one, two, *rest, **keywords)
        return long_way(signature, (one, two, *rest), keywords)

    def with_three(one: Tensor, two: Tensor, three: Tensor, *rest: Any, **keywords: Any) -> Any:
        signature = (
            one.shape,
            one.dtype,
            two.shape,
            two.dtype,
            three.shape,
            three.dtype,
            *rest,
            *keywords.items(),
        )
        if fast_path := find(signature):
            return fast_path(one, two, three, *rest, **keywords)
        return long_way(signature, (one, two, three, *rest), keywords)

    ways: tuple[Override, ...] = with_one, with_two, with_three
    return ways[tensor_count - 1]
