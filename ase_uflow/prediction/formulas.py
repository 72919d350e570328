"""Runs the prediction that suits a formula: the ordered or the disordered one."""

from collections.abc import Iterable

from ase.atoms import Atoms

from .. import info_keys
from ..crystal.average import format_occupancy
from ..crystal.composition import NominalComposition, parse_formula
from ..generation.generator import UFlowGenerator
from ..generation.parents import find_shared_site_parent
from ..search.context import RelaxationContext
from .options import Options
from .pipeline import run_prediction
from .ranking import Ranking


def format_sharing_hint(nominal: NominalComposition, generator: UFlowGenerator) -> tuple[str, ...]:
    """Return a footnote that says how to ask for shared sites, if they are the likelier reading of `nominal`."""
    if (parent := find_shared_site_parent(nominal, generator.model)) is None:
        return ()
    sites = " and ".join(format_occupancy(site, decimals=2) for site in parent.occupancies.values() if len(site) > 1)
    return (f"Shared sites ({sites}) are the likelier reading. Add --disorder, or disorder=True",)


def record_input_formula(structures: Iterable[Atoms], nominal: NominalComposition) -> None:
    """Store the user's spelling of `nominal`, if it was given as text, so that tables print it."""
    for atoms in structures if nominal.spelling else ():
        atoms.info[info_keys.INPUT_FORMULA] = nominal.display_name


def predict_formula(
    nominal: NominalComposition, options: Options, generator: UFlowGenerator, context: RelaxationContext
) -> Ranking:
    """Return the ranking for the validated formula `nominal`."""
    if request := options.create_disorder_request(nominal):
        from .disordered import run_disordered_prediction  # an ordered formula does not need these imports

        return run_disordered_prediction(request, options, generator, context)
    ranking = run_prediction(parse_formula(nominal), options, generator, context)
    record_input_formula(ranking, nominal)
    return ranking
