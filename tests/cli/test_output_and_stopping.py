"""What `--out` may name, and Ctrl-C before a command has got going."""

import errno
import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from autotune.errors import FileError
from autotune.fit import parallel
from autotune.storage import files, ownership, run_folder, table_file
from tests.commands import autotune, contents

SCHEMA = table_file.SCHEMA.read_text()
EXPORT = "export", "--format", "schema", "--out"


@pytest.mark.parametrize("exists", [True, False], ids=["to a file", "dangling"])
def test_a_link_is_written_through(exists, tmp_path):
    link, target = tmp_path / "link", tmp_path / "elsewhere" / "target"
    target.parent.mkdir()
    link.symlink_to("elsewhere/target")
    if exists:
        target.touch(0o600)
    autotune(*EXPORT, link)
    assert (link.is_symlink(), contents(target.parent)) == (True, {"target": SCHEMA.encode()})
    assert not exists or stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.slow
def test_a_pipe_gets_the_text_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "link").symlink_to(pipe)
    (tmp_path / "program.py").write_text("import torch; torch.eye(2).inverse()")
    for words, expected in (
        ((*EXPORT, tmp_path / "link"), SCHEMA),
        (("trace", "--out", pipe, tmp_path / "program.py"), "inv,float32,2,1"),
    ):
        with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE, text=True) as reader:
            try:
                autotune(*words)
                assert expected in reader.communicate(timeout=60)[0]
            finally:
                reader.kill()
    assert pipe.is_fifo() and (tmp_path / "link").is_symlink()


def test_the_file_behind_stdout_is_added_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    (tmp_path / "link").symlink_to(log)
    with log.open("a") as stdout:
        subprocess.run(
            [sys.executable, "-m", "autotune", *EXPORT, tmp_path / "link"], stdout=stdout, check=True
        )
    assert log.read_text() == "earlier\n" + SCHEMA


def test_what_is_no_file_is_refused_and_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    Path("loop").symlink_to("loop")
    Path("folder").mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for name in ("loop", "folder", "socket"):
        with pytest.raises(FileError, match="Give --out the name of a file"):
            files.replace(Path(name), b"text")
    assert Path("loop").is_symlink() and Path("folder").is_dir() and Path("socket").is_socket()


@pytest.mark.parametrize("command", ["export", "report"])
def test_a_link_does_not_get_past_the_guard_of_a_runs_files(command, small_folder, tmp_path):
    before = contents(small_folder)
    (tmp_path / "link").symlink_to(small_folder / run_folder.MEASUREMENTS)
    words = EXPORT if command == "export" else ("report", small_folder, "--out")
    assert "would replace" in autotune(*words, tmp_path / "link", expect=2).stderr
    assert contents(small_folder) == before


@pytest.mark.slow
def test_a_run_folder_may_be_a_link_to_one_that_is_not_there_yet(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "new" / "run")
    autotune("fit", Path(__file__).parents[1] / "samples/long.csv", "--out", tmp_path / "link")
    assert set(contents(tmp_path / "new" / "run")) == set(run_folder.FILES)


@pytest.mark.parametrize(
    ("number", "advice"),
    [(errno.EACCES, "permissions"), (errno.EROFS, "writable"), (errno.ENOSPC, "Free some space")],
)
def test_the_advice_fits_the_cause(number, advice, tmp_path):
    with pytest.raises(FileError) as caught, files.writing(tmp_path):
        raise OSError(number, os.strerror(number))
    assert advice in caught.value.hint
    assert ("space" in caught.value.hint) == (number == errno.ENOSPC)


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_run_folder_can_be_locked_on_a_disk_without_flock(tmp_path, monkeypatch):
    def no_flock(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    def lock_again():
        with ownership.locked(tmp_path):
            pass

    monkeypatch.setattr("fcntl.flock", no_flock)
    with ownership.locked(tmp_path), pytest.raises(FileError, match="Another sweep"):
        ThreadPoolExecutor(1).submit(lock_again).result()
    assert not contents(tmp_path)


INTERRUPTED_IN_AN_IMPORT = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupting:
    def find_spec(self, name, *rest):
        if name == sys.argv[1]:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if sys.argv[2] == "disguised":
                    raise ImportError("initialization failed") from None
                raise
sys.meta_path.insert(0, Interrupting())
runpy.run_module("autotune", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "how"), [("autotune.errors", "plain"), ("typer", "plain"), ("rich.console", "disguised")]
)
def test_ctrl_c_at_start_up_prints_nothing(module, how):
    command = [sys.executable, "-c", INTERRUPTED_IN_AN_IMPORT, module, how]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_fits_processes_leave_ctrl_c_to_their_parent():
    import joblib

    before = signal.getsignal(signal.SIGINT)
    assert parallel.pool(2)([joblib.delayed(signal.getsignal)(signal.SIGINT)]) == [signal.SIG_IGN]
    assert signal.getsignal(signal.SIGINT) is before


GROWING_PROCESSES = """
import builtins, time, joblib
from autotune.fit import parallel

def grow(turn):
    builtins.kept = b"x" * 400_000_000
    time.sleep(1.1)  # joblib looks at the memory once a second
    return turn

print(parallel.pool(2)(joblib.delayed(grow)(turn) for turn in range(8)))
"""


@pytest.mark.slow
def test_a_large_fit_prints_no_warning_when_its_processes_are_replaced():
    done = subprocess.run(
        [sys.executable, "-c", GROWING_PROCESSES], capture_output=True, text=True, check=True
    )
    assert (done.stdout.strip(), done.stderr) == (str(list(range(8))), "")
