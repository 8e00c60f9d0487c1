"""Python loads this first in each process of `autotune run`. It acts once the program has imported torch.

The program may start any Python, so this file asks little of one.
"""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120 (pathlib is slow to import)
_PACKAGE = os.path.normpath(_HERE + "/../..")
_AT_FIRST_USE = "cuda", "nvmath", "pynvml", "scipy"  # what the package imports only later


class _NoFileOfTheProgram:
    """While our modules load. The program's folder leads `sys.path`, and none of its files may run for us."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if path is not None or name in sys.builtin_module_names:
            return
        found, meant = (PathFinder.find_spec(name, each) for each in (sys.path, _PATH_AT_START))
        if found and found.origin and found.origin != (meant and meant.origin):
            raise ImportError(f"{found.origin} hides the module {name}. Rename it")


def _load_package() -> None:
    """Where it is not installed, by its place, so that no other module comes from our environment."""
    found = importlib.util.find_spec("autotune")
    if found is None:
        spec: Any = importlib.util.spec_from_file_location("autotune", _PACKAGE + "/__init__.py")
        sys.modules["autotune"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["autotune"])
    else:
        place = next(iter(found.submodule_search_locations or [str(found.origin)]))
        if not os.path.isfile(f"{place}/runtime/startup/sitecustomize.py"):  # noqa: PTH113
            raise ImportError(f"{place} hides the package autotune. Rename it")
    guard = _NoFileOfTheProgram()
    sys.meta_path.insert(0, guard)
    try:
        for name in _AT_FIRST_USE:
            guard.find_spec(name)
        for name in ("interruptions", "runtime.switch", "runtime.rerouting"):
            importlib.import_module("autotune." + name)
    finally:
        sys.meta_path.remove(guard)


def _join() -> None:
    try:
        _load_package()
        sys.modules["autotune.runtime.switch"].process.follow_orders()
    except Exception as error:
        if "autotune.interruptions" in sys.modules:
            sys.modules["autotune.interruptions"].raise_if_from_signal_handler(error)
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        print(f"autotune: this process stays on stock. {cause}.", file=sys.stderr)


class _AfterTorch:
    searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_join(module: Any) -> None:
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _join()

            spec.loader.exec_module = execute_and_join
        return spec


def _step_aside() -> None:
    """For the sitecustomize that this one hides."""
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = this
    else:
        importlib.import_module(__name__)


sys.meta_path.insert(0, _AfterTorch())
_step_aside()
_PATH_AT_START = list(sys.path)  # Python adds the program's folder after this
