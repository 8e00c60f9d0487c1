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
        (source := path.with_name("build.cu")).write_text(build.text())
        # As flags, the macros would come before the compiled header, and g++ would refuse it.
        lines = [
            f'#include "{needs}"',
            f'#define SOURCE "{source}"',
            f"#define ARGS_BYTES {build.kernel.args.size}",
        ]
        subprocess.run(
            [
                *COMPILER,
                *(f"-I{folder}" for folder in build.header_folders),
                "-shared",
                "-xc++",
                "-",
                "-o",
                path,
            ],
            input="\n".join([*lines, f'#include "{HERE / "emulator.h"}"']),
            text=True,
            check=True,
        )
        loaded = ctypes.CDLL(str(path))
        loaded.launch_blocks.restype = loaded.launch_together.restype = ctypes.c_bool
        return loaded

    return library
