"""`identify_phases`: explain the powder pattern of a mixture from its elements."""

from collections.abc import Iterable
from typing import Unpack

from .._utils.threads import limit_to_one_thread
from ..generation.generator import UFlowGenerator
from ..prediction.arguments import resolve_arguments
from ..prediction.pipeline import create_context
from .acceptance import has_enough_bragg_peaks
from .identify_request import KnownPhases, parse_request
from .mixture import Mixture
from .mixture_profile import MixtureModel
from .mixture_search import MixtureSearch
from .options import MAX_PHASES, IdentifyOptions
from .peaks import ProcessedPattern
from .phase_library import PhaseLibrary
from .readers import PatternLike, read_pattern


def identify_phases(
    pattern: PatternLike,
    *,
    elements: str | Iterable[str] | None = None,
    known: KnownPhases = None,
    max_phases: int = MAX_PHASES,
    wavelength: float | str | None = None,
    generator: UFlowGenerator | None = None,
    device: str | None = None,
    progress: bool = False,
    **options: Unpack[IdentifyOptions],
) -> Mixture:
    """Find the crystalline phases of an X-ray powder pattern, and their weight fractions. No database is needed.

    Args:
        pattern, wavelength: As for `solve`.
        elements: The symbols of the elements that may be present, such as `["Ti", "Zn", "O"]` or "Ti,Zn,O".
        known: Phases that are expected, such as the precursors: formulas, `Atoms`, pymatgen structures or structure
            files. They are preferred, but reported only if the pattern shows them. Their elements join `elements`.
        max_phases: The maximum number of phases, from 1 to 4.
        generator, device, progress: As for `predict`.
        **options: `relaxer`, `rng`, `checkpoint` and `bf16`, as for `predict`.

    Returns:
        A `Mixture`. Each of its `phases` has a refined cell and `info["weight_fraction"]`. `complete` says whether
        they explain the pattern, and `unexplained` lists the remaining peaks.

    Example:
        >>> mixture = identify_phases("scan.xy", elements=["Ti", "O"], wavelength="CuKa")
        >>> [atoms.info["weight_fraction"] for atoms in mixture.phases]
        [1.0]
    """
    request, measured = parse_request(elements, known, max_phases), read_pattern(pattern, wavelength)
    processed = ProcessedPattern.from_pattern(measured)
    formula = dict.fromkeys(request.numbers, 1)
    settings, generator = resolve_arguments(formula, options, IdentifyOptions, generator, 1, device)
    request.validate_checkpoint(generator.metadata)
    settings.validate_elements(request.numbers)
    model = MixtureModel(processed)
    if has_enough_bragg_peaks(processed):
        context = create_context(settings, device=device, progress=progress)
        with limit_to_one_thread():
            library = PhaseLibrary(request.numbers, processed, generator, context.seed)
            library.add_expected(request.compositions, request.structures)
            model = MixtureSearch(library, context, request.max_phases, request.listed_numbers).find_mixture()
    return Mixture.from_model(model, is_wavelength_assumed=measured.is_wavelength_assumed)
