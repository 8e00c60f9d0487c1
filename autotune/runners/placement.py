"""Where a sweep runs: on this host's processor or cards, or on a Ray cluster."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from autotune.core.names import CPU
from autotune.errors import SweepError
from autotune.gpu import outside
from autotune.plan.plan import Plan, expected_workers
from autotune.runners.live import LiveRunner
from autotune.runners.runner import Runner


@dataclass(frozen=True)
class Placement:
    gpus: tuple[int, ...] | None = (0,)  # as PyTorch numbers them; None for all
    ray: str | None = None

    def flags(self, device: str) -> str:
        words = [] if self.ray is None else ["--ray", self.ray]
        if device == CPU:
            return shlex.join([*words, "--cpu"])
        return shlex.join(words or ["--gpu", ",".join(map(str, self.gpus or ["all"]))])

    def _local_gpus(self) -> tuple[int, ...]:
        if self.gpus and len(self.gpus) == 1:  # its worker will say if there is no such card
            return self.gpus
        count = outside.visible_gpus()
        if not count:
            raise SweepError(*outside.why_torch_has_no_gpu())
        if self.gpus and max(self.gpus) >= count:
            raise SweepError(
                f"There is no GPU {max(self.gpus)}: CUDA sees {count}.",
                f"Give --gpu from 0 to {count - 1}, or all.",
            )
        return self.gpus or tuple(range(count))

    @contextmanager
    def runners(self, plan: Plan, started: float, warn: Callable[[str], None]) -> Iterator[dict[str, Runner]]:
        """By name. A lone one has none."""
        if self.ray is not None:
            from autotune.runners import cluster

            with cluster.runners(self.ray, plan, started, warn) as remote:
                yield remote
            return
        gpus = self._local_gpus()
        with ExitStack() as stack:
            yield {
                f"GPU {gpu}" if len(gpus) > 1 else "": stack.enter_context(
                    closing(LiveRunner(replace(plan, gpu=gpu), started, expected_workers(plan), len(gpus)))
                )
                for gpu in gpus
            }
