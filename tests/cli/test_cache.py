"""`autotune cache`, and AUTOTUNE_DISABLE."""

import pytest
import torch

import autotune as package
from autotune.ops.registry import OPS
from autotune.ops.svd.kernels import pinv
from autotune.plan.grid import Grid
from autotune.plan.plan import Plan
from autotune.runtime import builds, deferred
from autotune.storage import cache
from tests.card import plan_for
from tests.commands import autotune, in_this_process
from tests.kernels.emulated_device import HOPPER
from tests.runtime.conftest import outcomes, script, table  # noqa: F401


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "own"))


@pytest.fixture
def nvrtc(monkeypatch):
    """A stand-in compiles, and there are only two builds."""
    from autotune.gpu import nvrtc

    monkeypatch.setattr(builds, "every_build", lambda: {deferred.BUILD, pinv.build("float32")})
    monkeypatch.setattr(nvrtc, "known_capabilities", lambda: [75, 80, 90])
    monkeypatch.setattr(nvrtc.nvrtc, "nvrtcVersion", lambda: (0, 13, 0))
    monkeypatch.setattr(nvrtc, "compile_image", lambda build, architecture: str(architecture).encode())
    return nvrtc


def test_it_says_where_it_is_and_makes_nothing():
    assert in_this_process("cache").stdout.splitlines() == [str(cache.folder()), "It is empty."]
    assert not cache.folder().exists()


def test_after_building_nothing_is_compiled_or_written(nvrtc, monkeypatch):
    said = in_this_process("cache", "--build", "--capability", "9.0, SM_80", "--capability", "12.0").stdout
    assert [line.split(",")[0] for line in said.splitlines()[1:]] == [
        f"2 compiled kernels for {name}" for name in ("compute_90", "sm_80", "sm_90")
    ]
    monkeypatch.setattr(nvrtc, "compile_image", lambda *_: pytest.fail("it compiled"))
    monkeypatch.setattr(nvrtc.files, "replace", lambda *_: pytest.fail("it wrote"))
    assert nvrtc.cached_image(deferred.BUILD, nvrtc.Architecture(90)) == b"sm_90"


def test_a_cache_that_cannot_be_written_fails_the_build_but_not_a_program(nvrtc):
    cache.folder().mkdir(parents=True)
    cache.builds_folder().touch()
    assert "builds" in autotune("cache", "--build", "--capability", "9.0", expect=1).stderr
    assert nvrtc.cached_image(deferred.BUILD, nvrtc.Architecture(90)) == b"sm_90"


def test_clearing_takes_only_builds_and_lessons(nvrtc):
    in_this_process("cache", "--build", "--capability", "90")
    (cache.lessons_folder() / "machine").mkdir(parents=True)
    (cache.lessons_folder() / "machine/inv.json").touch()
    (notes := cache.builds_folder() / "notes.txt").touch()
    assert "1 lesson, from 1 machine" in in_this_process("cache").stdout
    assert in_this_process("cache", "--clear").stdout.endswith("It is empty.\n")
    assert [path for path in cache.folder().rglob("*") if path.is_file()] == [notes]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--capability", "9.0"], "with --build"),
        (["--build", "--capability", "hopper"], "no compute capability"),
        (["--build", "--capability", "6.1"], "7.5 or later"),
        (["--build"], "--capability 9.0"),
    ],
)
def test_a_wrong_call_gets_its_cause(nvrtc, words, cause, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cause in autotune("cache", *words, expect=2).stderr


@pytest.mark.slow
def test_it_builds_all_that_the_shapes_of_a_sweep_launch():
    every, grid = builds.every_build(), Grid(Plan(ops=tuple(OPS)))
    assert {deferred.BUILD, pinv.build("complex128")} <= every
    for shape in (*grid.levels()[0][::5], *grid.large()):
        for spec in (spec for spec in OPS[shape.op].routes if spec.planner and spec.takes(shape)):
            assert {each.config.build for each in plan_for(spec, shape, HOPPER).launches} <= every


@pytest.mark.parametrize(("value", "is_off"), [("1", True), ("True", True), ("0", False), ("", False)])
def test_the_variable_turns_enable_off(value, is_off, table, outcomes, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AUTOTUNE_DISABLE", value)
    with package.enable(table) as enabled:
        torch.linalg.inv(torch.eye(3))
    assert (not enabled.tables, not outcomes()) == (is_off, is_off)


@pytest.mark.slow
def test_the_variable_makes_run_start_the_program_as_it_is(table, script, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AUTOTUNE_DISABLE", "1")
    program = script("import sys, torch; print('autotune' in sys.modules); sys.exit(5)")
    done = autotune("run", "--summary", "--table", table, program, expect=5)
    assert (done.stdout, "AUTOTUNE_DISABLE is set" in done.stderr) == ("False\n", True)
