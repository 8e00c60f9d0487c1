import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psutil

from autotune.storage import measurements_file, run_folder
from tests import schema


def autotune(*words, expect=0, cwd=None):
    done = subprocess.run(
        [sys.executable, "-m", "autotune", *map(str, words)],
        capture_output=True,
        text=True,
        cwd=cwd,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stderr
    for written in re.findall(r'([^\s"]*/(?:thresholds|dispatch)\.json)(?:$|")', done.stdout, re.MULTILINE):
        schema.check(Path(cwd or "", written).read_text())
    return done


@contextmanager
def running(*words, prepare=lambda: None):
    def in_child():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
        prepare()

    command = [sys.executable, "-m", "autotune", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, preexec_fn=in_child, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    """The limit only keeps a failure from hanging the tests."""
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def lines_in(folder):
    path = folder / run_folder.MEASUREMENTS
    return path.read_bytes().count(b"\n") if path.exists() else 0


def doubled(folder):
    cells = measurements_file.read(folder).cells
    return [
        key for key, n in Counter((c.problem, c.route, c.history, c.round) for c in cells).items() if n > 1
    ]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
