"""The arguments and options that several commands share, and the parsers for their values."""

import inspect
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import Field, dataclass
from functools import partial, wraps
from operator import getitem
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from typer import Argument, Option

from .._utils.validation import make_value_error
from ..prediction.option_types import PredictOptions
from ..prediction.options import get_option_fields

# typer does not resolve `type` aliases, so these are plain assignments.
FormulaArgument = Annotated[
    str, Argument(description="A chemical formula, such as SrTiO3 or 'Ca(OH)2'.", show_default=False)
]
FilesArgument = Annotated[
    list[Path], Argument(description="Structure files, or directories of them.", show_default=False)
]
DeviceOption = Annotated[
    str | None,
    Option(description="The PyTorch device, such as cpu, cuda or cuda:1. By default CUDA, if it is available."),
]
OutputOption = Annotated[
    Path | None,
    Option(
        "-o",
        "--output",
        description="Write the structures to this file, in an ASE format such as .extxyz, .cif or .db.",
    ),
]
PlotOption = Annotated[Path | None, Option(description="Plot the results to this .png, .svg or .pdf file.")]
OverwriteOption = Annotated[bool, Option("--overwrite", description="Replace existing output files.")]
WorkersOption = Annotated[
    int | None, Option(description="The number of worker processes. By default one per CPU core.")
]
SampleOption = Annotated[
    bool,
    Option(
        "--sample", description="Sample independently, with repeats, instead of taking the most probable structures."
    ),
]

type Command = Callable[..., None]


def parse_z(text: str) -> list[int]:
    """Return the integers in `text`, a comma-separated list of integers and inclusive ranges such as "1-4,8"."""
    values: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", item)
        item_values = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not item_values:
            raise make_value_error("z", "be positive integers, written as 4, 2,4 or 1-4", text)
        values += item_values
    return values


def parse_numbers(name: str, text: str) -> list[float]:
    """Return the numbers in `text`, separated by commas or spaces, or raise a `ValueError` that names `name`."""
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise make_value_error(name, "be numbers separated by commas", text) from None


def parse_potential(text: str, name: str = "potential") -> Any:
    """Return `text` if it is a plain name, or the result of calling it if it has the form "module:function".

    This imports and runs code, so `text` must come from the command line and never from a file.
    """
    if ":" not in text:
        return text
    sys.path.append(str(Path.cwd()))  # last, so that a file in the working directory cannot shadow a package
    try:
        return resolve_name(text)()
    except Exception as error:  # the user's code may raise any type
        cause = f"It raised {type(error).__name__}: {error}"
        raise make_value_error(name, "name a function that returns an ASE calculator", text, cause) from error


@dataclass(frozen=True)
class OptionSyntax:
    """The command-line form of a field of `Options`.

    Attributes:
        flags: The flags, if they are not typer's default for the field name.
        value_type: The type that typer parses. By default the type of the field's default, or `str` if that is None.
        parse: Converts the parsed value to the Python value.
        hint: A sentence that is appended to the field's description in the help text.
    """

    flags: tuple[str, ...] = ()
    value_type: type | None = None
    parse: Callable[[Any], Any] = lambda value: value
    hint: str = ""


CALCULATOR_HINT = "For an ASE calculator, write module:function, where the function returns the calculator."
# A field that is not listed has the default syntax.
OPTION_SYNTAX = {
    "n": OptionSyntax(flags=("-n", "--n")),
    "z": OptionSyntax(flags=("-z", "--z"), parse=parse_z, hint="Examples: 4, 2,4 or 1-4."),
    "pressure_gpa": OptionSyntax(flags=("--pressure", "--pressure-gpa")),
    "cell": OptionSyntax(parse=partial(parse_numbers, "cell"), hint="Example: 5.4,5.4,7.6,90,90,90."),
    "relaxer": OptionSyntax(parse=partial(parse_potential, name="relaxer"), hint=CALCULATOR_HINT),
    "ranker": OptionSyntax(parse=partial(parse_potential, name="ranker"), hint=CALCULATOR_HINT),
    "relax_all": OptionSyntax(flags=("--relax-all",)),
    "disorder": OptionSyntax(flags=("--disorder",)),
    "max_atoms": OptionSyntax(value_type=int),
    "rng": OptionSyntax(flags=("--seed", "--rng")),
    "bf16": OptionSyntax(value_type=bool),
}


def _get_syntax(option: Field[Any]) -> OptionSyntax:
    return OPTION_SYNTAX.get(option.name, OptionSyntax())


def _create_parameter(option: Field[Any]) -> inspect.Parameter:
    """Return the keyword parameter from which typer builds the flag for `option`."""
    syntax = _get_syntax(option)
    value_type = syntax.value_type or (str if option.default is None else type(option.default))
    help_text = f"{option.metadata['description']} {syntax.hint}".strip()
    annotation = getitem(Annotated, (value_type | None, Option(*syntax.flags, description=help_text)))
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation)


def add_prediction_options(
    *names: str, exclude: Collection[str] = (), option_type: Any = PredictOptions
) -> Callable[[Command], Command]:
    """Return a decorator that adds fields of `Options` to a command as flags.

    typer builds flags from a function's signature, so the decorator extends the signature. The command receives the
    parsed values that are not None as `**options`.

    Args:
        names: The fields to add. By default all keys of `option_type`.
        exclude: Fields to omit. The parameters that the command declares itself are always omitted.
        option_type: The `TypedDict` of the options that the library function accepts.
    """

    def decorate(command: Command) -> Command:
        declared_parameters = {
            name: parameter
            for name, parameter in inspect.signature(command).parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        }
        added_options = [
            option
            for option in get_option_fields(option_type)
            if (option.name in names or not names) and option.name not in (*exclude, *declared_parameters)
        ]
        parameters = [*declared_parameters.values(), *map(_create_parameter, added_options)]

        @wraps(command)
        def run_command(**arguments: Any) -> None:
            for option in added_options:
                if (value := arguments.pop(option.name)) is not None:
                    arguments[option.name] = _get_syntax(option).parse(value)
            command(**arguments)

        vars(run_command)["__signature__"] = inspect.Signature(parameters)
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate
