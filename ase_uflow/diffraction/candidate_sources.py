"""The candidate sources of `solve` besides the generator. Each implements `search.sources.CandidateSource`."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from ..crystal.constants import ENANTIOMORPH_REPRESENTATIVES, get_enantiomorph_representative
from ..crystal.strain import compute_strain
from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.symmetry.subgroups import enumerate_subgroups
from ..crystal.symmetry.symbols import get_point_group_order
from ..crystal.symmetry.tolerances import CANDIDATE_SYMPREC
from ..generation.generator import UFlowGenerator
from ..generation.label_enumeration import generate_for_spacegroups
from ..generation.request import GenerationRequest, build_requested_atoms, estimate_volume
from ..relaxation.state import RelaxationState
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from ..search.pool import CandidatePool
from .indexing import IndexedCell, index_pattern
from .position_fitting import StartingModel, fit_positions
from .reflections import Reflections
from .scoring import PatternScorer


@dataclass(frozen=True)
class PatternSourceConfig:
    """Thresholds of the sources. Scores are those of `IndexedCell`."""

    batch_size: int = 8
    relaxed_cell_count: int = 6
    relaxed_cell_evaluations: int = 6
    reference_count: int = 3  # the structures that are relaxed even if the first batch has an excellent fit
    reference_evaluations: int = 2
    volume_factor_range: tuple[float, float] = (0.7, 1.6)  # times the volume that is typical of the formula
    min_indexing_score: float = 25.0
    indexing_score_window: float = 4.0  # below the best score
    max_indexed_cells: int = 2
    max_input_cell_strain: float = 0.04  # between an indexed cell and the `cell` option
    spacegroup_prior: float = 1e-3  # of each space group on an indexed lattice
    max_subgroups: int = 30
    max_doubled_atoms: int = 12  # larger cells are not doubled
    subgroup_prior_fraction: float = 0.03  # of the parent's prior, divided by the subgroup's index
    subgroup_displacement_angstrom: float = 0.1
    min_displacement_norm: float = 1e-3  # avoids amplifying rounding errors where symmetry fixes every atom


PATTERN_SOURCES = PatternSourceConfig()


@dataclass
class RelaxedCellSource:
    """Proposes the most probable candidates again in the cells that the potential gives them, in one batch.

    This recovers a candidate whose generated cell is beyond the range of the lattice search. The same relaxations give
    the lowest enthalpy of the formula.

    Attributes:
        generate_references: Returns the given number of the formula's most probable structures, without constraints.
        is_constrained: Whether the options restrict the pool, so that it may lack the polymorph of lowest enthalpy.
    """

    scorer: PatternScorer
    context: RelaxationContext
    generate_references: Callable[[int], Iterable[Atoms]]
    is_constrained: bool
    origin: str = "relaxed_cell"
    _copies: list[Candidate] = field(default_factory=list, init=False)
    _references: list[Candidate] = field(default_factory=list, init=False)
    _is_exhausted: bool = field(default=False, init=False)

    @property
    def lowest_enthalpy(self) -> float:
        """The lowest enthalpy reached with a free cell, in eV/atom; infinite before `start_relaxations`."""
        return min((candidate.enthalpy for candidate in self._references), default=math.inf)

    def start_relaxations(self, pool: CandidatePool) -> None:
        """Take a few steps on a few structures, which estimates `lowest_enthalpy` well enough for an excellent fit."""
        config = PATTERN_SOURCES
        by_prior = sorted(self.scorer.rank_matched(pool), key=lambda candidate: -candidate.prior)
        structures = [candidate.initial_atoms for candidate in by_prior[: config.relaxed_cell_count]]
        self._copies, references = self.context.create_candidates(structures, self.origin), []
        if self.is_constrained or len(structures) < config.relaxed_cell_count:
            references = self.context.create_candidates(self.generate_references(config.reference_count), self.origin)
        self._references = references + self._copies
        self.context.relax_candidates(self._references[: config.reference_count], config.reference_evaluations)

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        if self._is_exhausted:
            return None
        self._is_exhausted = True
        config, references = PATTERN_SOURCES, self._references
        remaining_evaluations = config.relaxed_cell_evaluations - config.reference_evaluations
        self.context.relax_candidates(references[config.reference_count :], config.reference_evaluations)
        self.context.relax_candidates(references, remaining_evaluations)
        relaxed = [candidate.relaxation.build_supercell() for candidate in self._copies]
        return self.context.create_candidates(relaxed, self.origin, count=0)


@dataclass
class FittedPositionSource:
    """Proposes the best matches with their atomic positions fitted to the intensities, in one batch."""

    scorer: PatternScorer
    context: RelaxationContext
    rng: np.random.Generator
    origin: str = "fitted_positions"
    _is_exhausted: bool = field(default=False, init=False)

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        if self._is_exhausted:
            return None
        self._is_exhausted = True
        valid = [candidate for candidate in self.scorer.rank_matched(pool) if candidate.failure is None]
        models = [
            StartingModel.from_atoms(candidate.relaxation.build_supercell(), self.scorer.matches[candidate].zero_shift)
            for candidate in valid[: PATTERN_SOURCES.batch_size]
        ]
        structures = fit_positions(models, self.scorer, self.rng)
        return self.context.create_candidates(structures, self.origin)


@dataclass
class IndexedCellSource:
    """Indexes the pattern, and proposes structures in the indexed cells with their positions fitted to the intensities.

    There is one batch for each cell and point-group order, from the highest order down.
    """

    scorer: PatternScorer
    context: RelaxationContext
    rng: np.random.Generator
    request: GenerationRequest
    generator: UFlowGenerator
    origin: str = "indexed_cell"

    def __post_init__(self) -> None:
        # Maps the formula units of a primitive cell to the copies of that cell in the smallest requested structure
        self._copy_counts = {units: count for sizes in self.request.cell_sizes[::-1] for units, count in sizes.items()}
        self._batches = self._iterate_batches()

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        structures = next(self._batches, None)
        return None if structures is None else self.context.create_candidates(structures, self.origin)

    def _iterate_batches(self) -> Iterator[list[Atoms]]:
        typical_volume = estimate_volume(self.request.composition.reduced, self.generator.metadata)
        min_volume, max_volume = np.multiply(PATTERN_SOURCES.volume_factor_range, typical_volume)  # Å³ per formula unit
        for indexed in self._select_cells((min_volume * min(self._copy_counts), max_volume * max(self._copy_counts))):
            volume = np.linalg.det(indexed.cell)
            sizes = {
                units: 1
                for units in self._copy_counts
                if min_volume < volume / units < max_volume and self._matches_input_cell(indexed, units)
            }
            if not sizes:
                continue
            request = replace(self.request, cell_sizes=(sizes,))
            for spacegroups in self._group_spacegroups(indexed):
                generated = generate_for_spacegroups(self.generator, request, indexed.cell, spacegroups, self.rng)
                models = [StartingModel.from_atoms(atoms, indexed.zero_shift) for atoms in generated]
                fitted = fit_positions(models, self.scorer, self.rng)
                yield [self._build_requested_structure(atoms) for atoms in fitted[: PATTERN_SOURCES.batch_size]]

    def _select_cells(self, volume_range: tuple[float, float]) -> list[IndexedCell]:
        config, cells = PATTERN_SOURCES, index_pattern(self.scorer.pattern, volume_range, self.context.seed)
        best_score = max((cell.score for cell in cells), default=0)
        min_score = max(config.min_indexing_score, best_score - config.indexing_score_window)
        return [cell for cell in cells if cell.score >= min_score][: config.max_indexed_cells]

    def _matches_input_cell(self, indexed: IndexedCell, formula_units: int) -> bool:
        """Return whether `indexed` agrees with the `cell` option; True if there is none."""
        fit = self.request.fit_cell(indexed.cell, formula_units, indexed.spacegroups[0], self.generator.model.tables)
        if fit is None:
            return not self.request.lattices
        strain = compute_strain(np.linalg.solve(indexed.cell, fit.cell))
        return bool(np.abs(strain).max() < PATTERN_SOURCES.max_input_cell_strain)

    def _group_spacegroups(self, indexed: IndexedCell) -> list[list[int]]:
        """Return the permitted space groups of `indexed`, grouped by the order of their point group, highest first."""
        if self.request.spacegroup:
            permitted = [group for group in indexed.spacegroups if group == self.request.spacegroup]
        else:
            permitted = [group for group in indexed.spacegroups if group not in ENANTIOMORPH_REPRESENTATIVES]
        permitted.sort(key=get_point_group_order, reverse=True)
        return [list(groups) for _, groups in groupby(permitted, get_point_group_order)]

    def _build_requested_structure(self, primitive: Atoms) -> Atoms:
        """Convert `primitive` to the requested cell, and include the prior of its space group in its own."""
        formula_units, info = len(primitive) // self.request.composition.reduced.atom_count, primitive.info
        group = get_enantiomorph_representative(info[info_keys.UFLOW_SPACEGROUP])
        fit = self.request.fit_cell(primitive.cell.array, formula_units, group, self.generator.model.tables)
        info = info | {info_keys.UFLOW_PRIOR: info[info_keys.UFLOW_PRIOR] * PATTERN_SOURCES.spacegroup_prior}
        copy_count = self._copy_counts[formula_units]
        return build_requested_atoms(to_spglib_cell(primitive), self.request, copy_count, fit, info)


@dataclass
class SubgroupSource:
    """Proposes the best refined candidate in lower symmetries, in one batch.

    The strains, displacements and exchanges of elements that each subgroup allows are fitted to the pattern.
    """

    scorer: PatternScorer
    context: RelaxationContext
    origin: str = "subgroup"
    _is_exhausted: bool = field(default=False, init=False)

    def propose_candidates(self, pool: CandidatePool) -> list[Candidate] | None:
        if self._is_exhausted or not (refined := self.scorer.rank_refined(pool)):
            return None
        self._is_exhausted = True
        config, parent, rng = PATTERN_SOURCES, refined[0], np.random.default_rng(self.context.seed)
        state, keep_cell = parent.relaxation, self.context.keep_cell
        include_doubled_cells = not keep_cell and len(state.atoms) <= config.max_doubled_atoms
        subgroups = enumerate_subgroups(state.atoms, include_doubled_cells, rng)[: config.max_subgroups]
        models = [self._build_model(parent, atoms, symmetry, rng) for atoms, symmetry in subgroups]
        fitted = fit_positions(models, self.scorer, rng)
        structures = list(islice((atoms for atoms in fitted if _is_distorted(atoms, state)), config.batch_size))
        if keep_cell and (mapping := state.supercell_map):
            structures = [
                replace(mapping, supercell=atoms[mapping.primitive_indices]).build_supercell(atoms)
                for atoms in structures
            ]
        return self.context.create_candidates(structures, self.origin)

    def _build_model(
        self, parent: Candidate, undistorted: Atoms, symmetry: SymmetryOperations, rng: np.random.Generator
    ) -> StartingModel:
        """Strain `undistorted` to its matched cell and displace its atoms at random, both within `symmetry`."""
        config, search = PATTERN_SOURCES, self.scorer.lattice_search
        atoms, cell = undistorted.copy(), undistorted.cell.array
        subgroup_index = parent.operation_count * len(atoms) / parent.atom_count / len(symmetry)
        atoms.info[info_keys.UFLOW_PRIOR] = config.subgroup_prior_fraction * parent.prior / subgroup_index
        reflections = Reflections.from_atoms(
            atoms, symmetry, self.scorer.pattern.radiation, search.max_q, self.scorer.occupancies
        )
        match = search.match_reflections(reflections)
        # At the parent's positions, the gradient of the intensities along a symmetry-breaking coordinate is zero.
        displacements, _ = symmetry.symmetrise_forces_and_stress(cell, rng.normal(size=(len(atoms), 3)), np.eye(3))
        norm = max(np.abs(displacements).max(), config.min_displacement_norm)
        atoms.positions += config.subgroup_displacement_angstrom * displacements / norm
        atoms.set_cell(cell @ reflections.compute_deformation(match.strains), scale_atoms=True)
        return StartingModel(atoms, symmetry, match.zero_shift)


def _is_distorted(atoms: Atoms, parent: RelaxationState) -> bool:
    """Return whether `atoms` has a lower symmetry than `parent`, or different elements on its sites."""
    copy_count = len(atoms) // len(parent.atoms)
    operation_count = len(SymmetryOperations.from_cell(to_spglib_cell(atoms), CANDIDATE_SYMPREC))
    has_exchanged_elements = bool((atoms.numbers != parent.atoms.numbers.repeat(copy_count)).any())
    return operation_count < copy_count * len(parent.symmetry) or has_exchanged_elements
