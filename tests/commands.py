import io
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import psutil
import pytest

from autotune import cli
from autotune.ops import plugins
from autotune.storage import measurements_file, run_folder
from tests import schema


def in_new_process(*words, cwd=None):
    command = [sys.executable, "-m", "autotune", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


def in_this_process(*words, cwd=None):
    """An error that the command would print as a traceback is raised here."""
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(stdout), redirect_stderr(stderr):
        patch.chdir(cwd or ".")
        patch.setattr(sys, "argv", ["autotune", *map(str, words)])
        patch.setattr(plugins, "_registry", {})
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            cli.main()
        except SystemExit as stop:
            status = stop.code or 0
        finally:
            signal.signal(signal.SIGTERM, on_termination)
    return subprocess.CompletedProcess(words, status, stdout.getvalue(), stderr.getvalue())


def autotune(*words, expect=0, cwd=None):
    """Refusals, and commands that only read, run in this process. That saves a second each."""
    needs_a_process = words[0] in ("run", "trace") or "--ray" in words  # Ray reads its settings only once
    is_light = expect or (words[0] in ("show", "score", "compare", "export") and "--out" not in words)
    done = (in_this_process if is_light and not needs_a_process else in_new_process)(*words, cwd=cwd)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stderr
    printed = "" if words[0] == "bench" else done.stdout  # which writes no table, and shortens their paths
    for written in re.findall(r'([^\s"]*/(?:thresholds|dispatch|patch)\.json)(?:$|")', printed, re.MULTILINE):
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
