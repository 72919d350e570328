"""The numerical noise and the cost of the phonons of `assess_stability`, on the crystals of a file.

The noise is the change in a result when the finite displacement and the finite strain are halved, which doubles the
rounding error and quarters the anharmonic error. For frequencies, it is the square root of the largest change in the
squared frequency of a mode below `LOW_FREQUENCY_THZ`: the frequency that this change would give to a mode at zero.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from ase.atoms import Atoms
from phonopy import Phonopy
from phonopy.harmonic.dynmat_to_fc import get_commensurate_points

from ase_uflow import predict, read_structures
from ase_uflow.calculators import by_name
from ase_uflow.crystal.composition import parse_formula
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.relaxation.settings import RelaxationSettings
from ase_uflow.search.context import RelaxationContext
from ase_uflow.stability.assess import ASSESSMENT, relax_crystal
from ase_uflow.stability.distortions import assess_state
from ase_uflow.stability.modes import SOFT_MODES, compute_stiffness
from ase_uflow.stability.phonons import DISPLACEMENT_ANGSTROM, compute_phonons

LOW_FREQUENCY_THZ = 2.0


def compute_squared_frequencies(phonons: Phonopy) -> np.ndarray:
    """Return the signed squared frequencies at the commensurate wave vectors, in THz²."""
    frequencies = phonons.run_qpoints(get_commensurate_points(phonons.supercell_matrix)).frequencies
    return frequencies * np.abs(frequencies)


def measure_crystal(atoms: Atoms, context: RelaxationContext) -> str:
    """Return a table row with the verdict, the noise, and the CPU seconds of the phonons and of `predict`."""
    formula, start_time = parse_formula(atoms).reduced.name, time.process_time()
    state = relax_crystal(atoms, context)
    phonons, soft_modes, min_frequency, min_stiffness = assess_state(state, context)
    phonon_seconds, start_time = time.process_time() - start_time, time.process_time()
    predict(formula, workers=1)
    predict_seconds = time.process_time() - start_time

    halved = compute_phonons(state.atoms, phonons.supercell_matrix.T, context, DISPLACEMENT_ANGSTROM / 2)
    squares = compute_squared_frequencies(phonons)
    changes = np.abs(compute_squared_frequencies(halved) - squares)[np.abs(squares) < LOW_FREQUENCY_THZ**2]
    stiffness_noise = np.nan
    if min_stiffness is not None:
        stiffness = compute_stiffness(state, halved, context, SOFT_MODES.strain / 2)
        stiffness_noise = abs(np.linalg.eigvalsh(stiffness)[0] - min_stiffness)
    return (
        f"{formula:12} {find_spacegroup(state.atoms)[1]:9} {len(state.atoms):5} {not soft_modes!s:>6} "
        f"{min_frequency:7.2f} {changes.max() ** 0.5:9.2f} {stiffness_noise:9.2f} "
        f"{phonon_seconds:9.2f} {predict_seconds:9.2f}"
    )


def main() -> None:
    """Print a row for each selected crystal."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structures", type=Path, help="a file of primitive cells")
    parser.add_argument("--count", type=int, default=12, help="number of crystals, evenly spaced by space group")
    parser.add_argument("--atoms", type=int, nargs=2, default=(10, 10), help="range of the atom count")
    parser.add_argument("--relaxer", default="nequix-oam-d3")
    options = parser.parse_args()
    crystals = [
        atoms for atoms in read_structures(options.structures) if options.atoms[0] <= len(atoms) <= options.atoms[1]
    ]
    crystals.sort(key=find_spacegroup)
    settings = RelaxationSettings(fmax=ASSESSMENT.fmax_ev_per_angstrom, max_steps=ASSESSMENT.max_steps)
    context = RelaxationContext(by_name(options.relaxer), settings)
    predict("MgO", workers=1)  # loads the models
    assess_state(relax_crystal(predict("Si", n=1, workers=1)[0], context), context)
    print("Formula      Group     Atoms Stable Min THz Noise THz Noise GPa Phonons s Predict s")
    for index in (np.arange(options.count) + 0.5) * len(crystals) / options.count:
        print(measure_crystal(crystals[int(index)], context), flush=True)


if __name__ == "__main__":
    main()
