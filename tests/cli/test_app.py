from importlib.metadata import version

import pytest
from typer.main import get_command

from ase_uflow.cli.app import app
from ase_uflow.cli.glossary import DEFINITIONS
from ase_uflow.diffraction.options import SolveOptions
from ase_uflow.prediction.option_types import PredictOptions
from ase_uflow.pressure.options import ScanOptions
from ase_uflow.screening.options import HullOptions
from tests.helpers import run_python

COMMANDS = get_command(app).commands
GENERATION_FLAGS = (
    "-n --n -z --z --supercells --no-supercells --seed --rng --checkpoint --steps --templates --bf16 --no-bf16"
)
RELAXATION_FLAGS = "--relaxer --fmax --max-steps --workers"
PRESSURE_FLAGS = "--pressure --pressure-gpa"
PREDICTION_FLAGS = f"{GENERATION_FLAGS} {RELAXATION_FLAGS} {PRESSURE_FLAGS} --top --spacegroup --cell"
FLAGS_BY_COMMAND = {
    "predict": f"{PREDICTION_FLAGS} --order --ranker --relax-all --plot",
    "solve": f"{PREDICTION_FLAGS} --wavelength --plot",
    "pressure": f"{GENERATION_FLAGS} {RELAXATION_FLAGS} --gpa --spacegroup --relax-all --plot",
    "generate": f"{GENERATION_FLAGS} --spacegroup --cell --sample --symmetry --no-symmetry",
    "relax": f"{RELAXATION_FLAGS} {PRESSURE_FLAGS}",
    "rank": "--top --pressure --ranker --plot",
    "seeds": f"{GENERATION_FLAGS} --spacegroup --cell --sample -f --format --species --root",
    "screen": f"{PREDICTION_FLAGS} --order --ranker --relax-all --csv --scheduler",
    "system": f"{GENERATION_FLAGS.replace('-z --z', '')} {RELAXATION_FLAGS} {PRESSURE_FLAGS} --top --ranker "
    "--relax-all --max-atoms --limit --dry-run --plot --csv --scheduler",
}
PRINT_MODULES_SCRIPT = """
import atexit, sys
atexit.register(lambda: print("loaded", *sys.modules))
from ase_uflow.cli.app import main
main()
"""


def test_main_prints_version(run_command):
    result = run_command("ase-uflow --version")
    assert result.exit_code == 0
    assert result.stdout == f"ase-uflow {version('ase_uflow')}\n"


@pytest.mark.parametrize(("name", "expected_flags"), FLAGS_BY_COMMAND.items())
def test_command_keeps_released_flags(name, expected_flags):
    flags = {flag for parameter in COMMANDS[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert flags >= {"-o", "--output", "--overwrite", "--device", *expected_flags.split()}


@pytest.mark.parametrize(
    ("name", "option_type"),
    [
        ("predict", PredictOptions),
        ("screen", PredictOptions),
        ("solve", SolveOptions),
        ("pressure", ScanOptions),
        ("system", HullOptions),
    ],
)
def test_command_has_exactly_the_library_options(name, option_type):
    parameter_names = {parameter.name for parameter in COMMANDS[name].params} - {"n"}
    if name == "system":  # its max_atoms limits the formulas, and is not the option of disordered supercells
        parameter_names.remove("max_atoms")
    assert parameter_names & PredictOptions.__optional_keys__ == option_type.__optional_keys__ - {"n"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_defines_the_terms_that_it_uses(run_command, name):
    result = run_command(f"ase-uflow {name} --help")
    assert result.exit_code == 0
    text = " ".join(result.stdout.split())
    undefined_terms = [term for term, definition in DEFINITIONS.items() if term in text and definition not in text]
    assert undefined_terms == []


@pytest.mark.parametrize("arguments", [["--help"], ["predict", "sio2"], ["predict", "C997H"]])
def test_main_defers_slow_imports_for_help_and_invalid_input(arguments):
    stdout = run_python("-c", PRINT_MODULES_SCRIPT, *arguments, check=False).stdout
    loaded_modules = set(stdout.rpartition("loaded")[2].split())
    assert "typer" in loaded_modules
    assert not {"torch", "pymatgen.core", "matplotlib"} & loaded_modules
