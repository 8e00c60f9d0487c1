"""What all pictures share. Colours are Okabe and Ito's and Paul Tol's; each route has a marker too."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from autotune.core.names import CUDA, FUSED, STOCK
from autotune.core.table import Entry
from autotune.ops.registry import ROUTES
from autotune.report.document import counted, listed, shortened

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
# The routes that win most get the first colours, so that no two of them look alike.
_BY_PROMINENCE = sorted(
    (spec for spec in ROUTES if spec.device == CUDA),
    key=lambda spec: (spec.name != STOCK, spec.library != FUSED, spec.needs_preference, not spec.in_pytorch),
)
_KNOWN = list(dict.fromkeys(spec.name for spec in _BY_PROMINENCE))
_LEGEND_COLUMNS, _LEGEND_ROW = 5, 0.2  # in inches, like the margins
_HEADING, _MAX_OPS_NAMED = 0.3, 3
_LEFT, _RIGHT, _ABOVE, _BELOW = 0.75, 0.15, 0.3, 0.5  # around each panel


def styles(routes: Sequence[str]) -> dict[str, tuple[str, str]]:
    """A colour and a marker for each route. Each of the package's routes looks the same in every picture."""
    free = (index for index in range(1000) if index >= len(_KNOWN) or _KNOWN[index] not in routes)
    slots = {route: _KNOWN.index(route) if route in _KNOWN else next(free) for route in routes}
    # Past the last colour they repeat, each time with another marker. Grey is stock's alone.
    others = len(COLOURS) - 1
    return {
        route: (COLOURS[slot and 1 + (slot - 1) % others], _MARKERS[slot % len(_MARKERS)])
        for route, slot in slots.items()
    }


def subject(entries: Iterable[Entry], card: str) -> str:
    """What a picture is of. It may be copied out of its report."""
    ops, dtypes = (dict.fromkeys(names) for names in zip(*((e.op, e.dtype) for e in entries), strict=True))
    what = listed(map(shortened, ops)) if len(ops) <= _MAX_OPS_NAMED else counted(len(ops), "op")
    return f"{what} in {listed(map(shortened, dtypes))}, on {card}"


def _margins(rows: int, columns: int, size: tuple[float, float], legend_keys: int) -> dict[str, float]:
    (width, height), legend = size, 0.1 + _LEGEND_ROW * math.ceil(legend_keys / _LEGEND_COLUMNS)
    across, down = _LEFT + _RIGHT, _ABOVE + _BELOW
    return {
        "left": _LEFT / width, "right": 1 - _RIGHT / width, "wspace": across / (width / columns - across),
        "bottom": (_BELOW + legend) / height, "top": 1 - (_ABOVE + _HEADING) / height,
        "hspace": down / ((height - legend - _HEADING) / rows - down),
    }  # fmt: skip


@contextmanager
def canvas(
    heading: str, rows: int, columns: int, size: tuple[float, float], legend_keys: int | None = None
) -> Iterator[tuple[Figure, Any]]:
    """Given the length of its legend, it has fixed margins. Fitting them takes most of a picture's time."""
    # A dollar sign in a user's name for a route must not start a formula.
    settings: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # glyphs that the font lacks
        size = size[0], size[1] + _HEADING
        figure = Figure(figsize=size, layout="constrained" if legend_keys is None else None)
        place = {} if legend_keys is None else {"y": 1 - 0.05 / size[1]}
        figure.suptitle(shortened(heading, int(13 * size[0])), fontsize=10, fontweight="bold", **place)
        margins = None if legend_keys is None else _margins(rows, columns, size, legend_keys)
        yield figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins)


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


def legend(figure: Figure, keys: Mapping[str, Line2D]) -> None:
    place: Any = "outside lower center" if figure.get_constrained_layout() else "lower center"
    figure.legend(keys.values(), keys, loc=place, ncols=_LEGEND_COLUMNS, frameon=False)


def route_legend(figure: Figure, routes: Sequence[str], looks: Mapping[str, tuple[str, str]]) -> None:
    keys = (Line2D([], [], color=looks[route][0], marker=looks[route][1], linestyle="") for route in routes)
    legend(figure, dict(zip(map(shortened, routes), keys, strict=True)))
