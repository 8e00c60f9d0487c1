import ctypes
import functools
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """A function from a build to its library for the CPU."""

    @functools.cache
    def library(build):
        path = tmp_path_factory.mktemp("kernel") / "emulated.so"
        macros = [f"-D{macro}" for macro in (*build.macros, f'SOURCE="{build.source}"')]
        emulator = Path(__file__).with_name("emulator.h")
        options = ["-std=c++17", "-O1", "-w", "-fno-strict-aliasing", "-shared", "-fPIC", "-xc++"]
        subprocess.run(
            ["g++", *options, *macros, f"-I{build.shared_headers}", emulator, "-o", path], check=True
        )
        loaded = ctypes.CDLL(str(path))
        if hasattr(loaded, "launch_blocks"):
            loaded.launch_blocks.restype = ctypes.c_bool
        return loaded

    return library
