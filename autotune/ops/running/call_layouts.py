"""How a kernel finds a call's matrices and vectors, whatever their strides (headers/vectors.cuh)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from autotune.core.axes import LEFT, NRHS
from autotune.ops.declaration import Op
from autotune.ops.running import calls, layouts
from autotune.ops.running.batches import Batch
from autotune.ops.running.layouts import Layout


class CallLayouts:
    """One kind of call. It keeps none of the tensors.

    The kernels take nearly any layout as it is. For the few others, `copies` has the layout that they are to
    be given, by the input's place, and `outputs` has another layout of the solution than `returned`.
    """

    def __init__(self, op: Op, arguments: Sequence[Any]) -> None:
        self.op, (self.problem, sizes) = op, layouts.problem_and_batch(op, arguments)
        # A matrix that is broadcast is factored once, unless a further result has the whole batch too.
        has_repeats = all(each.is_of_first_input for each in [*op.outputs.values()][1:])
        self.batch = Batch(
            tuple(sizes), tuple(arguments[op.matrices_at].shape[:-2] if has_repeats else sizes)
        )
        self.nrhs = NRHS.code(self.problem) or 1
        self._rhs_dimensions = 1 if calls.has_vector(op, arguments) else 2
        self._is_left = calls.forms_of(op, arguments).get(LEFT, True)

        given = arguments[: len(op.inputs)]
        self.inputs = [
            Layout(tuple(each.shape), each.stride(), each.dtype, "", each.is_conj()) for each in given
        ]
        self.copies = {
            at: self._for_the_kernel(at)
            for at, tensor in enumerate(given)
            if tensor.is_neg() or not self._can_walk(at, is_contiguous=tensor.is_contiguous())
        }
        self.inputs = [self.copies.get(at, layout) for at, layout in enumerate(self.inputs)]
        self.returned = self.outputs = layouts.of_call(op, arguments)
        if op.rhs_at is not None and not self.of_vectors(self.returned[0]):
            self.outputs = self._for_the_kernel(op.rhs_at), *self.returned[1:]

    def of_matrices(self) -> tuple[int, int, int] | None:
        """The strides between matrices, rows and columns."""
        layout = self.inputs[self.op.matrices_at]
        in_batch = self.batch.strides(layout.shape[:-2], layout.strides[:-2])
        return in_batch and (in_batch[0], layout.strides[-2], layout.strides[-1])

    def of_vectors(self, layout: Layout) -> tuple[int, int, int, int] | None:
        """As in the struct VectorStrides."""
        end = -self._rhs_dimensions
        in_batch, (rows, columns) = (
            self.batch.strides(layout.shape[:end], layout.strides[:end]),
            (*layout.strides[end:], 0)[:2],
        )
        return in_batch and ((*in_batch, columns, rows) if self._is_left else (*in_batch, rows, columns))

    def _can_walk(self, at: int, *, is_contiguous: bool) -> bool:
        if at == self.op.rhs_at:
            return bool(self.of_vectors(self.inputs[at]))
        return bool(self.of_matrices()) if at == self.op.matrices_at else is_contiguous

    def _for_the_kernel(self, at: int) -> Layout:
        layout, batch = self.inputs[at], self.batch
        if at == self.op.rhs_at:
            shape, strides = batch.walkable(layout.shape[-self._rhs_dimensions :])
        else:
            shape, strides = Batch(batch.of_matrices, batch.of_matrices).walkable(
                layout.shape[len(batch.of_matrices) :]
            )
        return replace(layout, shape=shape, strides=strides, is_conjugated=False)
