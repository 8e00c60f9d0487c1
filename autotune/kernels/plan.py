"""A plan: the memory and the launches of one kind of call, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from autotune.errors import PastLimitError
from autotune.kernels.arguments import Formulas, Pointer, Pointers, round_up
from autotune.kernels.call import Allocation, Call, View
from autotune.kernels.kernel import Build

# An int in the host's memory. If a launch sets it, stock takes the call. So such a plan waits.
FLAG = Pointer(-1)
_MAX_GRID = 2**31 - 1


@dataclass(frozen=True)
class Card:
    shared_bytes: int  # for one block
    multiprocessors: int
    has_fast_float64: bool = True

    def require_fast_float64(self) -> None:
        """For a method that works in double precision where stock does not."""
        if not self.has_fast_float64:
            raise PastLimitError("it needs fast float64, and this card's is slow")


@dataclass(frozen=True)
class LaunchConfig:
    build: Build
    grid: int
    block: int
    shared_bytes: int = 0
    is_cooperative: bool = False  # its blocks wait for each other, so the driver must start them all at once


@dataclass(frozen=True)
class Launch:
    config: LaunchConfig
    argument: bytes
    pointers: Pointers
    formulas: Formulas = ()  # only in a plan for many batch sizes


@dataclass(frozen=True)
class Product:
    """gemm in full precision: `target = alpha * left @ right + beta * target`, for each of a batch.

    Each view is column-major. A factor may also be the `adjoint()` of such a view.
    """

    dtype: str
    left: View
    right: View
    target: View
    sizes: tuple[int, int, int]  # the target's rows and columns, and the length of each sum
    batch: int
    alpha: int = 1
    beta: int = 0


@dataclass(frozen=True)
class Plan:
    inputs: int
    allocations: tuple[Allocation, ...]
    outputs: int  # the first so many allocations
    steps: tuple[Launch | Product, ...]

    @property
    def launches(self) -> tuple[Launch, ...]:
        return tuple(step for step in self.steps if isinstance(step, Launch))

    @property
    def has_flag(self) -> bool:
        return any(pointer == FLAG for launch in self.launches for _, pointer in launch.pointers)


@dataclass(frozen=True)
class Planner:
    """What a route to our kernels names. Neither function may touch torch or a GPU.

    What depends on the batch may be a Formula, which has only +, -, *, // and the comparisons.
    """

    plan: Callable[[Call, Card], Plan]
    builds: Callable[[str, int], Iterable[Build]]  # all that it may launch for a dtype and an n


class PlanBuilder:
    def __init__(self, call: Call, card: Card) -> None:
        self.call, self.card = call, card
        self._allocations = list(call.outputs.values())
        self._steps: list[Launch | Product] = []
        self._zeros_at: int | None = None

    def workspace(self, count: int, dtype: str | None = None, in_place_of: Pointer | None = None) -> Pointer:
        """By default of the problem's dtype. It may replace one that has turned out to be too small."""
        allocation = Allocation((count,), (1,), dtype or self.call.problem.dtype)
        if in_place_of:
            self._allocations[in_place_of.tensor - len(self.call.inputs)] = allocation
            return in_place_of
        self._allocations.append(allocation)
        return Pointer(len(self.call.inputs) + len(self._allocations) - 1)

    def zeros(self, count: int) -> Pointer:
        """So many ints. A plan keeps them all in one allocation, which it clears once."""
        if self._zeros_at is None:
            self._zeros_at = len(self._allocations)
            self.workspace(0)
        (taken,) = self._allocations[self._zeros_at].shape
        start = round_up(taken, 4)  # so that they can be loaded in packs
        self._allocations[self._zeros_at] = Allocation((start + count,), (1,), "int32", is_zeroed=True)
        return Pointer(len(self.call.inputs) + self._zeros_at, 4 * start)

    def launch(self, config: LaunchConfig, **fields: Any) -> None:
        if config.shared_bytes > self.card.shared_bytes:
            needed = config.shared_bytes >> 10
            raise PastLimitError(f"it needs {needed} KiB of shared memory, and this card has less")
        if config.grid > _MAX_GRID:
            raise PastLimitError("it needs more blocks than one launch can have")
        self._steps.append(Launch(config, *config.build.kernel.args.pack(fields)))

    def multiply(
        self, left: View, right: View, target: View, sizes: tuple[int, int, int], **others: int
    ) -> None:
        """`others` are the further fields of a Product. By default its batch is the call's."""
        others.setdefault("batch", self.call.batch)
        self._steps.append(Product(self.call.problem.dtype, left, right, target, sizes, **others))

    def plan(self) -> Plan:
        call = self.call
        return Plan(len(call.inputs), tuple(self._allocations), len(call.outputs), tuple(self._steps))


def one_launch(call: Call, card: Card, config: LaunchConfig, **fields: Any) -> Plan:
    builder = PlanBuilder(call, card)
    builder.launch(config, **fields)
    return builder.plan()
