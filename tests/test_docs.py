"""The manual: its code blocks run, its links resolve, and the API reference is complete.

The blocks of a page run in order, in one temporary directory. A block directly below the comment
`<!-- not run: REASON -->` is only parsed.
"""

import ast
import doctest
import inspect
import re
import shlex
import shutil
import tomllib
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import ase.cli.main
import ase.io
import numpy as np
import pandas
import pytest
from ase.build import bulk
from ase.spacegroup import crystal
from markdown_it import MarkdownIt
from pymatgen.analysis.diffraction.xrd import XRDCalculator
from pymatgen.io.cif import CifWriter
from typer.main import get_command

import ase_uflow
from ase_uflow import calculators
from ase_uflow.cli.app import COMMANDS
from ase_uflow.cli.errors import EXIT_NOT_SOLVED
from ase_uflow.crystal.similarity import to_pymatgen
from ase_uflow.errors import FailureKind
from ase_uflow.info_keys import INFO_KEYS
from ase_uflow.potentials.registry import POTENTIALS
from ase_uflow.prediction.options import Options
from ase_uflow.training import fit_command
from ase_uflow.training.recipe import load_recipe
from tests.conftest import MODULE_BY_PROGRAM
from tests.disorder.helpers import build_fluorite_structure
from tests.helpers import REPOSITORY_ROOT, build_rutile, build_sample_crystals

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
REFERENCE_PAGE = REPOSITORY_ROOT / "docs/reference.md"
NOT_RUN_MARKER = re.compile(r"<!-- not run: \S.* -->\s*")
LANGUAGES = {"python", "sh", "toml", "text"}  # "text" is output
MAX_CANDIDATE_COUNT = 3
PEROVSKITE_SITES = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)]


class CodeBlock(NamedTuple):
    language: str
    source: str
    location: str  # "page:line"
    is_runnable: bool


def parse_page(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def read_code_blocks(page):
    tokens = parse_page(page)
    return [
        CodeBlock(token.info, token.content, f"{page.name}:{token.map[0] + 1}", not NOT_RUN_MARKER.fullmatch(before))
        for before, token in zip(["", *(token.content for token in tokens)], tokens, strict=False)
        if token.type in ("fence", "code_block")
    ]


def split_commands(source):
    """Return the words of each command in the shell block `source`."""
    lines = source.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


BLOCKS_BY_PAGE = {page: read_code_blocks(page) for page in PAGES}
BLOCKS = [block for blocks in BLOCKS_BY_PAGE.values() for block in blocks]
RUNNABLE_PAGES = [page for page, blocks in BLOCKS_BY_PAGE.items() if any(block.is_runnable for block in blocks)]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory of small files with the names that the manual gives to the user's own data."""
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "formulas.csv").write_text("formula\nMgO\nNaCl\n")

    reflections, two_theta = XRDCalculator("CuKa").get_pattern(to_pymatgen(build_rutile())), np.arange(10, 80, 0.02)
    intensities = 50 + 20 * np.exp(-(((two_theta[:, None] - reflections.x) / 0.1) ** 2)) @ reflections.y
    np.savetxt(directory / "scan.xy", np.column_stack([two_theta, np.random.default_rng(0).poisson(intensities)]))

    structures_by_name = {"train.csv": build_sample_crystals(), "val.csv": [bulk("MgO", "rocksalt", a=4.2)]}
    for name, structures in structures_by_name.items():
        cifs = [to_pymatgen(atoms).to(fmt="cif") for atoms in structures]
        pandas.DataFrame({"cif": cifs}).to_csv(directory / name, index=False)
    ase.io.write(directory / "cspbench.extxyz", bulk("KF", "rocksalt", a=5.35))
    ase.io.write(directory / "CaTiO3.cif", crystal("CaTiO", PEROVSKITE_SITES, spacegroup=221, cellpar=[3.85] * 3))
    CifWriter(build_fluorite_structure(), symprec=0.01).write_file(directory / "measured.cif")
    (directory / "polymorphs").mkdir()
    ase.io.write(directory / "polymorphs/rutile.cif", build_rutile())
    shutil.copytree(REPOSITORY_ROOT / "tests/cases/dft/vasprun_encut/a", directory / "dft/0001")
    return directory


@pytest.fixture
def _limit_work(monkeypatch):
    """Relax at most `MAX_CANDIDATE_COUNT` generated candidates for a formula, and start no worker processes."""
    validate_options = Options.__post_init__

    def validate_and_limit_options(options, *args):
        validate_options(options, *args)
        options.n = min(options.n, MAX_CANDIDATE_COUNT)

    monkeypatch.setattr(Options, "__post_init__", validate_and_limit_options)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


def run_shell_block(block, run_command):
    for words in split_commands(block.source):
        program, *arguments = (
            str(match) for word in words for match in ("*" in word and sorted(Path().glob(word))) or [word]
        )
        if program == "ase":
            ase.cli.main.main(args=arguments)
            continue
        assert program in MODULE_BY_PROGRAM, f"{block.location}: a block that calls {program} must be marked as not run"
        result = run_command(" ".join([program, *arguments]))
        # Whether a few candidates solve a pattern depends on the weights.
        expected_codes = (0, EXIT_NOT_SOLVED) if arguments[0] == "solve" else (0,)
        assert result.exit_code in expected_codes, f"{block.location}: {result.stderr}"


