"""Recognises an ordered structure as an ordering of vacancies, and returns the crystal in which they are disordered."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..crystal.average import AverageCrystal
from ..crystal.lattice import wrap_displacements
from ..crystal.symmetry.detection import find_symmetry_dataset
from .averaging import symmetrise_average


@dataclass(frozen=True)
class CompletionConfig:
    """The thresholds of `iter_completed_crystals`."""

    symprec_angstrom: float = 0.4  # the framework relaxes around the ordered vacancies
    same_site_angstrom: float = 0.9
    min_site_distance_angstrom: float = 2.0
    max_site_fraction: float = 0.3  # of the crystal, that the element with vacancies occupies
    min_occupancy: float = 0.45


COMPLETION = CompletionConfig()


def _complete_sites(average: AverageCrystal, is_guest: np.ndarray) -> AverageCrystal | None:
    """Spread the atoms of `is_guest` (sites,) over their images under the symmetry of the other sites."""
    config, cell = COMPLETION, average.cell
    framework = cell, average.fractional[~is_guest], average.species_ids[~is_guest]
    if (dataset := find_symmetry_dataset(framework, config.symprec_angstrom)) is None:
        return None
    images = (average.fractional[is_guest] @ dataset.rotations.mT + dataset.translations[:, None]).reshape(-1, 3)
    points, fillings, image_count = [], [], len(images)
    while len(images) and len(points) * config.min_occupancy <= is_guest.sum():
        displacements = wrap_displacements(images - images[0])
        distances = np.linalg.norm(displacements @ cell, axis=1)
        is_same_site = distances < config.same_site_angstrom
        if (distances[~is_same_site] < config.min_site_distance_angstrom).any():
            return None
        points.append(images[0] + displacements[is_same_site].mean(axis=0))
        fillings.append(is_same_site.sum() * is_guest.sum() / image_count)
        images = images[~is_same_site]
    if len(images) or len(points) == is_guest.sum() or not config.min_occupancy <= min(fillings) <= max(fillings) <= 1:
        return None
    occupancies = np.vstack([average.occupancies[~is_guest], np.outer(fillings, average.occupancies[is_guest][0])])
    completed = replace(average, fractional=np.vstack([framework[1], points]), occupancies=occupancies)
    return symmetrise_average(completed, completed.species_ids, config.symprec_angstrom)


def iter_completed_crystals(average: AverageCrystal) -> Iterator[AverageCrystal]:
    """Yield a crystal for each minor species of `average` that fills only some equivalent voids of the others."""
    for species_id in np.unique(average.species_ids):
        is_guest = average.species_ids == species_id
        if is_guest.mean() <= COMPLETION.max_site_fraction and (completed := _complete_sites(average, is_guest)):
            yield completed
