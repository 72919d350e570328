import numpy as np
import pytest
from pymatgen.analysis.diffraction.xrd import XRDCalculator

from ase_uflow import solve
from ase_uflow.crystal.average import AverageCrystal
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from ase_uflow.diffraction.reflections import Reflections
from tests.disorder.helpers import build_perovskite

from .helpers import SOLVE_MODULE, build_cubic_perovskite, disable_slow_sources, process_scan, simulate_scan

EDGE = 3.95
SOLID_SOLUTION = build_perovskite("Ba0.5Sr0.5", "Ti", edge=EDGE)


def build_superstructure():
    """Return BaSrTi2O6 with Ba and Sr in a rock-salt arrangement."""
    atoms = build_cubic_perovskite(["Ba", "Ti", "O"], EDGE).repeat(2)
    is_odd = np.rint(atoms.positions.sum(axis=1) / EDGE) % 2 == 1
    atoms.symbols[(atoms.symbols == "Ba") & is_odd] = "Sr"
    atoms.info.clear()
    return atoms


def test_reflections_from_average_agree_with_pymatgen():
    average = build_perovskite("Ca0.6Ba0.1", "Ti", "O0.8", edge=EDGE)
    radiation = process_scan(simulate_scan(average.to_pymatgen())).radiation
    reflections = Reflections.from_average(
        average, SymmetryOperations.from_cell(average.spglib_cell, 1e-3), radiation, 3.4
    )
    expected = XRDCalculator("CuKa1").get_pattern(average.to_pymatgen(), two_theta_range=(10, 48)).y
    intensities = reflections.intensities[np.argsort(reflections.q)]
    assert 100 * intensities / intensities.max() == pytest.approx(expected, abs=3)


@pytest.fixture
def _stub_parents(monkeypatch):
    """Give each parent its perovskite, if it has one, and skip the slow sources."""

    def generate_batches(composition, *_):
        candidates = [build_cubic_perovskite([symbol, "Ti", "O"], EDGE) for symbol in ("Ba", "Sr")]
        for atoms in [*candidates, build_superstructure()]:
            if parse_formula(atoms).reduced == composition:
                atoms.info = {"uflow_prior": 0.5}
                return iter([[atoms]])
        raise ValueError("no structure")

    monkeypatch.setattr(SOLVE_MODULE, "_generate_batches", generate_batches)
    disable_slow_sources(monkeypatch)


@pytest.mark.usefixtures("_stub_parents")
@pytest.mark.parametrize(
    ("average", "expected_group", "expected_edge"),
    [(SOLID_SOLUTION, 221, EDGE), (AverageCrystal.from_atoms(build_superstructure()), 225, 2 * EDGE)],
    ids=["solid solution", "superstructure"],
)
def test_solve_prefers_superstructure_only_with_its_peaks(average, expected_group, expected_edge):
    solution = solve("Ba0.5Sr0.5TiO3", simulate_scan(average.to_pymatgen()), top=1, max_atoms=10, workers=1)
    assert solution.solved
    assert solution[0].info["spacegroup_number"] == expected_group
    assert solution.conventional_cell[0] == pytest.approx(expected_edge, rel=1e-3)
    assert solution.average_structures[0].is_ordered == (expected_group == 225)
    assert solution[0].get_chemical_formula() == "BaO6SrTi2"
