"""Folders and hosts stay out of the files that people post."""

import json
import shutil
import socket
import textwrap
from pathlib import Path

import pytest

from autotune.core import privacy
from autotune.core.measurements import Cell, Machine
from autotune.storage import measurements_file, run_folder
from tests.commands import autotune, contents
from tests.ops.inputs import problem

SAMPLE = Path(__file__).parents[1] / "samples/version-4"
PRIVATE = "secret"
COMMAND = (
    "autotune sweep --ray secret-head:6379 --plugin '/home/a secret/mine.py' --magma /secret/libmagma.so"
)


@pytest.mark.parametrize(
    ("command", "public"),
    [
        (COMMAND, "autotune sweep --ray ADDRESS --plugin mine.py --magma libmagma.so"),
        (
            "autotune sweep --replay ../secret/run --workload ~/secret/w.csv",
            "autotune sweep --replay run --workload w.csv",
        ),
        ("autotune sweep --ray auto --plugin my.routes --workload data/w.csv", None),
        ("Tuesday's timings.csv", None),
    ],
)
def test_a_command(command, public):
    assert privacy.public_machine(Machine("id", {}, command=command)).command == (public or command)


@pytest.mark.parametrize(
    ("note", "public"),
    [
        ("OSError: /home/secret/lib/x.so: no such file", "OSError: x.so: no such file"),
        ("cannot read '/home/A Secret/x.py' or /secret/y.py", "cannot read 'x.py' or y.py"),
        ("node7.secret.org refused 10.1.2.3:6379, unlike node70", "HOST refused HOST, unlike node70"),
        ("1/2 of A/B in cuBLAS 13.1.0.3, see https://pytorch.org/docs/", None),
    ],
)
def test_an_errors_words(note, public, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node7")
    assert privacy.public_cell(Cell(problem("inv", 2, 1), "mine", "fresh", note=note)).note == (
        public or note
    )


def holding_it(folder):
    return [name for name, content in contents(folder).items() if PRIVATE.encode() in content]


@pytest.mark.slow
def test_an_old_run_that_is_fitted_reported_or_exported_again(tmp_path):
    old = shutil.copytree(SAMPLE, tmp_path / "old")
    header, *cells = (old / run_folder.MEASUREMENTS).read_text().splitlines(keepends=True)
    header, table = json.loads(header), json.loads((old / run_folder.DISPATCH).read_text())
    header["plan"]["magma"] = "/secret/libmagma.so"
    header["machines"][0] |= {"command": COMMAND, "unavailable": {"mine": "failed: in /secret/mine.py"}}
    table["machines"][0]["command"] = COMMAND
    (old / run_folder.MEASUREMENTS).write_text("".join([json.dumps(header) + "\n", *cells]))
    (old / run_folder.DISPATCH).write_text(json.dumps(table))
    for words in (("export", old, "--format", "cpp"), ("report", old, "--format", "markdown")):
        written = autotune(*words).stdout
        assert ("--plugin mine.py" in written, PRIVATE in written) == (True, False)
    for out in (tmp_path / "new", old):
        autotune("fit", old, "--out", out)
    assert (holding_it(tmp_path / "new"), holding_it(old)) == ([], [run_folder.MEASUREMENTS])


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_a_new_sweep_which_still_resumes(tmp_path):
    plug_in = """
        import autotune

        @autotune.route("mine", device="cpu")
        def mine(matrices):
            raise OSError(f"cannot load {__file__}")
    """
    (folder := tmp_path / PRIVATE).mkdir()
    (folder / "mine.py").write_text(textwrap.dedent(plug_in))
    (folder / "calls.csv").write_text("op,n,batch\ninv,4,2\n")
    words = "sweep", "--cpu", "--sizes", 4, "--batches", 2, "--out", (run := folder / "run")
    words += "--plugin", folder / "mine.py", "--workload", folder / "calls.csv"
    autotune(*words)
    assert "cannot load mine.py" in str(measurements_file.read(run).machines[0].unavailable)
    (run / run_folder.UNFINISHED).touch()
    assert ("Resuming" in autotune(*words).stderr, holding_it(run)) == (True, [])
