"""MAGMA through ctypes, from the copy inside torch or from a user's own build."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_char_p, c_int, c_void_p
from pathlib import Path

import torch

_NO_TRANSPOSE = 111
_CALLER = (b"autotune", b"", 0)  # MAGMA's macros pass function, file and line
_CALLER_TYPES = [c_char_p, c_char_p, c_int]
_SIGNATURES: dict[str, list[type]] = {
    "magma_init": [],
    "magma_version": [c_void_p] * 3,
    "magma_queue_create_from_cuda_internal": [c_int, *[c_void_p] * 4, *_CALLER_TYPES],
    "magma_queue_destroy_internal": [c_void_p, *_CALLER_TYPES],
    **{
        f"magma_{letter}getrf_batched": [c_int, c_int, c_void_p, c_int, c_void_p, c_void_p, c_int, c_void_p]
        for letter in "sd"
    },
    **{
        f"magma_{letter}getrs_batched": [
            *[c_int] * 3,
            c_void_p,
            c_int,
            *[c_void_p] * 2,
            c_int,
            c_int,
            c_void_p,
        ]
        for letter in "sd"
    },
}


class Magma:
    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        missing = [name for name in _SIGNATURES if not hasattr(library, name)]
        if missing:
            raise RuntimeError(f"{path.name} does not export {missing[0]}")
        self._functions = {name: getattr(library, name) for name in _SIGNATURES}
        for name, types in _SIGNATURES.items():
            self._functions[name].argtypes = types
        self._call("magma_init")

    @property
    def version(self) -> str:
        parts = [ctypes.c_int64() for _ in range(3)]  # wide enough for either integer size
        self._functions["magma_version"](*map(ctypes.byref, parts))
        return ".".join(str(part.value) for part in parts)

    def create_queue(self, device: int, stream: int, cublas: int, cusparse: int) -> int:
        queue = c_void_p()
        self._functions["magma_queue_create_from_cuda_internal"](
            device, stream, cublas, cusparse, ctypes.byref(queue), *_CALLER
        )
        if queue.value is None:
            raise RuntimeError("MAGMA could not create a queue")
        return queue.value

    def destroy_queue(self, queue: int) -> None:
        self._functions["magma_queue_destroy_internal"](queue, *_CALLER)

    def getrf(self, letter: str, n: int, lu: int, pivots: int, info: int, batch: int, queue: int) -> None:
        self._call(f"magma_{letter}getrf_batched", n, n, lu, n, pivots, info, batch, queue)

    def getrs(
        self, letter: str, n: int, columns: int, lu: int, pivots: int, rhs: int, batch: int, queue: int
    ) -> None:
        self._call(
            f"magma_{letter}getrs_batched", _NO_TRANSPOSE, n, columns, lu, n, pivots, rhs, n, batch, queue
        )

    def _call(self, name: str, *arguments: int) -> None:
        status = self._functions[name](*arguments)
        if status:
            raise RuntimeError(f"{name} returned {status}")


def inside_torch() -> Path:
    return Path(torch.__file__).parent / "lib" / "libtorch_cuda_linalg.so"


@functools.cache
def load(path: str | None) -> Magma:
    return Magma(Path(path) if path else inside_torch())
