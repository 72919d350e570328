"""Crystal structures from a chemical formula, inside ASE."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .diffraction.identify import identify_phases as identify_phases
    from .diffraction.solve import solve as solve
    from .errors import GenerationError as GenerationError
    from .errors import PotentialUnavailableError as PotentialUnavailableError
    from .errors import PredictionError as PredictionError
    from .errors import UFlowError as UFlowError
    from .generation.generator import UFlowGenerator as UFlowGenerator
    from .generation.ordered_supercell import build_ordered_supercell as build_ordered_supercell
    from .global_search.search import search_structures as search_structures
    from .io.readers import read_structures as read_structures
    from .prediction.predict import predict as predict
    from .prediction.rank import rank as rank
    from .prediction.ranking import Ranking as Ranking
    from .pressure.scan import scan_pressure as scan_pressure
    from .relaxation.relax import relax as relax
    from .screening.campaign import screen as screen
    from .screening.system import screen_system as screen_system
    from .seeds.ga import UFlowStartGenerator as UFlowStartGenerator
    from .seeds.writers import write_seeds as write_seeds
    from .stability.assess import assess_stability as assess_stability

# Public names are imported on first access, so that `--help` is fast and training needs only torch, numpy and
# safetensors. lazy_loader is not used because GPU images lack it.
_MODULE_BY_NAME = {
    "GenerationError": "errors",
    "PotentialUnavailableError": "errors",
    "PredictionError": "errors",
    "Ranking": "prediction.ranking",
    "UFlowError": "errors",
    "UFlowGenerator": "generation.generator",
    "UFlowStartGenerator": "seeds.ga",
    "build_ordered_supercell": "generation.ordered_supercell",
    "assess_stability": "stability.assess",
    "identify_phases": "diffraction.identify",
    "predict": "prediction.predict",
    "rank": "prediction.rank",
    "read_structures": "io.readers",
    "relax": "relaxation.relax",
    "scan_pressure": "pressure.scan",
    "screen": "screening.campaign",
    "screen_system": "screening.system",
    "search_structures": "global_search.search",
    "solve": "diffraction.solve",
    "write_seeds": "seeds.writers",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
