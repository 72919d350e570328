"""Recipes: TOML files that set the architecture and the training parameters. The defaults are the uFlowCSP paper's.

The field names are the keys of a recipe, and are stored in `run.json` and in a checkpoint's history.
"""

import tomllib
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ase_uflow._utils.validation import make_value_error, validate_choice, validate_positive_number
from ase_uflow.model.architecture import Architecture

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"


@dataclass(frozen=True)
class OptimizerConfig:
    """The settings that the `[flow]`, `[proposer]` and `[scorer]` tables share."""

    epochs: float = 700
    batch: int = 256  # structures in each step, summed over all devices
    optimizer: Literal["adamw", "muon"] = "adamw"  # "muon": Muon for the blocks' matrices, and AdamW for the rest
    learning_rate: float = 1e-4
    table_rate: float = 0.01  # learning rate of the structure-type embeddings, whose gradients are sparse
    weight_decay: float = 0.0
    warmup: float = 0.0  # initial fraction of the run over which the learning rate rises linearly
    decay: float = 0.0  # final fraction of the run over which the learning rate falls linearly to zero
    ema: float = 0.999  # decay of the exponential moving average of the weights
    substitution: float = 0.0  # probability that augmentation replaces an element with a frequent substitute
    substitution_until: float = 1.0  # fraction of the run after which substitution stops

    def __post_init__(self) -> None:
        for name in ("epochs", "batch", "learning_rate"):
            validate_positive_number(name, getattr(self, name))


@dataclass(frozen=True)
class FlowRecipe(OptimizerConfig):
    """The `[flow]` table."""

    flow_ratio: float = 0.25  # fraction of examples with r = t
    meanflow_from: float = 0.0  # fraction of the run before which every example has r = t
    pinned: float = 0.0  # fraction of examples with t = 1, and of intervals with r = 0
    time_mean: float = -0.4  # mean of the logit of the times
    time_std: float = 1.0  # standard deviation of the logit of the times
    weight_power: float = 1.0  # the loss weight is (error + 0.001) ** -weight_power
    tangent: Literal["data", "network"] = "data"  # source of the velocity in the Jacobian-vector product
    label_dropout: float = 0.8  # fraction of examples without their symmetry label
    code_dropout: float = 0.2  # fraction of examples without their structure type, which a new label also lacks
    # The substitution probability is multiplied by (6 / members of the type) ** substitution_balance, with at most 40
    # members counted, so that a rare type is learnt from its code and a common one also from its chemistry.
    substitution_balance: float = 0.0
    orbit_substitution: float = 0.0  # fraction of typed examples in which some orbits of one element get another
    guidance: float = 1.5  # classifier-free guidance scale, used with symmetry = "system"
    balance: float = 0.0  # the sample weight is (frequency of the label) ** -balance
    spare_large: bool = True  # whether that frequency is multiplied by the cost of a structure with many orbits


@dataclass(frozen=True)
class ProposerRecipe(OptimizerConfig):
    """The `[proposer]` table."""

    dropout: float = 0.0
    # Exponent of the sample weights that favour observed structures and those near the convex hull. 0 disables them.
    laboratory: float = 0.0
    # The sample weight is multiplied by (number of elements) ** -simplicity. Compounds of few elements are rare in the
    # data, have the most polymorphs, and are the most frequent queries.
    simplicity: float = 0.0
    time_share: float = 0.1  # fraction of a budget in minutes


@dataclass(frozen=True)
class ScorerRecipe(OptimizerConfig):
    """The `[scorer]` table. Here `batch` counts episodes, each with up to 64 query structures."""

    laboratory: float = 0.0  # as for the proposer
    time_share: float = 0.03  # fraction of a budget in minutes


@dataclass(frozen=True)
class Recipe:
    """A whole recipe file."""

    model: Architecture = field(default_factory=Architecture)
    flow: FlowRecipe = field(default_factory=FlowRecipe)
    proposer: ProposerRecipe = field(default_factory=ProposerRecipe)
    scorer: ScorerRecipe = field(default_factory=ScorerRecipe)
    seed: int = 0
    keep_parent_types: bool = True  # with `--init`, whether to keep the structure types that the data lack


def _parse_setting(name: str, value: Any, expected_type: Any) -> Any:
    """Validate `value` against `expected_type`, and convert a table into its dataclass."""
    if is_dataclass(expected_type) and isinstance(expected_type, type) and isinstance(value, dict):
        field_types = get_type_hints(expected_type)
        for key in sorted(value):
            validate_choice(f"a key of {name}", key, tuple(field_types))
        return expected_type(**{key: _parse_setting(key, item, field_types[key]) for key, item in value.items()})
    if get_origin(expected_type) is Literal:
        return validate_choice(name, value, get_args(expected_type))
    if type(value) is not expected_type and not (expected_type is float and type(value) is int):
        raise make_value_error(name, f"be of type {expected_type.__name__}", value)
    return value


def _read_settings(recipe: str | Path, directory: Path, descendants: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the settings of `recipe`, merged over those of the recipe that it `extends`.

    A relative path is resolved in `directory`. `descendants` are the files that extend this one.
    """
    shipped = {path.stem: path for path in RECIPE_DIRECTORY.glob("*.toml")}
    path = shipped.get(str(recipe), directory / recipe).resolve()
    if not path.is_file():
        raise make_value_error("recipe", f"be a file or a shipped name ({', '.join(sorted(shipped))})", str(recipe))
    if path in descendants:
        raise ValueError(f"{path}: a recipe must not extend itself, directly or through other recipes")
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path}: a recipe must be valid TOML; got the error: {error}") from error
    if "extends" not in settings:
        return settings
    base = _read_settings(settings.pop("extends"), path.parent, (*descendants, path))
    return base | {key: base.get(key, {}) | item if isinstance(item, dict) else item for key, item in settings.items()}


def load_recipe(recipe: str | Path) -> Recipe:
    """Load and validate `recipe`, which is a shipped name or the path of a TOML file."""
    return _parse_setting("recipe", _read_settings(recipe, Path()), Recipe)