@pytest.mark.usefixtures("_limit_work")
@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, input_directory, run_command, tmp_path):
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    for block in (block for block in BLOCKS_BY_PAGE[page] if block.is_runnable):
        if block.language == "python":
            exec(compile(block.source, block.location, "exec"), {"__name__": "__main__"})
        elif block.language == "sh":
            run_shell_block(block, run_command)
        elif block.language == "toml":
            Path("recipe.toml").write_text(block.source)
            load_recipe("recipe.toml")


def test_code_blocks_have_a_known_language():
    assert [block.location for block in BLOCKS if block.language not in LANGUAGES] == []


def parse_command(program, name, *arguments):
    """Raise if the subcommand `name` of `program` does not accept `arguments`."""
    if (program, name) == ("ase-uflow-train", "fit"):
        fit_command._build_parser(program).parse_args(arguments)
    else:
        get_command(import_module(MODULE_BY_PROGRAM[program]).app).commands[name].make_context(name, list(arguments))


def test_parse_command_rejects_unknown_flag():
    with pytest.raises(Exception, match="--unknown"):
        parse_command("ase-uflow", "predict", "MgO", "--unknown")


@pytest.mark.parametrize(
    "block", [block for block in BLOCKS if not block.is_runnable], ids=lambda block: block.location
)
def test_marked_code_block_parses(block):
    if block.language == "python":
        for node in ast.walk(ast.parse(block.source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ase_uflow"):
                assert {alias.name for alias in node.names} <= set(dir(import_module(node.module)))
        return
    assert block.language == "sh"
    for words in split_commands(block.source):
        for index, word in enumerate(words):
            if word in MODULE_BY_PROGRAM:  # torchrun has it as an argument
                parse_command(*words[index:])


def get_anchors(page):
    """Return the anchors that GitHub gives to the headings of `page`."""
    tokens = parse_page(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY_ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    inline_tokens = [child for token in parse_page(page) for child in token.children or ()]
    links = [link for token in inline_tokens if (link := token.attrGet("href") or token.attrGet("src"))]
    for link in (link for link in links if "://" not in link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            assert anchor in get_anchors(target), link


@pytest.fixture(scope="module")
def reference_lines():
    return REFERENCE_PAGE.read_text(encoding="utf-8").splitlines()


def find_code_names(lines):
    """Return the text of each code span in `lines`, up to any opening parenthesis."""
    return {span.partition("(")[0] for line in lines for span in re.findall(r"`([^`]+)`", line)}


def test_reference_lists_public_names(reference_lines):
    expected = {*ase_uflow.__all__, *INFO_KEYS, *FailureKind, *(option.name for option in fields(Options))}
    expected |= {f"ase-uflow {name}" for name, *_ in COMMANDS}
    assert expected - find_code_names(reference_lines) == set()


FUNCTIONS = [function for name in ase_uflow.__all__ if inspect.isfunction(function := getattr(ase_uflow, name))]
FUNCTIONS += [ase_uflow.UFlowGenerator, ase_uflow.UFlowGenerator.generate, ase_uflow.UFlowGenerator.generate_many]
FUNCTIONS += [calculators.by_name, calculators.chgnet, calculators.nequix_oam, calculators.orb_v3]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_reference_lists_keyword_arguments(function, reference_lines):
    (row,) = (line for line in reference_lines if re.match(rf"\| \[?`{function.__name__}\(", line))
    parameters = inspect.signature(function).parameters.values()
    expected = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    assert expected - find_code_names([row]) == set()


@pytest.mark.usefixtures("_limit_work")
@pytest.mark.parametrize(
    "function",
    [function for function in FUNCTIONS if function not in (calculators.nequix_oam, calculators.orb_v3)],  # no weights
    ids=lambda function: function.__name__,
)
def test_docstring_example_runs(function, input_directory, tmp_path, monkeypatch):
    """The printed results are not compared, because they depend on the weights and on the number of candidates."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    namespace = {name: getattr(ase_uflow, name) for name in ase_uflow.__all__} | vars(calculators)
    namespace |= {"atoms": bulk("Cu"), "bulk": bulk}
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(function))
    assert examples
    for example in examples:
        exec(example.source, namespace)


def test_reference_lists_environment_variables(reference_lines):
    sources = (path.read_text(encoding="utf-8") for path in (REPOSITORY_ROOT / "ase_uflow").rglob("*.py"))
    expected = {name for source in sources for name in re.findall(r"ASE_UFLOW_\w+", source)}
    assert {name for name in find_code_names(reference_lines) if name.startswith("ASE_UFLOW_")} == expected


def test_potentials_page_lists_registry_entries():
    lines = (REPOSITORY_ROOT / "docs/potentials.md").read_text(encoding="utf-8").splitlines()
    assert set(POTENTIALS) - find_code_names(lines) == set()


def test_changelog_starts_with_current_version():
    version = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert re.search(r"(?m)^## (.+)", (REPOSITORY_ROOT / "CHANGELOG.md").read_text(encoding="utf-8"))[1] == version
