import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "autotune"
STAGES = {path.name for path in PACKAGE.iterdir() if (path / "__init__.py").exists()} | {"pipeline"}
MAY_IMPORT = {
    "cuda": set(),
    "ops": set(),
    "kernels": set(),
    "routes": {"cuda", "kernels"},
    "runtime": {"cuda", "routes"},
    "sweep": {"cuda", "ops", "routes", "runtime"},
    "bench": {"cuda", "ops", "routes", "runtime", "sweep"},
    "doctor": {"runtime", "sweep"},
    "readers": set(),
    "fit": set(),
    "report": {"fit"},
    "export": set(),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def stages_imported(paths):
    return {
        name.split(".")[1] for path in paths for name in imports(path) if name.startswith("autotune.")
    } & STAGES


@pytest.mark.parametrize("stage", MAY_IMPORT)
def test_data_flows_one_way(stage):
    assert stages_imported((PACKAGE / stage).glob("*.py")) - {stage} == MAY_IMPORT[stage]


def test_the_shared_values_import_no_stage():
    assert not stages_imported(
        path for path in PACKAGE.glob("*.py") if path.stem not in ("pipeline", "__main__", "__init__")
    )


def loaded_by(code):
    script = f"import sys; before = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return {name.split(".")[0] for name in done.stdout.splitlines()[-1].split()}


def test_lookup_needs_only_the_standard_library():
    table = str(PACKAGE.parent / "tests/samples/version-1")
    loaded = loaded_by(f"import autotune; autotune.load_table({table!r}).choose('inv', 'float32', 8, 4)")
    assert loaded - sys.stdlib_module_names == {"autotune"}


def test_help_loads_nothing_heavy():
    loaded = loaded_by("from autotune.cli import app; app(['sweep', '--help'], standalone_mode=False)")
    assert not loaded & {"torch", "sklearn", "optuna", "matplotlib", "numpy"}


def test_the_run_time_loads_nothing_of_the_fit():
    loaded = loaded_by("import autotune; autotune.enable('h100', force=True); autotune.disable()")
    assert "torch" in loaded
    assert not loaded & {"sklearn", "optuna", "matplotlib", "scipy", "typer"}
