"""Relaxes the structures of a disordered formula's parents, and ranks the average crystals that they give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from ase.atoms import Atoms

from ..crystal.average import AverageCrystal
from ..crystal.composition import Composition, NominalComposition
from ..crystal.symmetry.detection import to_spglib_cell
from ..crystal.symmetry.operations import SymmetryOperations
from ..crystal.symmetry.tolerances import EXACT_SYMPREC
from ..disorder.averaging import AverageFingerprint, build_average_crystal
from ..disorder.completion import iter_completed_crystals
from ..disorder.interstitials import add_parent_interstitials
from ..disorder.parent_scoring import ScoredParent, compute_score
from ..disorder.request import DisorderRequest
from ..disorder.sampling import ParentSamples, sample_parents
from ..disorder.structure_scoring import compute_structure_features
from ..errors import Failure
from ..generation.element_distances import compute_element_distances
from ..generation.generator import UFlowGenerator
from ..generation.parents import rank_parents
from ..potentials.base import Configuration, Potential
from ..search.candidate import Candidate
from ..search.context import RelaxationContext
from .end_members import EndMemberModel
from .options import Options
from .pipeline import generate_structures
from .results import validate_survivors


@dataclass(frozen=True)
class ParentSearchConfig:
    """The limits of the relaxations.

    Attributes:
        round_step_counts: The evaluations in each round, before which the improbable structures are dropped.
        min_relative_probability: To the best structure and per unit of `step_cost`, for taking part in a round.
        min_relaxed_count: This many of the best structures take part in any case.
        min_fmax_ev_per_angstrom: A parent is only a model of the crystal, so its forces need not be lower.
    """

    round_step_counts: tuple[int, ...] = (3, 6, 30)
    min_relative_probability: float = 0.002
    min_relaxed_count: int = 8
    min_fmax_ev_per_angstrom: float = 0.03


PARENT_SEARCH = ParentSearchConfig()


@dataclass(eq=False)
class AverageModel:
    """The `average` crystal that the relaxed `candidate` gives as a structure of `parent`.

    `score` is the logit of `features`. After merging, it and `count` include the duplicates.
    """

    parent: ScoredParent
    candidate: Candidate
    average: AverageCrystal
    features: Mapping[str, float]
    score: float
    count: int = 1


def compute_energies(potential: Potential, structures: Sequence[Atoms]) -> np.ndarray:
    """Return the energy in eV of each of `structures`, evaluated under its symmetry, or NaN for a failure."""
    configurations = [
        Configuration(atoms, SymmetryOperations.from_cell(to_spglib_cell(atoms), EXACT_SYMPREC)) for atoms in structures
    ]
    evaluations = potential.try_evaluate(configurations)
    return np.array([math.nan if isinstance(evaluation, Failure) else evaluation.energy for evaluation in evaluations])


def generate_parent_samples(
    request: DisorderRequest, options: Options, generator: UFlowGenerator
) -> list[ParentSamples]:
    """Return `options.n` structures in total for the most probable parents of `request`."""

    def generate(composition: Composition, count: int, z: list[int] | None) -> list[Atoms]:
        return generate_structures(composition, replace(options, n=count, z=z), generator)

    return sample_parents(rank_parents(request.nominal, generator.model), generate, options.n, request.z_values)


def _compute_excess_enthalpies(candidates: Sequence[Candidate]) -> dict[Candidate, float]:
    """Return the enthalpy above the lowest, in eV/atom, of each of one formula's `candidates` that has not failed."""
    lowest = min(candidate.enthalpy for candidate in candidates)
    return {
        candidate: candidate.enthalpy - lowest if candidate.is_evaluated else 0.0
        for candidate in candidates
        if candidate.failure is None
    }


def relax_parent_structures(
    samples: Sequence[ParentSamples], context: RelaxationContext, coefficients: Mapping[str, float], min_count: int
) -> list[list[Candidate]]:
    """Return the candidates of each of `samples`, of which the best `min_count` and all probable ones are relaxed."""
    config, settings = PARENT_SEARCH, context.settings
    parent_context = replace(
        context, settings=replace(settings, fmax=max(settings.fmax, config.min_fmax_ev_per_angstrom))
    )
    groups = [parent_context.create_candidates(sample.structures, "generator") for sample in samples]
    for step_count in config.round_step_counts:
        scores = {
            candidate: compute_score(
                compute_structure_features(sample.parents[0], candidate.initial_atoms, excess),
                coefficients,
            )
            for sample, candidates in zip(samples, groups, strict=True)
            for candidate, excess in _compute_excess_enthalpies(candidates).items()
        }
        best_score = max(scores.values(), default=0)
        margins = {
            candidate: score - best_score - math.log(config.min_relative_probability * candidate.step_cost)
            for candidate, score in scores.items()
        }
        ranked = sorted(margins, key=lambda candidate: -margins[candidate])
        active = [candidate for index, candidate in enumerate(ranked) if index < min_count or margins[candidate] > 0]
        context.relax_candidates([candidate for candidate in active if not candidate.is_finished], step_count)
    validate_survivors([candidate for candidates in groups for candidate in candidates])
    return groups


def _is_relaxed(candidate: Candidate) -> bool:
    """Return whether `candidate` has an energy, and has converged or took part in the last round."""
    min_step_count = sum(PARENT_SEARCH.round_step_counts[:-1])
    return candidate.is_evaluated and (candidate.is_finished or candidate.relaxation.step_count >= min_step_count)


def build_average_models(
    sample: ParentSamples,
    candidates: Sequence[Candidate],
    nominal: NominalComposition,
    generator: UFlowGenerator,
    context: RelaxationContext,
    coefficients: Mapping[str, float],
) -> list[AverageModel]:
    """Return a model for each parent of `sample` with each of its `candidates` that is relaxed."""
    distances = None if context.keep_symmetry else compute_element_distances(generator.model)
    if not (relaxed := list(filter(_is_relaxed, candidates))):
        return []
    states = [candidate.relaxation for candidate in relaxed]
    end_members, models = EndMemberModel(states, context.relaxer, generator.metadata.log_volume), []
    compute_site_energies = partial(compute_energies, context.relaxer)
    for scored in sample.parents:
        for candidate, excess in zip(relaxed, end_members.compute_excess_enthalpies(scored.parent), strict=True):
            average = build_average_crystal(scored.parent, candidate.relaxation.atoms, nominal, distances)
            try:
                averages = [add_parent_interstitials(average, scored.parent, compute_site_energies)]
            except ValueError:
                continue
            if scored.parent.is_ordered and not context.keep_symmetry:
                averages += iter_completed_crystals(average)
            for index, crystal in enumerate(averages):
                features = compute_structure_features(
                    scored, candidate.initial_atoms, excess, candidate.enthalpy_decrease, crystal
                )
                features["is_completed"] = index > 0
                models.append(AverageModel(scored, candidate, crystal, features, compute_score(features, coefficients)))
    return models


def merge_average_models(models: Sequence[AverageModel]) -> list[AverageModel]:
    """Return the best of each set of duplicate `models` with the set's total probability, best first."""
    distinct: dict[AverageFingerprint, AverageModel] = {}
    for model in sorted(models, key=lambda model: -model.score):
        fingerprint = AverageFingerprint(model.average)
        if first := next((distinct[other] for other in distinct if fingerprint.is_duplicate_of(other)), None):
            first.score, first.count = float(np.logaddexp(first.score, model.score)), first.count + 1
        else:
            distinct[fingerprint] = replace(model)
    return sorted(distinct.values(), key=lambda model: -model.score)
