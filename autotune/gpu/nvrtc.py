"""Compiling and launching the package's own CUDA source with NVRTC, which torch's wheels bring."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import platformdirs
import torch
from cuda.bindings import driver, nvrtc

from autotune.errors import FileError
from autotune.gpu.build import Build
from autotune.gpu.driver import checked, setting_up
from autotune.storage import files

_CHECKSUM_BYTES = 32


def _headers(build: Build) -> dict[bytes, bytes]:
    paths = (path for folder in (build.shared_headers, build.source.parent) for path in folder.glob("*.cuh"))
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


def _of_current_device(attribute: Any) -> int:
    return int(checked(driver.cuDeviceGetAttribute(attribute, checked(driver.cuCtxGetDevice()))))


def shared_memory_limit() -> int:
    """In bytes, for one block on the current device."""
    return _of_current_device(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)


def multiprocessors() -> int:
    return _of_current_device(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)


def compile_image(build: Build, architecture: Architecture) -> bytes:
    source, headers = build.source, _headers(build)
    program = checked(
        nvrtc.nvrtcCreateProgram(
            source.read_bytes(), source.name.encode(), len(headers), [*headers.values()], [*headers]
        )
    )
    try:
        options = [b"--std=c++17", b"-default-device", f"--gpu-architecture={architecture}".encode()]
        options += [f"-D{macro}".encode() for macro in build.macros]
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


def cached_image(build: Build, architecture: Architecture) -> bytes:
    """From the user's cache folder, where a build stands after its own checksum."""
    made_from = build.source.read_bytes(), _headers(build), build.macros, nvrtc.nvrtcVersion()[1:]
    key = hashlib.sha256(repr(made_from).encode()).hexdigest()
    path = platformdirs.user_cache_path("linalg-autotune") / "builds" / f"{key}.{architecture}"
    with contextlib.suppress(FileError):
        stored = files.read_bytes(path)
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return stored[_CHECKSUM_BYTES:]
    image = compile_image(build, architecture)
    with contextlib.suppress(FileError):  # without a cache, each process compiles
        files.replace(path, hashlib.sha256(image).digest() + image)
    return image


def compile_ahead(builds: Iterable[Build]) -> None:
    """Into the cache, on every core, for the current device."""
    import joblib  # it counts the cores that a container may use

    architecture = current_architecture()
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        list(pool.map(lambda build: cached_image(build, architecture), builds))


class Module:
    """One source file, loaded on the current device. Each of its kernels takes a single struct."""

    def __init__(self, build: Build) -> None:
        self._device = torch.cuda.current_device()
        with setting_up(self._device):
            self._module = checked(driver.cuModuleLoadData(cached_image(build, current_architecture())))
        self._kernels: dict[str, Any] = {}

    def _kernel(self, name: str) -> Any:
        if name not in self._kernels:
            self._kernels[name] = checked(driver.cuModuleGetFunction(self._module, name.encode()))
        return self._kernels[name]

    def integers(self, name: str) -> list[int]:
        """A variable of the source. Reading it waits for the device."""
        address, size = checked(driver.cuModuleGetGlobal(self._module, name.encode()))
        values = (ctypes.c_int * (size // 4))()
        checked(driver.cuMemcpyDtoH(ctypes.addressof(values), address, size))
        return list(values)

    def allow_shared_memory(self, name: str, size: int) -> bool:
        """False if this card has less."""
        which = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if size > shared_memory_limit():
            return False
        checked(driver.cuFuncSetAttribute(self._kernel(name), which, size))
        return True

    def launcher(self, name: str, blocks: int, threads: int, shared: int = 0) -> Callable[[bytes], None]:
        """Launches on whichever stream is then current."""
        kernel, device = self._kernel(name), self._device
        configured = functools.partial(driver.cuLaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, shared)
        stream_of = torch._C._cuda_getCurrentRawStream  # as `current_stream`, less a call

        def launch(argument: bytes) -> None:
            arguments = ctypes.c_char_p(argument)
            result = configured(stream_of(device), ctypes.addressof(arguments), 0)
            if result[0]:
                checked(result)

        return launch

    def launch(self, name: str, blocks: int, threads: int, argument: bytes) -> None:
        self.launcher(name, blocks, threads)(argument)


def current_stream(device: int) -> int:
    # The public call builds a Stream object first, which is a tenth of a small inverse.
    return torch._C._cuda_getCurrentRawStream(device)
