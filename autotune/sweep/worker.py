"""The process that touches the device. It answers over a socket, since libraries print on stdout."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from multiprocessing.connection import Connection

from autotune.errors import AutotuneError
from autotune.measurements import PINNED, Cell, Machine
from autotune.sweep import histories, survey
from autotune.sweep.bench import Bench, describe
from autotune.sweep.plan import Plan
from autotune.sweep.runner import Job


class _Requests:
    """What a parent may ask for, by method name."""

    def __init__(self, slate: int) -> None:
        self._slate = slate
        self._bench: Bench

    def _announce(self, route: str | None) -> None:
        # A file and not a message: waking the parent would disturb the timing that follows.
        os.pwrite(self._slate, (route or "").encode().ljust(256), 0)

    def open(self, plan: Plan, history: str | None, skip: frozenset[str]) -> None:
        self._bench = bench = Bench(plan, self._announce)
        if history == PINNED:
            # Handles and streams move the state, so all are made before anything is pinned.
            for spec in plan.specs(without=skip):
                bench.load(spec.op, spec.name)
        elif history:
            histories.live_through(history, bench.device)
        gc.freeze()  # or a full collection of torch's objects lands inside some timing

    def survey(self, skip: frozenset[str]) -> Machine:
        return survey.survey(self._bench, skip)

    def measure(self, job: Job) -> list[Cell]:
        self._announce(None)
        return self._bench.measure(job)


def serve(connection: Connection, slate: int) -> None:
    requests = _Requests(slate)
    connection.send(("done", None))
    while True:
        name, arguments = connection.recv()
        try:
            connection.send(("done", getattr(requests, name)(*arguments)))
        except AutotuneError as error:
            connection.send(("refused", error))
        except Exception as error:
            connection.send(("broken", describe(error)))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    os._exit(0)  # tearing CUDA down takes long and gains nothing
