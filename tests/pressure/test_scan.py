import ase.io
import pytest

from ase_uflow import relax, scan_pressure
from ase_uflow.pressure.trajectories import select_search_pressures

PRESSURES = [0, 10, 20, 40]


@pytest.fixture(scope="module")
def sodium_chloride():
    """With z=1, rock salt and CsCl are among the first candidates of any reasonable weights."""
    return scan_pressure("NaCl", PRESSURES, n=6, z=1, workers=1)


def test_scan_pressure_locates_the_transition_at_equal_enthalpy(sodium_chloride):
    (transition,) = sodium_chloride.transitions
    assert transition.before.info["structure_type"] == "rock salt"
    assert transition.after.info["structure_type"] == "CsCl"
    before, after = relax([transition.before, transition.after], pressure_gpa=transition.pressure_gpa, workers=1)
    assert before.info["enthalpy_per_atom"] == pytest.approx(after.info["enthalpy_per_atom"], abs=0.003)


def test_scan_pressure_locates_the_transition_in_a_wide_interval(sodium_chloride):
    (transition,) = scan_pressure("NaCl", [0, 60], n=2, z=1, workers=1).transitions
    assert transition.pressure_gpa == pytest.approx(sodium_chloride.transitions[0].pressure_gpa, abs=1)


def test_scan_pressure_extends_stable_phases_to_every_pressure(sodium_chloride):
    assert [list(stable.phase.structures) for stable in sodium_chloride.ranges] == [PRESSURES, PRESSURES]


def test_rows_describe_stability_ranges(sodium_chloride):
    rows = sodium_chloride.rows()
    assert [(row["from_gpa"], row["to_gpa"]) for row in rows] == [stable[:2] for stable in sodium_chloride.ranges]
    assert [row["extrapolated"] for row in rows] == [True, True]
    assert rows[0]["a"] == pytest.approx(5.4, abs=0.3)


def test_plot_shades_the_extrapolated_pressures(sodium_chloride):
    marks = {pressure: atoms.info.get("extrapolated") for pressure, atoms in sodium_chloride.stable_structures.items()}
    assert marks == {0: None, 10: False, 20: True, 40: True}
    (span,) = sodium_chloride.plot().axes[0].patches
    assert (span.get_label(), span.get_x(), span.get_width()) == ("extrapolated", 15, 25)


def test_plot_labels_the_phases(sodium_chloride, tmp_path):
    labels = {line.get_label() for line in sodium_chloride.plot(tmp_path / "scan.png").axes[0].lines}
    assert labels >= {"Fm-3m rock salt", "Pm-3m CsCl"}


@pytest.mark.parametrize("pressures", [[5], [0, 0], [0, -1], 5, [0, float("nan")], range(202)], ids=str)
def test_scan_pressure_rejects_invalid_pressures(pressures):
    with pytest.raises(ValueError, match=r"^pressures_gpa must"):
        scan_pressure("NaCl", pressures)


def test_scan_pressure_rejects_options_that_it_sets():
    with pytest.raises(TypeError, match="unexpected keyword argument 'order'"):
        scan_pressure("NaCl", PRESSURES, order="probability")


@pytest.mark.parametrize(("pressures", "expected"), [([0, 5], {0, 5}), (list(range(11)), {0, 2, 5, 10})])
def test_select_search_pressures_includes_both_ends(pressures, expected):
    assert select_search_pressures(pressures) == expected


def test_pressure_command_prints_and_writes_the_phases(run_command):
    result = run_command("ase-uflow pressure Cu --gpa 0:10:4 -n 3 --relaxer ase.calculators.emt:EMT -o phases.extxyz")
    assert result.exit_code == 0
    assert "0.0 to " in result.stdout
    assert "to 10.0" in result.stdout
    assert "by emt" in result.stdout
    assert ase.io.read("phases.extxyz").info["potential"] == "emt"
