"""`autotune run` and `autotune trace`, on real programs."""

import csv
import os
import signal
import subprocess
import sys

import pytest

from autotune.core.spans import Span
from tests.commands import autotune
from tests.runtime.tables import portable, saved

COMMAND = [sys.executable, "-m", "autotune"]


def seen(command, **options):
    done = subprocess.run(
        list(map(str, command)), input="typed", capture_output=True, text=True, check=False, **options
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["sys.exit(7)", "1 / 0", "os.kill(os.getpid(), 9)"])
@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]])
def test_arguments_output_and_status_are_the_programs(how, ending, table, script, tmp_path):
    script(f"""
        import os, sys
        print(sys.argv, sys.path, __name__, input(), "torch" in sys.modules, flush=True)
        print("a complaint", file=sys.stderr)
        {ending}
    """)
    words = [*how, "--help", "--table", "a b", "--", "-m", ""]
    expected = seen([sys.executable, *words], cwd=tmp_path)
    assert seen([*COMMAND, "run", "--table", table, *words], cwd=tmp_path) == expected
    status, output, errors = seen([*COMMAND, "run", "--summary", "--table", table, *words], cwd=tmp_path)
    assert (status, output) == expected[:2]
    assert errors.startswith(f"{expected[2]}autotune: 0 of 0 calls rerouted")


@pytest.mark.slow
def test_children_are_reached_and_counted_however_they_end(table, script):
    program = script("""
        import multiprocessing, subprocess, sys, torch

        def invert(n):
            return torch.linalg.inv(2 * torch.eye(n)).sum().item()

        if __name__ == "__main__":
            torch.set_num_threads(1)
            print(invert(2))
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:  # which kills its workers
                    print(pool.map(invert, [2, 4]))
            subprocess.run([sys.executable, "-c", "import torch; torch.eye(5).inverse()"], check=True)
            torch.linalg.cholesky(torch.eye(3))
            torch.linalg.inv(torch.eye(0))
    """)
    done = autotune("run", "--summary", "--table", table, program)
    assert done.stdout == "1.0\n[1.0, 2.0]\n[1.0, 2.0]\n"
    assert "6 of 8 calls rerouted" in done.stderr
    lines = [" ".join(line.split()) for line in done.stderr.splitlines()]
    assert "inv rerouted to lapack_solve 6 float32, n 2, batch 1" in lines
    assert "inv passed on: empty 1" in lines
    assert any(line.startswith("cholesky passed on: no rules for float32 1") for line in lines)


@pytest.mark.slow
@pytest.mark.whole_cpu
def test_ops_and_learning_reach_the_program(script, tmp_path):
    default = saved(portable("inv", {"lapack_solve": Span(1, 8)}), tmp_path / "default")
    program = script("import torch; torch.eye(3).inverse()")
    said = [
        autotune("run", "--summary", "--table", default, *flags, program).stderr
        for flags in (["--ops", "cholesky"], ["--no-learn"], ["--ops", "all"], [])
    ]
    assert ("not among the ops" in said[0], "1 of 1 calls rerouted" in said[1]) == (True, True)
    assert ["Classes learnt: 1." in each for each in said] == [False, False, True, False]


@pytest.mark.slow
def test_a_shell_script(table, script):
    launcher = script(f"#!/bin/sh\n{sys.executable} -c 'import torch; torch.eye(3).inverse()'", "train.sh")
    launcher.chmod(0o755)
    assert "1 of 1 calls rerouted" in autotune("run", "--summary", "--table", table, launcher).stderr


@pytest.mark.slow
def test_torchrun(table, script):
    program = script("import torch; torch.eye(3).inverse()")
    launcher = ["torchrun", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = autotune("run", "--summary", "--table", table, *launcher, "--local-addr=127.0.0.1", program)
    assert "2 of 2 calls rerouted" in done.stderr


def test_without_a_summary_and_beside_the_users_own_sitecustomize(table, script, tmp_path):
    script("MINE = True", "sitecustomize.py")
    program = script("""
        import importlib.util, sitecustomize, sys
        importlib.util.find_spec("torch")
        import torch
        torch.eye(2).inverse()
        print(sitecustomize.MINE, "autotune.ops.lu.routes.cpu" in sys.modules)
    """)
    paths = os.pathsep.join([str(tmp_path), *filter(None, sys.path)])
    result = seen([*COMMAND, "run", "--table", table, program], env=os.environ | {"PYTHONPATH": paths})
    assert result == (0, "True True\n", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program(number, table, script):
    program = script(f"""
        import signal, sys, time
        signal.signal({int(number)}, lambda *_: sys.exit(42))
        print(flush=True)
        time.sleep(60)
    """)
    command = [*COMMAND, "run", "--summary", "--table", table, program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as running:
        running.stdout.readline()
        running.send_signal(number)
        assert running.wait() == 42


def test_wrong_calls_stop_before_the_program(script, tmp_path):
    program = script("print('ran')")
    for words, status, said in (
        (["run", "absent.py"], 2, "no script or command 'absent.py'"),
        (["run", "--table", "absent.json", program], 1, "Cannot read absent.json"),
        (["trace", "--out", program, program], 2, "would be lost"),
        (["trace", "--out", tmp_path, program], 2, "is a folder"),
        (["trace", "--out", program / "calls.csv", program], 1, "Cannot write"),
    ):
        done = autotune(*words, expect=status)
        assert (said in done.stderr, done.stdout) == (True, "")
    assert program.read_text() == "print('ran')"


@pytest.mark.slow
def test_a_trace_is_a_workload_and_points_out_hidden_waits(script, tmp_path):
    program = script("""
        import sys, torch
        matrices = torch.eye(4).repeat(2, 3, 1, 1)
        for _ in range(5):
            torch.linalg.inv(matrices)
        torch.linalg.inv_ex(matrices)
        factor = torch.linalg.cholesky(matrices[0, 0].double(), upper=True)
        torch.cholesky_solve(torch.ones(7, 4, 2).double(), factor, upper=True)
        torch.linalg.lu_factor(torch.eye(2, 3))
        try:
            torch.linalg.inv(0 * matrices)
        except torch.linalg.LinAlgError:
            sys.exit(3)
    """)
    out = tmp_path / "calls.csv"
    done = autotune("trace", "--out", out, program, expect=3)
    assert [list(row.values())[:7] for row in csv.DictReader(out.read_text().splitlines())] == [
        ["inv", "float32", "4", "6", "", "", "7"],
        ["cholesky", "float64", "4", "1", "", "true", "1"],
        ["cholesky_solve", "float64", "4", "7", "2", "true", "1"],
        ["lu_factor", "float32", "3", "1", "", "", "1"],
    ]
    assert f"{program}:5: 5 calls of inv wait" in done.stderr
    assert f"{program}:6:" not in done.stderr
    assert "none: not square matrices" in done.stderr
    before = out.read_text()
    autotune("trace", "--out", out, script("raise SystemExit(4)"), expect=4)
    assert out.read_text() == before
