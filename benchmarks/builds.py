"""Compile every build of the package's CUDA sources for each kind of card, and list their shared memory.

It needs NVRTC, which torch's CUDA wheels bring, and no GPU.

python benchmarks/builds.py [CAPABILITY...]
"""

from __future__ import annotations

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import joblib

from autotune.core.names import BLOCKED, DTYPES
from autotune.gpu import nvrtc
from autotune.gpu.build import Build
from autotune.ops.declaration import FusedKernels
from autotune.ops.registry import OPS, ROUTES
from autotune.ops.running import builds
from autotune.ops.running.needed_builds import needed_by

CAPABILITIES = (75, 80, 86, 89, 90, 100, 120)
SHARED_KIB = (64, 99, 163, 227)  # a T4, the consumer cards, an A100, an H100


def one_launch_builds() -> dict[tuple[str, str, int], Build]:
    """By the route's label, the dtype and the largest n that each serves."""
    largest = {
        builds.for_problem(spec.name, spec.op, dtype, n): (spec.label, dtype, n)
        for spec, dtype in product(ROUTES, DTYPES)
        if spec.is_one_launch and isinstance(OPS[spec.op].fused, FusedKernels)
        for sizes in [spec.limits_for(dtype).n]
        for n in range(sizes.low, (sizes.high or 0) + 1)
    }
    return {served: build for build, served in largest.items()}


def job_builds() -> set[Build]:
    jobs = (job for op in OPS.values() for job in op.jobs)
    return {builds.for_job(source, job, dtype) for (source, job), dtype in product(jobs, DTYPES)}


def other_builds() -> set[Build]:
    """Their shared memory depends on the problem, and is worked out for each launch."""
    specs = (s for s in ROUTES if s.is_one_launch and not isinstance(OPS[s.op].fused, FusedKernels))
    return {
        build for spec, dtype in product(specs, DTYPES) for build in needed_by(spec, dtype, range(1, 129))
    }


def blocked_builds() -> set[Build]:
    specs = (spec for spec in ROUTES if spec.name == BLOCKED)
    return {build for spec, dtype in product(specs, DTYPES) for build in needed_by(spec, dtype, range(2049))}


def shared_kib(build: Build) -> float:
    """Read from the initial value of the build's BlockShape, which PTX lists byte by byte."""
    ptx = nvrtc.cached_image(build, nvrtc.Architecture(CAPABILITIES[0], as_ptx=True)).decode()
    (listed,) = re.findall(rf"{builds.BLOCK_SHAPE}\[\d+\] = {{(.*?)}}", ptx)
    return int.from_bytes(bytes(map(int, listed.split(",")))[8:12], "little") / 1024


def failure(build: Build, capability: int) -> str | None:
    try:
        nvrtc.cached_image(build, nvrtc.Architecture(capability))
    except RuntimeError as error:
        return f"sm_{capability} {build.macros}: {error}"
    return None


def main(*capabilities: int) -> int:
    one_launch = one_launch_builds()
    every, failures = [*one_launch.values(), *job_builds(), *other_builds(), *blocked_builds()], []
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        needs = dict(zip(one_launch, pool.map(shared_kib, one_launch.values()), strict=True))
        for label, dtype in sorted({key[:2] for key, kib in needs.items() if kib > SHARED_KIB[0]}):
            own = {key[2]: kib for key, kib in needs.items() if key[:2] == (label, dtype)}
            reach = (max((n for n, kib in own.items() if kib <= most), default=0) for most in SHARED_KIB)
            print(f"{label} {dtype}: the largest n with {SHARED_KIB} KiB is {tuple(reach)}")
        for capability in capabilities or CAPABILITIES:
            failed = list(filter(None, pool.map(failure, every, [capability] * len(every))))
            print(f"sm_{capability}: {len(every) - len(failed)} of {len(every)} builds compile", flush=True)
            failures += failed
    print(*failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
