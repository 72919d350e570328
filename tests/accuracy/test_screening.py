"""Screening results that depend on what the shipped weights predict."""

import csv

import ase.db
import pytest
from ase.calculators.emt import EMT

from ase_uflow import screen, screen_system


def test_predict_command_finds_rock_salt_magnesium_oxide(run_command):
    result = run_command("ase-uflow predict MgO -n 6 -z 1 --top 2 -o best.db --workers 1")
    assert "Fm-3m (225)" in next(line for line in result.stdout.splitlines() if line.split()[:1] == ["1"])
    assert ase.db.connect("best.db").get(rank=1).spacegroup_number == 225


def test_screen_finds_rock_salt_sodium_chloride(tmp_path):
    campaign = screen(["ClNa"], tmp_path / "a.db", n=3, z=1, top=2, supercells=False, workers=1)
    assert campaign.structures("NaCl")[0].info["spacegroup_number"] == 225


@pytest.mark.parametrize(
    ("system", "expected", "unexpected"),
    [
        ("Ba-Ti-O", {"BaO", "BaO2", "TiO2", "Ti3O5", "BaTiO3", "Ba2TiO4"}, {"BaTi", "Ba2Ti", "BaTi2"}),
        ("Li-P-S", {"Li2S", "Li3P", "Li3PS4"}, set()),
        ("Li-O", {"Li2O", "LiO"}, set()),
    ],
)
def test_system_command_selects_plausible_compounds(run_command, system, expected, unexpected):
    names = set(run_command(f"ase-uflow system {system} --dry-run").stdout.split())
    assert expected <= names
    assert unexpected.isdisjoint(names)


def test_screen_system_finds_stable_copper_gold_alloy(tmp_path):
    hull = screen_system("Cu-Au", tmp_path / "a.db", max_atoms=4, n=2, top=1, relaxer=EMT())
    assert "AuCu3" in [atoms.info["compound"] for atoms in hull.stable]


def test_system_command_finds_lithium_oxide(run_command, tmp_path):
    assert (
        run_command(
            "ase-uflow system Li-O --max-atoms 1 --include Li2O -n 3 --top 1 --csv hull.csv --workers 1"
        ).exit_code
        == 0
    )
    with (tmp_path / "hull.csv").open() as file:
        oxide = next(row for row in csv.DictReader(file) if row["formula"] == "Li2O")
    assert oxide["spacegroup_number"] == "225"
    assert float(oxide["energy_above_hull"]) == 0
    assert float(oxide["formation_enthalpy"]) == pytest.approx(-2.06, abs=0.15)


def test_screen_system_lists_observed_lithium_peroxide_as_likelier(tmp_path):
    rows = screen_system("Li-O", tmp_path / "a.db", max_atoms=2, n=10, workers=1).rows()
    lowest, likelier = (row for row in rows if row["compound"] == "LiO")
    assert lowest["spacegroup_number"] != 194
    assert likelier["likelier"]
    assert likelier["cell"] == "Li4O4"
    assert likelier["spacegroup_number"] == 194
    assert likelier["energy_above_hull"] > 0
