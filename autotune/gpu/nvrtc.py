"""Compiling and launching the package's own CUDA source with NVRTC, which torch's wheels bring."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
from collections.abc import Callable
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


def compile_cubin(build: Build, capability: tuple[int, int]) -> bytes:
    source, headers = build.source, _headers(build)
    program = checked(
        nvrtc.nvrtcCreateProgram(
            source.read_bytes(), source.name.encode(), len(headers), [*headers.values()], [*headers]
        )
    )
    try:
        options = [b"--std=c++17", b"-default-device", b"--gpu-architecture=sm_%d%d" % capability]
        options += [f"-D{macro}".encode() for macro in build.macros]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = b" " * checked(nvrtc.nvrtcGetProgramLogSize(program))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"{source.name} did not compile: {log.decode()}")
        cubin: bytes = b" " * checked(nvrtc.nvrtcGetCUBINSize(program))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_cubin(build: Build, capability: tuple[int, int]) -> bytes:
    """From the user's cache folder, where a build stands after its own checksum."""
    key = hashlib.sha256(
        repr(
            (build.source.read_bytes(), _headers(build), capability, build.macros, nvrtc.nvrtcVersion()[1:])
        ).encode()
    )
    path = platformdirs.user_cache_path("linalg-autotune") / f"{key.hexdigest()}.cubin"
    with contextlib.suppress(FileError):
        stored = files.read_bytes(path)
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return stored[_CHECKSUM_BYTES:]
    cubin = compile_cubin(build, capability)
    with contextlib.suppress(FileError):  # without a cache, each process compiles
        files.replace(path, hashlib.sha256(cubin).digest() + cubin)
    return cubin


class Module:
    """One source file, loaded on the current device. Each of its kernels takes a single struct."""

    def __init__(self, build: Build) -> None:
        self._device = torch.cuda.current_device()
        with setting_up(self._device):
            cubin = cached_cubin(build, torch.cuda.get_device_capability())
            self._module = checked(driver.cuModuleLoadData(cubin))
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
        most = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        if size > checked(driver.cuDeviceGetAttribute(most, checked(driver.cuCtxGetDevice()))):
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
