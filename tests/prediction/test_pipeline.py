import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow import PredictionError
from ase_uflow.errors import FailureKind
from ase_uflow.prediction.options import Options
from ase_uflow.prediction.pipeline import create_context, rank_sources
from ase_uflow.prediction.results import write_rank_info
from ase_uflow.search.sources import StructureSource
from tests.helpers import build_quartz, build_rutile
from tests.search.builders import build_copper, build_stacking


def rank_with_emt(structures, formula_atom_count=1, **values):
    options = Options(relaxer=EMT(), **values)
    context = create_context(options)
    return rank_sources([StructureSource(structures, context)], options, {}, context, formula_atom_count)


def test_rank_sources_lists_a_parent_with_its_distortion():
    distortion, parent = rank_with_emt([bulk("Cu", "sc", a=2.4)], fmax=0.002)
    assert distortion.info["enthalpy_per_atom"] < parent.info["enthalpy_per_atom"] - 0.1
    assert distortion.info["unstable"] is False
    assert parent.info["unstable"] is True
    assert distortion.info["distortion_of"] == "Pm-3m"
    assert parent.info["spacegroup_symbol"] == "Pm-3m"


def test_rank_sources_keeps_a_requested_spacegroup():
    (atoms,) = rank_with_emt([build_copper("sc")], spacegroup=221)
    assert atoms.info["spacegroup_number"] == 221
    assert "unstable" not in atoms.info


def test_rank_sources_returns_a_multiple_of_the_formula():
    assert len(rank_with_emt([build_copper()], formula_atom_count=3)[0]) == 3


def test_rank_sources_counts_excluded_polytypes():
    sequences = ["ABCACB", "ABABAC", "ABCAB", "ABCABACB", "ABCABCAB"]
    structures = [build_stacking(sequence) for sequence in sequences]
    for atoms, prior in zip(structures, (0.3, 0.2, 0.1, 0.002, 0.001), strict=True):
        atoms.info["uflow_prior"] = prior
    ranking = rank_with_emt(structures, order="probability", spacegroup=1)
    polytype_count = sum(atoms.info.get("polytypes", 0) for atoms in ranking)
    assert polytype_count >= 1
    assert [reason.kind for _, reason in ranking.rejected] == [FailureKind.POLYTYPE] * polytype_count


def test_rank_sources_raises_if_every_relaxation_fails():
    with pytest.raises(PredictionError, match=r"no candidate survived relaxation \(1 failed\)") as raised:
        rank_with_emt([bulk("Fe")])
    assert [failure.kind for failure in raised.value.failures] == [FailureKind.CALCULATOR_ERROR]


def test_rank_sources_warns_at_the_caller_if_the_calculator_raises():
    with pytest.warns(UserWarning, match="the calculator raised for 1 candidates") as warnings:
        ranking = rank_with_emt([build_copper(), bulk("Fe")])
    assert warnings[0].filename == __file__
    assert [reason.kind for _, reason in ranking.rejected] == [FailureKind.CALCULATOR_ERROR]


def test_create_context_drops_a_ranker_that_equals_the_relaxer():
    calculator = EMT()
    assert create_context(Options(relaxer=calculator, ranker=calculator)).ranker is None


@pytest.mark.parametrize(
    ("atoms", "expected_type"),
    [
        (bulk("MgO", "rocksalt", a=4.2), "rock salt"),
        (build_rutile().repeat((1, 2, 1)), "rutile"),
        (build_quartz(), "quartz"),
    ],
    ids=["primitive", "supercell", "chiral"],
)
def test_write_rank_info_names_the_structure_type_in_any_cell(atoms, expected_type):
    write_rank_info(atoms, 2, "enthalpy", exact_symmetry=False)
    assert atoms.info["rank"] == 2
    assert atoms.info["structure_type"] == expected_type
