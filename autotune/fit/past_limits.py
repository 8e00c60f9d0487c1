"""The parts of a tree's leaves in which the leaf's own route cannot run.

A tree cuts only between its rows. So a leaf whose rows all lie within a route's limits can reach past them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from autotune.core.axes import BATCH, N
from autotune.core.boxes import Box
from autotune.core.spans import Span
from autotune.fit.dataset import Integers

Leaf = tuple[Box, int]  # with its label


def _distance(shape: Sequence[int], box: Box) -> float:
    sides = zip((N, BATCH), shape, strict=True)
    return math.hypot(
        *(axis.position(size) - axis.position(box.span(axis).nearest(size)) for axis, size in sides)
    )


def handed_on(leaves: Sequence[Leaf], limits: Sequence[Box], points: Integers) -> list[Leaf]:
    """Each such part gets the label of the nearest row whose route can run in it. `limits` is by label."""
    shapes = np.unique(points[:, :2], axis=0)
    sizes, batches = (Span(int(own.min()), int(own.max())) for own in shapes.T)
    covered = Box(sizes, batches)
    most_elements = (shapes[:, 0].astype(float) ** 2 * shapes[:, 1]).max()
    distinct = shapes.tolist()

    def is_in_range(part: Box) -> bool:
        return part.meets(covered) and part.n.low**2 * part.batch.low <= most_elements

    def nearest_label(part: Box) -> int | None:
        distances = (
            (_distance((n, batch), part), label)
            for box, label in leaves
            if part.meets(limits[label])
            for n, batch in distinct
            if n in box.n and batch in box.batch
        )
        return min(distances, default=(0, None))[1]

    def within_limits(box: Box, label: int) -> Iterator[Leaf]:
        for part in filter(is_in_range, box.without(limits[label])):
            if (heir := nearest_label(part & covered)) is not None:
                yield from within_limits(part, heir)
                box = box & limits[label]
        yield box, label

    return [each for leaf in leaves for each in within_limits(*leaf)]
