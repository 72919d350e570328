"""The entry point of `ase-uflow`, and its table of commands."""

import gc
from importlib.metadata import version as get_installed_version
from typing import Annotated

from typer import Exit, Option

from .commands.assess import assess_structure
from .commands.generate import generate_structures
from .commands.identify import identify_pattern
from .commands.predict import predict_structures
from .commands.pressure import scan_pressures
from .commands.screen import screen_chemical_system, screen_formulas
from .commands.search import search_lowest_enthalpy
from .commands.seeds import export_seeds
from .commands.solve import solve_pattern
from .commands.structures import rank_structures, relax_structures
from .commands.supercell import build_supercell_file
from .commands.weights import fetch_potential_weights
from .errors import create_app, run_app
from .glossary import format_help

# With the default threshold, garbage collection during imports takes a tenth of a cold start.
GC_ALLOCATION_THRESHOLD = 100_000
PREDICTION_TERMS = ("formula unit", "potential", "candidate")
# The name, the function, and the glossary terms that the help text defines
COMMANDS = (
    ("predict", predict_structures, PREDICTION_TERMS),
    ("search", search_lowest_enthalpy, PREDICTION_TERMS),
    ("solve", solve_pattern, PREDICTION_TERMS),
    ("identify", identify_pattern, ("potential",)),
    ("pressure", scan_pressures, PREDICTION_TERMS),
    ("generate", generate_structures, ("formula unit",)),
    ("supercell", build_supercell_file, ()),
    ("relax", relax_structures, ("potential",)),
    ("rank", rank_structures, ("potential",)),
    ("seeds", export_seeds, ("formula unit",)),
    ("screen", screen_formulas, (*PREDICTION_TERMS, "campaign")),
    ("system", screen_chemical_system, (*PREDICTION_TERMS, "campaign")),
    ("assess", assess_structure, ("potential", "candidate")),
    ("fetch-weights", fetch_potential_weights, ("potential",)),
)

app = create_app("Predict crystal structures from a chemical formula. COMMAND --help describes each command.")
for name, command, terms in COMMANDS:
    app.command(name, description=format_help(command.__doc__ or "", terms))(command)


@app.callback(invoke_without_command=True)
def _show_version(
    version: Annotated[bool, Option("--version", description="Print the version and exit.")] = False,
) -> None:
    if version:
        print(f"ase-uflow {get_installed_version('ase_uflow')}")
        raise Exit


def main() -> None:
    """Run `ase-uflow` and exit the process."""
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    run_app(app)
