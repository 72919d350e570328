"""Unrelaxed supercells for a disordered formula."""

import math
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
from ase.atoms import Atoms
from scipy.special import softmax

from .. import info_keys
from ..crystal.average import AverageCrystal
from ..disorder.averaging import build_average_crystal, estimate_log_volume_change
from ..disorder.interstitials import add_parent_interstitials
from ..disorder.ordering import build_supercell
from ..disorder.parent_scoring import compute_score
from ..disorder.request import DisorderRequest
from ..disorder.sampling import GenerateFunction, sample_parents
from ..disorder.structure_scoring import STRUCTURE_COEFFICIENTS, compute_structure_features
from ..model.model import Model
from .element_distances import compute_element_distances
from .parents import rank_parents


def generate_supercells(
    request: DisorderRequest,
    model: Model,
    generate: GenerateFunction,
    count: int,
    seed: int,
    *,
    keep_symmetry: bool,
    keep_cell: bool,
) -> Iterator[Atoms]:
    """Return an iterator of `count` supercells, most probable first. Guests and vacancies are spread evenly.

    If the request excludes some of the parents' structures, the others recur in further arrangements. With
    `keep_symmetry`, similar hosts are not merged. With `keep_cell`, the volume is not adjusted to the guests.
    """
    nominal, distances = request.nominal, None if keep_symmetry else compute_element_distances(model)
    samples = sample_parents(rank_parents(nominal, model), generate, count, request.z_values)
    pairs = [(sample.parents[0], atoms) for sample in samples for atoms in sample.structures]
    priors = softmax([compute_score(compute_structure_features(*pair), STRUCTURE_COEFFICIENTS) for pair in pairs])

    def iter_averages() -> Iterator[tuple[AverageCrystal, dict[str, object]]]:
        errors = []
        for index in np.argsort(-priors, kind="stable"):
            (parent, _, _), atoms = pairs[index]
            average = build_average_crystal(parent, atoms, nominal, distances)
            if not keep_cell:
                average = average.scale_volume(math.exp(estimate_log_volume_change(parent, model.tables.log_volume)))
            try:
                average = add_parent_interstitials(average, parent, None)
                request.find_site_counts(average)
            except ValueError as error:
                errors.append(error)
                continue
            parent_info = {info_keys.PARENT_FORMULA: parent.format_formula(nominal)}
            yield average, atoms.info | parent_info | {info_keys.UFLOW_PRIOR: float(priors[index])}
        if len(errors) == len(pairs):
            raise errors[0]

    def iter_supercells() -> Iterator[Atoms]:
        rng = np.random.default_rng(seed)
        for index, (average, info) in enumerate(islice(cycle(iter_averages()), count)):
            atoms = build_supercell(average, request.find_site_counts(average)[0], nominal, rng)
            atoms.info = info | atoms.info | {info_keys.UFLOW_INDEX: index}
            yield atoms

    return iter_supercells()
