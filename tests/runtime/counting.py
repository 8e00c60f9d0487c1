"""Which route took each call, or why none did."""

import os
import tempfile
from collections import Counter
from pathlib import Path

from autotune.runtime import switch, tally


def outcomes_in(folder):
    counts = Counter()
    for line, count in tally.read(folder).items():
        if line.is_outcome:
            counts[line.route or line.reason] += count
    return counts


def start_counting():
    """For a test's own process, whose data directory lies in the test's folder. Call it before `enable`."""
    folder = tempfile.mkdtemp(dir=Path(os.environ["XDG_DATA_HOME"]).parent)
    switch.process.tally = tally.Tally(folder)
    return lambda: outcomes_in(Path(folder))
