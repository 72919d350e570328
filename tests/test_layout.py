"""Import order, packaging, the lazy public names and their documentation."""

import ast
import inspect
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

import ase_uflow
from ase_uflow import calculators
from tests.helpers import REPOSITORY_ROOT

# Each layer may import only the layers before it.
LAYERS = [
    *("errors", "info_keys", "_compat", "_utils", "crystal", "io", "reporting", "model", "disorder"),
    *("generation", "potentials", "calculators", "relaxation", "search", "prediction", "global_search", "pressure"),
    *("diffraction", "screening", "stability", "seeds", "cli", "training"),
]
GPU_NODE_LIBRARIES = {"torch", "numpy", "safetensors"}
PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def get_module_name(path):
    parts = path.relative_to(REPOSITORY_ROOT).with_suffix("").parts
    return ".".join(("ase_uflow", *parts) if parts[0] == "training" else parts).removesuffix(".__init__")


PATH_BY_MODULE = {
    get_module_name(path): path
    for directory in ("ase_uflow", "training")
    for path in sorted((REPOSITORY_ROOT / directory).rglob("*.py"))
}


def parse_module(module):
    return ast.parse(PATH_BY_MODULE[module].read_bytes())


def find_imports(module, nodes):
    """Yield the absolute name of each module that the import statements among the `nodes` of `module` refer to."""
    package = module if PATH_BY_MODULE[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield submodule if (submodule := f"{parent}.{alias.name}") in PATH_BY_MODULE else parent


@pytest.fixture(scope="module")
def import_graph():
    """The package modules that each module imports, including lazily and under `TYPE_CHECKING`."""
    return {
        module: {name for name in find_imports(module, ast.walk(parse_module(module))) if name.startswith("ase_uflow")}
        for module in PATH_BY_MODULE
    }


def test_layers_list_every_subpackage():
    assert {module.split(".")[1] for module in PATH_BY_MODULE if module != "ase_uflow"} == set(LAYERS)


def test_imports_refer_to_existing_modules(import_graph):
    assert set().union(*import_graph.values()) - set(PATH_BY_MODULE) == set()


def test_imports_follow_layer_order(import_graph):
    def get_layer_index(module):
        # The top-level package exposes every layer of the library, so only the applications may import it.
        return LAYERS.index("seeds") + 0.5 if module == "ase_uflow" else LAYERS.index(module.split(".")[1])

    violations = [
        f"{module} imports {imported}"
        for module, imports in import_graph.items()
        for imported in imports
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


def test_imports_have_no_cycle(import_graph):
    TopologicalSorter(import_graph).prepare()  # raises CycleError, which lists the modules


def test_library_imports_are_relative():
    violations = [
        f"{module}: {ast.unparse(node)}"
        for module in PATH_BY_MODULE
        if not module.startswith("ase_uflow.training")
        for node in ast.walk(parse_module(module))
        if isinstance(node, ast.Import | ast.ImportFrom) and re.search(r"\b(ase_uflow|training)\b", ast.unparse(node))
    ]
    assert violations == []


def test_package_does_not_import_unittest():
    for module in PATH_BY_MODULE:
        imports = find_imports(module, ast.walk(parse_module(module)))
        assert "unittest" not in {name.partition(".")[0] for name in imports}, module


def expand_ruff_pattern(pattern):
    """Return the files that a glob `pattern` with at most one {a,b} group matches, and assert that each part does."""
    prefix, choices, suffix = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", pattern).groups()
    paths = []
    for choice in choices.split(","):
        matches = list(REPOSITORY_ROOT.glob(prefix + choice + suffix))
        assert matches, prefix + choice + suffix
        paths += matches
    return paths


def test_gpu_node_modules_import_only_gpu_node_modules_and_libraries():
    patterns = PYPROJECT["tool"]["ruff"]["per-file-target-version"]
    modules = {get_module_name(path) for pattern in patterns for path in expand_ruff_pattern(pattern)}
    assert {"ase_uflow.training.fit_command", "ase_uflow.training.device_check"} <= modules
    violations = [
        f"{module} imports {name}"
        for module in modules
        for name in find_imports(module, parse_module(module).body)
        if name not in modules and name.partition(".")[0] not in GPU_NODE_LIBRARIES | sys.stdlib_module_names
    ]
    assert violations == []


def test_pyproject_lists_every_package():
    packages = {
        module if path.name == "__init__.py" else module.rpartition(".")[0] for module, path in PATH_BY_MODULE.items()
    }
    assert PYPROJECT["tool"]["setuptools"]["packages"] == sorted(packages)


def test_code_map_lists_layers_in_order():
    manual = (REPOSITORY_ROOT / "docs/method.md").read_text(encoding="utf-8")
    assert re.findall(r"(?m)^\| `(\w+)(?:/|\.py)`", manual) == LAYERS


def test_lazy_names_equal_type_checking_imports():
    module_by_name = {
        alias.asname: node.module
        for node in ast.walk(parse_module("ase_uflow"))
        if isinstance(node, ast.ImportFrom) and node.level == 1
        for alias in node.names
    }
    assert module_by_name == ase_uflow._MODULE_BY_NAME


@pytest.mark.parametrize("name", ase_uflow.__all__)
def test_getattr_resolves_public_name(name):
    assert getattr(ase_uflow, name).__name__ == name
    assert name in dir(ase_uflow)


def test_getattr_rejects_unknown_name():
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        _ = ase_uflow.missing


DOCUMENTED = [
    getattr(ase_uflow, name) for name in ase_uflow.__all__ if not name.endswith("Error") and name != "Ranking"
]
DOCUMENTED += [ase_uflow.UFlowGenerator.generate, ase_uflow.UFlowGenerator.generate_many]
DOCUMENTED += [calculators.by_name, calculators.chgnet, calculators.orb_v3]


@pytest.mark.parametrize("function", DOCUMENTED, ids=lambda function: function.__name__)
def test_public_docstring_has_parameters_example_and_result(function):
    docstring = inspect.getdoc(function)
    entries = re.findall(r"(?m)^    ([\w, *]+):", docstring)
    documented_parameters = {name.lstrip("*") for entry in entries for name in entry.split(", ")}
    assert set(inspect.signature(function).parameters) - {"self"} <= documented_parameters
    assert ">>>" in docstring
    if not inspect.isclass(function) and function.__module__ != calculators.__name__:
        assert "Returns:" in docstring
