"""Force constants from phonopy's finite displacements, each evaluated under the symmetry that it leaves."""

import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
from ase.atoms import Atoms
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

from .._utils.parallel import map_adaptive, map_parallel
from .._utils.progress import track_progress
from .._utils.threads import limit_to_one_thread
from ..crystal.symmetry.tolerances import DISPLACED_SYMPREC
from ..errors import Failure, UFlowError
from ..potentials.base import Configuration, Evaluation, Potential
from ..relaxation.constraints import impose_symmetry
from ..search.context import RelaxationContext

DISPLACEMENT_ANGSTROM = 0.01  # phonopy's default


def _evaluate_structure(potential: Potential, atoms: Atoms) -> Evaluation | Failure:
    """Evaluate `atoms` in its own cell and orientation. A built-in potential computes only one atom of each orbit."""
    if not potential.is_builtin:
        return potential.evaluate_structures([atoms])[0]
    with limit_to_one_thread():
        configuration = Configuration(*impose_symmetry(atoms.copy(), DISPLACED_SYMPREC))
        (evaluation,) = potential.try_evaluate([configuration])
    if isinstance(evaluation, Failure) or configuration.supercell_map is None:
        return evaluation
    return evaluation.to_supercell(configuration.supercell_map)


def evaluate_structures(structures: Sequence[Atoms], context: RelaxationContext) -> list[Evaluation]:
    """Return the relaxer's evaluation of each of `structures`, or raise `UFlowError` if one fails."""
    potential, workers = context.relaxer, context.workers if context.relaxer.supports_workers else 1
    evaluate = partial(_evaluate_structure, potential)
    results = map_adaptive(evaluate, structures) if workers is None else map_parallel(evaluate, structures, workers)
    evaluations = []
    with track_progress("Displacements", len(structures), context.progress) as advance_progress:
        for result in results:
            if isinstance(result, Failure):
                raise UFlowError(f"{potential.name} cannot evaluate a displaced structure ({result})")
            evaluations.append(result)
            advance_progress(1)
    return evaluations


def convert_to_phonopy(atoms: Atoms) -> PhonopyAtoms:
    """Return `atoms` with its masses, and its initial magnetic moments if it has any, as phonopy's structure."""
    moments = atoms.get_initial_magnetic_moments()
    return PhonopyAtoms(
        numbers=atoms.numbers,
        masses=atoms.get_masses(),
        magnetic_moments=moments if moments.any() else None,
        cell=atoms.cell.array,
        scaled_positions=atoms.get_scaled_positions(wrap=False),
    )


def _convert_to_ase(cell: PhonopyAtoms) -> Atoms:
    return Atoms(cell.numbers, cell.positions, magmoms=cell.magnetic_moments, cell=cell.cell, pbc=True)


def _generate_displacements(phonons: Phonopy, distance_angstrom: float, *, is_diagonal: bool) -> float:
    """Set the displacements of `phonons`, and return their cost as a number of evaluations without symmetry."""
    phonons.generate_displacements(distance_angstrom, is_diagonal=is_diagonal)
    inverse_lattice, cost = np.linalg.inv(phonons.supercell.cell), 0.0
    for atom_index, *displacement in phonons.displacements:
        direction = np.array(displacement) @ inverse_lattice
        images = phonons.symmetry.get_site_symmetry(int(atom_index)) @ direction
        cost += 1 / np.isclose(images, direction).all(axis=1).sum()
    return cost


def compute_phonons(
    primitive: Atoms, matrix: np.ndarray, context: RelaxationContext, distance_angstrom: float = DISPLACEMENT_ANGSTROM
) -> Phonopy:
    """Return the phonons of the relaxed and exactly symmetric cell `primitive`, from the supercell `matrix` (3, 3)."""
    with warnings.catch_warnings(action="ignore"):  # phonopy warns if the user's supercell lowers the point group
        phonons = Phonopy(convert_to_phonopy(primitive), matrix.T, primitive_matrix="P")
    # Displacements along the axes are more numerous than diagonal ones, but each may keep more of the site's symmetry.
    costs = {
        is_diagonal: _generate_displacements(phonons, distance_angstrom, is_diagonal=is_diagonal)
        for is_diagonal in (False, True)
    }
    is_diagonal = not context.relaxer.is_builtin or costs[True] <= costs[False]
    phonons.generate_displacements(distance_angstrom, is_diagonal=is_diagonal)
    supercells = list(map(_convert_to_ase, phonons.supercells_with_displacements or []))
    phonons.forces = np.array([evaluation.forces for evaluation in evaluate_structures(supercells, context)])
    phonons.produce_force_constants(calculate_full_force_constants=False, show_drift=False)
    phonons.symmetrize_force_constants(show_drift=False)
    return phonons
