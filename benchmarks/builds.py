"""Compile every build of the package's CUDA sources for each kind of card, into the user's cache.

It needs NVRTC, which torch's CUDA wheels bring, and no GPU.

python benchmarks/builds.py [CAPABILITY...]
"""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor

import joblib

from autotune.gpu import nvrtc
from autotune.kernels.kernel import Build
from autotune.runtime.builds import every_build

CAPABILITIES = (75, 80, 86, 89, 90, 100, 120)


def failure(build: Build, capability: int) -> str | None:
    try:
        nvrtc.cached_image(build, nvrtc.Architecture(capability))
    except RuntimeError as error:
        return f"sm_{capability} {build.dtype} {build.macros}: {error}"
    return None


def main(*capabilities: int) -> int:
    every, failures = every_build(), []
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        for capability in capabilities or CAPABILITIES:
            failed = list(filter(None, pool.map(failure, every, [capability] * len(every))))
            print(f"sm_{capability}: {len(every) - len(failed)} of {len(every)} builds compile", flush=True)
            failures += failed
    print(*failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
