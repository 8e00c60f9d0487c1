import runpy

import pytest

from autotune import load_table, measurements_file, shipped
from autotune.fit.search import MOST_RULES

REMAKE = runpy.run_path(str(shipped.ROOT / "models" / "remake.py"))
SOURCES = REMAKE["sources"]()


def test_every_shipped_table_has_its_sweeps():
    assert {path.parent.name for path in (shipped.ROOT / "models").glob("*/*.json")} == set(SOURCES)
    assert "h100" in SOURCES


@pytest.mark.parametrize("folder", SOURCES)
def test_a_shipped_table_is_remade_to_the_byte(folder):
    for name, content in REMAKE["tables"](SOURCES[folder]).items():
        path = shipped.ROOT / "models" / folder / name
        assert path.read_bytes() == content, "run python models/remake.py"
        table = load_table(path)
        for entry in table.entries.values():
            assert max(map(len, entry.rules.values())) <= MOST_RULES[table.kind]
            assert all(rule.libraries for rule in entry.rules["fast"])


@pytest.mark.parametrize("name", shipped.sweeps())
def test_a_shipped_sweep_was_measured_on_the_card_it_is_named_for(name):
    (machine,) = measurements_file.read(shipped.sweeps()[name]).machines
    assert (machine.origin, machine.command) == ("measured", "autotune sweep --gpu 0")
    assert name.upper() in machine.name
