import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import GPa

from ase_uflow import rank, relax
from ase_uflow.errors import FailureKind, PredictionError
from tests.helpers import build_quartz
from tests.io.helpers import format_vasprun

pytestmark = pytest.mark.filterwarnings("ignore:not checked")


def attach_results(atoms, **results):
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def build_compressed_polymorphs(pressure_gpa):
    """Return two Cu structures whose stored stresses, but not their `info`, show `pressure_gpa`."""
    stress = [-pressure_gpa * GPa] * 3 + [0] * 3
    return [attach_results(atoms, energy=-3.0, stress=stress) for atoms in (bulk("Cu"), bulk("Cu", "bcc", a=2.9))]


@pytest.mark.parametrize("is_relaxed", [True, False])
def test_rank_rejects_collapsed_and_exploded_structures(is_relaxed):
    overlapping = Atoms("SiO2", [[0, 0, 0], [1.6, 0, 0], [1.6, 0, 0]], cell=[4, 4, 4], pbc=True)
    isolated = Atoms("SiO2", [[0, 0, 0], [7, 7, 7], [7, 7, 8.2]], cell=[14, 14, 14], pbc=True)
    structures = [overlapping, build_quartz(), isolated]
    ranking = rank(relax(structures, workers=1)) if is_relaxed else rank(structures, calculator="chgnet")
    assert [atoms.info["spacegroup_number"] for atoms in ranking] == [154]
    assert [reason.split(":")[0] for _, reason in ranking.rejected] == ["collapsed", "exploded"]
    assert [reason.kind for _, reason in ranking.rejected] == [FailureKind.OVERLAP, FailureKind.EXPLODED]


def test_rank_merges_mirror_images_and_supercells():
    mirror_image = build_quartz()
    mirror_image.positions *= -1
    ranking = rank([build_quartz(), mirror_image, build_quartz().repeat((2, 1, 1))], calculator="chgnet")
    assert [atoms.info["candidates"] for atoms in ranking] == [3]


def test_rank_writes_rank_info_and_rejects_structures_outside_top():
    energies = {"sc": -2.5, "fcc": -3.0, "bcc": -2.9}
    lattice_constants = {"sc": 2.4, "fcc": 3.6, "bcc": 2.9}
    structures = [
        attach_results(bulk("Cu", name, a=lattice_constants[name]), energy=energies[name]) for name in energies
    ]
    ranking = rank(structures, top=2)
    assert [atoms.info["spacegroup_number"] for atoms in ranking] == [225, 229]
    assert [atoms.info["rank"] for atoms in ranking] == [1, 2]
    assert [atoms.info["lowest_enthalpy"] for atoms in ranking] == [True, False]
    ((_, reason),) = ranking.rejected
    assert reason.kind is FailureKind.OUTSIDE_TOP
    assert "0.500 eV/atom" in reason
    assert all(atoms.info == {} for atoms in structures)


def test_rank_orders_by_enthalpy_at_stored_pressure():
    structures = [bulk("NaCl", "rocksalt", a=5.6), bulk("NaCl", "cesiumchloride", a=3.4)]
    ambient, compressed = (rank(relax(structures, pressure_gpa=pressure, workers=1))[0] for pressure in (0, 80))
    assert ambient.info["spacegroup_number"] == 225
    assert compressed.info["spacegroup_number"] == 221
    expected_enthalpy = compressed.get_potential_energy() + 80 * GPa * compressed.cell.volume
    assert compressed.info["enthalpy_per_atom"] == pytest.approx(expected_enthalpy / 2)


def test_rank_rejects_energies_from_different_potentials():
    structures = [relax(bulk("Cu"), calculator=potential, workers=1)[0] for potential in (EMT(), "chgnet")]
    with pytest.raises(ValueError, match="one potential; got chgnet and emt"):
        rank(structures)


def test_rank_rejects_structure_without_energy():
    with pytest.raises(ValueError, match="no energy for structure 0"):
        rank([bulk("Cu")])


