"""For `autotune trace`: timing every call of `torch.linalg`, whether it can be rerouted or not.

It stands in for PyTorch's operators and not for the Python functions, so it sees backward passes too.
"""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from autotune.core.names import CPU
from autotune.errors import describe
from autotune.gpu.tensors import name_of
from autotune.interruptions import raise_if_not_ours
from autotune.ops.registry import OPS
from autotune.runtime import backends, dispatcher
from autotune.runtime.calls import CallReader
from autotune.runtime.dispatcher import CHECK
from autotune.runtime.sites import program_line
from autotune.runtime.tally import Line, Tally, add_call

Overrides = Mapping[tuple[str, str], dispatcher.Override]  # by operator and dispatch key
_MAX_INPUTS = 4  # that a line names
_AROUND_A_NAME = re.compile(r"^_?linalg_|(_ex)?(\..*)?$")


class _Thread(threading.local):
    """One call gets one line: the outermost, unless an op that we tune does the work inside it."""

    outermost = ""  # the operator of the call that is running, if any
    in_a_tuned_op = met_a_tuned_op = False


class CallTimer:
    """Make it while stock is in the dispatcher."""

    def __init__(self, devices: Iterable[str], tally: Tally) -> None:
        self._backends = {device: backends.named(device) for device in devices}
        self._tally, self._thread = tally, _Thread()
        self._tuned = {each.name: op for op in OPS.values() for each in op.operators}

    def around(self, overrides: Overrides) -> dict[tuple[str, str], dispatcher.Override]:
        """These overrides, which have the ops that we tune, and all the other operators."""
        kernels = dict(overrides)
        for name in set(dispatcher.linalg_operators()) - {CHECK, *self._tuned}:
            keys = dispatcher.COMPOSITE, *(device.upper() for device in self._backends)
            if any(dispatcher.is_overridden(name, key) for key in keys):
                continue
            if dispatcher.is_composite(name):
                kernels[name, dispatcher.COMPOSITE] = dispatcher.stock_holding_gil(name, CPU.upper())
            for key in (device.upper() for device in self._backends):
                if not dispatcher.is_composite(name) and dispatcher.has_kernel(name, key):
                    kernels[name, key] = dispatcher.stock_holding_gil(name, key)
        return {
            (name, key): self._timing_checks(kernel) if name == CHECK else self._timing(name, kernel)
            for (name, key), kernel in kernels.items()
        }

    def _timing_checks(self, kernel: dispatcher.Override) -> dispatcher.Override:
        """Those that could be deferred. The op before one has been waited for, so this is its own cost."""
        checked = {function: op.name for op in OPS.values() for function in op.checked_by}

        def check(info: Tensor, caller: str, **keywords: Any) -> None:
            started = time.perf_counter()
            kernel(info, caller, **keywords)
            if caller in checked and not self._thread.in_a_tuned_op:
                seconds = time.perf_counter() - started
                line = Line(checked[caller], info.device.type, site=program_line(), is_check=True)
                add_call(self._tally.count_of(line), seconds)

        return check

    def _timing(self, operator: str, kernel: dispatcher.Override) -> dispatcher.Override:
        thread, op = self._thread, self._tuned.get(operator)
        reader = CallReader(op, next(each for each in op.operators if each.name == operator)) if op else None
        overloaded = self._tuned.get(operator.partition(".")[0])
        name = overloaded.name if overloaded else _AROUND_A_NAME.sub("", operator)
        argument_names = [argument.name for argument in dispatcher.arguments_of(operator)]
        hiding_signs = {each.partition(".")[0] for each in op.signs_cancel_in} if op else set()

        def line_for(tensors: list[tuple[str, Tensor]], arguments: Any, keywords: Any) -> Line:
            first = tensors[0][1]
            inputs = tuple((own, tuple(tensor.shape)) for own, tensor in tensors[:_MAX_INPUTS])
            line = Line(
                name, first.device.type, site=program_line(), dtype=name_of(first.dtype), inputs=inputs
            )
            if op is None or reader is None:
                return replace(line, reason="it has out=") if name in OPS else line
            problem = reader.problem_of(arguments, keywords)
            if isinstance(problem, str):
                return replace(line, reason=problem)
            shows_signs = op.shows_signs(problem) and thread.outermost.partition(".")[0] not in hiding_signs
            return replace(line, problem=problem, shows_signs=shows_signs)

        def call(*arguments: Any, **keywords: Any) -> Any:
            tensors = _tensors_in(zip(argument_names, arguments, strict=False))
            is_nested = thread.in_a_tuned_op or (thread.outermost and not op)
            if is_nested or not tensors or not all(self._has_values(tensor) for _, tensor in tensors):
                return kernel(*arguments, **keywords)
            outer = thread.outermost
            try:
                line, started = line_for(tensors, arguments, keywords), self._now(tensors[0][1])
            except Exception as error:
                raise_if_not_ours(error)
                self._tally.give_up(describe(error))
                line = None
            if line is None:
                return kernel(*arguments, **keywords)
            thread.outermost, thread.in_a_tuned_op, thread.met_a_tuned_op = (
                outer or operator,
                bool(op),
                bool(op),
            )
            try:
                return kernel(*arguments, **keywords)
            finally:
                thread.outermost, thread.in_a_tuned_op = outer, False
                if op or not thread.met_a_tuned_op:
                    add_call(self._tally.count_of(line), self._now(tensors[0][1]) - started)

        return call

    def _has_values(self, tensor: Tensor) -> bool:
        """A compiler's stand-ins have none, and their sizes may be symbols."""
        return (
            type(tensor) in (Tensor, Parameter)
            and tensor.device.type in self._backends
            and not tensor.is_nested
        )

    def _now(self, tensor: Tensor) -> float:
        """Once the tensor's device has done its work. Under a graph capture there is none to wait for."""
        backend, index = self._backends[tensor.device.type], tensor.get_device()
        if not backend.is_capturing():
            backend.run(index, backend.wait, (index,))
        return time.perf_counter()


def _tensors_in(arguments: Iterable[tuple[str, Any]]) -> list[tuple[str, Tensor]]:
    return [
        (name, each)
        for name, value in arguments
        for each in (value if isinstance(value, list | tuple) else [value])
        if isinstance(each, Tensor)
    ]
