"""Time the programs of programs.py with the tables off and on in turns, or print an earlier run.

python benchmarks/time_programs.py OUT.json [NAME ...] [--rounds N]
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from scipy.stats import quantile_test

import autotune
from autotune.storage import files

ROUNDS, FEWEST_ROUNDS, CONFIRMING_ROUNDS = 9, 6, 20  # an interval needs six
LOSES_BELOW, LONG_RUN_S, ENOUGH_S, CONFIRMING_S = 0.99, 0.2, 6, 15
SETTINGS = {"default": {}, "any signs": {"signs": "any"}}
DEFERRING = {"signs": "any", "errors": "deferred"}
_LIBRARIES = ("torch", "kornia", "torch-kf", "gpytorch", "botorch", "pyro-ppl", "torchaudio", "peft", "e3nn")


def time_under(settings: dict[str, Any], work: Callable[[], list[float]], rounds: int) -> dict[str, Any]:
    """One setting at a time, since a change of settings makes a process decide every call again."""
    seconds: dict[str, list[float]] = {"stock": [], "enabled": []}
    results = {}

    def take_turns(least: int, most: int, enough_s: float) -> None:
        ends_at = time.perf_counter() + enough_s
        for turn in range(most):
            if turn >= least and time.perf_counter() > ends_at:
                return
            for side in list(seconds)[:: 1 if turn % 2 else -1]:
                autotune.cure()  # in the slow state, stock would lose more than the tables win
                autotune.enable(**settings)
                if side == "stock":
                    autotune.disable()
                if not seconds[side] or seconds[side][-1] < LONG_RUN_S:
                    work()  # switching empties the processor's caches
                started = time.perf_counter()
                results[side] = work()  # reading its result waits for the device
                seconds[side].append(time.perf_counter() - started)
                autotune.disable()

    take_turns(FEWEST_ROUNDS, max(rounds, FEWEST_ROUNDS), ENOUGH_S)
    if interval(gains(seconds))[0] < LOSES_BELOW:
        take_turns(0, CONFIRMING_ROUNDS, CONFIRMING_S)
    return {"seconds": seconds, "results": results}


def time_one(name: str, rounds: int) -> dict[str, Any]:
    import torch
    from programs import PROGRAMS

    torch.manual_seed(0)
    work = PROGRAMS[name]("cuda")
    timed = {label: time_under(settings, work, rounds) for label, settings in SETTINGS.items()}
    if median(timed["default"]["seconds"]["stock"]) < LONG_RUN_S:  # a long run hardly feels a few waits
        timed["any signs, deferred errors"] = time_under(DEFERRING, work, rounds)
    return timed


def gains(seconds: dict[str, list[float]]) -> list[float]:
    return [off / on for off, on in zip(seconds["stock"], seconds["enabled"], strict=True)]


def interval(by_pair: list[float]) -> tuple[float, float]:
    """In which the median gain lies, with 95% confidence."""
    low, high = quantile_test(by_pair, q=1).confidence_interval(0.95)
    return low, high


def time_all(names: list[str], rounds: int, path: Path) -> None:
    from programs import PROGRAMS

    from autotune.gpu import fingerprint

    document: dict[str, Any] = {
        "fingerprint": fingerprint.of_gpu(None),
        "libraries": {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "programs": {},
    }
    for name in names or PROGRAMS:
        try:
            document["programs"][name] = time_one(name, rounds)
        except Exception as error:
            document["programs"][name] = {"error": repr(error)}
        files.replace(path, json.dumps(document).encode())


def print_figures(document: dict[str, Any]) -> None:
    print(document["fingerprint"]["gpu"], document["libraries"])
    for name, own in document["programs"].items():
        if "error" in own:
            print(f"{name} failed: {own['error']}")
            continue
        for label, timed in own.items():
            stock, enabled = (1e3 * median(times) for times in timed["seconds"].values())
            difference = max(abs(on / off - 1) for off, on in zip(*timed["results"].values(), strict=True))
            by_pair = gains(timed["seconds"])
            low, high = interval(by_pair)
            print(
                f"{name}, {label}: {stock:.1f} ms on stock and {enabled:.1f} ms with the tables, a gain of "
                f"{median(by_pair):.3f} (95% interval {low:.3f}–{high:.3f}, from {len(by_pair)} pairs). "
                f"The results differ by {difference:.0e}, relative."
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new file, or the output of an earlier run")
    parser.add_argument("names", nargs="*", help="by default all")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="a slow program stops at six")
    arguments = parser.parse_args()
    if not arguments.out.exists():
        time_all(arguments.names, arguments.rounds, arguments.out)
    print_figures(json.loads(files.read_bytes(arguments.out)))
