"""`Options`: the defaults and validation of a prediction's options. This module imports neither torch nor pymatgen.

A new option needs a field here, a key in `option_types` and an entry in the docstring of `predict`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import Field, InitVar, dataclass, field, fields
from difflib import get_close_matches
from functools import partial
from typing import Any

from .._utils.validation import (
    PathLike,
    validate_boolean,
    validate_choice,
    validate_existing_path,
    validate_positive_integer,
    validate_positive_number,
)
from ..crystal.composition import Composition, FormulaLike, NominalComposition, parse_nominal_formula
from ..crystal.conditions import validate_pressure
from ..crystal.symmetry.symbols import parse_spacegroup
from ..disorder.request import DisorderRequest, reject_max_atoms, validate_max_atoms
from ..disorder.site_counts import DEFAULT_MAX_ATOMS
from ..generation.cell_constraint import CellLike, parse_cell
from ..generation.request import (
    DEFAULT_STEPS,
    MAX_STEPS,
    FormulaCountLike,
    GenerationRequest,
    RandomLike,
    make_request,
    parse_z,
    resolve_seed,
    validate_checkpoint_elements,
)
from ..model.checkpoint.metadata import WEIGHTS_DIRECTORY, CheckpointLike, CheckpointMetadata, resolve_checkpoint
from ..potentials.registry import (
    POTENTIALS,
    Job,
    get_registry_entry,
    infer_job,
    select_default_potential,
    validate_elements,
    validate_potential,
)
from ..relaxation.settings import RelaxationSettings
from .option_types import PotentialOption, PredictOptions

MAX_CANDIDATES = 10_000
ORDERS = ("probability", "enthalpy")
GENERATOR_OPTION_NAMES = ("checkpoint", "steps", "templates", "bf16")
CONSTRAINT_OPTION_NAMES = ("z", "spacegroup", "cell", "supercells")
DISORDER_OPTION_NAMES = ("disorder", "max_atoms")

# Takes the option's name and value. Returns the value in canonical form, or raises ValueError.
type Validator = Callable[[str, Any], Any]


def _define_option(default: Any, description: str, validate: Validator) -> Any:
    """Return a dataclass field. `description` is the option's help text."""
    return field(default=default, metadata={"description": description, "validate": validate})


def _allow_none(validate: Validator) -> Validator:
    """Return a validator that passes None through and applies `validate` to any other value."""
    return lambda name, value: None if value is None else validate(name, value)


def _validate_potential(name: str, value: PotentialOption) -> PotentialOption:
    validate_potential(value, name)
    return value


def _validate_checkpoint(name: str, value: CheckpointLike) -> str:
    """Return the path, or the name of a shipped checkpoint, which is also valid in another installation."""
    path = resolve_checkpoint(value)
    return path.stem if path.parent == WEIGHTS_DIRECTORY else str(path)


