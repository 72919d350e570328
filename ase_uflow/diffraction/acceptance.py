"""Decide whether a refined structure, or a mixture, explains a pattern."""

from dataclasses import dataclass

from ..relaxation.state import RelaxationState
from .mixture_profile import MixtureModel
from .peaks import ProcessedPattern
from .profile import Refinement, find_unexplained_peaks, get_explained_mask


@dataclass(frozen=True)
class AcceptanceConfig:
    """Thresholds of `find_failed_criteria`. The energy limits reject the pattern of a compound of other elements."""

    solved_fit: float = 0.85
    good_fit: float = 0.92
    excellent_fit: float = 0.97
    # Each lattice parameter can place one peak, and the zero shift another. Only a further peak tests the cell.
    min_peaks_beyond_lattice_parameters: int = 2
    max_unexplained_relative_height: float = 0.4  # a higher unexplained peak is not attributed to an impurity
    max_strain_energy_ev_per_atom: float = 0.08
    max_excess_enthalpy_ev_per_atom: float = 0.25
    # Many strained structures reach a fit between `solved_fit` and `good_fit`, so their limit is stricter.
    max_excess_enthalpy_below_good_fit_ev_per_atom: float = 0.05
    min_main_phase_fit: float = 0.5  # for a structure of the fallback sources to prompt a second search for impurities
    # A mixture has more free parameters than one phase, and no impurity to attribute peaks to.
    complete_mixture_fit: float = 0.9
    max_mixture_unexplained_relative_height: float = 0.1


ACCEPTANCE = AcceptanceConfig()


def has_enough_bragg_peaks(pattern: ProcessedPattern) -> bool:
    """Return whether `pattern` can determine any cell. A cubic one, with one parameter, needs the fewest peaks."""
    return len(pattern.bragg_peak_indices) >= 1 + ACCEPTANCE.min_peaks_beyond_lattice_parameters


def _describe_lack_of_peaks(pattern: ProcessedPattern) -> str:
    return (
        f"Too few Bragg peaks to determine a structure: the pattern has {len(pattern.bragg_peak_indices)}. "
        "The sample may be amorphous or nanocrystalline, or the scan too short or too noisy"
    )


def find_failed_pattern_criteria(
    pattern: ProcessedPattern, refinement: Refinement, lattice_parameter_count: int, min_fit: float
) -> list[str]:
    """Return a message if `refinement`, with `lattice_parameter_count` free parameters, does not explain `pattern`."""
    config, indices = ACCEPTANCE, pattern.bragg_peak_indices
    if not has_enough_bragg_peaks(pattern):
        return [_describe_lack_of_peaks(pattern)]
    unexplained_height = max((height for _, height in find_unexplained_peaks(pattern, refinement)), default=0)
    if refinement.fit < min_fit or unexplained_height >= config.max_unexplained_relative_height:
        return [
            "No candidate explains the pattern; these fit best. Check the formula and the wavelength. "
            "For a mixture with other elements, use identify_phases"
        ]
    min_count = lattice_parameter_count + config.min_peaks_beyond_lattice_parameters
    if (count := get_explained_mask(pattern, refinement)[indices].sum()) < min_count:
        return [f"Too few Bragg peaks to determine this cell: the structure explains {count}, and needs {min_count}"]
    return []


def find_failed_criteria(
    pattern: ProcessedPattern, refinement: Refinement, state: RelaxationState, lowest_enthalpy: float, min_fit: float
) -> list[str]:
    """Return a message for each reason to reject a structure. The energy is tested only if the pattern is explained.

    Args:
        pattern: The observed pattern.
        refinement, state: The structure's profile refinement, and its relaxation in a fixed cell.
        lowest_enthalpy: The lowest known enthalpy of the formula, in eV/atom.
        min_fit: From 0 to 1.
    """
    lattice_parameter_count = len(state.symmetry.compute_free_strains(state.atoms.cell.array))
    if messages := find_failed_pattern_criteria(pattern, refinement, lattice_parameter_count, min_fit):
        return messages
    return find_failed_energy_criteria(refinement.fit, state.enthalpy - lowest_enthalpy, state.estimate_strain_energy())


def find_failed_energy_criteria(fit: float, excess_enthalpy: float, strain_energy: float) -> list[str]:
    """Return a message for each energy, in eV/atom, that is too high for a structure with this `fit`."""
    config = ACCEPTANCE
    if fit >= config.good_fit:
        max_excess_enthalpy = config.max_excess_enthalpy_ev_per_atom
    else:
        max_excess_enthalpy = config.max_excess_enthalpy_below_good_fit_ev_per_atom
    energies = [
        ("enthalpy above the lowest polymorph", excess_enthalpy, max_excess_enthalpy),
        ("strain energy in this cell", strain_energy, config.max_strain_energy_ev_per_atom),
    ]
    return [
        f"The peaks fit, but the {name} is {value:.3f} eV/atom (limit {limit:g}). Is it a similar compound?"
        for name, value, limit in energies
        if not value < limit
    ]


def find_failed_mixture_criteria(mixture: MixtureModel) -> list[str]:
    """Return a message for each reason why the refined `mixture` is not a complete explanation of its pattern."""
    config, pattern, messages = ACCEPTANCE, mixture.pattern, []
    if not has_enough_bragg_peaks(pattern):
        return [_describe_lack_of_peaks(pattern)]
    height = max((height for _, height in find_unexplained_peaks(pattern, mixture)), default=0)
    if mixture.fit < config.complete_mixture_fit:
        messages.append(f"The fit is {mixture.fit:.3f}, and needs {config.complete_mixture_fit:g}")
    if height >= config.max_mixture_unexplained_relative_height:
        messages.append(f"A peak of {height:.0%} of the strongest is unexplained")
    if messages:
        advice = "A phase may be missing, wrong or strongly textured, and the weight fractions are unreliable"
        return [f"{'. '.join(messages)}. {advice}. Check the elements and the wavelength"]
    # As for one phase, each lattice parameter and the zero shift can place a peak, and each phase needs a further one.
    min_count = 1 + sum(component.phase.reflections.strain_count + 1 for component in mixture.components)
    if (count := get_explained_mask(pattern, mixture)[pattern.bragg_peak_indices].sum()) < min_count:
        messages.append(f"Too few Bragg peaks to determine these cells: they explain {count}, and need {min_count}")
    limit = config.max_strain_energy_ev_per_atom
    return messages + [
        f"The peaks fit, but {phase.composition.name} has a strain energy of {phase.strain_energy:.3f} eV/atom in this "
        f"cell (limit {limit:g}). Is it a similar compound?"
        for phase in (component.phase for component in mixture.components)
        if not phase.strain_energy < limit
    ]
