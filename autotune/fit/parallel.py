"""Processes for a fit, which do not outlive a parent that is killed."""

from __future__ import annotations

import functools
import os
import signal
import threading
import time
import warnings
from typing import Any

import joblib

_MAX_PROCESSES = 6


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.3)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def jobs_for_many() -> int:
    return int(min(_MAX_PROCESSES, joblib.cpu_count()))


def pool(jobs: int) -> Any:
    """Its processes ignore Ctrl-C, which would have each print a traceback. The parent ends them."""
    # joblib replaces a process that has grown by 300 MB, and loses no work by it.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="joblib")
    make = functools.partial(joblib.Parallel, n_jobs=jobs, initializer=_end_with, initargs=(os.getpid(),))
    if jobs > 1 and threading.current_thread() is threading.main_thread():
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            starting = make(return_as="generator")([joblib.delayed(int)()])  # joblib keeps them for reuse
        finally:
            signal.signal(signal.SIGINT, handler)
        list(starting)
    return make()
