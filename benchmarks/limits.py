"""How soon, and in how much memory, input past each limit is refused, and the largest table shown:

python benchmarks/limits.py"""

from __future__ import annotations

import bz2
import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from autotune.storage import shipped

MEMORY_CAP = 1 << 30
MB = 1 << 20


def _cases() -> Iterator[tuple[str, str, Callable[[], bytes]]]:
    """A name, the command with {} for the file, and the file's content."""
    table = json.loads(shipped.tables()["h200"].read_text())
    entry = table["entries"][0]
    with bz2.open(shipped.sweeps()["h200"]) as file:
        header, cell = file.readline(), file.readline()
    rules = [{"n": [n, n], "batch": [1, None], "route": "stock"} for n in range(1, 100_000)]
    many_rules = {**table, "entries": [{**entry, "rules": {"fast": rules}}]}
    fit, show, sweep = "fit {} --out out", "show {}", "sweep --cpu --workload {}"
    full = {**entry, "rules": dict.fromkeys(entry["rules"], rules[:1000])}
    largest = {**table, "entries": [{**full, "dtype": f"made-up {copy}"} for copy in range(90)]}
    yield "sound table of 16 MB", show, lambda: json.dumps(largest).encode()
    yield "table of 17 MB", show, lambda: b" " * 17 * MB
    yield "table nested a million deep", show, lambda: b"[" * MB
    yield "table nested 40 deep", show, lambda: b"[" * 40 + b"]" * 40
    yield "table of 100,000 rules", show, lambda: json.dumps(many_rules).encode()
    yield (
        "table of 4 million entries",
        show,
        lambda: json.dumps({**table, "entries": [[]] * 4_000_000}).encode(),
    )
    yield "run of 300 MB", fit, lambda: header + cell * (300 * MB // len(cell))
    yield "run that unpacks to 2 GB", fit, lambda: gzip.compress(header) + gzip.compress(bytes(64 * MB)) * 32
    yield "run of 200 million lines", fit, lambda: header + b"\n" * 200 * MB
    yield "run with a line of 200 MB", fit, lambda: header + b"[0" + b",0" * 100 * MB + b"]\n"
    yield "run with a header of 200 MB", fit, lambda: b'{"plan":[0' + b",0" * 100 * MB + b"]}\n"
    yield "timings of 10 million rows", fit, lambda: b"n,batch,route,time_us\n" + b"8,1,magma,5\n" * 10**7
    yield "timings with a line of 200 MB", fit, lambda: b"n,batch\n" * 9000 + b"8," * 100 * MB
    yield "workload of 400,000 rows", sweep, lambda: b"op,n\n" + b"inv,8\n" * 400_000
    values = ",".join(map(str, range(1, 201)))
    yield (
        "plan of 16 million shapes",
        f"sweep --cpu --ops lu_solve --sizes {values} --batches {values} --nrhs {values}",
        bytes,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        for name, command, content in _cases():
            if not os.fork():  # or this process's memory would count as the command's
                path.write_bytes(content())
                os._exit(0)
            os.wait()
            start = time.monotonic()
            with subprocess.Popen(
                [sys.executable, "-m", "autotune", *command.format(path.name).split()],
                cwd=folder,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
            ) as process:
                said = (process.stderr and process.stderr.read()) or "It is not refused."
                peak = os.wait4(process.pid, 0)[2].ru_maxrss >> 10
            print(f"{name:32} {time.monotonic() - start:4.1f} s {peak:4} MB  {said.splitlines()[-1][:100]}")


if __name__ == "__main__":
    main()
