import re
import shutil
import warnings

import ase.io
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow import rank, read_structures
from ase_uflow.errors import PredictionError
from ase_uflow.io.writers import write_structures
from tests.io.helpers import (
    CASES_DIRECTORY,
    format_castep_output,
    format_espresso_output,
    format_outcar,
    format_vasprun,
)

FCC, BCC = bulk("Cu"), bulk("Cu", "bcc", a=2.9)


@pytest.fixture
def rank_case(run_command, tmp_path):
    def run_rank(case_name):
        shutil.copytree(CASES_DIRECTORY / "dft" / case_name, tmp_path / "runs")
        return run_command("ase-uflow rank runs -o ranked.extxyz")

    return run_rank


@pytest.fixture
def write_files(tmp_path):
    def write_texts(**text_by_name):
        for name, text in text_by_name.items():
            (tmp_path / name).write_text(text)
        return [tmp_path / name for name in text_by_name]

    return write_texts


@pytest.mark.parametrize(
    ("case_name", "message"),
    [
        ("vasprun_encut", r"same cutoff; got ENCUT=300 eV \(runs.a.*ENCUT=520 eV \(runs.b"),
        ("outcar_encut", r"same cutoff; got ENCUT=300 eV \(runs.a.*ENCUT=520 eV \(runs.b"),
        ("vasprun_metagga", "same functional; got GGA=PE .* METAGGA=R2SCAN"),
        ("vasprun_potcar", "same pseudopotentials; got .*Na_pv .*Na_sv"),
        ("outcar_mixed_pressure", r"one pressure in GPa; got \[0.0, 40.0\]"),
    ],
)
def test_rank_command_rejects_mixed_settings(rank_case, case_name, message):
    result = rank_case(case_name)
    assert result.exit_code == 1
    assert re.fullmatch(f"Error: .*{message}.*\n", result.stderr)


@pytest.mark.parametrize(
    ("case_name", "expected_directories", "expected_warnings"),
    [
        ("vasprun_nelm", ["a"], ["left out 1 unconverged electronic steps: runs/b/vasprun.xml"]),
        ("outcar_stopped", ["a"], ["left out 1 stopped calculation: runs/b/OUTCAR"]),
        ("outcar_profile", ["a", "b"], []),
        ("vasprun_renamed", ["a"], []),
    ],
)
def test_rank_command_ranks_only_converged_runs(rank_case, case_name, expected_directories, expected_warnings):
    result = rank_case(case_name)
    assert re.findall("Warning: (.*)", result.stderr) == expected_warnings
    assert [atoms.info["source"].split("/")[1] for atoms in ase.io.read("ranked.extxyz", ":")] == expected_directories


def test_rank_command_uses_pressure_of_outcar(rank_case):
    assert "by vasp at 1 GPa" in rank_case("outcar_1GPa").stdout
    first, second = (atoms.info for atoms in ase.io.read("ranked.extxyz", ":"))
    assert first["spacegroup_symbol"] == "Pm-3m"
    assert second["enthalpy_per_atom"] - first["enthalpy_per_atom"] == pytest.approx(0.0072, abs=1e-4)


@pytest.mark.parametrize(
    ("setting_name", "first", "second"),
    [
        ("code", format_espresso_output(), format_castep_output()),
        ("cutoff", format_espresso_output(), format_espresso_output(cutoff_ry=40)),
        ("functional", format_espresso_output(), format_espresso_output(functional="PBESOL")),
        ("cutoff", format_castep_output(), format_castep_output(cutoff_ev=400)),
        ("dispersion correction", format_vasprun(FCC, -3), format_outcar(BCC, -3, IVDW=12)),
        ("U values", format_vasprun(FCC, -3), format_outcar(BCC, -3, LDAU=True, LDAUL=[2], LDAUU=[4.0])),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_rank_rejects_different_setting(write_files, setting_name, first, second):
    with pytest.raises(ValueError, match=f"same {setting_name}; got"):
        rank(read_structures(write_files(first=first, second=second)))


@pytest.mark.parametrize("file_name", ["a.extxyz", "a.db"])
def test_rank_compares_settings_of_saved_ranking(write_files, tmp_path, file_name):
    low, high = write_files(low=format_vasprun(FCC, -3, ENCUT=300.0), high=format_vasprun(BCC, -3))
    write_structures(tmp_path / file_name, rank(read_structures(low)))
    with pytest.raises(ValueError, match="same cutoff"):
        rank(read_structures([tmp_path / file_name, high]))


def test_rank_counts_final_step_of_one_run_once(write_files):
    tags = {"IBRION": 2, "NSW": 2}  # only the OUTCAR shows that the last permitted step converged
    outcar = format_outcar(FCC, -3.5, final_message="reached required accuracy", **tags)
    paths = write_files(OUTCAR=outcar, vasprun=format_vasprun(FCC, [-3.9, -3.5], **tags))
    with warnings.catch_warnings(action="error", category=UserWarning):
        (atoms,) = rank(read_structures(paths))
    assert atoms.info["candidates"] == 1
    assert atoms.get_potential_energy() == pytest.approx(-3.5)


def test_rank_uses_unconverged_run_only_with_calculator(write_files):
    structures = read_structures(write_files(vasprun=format_vasprun(FCC, [-3, -3.5], NELM=3)))
    with pytest.raises(PredictionError, match=r"got 1 unconverged electronic steps: .*vasprun$"):
        rank(structures)
    assert len(rank(rank(structures, calculator=EMT()))) == 1


def test_rank_warns_about_settings_that_input_omits(write_files):
    paths = write_files(OUTCAR_a=format_outcar(FCC, -3.5), OUTCAR_b=format_outcar(BCC, -3.4))
    with pytest.warns(UserWarning, match="not checked.*cutoff, functional.*convergence of structure 0, structure 1"):
        rank([ase.io.read(path) for path in paths])
    paths = write_files(a=format_castep_output(extra_lines="DFT+U: Hubbard U values are eV"), b=format_castep_output())
    with pytest.warns(UserWarning, match="not checked.*: U values of .*a$"):
        rank(read_structures(paths))


def test_rank_rejects_different_cutoffs_read_by_ase(write_files):
    paths = write_files(low=format_vasprun(FCC, -3, ENCUT=300.0), high=format_vasprun(BCC, -3))
    with pytest.raises(ValueError, match="same ENMAX; got 300"):
        rank([ase.io.read(path, format="vasp-xml") for path in paths])
