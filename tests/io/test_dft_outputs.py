import gzip
import json

import pytest
from ase.build import bulk
from ase.units import Bohr, GPa, Rydberg

from ase_uflow import read_structures
from ase_uflow.io import dft_settings
from ase_uflow.io.dft_outputs import require_energy
from ase_uflow.io.readers import read_records
from ase_uflow.io.records import StructureRecord
from ase_uflow.io.validation import InvalidStructureError
from tests.io.helpers import format_castep_output, format_espresso_output, format_outcar, format_vasprun

RELAXATION = {"IBRION": 2, "NSW": 4}
HUBBARD_TAGS = {"LDAU": True, "LDAUL": [2, -1], "LDAUU": [3.25, 0.0], "LDAUJ": [0.0, 0.0]}
COPPER = bulk("Cu")


@pytest.fixture
def read_output(tmp_path):
    """A function that returns the record for the text of an output, from a file whose name implies no format."""

    def read_record(text):
        (tmp_path / "job.relax2").write_text(text)
        (record,) = read_records([tmp_path / "job.relax2"], final_step_only=True)
        return record

    return read_record


def get_settings(record):
    return json.loads(record.to_atoms().info["dft_settings"])


@pytest.mark.parametrize(
    "text",
    [
        format_vasprun(COPPER, -3.5)[:-30],
        format_outcar(COPPER, -3.5).replace("General timing", ""),
        format_espresso_output() + format_espresso_output().replace("JOB DONE", ""),
        format_castep_output() + format_castep_output().replace("Finalisation", ""),
    ],
    ids=["vasprun", "outcar", "espresso", "castep"],
)
def test_read_records_rejects_unfinished_last_run(read_output, text):
    with pytest.raises(InvalidStructureError, match="unfinished calculation"):
        read_output(text).to_atoms()


@pytest.mark.parametrize("format_output", [format_vasprun, format_outcar])
@pytest.mark.parametrize(("pstress", "expected_gpa"), [(0.0, None), (100.0, 10), (0.25, 0.025)])
def test_read_records_converts_pstress_and_excludes_pv(read_output, format_output, pstress, expected_gpa):
    atoms = read_output(format_output(COPPER, -3.5, PSTRESS=pstress)).to_atoms()
    assert atoms.info.get("pressure_gpa") == expected_gpa
    assert atoms.get_potential_energy() == pytest.approx(-3.5)


@pytest.mark.parametrize(
    ("tags", "setting_name", "expected"),
    [
        ({"ENCUT": 295.446}, "cutoff", "ENCUT=295.4 eV"),
        ({}, "functional", "GGA=PE"),
        ({"GGA": "Ps"}, "functional", "GGA=PS"),
        ({"METAGGA": "R2scan", "GGA": "PE"}, "functional", "METAGGA=R2SCAN"),
        ({"LHFCALC": True, "AEXX": 0.25, "LASPH": True}, "functional", "GGA=PE LHFCALC AEXX=0.2500 LASPH"),
        ({"IVDW": 12}, "dispersion correction", "IVDW=12"),
        (HUBBARD_TAGS, "U values", "LDAUTYPE=2 Cu L=2 U=3.25 J=0"),
        (HUBBARD_TAGS | {"LDAU": False}, "U values", "none"),
        (HUBBARD_TAGS | {"LDAUU": [0.0, 0.0]}, "U values", "none"),
        ({}, "pseudopotentials", "PAW_PBE Cu 22Jun2005, PAW_PBE O 08Apr2002"),
    ],
)
def test_read_records_gives_same_settings_for_vasprun_and_outcar(read_output, tags, setting_name, expected):
    oxide = bulk("CuO", "rocksalt", a=4.2)
    settings = get_settings(read_output(format_vasprun(oxide, -9, **tags)))
    assert settings[setting_name] == expected
    assert get_settings(read_output(format_outcar(oxide, -9, **tags))) == settings


