"""Fit the coefficients of `disorder.parent_scoring` and `disorder.structure_scoring` to measured crystals.

The data are as for `benchmarks.disorder`. A wide search is run and logged once for each row, so that refitting is
quick. The coefficients have a Gaussian prior around chemically reasonable values, since the data are few.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from ase_uflow.crystal.composition import parse_nominal_formula
from ase_uflow.disorder.request import DisorderRequest
from ase_uflow.generation.parents import rank_parents
from ase_uflow.prediction.arguments import get_shared_generator
from ase_uflow.prediction.disordered import find_average_models
from ase_uflow.prediction.options import Options
from ase_uflow.prediction.pipeline import create_context
from benchmarks.disorder import Reference, create_parser, run_rows

STRUCTURE_COUNT = 110
RELAXED_COUNT = 24
FOLD_COUNT = 5
WRONG_ELEMENT_WEIGHT = 0.3  # of a structure whose sites match, but not their majority elements
PARENT_LOSS_WEIGHT = 0.3
# The mean and the standard deviation of each coefficient's prior
PARENT_PRIORS = {
    "substitution_count": (1.5, 1.0),
    "substitution_distance": (-6.0, 2.0),
    "alloying_count": (2.0, 0.1),
    "has_transfer": (-1.5, 1.0),
    "log_host_fraction": (1.0, 0.5),
    "vacant_host_count": (-3.0, 1.0),
    "log_filling": (2.0, 1.0),
    "interstitial_radius": (-2.0, 0.7),
    "has_interstitials": (-3.0, 0.7),
    "is_rescaled": (-2.0, 0.7),
    "log_multiple": (-2.5, 1.0),
    "is_ordered": (-1.0, 1.0),
    "log_atoms": (-0.5, 0.7),
    "type_evidence": (0.6, 0.4),
    "is_charge_balanced": (0.5, 0.7),
}
STRUCTURE_PRIORS = {
    "parent_log_probability": (1.0, 0.2),
    "log_prior": (0.8, 0.3),
    "enthalpy": (-5.0, 3.0),
    "metal_enthalpy": (3.0, 2.0),
    "relaxation": (-1.0, 1.5),
    "log_sites": (-0.8, 0.25),
    "log_symmetry": (0.5, 0.5),
    "has_full_order": (-1.0, 1.0),
    "is_completed": (0.0, 1.5),
    "is_unexpected_bcc": (-4.0, 0.1),
}
UNKNOWN_PRIOR = (-3.0, 3.0)
PRIOR_MEANS, PRIOR_DEVIATIONS = np.transpose([*PARENT_PRIORS.values(), *STRUCTURE_PRIORS.values(), UNKNOWN_PRIOR])


def collect_row(directory: Path, row: dict[str, str]) -> dict[str, Any]:
    """Return the features of the parents of `row`, and the features and the outcome of each relaxed structure."""
    nominal, reference = parse_nominal_formula(row["formula"]), Reference(directory / row["file"])
    options = Options(n=STRUCTURE_COUNT, top=RELAXED_COUNT, atomic_numbers=nominal.amounts)
    generator = get_shared_generator(options, None)
    parents = rank_parents(nominal, generator.model)
    models = find_average_models(DisorderRequest(nominal), options, generator, create_context(options))
    indices = {(item.parent.composition, item.log_probability): index for index, item in enumerate(parents)}
    structures = [
        {
            "parent": indices[model.parent.parent.composition, model.parent.log_probability],
            "features": model.features,
            "outcome": reference.compare_crystal(model.average),
        }
        for model in models
    ]
    parent_records = [{"formula": str(item.parent.composition), "features": item.features} for item in parents]
    return row | {"parents": parent_records, "structures": structures}


class FitCase:
    """The arrays of one result of `collect_row`."""

    def __init__(self, result: dict[str, Any]) -> None:
        parents, structures = result["parents"], result["structures"]
        self.parent_features = np.array([[item["features"][name] for name in PARENT_PRIORS] for item in parents], float)
        self.features = np.array([[item["features"][name] for name in STRUCTURE_PRIORS] for item in structures])
        self.parent_indices = np.array([item["parent"] for item in structures])
        self.is_match, has_majority = np.transpose([item["outcome"] for item in structures])
        self.weights = np.where(has_majority, 1, WRONG_ELEMENT_WEIGHT * self.is_match)

    def compute_scores(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log probabilities of the parents and the scores of the structures."""
        parent_coefficients, structure_coefficients = np.split(coefficients[:-1], [len(PARENT_PRIORS)])
        parent_scores, features = log_softmax(self.parent_features @ parent_coefficients), self.features.copy()
        features[:, 0] = parent_scores[self.parent_indices]
        return parent_scores, features @ structure_coefficients

    def compute_loss(self, coefficients: np.ndarray) -> float:
        """Return the negative log probability of the matching structures, or of none, and of their parents."""
        parent_scores, scores = self.compute_scores(coefficients)
        log_total = logsumexp([*scores, coefficients[-1]])
        if not self.is_match.any():
            return log_total - coefficients[-1]
        parent_loss = -logsumexp(parent_scores[np.unique(self.parent_indices[self.is_match])])
        return log_total - logsumexp(scores, b=self.weights) + PARENT_LOSS_WEIGHT * parent_loss


def fit_coefficients(cases: Sequence[FitCase]) -> np.ndarray:
    """Return the most probable parent coefficients, structure coefficients and unknown score, concatenated."""

    def compute_objective(deviations: np.ndarray) -> float:
        coefficients = PRIOR_MEANS + PRIOR_DEVIATIONS * deviations
        return sum(case.compute_loss(coefficients) for case in cases) + deviations @ deviations / 2

    return PRIOR_MEANS + PRIOR_DEVIATIONS * minimize(compute_objective, np.zeros(len(PRIOR_MEANS)), tol=1e-2).x


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--validate", action="store_true", help="also report the cross-validated match rate")
    options = parser.parse_args()
    cases = list(map(FitCase, run_rows(options, collect_row)))
    for name, value in zip([*PARENT_PRIORS, *STRUCTURE_PRIORS, "unknown"], fit_coefficients(cases), strict=True):
        print(f'    "{name}": {value:.2f},')
    outcomes = []
    for fold in range(FOLD_COUNT * options.validate):
        coefficients = fit_coefficients([case for index, case in enumerate(cases) if index % FOLD_COUNT != fold])
        outcomes += [case.is_match[case.compute_scores(coefficients)[1].argmax()] for case in cases[fold::FOLD_COUNT]]
    if outcomes:
        print(f"cross-validated, before duplicates are merged: first {np.mean(outcomes):.1%}")


if __name__ == "__main__":
    main()
