"""Which kernels a call really launches. A profiler leaves its process slower, so time nothing after this."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

import torch
from torch.autograd.profiler import profile

_SEPARATOR = "spin_kernel"  # what torch.cuda._sleep launches


@contextlib.contextmanager
def kernel_trace() -> Iterator[tuple[Callable[[], None], list[dict[str, int]]]]:
    """Yields a function that ends a section, and a list that gets each section's kernels on exit.

    A section has the number of launches for each name, in order of the time that they took. Starting the
    profiler costs more than most inverses, so many calls share one trace.
    """
    sections: list[dict[str, int]] = []

    def end_section() -> None:
        torch.cuda.synchronize()
        torch.cuda._sleep(1)
        torch.cuda.synchronize()

    # torch.profiler wraps this one, and spends five seconds importing Inductor first.
    with profile(use_device="cuda", use_cpu=False, use_kineto=True) as profiler:
        yield end_section, sections
    events = profiler.kineto_results.events()
    launches = sorted(
        (e.start_ns(), e.name(), e.duration_ns()) for e in events if e.device_type().name == "CUDA"
    )
    counts: Counter[str] = Counter()
    times: Counter[str] = Counter()
    for _, name, duration in launches:
        if _SEPARATOR in name:
            sections.append({own: counts[own] for own, _ in times.most_common()})
            counts, times = Counter(), Counter()
        else:
            counts[name] += 1
            times[name] += duration
