from pymatgen.analysis.structure_matcher import StructureMatcher

from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.training.evaluation.matching import compute_rms_distances
from tests.helpers import build_rutile


def test_compute_rms_distances_finds_the_same_minimum_as_pymatgen(generator):
    matcher = StructureMatcher(ltol=0.3, stol=0.5, angle_tol=10)
    *candidates, first, second = generator.generate("TiO2", n=14, z=2, supercells=False)
    for reference in build_rutile(), build_rutile().repeat((2, 1, 1)), first, second:
        results = [matcher.get_rms_dist(to_pymatgen(atoms), to_pymatgen(reference)) for atoms in candidates]
        expected = min((result[0] for result in results if result), default=1)
        actual = min((rms for rms in compute_rms_distances(reference, candidates) if rms is not None), default=1)
        assert expected - 1e-6 <= actual <= expected + 0.015