def test_rank_fails_if_nothing_is_ranked(run_command, tmp_path):
    isolated = attach_results(Atoms("Cu2", [[0, 0, 0], [9, 9, 9]], cell=[18, 18, 18], pbc=True), energy=-1.0)
    with pytest.raises(ValueError, match="at least one structure"):
        rank([])
    with pytest.raises(PredictionError, match=r"no structure can be ranked.*exploded"):
        rank(isolated)
    ase.io.write("a.extxyz", isolated)
    assert run_command("ase-uflow rank a.extxyz -o ranked.extxyz").exit_code == 1
    assert not (tmp_path / "ranked.extxyz").exists()


def test_rank_keeps_as_many_structures_as_command(run_command):
    structures = [attach_results(bulk("Cu", a=3.5 + 0.1 * index), energy=0.1 * index) for index in range(7)]
    ase.io.write("a.extxyz", structures)
    run_command("ase-uflow rank a.extxyz -o ranked.extxyz")
    assert len(rank(structures)) == len(ase.io.read("ranked.extxyz", ":")) == 7


def test_rank_rejects_different_compounds():
    with pytest.raises(ValueError, match=r"one compound; got \['Ag', 'Cu'\]"):
        rank([bulk("Cu"), bulk("Ag")], calculator=EMT())


def test_rank_rejects_different_stored_pressures():
    structures = build_compressed_polymorphs(0)
    structures[0].info["pressure_gpa"] = 5
    with pytest.raises(ValueError, match=r"one pressure in GPa; got \[0.0, 5.0\]"):
        rank(structures)


def test_rank_requires_pressure_if_only_stresses_show_it():
    with pytest.raises(ValueError, match=r"stresses of 20 GPa\. Pass the pressure_gpa"):
        rank(build_compressed_polymorphs(20))
    assert rank(build_compressed_polymorphs(20), pressure_gpa=20).pressure_gpa == 20
    assert rank(build_compressed_polymorphs(0.5)).pressure_gpa == 0


def test_rank_command_ranks_finished_calculations_and_reports_others(run_command, tmp_path):
    fcc, simple_cubic = bulk("Cu", a=3.5), bulk("Cu", "sc", a=2.5)
    texts = {
        "a": format_vasprun(simple_cubic, -3.6, PSTRESS=100.0),
        "b": format_vasprun(fcc, -3.5, PSTRESS=100.0),
        "c": format_vasprun(fcc, -9, PSTRESS=100.0)[:-30],
        "d": "not XML",
    }
    for name, text in texts.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "vasprun.xml").write_text(text)
    result = run_command("ase-uflow rank a/vasprun.xml b/vasprun.xml c/vasprun.xml d/vasprun.xml")
    assert result.exit_code == 0
    assert "by vasp at 10 GPa" in result.stdout
    assert result.stdout.index("b/vasprun.xml") < result.stdout.index("a/vasprun.xml")
    assert "unfinished calculation: c/vasprun.xml" in result.stderr
    assert "d/vasprun.xml" in result.stderr
    (tmp_path / "c/vasprun.xml").write_text(format_vasprun(fcc, -9, PSTRESS=100.0, ENCUT=300.0))
    assert "ENCUT" in run_command("ase-uflow rank a c").stderr


def test_rank_command_reads_output_of_relax_with_user_calculator(run_command, tmp_path):
    (tmp_path / "user_module.py").write_text("from ase.calculators.emt import EMT\ndef make_emt():\n    return EMT()\n")
    ase.io.write("initial.extxyz", [bulk("Cu", "bcc", a=3.0), bulk("Cu", a=3.8)])
    assert run_command("ase-uflow relax initial.extxyz --relaxer user_module:make_emt -o relaxed.extxyz").exit_code == 0
    expected_structures = relax(ase.io.read("initial.extxyz", ":"), calculator=EMT())
    np.testing.assert_allclose(
        [atoms.info["enthalpy_per_atom"] for atoms in ase.io.read("relaxed.extxyz", ":")],
        [atoms.info["enthalpy_per_atom"] for atoms in expected_structures],
    )
    lines = run_command("ase-uflow rank relaxed.extxyz").stdout.splitlines()
    assert "Fm-3m" in next(line for line in lines if line.startswith("1"))
    assert "no energy" in run_command("ase-uflow rank initial.extxyz").stderr
    assert "has no attribute" in run_command("ase-uflow relax initial.extxyz --relaxer user_module:absent").stderr
