"""Structure builders and process helpers that the test packages share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal

REPOSITORY_ROOT = Path(__file__).parent.parent
SUBPROCESS_TIMEOUT_SECONDS = 300

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def build_rutile():
    return crystal(["Ti", "O"], [(0, 0, 0), (0.305, 0.305, 0)], spacegroup=136, cellpar=[4.6, 4.6, 2.96, 90, 90, 90])


def build_quartz():
    basis = [(0.4697, 0, 2 / 3), (0.4135, 0.2669, 0.1191 + 2 / 3)]
    return crystal(["Si", "O"], basis, spacegroup=154, cellpar=[4.916, 4.916, 5.405, 90, 90, 120])


def build_sample_crystals():
    """Return rock salt NaCl, wurtzite ZnO, rutile TiO2 and hcp Mg."""
    zinc_oxide = bulk("ZnO", "wurtzite", a=3.25, c=5.2, u=0.38)
    return [bulk("NaCl", "rocksalt", a=5.64), zinc_oxide, build_rutile(), bulk("Mg")]


def build_random_crystal(group, rng):
    """Return a crystal in exactly the space group `group`: three elements on general positions allow no supergroup."""
    a, b, c = rng.uniform([7, 9, 11], [8, 10, 12])
    cellpar_by_last_group = {
        2: [a, b, c, 80, 98, 105],
        15: [a, b, c, 90, 104, 90],
        74: [a, b, c, 90, 90, 90],
        142: [a, a, c, 90, 90, 90],
        194: [a, a, c, 90, 90, 120],
        230: [2 * a, 2 * a, 2 * a, 90, 90, 90],
    }
    cellpar = next(cellpar for last_group, cellpar in cellpar_by_last_group.items() if group <= last_group)
    while True:
        atoms = crystal(["Si", "O", "N"], rng.random((3, 3)), spacegroup=group, cellpar=cellpar, primitive_cell=True)
        if (atoms.get_all_distances(mic=True) + np.eye(len(atoms))).min() > 0.6:
            atoms.info.clear()
            return atoms


def build_skewed_crystal(rng):
    """Return three atoms at unwrapped random positions in a strongly sheared cell."""
    shear = np.eye(3) + np.triu(rng.integers(-3, 4, (3, 3)), 1)
    cell = shear @ (np.diag(rng.uniform(2, 6, 3)) + rng.normal(0, 0.3, (3, 3)))
    return Atoms("SiO2", scaled_positions=rng.uniform(-2, 2, (3, 3)), cell=cell, pbc=True)


def is_same_crystal(first, second, tolerance=0.05):
    """Return whether pymatgen matches the two `Atoms` with `ltol` and `stol` equal to `tolerance`."""
    from pymatgen.analysis.structure_matcher import StructureMatcher

    from ase_uflow.crystal.similarity import to_pymatgen

    matcher = StructureMatcher(ltol=tolerance, stol=tolerance, angle_tol=60 * tolerance)
    return matcher.fit(to_pymatgen(first), to_pymatgen(second))


def run_python(*arguments, cwd=None, check=True):
    """Run Python with `arguments` and return the completed process. With `check`, assert that it exits with 0."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=SUBPROCESS_TIMEOUT_SECONDS)
    if check:
        assert process.returncode == 0, process.stderr
    return process


def is_running(pid):
    """Return whether the process `pid` exists and is not a zombie."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
