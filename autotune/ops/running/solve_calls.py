"""The argument of a solve kernel, from a call's shapes, strides and forms (headers/solves.cuh)."""

from __future__ import annotations

import pkgutil
import struct
from collections.abc import Sequence
from typing import Any

from autotune.ops.declaration import Op, SolveKernels
from autotune.ops.running.call_layouts import CallLayouts
from autotune.ops.running.launches import divided_up
from autotune.ops.running.solve_launches import Blocks, Work
from autotune.ops.running.steps import Diagonal, Factoring, Steps, Substituting

# The struct SolveCall: three addresses, all that a call's strides settle, and five more addresses.
_CONSTANTS = struct.Struct("4q4i10q11i2Ii")
ARGUMENT = struct.Struct(f"3P{_CONSTANTS.size}s5P")
FIELDS = ("matrices", "lu", "info", "constants", "pivots", "rhs", "solution", "determinant", "logarithm")
_NO_SUBSTITUTION = Substituting(Diagonal.SKIPPED, Diagonal.SKIPPED)


class SolveCall(CallLayouts):
    def __init__(self, op: Op, arguments: Sequence[Any]) -> None:
        super().__init__(op, arguments)
        assert isinstance(op.fused, SolveKernels)
        self.steps: Steps = pkgutil.resolve_name(op.fused.steps)(self.problem, *arguments)
        self.work = Work(
            op.fused, self.problem, self.steps, self.batch.matrices, self.batch.repeats * self.nrhs
        )

    def _is_dense(self, of_solution: Sequence[int]) -> bool:
        n, nrhs, repeats = self.work.problem.n, self.nrhs, self.batch.repeats
        dense = repeats * nrhs * n, nrhs * n, n, 1
        steps = zip((self.batch.matrices, repeats, nrhs, n), of_solution, dense, strict=True)
        return all(size == 1 or stride == own for size, stride, own in steps)

    def constants(self, blocks: Blocks) -> bytes:
        op, factors = self.op, self.steps.factoring is not None
        factoring, solving = self.steps.factoring or Factoring(), self.steps.substituting or _NO_SUBSTITUTION
        matrices, rhs, solution = self.inputs[op.matrices_at], self.inputs[op.rhs_at or 0], self.outputs[0]
        of_rhs, of_solution = (
            (op.rhs_at is not None and self.of_vectors(each)) or (0, 0, 0, 0) for each in (rhs, solution)
        )
        between, rows, columns = self.of_matrices() or (0, 0, 0)
        if factoring.of_transpose if factors else solving.is_transposed:
            rows, columns = columns, rows
        # With the conjugate of M, the solution is the conjugate of that for the conjugate of b.
        conjugates = solving.is_conjugated != (matrices.is_conjugated and not factors)
        return _CONSTANTS.pack(
            between, rows, columns, self.work.matrices, self.work.problem.n, False, factoring.as_cusolver,
            matrices.is_conjugated, *of_rhs, *of_solution, self.nrhs, self.work.vectors,
            blocks.matrices, blocks.vectors, blocks.parts, solving.forward, solving.backward, solving.swaps,
            factors and solving.is_transposed, solving.is_mirrored, conjugates != rhs.is_conjugated,
            conjugates != solution.is_conjugated, self._is_dense(of_solution),
            divided_up(2**31, self.work.vectors), divided_up(2**31, blocks.parts), factoring.by_modulus,
        )  # fmt: skip
