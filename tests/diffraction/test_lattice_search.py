import numpy as np
import pytest

from ase_uflow.diffraction.lattice_search import LATTICE_SEARCH, LatticeSearch
from tests.diffraction.helpers import build_anatase, compute_reflections
from tests.helpers import build_rutile


@pytest.fixture(scope="module")
def search(rutile_pattern):
    return LatticeSearch(rutile_pattern, LATTICE_SEARCH.generated_cell_uncertainty, seed=0)


def test_match_reflections_recovers_strained_cell(search):
    atoms = build_rutile()
    atoms.set_cell(atoms.cell * [1.03, 1.03, 0.98], scale_atoms=True)
    reflections = compute_reflections(atoms, search.pattern.radiation, search.max_q)
    match = search.match_reflections(reflections)
    matched_cell = atoms.cell @ reflections.compute_deformation(match.strains)
    np.testing.assert_allclose(matched_cell, build_rutile().cell, atol=0.01)
    assert match.cosine > 0.95


def test_match_reflections_gives_other_polymorph_low_cosine(search):
    assert (
        search.match_reflections(compute_reflections(build_anatase(), search.pattern.radiation, search.max_q)).cosine
        < 0.7
    )
