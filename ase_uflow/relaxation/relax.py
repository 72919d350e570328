"""`relax`: optimisation of positions and cells with a built-in potential or any ASE calculator."""

from collections.abc import Iterable

from ase.atoms import Atoms

from .._utils.parallel import resolve_worker_count
from .._utils.progress import track_progress
from ..calculators import PotentialLike, resolve_potential
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from ..crystal.validation import validate_crystals
from ..potentials.fingerprint import compute_fingerprint_info
from ..potentials.registry import infer_job, select_default_potential, validate_elements
from .batch import run_steps
from .results import build_result
from .settings import RelaxationSettings
from .state import RelaxationState


def relax(
    structures: Atoms | Iterable[Atoms],
    *,
    calculator: PotentialLike | None = None,
    pressure_gpa: float = RelaxationSettings.pressure_gpa,
    fmax: float = RelaxationSettings.fmax,
    max_steps: int = RelaxationSettings.max_steps,
    history: bool = False,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = False,
) -> list[Atoms]:
    """Relax positions and cells. Each structure keeps its symmetry; rattle it first to remove that constraint.

    Args:
        structures: One ordered crystal or several. `FixAtoms` fixes fractional coordinates.
        calculator: The name of a built-in potential, or any ASE calculator that computes the stress. Defaults to
            chgnet-r2scan-d3, or to chgnet-d3 for all `structures` if any contains Yb. Under pressure, it defaults to
            nequix-oam, or to nequix-oam-d3 below 1 GPa.
        pressure_gpa: The external pressure, in GPa.
        fmax: The convergence threshold in eV/Å, for the forces on the atoms and on the cell as ASE's
            `FrechetCellFilter` defines them.
        max_steps: The maximum number of steps for each structure.
        history: Whether to store the enthalpy (eV/atom) at the start and after each step in `info["enthalpy_history"]`.
        workers: The number of processes for a built-in potential on a CPU. Defaults to one per core, started once
            there is enough work to amortise them.
        device: The torch device of a built-in potential. Defaults to CUDA if it is available.
        progress: Whether to show a progress bar.

    Returns:
        Relaxed copies in input order, with energies, `info["enthalpy_per_atom"]` (eV/atom) and `info["converged"]`. A
        structure that collapsed, exploded or failed has `info["failure"]` and no energy.

    Example:
        >>> (salt,) = relax(bulk("NaCl", "rocksalt", a=5.5), pressure_gpa=10)
    """
    settings = RelaxationSettings(pressure_gpa, fmax, max_steps)
    crystals = validate_crystals(structures)
    resolve_worker_count(workers)  # validates `workers` before the potential is loaded
    numbers = {number for atoms in crystals for number in atoms.numbers}
    if calculator is None:
        calculator = select_default_potential(numbers, infer_job(settings.pressure_gpa))
    potential = resolve_potential(calculator, device)
    validate_elements(potential, numbers)
    states = [RelaxationState.from_atoms(atoms, settings, EXACT_SYMPREC) for atoms in crystals]
    fingerprints = compute_fingerprint_info(potential, crystals)
    with track_progress("Relaxing", len(states), progress) as on_progress:
        states = run_steps(states, potential, max_steps + 1, workers, on_progress)
    results = [build_result(state, potential.name, include_history=history) for state in states]
    for atoms, fingerprint in zip(results, fingerprints, strict=True):
        atoms.info |= fingerprint
    return results
