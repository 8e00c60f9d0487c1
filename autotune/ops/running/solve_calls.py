"""The argument of a solve kernel, from a call's shapes, strides and forms (headers/solves.cuh)."""

from __future__ import annotations

import pkgutil
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from autotune.core.axes import LEFT, NRHS
from autotune.ops.declaration import Op, SolveKernels
from autotune.ops.running import calls, layouts
from autotune.ops.running.batches import Batch
from autotune.ops.running.launches import divided_up
from autotune.ops.running.layouts import Layout
from autotune.ops.running.solve_launches import Blocks, Work
from autotune.ops.running.steps import Diagonal, Factoring, Steps, Substituting

# The struct SolveCall: three addresses, all that a call's strides settle, and five more addresses.
_CONSTANTS = struct.Struct("4q4i10q11i2Ii")
ARGUMENT = struct.Struct(f"3P{_CONSTANTS.size}s5P")
FIELDS = ("matrices", "lu", "info", "constants", "pivots", "rhs", "solution", "determinant", "logarithm")
_NO_SUBSTITUTION = Substituting(Diagonal.SKIPPED, Diagonal.SKIPPED)


class SolveCall:
    """One kind of call. It keeps none of the tensors.

    The kernel takes nearly any layout as it is. For the few others, `copies` has the layout that it is to be
    given, by the input's place, and `outputs` has another layout of the solution than `returned`.
    """

    def __init__(self, op: Op, arguments: Sequence[Any]) -> None:
        kernels, (problem, sizes) = op.fused, layouts.problem_and_batch(op, arguments)
        assert isinstance(kernels, SolveKernels)
        self._op = op
        self.steps: Steps = pkgutil.resolve_name(kernels.steps)(problem, *arguments)
        self._batch = batch = Batch(tuple(sizes), tuple(arguments[op.matrices_at].shape[:-2]))
        self._nrhs = NRHS.code(problem) or 1
        self._rhs_dimensions = 1 if calls.has_vector(op, arguments) else 2
        self._is_left = calls.forms_of(op, arguments).get(LEFT, True)
        self.work = Work(kernels, problem, self.steps, batch.matrices, batch.repeats * self._nrhs)

        given = arguments[: len(op.inputs)]
        self._inputs = [
            Layout(tuple(each.shape), each.stride(), each.dtype, "", each.is_conj()) for each in given
        ]
        self.copies = {
            at: self._for_the_kernel(at)
            for at, tensor in enumerate(given)
            if tensor.is_neg() or not self._can_walk(at, is_contiguous=tensor.is_contiguous())
        }
        self._inputs = [self.copies.get(at, layout) for at, layout in enumerate(self._inputs)]
        self.returned = self.outputs = layouts.of_call(op, arguments)
        if op.rhs_at is not None and not self._of_vectors(self.returned[0]):
            self.outputs = self._for_the_kernel(op.rhs_at), *self.returned[1:]

    def _of_matrices(self) -> tuple[int, int, int] | None:
        """The strides between matrices, rows and columns."""
        layout = self._inputs[self._op.matrices_at]
        in_batch = self._batch.strides(layout.shape[:-2], layout.strides[:-2])
        return in_batch and (in_batch[0], layout.strides[-2], layout.strides[-1])

    def _of_vectors(self, layout: Layout) -> tuple[int, int, int, int] | None:
        """As in the struct VectorStrides."""
        end = -self._rhs_dimensions
        in_batch, (rows, columns) = (
            self._batch.strides(layout.shape[:end], layout.strides[:end]),
            (*layout.strides[end:], 0)[:2],
        )
        return in_batch and ((*in_batch, columns, rows) if self._is_left else (*in_batch, rows, columns))

    def _can_walk(self, at: int, *, is_contiguous: bool) -> bool:
        if at == self._op.rhs_at:
            return bool(self._of_vectors(self._inputs[at]))
        return bool(self._of_matrices()) if at == self._op.matrices_at else is_contiguous

    def _for_the_kernel(self, at: int) -> Layout:
        layout, batch = self._inputs[at], self._batch
        if at == self._op.rhs_at:
            shape, strides = batch.walkable(layout.shape[-self._rhs_dimensions :])
        else:
            shape, strides = Batch(batch.of_matrices, batch.of_matrices).walkable(
                layout.shape[len(batch.of_matrices) :]
            )
        return replace(layout, shape=shape, strides=strides, is_conjugated=False)

    def _is_dense(self, of_solution: Sequence[int]) -> bool:
        n, nrhs, repeats = self.work.problem.n, self._nrhs, self._batch.repeats
        dense = repeats * nrhs * n, nrhs * n, n, 1
        steps = zip((self._batch.matrices, repeats, nrhs, n), of_solution, dense, strict=True)
        return all(size == 1 or stride == own for size, stride, own in steps)

    def constants(self, blocks: Blocks) -> bytes:
        op, factors = self._op, self.steps.factoring is not None
        factoring, solving = self.steps.factoring or Factoring(), self.steps.substituting or _NO_SUBSTITUTION
        matrices, rhs, solution = self._inputs[op.matrices_at], self._inputs[op.rhs_at or 0], self.outputs[0]
        of_rhs, of_solution = (
            (op.rhs_at is not None and self._of_vectors(each)) or (0, 0, 0, 0) for each in (rhs, solution)
        )
        between, rows, columns = self._of_matrices() or (0, 0, 0)
        if factoring.of_transpose if factors else solving.is_transposed:
            rows, columns = columns, rows
        # With the conjugate of M, the solution is the conjugate of that for the conjugate of b.
        conjugates = solving.is_conjugated != (matrices.is_conjugated and not factors)
        return _CONSTANTS.pack(
            between, rows, columns, self.work.matrices, self.work.problem.n, False, factoring.as_cusolver,
            matrices.is_conjugated, *of_rhs, *of_solution, self._nrhs, self.work.vectors,
            blocks.matrices, blocks.vectors, blocks.parts, solving.forward, solving.backward, solving.swaps,
            factors and solving.is_transposed, solving.is_mirrored, conjugates != rhs.is_conjugated,
            conjugates != solution.is_conjugated, self._is_dense(of_solution),
            divided_up(2**31, self.work.vectors), divided_up(2**31, blocks.parts), factoring.by_modulus,
        )  # fmt: skip
