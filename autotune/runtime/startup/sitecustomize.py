"""Python loads this first in each process of `autotune run`. It acts once the program has imported torch.

The program may start any Python, so this file asks little of one.
"""

import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120 (pathlib is slow to import)
_ROOT = os.path.normpath(_HERE + "/../../..")


def _join() -> None:
    sys.path.append(_ROOT)  # for a checkout that is not installed
    try:
        from autotune.runtime.launch import join
    except Exception as error:
        print(
            f"autotune: this process stays on stock, since it cannot load autotune: {error}", file=sys.stderr
        )
        return
    finally:
        sys.path.pop()
    join()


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
