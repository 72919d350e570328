"""Identifies a potential by its energy for a fixed crystal, since one class or name can stand for many potentials."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from ..crystal.validation import CONTACT_RADII
from ..errors import Failure
from .base import Potential
from .registry import has_fixed_weights

FINGERPRINT_TOLERANCE_EV_PER_ATOM = 2e-4  # above float32 rounding, and below any change of potential

# These define the probe crystal's cell. Files store its energy, so they must not change.
PROBE_RADIUS_FACTOR = 1.3
PROBE_PADDING_ANGSTROM = 0.6


def _build_probe_crystal(numbers: list[int]) -> Atoms:
    """Return a CsCl-type crystal of the two atomic `numbers`."""
    cell_length = PROBE_RADIUS_FACTOR * CONTACT_RADII[numbers].sum() + PROBE_PADDING_ANGSTROM
    return Atoms(numbers, scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=cell_length * np.eye(3), pbc=True)


def compute_fingerprint_info(potential: Potential, structures: Sequence[Atoms]) -> list[dict[str, float]]:
    """Return for each of `structures` the `info` entries that identify `potential`.

    The only entry is the energy (eV/atom) of a probe crystal of the structure's lightest and heaviest elements. It is
    omitted if the name of `potential` determines its weights, or if it fails on that crystal.
    """
    if has_fixed_weights(potential):
        return [{} for _ in structures]

    @cache
    def compute_info(*numbers: int) -> dict[str, float]:
        probe = _build_probe_crystal(list(numbers))
        (evaluation,) = potential.evaluate_structures([probe])
        if isinstance(evaluation, Failure):
            return {}
        return {info_keys.POTENTIAL_PROBE: float(evaluation.energy / len(probe))}

    return [compute_info(int(atoms.numbers.min()), int(atoms.numbers.max())) for atoms in structures]
