import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from autotune import load_table
from autotune.export import cpp
from tests.export.compiling import STRICT, VERSION_1

CALLER = """
#include "rules.h"
#include "probe.h"
extern "C" int probe() { return static_cast<int>(autotune::probe_state()); }
"""
STATES = [None, "fast", "slow"]
# An allocation costs what the test says, on the real clock. The margins are a hundredfold.
MADE_UP_RUNTIME = """
#include <chrono>
#include <cstddef>
#include <thread>
enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
extern "C" { int queue_ms = 0, is_full = 0, held = 0, cleared = 0; }
inline cudaError_t cudaMalloc(void**, std::size_t bytes) {
  if (is_full) return cudaErrorMemoryAllocation;
  std::this_thread::sleep_for(std::chrono::milliseconds(bytes == 1572816 ? queue_ms : 30));
  return ++held, cudaSuccess;
}
inline cudaError_t cudaFree(void*) { return --held, cudaSuccess; }
inline cudaError_t cudaGetLastError() { return ++cleared, cudaSuccess; }
"""


def build(folder, *flags):
    (folder / "rules.h").write_text(cpp.render(load_table(VERSION_1)))
    shutil.copy(cpp.PROBE, folder)
    (folder / "caller.cpp").write_text(CALLER)
    subprocess.run(
        [*STRICT, "-shared", "-fPIC", "caller.cpp", "-o", "probe.so", *flags], cwd=folder, check=True
    )
    return ctypes.CDLL(str(folder / "probe.so"))


def test_the_probe_reads_each_state_and_survives_a_full_device(tmp_path):
    (tmp_path / "cuda_runtime_api.h").write_text(MADE_UP_RUNTIME)
    library = build(tmp_path, "-I.")

    def variable(name):
        return ctypes.c_int.in_dll(library, name)

    assert STATES[library.probe()] == "fast"
    variable("queue_ms").value = 200
    assert STATES[library.probe()] == "slow"
    variable("is_full").value = 1
    assert STATES[library.probe()] is None
    assert (variable("held").value, variable("cleared").value) == (0, 2)


@pytest.mark.gpu
def test_the_probe_reads_what_the_sweep_pins(tmp_path):
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    from autotune.gpu import driver
    from autotune.gpu.state import AllocatorState

    if CUDA_HOME is None:
        pytest.skip("needs the CUDA toolkit's headers")
    torch.cuda.synchronize()
    library = build(tmp_path, "-isystem", Path(CUDA_HOME, "include"), f"-L{CUDA_HOME}/lib64", "-lcudart")
    allocator = AllocatorState(driver.allocate, driver.free)
    for state in ("fast", "slow", "fast"):
        assert allocator.pin(state)
        assert STATES[library.probe()] == state
