"""The trial phases of a set of elements: known structure types of its plausible formulas, generated on demand."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.data import chemical_symbols
from scipy.special import log_expit

from .. import info_keys
from ..crystal.composition import Composition
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.symmetry.tolerances import TIGHT_SYMPREC
from ..generation.compositions import RankedComposition, rank_compositions, score_compositions
from ..generation.generator import UFlowGenerator
from ..generation.sampling_order import SampleSpec
from ..relaxation.constraints import impose_symmetry
from .composition_check import generate_structures
from .peaks import ProcessedPattern
from .trial_phase import TrialPhase


@dataclass(frozen=True)
class PhaseLibraryConfig:
    """The priors of the trial phases, and the effort of generating them."""

    flow_steps: int = 2  # a type's code determines its geometry, so further steps change little
    # A formula that is unlikely to have been observed may still be a new member of a known type.
    new_compound_log_prior: float = -4.0
    type_logit_weight: float = 0.7
    max_type_evidence: float = 3.0
    saturated_log_odds_weight: float = 0.5  # orders the formulas that have all certainly been observed
    formula_quota: int = 500  # formulas of each element count that the type scorer rates
    min_type_probability: float = 1e-4
    max_atoms: int = 120  # in the primitive cell of a type that is tried unprompted
    polymorph_count: int = 8  # from the full generator, for a formula that is expected or found
    max_substitutions: int = 10  # of one type at a time
    max_enumerated_exchanges: int = 60  # of the elements of one phase
    max_exchanges: int = 16
    exchange_probability: float = 0.03  # of the structure after an exchange, given its formula
    # Compounds of these elements alone are mostly gases or liquids, and the elements other than carbon all are.
    volatile_elements: frozenset[str] = frozenset(["H", "C", "N", "O", "F", "Cl", "He", "Ne", "Ar", "Kr", "Xe"])
    volatile_compound_log_prior: float = -2.5
    volatile_element_log_prior: float = -8.0
    untyped_formula_count: int = 30  # per batch, if the checkpoint has no structure types
    expected_log_prior: float = 4.0  # of a formula or a structure that the user expects


PHASE_LIBRARY = PhaseLibraryConfig()


class _TypeEntry(NamedTuple):
    """One known type of one formula, before its structure is generated."""

    log_prior: float
    formula: RankedComposition
    match_index: int
    type_index: int


def _compute_formula_log_prior(formula: RankedComposition) -> float:
    config, type_logit = PHASE_LIBRARY, formula.matches.total_logit if formula.matches else -math.inf
    as_new_compound = config.new_compound_log_prior + min(
        config.type_logit_weight * type_logit, config.max_type_evidence
    )
    log_prior = min(float(np.logaddexp(log_expit(formula.log_prior), as_new_compound)), 0)
    symbols = {chemical_symbols[number] for number in formula.composition.counts}
    if symbols <= config.volatile_elements and symbols != {"C"}:
        return log_prior + (
            config.volatile_compound_log_prior if len(symbols) > 1 else config.volatile_element_log_prior
        )
    return log_prior


def _enumerate_exchanges(phase: TrialPhase, numbers: Collection[int]) -> Iterator[np.ndarray]:
    """Yield the atomic numbers of `phase` with two elements swapped, and with one element or one orbit replaced."""
    current, orbits = phase.atoms.numbers, phase.symmetry.orbits
    for first, second in combinations(np.unique(current), 2):
        yield np.select([current == first, current == second], [second, first], current)
    masks = [current == number for number in np.unique(current)]
    masks += [orbits.orbit_indices == index for index in range(len(orbits.sizes))]
    for mask, number in product(masks, numbers):
        if number != current[mask][0]:
            yield np.where(mask, number, current)


def _compute_log_prior(formula_log_prior: float, polymorph_probability: float) -> float:
    return formula_log_prior + math.log(max(polymorph_probability, PHASE_LIBRARY.min_type_probability))


class PhaseLibrary:
    """Generates trial phases of the atomic `numbers` for `pattern`, most probable first.

    Attributes:
        phases: The phases that have been generated or added so far.
    """

    def __init__(
        self, numbers: Collection[int], pattern: ProcessedPattern, generator: UFlowGenerator, seed: int
    ) -> None:
        self.pattern, self.generator, self.seed, self._numbers = pattern, generator, seed, sorted(numbers)
        self.phases: list[TrialPhase] = []
        self._formulas = rank_compositions(numbers, generator, quota=PHASE_LIBRARY.formula_quota)
        self._formula_log_priors = {entry.composition: _compute_formula_log_prior(entry) for entry in self._formulas}
        self._pending = sorted(self._enumerate_types(), key=lambda entry: -entry.log_prior)
        self._has_types, self._expanded = bool(self._pending), set[Composition]()

    def _enumerate_types(self) -> Iterable[_TypeEntry]:
        scorer = self.generator.model.scorer
        for formula in self._formulas:
            if scorer is not None and (matches := formula.matches) is not None:
                formula_log_prior = self._formula_log_priors[formula.composition]
                is_small = scorer.type_index.atom_counts[matches.types] <= PHASE_LIBRARY.max_atoms
                probabilities, types = matches.probabilities.tolist(), matches.types.tolist()
                for index in np.flatnonzero(is_small).tolist():
                    log_prior = _compute_log_prior(formula_log_prior, probabilities[index])
                    yield _TypeEntry(log_prior, formula, index, types[index])

    def _generate_entries(self, entries: Sequence[_TypeEntry]) -> list[TrialPhase]:
        """Generate the structures of `entries`, and move them from the pending entries to `phases`."""
        generator, scorer, tables = self.generator, self.generator.model.scorer, self.generator.model.tables
        if not entries or scorer is None:
            return []
        generated_ids = set(map(id, entries))
        self._pending = [entry for entry in self._pending if id(entry) not in generated_ids]
        labels = [
            entry.formula.matches.build_labels(scorer, entry.match_index + 1)[-1]
            for entry in entries
            if entry.formula.matches
        ]
        specs = [SampleSpec(label, copy_count=1, temperature=0, prior=label.probability) for label in labels]
        sampler = replace(generator.flow_sampler, steps=min(PHASE_LIBRARY.flow_steps, generator.steps))
        crystals = sampler.sample_crystals(specs, [np.random.default_rng(self.seed)] * len(specs))
        phases = []
        for entry, label, (cell, fractional, numbers) in zip(entries, labels, crystals, strict=True):
            info = {**generator.provenance, info_keys.UFLOW_PRIOR: label.probability}
            atoms = Atoms(numbers, positions=fractional % 1 @ cell, cell=cell, pbc=True, info=info)
            # The generator's tables give the rotations far faster than spglib does.
            rotations = tables.rotations[label.group, : tables.multiplicity[tables.first_site[label.group]]]
            symmetry = SymmetryOperations.from_rotations(rotations)
            phases.append(TrialPhase(atoms, symmetry, entry.log_prior, self.pattern, entry.type_index))
        self.phases += phases
        return phases

    def sort_by_commonness(self, phases: Iterable[TrialPhase]) -> list[TrialPhase]:
        """Return `phases` by descending prior, with a preference for the formulas that are most surely observed."""
        log_odds = {entry.composition: entry.log_prior for entry in self._formulas if entry.log_prior > 0}
        weight = PHASE_LIBRARY.saturated_log_odds_weight
        return sorted(phases, key=lambda phase: -phase.log_prior - weight * log_odds.get(phase.composition, 0))

    def add_batch(self, count: int) -> list[TrialPhase]:
        """Add the `count` most probable phases that have not been generated, and return them."""
        if self._has_types:
            return self._generate_entries(self._pending[:count])
        remaining = [entry.composition for entry in self._formulas if entry.composition not in self._expanded]
        return self.add_polymorphs(remaining[: PHASE_LIBRARY.untyped_formula_count])

    def add_substitutions(self, phases: Iterable[TrialPhase]) -> list[TrialPhase]:
        """Add the structure types of `phases` with other formulas or other roles of the elements, and return them."""
        entries = []
        for type_index in dict.fromkeys(phase.type_index for phase in phases):
            same_type = [entry for entry in self._pending if entry.type_index == type_index]
            entries += same_type[: PHASE_LIBRARY.max_substitutions]
        return self._generate_entries(entries)

    def _score_formulas(self, compositions: Iterable[Composition]) -> None:
        if unranked := [composition for composition in compositions if composition not in self._formula_log_priors]:
            for entry in score_compositions(unranked, self.generator):
                self._formula_log_priors[entry.composition] = _compute_formula_log_prior(entry)

    def derive_exchanges(self, phase: TrialPhase) -> list[TrialPhase]:
        """Return the likeliest phases with the geometry of the relaxed `phase` and other elements on its sites."""
        config, variants = PHASE_LIBRARY, {}
        for numbers in islice(_enumerate_exchanges(phase, self._numbers), config.max_enumerated_exchanges):
            atoms = Atoms(numbers, positions=phase.atoms.positions, cell=phase.atoms.cell, pbc=True)
            variants[numbers.tobytes()] = TrialPhase(atoms, phase.symmetry, 0, self.pattern)
        self._score_formulas({variant.composition: None for variant in variants.values()})
        for variant in variants.values():
            formula_log_prior = self._formula_log_priors[variant.composition]
            variant.log_prior = _compute_log_prior(formula_log_prior, config.exchange_probability)
        return sorted(variants.values(), key=lambda variant: -variant.log_prior)[: config.max_exchanges]

    def add_polymorphs(self, compositions: Iterable[Composition]) -> list[TrialPhase]:
        """Add the full generator's structures of those reduced `compositions` that are new, and return them."""
        new = [composition for composition in dict.fromkeys(compositions) if composition not in self._expanded]
        self._expanded.update(new)
        self._score_formulas(new)
        batches, phases = generate_structures(self.generator, new, PHASE_LIBRARY.polymorph_count, self.seed), []
        for composition, batch in zip(new, batches, strict=False):
            for atoms in batch:
                log_prior = _compute_log_prior(self._formula_log_priors[composition], atoms.info[info_keys.UFLOW_PRIOR])
                phases.append(TrialPhase.from_atoms(atoms, log_prior, self.pattern))
        self.phases += phases
        return phases

    def add_expected(
        self,
        compositions: Sequence[Composition],
        structures: Iterable[Atoms],
        log_prior: float = PHASE_LIBRARY.expected_log_prior,
    ) -> None:
        """Add the polymorphs of the reduced `compositions`, and `structures` as primitive cells, at `log_prior`."""
        self._formula_log_priors |= dict.fromkeys(compositions, log_prior)
        self.add_polymorphs(compositions)
        for atoms in structures:
            # A file's rounded coordinates would hide the symmetry at a tighter tolerance.
            bare = Atoms(atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=True, info=atoms.info)
            primitive, symmetry, _ = impose_symmetry(bare, TIGHT_SYMPREC)
            self.phases.append(TrialPhase(primitive, symmetry, log_prior, self.pattern, is_fixed=True))
