"""On a real cluster of two nodes, on loopback. Ray would swap 127.0.0.1 for the host's own address."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from itertools import product

import psutil
import pytest

from autotune import load_table
from autotune.ops.registry import routes_of
from autotune.storage import measurements_file, run_folder
from tests.commands import autotune, contents, doubled, is_alive, lines_in, running, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.whole_cpu]

pytest.importorskip("ray")

SIZES, BATCHES = range(2, 14), (1, 2, 4, 8, 16)
PLAN = "--sizes", ",".join(map(str, SIZES)), "--batches", ",".join(map(str, BATCHES)), "--dtypes", "float32"
# Loaded by every Python on a node, which then has another processor.
ANOTHER_KIND = """
import pathlib
read_text = pathlib.Path.read_text
other = "model name: Other\\ncpu family: 1\\nmodel: 2"
pathlib.Path.read_text = lambda path, *more, **named: (
    other if str(path) == "/proc/cpuinfo" else read_text(path, *more, **named)
)
"""
NOTING_CARDS = """
import os, pathlib, sys
if "autotune.measure.worker" in sys.orig_argv:
    pathlib.Path("{}", "cards " + os.environ["CUDA_VISIBLE_DEVICES"]).touch()
"""
UNTIL_A_NODE_IS_DEAD = """
import sys, time, ray
ray.init(sys.argv[1])
while all(node["Alive"] for node in ray.nodes()):
    time.sleep(0.1)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def kill_all(node):
    family = [node, *node.children(recursive=True)] if is_alive(node) else []
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def cluster(monkeypatch):
    """Gives the address, and a function that adds a node. The first is the head."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    port, nodes = free_port(), []
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

        def add_node(gpus=0, **variables):
            head = "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={scratch}"
            start = f"-m ray.scripts.scripts start --block --node-ip-address=127.0.0.{2 + len(nodes)}"
            resources = f"--num-cpus=1 --num-gpus={gpus} --object-store-memory=100000000"
            role = [f"--address=127.0.0.2:{port}"] if nodes else head
            command = [sys.executable, *start.split(), *resources.split(), *role]
            variables = {**os.environ, **variables, "PYTHONUNBUFFERED": "1"}
            node = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables)
            )
            nodes.append(psutil.Process(node.pid))
            stack.callback(kill_all, nodes[-1])
            assert any("Ray runtime started" in line for line in node.stdout)
            return nodes[-1]

        yield f"127.0.0.2:{port}", add_node


def test_a_run_that_loses_a_node_has_every_planned_cell_once(cluster, tmp_path):
    address, add_node = cluster
    _, doomed = add_node(), add_node()

    def cards():
        return {cell.card for cell in measurements_file.read(tmp_path).cells} if lines_in(tmp_path) else ()

    with running("sweep", "--ray", address, "--cpu", *PLAN, "--out", tmp_path, "--json") as process:
        wait_for(lambda: len(cards()) == 2)
        # Held until Ray announces the death: a sweep this short could end first.
        process.send_signal(signal.SIGSTOP)
        kill_all(doomed)
        before = lines_in(tmp_path)
        subprocess.run([sys.executable, "-c", UNTIL_A_NODE_IS_DEAD, address], check=True, timeout=120)
        process.send_signal(signal.SIGCONT)
        said, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors, "take over its work" in errors) == (0, False, True), (
        errors
    )
    assert json.loads(said)["folder"] == str(tmp_path)
    assert "(raylet)" in errors
    cells = measurements_file.read(tmp_path).cells
    planned = set(product(SIZES, BATCHES, routes_of("inv", "cpu")))
    assert before < len(planned)
    assert sorted((*c.problem.shape, c.route) for c in cells if c.round == 0) == sorted(planned)
    assert {cell.status for cell in cells} <= {"ok", "dropped"}
    assert not doubled(tmp_path)
    timed_on = defaultdict(set)
    for cell in cells:
        timed_on[cell.problem, cell.round].add(cell.card)
    assert {len(own) for own in timed_on.values()} == {1}
    assert set(contents(tmp_path)) == set(run_folder.FILES)


def test_each_kind_gets_a_folder_and_all_a_joint_table_even_after_a_kill(cluster, tmp_path, monkeypatch):
    address, add_node = cluster
    (tmp_path / "sitecustomize.py").write_text(ANOTHER_KIND)
    nodes = add_node(), add_node(PYTHONPATH=str(tmp_path))
    out = tmp_path / "run"
    words = "sweep", "--ray", address, "--cpu", *PLAN, "--out", out
    with running(*words) as process:
        wait_for(lambda: sum(lines_in(kind) > 10 for kind in run_folder.machine_folders(out)) == 2)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert (process.returncode, "Traceback" in errors, "Lost" in errors) == (130, False, False), errors
    assert len(json.loads(autotune("fit", out, "--out", out, "--json").stdout)["machines"]) == 2
    before = sum(map(lines_in, run_folder.machine_folders(out)))
    with running(*words):
        wait_for(lambda: sum(map(lines_in, run_folder.machine_folders(out))) > before + 20)
        workers = [
            p
            for node in nodes
            for p in node.children(recursive=True)
            if "autotune.measure.worker" in p.cmdline()
        ]
    assert workers
    wait_for(lambda: not any(map(is_alive, workers)))
    assert "What the joint rule costs each machine" in autotune(*words).stdout
    kinds = run_folder.machine_folders(out)
    assert sorted(m.name for kind in kinds for m in load_table(kind).machines) == sorted(
        machine.name for machine in load_table(out).machines
    )
    assert [kind.name.startswith("other-") for kind in kinds].count(True) == 1
    for kind in kinds:
        assert len({cell.problem for cell in measurements_file.read(kind).cells}) == len(SIZES) * len(BATCHES)
        assert not doubled(kind)
    assert "has no GPU" in autotune("sweep", "--ray", address, expect=1).stderr
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    assert "token" in autotune("sweep", "--ray", address, expect=1).stderr


def test_each_actor_gets_its_own_card_where_ray_does_not_see_to_it(cluster, tmp_path):
    address, add_node = cluster
    (tmp_path / "sitecustomize.py").write_text(NOTING_CARDS.format(tmp_path))
    add_node(
        gpus=2,
        RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES="1",
        CUDA_VISIBLE_DEVICES="85,97",
        PYTHONPATH=str(tmp_path),
    )
    assert "GPU" in autotune("sweep", "--ray", address, "--out", tmp_path / "run", expect=1).stderr
    assert {path.name for path in tmp_path.glob("cards *")} == {"cards 85", "cards 97"}


@pytest.mark.gpu
def test_a_node_with_a_gpu(cluster, tmp_path):
    address, add_node = cluster
    add_node(), add_node(gpus=1)
    plan = "--sizes", "8,32", "--batches", "4", "--histories", "fresh,handles:3", "--routes", "magma,cusolver"
    autotune("sweep", "--ray", address, *plan, "--out", tmp_path)
    run = measurements_file.read(tmp_path)
    assert "gpu" in run.machines[0].fingerprint
    assert {cell.history for cell in run.cells if cell.status == "ok"} == {"fresh", "handles:3"}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("--ray", "127.0.0.1", "--cpu"), 2, "needs a host and a port"),
        (("--ray", "127.0.0.1:many"), 2, "HOST:PORT"),
        (("--ray", "127.0.0.1:{port}", "--cpu"), 1, "Cannot reach Ray"),
        (("--ray", "auto", "--gpu", "0"), 2, "hands out its cards"),
    ],
)
def test_a_wrong_address_is_refused(words, status, message, tmp_path):
    words = [word.format(port=free_port()) for word in words]
    assert message in autotune("sweep", *words, "--out", tmp_path / "run", expect=status).stderr
    assert not (tmp_path / "run").exists()
