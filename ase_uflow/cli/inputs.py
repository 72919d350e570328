"""The inputs that several commands share: a formula with its options, and structure files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import info_keys
from ..crystal.composition import parse_nominal_formula
from ..model.checkpoint.metadata import read_metadata
from ..prediction.options import CONSTRAINT_OPTION_NAMES, DISORDER_OPTION_NAMES, GENERATOR_OPTION_NAMES, Options
from .outputs import print_composition

if TYPE_CHECKING:
    from ase.atoms import Atoms

GENERATION_OPTION_NAMES = (*CONSTRAINT_OPTION_NAMES, *GENERATOR_OPTION_NAMES, "rng")


def validate_request(formula: str, options: Mapping[str, Any]) -> Options:
    """Return `options` as `Options`, or raise `ValueError` if they or `formula` are invalid. torch is not imported."""
    settings = Options(**options, atomic_numbers=parse_nominal_formula(formula).amounts, fetch=False)
    settings.validate_max_atoms_usage(settings.validate_formula(formula, read_metadata(settings.checkpoint)))
    return settings


def start_generation(
    formula: str, n: int, options: Mapping[str, Any], *, sample: bool, device: str | None, symmetry: bool = True
) -> Iterator[Atoms]:
    """Validate the request, print its composition, and return a lazy iterator over `n` unrelaxed structures.

    The keys of `options` are among `GENERATION_OPTION_NAMES` and `DISORDER_OPTION_NAMES`.
    """
    settings = Options(**options, fetch=False)
    settings.validate_formula(formula, read_metadata(settings.checkpoint), check_potentials=False)
    from ..generation.generator import UFlowGenerator

    generator_options = {name: getattr(settings, name) for name in GENERATOR_OPTION_NAMES}
    generator = UFlowGenerator(**generator_options, symmetry=symmetry, device=device)
    constraints = settings.constraints | {name: getattr(settings, name) for name in DISORDER_OPTION_NAMES}
    structures = generator.generate(formula, n=n, sample=sample, rng=settings.rng, **constraints)
    print_composition(formula)
    return structures


def read_structure_files(paths: Sequence[Path], *, needs_energy: bool = False) -> list[Atoms]:
    """Return the valid structures in `paths`, with their file names in `info["source"]`.

    A DFT output gives only its final step. With `needs_energy`, a structure without an energy is invalid.
    """
    from ..io.dft_outputs import require_energy
    from ..io.readers import read_records
    from ..io.records import load_valid_structures

    records = read_records(paths, final_step_only=True)
    if needs_energy:
        records = [require_energy(record) for record in records]
    structures = []
    for record, atoms in load_valid_structures(records):
        atoms.info[info_keys.SOURCE] = record.name
        structures.append(atoms)
    return structures
