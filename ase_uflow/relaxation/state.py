"""The state of one relaxation. `step` advances it, and `results` converts it to `Atoms`."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from ase.atoms import Atoms
from ase.constraints import FixAtoms
from ase.units import GPa

from ..crystal.supercell import SupercellMap
from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.validation import find_geometry_failure, get_min_distance_ratio
from ..errors import Failure, FailureKind
from ..potentials.base import Configuration, Evaluation
from .constraints import get_fixed_mask, impose_symmetry
from .optimizer import TrustRegionBFGS
from .preconditioner import Preconditioner
from .settings import RelaxationSettings
from .springs import STRAIN_ENERGY_SPRINGS

MIN_STEPS_FOR_MINIMUM_CHECK = 30  # an unconverged structure with fewer steps may still have its initial short contacts


def detect_invalid_geometry(atoms: Atoms, pressure_gpa: float) -> Failure | None:
    """Return a failure if `atoms` has a degenerate cell, or distances that are impossible at `pressure_gpa`."""
    if not np.isfinite(atoms.cell.array).all() or not atoms.cell.volume > 0:
        return Failure(FailureKind.COLLAPSED, "the cell has no volume")
    return find_geometry_failure(*to_spglib_cell(atoms), get_min_distance_ratio(pressure_gpa))


def compute_enthalpy_and_virial(atoms: Atoms, evaluation: Evaluation, pressure_gpa: float) -> tuple[float, np.ndarray]:
    """Return the enthalpy in eV/atom and the virial (3, 3), the volume times (stress + pressure), in eV."""
    volume, pressure = atoms.cell.volume, pressure_gpa * GPa
    return (evaluation.energy + pressure * volume) / len(atoms), volume * (evaluation.stress + pressure * np.eye(3))


@dataclass(eq=False)
class RelaxationState:
    """A structure under relaxation. `step` advances it, `reset` restarts it, and the `copy_*` methods branch it.

    Attributes:
        atoms: The last accepted geometry; the primitive cell, if symmetry is imposed. A step or a reset replaces this
            object and never modifies it.
        settings: The pressure and the stopping criteria.
        symmetry: The operations that every step preserves.
        fixed_mask: (atoms,) the atoms whose fractional coordinates are fixed.
        supercell_map: The map from `atoms` to the input cell, or None if they are the same cell.
        failure: Why the relaxation was aborted, or None.
        evaluation: The evaluation of `atoms`, or None before the first.
        enthalpy_history: The accepted enthalpy in eV/atom after each evaluation since the last reset.
        max_force: The quantity that is compared with `settings.fmax`, in eV/Å.
        previous_step_count: The number of steps before `enthalpy_history` begins.
        optimizer: The optimiser's model and trust region.
    """

    atoms: Atoms
    settings: RelaxationSettings
    symmetry: SymmetryOperations
    fixed_mask: np.ndarray
    supercell_map: SupercellMap | None = None
    failure: Failure | None = None
    evaluation: Evaluation | None = None
    enthalpy_history: list[float] = field(default_factory=list)
    max_force: float = np.inf
    previous_step_count: int = 0
    optimizer: TrustRegionBFGS = field(default_factory=TrustRegionBFGS)

    @classmethod
    def from_atoms(cls, atoms: Atoms, settings: RelaxationSettings, symprec: float | None) -> Self:
        """Start from a copy of `atoms`, with its symmetry within `symprec` (Å), or with none if that is None."""
        fixed_mask = get_fixed_mask(atoms)
        atoms = atoms.copy()
        atoms.constraints = [FixAtoms(mask=fixed_mask)] if fixed_mask.any() else []
        failure = detect_invalid_geometry(atoms, settings.pressure_gpa)
        if failure is not None or symprec is None:
            return cls(atoms, settings, SymmetryOperations.from_identity(len(atoms)), fixed_mask, failure=failure)
        atoms, symmetry, supercell_map = impose_symmetry(atoms, symprec)
        return cls(atoms, settings, symmetry, get_fixed_mask(atoms), supercell_map)

    @property
    def configuration(self) -> Configuration:
        """The current geometry, as the input of a potential."""
        return Configuration(self.atoms, self.symmetry, self.supercell_map)

    @property
    def operations_per_atom(self) -> float:
        """A measure of symmetry that does not depend on the size of the cell."""
        return len(self.symmetry) / len(self.atoms)

    @property
    def step_count(self) -> int:
        """The number of steps since the last reset, including rejected ones."""
        return max(len(self.enthalpy_history) - 1, 0)

    @property
    def total_step_count(self) -> int:
        """The sum of `previous_step_count` and `step_count`."""
        return self.previous_step_count + self.step_count

    @property
    def enthalpy(self) -> float:
        """The enthalpy of `atoms` in eV/atom; infinite before the first evaluation."""
        return self.enthalpy_history[-1] if self.enthalpy_history else np.inf

    @property
    def has_energy(self) -> bool:
        """Whether the structure has been evaluated and has not failed."""
        return bool(self.enthalpy_history) and self.failure is None

    @property
    def is_converged(self) -> bool:
        """Whether `max_force` is below `settings.fmax`."""
        return bool(self.max_force < self.settings.fmax)

    @property
    def is_finished(self) -> bool:
        """Whether the relaxation has failed, converged or used `settings.max_steps`."""
        return self.failure is not None or self.is_converged or self.step_count >= self.settings.max_steps

    @property
    def is_near_minimum(self) -> bool:
        """Whether it has converged, or has finished after at least `MIN_STEPS_FOR_MINIMUM_CHECK` steps."""
        return self.is_converged or (self.is_finished and self.step_count >= MIN_STEPS_FOR_MINIMUM_CHECK)

    @property
    def predicted_decrease(self) -> float:
        """The remaining enthalpy decrease in eV/atom under the quadratic model; zero if unevaluated or finished."""
        if self.is_finished or self.optimizer.model is None:
            return 0.0
        return float(self.optimizer.model.predicted_decrease / len(self.atoms))

    def build_supercell(self) -> Atoms:
        """Return a copy of the current geometry in the input cell."""
        return self.supercell_map.build_supercell(self.atoms) if self.supercell_map else self.atoms.copy()

    def compute_max_force(self, forces: np.ndarray, virial: np.ndarray) -> float:
        """Return the largest force (eV/Å) as `FrechetCellFilter` defines it, without the constrained components."""
        forces, virial = self.symmetry.symmetrise_forces_and_stress(self.atoms.cell.array, forces, virial)
        cell_forces = virial / len(self.atoms) * (not self.settings.fixed_cell)
        return np.linalg.norm(np.vstack([forces[~self.fixed_mask], cell_forces]), axis=1).max()

    def estimate_strain_energy(self) -> float:
        """Return the enthalpy decrease (eV/atom) that the spring model predicts if a fixed cell is released."""
        assert self.evaluation is not None
        preconditioner = Preconditioner.from_atoms(
            self.atoms, self.symmetry, self.fixed_mask, springs=STRAIN_ENERGY_SPRINGS
        )
        _, virial = compute_enthalpy_and_virial(self.atoms, self.evaluation, self.settings.pressure_gpa)
        gradient = preconditioner.compute_gradient(np.zeros(len(preconditioner)), self.evaluation.forces, virial)
        return float(np.sum(gradient**2) / 2 / len(self.atoms))

    def reset(self, settings: RelaxationSettings, deformation: np.ndarray) -> None:
        """Restart under `settings` in the cell `cell @ deformation`, which must have the same symmetry.

        This discards everything that describes the old geometry: the evaluation, the history, the failure and the
        quadratic model. It keeps the total step count and the optimiser's trust radius and backtrack count.
        """
        self.atoms = self.atoms.copy()
        self.atoms.set_cell(self.atoms.cell.array @ deformation, scale_atoms=True)
        self.settings = settings
        self.previous_step_count = self.total_step_count
        self.failure = detect_invalid_geometry(self.atoms, settings.pressure_gpa)
        self.evaluation = None
        self.enthalpy_history = []
        self.max_force = np.inf
        self.optimizer = replace(self.optimizer, model=None, pending_step=None)

    def copy_at_pressure(self, pressure_gpa: float) -> Self:
        """Return a new relaxation of the current geometry at `pressure_gpa`.

        It reuses the evaluation and the Hessian, and has a new history and trust region.
        """
        settings = replace(self.settings, pressure_gpa=pressure_gpa)
        state = replace(self, settings=settings, enthalpy_history=[], optimizer=TrustRegionBFGS())
        if self.evaluation is not None and self.optimizer.model is not None and self.failure is None:
            enthalpy, virial = compute_enthalpy_and_virial(self.atoms, self.evaluation, pressure_gpa)
            state.enthalpy_history.append(enthalpy)
            state.max_force = self.compute_max_force(self.evaluation.forces, virial)
            state.optimizer.model = self.optimizer.model.copy_with_forces(self.evaluation.forces, virial)
        return state

    def copy_with_evaluation(self, evaluation: Evaluation | Failure) -> Self:
        """Return a copy with another potential's `evaluation` of the current geometry, or with its failure.

        The history is shifted by the energy difference. Convergence still refers to the relaxing potential.
        """
        state = replace(self, enthalpy_history=list(self.enthalpy_history), optimizer=self.optimizer.copy())
        if isinstance(evaluation, Failure):
            state.failure = evaluation
            return state
        assert self.evaluation is not None
        shift = (evaluation.energy - self.evaluation.energy) / len(self.atoms)
        state.evaluation = evaluation
        state.enthalpy_history = [enthalpy + shift for enthalpy in self.enthalpy_history]
        return state
