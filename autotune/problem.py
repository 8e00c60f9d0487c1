"""A model.joblib from an earlier release names this module for its boxes. Nothing else may import it."""

from __future__ import annotations

from typing import Any

from autotune.core import boxes
from autotune.core.axes import COMMON_AXES, every_axis
from autotune.core.spans import Span

__all__ = ["Box", "Span"]


class Box(boxes.Box):
    __slots__ = ()

    def __setstate__(self, spans: list[Span]) -> None:
        """Such a box has a span for n, for batch, and then for each of the common axes."""
        n, batch, *others = spans
        boxes.Box.__init__(self, n, batch, zip(every_axis(COMMON_AXES)[2:], others, strict=False))

    def __reduce__(self) -> tuple[Any, ...]:
        return boxes.Box, (self.n, self.batch, self.others)
