"""The known structure types that the type scorer matches to each of many formulas."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..crystal.composition import Composition
from ..model.proposer.beam_search import Label, unbatch_labels
from ..model.proposer.type_scorer import TypeScorer, enumerate_assignments

RETAINED_TYPE_COUNT = 16  # for each formula


class TypeMatches(NamedTuple):
    """The likeliest known structure types of one formula, best first."""

    types: np.ndarray  # (matches,) indices into the vocabulary
    role_numbers: np.ndarray  # (matches, roles) atomic numbers
    logits: np.ndarray  # (matches,) relative to an unknown type
    total_logit: float  # of all types of the stoichiometry

    @property
    def probabilities(self) -> np.ndarray:
        """The probability (matches,) of each type, given the formula."""
        return np.exp(self.logits - np.logaddexp(self.total_logit, 0))

    def build_labels(self, scorer: TypeScorer, count: int) -> list[Label]:
        """Return the labels of the first `count` matches."""
        types = self.types[:count]
        roles = scorer.type_index.vocabulary.orbits.take(types)
        batch, _ = roles.replace_elements(self.role_numbers[roles.batch_index, roles.numbers], scorer.tables)
        return unbatch_labels(batch, self.probabilities[:count], scorer.type_index.formula_units[types])


@torch.inference_mode()
def match_known_types(compositions: Sequence[Composition], scorer: TypeScorer | None) -> list[TypeMatches | None]:
    """Return the best types of each reduced formula of `compositions`, or None if its stoichiometry has none."""
    indices_by_stoichiometry, results = defaultdict(list), list[TypeMatches | None]([None] * len(compositions))
    for index, composition in enumerate(compositions):
        indices_by_stoichiometry[tuple(sorted(composition.counts.values()))].append(index)
    for stoichiometry, indices in indices_by_stoichiometry.items():
        if scorer is None or not len(types := scorer.type_index.find_types(stoichiometry)):
            continue
        ranks, all_counts = scorer.tables.element_rank, [compositions[index].counts for index in indices]
        numbers = np.array(
            [sorted(counts, key=lambda number: (counts[number], ranks[number])) for counts in all_counts]
        )
        statistics = scorer.get_type_statistics(types, stoichiometry)
        logits = scorer(scorer.embed(numbers, stoichiometry), types, statistics, stoichiometry).flatten(1)
        best_logits, best = logits.topk(min(RETAINED_TYPE_COUNT, logits.shape[1]))
        assignments = enumerate_assignments(stoichiometry).element_indices
        best_types, best_assignments = np.divmod(best.cpu().numpy(), len(assignments))
        best_logits, totals = best_logits.double().cpu().numpy(), logits.logsumexp(dim=1).tolist()
        for row, index in enumerate(indices):
            role_numbers = numbers[row, assignments[best_assignments[row]]]
            results[index] = TypeMatches(types[best_types[row]], role_numbers, best_logits[row], totals[row])
    return results
