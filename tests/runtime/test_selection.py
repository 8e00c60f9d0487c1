import os
from dataclasses import replace

import pytest

from autotune import AutotuneError, load_table
from autotune.runtime.selection import select
from autotune.storage import shipped
from tests.runtime.tables import ON_CPU, forcing, saved

H100, H200 = (dict(load_table(path).machines[0].fingerprint) for path in ("h100", "h200"))
H100_TABLE, H200_TABLE, PORTABLE = map(str, shipped.tables().values())


def table(fingerprint, **machine):
    return forcing("inv", "cublas_getri", fingerprint, **machine)


@pytest.fixture
def store(tmp_path):
    def save(name, stored, age):
        path = saved(stored, tmp_path / "data/linalg-autotune/runs" / name)
        os.utime(path, (1e9 - age, 1e9 - age))
        return str(path)

    return save


def sources(selection):
    return [candidate.source for candidate in selection.candidates]


def test_each_card_gets_its_own_shipped_table():
    chosen = select(None, cards=[H200, H100])
    assert (sources(chosen), chosen.warnings) == (list(map(str, shipped.tables().values())), ())


def test_this_machines_sweeps_come_first_from_the_latest_back(store):
    older = store("z-older", table(H100), 9)
    latest = store("a-latest", table(H100), 8)
    store("another-card", table(H200), 4)
    store("another-torch", table(H100 | {"torch": "2.3.0"}), 3)
    store("replay", table(H100, origin="replayed"), 2)
    store("cpu", table(ON_CPU), 1)
    chosen = select(None, cards=[H100])
    assert (sources(chosen), chosen.warnings) == ([latest, older, H100_TABLE, PORTABLE], ())


def test_a_damaged_table_is_passed_over_with_a_warning(store, tmp_path):
    (tmp_path / store("torn", table(H100), 0)).write_text('{"format"')
    chosen = select(None, cards=[H100])
    assert sources(chosen) == [H100_TABLE, PORTABLE]
    assert "torn" in chosen.warnings[0]


@pytest.mark.parametrize("change", [{"gpu": "NVIDIA L4"}, {"torch": "2.13.0"}])
def test_any_other_card_or_release_gets_the_portable_default_without_a_word(change):
    chosen = select(None, cards=[H100 | change])
    assert (sources(chosen), chosen.warnings) == ([PORTABLE], ())


def test_a_sweep_from_before_an_upgrade_is_passed_over_with_a_warning(store):
    own = store("own", table(H100), 0)
    chosen = select(None, cards=[H100 | {"torch": "2.13.0"}])
    (warning,) = chosen.warnings
    assert sources(chosen) == [PORTABLE]
    assert all(said in warning for said in ("this one is 2.13.0", "autotune sweep --gpu"))
    forced = select(None, force=True, cards=[H100 | {"torch": "2.13.0"}])
    assert sources(forced) == [own, H100_TABLE, PORTABLE]


@pytest.mark.parametrize(
    ("theirs", "said"),
    [
        (H200, "its card is NVIDIA H200, and this one is NVIDIA H100"),
        (H100 | {"torch": "2.12.0+cu130"}, "its torch is 2.12.0"),
        (H100 | {"cusolver": "11.7.1"}, "its cusolver is 11.7.1"),
        (H100 | {"magma": "2.9.0 from libmagma.so"}, "its MAGMA is 2.9.0"),
        ({}, "its card is unnamed"),
    ],
)
def test_another_machines_table_is_refused_unless_forced(theirs, said):
    with pytest.raises(AutotuneError, match=f"{said}.*force"):
        select(table(theirs), cards=[H100])
    assert len(select(table(theirs), force=True, cards=[H100]).candidates) == 1


@pytest.mark.parametrize("change", [{"torch": "2.11.1+cu130"}, {"cublas": "13.1.9"}, {"driver": "590.1"}])
def test_a_patch_version_or_a_driver_only_warns(change):
    for asked in (None, "H100"):
        chosen = select(asked, cards=[H100 | change])
        assert sources(chosen)[0] == H100_TABLE
        assert all(version in chosen.warnings[0] for version in change.values())


def test_the_host_does_not_count_and_a_joint_table_fits_each_card():
    joint = replace(table(H100), machines=table(H100).machines + table(H200).machines)
    assert not select(joint, cards=[H200 | {"cpu": "another", "python": "3.14"}]).warnings


def test_a_slice_of_a_card_and_a_card_without_a_name_are_left_to_cuda():
    assert select(table(H100 | {"gpu": f"{H100['gpu']} MIG 1g.10gb"}), cards=[H100]).candidates
    assert sources(select(None, cards=[{"torch": H100["torch"]}])) == [H100_TABLE, H200_TABLE, PORTABLE]
