"""Processes for a fit, which do not outlive a parent that is killed."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

import joblib


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.3)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def pool(jobs: int) -> Any:
    return joblib.Parallel(n_jobs=jobs, initializer=_end_with, initargs=(os.getpid(),))
