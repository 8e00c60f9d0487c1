"""Compiling the package's own CUDA source with NVRTC, which torch's wheels bring."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from cuda.bindings import nvrtc

from autotune.errors import FileError
from autotune.gpu.driver import checked
from autotune.kernels.kernel import Build
from autotune.storage import cache, files

_CHECKSUM_BYTES = 32


def _headers(build: Build) -> dict[bytes, bytes]:
    paths = (path for folder in build.header_folders for path in folder.glob("*.cuh"))
    return {path.name.encode(): path.read_bytes() for path in sorted(paths)}


@dataclass(frozen=True)
class Architecture:
    """What a build is compiled for."""

    capability: int  # 90 for compute capability 9.0
    as_ptx: bool = False  # which the driver then translates, for this capability or any later one

    @classmethod
    def for_card(cls, capability: int, known: Sequence[int]) -> Architecture:
        """A card that is newer than NVRTC gets PTX for the newest architecture that NVRTC does know."""
        earlier = [each for each in known if each < capability]
        return cls(capability) if capability in known or not earlier else cls(max(earlier), as_ptx=True)

    def __str__(self) -> str:
        return f"{'compute' if self.as_ptx else 'sm'}_{self.capability}"


def known_capabilities() -> list[int]:
    return list(checked(nvrtc.nvrtcGetSupportedArchs()))


def current_architecture() -> Architecture:
    major, minor = torch.cuda.get_device_capability()
    return Architecture.for_card(10 * major + minor, known_capabilities())


def compile_image(build: Build, architecture: Architecture) -> bytes:
    source, headers = build.kernel.source, _headers(build)
    program = checked(
        nvrtc.nvrtcCreateProgram(
            build.text().encode(), source.name.encode(), len(headers), [*headers.values()], [*headers]
        )
    )
    try:
        options = [b"--std=c++17", b"-default-device", f"--gpu-architecture={architecture}".encode()]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = b" " * checked(nvrtc.nvrtcGetProgramLogSize(program))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"{source.name} did not compile: {log.decode()}")
        size_of, read = (
            (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
            if architecture.as_ptx
            else (nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        )
        image: bytes = b" " * checked(size_of(program))
        checked(read(program, image))
        return image
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_image(build: Build, architecture: Architecture, must_store: bool = False) -> bytes:
    """From the user's cache folder, where a build stands after its own checksum."""
    made_from = build.text(), _headers(build), nvrtc.nvrtcVersion()[1:]
    key = hashlib.sha256(repr(made_from).encode()).hexdigest()
    path = cache.builds_folder() / f"{key}.{architecture}"
    with contextlib.suppress(FileError):
        stored = files.read_bytes(path)
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return stored[_CHECKSUM_BYTES:]
    image = compile_image(build, architecture)
    # Without a cache, each process compiles.
    with contextlib.nullcontext() if must_store else contextlib.suppress(FileError):
        files.replace(path, hashlib.sha256(image).digest() + image)
    return image


def compile_ahead(builds: Iterable[Build], architecture: Architecture, *, must_store: bool = False) -> None:
    """Into the cache, on every core."""
    import joblib  # it counts the cores that a container may use

    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        list(pool.map(lambda build: cached_image(build, architecture, must_store), builds))
