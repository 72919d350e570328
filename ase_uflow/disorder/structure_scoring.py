"""The probability that a parent's structure is the average structure of a disordered formula.

It is a softmax over the structures' features and over the hypothesis that none of them is right.
`benchmarks/disorder_fit.py` fits the coefficients.
"""

import math

from ase.atoms import Atoms

from .. import info_keys
from ..crystal.average import AverageCrystal
from ..crystal.composition import is_metallic
from ..crystal.symmetry.symbols import get_point_group_order
from .alloys import BCC_SPACEGROUP, is_close_packed_alloy
from .parent_scoring import ScoredParent

STRUCTURE_COEFFICIENTS = {
    "parent_log_probability": 1.11,
    "log_prior": 0.91,
    "enthalpy": -8.42,
    "metal_enthalpy": 2.20,
    "relaxation": -0.87,
    "log_sites": -0.61,
    "log_symmetry": 0.71,
    "has_full_order": -1.19,
    "is_completed": 0.74,
    "is_unexpected_bcc": -4.00,
}
UNKNOWN_SCORE = -3.32
# Selects the structures for an order by enthalpy.
ENTHALPY_COEFFICIENTS = dict.fromkeys(STRUCTURE_COEFFICIENTS, 0.0) | {"parent_log_probability": 1.0, "enthalpy": -20.0}
MIN_PRIOR = 1e-9


def compute_structure_features(
    scored: ScoredParent,
    generated: Atoms,
    excess_enthalpy: float = 0.0,
    enthalpy_decrease: float = 0.0,
    average: AverageCrystal | None = None,
) -> dict[str, float]:
    """Return the features of a parent's structure. The defaults apply before its relaxation.

    Args:
        scored: The parent.
        generated: The structure as the generator returned it.
        excess_enthalpy: Above the parent's lowest structure, in eV/atom, with the effect of the guests if it is known.
        enthalpy_decrease: During the relaxation, in eV/atom.
        average: The average crystal.
    """
    spacegroup = average.spacegroup[0] if average else generated.info.get(info_keys.UFLOW_SPACEGROUP, 1)
    enthalpy = math.sqrt(max(excess_enthalpy, 0))
    is_bcc = average is not None and len(average) == 1 and spacegroup == BCC_SPACEGROUP
    return {
        "parent_log_probability": scored.log_probability,
        "log_prior": math.log(generated.info[info_keys.UFLOW_PRIOR] + MIN_PRIOR),
        "enthalpy": enthalpy,
        "metal_enthalpy": enthalpy * is_metallic(generated),
        "relaxation": math.sqrt(max(enthalpy_decrease, 0)),
        "log_sites": math.log(len(average or generated)),
        "log_symmetry": math.log(get_point_group_order(spacegroup)),
        "has_full_order": average is not None and not average.partial_mask.any(),
        "is_unexpected_bcc": is_bcc and is_close_packed_alloy(average.get_site(0)),
        "is_completed": 0.0,  # 1 for a crystal from `iter_completed_crystals`
    }
