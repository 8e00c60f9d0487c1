"""From a route's arguments to the `Call` that a planner is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from autotune.core.axes import LEFT
from autotune.errors import LeftToStockError
from autotune.gpu.tensors import name_of
from autotune.kernels.arguments import Pointer
from autotune.kernels.call import ABSENT, Allocation, Call, View
from autotune.ops import stock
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
        self._op, (problem, sizes), matrices = (
            op,
            layouts.problem_and_batch(op, arguments),
            arguments[op.matrices_at],
        )
        # A matrix that is broadcast is factored once, unless a further result has the whole batch too.
        has_repeats = all(each.is_of_first_input for each in [*op.outputs.values()][1:])
        self._batch = Batch(tuple(sizes), tuple(matrices.shape[:-2] if has_repeats else sizes))
        self._rhs_dimensions = 1 if calls.has_vector(op, arguments) else 2
        self._forms = calls.forms_of(op, arguments)

        given = arguments[: len(op.inputs)]
        inputs = [Layout(tuple(each.shape), each.stride(), each.dtype, "", each.is_conj()) for each in given]
        self.copies = {
            at: self._for_the_kernel(at, inputs[at])
            for at, tensor in enumerate(given)
            if tensor.is_neg()
            or not (
                self._view(at, inputs[at]) if at in (op.matrices_at, op.rhs_at) else tensor.is_contiguous()
            )
        }
        if op.needs_one_batch_stride and op.matrices_at in self.copies:
            raise LeftToStockError("no single stride describes its batch")
        inputs = [self.copies.get(at, layout) for at, layout in enumerate(inputs)]
        self.returned = self.outputs = layouts.of_arguments(op, arguments, problem, sizes, on_gpu=True)
        rhs = solution = None
        if op.rhs_at is not None:
            if not self._view(len(inputs), self.returned[0]):
                self.outputs = self._for_the_kernel(op.rhs_at, inputs[op.rhs_at]), *self.returned[1:]
            rhs, solution = self._view(op.rhs_at, inputs[op.rhs_at]), self._view(len(inputs), self.outputs[0])
        allocations = (
            Allocation(o.shape, o.strides, name_of(o.dtype), o.is_conjugated) for o in self.outputs
        )
        self.call = Call(
            problem, self._forms, stock.installed().build, (*op.inputs,),
            dict(zip(op.outputs, allocations, strict=True)), self._batch.matrices,
            self._view(op.matrices_at, inputs[op.matrices_at]) or ABSENT, matrices.is_contiguous(),
            rhs or ABSENT, solution or ABSENT,
        )  # fmt: skip

    @property
    def has_copies(self) -> bool:
        return bool(self.copies) or self.outputs != self.returned

    def _view(self, at: int, layout: Layout) -> View | None:
        """Of the plan's tensor with this number. None if no single stride describes its batch."""
        are_matrices = at == self._op.matrices_at
        end = -2 if are_matrices else -self._rhs_dimensions
        if not (in_batch := self._batch.strides(layout.shape[:end], layout.strides[:end])):
            return None
        rows, columns = (*layout.strides[end:], 0)[:2]
        view = View(Pointer(at), *in_batch, columns, rows, layout.is_conjugated)
        return view.transposed(not (are_matrices or self._forms.get(LEFT, True)))

    def _for_the_kernel(self, at: int, layout: Layout) -> Layout:
        if at == self._op.rhs_at:
            shape, strides = self._batch.walkable(layout.shape[-self._rhs_dimensions :])
        else:
            own, dimensions = self._batch.of_matrices, len([*self._op.inputs.values()][at].dimensions)
            shape, strides = Batch(own, own).walkable(layout.shape[-dimensions:])
        return replace(layout, shape=shape, strides=strides, is_conjugated=False)
