"""Routes that users plug in: the decorator, and finding the modules that use it (docs/plug-ins.md)."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import itertools
import re
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from autotune.core.axes import NRHS, M
from autotune.core.boxes import Box
from autotune.core.names import CPU, CUDA, DEFAULT_OP, DTYPES
from autotune.core.spans import Span
from autotune.errors import UsageError, describe
from autotune.interruptions import raise_if_from_signal_handler
from autotune.ops.registry import OPS, OWN_NAMES, unknown_route
from autotune.ops.route_spec import RouteSpec

ENTRY_POINTS = "autotune.routes"
IF_THAT_IS_MEANT = "To take it all the same, declare it with approximate=True"
_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_NOWHERE = Box(Span(1, 0))

Function = TypeVar("Function", bound=Callable[..., Any])
Limit = int | tuple[int, int | None] | None


@dataclass(frozen=True)
class _Registered:
    spec: RouteSpec
    function: Callable[..., Any]
    file: Path  # in which the decorator stands
    serial_number: int = field(default_factory=itertools.count().__next__)


_registry: dict[tuple[str, str, str], _Registered] = {}  # by device, op and name


def _span(axis: str, limit: Limit, whole: Span) -> Span:
    match limit:
        case None:
            return whole
        case int(only) if only >= 1:
            return Span(only, only)
        case (int(low), int() | None as high) if 1 <= low <= (low if high is None else high):
            return Span(low, high)
    raise UsageError(
        f"{axis}={limit!r:.40} is no limit.",
        "Give one size, or the least and the largest: (2, 8) or (2, None).",
    )


def _check_choice(what: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise UsageError(f"A route cannot have the {what} {value!r:.40}.", f"Choose from {', '.join(known)}.")


def route(
    name: str,
    *,
    op: str = DEFAULT_OP,
    device: str = CUDA,
    dtypes: Iterable[object] = DTYPES,
    n: Limit = None,
    batch: Limit = None,
    nrhs: Limit = None,
    m: Limit = None,
    waits: bool = False,
    capturable: bool = False,
    approximate: bool = False,
) -> Callable[[Function], Function]:
    """Register a function as a route, to be checked, timed, fitted and dispatched like the package's own.

    It takes and returns what its op does in PyTorch, always with one batch axis. `n`, `batch`, `nrhs`
    and `m`, the rows, are one size or inclusive bounds. Set `waits` if it waits for the device, and
    `capturable` if it may run while a CUDA graph is captured. One that is less accurate than stock on hard
    matrices is refused, unless it is declared `approximate`.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r:.60} is no name for a route.",
            'Give up to 40 lower-case letters, digits and underscores, as in @autotune.route("my_kernel").',
        )
    if name in OWN_NAMES:
        raise UsageError(f"The package has a route {name} of its own.", "Choose another name.")
    _check_choice("op", op, OPS)
    _check_choice("device", device, (CUDA, CPU))
    listed = dtypes if isinstance(dtypes, Iterable) and not isinstance(dtypes, str) else [dtypes]
    taken = [str(dtype).removeprefix("torch.") for dtype in listed]
    for dtype in taken or [""]:
        _check_choice("dtype", dtype, DTYPES)
    if nrhs is not None and NRHS not in OPS[op].axes:
        raise UsageError(f"{op} has no right-hand sides.", "Leave nrhs out.")
    if m is not None and M not in OPS[op].axes:
        raise UsageError(f"{op} takes only square matrices.", "Leave m out, and give n.")
    others = {NRHS: _span("nrhs", nrhs, NRHS.whole), M: _span("m", m, M.whole)}
    spec = replace(
        unknown_route(name, op, device),
        limits=Box(_span("n", n, Span()), _span("batch", batch, Span()), others),
        limits_by_dtype=tuple((dtype, _NOWHERE) for dtype in DTYPES if dtype not in taken),
        waits=waits,
        survives_capture=capturable,
        is_approximate=bool(approximate),
    )
    file = Path(sys._getframe(1).f_code.co_filename).resolve()

    def register(function: Function) -> Function:
        earlier = _registry.get((device, op, name))
        if earlier and earlier.file != file and earlier.file.is_file():  # a notebook's cell has no file
            raise UsageError(f"{earlier.file} already has a route {spec.label}.", "Choose another name.")
        _registry[device, op, name] = _Registered(spec, function, file)
        return function

    return register


def registered() -> list[RouteSpec]:
    return [own.spec for own in _registry.values()]


def function_of(spec: RouteSpec) -> Callable[..., Any]:
    """In a worker, this is what imports the module."""
    key = spec.device, spec.op, spec.name
    if key not in _registry:
        load(spec.source)
    return _registry[key].function


def serial_number(spec: RouteSpec) -> int:
    """It changes whenever a function is registered under that name again."""
    return _registry[spec.device, spec.op, spec.name].serial_number


def located(source: str) -> str:
    """A file's absolute path or a module's name, without running either."""
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        path, parts = Path(source).expanduser(), source.split(".")
        if path.suffix == ".py" and path.is_file():
            return str(path.absolute())
        if path.suffix != ".py" and all(map(str.isidentifier, parts)) and importlib.util.find_spec(parts[0]):
            return source
    raise UsageError(
        f"There is no Python file or module '{source}'.",
        "Give --plugin the path of a .py file, or the name of an installed module.",
    )


def _run_file(path: Path) -> None:
    name = f"_autotune_plugin_{path.stem}"  # its own could hide another module
    found: Any = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(found)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the files beside it
    found.loader.exec_module(module)


def load(source: str) -> list[RouteSpec]:
    """Import a located file or module. Returns the routes that this registered."""
    before = dict(_registry)
    try:
        _run_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except UsageError as error:
        raise UsageError(f"In the plug-in {source}: {error.cause}", error.hint) from None
    except (Exception, SystemExit) as error:
        raise_if_from_signal_handler(error)
        raise UsageError(
            f"The plug-in {source} could not be imported: {describe(error)}.",
            "Import it in Python to see where it fails.",
        ) from None
    return [replace(own.spec, source=source) for key, own in _registry.items() if own is not before.get(key)]


def installed() -> list[str]:
    """The modules that packages name as entry points."""
    from importlib import metadata  # slow to import

    return sorted(
        {point.value.partition(":")[0].strip() for point in metadata.entry_points(group=ENTRY_POINTS)}
    )


def load_each(sources: Iterable[str], complain: Callable[[str], None]) -> list[RouteSpec]:
    """One that fails does not keep the others from loading."""
    specs = []
    for source in sources:
        try:
            specs += load(source)
        except UsageError as error:
            complain(str(error))
    return specs
