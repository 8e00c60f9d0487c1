"""A command replaces only what it wrote itself, or the one file that --out names."""

import os
import shutil
from pathlib import Path

import joblib
import pytest

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.errors import AutotuneError
from autotune.report import render
from autotune.storage import files, ownership, run_folder
from tests.commands import autotune, contents

SAMPLES = Path(__file__).parents[1] / "samples"
TIMINGS = SAMPLES / "long.csv"
PROGRAM = "import torch; torch.eye(2).inverse(); raise SystemExit(3)"


def fit(source, folder, **options):
    pipeline.fit_sources([str(source)], FitOptions(**options), folder, lambda stage: None)


@pytest.fixture
def run(small_folder, tmp_path):
    return shutil.copytree(small_folder, tmp_path / "run")


@pytest.mark.parametrize("name", [*run_folder.FILES, run_folder.LOCK])
@pytest.mark.parametrize("words", [("fit", TIMINGS), ("sweep", "--cpu"), ("sweep", "--replay", "h100")])
def test_a_file_of_the_users_own_is_kept(name, words, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    joblib.dump({"my": "model"}, folder / name)
    before = contents(folder)
    status = 1 if (name, words[0]) == (run_folder.MEASUREMENTS, "sweep") else 2
    assert str(folder) in autotune(*words, "--out", folder, expect=status).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("name", [run_folder.MODEL, run_folder.REPORT, run_folder.DISPATCH])
def test_also_where_it_has_since_taken_the_place_of_ours(name, run):
    (run / name).write_text("<!doctype html> mine")
    before = contents(run)
    assert "was not written by autotune" in autotune("fit", run, "--out", run, expect=2).stderr
    assert contents(run) == before


def test_a_table_of_another_run_is_kept(small_folder, tmp_path):
    shutil.copy(small_folder / run_folder.DISPATCH, tmp_path)
    assert "from another run" in autotune("fit", TIMINGS, "--out", tmp_path, expect=2).stderr


@pytest.mark.parametrize("version", sorted(SAMPLES.glob("version-*")), ids=lambda folder: folder.name)
def test_the_files_of_every_release_count_as_ours(version, small_folder, tmp_path):
    folder = shutil.copytree(version, tmp_path / "run")
    shutil.copy(SAMPLES / "model-of-version-2.joblib", folder / run_folder.MODEL)
    shutil.copy(small_folder / run_folder.REPORT, folder)
    ownership.write_into(folder, dict.fromkeys(run_folder.FILES, b"new"))
    assert set(contents(folder).values()) == {b"new"}


@pytest.mark.parametrize("is_there", [True, False], ids=["to a file", "dangling"])
@pytest.mark.parametrize(
    ("command", "name"),
    [("report", run_folder.REPORT), *(("fit", name) for name in (*run_folder.FILES[1:], run_folder.LOCK))],
)
def test_nothing_is_written_through_a_link_in_a_run(command, name, is_there, run, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    if is_there:
        (outside / "file").write_bytes(contents(run).get(name, b"mine"))
    (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(outside / "file")
    before = contents(outside)
    assert "is a link" in autotune(command, run, *["--out", run] * (command == "fit"), expect=2).stderr
    assert contents(outside) == before


@pytest.mark.parametrize("name", [run_folder.MEASUREMENTS, run_folder.UNFINISHED, "card-01234567"])
def test_nor_by_a_sweep_that_resumes(name, run, small_folder):
    (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(small_folder / name if name == run_folder.MEASUREMENTS else small_folder)
    with pytest.raises(AutotuneError, match="is a link"):
        ownership.check_for_a_sweep(run)


def test_nor_through_a_link_that_has_the_name_of_a_draft(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / f".new.{os.getpid()}").symlink_to("mine")
    files.replace(tmp_path / "new", b"new")
    assert contents(tmp_path) == {"mine": b"mine", "new": b"new"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [run_folder.MODEL, run_folder.REPORT, run_folder.MEASUREMENTS])
def test_a_finished_sweep_stays_finished_when_a_file_is_deleted_or_touched(name, tmp_path):
    words = "sweep", "--replay", "h100", "--dtypes", "float32", "--sizes", "8,32", "--batches", 4
    autotune(*words, "--out", folder := tmp_path / "run")
    table = folder / run_folder.DISPATCH
    table.write_text(table.read_text().replace("fused_thread", "my_edit"))
    (folder / name).touch() if name == run_folder.MEASUREMENTS else (folder / name).unlink()
    before = contents(folder)
    assert "has finished" in autotune(*words, "--out", folder).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("command", ["fit", "report"])
@pytest.mark.parametrize("loss", ["second half", "every other line", "second half, of an earlier release"])
def test_a_run_that_has_lost_lines_keeps_its_tables(loss, command, run):
    if "earlier" in loss:
        for path in (run / name for name in run_folder.TABLES if (run / name).exists()):
            path.write_text(path.read_text().replace("It was fitted to", "No count"))
    lines = (run / run_folder.MEASUREMENTS).read_bytes().splitlines(keepends=True)
    (run / run_folder.MEASUREMENTS).write_bytes(
        b"".join(lines[::2] if "other" in loss else lines[: len(lines) // 2])
    )
    before = contents(run)
    assert "has lost lines" in autotune(command, run, *["--out", run] * (command == "fit"), expect=1).stderr
    assert contents(run) == before


@pytest.mark.slow
def test_a_fit_goes_on_after_a_damaged_line_is_removed_and_clears_the_drafts_of_a_killed_one(run):
    header, _, *lines = (run / run_folder.MEASUREMENTS).read_bytes().splitlines(keepends=True)
    (run / run_folder.MEASUREMENTS).write_bytes(b"".join([header, *lines]))
    before = contents(run)
    (run / ".dispatch.json.4242").write_text('{"form')
    fit(run, run, max_rules=1)
    assert set(contents(run)) == set(before)
    assert contents(run)[run_folder.DISPATCH] != before[run_folder.DISPATCH]


@pytest.mark.slow
@pytest.mark.parametrize("step", ["the report", "the last draft"])
def test_a_fit_that_fails_changes_no_file(step, tmp_path, monkeypatch):
    fit(TIMINGS, folder := tmp_path / "run")
    before, synced = contents(folder), []

    def fail(*given):
        synced.append(given)
        if step == "the report" or len(synced) == len(before):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(*((render, "as_html") if step == "the report" else (os, "fsync")), fail)
    with pytest.raises((OSError, AutotuneError), match="No space"):
        fit(SAMPLES / "pasted.md", folder)
    assert contents(folder) == before


TRACE = (SAMPLES / "workload-version-2.csv").read_text()


@pytest.mark.parametrize(
    "workload",
    [
        (SAMPLES / "workload-version-1.csv").read_text(),
        TRACE.splitlines()[0] + "\ninv,float32,8,64,,,100,cuda,2,,,\n",
        TRACE + "inv,float32,8,64,,,100\n",
    ],
    ids=["short header", "whole header", "a row added"],
)
def test_a_trace_keeps_a_workload_that_was_written_by_hand(workload, tmp_path):
    (out := tmp_path / "calls.csv").write_text(workload)
    assert "would be lost" in autotune("trace", "--out", out, "-m", "this", expect=2).stderr
    assert out.read_text() == workload


@pytest.mark.slow
@pytest.mark.parametrize("program_writes", [False, True])
def test_a_trace_replaces_an_earlier_one_but_not_what_the_program_writes(program_writes, tmp_path):
    (tmp_path / "calls.csv").write_text(TRACE)
    (tmp_path / "program.py").write_text(
        "open('calls.csv', 'w').write('results')\n" * program_writes + PROGRAM
    )
    said = autotune("trace", "--out", "calls.csv", "program.py", cwd=tmp_path, expect=3).stderr
    name = "calls-2.csv" if program_writes else "calls.csv"
    assert (f"are in {name}" in said, "inv,float32,2,1" in (tmp_path / name).read_text()) == (True, True)
    assert ((tmp_path / "calls.csv").read_text() == "results") == program_writes
