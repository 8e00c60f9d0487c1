"""Kill a sweep at random moments and resume it each time: python benchmarks/kills.py --out DIR -- --cpu"""

from __future__ import annotations

import argparse
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from autotune import load_table
from autotune.storage import measurements_file, run_folder

IN_THE_FIT = 0.1  # the share of the kills that wait for it, since it is a small part of the time


def _survivors(family: list[psutil.Process]) -> int:
    count = 0
    for process in psutil.wait_procs(family, timeout=2)[1]:
        with suppress(psutil.NoSuchProcess):
            count += process.status() != psutil.STATUS_ZOMBIE
    return count


def _kill(command: list[str], after_s: float, *, in_the_fit: bool) -> tuple[str, int]:
    """The stage that it was in, and how many of its processes outlived it."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        said = (
            [next((line for line in process.stderr if line.startswith("fitting")), "")] if in_the_fit else []
        )
        time.sleep(after_s)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        survivors = _survivors(family)
        said += process.stderr.readlines()
    stages = [line.partition(" (")[0] for line in said if "left at most" in line]
    return "had ended" if process.returncode >= 0 else (["starting", *stages])[-1], survivors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--within", type=float, default=7.0, help="seconds after each start")
    parser.add_argument("flags", nargs="+", help="for `autotune sweep`, after --")
    asked = parser.parse_args()
    command = [sys.executable, "-m", "autotune", "sweep", *asked.flags, "--out", str(asked.out)]
    path, chance = asked.out / run_folder.MEASUREMENTS, random.Random(0)
    stages: Counter[str] = Counter()
    seen: set[bytes] = set()
    survivors = 0
    for number in range(asked.kills):
        in_the_fit = number >= asked.kills * (1 - IN_THE_FIT)
        stage, left = _kill(
            command, chance.uniform(0, 1 if in_the_fit else asked.within), in_the_fit=in_the_fit
        )
        stages[stage] += 1
        survivors += left
        seen |= set(path.read_bytes().split(b"\n")[1:-1]) if path.exists() else set()
    subprocess.run(command, check=True, capture_output=True)

    cells = measurements_file.read(path).cells
    routes = defaultdict(set)
    for cell in cells:
        routes[cell.problem, cell.round, cell.use, cell.pinned or cell.history].add(cell.route)
    lost = len(seen - set(path.read_bytes().split(b"\n")))
    doubled = len(cells) - len({(c.problem, c.route, c.history, c.round) for c in cells})
    print(f"killed in: {dict(stages)}")
    print(
        f"{len(cells)} cells, of which {len(seen)} were seen after some kill; lost {lost}, doubled {doubled}"
    )
    print(f"processes left behind: {survivors}; routes a job: {dict(Counter(map(len, routes.values())))}")
    print(
        f"files: {sorted(p.name for p in asked.out.iterdir())}; entries: {len(load_table(asked.out).entries)}"
    )
    sys.exit(bool(lost or doubled or survivors))


if __name__ == "__main__":
    main()