@dataclass(kw_only=True)
class Options:
    """The validated values of everything that the result for a formula depends on.

    Campaigns store their settings under these field names. `atomic_numbers`, `job` and `fetch` are not fields: they
    are passed to `select_default_potential` if `relaxer` is None. By default, `job` follows from the other options.
    """

    n: int = _define_option(
        50, "The maximum number of generated candidates.", partial(validate_positive_integer, maximum=MAX_CANDIDATES)
    )
    z: FormulaCountLike = _define_option(
        None,
        "Formula units per cell: one number or several. By default any.",
        _allow_none(lambda name, value: parse_z(value)),
    )
    top: int = _define_option(5, "The number of distinct structures to return.", validate_positive_integer)
    pressure_gpa: float = _define_option(
        0.0, "The pressure, in GPa.", lambda name, value: validate_pressure(value, name)
    )
    spacegroup: int | str | None = _define_option(
        None,
        "The required space group: a number or a symbol.",
        _allow_none(lambda name, value: parse_spacegroup(value)),
    )
    cell: CellLike = _define_option(
        None,
        "A measured primitive or conventional cell, which is held fixed: a, b, c in Å and three angles in degrees.",
        _allow_none(lambda name, value: parse_cell(value).tolist()),
    )
    order: str | None = _define_option(
        None,
        "The sort criterion: probability or enthalpy. By default probability, but enthalpy under pressure, with a "
        "ranker, or with a custom calculator.",
        _allow_none(lambda name, value: validate_choice(name, value, ORDERS)),
    )
    relaxer: PotentialOption = _define_option(
        None,
        f"The potential for relaxation: {', '.join(POTENTIALS)}, or an ASE calculator. By default chgnet-r2scan-d3 "
        "(chgnet-d3 with Yb), but nequix-oam from 1 GPa, and nequix-oam-d3 at a lower pressure or for order by "
        "enthalpy at 0 GPa.",
        _allow_none(_validate_potential),
    )
    ranker: PotentialOption = _define_option(
        None, "A second potential that gives the final energies.", _allow_none(_validate_potential)
    )
    fmax: float = _define_option(
        RelaxationSettings.fmax,
        "The convergence threshold for the forces on the atoms and the cell, in eV/Å.",
        validate_positive_number,
    )
    max_steps: int = _define_option(
        RelaxationSettings.max_steps, "The maximum number of steps per relaxation.", validate_positive_integer
    )
    relax_all: bool = _define_option(
        False, "Also finish relaxing the candidates that cannot enter the top.", validate_boolean
    )
    supercells: bool = _define_option(
        True, "Whether a cell of z formula units may be a supercell of a smaller one.", validate_boolean
    )
    disorder: bool = _define_option(
        False, "Let an integer formula share sites or leave them partly empty.", validate_boolean
    )
    max_atoms: int | None = _define_option(
        None,
        f"The maximum size of a disordered result's supercell. By default {DEFAULT_MAX_ATOMS}, or more if necessary.",
        validate_max_atoms,
    )
    rng: RandomLike = _define_option(0, "The random seed.", lambda name, value: resolve_seed(value))
    checkpoint: CheckpointLike = _define_option(
        None, "The model weights: mp200 (the default), mp20 or a path.", _validate_checkpoint
    )
    steps: int = _define_option(
        DEFAULT_STEPS,
        "The maximum network evaluations per generated structure.",
        partial(validate_positive_integer, maximum=MAX_STEPS),
    )
    templates: PathLike | None = _define_option(
        None,
        "Known structures for element substitution: a file, a directory or a prepared .npz.",
        _allow_none(lambda name, value: str(validate_existing_path(name, value))),
    )
    bf16: bool | None = _define_option(
        None, "Generate in bfloat16. By default, if the hardware supports it.", _allow_none(validate_boolean)
    )
    atomic_numbers: InitVar[Iterable[int]] = ()
    job: InitVar[Job | None] = None
    fetch: InitVar[bool] = True

    def __post_init__(self, atomic_numbers: Iterable[int], job: Job | None, fetch: bool) -> None:
        for option in fields(self):
            setattr(self, option.name, option.metadata["validate"](option.name, getattr(self, option.name)))
        if self.relaxer is None:
            job = job or infer_job(self.pressure_gpa, self.order)
            self.relaxer = select_default_potential(atomic_numbers, job, fetch=fetch)
        if self.order is None:
            is_built_in = get_registry_entry(self.relaxer) is not None
            is_ambient_default = is_built_in and self.ranker is None and not self.pressure_gpa
            self.order = "probability" if is_ambient_default else "enthalpy"

    @property
    def relaxation_settings(self) -> RelaxationSettings:
        """The settings for relaxing candidates."""
        return RelaxationSettings(self.pressure_gpa, self.fmax, self.max_steps, fixed_cell=self.cell is not None)

    @property
    def keep_cell(self) -> bool:
        """Whether a cell or a cell size was requested, so that results are not reduced to their primitive cells."""
        return self.z is not None or self.cell is not None

    @property
    def potentials(self) -> list[Any]:
        """The relaxer, followed by the ranker if there is one."""
        return [self.relaxer] if self.ranker is None else [self.relaxer, self.ranker]

    @property
    def constraints(self) -> dict[str, Any]:
        """The keyword arguments that constrain `UFlowGenerator.generate`."""
        return {name: getattr(self, name) for name in CONSTRAINT_OPTION_NAMES}

    def create_request(self, formula: FormulaLike | Composition, metadata: CheckpointMetadata) -> GenerationRequest:
        """Return the request for `formula`. Raise `ValueError` if the checkpoint or a potential does not cover it."""
        request = make_request(formula, metadata, **self.constraints)
        self.validate_elements(request.composition.counts)
        return request

    def create_disorder_request(self, nominal: NominalComposition) -> DisorderRequest | None:
        """Return the request for `nominal` if it is disordered, and otherwise None."""
        if not (self.disorder or nominal.is_fractional):
            return None
        return DisorderRequest(nominal, self.max_atoms, None if self.z is None else parse_z(self.z))

    def validate_formula(
        self, formula: FormulaLike, metadata: CheckpointMetadata, *, check_potentials: bool = True
    ) -> NominalComposition:
        """Return the ordered or disordered `formula`, or raise `ValueError` if the checkpoint does not cover it.

        With `check_potentials`, the potentials must also cover it.
        """
        nominal = parse_nominal_formula(formula)
        if self.create_disorder_request(nominal):
            validate_checkpoint_elements(nominal.amounts, str(nominal), metadata)
        else:
            make_request(nominal, metadata, **self.constraints)
        if check_potentials:
            self.validate_elements(nominal.amounts)
        return nominal

    def validate_max_atoms_usage(self, nominal: NominalComposition) -> None:
        """Raise `ValueError` if `max_atoms` is set although `nominal` is ordered, so that it would have no effect."""
        if self.create_disorder_request(nominal) is None:
            reject_max_atoms(self.max_atoms)

    def validate_elements(self, numbers: Collection[int]) -> None:
        """Raise `ValueError` if one of the `potentials` lacks any of the atomic `numbers`."""
        for potential in self.potentials:
            validate_elements(potential, numbers)


def get_option_fields(option_type: Any = PredictOptions) -> list[Field[Any]]:
    """Return the fields of `Options` that are keys of the `TypedDict` `option_type`, in definition order."""
    return [option for option in fields(Options) if option.name in option_type.__optional_keys__]


def validate_option_names(names: Iterable[str], option_type: Any = PredictOptions) -> None:
    """Raise `TypeError` if one of `names` is not a key of the `TypedDict` `option_type`."""
    valid_names = sorted(option_type.__optional_keys__)
    for name in names:
        if name not in valid_names:
            matches = get_close_matches(name, valid_names, n=1)
            advice = f"Did you mean {matches[0]!r}?" if matches else f"The options are {', '.join(valid_names)}"
            raise TypeError(f"unexpected keyword argument {name!r}. {advice}")


def create_options(values: Mapping[str, Any], option_type: Any = PredictOptions, **fixed: Any) -> Options:
    """Return `Options` from the caller's `values` and the values that the task has `fixed`.

    Raises `TypeError` if a key of `values` is not a key of the `TypedDict` `option_type`.
    """
    validate_option_names(values, option_type)
    return Options(**values, **fixed)