@pytest.mark.parametrize(
    ("expected", "text"),
    [
        (dft_settings.SCF_UNCONVERGED, format_vasprun(COPPER, -3, NELM=3)),
        (dft_settings.SCF_UNCONVERGED, format_outcar(COPPER, -3, NELM=3)),
        (dft_settings.RELAXATION_UNCONVERGED, format_vasprun(COPPER, [-1, -2, -3, -4], **RELAXATION)),
        (dft_settings.RELAXATION_UNCONVERGED, format_vasprun(COPPER, [-1, -2], force=0.5, **RELAXATION)),
        (dft_settings.RELAXATION_UNCONVERGED, format_vasprun(COPPER, -1, force=0.03, EDIFFG=-0.02, **RELAXATION)),
        (dft_settings.CONVERGED, format_vasprun(COPPER, -1, force=0.01, EDIFFG=-0.02, **RELAXATION)),
        (dft_settings.CONVERGED, format_vasprun(COPPER, [-1, -1.0019, -1.0033], **RELAXATION)),  # as VASP 6.4 ends
        (dft_settings.RELAXATION_UNCONVERGED, format_outcar(COPPER, -3, **RELAXATION)),
        (dft_settings.CONVERGED, format_outcar(COPPER, -3, final_message="reached required accuracy", **RELAXATION)),
        (dft_settings.STOPPED, format_outcar(COPPER, -3, final_message="soft stop encountered!  aborting job ...")),
        (dft_settings.CONVERGED, format_espresso_output()),
        (dft_settings.SCF_UNCONVERGED, format_espresso_output(extra_lines="convergence NOT achieved after 100")),
        (dft_settings.RELAXATION_UNCONVERGED, format_espresso_output(extra_lines="BFGS Geometry Optimization")),
        (dft_settings.STOPPED, format_espresso_output(extra_lines="Maximum CPU time exceeded")),
        (dft_settings.CONVERGED, format_castep_output()),
        (dft_settings.SCF_UNCONVERGED, format_castep_output(extra_lines="but system has not reached the groundstate.")),
        (dft_settings.RELAXATION_UNCONVERGED, format_castep_output(task="geometry optimization")),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_read_records_records_status(read_output, expected, text):
    assert read_output(text).to_atoms().info["dft_status"] == expected


@pytest.mark.parametrize("file_name", ["vasprun.xml", "OUTCAR"])
def test_read_structures_reports_empty_output_as_unfinished(tmp_path, file_name):
    (tmp_path / file_name).touch()
    with pytest.raises(ValueError, match="unfinished calculation"):
        read_structures(tmp_path)


def test_read_structures_reads_xenon_from_compressed_vasprun(tmp_path):
    (tmp_path / "vasprun.xml.relax2.gz").write_bytes(gzip.compress(format_vasprun(bulk("Xe", a=6.2), 0.5).encode()))
    assert read_structures(tmp_path)[0].get_chemical_formula() == "Xe"


@pytest.mark.parametrize(
    ("lines", "setting_name", "expected"),
    [
        ("     DFT-D3 Dispersion         =      -0.05000000 Ry", "dispersion correction", "DFT-D3 Dispersion"),
        ("     Hubbard projectors: atomic\n     U(Si1-3p) =  2.5000", "U values", "U(Si-3p)=2.5"),
        ("     atomic species    L          U    alpha\n   Si1  1   2.5000   0.0000", "U values", "Si 1 2.5000 0.0000"),
        ("", "pseudopotentials", "Si 0b0bb1205258b0d07b9f9672cf965d36"),
    ],
)
def test_read_records_reads_espresso_settings(read_output, lines, setting_name, expected):
    assert get_settings(read_output(format_espresso_output(extra_lines=lines)))[setting_name] == expected


def test_read_records_reads_pressure_of_espresso_and_castep(read_output):
    enthalpy_ry = -11 + 25 * GPa * 88.4 * Bohr**3 / Rydberg
    lines = f"     Final enthalpy           = {enthalpy_ry:.10f} Ry\n     new unit-cell volume =     88.40000 a.u.^3"
    assert read_output(format_espresso_output(extra_lines=lines)).to_atoms().info["pressure_gpa"] == 25
    assert read_output(format_castep_output(pressure_gpa=25)).to_atoms().info["pressure_gpa"] == 25


def test_read_records_includes_dispersion_in_castep_energy(read_output):
    record = read_output(format_castep_output(extra_lines="Dispersion corrected final energy* =  -170.250000000  eV"))
    assert record.to_atoms().get_potential_energy() == -170.25


def test_require_energy_invalidates_only_records_without_energy(read_output):
    record = read_output(format_vasprun(COPPER, -3.5))
    assert require_energy(record) is record
    with pytest.raises(InvalidStructureError, match="no energy"):
        require_energy(StructureRecord("copper", COPPER)).to_atoms()
