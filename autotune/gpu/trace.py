"""Which kernels a call really launches. A profiler leaves its process slower, so time nothing after this."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch.autograd.profiler import profile

_SEPARATOR = "spin_kernel"  # what torch.cuda._sleep launches


@contextlib.contextmanager
def kernel_trace() -> Iterator[tuple[Callable[[], None], list[set[str]]]]:
    """Yields a function that ends a section, and a list that gets each section's kernel names on exit.

    Starting the profiler costs more than most inverses, so many calls share one trace.
    """
    sections: list[set[str]] = []

    def end_section() -> None:
        torch.cuda.synchronize()
        torch.cuda._sleep(1)
        torch.cuda.synchronize()

    # torch.profiler wraps this one, and spends five seconds importing Inductor first.
    with profile(use_device="cuda", use_cpu=False, use_kineto=True) as profiler:
        yield end_section, sections
    events = profiler.kineto_results.events()
    launches = sorted((e.start_ns(), e.name()) for e in events if e.device_type().name == "CUDA")
    names: set[str] = set()
    for _, name in launches:
        if _SEPARATOR in name:
            sections.append(names)
            names = set()
        else:
            names.add(name)
