"""The mixture of the proposer's labels and the type scorer's structure types."""

import numpy as np
import torch

from ...crystal.constants import GROUP_COUNT
from .beam_search import MIN_PROBABILITY, Label, search_labels, unbatch_labels
from .network import Proposer
from .reassignment import propose_reassigned_types
from .type_scorer import Stoichiometry, TypeScorer, enumerate_assignments

PROPOSER_WEIGHT = 0.4  # in the mixture, chosen by the likelihood of validation crystals; the scorer has the remainder


def _score_allowed_types(
    scorer: TypeScorer, numbers: np.ndarray, stoichiometry: Stoichiometry, group_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the types with positive `group_weights`, and their likelihood ratios (types, assignments).

    The ratios are relative to the hypothesis that the structure type is unknown.
    """
    type_index = scorer.type_index
    types = type_index.find_types(stoichiometry)
    allowed = (
        group_weights[type_index.atom_counts[types] // sum(stoichiometry), type_index.vocabulary.groups[types]] > 0
    )
    if not allowed.any():
        return types[allowed], np.empty((0, len(enumerate_assignments(stoichiometry).element_indices)))
    points = scorer.embed(numbers[None], stoichiometry)
    logits = scorer(points, types, scorer.get_type_statistics(types, stoichiometry), stoichiometry)[0]
    return types[allowed], np.exp(logits.cpu().numpy().astype(float)[allowed])


@torch.inference_mode()
def merge_structure_types(
    scorer: TypeScorer,
    counts: np.ndarray,
    labels: list[Label],
    group_weights: np.ndarray,
    allowed_probability: float,
    max_count: int,
    *,
    reassignment: bool = False,
) -> list[Label]:
    """Return the `max_count` best of one formula's known structure types and untyped `labels`, best first.

    Args:
        scorer: The type scorer.
        counts: Atoms of each element (119,).
        labels: The formula's labels from `search_labels`.
        group_weights: The formula's weights (max_atoms + 1, 231), as for `search_labels`.
        allowed_probability: The proposer's total probability of the allowed formula units, on which the
            probabilities of `labels` are conditional.
        max_count: The maximum number of labels to return.
        reassignment: Whether reassigned types receive part of the probability that the type is unknown.
    """
    tables, type_index = scorer.tables, scorer.type_index
    numbers = np.flatnonzero(counts)
    numbers = numbers[np.lexsort((tables.element_rank[numbers], counts[numbers]))]
    stoichiometry = tuple((counts[numbers] // np.gcd.reduce(counts)).tolist())
    types, ratios = _score_allowed_types(scorer, numbers, stoichiometry, group_weights)
    assignments = numbers[enumerate_assignments(stoichiometry).element_indices]
    type_hashes, ratios = type_index.hash_assignments(types, assignments).ravel(), ratios.ravel() + MIN_PROBABILITY
    normaliser = ratios.sum() + allowed_probability
    probabilities = (1 - PROPOSER_WEIGHT) * ratios / normaliser

    # A label's proposer probability is divided among its types. The probability of an unknown type goes to the
    # labels that match no type.
    label_hashes = np.array([type_index.hash_label(label.numbers, label.sites) for label in labels], dtype=np.int64)
    label_matches, type_matches = np.nonzero(label_hashes[:, None] == type_hashes)
    label_ratios = np.bincount(label_matches, ratios[type_matches], len(labels))
    label_probabilities = np.array([label.probability for label in labels])
    probabilities[type_matches] += (
        PROPOSER_WEIGHT * label_probabilities[label_matches] * ratios[type_matches] / label_ratios[label_matches]
    )
    unknown_probability = allowed_probability / normaliser
    merged = []
    if reassignment:
        merged = propose_reassigned_types(scorer, numbers, stoichiometry, group_weights, unknown_probability)
        unknown_probability -= sum(label.probability for label in merged)
    untyped_weight = PROPOSER_WEIGHT + (1 - PROPOSER_WEIGHT) * unknown_probability
    merged += [
        label._replace(probability=untyped_weight * label.probability)
        for label, ratio in zip(labels, label_ratios, strict=True)
        if not ratio
    ]

    formula_units = type_index.atom_counts[types] // sum(stoichiometry)
    type_weights = group_weights[formula_units, type_index.vocabulary.groups[types]]
    best = np.argsort(-probabilities * np.repeat(type_weights, len(assignments)), kind="stable")[:max_count]
    best_types, best_assignments = np.divmod(best, len(assignments))
    roles = type_index.vocabulary.orbits.take(types[best_types])
    batch, _ = roles.replace_elements(assignments[best_assignments[roles.batch_index], roles.numbers], tables)
    merged += unbatch_labels(batch, probabilities[best], formula_units[best_types])
    merged.sort(key=lambda label: -label.probability * group_weights[label.formula_units, label.group])
    return merged[:max_count]


def propose_labels(
    proposer: Proposer,
    scorer: TypeScorer | None,
    counts: np.ndarray,
    allowed_units: np.ndarray,
    group_weights: np.ndarray,
    beam_width: int,
) -> tuple[list[list[Label]], np.ndarray]:
    """Run `search_labels` with these arguments, and merge in the structure types of `scorer` unless it is None.

    Returns:
        Up to `beam_width` labels for each formula, best first, and the probabilities (formulas, max_atoms + 1) of
        the formula units. Both are conditional on `allowed_units`.
    """
    labels, unit_probabilities = search_labels(proposer, counts, allowed_units, group_weights, beam_width)
    allowed_probabilities = (unit_probabilities * allowed_units).sum(axis=1)
    if scorer is not None:
        group_weights = np.broadcast_to(group_weights, (*allowed_units.shape, GROUP_COUNT))
        for index, allowed_probability in enumerate(allowed_probabilities):
            weights = group_weights[index] * allowed_units[index, :, None]
            labels[index] = merge_structure_types(
                scorer,
                counts[index],
                labels[index],
                weights,
                allowed_probability,
                beam_width,
                reassignment=proposer.architecture.reassignment,
            )
    return labels, unit_probabilities * allowed_units / allowed_probabilities[:, None]
