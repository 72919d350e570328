"""The ordered supercell of an average crystal, with the `info` that describes both."""

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from ..crystal.average import AverageCrystal, format_occupancy
from ..crystal.composition import NominalComposition
from ..crystal.supercell import build_compact_supercell
from .quasirandom import arrange_species
from .site_counts import SiteCounts


def build_supercell(
    average: AverageCrystal, site_counts: SiteCounts, nominal: NominalComposition, rng: np.random.Generator
) -> Atoms:
    """Return a quasirandom supercell of `average` with these `site_counts`, sorted by element.

    Its `info` holds `average`, the formula `nominal` of `average`, and the supercell's own formula on the same scale.
    """
    copy_count = site_counts.copy_count
    cell, fractional = build_compact_supercell(average.cell, average.fractional, copy_count)
    class_indices = np.unique(average.species_ids, return_inverse=True)[1].repeat(copy_count)
    majority_numbers = average.majority_numbers.repeat(copy_count)
    species = arrange_species(cell, fractional, majority_numbers, class_indices, site_counts.counts, rng)
    sites = np.argsort(species, kind="stable")[: site_counts.atom_count]  # the vacancies sort last
    atoms = Atoms(average.elements[species[sites]], scaled_positions=fractional[sites] % 1, cell=cell, pbc=True)

    formula_count = copy_count * average.amounts.sum() / float(sum(nominal.amounts.values()))
    amounts = dict(zip(average.elements.tolist(), (site_counts.element_counts / formula_count).tolist(), strict=True))
    atoms.info = {
        info_keys.INPUT_FORMULA: nominal.display_name,
        info_keys.SUPERCELL_FORMULA: "".join(format_occupancy({number: amounts[number]}) for number in nominal.amounts),
        info_keys.AVERAGE_STRUCTURE: average.to_text(),
    }
    return atoms
