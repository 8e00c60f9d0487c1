"""A range of whole numbers."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Span:
    """Inclusive integer bounds. `high` is None where there is no upper bound."""

    low: int = 1
    high: int | None = None

    def __contains__(self, value: int) -> bool:
        return self.low <= value and (self.high is None or value <= self.high)

    def nearest(self, value: int) -> int:
        return max(self.low, value if self.high is None else min(value, self.high))

    def meets(self, other: Span) -> bool:
        return self.low in other or other.low in self

    def __and__(self, other: Span) -> Span:
        highs = [high for high in (self.high, other.high) if high is not None]
        return Span(max(self.low, other.low), min(highs, default=None))

    @property
    def empty(self) -> bool:
        return self.high is not None and self.high < self.low

    def __str__(self) -> str:
        if self.high is None:
            return "any" if self.low <= 1 else f"from {self.low}"
        return str(self.low) if self.low == self.high else f"{self.low}–{self.high}"


NO, YES = Span(0, 0), Span(1, 1)  # on an axis that is false or true
