"""The interface through which the package evaluates batches of structures, and the base of the built-in potentials."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from ase.atoms import Atoms
from ase.calculators.calculator import Calculator, all_changes
from ase.stress import full_3x3_to_voigt_6_stress

from ..crystal.supercell import SupercellMap
from ..crystal.symmetry.operations import SymmetryOperations
from ..errors import Failure, FailureKind, StructureError
from .registry import POTENTIALS, validate_elements

if TYPE_CHECKING:
    import torch


class Configuration(NamedTuple):
    """The input of a potential. `atoms` must be exactly invariant under `symmetry`."""

    atoms: Atoms
    symmetry: SymmetryOperations
    supercell_map: SupercellMap | None = None  # from `atoms` to the user's cell, if that is a supercell

    @classmethod
    def from_atoms(cls, atoms: Atoms) -> Self:
        """Return the configuration of `atoms` with the identity as its only symmetry operation."""
        return cls(atoms, SymmetryOperations.from_identity(len(atoms)))


class Evaluation(NamedTuple):
    """The output of a potential for one `Configuration.atoms`."""

    energy: float  # eV
    forces: np.ndarray  # (atoms, 3) eV/Å
    stress: np.ndarray  # (3, 3) eV/Å³
    magmoms: np.ndarray | None = None  # (atoms,) Bohr magnetons

    @property
    def is_finite(self) -> bool:
        """Whether the energy, forces and stress are all finite."""
        return all(np.isfinite(values).all() for values in (self.energy, self.forces, self.stress))

    def _select_atoms(self, indices: np.ndarray, energy_factor: float) -> Evaluation:
        magmoms = None if self.magmoms is None else self.magmoms[indices]
        return Evaluation(self.energy * energy_factor, self.forces[indices], self.stress, magmoms)

    def to_supercell(self, supercell_map: SupercellMap) -> Evaluation:
        """Convert an evaluation of the primitive cell of `supercell_map` to one of its supercell."""
        return self._select_atoms(supercell_map.primitive_indices, supercell_map.copy_count)

    def to_primitive(self, supercell_map: SupercellMap) -> Evaluation:
        """Convert an evaluation of the supercell of `supercell_map` to one of its primitive cell."""
        _, first_copies = np.unique(supercell_map.primitive_indices, return_index=True)
        return self._select_atoms(first_copies, 1 / supercell_map.copy_count)


class Potential(ABC):
    """Evaluates batches of structures. It is either a `BatchCalculator` or an `AseAdapter`.

    Attributes:
        is_builtin: Whether it is in the registry, so that the package controls its thread count.
        supports_workers: Whether copies of it may run in worker processes.
        batch_size: The number of symmetry-distinct atoms in a batch. Zero selects one structure per batch.
    """

    is_builtin: bool
    supports_workers: bool
    batch_size: int

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that results record."""

    @abstractmethod
    def evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation]:
        """Return an evaluation for each item of the non-empty `batch`. Raise `StructureError` for a bad geometry."""

    @abstractmethod
    def is_equivalent(self, other: Potential) -> bool:
        """Return whether `other` is known to compute the same energies."""

    @abstractmethod
    def reset(self) -> None:
        """Discard any state that a failed evaluation may have left."""

    def detect_spurious_minimum(self, minimum: Configuration) -> Failure | None:
        """Return a failure if the relaxed structure `minimum` is an artefact of the potential."""
        return None

    def try_evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation | Failure]:
        """Return an evaluation or a failure for each item of `batch`. One item's failure does not affect the others."""
        try:
            evaluations = self.evaluate(batch) if batch else []
        except Exception as error:  # a calculator can raise any type
            if len(batch) > 1:
                return [self.try_evaluate([configuration])[0] for configuration in batch]
            self.reset()
            if isinstance(error, StructureError):
                return [error.failure]
            return [Failure(FailureKind.CALCULATOR_ERROR, f"{type(error).__name__}: {error}")]
        not_finite = Failure(FailureKind.NOT_FINITE, "the energy or forces are not finite")
        return [evaluation if evaluation.is_finite else not_finite for evaluation in evaluations]

    def evaluate_structures(self, structures: Iterable[Atoms]) -> list[Evaluation | Failure]:
        """Apply `try_evaluate` to `structures` without using their symmetry."""
        return self.try_evaluate([Configuration.from_atoms(atoms) for atoms in structures])


class BatchCalculator(Calculator, Potential):
    """A built-in potential: an ASE calculator that also evaluates batches. Subclasses implement `evaluate`.

    It is pickled as its constructor's arguments, so a worker process loads the weights once and caches them.
    """

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012
    is_builtin = True

    def __init__(self, registry_name: str, device: torch.device, **options: Any) -> None:
        """`registry_name` is a key of `POTENTIALS`. `options` are the subclass's other keyword arguments."""
        super().__init__()
        self.registry_name = registry_name
        self.device = device
        self.options = options
        entry, is_cpu = POTENTIALS[registry_name], device.type == "cpu"
        self.supports_workers = is_cpu
        self.batch_size = entry.cpu_batch_size if is_cpu else entry.gpu_batch_size

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self.options), (self.registry_name, self.device)

    def _get_name(self) -> str:
        return self.registry_name

    def is_equivalent(self, other: Potential) -> bool:
        return (
            isinstance(other, BatchCalculator)
            and self.registry_name == other.registry_name
            and self.options == other.options
        )

    def calculate(self, atoms: Atoms | None = None, properties: Any = None, system_changes: Any = all_changes) -> None:
        """Compute all `implemented_properties` of `atoms`, without using their symmetry."""
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        validate_elements(self, self.atoms.numbers)
        if not self.atoms.pbc.all() or self.atoms.cell.rank < 3:
            raise ValueError(
                f"atoms must be periodic in all three directions for {self.registry_name}; "
                f"got pbc={self.atoms.pbc.tolist()} and a cell of rank {self.atoms.cell.rank}"
            )
        ((energy, forces, stress, magmoms),) = self.evaluate([Configuration.from_atoms(self.atoms)])
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}
        self.results["stress"] = full_3x3_to_voigt_6_stress(stress)
        if magmoms is not None:
            self.results["magmoms"] = magmoms
