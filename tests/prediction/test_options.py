import inspect
import re
from annotationlib import Format, get_annotations
from dataclasses import fields
from typing import Unpack, get_args, get_origin, get_type_hints

import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

import ase_uflow
from ase_uflow import predict, relax
from ase_uflow.prediction.option_records import apply_stored_defaults, create_record
from ase_uflow.prediction.option_types import PredictOptions
from ase_uflow.prediction.options import Options, create_options, get_option_fields
from ase_uflow.pressure.options import ScanOptions

OPTION_TYPES = {option.name: option.type for option in fields(Options)}


def test_predict_options_equal_the_fields_of_options():
    assert get_type_hints(PredictOptions) == OPTION_TYPES


@pytest.mark.parametrize(
    ("function_name", "excluded_names"),
    [
        ("predict", set()),
        ("scan_pressure", {"top", "pressure_gpa", "cell", "order", "ranker", "disorder", "max_atoms"}),
        ("solve", {"n", "order", "ranker", "relax_all"}),
        ("screen", set()),
        ("screen_system", {"z", "spacegroup", "cell", "order", "disorder", "max_atoms"}),
    ],
)
def test_public_functions_declare_their_options(function_name, excluded_names):
    function = getattr(ase_uflow, function_name)
    annotation = get_annotations(function, format=Format.FORWARDREF)["options"]
    assert get_origin(annotation) is Unpack
    expected = {name: hint for name, hint in OPTION_TYPES.items() if name not in excluded_names}
    assert get_type_hints(get_args(annotation)[0]) == expected


@pytest.mark.parametrize("option", fields(Options), ids=lambda option: option.name)
def test_predict_documents_options_and_defaults(option):
    entry = re.search(rf"(?m)^    {option.name}: (.*(?:\n {{8}}.*)*)", inspect.getdoc(predict))
    text = " ".join(entry[1].split())
    if option.name == "relaxer":
        assert text.partition("By default")[2] == option.metadata["description"].partition("By default")[2]
    else:
        default = "" if option.default is None else f" By default {option.default}."
        assert text == option.metadata["description"] + default


@pytest.mark.parametrize(
    ("name", "value", "constraint"),
    [
        ("pressure_gpa", float("nan"), "be between 0 and 1000 GPa"),
        ("pressure_gpa", -1, "be between 0 and 1000 GPa"),
        ("pressure_gpa", 1e9, "be between 0 and 1000 GPa"),
        ("top", 0, "be a positive integer"),
        ("top", None, "be a positive integer"),
        ("fmax", 0, "be a positive number"),
        ("n", 10**6, "be at most 10,000"),
        ("max_steps", -1, "be a positive integer"),
        ("relax_all", "yes", "be True or False"),
        ("relaxer", "mace", "be one of"),
        ("relaxer", "ase.calculators.emt:EMT", "be one of"),
        ("ranker", EMT, "be one of"),
        ("workers", 0, "be a positive integer"),
        ("generator", "mp20", "be a UFlowGenerator"),
        ("order", "energy", "be one of 'probability', 'enthalpy'"),
    ],
)
def test_predict_rejects_invalid_options(name, value, constraint):
    with pytest.raises(ValueError, match=f"^{name} must {constraint}.*; got {re.escape(repr(value))}"):
        predict("NaCl", **{name: value})


def test_relax_rejects_an_import_path_as_potential_name():
    with pytest.raises(ValueError, match=r"must be one of.*; got 'ase.calculators.emt:EMT'"):
        relax(bulk("Cu"), calculator="ase.calculators.emt:EMT")


def test_predict_rejects_generator_options_with_a_generator(generator):
    with pytest.raises(ValueError, match=r"^steps must be omitted.*; got 3\. Use UFlowGenerator\(steps=3\)"):
        predict("NaCl", generator=generator, steps=3)


@pytest.mark.parametrize("name", ["top", "unknown"])
def test_create_options_rejects_keys_outside_the_option_type(name):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
        create_options({name: 1}, ScanOptions)


def test_get_option_fields_keeps_the_definition_order():
    assert [option.name for option in get_option_fields(ScanOptions)][:4] == ["n", "z", "spacegroup", "relaxer"]


def test_create_record_identifies_a_calculator_by_its_parameters():
    record = create_record(Options(relaxer=EMT(asap_cutoff=True), ranker="chgnet"))
    assert record["relaxer"] == 'emt{"asap_cutoff": true}'
    assert record["ranker"] == "chgnet"


def test_apply_stored_defaults_uses_the_behaviour_of_earlier_versions():
    record = apply_stored_defaults({"n": 7})
    assert record["n"] == 7
    assert record["order"] == "enthalpy"
    assert record["top"] == 5
