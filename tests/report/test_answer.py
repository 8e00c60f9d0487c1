"""From which batch MAGMA wins, as the summary, `show` and the report first say it."""

import re
from itertools import product

import pytest

from autotune import load_table
from autotune.ops.registry import OPS
from autotune.report import outline, render, thresholds
from autotune.storage import shipped
from tests.commands import autotune

H100 = shipped.ROOT / "models/h100/thresholds.json"


def holds(text, value):
    """Whether words such as `24–267` or `from 3` take in this value."""
    for part in re.split("; ", text):
        numbers = [int(number) for number in re.findall(r"\d+", part)]
        is_open = part.startswith("from")
        if part in ("any", "always") or (
            numbers and numbers[0] <= value <= (value if is_open else numbers[-1])
        ):
            return True
    return False


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_the_rows_say_what_the_table_chooses(dtype):
    table = load_table(H100)
    rows = [row[-3:] for row in thresholds.grid([table.entries["inv", dtype]]).rows]
    for n, batch in product(range(2, 1024, 7), (1, 2, 3, 4, 8, 16, 17, 23, 24, 60, 267, 268)):
        if OPS["inv"].problem(dtype, n, batch) in table.entries["inv", dtype].range:
            (row,) = (row for row in rows if holds(row[0], n))
            for state, cell in zip(("fast", "slow"), row[1:], strict=True):
                assert holds(cell, batch) == (table.choose("inv", dtype, n, batch, state) == "magma"), (
                    n,
                    batch,
                )


def test_show_opens_with_the_inverses_thresholds_and_names_the_machine_once():
    text = autotune("show", H100).stdout
    first_screen = "\n".join(text.splitlines()[:40])
    assert "MAGMA" in text.splitlines()[0]
    assert re.search(r"float32 .*\n.*96–116 +24–267 +never", first_screen)
    assert "3 cuSOLVER handles" in first_screen
    assert "dispatch.json" in first_screen
    assert "regret" not in first_screen
    assert text.count("driver 580") == len({str(m.fingerprint) for m in load_table(H100).machines})


def test_the_report_opens_with_the_thresholds(simulated_fit):
    text = render.as_markdown(outline.build(simulated_fit))
    assert (
        text.index("fast state")
        < text.index("slow state")
        < text.index("dispatch.json")
        < text.index("egret")
    )
