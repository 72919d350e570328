"""VASP input directories that relax one structure with the Materials Project's settings."""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from .._utils.validation import make_value_error
from ..crystal.dimensionality import compute_dimensionality
from ..crystal.symmetry.detection import SpglibCell, find_primitive_cell, find_symmetry_dataset, to_spglib_cell
from ..crystal.symmetry.tolerances import REPORTED_SYMPREC
from ..io.dft_settings import KILOBAR_PER_GPA

logger = logging.getLogger(__name__)

INPUT_FILE_NAMES = {"INCAR", "KPOINTS", "POSCAR", "POTCAR.spec"}
MIN_INITIAL_MOMENT_BOHR_MAGNETONS = 0.6  # VASP cannot reach a magnetic state from zero moments
COLLINEARITY_TOLERANCE_BOHR_MAGNETONS = 0.01  # of the components perpendicular to the common axis
D3_BJ_SETTINGS = {"IVDW": 12}
NOBLE_GASES = {"He", "Ne", "Ar", "Kr", "Xe"}
POTCAR_SET_NOTE = "POTCAR.spec names the pseudopotentials of pymatgen's POTCAR set {} (not PBE_52, PBE_54 or PBE_64)"


def validate_replaceable_directories(directories: Iterable[Path]) -> None:
    """Raise `ValueError` unless each of `directories` contains only `INPUT_FILE_NAMES`."""
    for directory in directories:
        if not directory.is_dir() or {path.name for path in directory.iterdir()} - INPUT_FILE_NAMES:
            raise ValueError(
                f"{directory}: the path holds more than VASP inputs, perhaps a finished calculation. "
                "Choose another directory"
            )


def _find_magnetic_primitive_cell(atoms: Atoms, initial_moments: np.ndarray) -> SpglibCell:
    """Return the symmetrized primitive cell that keeps atoms with different `initial_moments` distinct.

    The third item is, for each atom of that cell, the index of an equivalent atom in `atoms`.
    """
    lattice, fractional, numbers = to_spglib_cell(atoms)
    symprec = atoms.info.get(info_keys.SYMPREC, REPORTED_SYMPREC)
    numbers_and_moments = np.column_stack([numbers, initial_moments])
    species_ids = np.unique(numbers_and_moments, axis=0, return_inverse=True)[1].ravel()
    dataset = find_symmetry_dataset((lattice, fractional, species_ids), symprec)
    cell = lattice, fractional, dataset.equivalent_atoms if dataset else np.arange(len(atoms))
    return find_primitive_cell(cell, symprec, idealise=True) or cell


def _project_moments(moments: np.ndarray, name: str) -> np.ndarray:
    """Return `moments` as signed scalars. Vectors (n_atoms, 3) must be collinear; `name` identifies the structure."""
    if moments.ndim == 1:
        return moments
    largest_moment = moments[np.linalg.norm(moments, axis=1).argmax()]
    axis = largest_moment / (np.linalg.norm(largest_moment) or 1)
    if np.abs(moments - np.outer(moments @ axis, axis)).max() > COLLINEARITY_TOLERANCE_BOHR_MAGNETONS:
        raise ValueError(
            f"{name} must have collinear magnetic moments for format 'vasp'; got non-collinear vectors. "
            "Set one signed moment for each atom, or write a non-collinear INCAR yourself"
        )
    return moments @ axis


def _get_calculated_moments(atoms: Atoms, name: str) -> np.ndarray | None:
    """Return initial moments from the results of `atoms.calc`; None leaves pymatgen's defaults."""
    if (moments := getattr(atoms.calc, "results", {}).get("magmoms")) is None:
        return None
    return np.maximum(_project_moments(np.array(moments, float), name).round(1), MIN_INITIAL_MOMENT_BOHR_MAGNETONS)


def _is_bound_by_dispersion(atoms: Atoms) -> bool:
    """Return whether `atoms` consists of layers, chains, molecules or noble-gas atoms."""
    return set(atoms.symbols) <= NOBLE_GASES or compute_dimensionality(atoms) < 3


def _write_input_set(directory: Path, atoms: Atoms, name: str, incar_settings: Mapping[str, float]) -> str:
    """Write `INPUT_FILE_NAMES` to `directory` for the primitive cell of `atoms`, and return the POTCAR set's name."""
    from pymatgen.core import Structure  # pymatgen is slow to import
    from pymatgen.io.vasp.sets import MPRelaxSet

    if unsupported_symbols := sorted(set(atoms.symbols) - set(MPRelaxSet.CONFIG["POTCAR"])):
        constraint = "contain only elements that have a pseudopotential in MPRelaxSet"
        raise make_value_error(name, constraint, unsupported_symbols, "Use format 'poscar' with your own inputs")
    initial_moments = _project_moments(atoms.get_initial_magnetic_moments(), name)
    lattice, fractional, atom_indices = _find_magnetic_primitive_cell(atoms, initial_moments)
    structure = Structure(lattice, atoms.numbers[atom_indices].tolist(), fractional)
    if (moments := initial_moments if initial_moments.any() else _get_calculated_moments(atoms, name)) is not None:
        structure.add_site_property("magmom", moments[atom_indices].round(2).tolist())
    incar_settings = dict(incar_settings)
    if pressure_gpa := atoms.info.get(info_keys.PRESSURE_GPA):
        incar_settings["PSTRESS"] = KILOBAR_PER_GPA * pressure_gpa
    # ty misreads the field order of pymatgen's dataclass.
    input_set = MPRelaxSet(structure, user_incar_settings=incar_settings)  # ty: ignore[invalid-argument-type]
    input_set.write_input(str(directory), potcar_spec=True)
    potcar_set, incar_path = str(input_set.potcar_functional), directory / "INCAR"
    incar_path.write_text(f"# {POTCAR_SET_NOTE.format(potcar_set)}\n{incar_path.read_text()}")
    return potcar_set


def write_vasp_inputs(directory: Path, structures: Sequence[Atoms]) -> None:
    """Write one numbered subdirectory of `directory` for each of `structures`, at its `info["pressure_gpa"]`.

    If any structure needs a dispersion correction, all get it, so that their energies can be compared. Each distinct
    warning of pymatgen is issued once.
    """
    has_dispersion = any(map(_is_bound_by_dispersion, structures))
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        (potcar_set,) = {
            _write_input_set(
                directory / f"{index + 1:04}", atoms, f"structure {index}", D3_BJ_SETTINGS if has_dispersion else {}
            )
            for index, atoms in enumerate(structures)
        }
    user_warnings = (caught for caught in caught_warnings if issubclass(caught.category, UserWarning))
    for message, category in dict.fromkeys((str(caught.message), caught.category) for caught in user_warnings):
        warnings.warn(f"pymatgen: {message}", category, stacklevel=4)
    logger.info(POTCAR_SET_NOTE.format(potcar_set))
    if has_dispersion:
        logger.info("Every INCAR has the D3(BJ) dispersion correction, as a structure is not a bonded framework")
