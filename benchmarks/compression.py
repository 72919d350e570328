"""Find the compression up to which each potential follows the measured equations of state of cubic crystals."""

import numpy as np
from ase.atoms import Atoms
from ase.build import bulk
from ase.units import GPa

from ase_uflow import relax
from ase_uflow.calculators import by_name

POTENTIAL_NAMES = ("nequix-oam", "chgnet", "chgnet-r2scan")
COMPRESSIONS = np.arange(2, 21) / 100  # fractions of the lattice constant
MAX_PRESSURE_ERROR = 0.25
BASELINE_COMPRESSION = 0.06  # up to this, a crystal counts as near equilibrium
# A crystal, and the bulk modulus (GPa) and its pressure derivative of a Vinet equation. These are rounded textbook
# values, recalled by a language model.
EQUATIONS_OF_STATE = [
    (bulk("Al"), 73, 4.5),
    (bulk("Cu"), 133, 5.3),
    (bulk("Ag"), 101, 6.0),
    (bulk("Au"), 167, 5.9),
    (bulk("Pt"), 273, 5.2),
    (bulk("Ni"), 177, 4.8),
    (bulk("Mo"), 261, 4.2),
    (bulk("Ta"), 194, 3.5),
    (bulk("W"), 296, 4.3),
    (bulk("C"), 443, 3.9),
    (bulk("Si"), 98, 4.2),
    (bulk("BN", "zincblende", a=3.62), 395, 3.6),
    (bulk("SiC", "zincblende", a=4.36), 225, 3.9),
    (bulk("GaAs", "zincblende", a=5.65), 75, 4.6),
    (bulk("MgO", "rocksalt", a=4.21), 160, 4.3),
    (bulk("CaO", "rocksalt", a=4.81), 111, 4.3),
    (bulk("LiF", "rocksalt", a=4.03), 66, 4.7),
    (bulk("NaCl", "rocksalt", a=5.64), 24, 5.3),
    (bulk("KCl", "rocksalt", a=6.29), 17, 5.5),
    (bulk("CaF2", "fluorite", a=5.46), 82, 4.8),
]


def compute_pressure_errors(potential: str, crystal: Atoms, bulk_modulus_gpa: float, derivative: float) -> np.ndarray:
    """Return the relative error of the pressure at each of `COMPRESSIONS`, from the potential's own equilibrium."""
    (atoms,) = relax(crystal, calculator=potential, fmax=0.002)
    cell, pressures_gpa = atoms.cell.array.copy(), []
    atoms.calc = by_name(potential)
    for compression in COMPRESSIONS:
        atoms.set_cell(cell * (1 - compression), scale_atoms=True)
        pressures_gpa.append(-atoms.get_stress()[:3].mean() / GPa)
    stiffening = np.exp(1.5 * (derivative - 1) * COMPRESSIONS)
    return pressures_gpa / (3 * bulk_modulus_gpa * COMPRESSIONS / (1 - COMPRESSIONS) ** 2 * stiffening) - 1


def main() -> None:
    print("Compression, %:", *(f"{100 * compression:.0f}" for compression in COMPRESSIONS))
    for potential in POTENTIAL_NAMES:
        errors = np.abs([compute_pressure_errors(potential, *row) for row in EQUATIONS_OF_STATE])
        accurate_counts = (errors <= MAX_PRESSURE_ERROR).sum(axis=0)
        baseline_count = accurate_counts[COMPRESSIONS <= BASELINE_COMPRESSION].min()
        is_accurate = np.logical_and.accumulate(accurate_counts >= baseline_count)
        print(f"{potential}: as accurate as near equilibrium up to {COMPRESSIONS[is_accurate].max(initial=0):.0%}")
        print(f"  crystals within {MAX_PRESSURE_ERROR:.0%}, of {len(errors)}:", *accurate_counts)
        print("  median error, %:", *(f"{100 * error:.0f}" for error in np.median(errors, axis=0)))


if __name__ == "__main__":
    main()
