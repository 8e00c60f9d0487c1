"""What all pictures share. Colours are Okabe and Ito's and Paul Tol's; each route has a marker too."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from autotune.core.names import CUDA
from autotune.ops.registry import ROUTES
from autotune.report.document import shortened

BLUE, ORANGE = "#0072b2", "#e69f00"
COLOURS = (
    "#808080",
    BLUE,
    ORANGE,
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#000000",
    "#332288",
    "#999933",
    "#882255",
)
_MARKERS = "os^DvP<X>*p"
_KNOWN = list(dict.fromkeys(spec.name for spec in ROUTES if spec.device == CUDA))


def styles(routes: Sequence[str]) -> dict[str, tuple[str, str]]:
    """A colour and a marker for each route. Each of the package's routes looks the same in every picture."""
    free = (index for index in range(1000) if index >= len(_KNOWN) or _KNOWN[index] not in routes)
    slots = {route: _KNOWN.index(route) if route in _KNOWN else next(free) for route in routes}
    # Past the last colour they repeat, each time with another marker.
    return {
        route: (COLOURS[slot % len(COLOURS)], _MARKERS[(slot + slot // len(COLOURS)) % len(_MARKERS)])
        for route, slot in slots.items()
    }


@contextmanager
def canvas(rows: int, columns: int, size: tuple[float, float]) -> Iterator[tuple[Figure, Any]]:
    # A dollar sign in a user's name for a route must not start a formula.
    settings: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # glyphs that the font lacks
        figure = Figure(figsize=size, layout="constrained")
        yield figure, figure.subplots(rows, columns, squeeze=False)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def log_axis(axes: Axes, which: str, low: float, high: float, max_ticks: int = 8) -> None:
    """A logarithmic axis with plain numbers on it."""
    powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
    ticks = [2.0**power for power in powers][:: max(1, math.ceil(len(powers) / max_ticks))]
    if len(ticks) < 3:
        ticks = [float(f"{low * (high / low) ** share:.2g}") for share in (0.15, 0.5, 0.85)]
    axis = getattr(axes, f"{which}axis")
    getattr(axes, f"set_{which}scale")("log")
    axis.set_ticks(ticks, labels=[f"{tick:.0f}" if tick >= 10 else f"{tick:.2g}" for tick in ticks])
    axis.set_minor_locator(NullLocator())
    getattr(axes, f"set_{which}lim")(low, high)


def route_legend(figure: Figure, routes: Sequence[str], looks: Mapping[str, tuple[str, str]]) -> None:
    keys = [Line2D([], [], color=looks[route][0], marker=looks[route][1], linestyle="") for route in routes]
    figure.legend(keys, map(shortened, routes), loc="outside lower center", ncols=6, frameon=False)
