import ctypes
import functools
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
COMPILER = "g++", "-std=c++17", "-O1", "-w", "-fno-strict-aliasing", "-fPIC"


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """A function from a build to its library for the CPU."""
    needs = tmp_path_factory.mktemp("needs") / "emulator_needs.h"
    subprocess.run([*COMPILER, "-xc++-header", HERE / needs.name, "-o", f"{needs}.gch"], check=True)

    @functools.cache
    def library(build):
        path = tmp_path_factory.mktemp("kernel") / "emulated.so"
        macros = [*build.macros, f'SOURCE="{build.source}"']
        # As flags, the macros would come before the compiled header, and g++ would refuse it.
        source = [f'#include "{needs}"', *(f"#define {macro.replace('=', ' ', 1)}" for macro in macros)]
        subprocess.run(
            [*COMPILER, f"-I{build.shared_headers}", "-shared", "-xc++", "-", "-o", path],
            input="\n".join([*source, f'#include "{HERE / "emulator.h"}"']),
            text=True,
            check=True,
        )
        loaded = ctypes.CDLL(str(path))
        if hasattr(loaded, "launch_blocks"):
            loaded.launch_blocks.restype = ctypes.c_bool
        return loaded

    return library
