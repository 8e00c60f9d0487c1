"""Made-up tables that send every call of an op to one route."""

import pytest

from autotune.core.measurements import Machine
from autotune.core.problem import ANY, STATES, STOCK, Box, Span
from autotune.core.table import Entry, Range, Rule, Table
from autotune.ops import catalog
from autotune.storage import table_file

DIRECT = [spec for spec in catalog.ROUTES if spec.name not in catalog.PREFERENCES]
EVERYTHING = Range(Box(Span(1, 2**20), Span(1, 2**30)), 2**60, 2**80)
ON_CPU = {"cpu": "Made-up CPU"}


def forcing(op, route, fingerprint=ON_CPU, slow=None, covered=EVERYTHING, **machine):
    chosen = dict(zip((*STATES, ANY), (route, slow or route, route), strict=True))
    rules = {state: (Rule(Box(), name),) for state, name in chosen.items()}
    entries = {
        (op, dtype): Entry(op, dtype, (*dict.fromkeys(chosen.values()),), STOCK, covered, rules, STOCK)
        for dtype in catalog.DTYPES
    }
    return Table("dispatch", entries, (Machine("made-up", fingerprint, **machine),))


def for_spec(spec):
    return forcing(spec.op, spec.name, ON_CPU if spec.device == "cpu" else {"gpu": "Made-up GPU"})


def saved(table, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dispatch.json").write_bytes(table_file.encode(table))
    return folder / "dispatch.json"


def each_route(wanted=lambda spec: True):
    return pytest.mark.parametrize(
        "spec",
        [
            pytest.param(s, id=f"{s.device} {s.op} {s.name}", marks=[pytest.mark.gpu] * (s.device == "cuda"))
            for s in DIRECT
            if wanted(s)
        ],
    )
