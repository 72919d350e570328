"""Fit the coefficients of `generation.orderings` to the training crystals that are alone in their structure type.

Those stand for crystals of an unknown type. Each is weighted as in the training of the type scorer.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
from ase.atoms import Atoms
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp

from ase_uflow import UFlowGenerator
from ase_uflow.crystal.symmetry.detection import to_spglib_cell
from ase_uflow.crystal.symmetry.operations import SymmetryOperations
from ase_uflow.generation.orderings import PARENT_COEFFICIENTS, find_parent_types, order_parents
from ase_uflow.generation.request import make_request
from ase_uflow.model.dataset import Dataset
from ase_uflow.training.data.sample_weights import compute_laboratory_weights
from ase_uflow.training.data.structure_types import assign_structure_types
from ase_uflow.training.evaluation.matching import compute_cspbench_matches

PARENT_SYMPREC = 0.4  # Å; an ordering is displaced from its parent's sites
SAMPLING_EXPONENT = 0.3  # most orderings are computed structures, which the full weights would seldom select
RIDGE_WEIGHT = 0.02

type Example = tuple[np.ndarray, list[list[tuple[int, bool]]]]  # parents' features; index and match of each ordering


def find_shared_pairs(target: Atoms) -> list[set[int]]:
    """Return the pairs of atomic numbers that raise the symmetry of `target` if they are made one element."""
    lattice, fractional, numbers = to_spglib_cell(target)

    def count_operations(species_ids: np.ndarray) -> int:
        return len(SymmetryOperations.from_cell((lattice, fractional, species_ids), PARENT_SYMPREC))

    own_count, pairs = count_operations(numbers), combinations(set(numbers.tolist()), 2)
    return [
        {one, other} for one, other in pairs if count_operations(np.where(numbers == one, other, numbers)) > own_count
    ]


def build_example(target: Atoms, generator: UFlowGenerator) -> Example:
    """Return the parents of the formula of `target`. Only those that can match are generated and ordered."""
    parents = find_parent_types(make_request(target.symbols.formula.reduce()[0], generator.metadata), generator)
    pairs, outcomes = find_shared_pairs(target) if parents else [], []
    for parent in parents:
        orderings = order_parents([parent], generator)[0] if {parent.host, parent.guest} in pairs else []
        outcomes.append([])
        for (cell, fractional, numbers), subgroup_index in orderings:
            atoms = Atoms(numbers, scaled_positions=fractional, cell=cell, pbc=True)
            is_match = len(atoms) == len(target) and compute_cspbench_matches(target, [atoms])[0][0]
            outcomes[-1].append((subgroup_index, is_match))
    return np.array([parent.features for parent in parents]).reshape(-1, len(PARENT_COEFFICIENTS)), outcomes


def fit_parent_coefficients(examples: list[Example], weights: np.ndarray) -> np.ndarray:
    """Return the coefficients that maximise the weighted likelihood of the matching parents, or of none."""
    features = np.zeros((len(examples), 1 + max(len(outcomes) for _, outcomes in examples), len(PARENT_COEFFICIENTS)))
    is_present, is_match = np.zeros((2, *features.shape[:2]), dtype=bool)
    for row, (parent_features, outcomes) in enumerate(examples):
        matches = [any(match for _, match in orderings) for orderings in outcomes]
        features[row, : len(matches)] = parent_features
        is_present[row, : len(matches) + 1], is_match[row, : len(matches) + 1] = True, [*matches, not any(matches)]

    def compute_loss(coefficients: np.ndarray) -> float:
        logits = features @ coefficients
        losses = logsumexp(logits, axis=1, b=is_present) - logsumexp(logits, axis=1, b=is_match)
        return weights @ losses + RIDGE_WEIGHT * coefficients @ coefficients

    return minimize(compute_loss, np.zeros(len(PARENT_COEFFICIENTS))).x


def fit_index_exponent(examples: list[Example]) -> float:
    """Return the exponent of the subgroup index that best predicts which ordering of a parent matches."""
    tables = [np.array(rows).T for _, outcomes in examples for rows in outcomes if any(match for _, match in rows)]

    def compute_loss(exponent: float) -> float:
        return -sum(np.log(np.average(matches, weights=indices**exponent)) for indices, matches in tables)

    return minimize_scalar(compute_loss, bounds=(-6, 0)).x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data set of the default checkpoint")
    parser.add_argument("--count", type=int, default=2000, help="crystals to sample")
    arguments = parser.parse_args()
    generator, dataset = UFlowGenerator(), Dataset.load(arguments.data)
    split, (_, (types, _), _) = dataset.train, assign_structure_types(dataset, generator.model.vocabulary)
    weights = compute_laboratory_weights(split, split.orbits.count_elements(dataset.tables), exponent=1)
    rates = weights**SAMPLING_EXPONENT * (np.bincount(types)[types] == 1)
    rows = np.random.default_rng(0).choice(len(split), arguments.count, replace=False, p=rates / rates.sum())
    examples, ends = [], np.cumsum(split.atom_counts)
    for row in rows:
        atoms = slice(ends[row] - split.atom_counts[row], ends[row])
        target = Atoms(split.numbers[atoms], scaled_positions=split.fractional[atoms], cell=split.cells[row], pbc=True)
        examples.append(build_example(target, generator))
    weights = weights[rows] / rates[rows]
    is_ordering = [any(match for orderings in outcomes for _, match in orderings) for _, outcomes in examples]
    print(
        f"{sum(is_ordering)} of {len(rows)} are orderings, or {np.average(is_ordering, weights=weights):.1%} by weight"
    )
    print("PARENT_COEFFICIENTS:", fit_parent_coefficients(examples, weights / weights.mean()).round(2).tolist())
    print(f"subgroup_index_exponent: {fit_index_exponent(examples):.1f}")


if __name__ == "__main__":
    main()
