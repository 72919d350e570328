"""The sources that derive trials from a relaxed structure, in its symmetry or in a subgroup of it."""

from dataclasses import dataclass, replace

import numpy as np
from ase.atoms import Atoms

from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.symmetry.subgroups import enumerate_subgroups
from ..crystal.symmetry.tolerances import CANDIDATE_SYMPREC
from ..generation.request import build_requested_atoms
from ..potentials.base import Configuration
from ..relaxation.constraints import impose_symmetry
from .candidate import Candidate
from .moves import Move, copy_configuration, exchange_elements, excite_soft_modes, relocate_orbits, shear_cell
from .pool import CandidatePool
from .stacking import restack_layers
from .trials import TrialContext, TrialSource, compute_cost


@dataclass(frozen=True)
class MutationConfig:
    """The parameters of `MutationSource`.

    Attributes:
        trial_count: The trials that are built for one batch.
        soft_mode_count: The subgroups that one batch descends into.
        max_doubled_atoms: The largest primitive cell that is doubled.
        subgroup_cost_exponent: A subgroup is sampled with its cost to this power as weight.
        doubled_stacking_fraction: The fraction of the stackings that double the cell, if that is allowed.
    """

    trial_count: int = 40
    soft_mode_count: int = 3
    max_doubled_atoms: int = 16
    subgroup_cost_exponent: float = -2.0
    doubled_stacking_fraction: float = 0.75


MUTATIONS = MutationConfig()


class MutationSource(TrialSource):
    """Proposes mutations of `parent`. They are not independent starts, so their `count` is 0."""

    batch_cost = 32
    first_step_angstrom = 0.35
    refinement_count = 1
    move: Move

    def __init__(self, context: TrialContext, parent: Candidate) -> None:
        super().__init__(context)
        self.parent = parent.relaxation

    @property
    def can_double(self) -> bool:
        """Whether the parent is small enough to be doubled, and the request allows that size."""
        context, atom_count = self.context, len(self.parent.atoms)
        is_allowed = 2 * atom_count // context.request.composition.reduced.atom_count in context.cell_sizes
        return is_allowed and atom_count <= MUTATIONS.max_doubled_atoms and not context.fixed_cell

    def list_subgroups(self) -> list[Configuration]:
        """Return the parent under its own symmetry and then under each subgroup that the request allows."""
        context, atoms = self.context, self.parent.atoms
        parent = Configuration(atoms, self.parent.symmetry)
        if context.relaxation.keep_symmetry:
            return [parent]
        pairs = enumerate_subgroups(atoms, self.can_double, context.rng)
        return [parent] + [
            Configuration(*pair) for pair in pairs if len(pair[1]) / len(pair[0]) < self.parent.operations_per_atom
        ]

    def build_mutations(self, subgroups: list[Configuration], count: int, *, repeats: bool) -> list[Configuration]:
        """Return `count` mutations, each under a random one of `subgroups`, which recur only if `repeats` is set."""
        rng, weights = (
            self.context.rng,
            np.array(list(map(compute_cost, subgroups))) ** MUTATIONS.subgroup_cost_exponent,
        )
        indices = rng.choice(len(subgroups), count, replace=repeats, p=weights / weights.sum())
        mutations = [copy_configuration(subgroups[index]) for index in indices]
        for mutation in mutations:
            self.move(mutation, rng, self.context.fixed_cell)
        return mutations

    def build_requested_cell(self, atoms: Atoms) -> Atoms | None:
        """Return the mutation `atoms` in a cell that the request allows, or None if there is none."""
        context, supercell_map = self.context, self.parent.supercell_map
        if context.fixed_cell and supercell_map is not None:
            return replace(supercell_map, supercell=atoms[supercell_map.primitive_indices]).build_supercell(atoms)
        if context.fixed_cell:
            return atoms
        copy_count = context.cell_sizes.get(len(atoms) // context.request.composition.reduced.atom_count)
        request = replace(context.request, spacegroup=None)  # the parent is already the requested enantiomorph
        return build_requested_atoms(to_spglib_cell(atoms), request, copy_count, None, {}) if copy_count else None

    def create_candidates(self, trials: list[Configuration]) -> list[Candidate]:
        """Return a pending candidate for each of `trials`."""
        structures = filter(None, (self.build_requested_cell(trial.atoms) for trial in trials))
        return self.context.relaxation.create_candidates(structures, self.origin, count=0)

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        mutations = self.build_mutations(self.list_subgroups(), MUTATIONS.trial_count, repeats=True)
        return self.create_candidates([trial.configuration for trial in self.select_trials(mutations, pool)])


class RelocationSource(MutationSource):
    """Moves a few orbits of the parent to other sites."""

    origin = "relocation"
    move = staticmethod(relocate_orbits)


class ShearSource(MutationSource):
    """Changes the shape of the parent's cell."""

    origin = "shear"
    move = staticmethod(shear_cell)


class ExchangeSource(MutationSource):
    """Exchanges elements between orbits of the parent. A subgroup splits the orbits, and so gives new orderings."""

    origin = "exchange"
    move = staticmethod(exchange_elements)


class SoftModeSource(MutationSource):
    """Descends into subgroups along their soft modes. The surrogate cannot resolve such gains, so it is not used."""

    origin = "soft mode"
    move = staticmethod(excite_soft_modes)

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        _, *subgroups = self.list_subgroups()
        count = min(MUTATIONS.soft_mode_count, len(subgroups))
        return self.create_candidates(self.build_mutations(subgroups, count, repeats=False) if count else [])


class StackingSource(MutationSource):
    """Stacks the parent's layers in other ways, which changes its cell and its symmetry."""

    origin = "stacking"
    first_step_angstrom = 0.2
    refinement_count = 0

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        rng, stackings = self.context.rng, []
        for _ in range(MUTATIONS.trial_count):
            is_doubled = self.can_double and rng.random() < MUTATIONS.doubled_stacking_fraction
            atoms = restack_layers(self.parent.atoms, rng, doubled=is_doubled)
            stackings.append(Configuration(*impose_symmetry(atoms, CANDIDATE_SYMPREC)[:2]))
        return self.create_candidates([trial.configuration for trial in self.select_trials(stackings, pool)])
