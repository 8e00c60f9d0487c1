"""`autotune cache`."""

from __future__ import annotations

import re
from collections import Counter
from typing import Annotated

import typer

from autotune.cli.printing import say, stages
from autotune.errors import AutotuneError, UsageError, describe
from autotune.gpu import outside
from autotune.report.document import counted
from autotune.storage import cache as stored


def _capabilities(texts: list[str]) -> list[int]:
    """As 90 for 9.0, which may also be written as 90 or sm_90."""
    found = []
    for text in filter(None, re.split(r"[,;\s]+", " ".join(texts))):
        if not (match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", text.lower())):
            raise UsageError(f"'{text}' is no compute capability.", "Give one such as --capability 9.0.")
        found.append(int(match[1] + match[2]))
    return found


def _of_the_cards_here() -> list[int]:
    import torch

    if not (torch.version.cuda and torch.cuda.is_available()):
        raise UsageError(
            outside.why_torch_has_no_gpu()[0], "Say which card to compile for, such as --capability 9.0."
        )
    pairs = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return [10 * major + minor for major, minor in pairs]


def _build(capabilities: list[int]) -> None:
    from autotune.runtime import builds

    try:
        from autotune.gpu import nvrtc

        known = nvrtc.known_capabilities()
    except (ImportError, RuntimeError) as error:
        raise AutotuneError(
            f"NVRTC did not load: {describe(error)}.", "Install a CUDA build of torch, which brings it."
        ) from None
    if min(capabilities) < min(known):
        raise UsageError(
            f"This NVRTC does not compile for {min(capabilities) / 10}.", f"Give {min(known) / 10} or later."
        )
    every = builds.every_build()
    with stages() as announce:
        for architecture in dict.fromkeys(nvrtc.Architecture.for_card(each, known) for each in capabilities):
            announce(f"compiling {len(every)} kernels for {architecture}, which takes minutes on few cores")
            nvrtc.compile_ahead(every, architecture, must_store=True)


def _describe() -> None:
    say(stored.folder())
    sizes: Counter[str] = Counter()
    for path in (builds := stored.builds()):
        sizes[path.suffix] += path.stat().st_size
    for ending, count in sorted(Counter(path.suffix for path in builds).items()):
        say(f"{counted(count, 'compiled kernel')} for {ending[1:]}, {sizes[ending] / 1e6:.1f} MB")
    if lessons := stored.lessons():
        say(f"{counted(len(lessons), 'lesson')}, from {counted(len({p.parent for p in lessons}), 'machine')}")
    if not (builds or lessons):
        say("It is empty.")


def cache(
    build: Annotated[
        bool, typer.Option("--build", help="Compile every kernel now, for the cards here.")
    ] = False,
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete the compiled kernels and the lessons.")
    ] = False,
    capability: Annotated[
        list[str] | None, typer.Option(metavar="9.0", help="Build for these cards, which need not be here.")
    ] = None,
) -> None:
    """Say where compiled kernels and lessons are kept, and what is there."""
    if capability and not build:
        raise UsageError("--capability says what to build for.", "Use it with --build.")
    capabilities = (_capabilities(capability or []) or _of_the_cards_here()) if build else []
    for path in (*stored.builds(), *stored.lessons()) if clear else ():
        path.unlink(missing_ok=True)
    if build:
        _build(capabilities)
    _describe()
