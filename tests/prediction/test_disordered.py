import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.units import GPa
from pymatgen.core import Structure

from ase_uflow import predict, read_structures, relax, write_seeds
from ase_uflow.crystal.average import find_average_crystal
from ase_uflow.io.writers import write_structures

FORMULA = "Mg0.7Ni0.3O"


@pytest.fixture(scope="module")
def ranking():
    return predict(FORMULA, n=4, top=2, max_atoms=20, workers=1)


def test_predict_returns_supercells_with_stated_composition(ranking):
    for atoms in ranking:
        assert len(atoms) <= 20
        assert set(atoms.symbols) == {"Mg", "Ni", "O"}
        fraction = atoms.symbols.count("Ni") / atoms.symbols.count("O")
        assert atoms.info["supercell_formula"] == f"Mg{round(1 - fraction, 3)}Ni{round(fraction, 3)}O"
        assert atoms.info["input_formula"] == FORMULA


def test_predict_relaxes_volume_of_supercell(ranking):
    for atoms in ranking:
        assert atoms.info["converged"]
        assert abs(atoms.get_stress()[:3].mean()) < 1.5 * GPa


def test_average_structures_have_nominal_composition_and_supercell_density(ranking):
    for atoms, row, average in zip(ranking, ranking.rows(), ranking.average_structures, strict=True):
        assert average.composition.fractional_composition.as_dict() == pytest.approx({"Mg": 0.35, "Ni": 0.15, "O": 0.5})
        assert average.volume / len(average) == pytest.approx(atoms.cell.volume / len(atoms))
        assert average.get_space_group_info()[1] == row["spacegroup_number"]
        assert average.lattice.abc == pytest.approx((row["a"], row["b"], row["c"]))


def test_probabilities_descend_and_sum_to_less_than_one(ranking):
    probabilities = [atoms.info["probability"] for atoms in ranking]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) < 1


def test_table_and_plot_show_occupancies(ranking):
    assert repr(ranking).startswith(f"{FORMULA} in order of probability")
    assert ranking.rows()[0]["partial_sites"].split(", ")[0] in repr(ranking)
    patch_types = {type(patch).__name__ for patch in ranking.plot().axes[1].patches}
    assert "Wedge" in patch_types


@pytest.mark.parametrize("name", ["best.extxyz", "best.traj", "best.db"])
def test_formats_with_info_keep_supercell_and_average(name, ranking, tmp_path):
    write_structures(tmp_path / name, ranking)
    for atoms, expected in zip(read_structures(tmp_path / name), ranking, strict=True):
        assert (atoms.numbers == expected.numbers).all()
        assert find_average_crystal(atoms).to_text() == expected.info["average_structure"]


def test_cif_holds_average_crystal(ranking, tmp_path):
    write_structures(tmp_path / "best.cif", ranking[:1])
    structure = Structure.from_file(tmp_path / "best.cif")
    assert not structure.is_ordered
    assert structure.matches(ranking.average_structures[0])


def test_poscar_and_seeds_hold_supercell(ranking, tmp_path):
    write_structures(tmp_path / "POSCAR", ranking[:1])
    (seed_path,) = write_seeds(ranking[0], tmp_path / "seeds", format="poscar")
    for path in tmp_path / "POSCAR", seed_path:
        assert ase.io.read(path, format="vasp").get_chemical_formula() == ranking[0].get_chemical_formula()


def test_relax_removes_average_crystal(ranking):
    (relaxed,) = relax(ranking[0], max_steps=1, workers=1)
    assert "average_structure" not in relaxed.info
    assert relaxed.info["supercell_formula"] == ranking[0].info["supercell_formula"]


def test_predict_by_enthalpy_compares_one_composition():
    ranking = predict("Cu0.7Au0.3", n=4, max_atoms=12, relaxer=EMT(), pressure_gpa=5)
    enthalpies = [atoms.info["enthalpy_per_atom"] for atoms in ranking]
    assert ranking.has_common_composition
    assert enthalpies == sorted(enthalpies)
    assert "probability" not in ranking[0].info
    assert -ranking[0].get_stress()[:3].mean() / GPa == pytest.approx(5, abs=1)


def test_predict_keeps_cell_and_spacegroup():
    ranking = predict("CuAu", disorder=True, n=3, z=2, spacegroup=225, cell=[3.9] * 3 + [90] * 3, relaxer=EMT())
    assert ranking.average_structures[0].lattice.abc == pytest.approx([3.9] * 3)
    assert ranking[0].info["spacegroup_number"] == 225


def test_predict_prints_ordered_formula_as_written():
    ranking = predict("OMg", n=1, workers=1)
    assert ranking.title.startswith("OMg ")
    assert ranking.rows()[0]["cell"].startswith("O")
    assert ranking.average_structures[0].is_ordered


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("MgO", {"max_atoms": 20}, "max_atoms must be None for an ordered formula"),
        (FORMULA, {"max_atoms": 2}, "max_atoms must be at least the number of elements"),
        (FORMULA, {"max_atoms": 20, "z": 4}, "max_atoms must be None if z"),
        (FORMULA, {"z": 5000}, "z must give at most 2,000 atoms"),
        (FORMULA, {"disorder": "yes"}, "disorder must be True or False"),
        ("Na0.5Fr0.5Cl", {}, "was not trained on Fr"),
    ],
)
def test_predict_rejects_invalid_disorder_options(formula, options, message):
    with pytest.raises(ValueError, match=message):
        predict(formula, **options)


def test_generate_yields_supercells_with_every_element(generator):
    structures = list(generator.generate("Fe0.9O", n=7, max_atoms=20, rng=1))
    priors = [atoms.info["uflow_prior"] for atoms in structures]
    assert len(structures) == 7
    assert priors == sorted(priors, reverse=True)
    for atoms in structures:
        assert len(atoms) <= 20
        assert find_average_crystal(atoms).amounts @ [1, -0.9] == pytest.approx(0, abs=0.02)


def test_generate_many_takes_ordered_and_disordered_formulas(generator):
    (ordered,), (disordered,) = generator.generate_many(["MgO", FORMULA], n=1, max_atoms=20)
    assert find_average_crystal(ordered) is None
    assert np.allclose(disordered.positions, next(generator.generate(FORMULA, n=1, max_atoms=20)).positions)


def test_generate_command_shows_average_crystals(run_command):
    result = run_command(f"ase-uflow generate {FORMULA} -n 2 --max-atoms 20")
    assert result.exit_code == 0
    assert "0.7 Mg, 0.3 Ni, 1 O" in result.stderr
    assert "Mg0.7Ni0.3" in result.stdout.splitlines()[-2]


def test_predict_reports_structures_that_exceed_max_atoms(monkeypatch, generator):
    large, small = bulk("Cu", "hcp", a=2.55), bulk("Cu")
    large.info["uflow_prior"], small.info["uflow_prior"] = 0.9, 1e-6
    monkeypatch.setattr("ase_uflow.prediction.parent_search.generate_structures", lambda *_: [large, small])
    ranking = predict("Cu0.8Ag0.1Au0.1", n=2, max_atoms=3, relaxer=EMT(), order="probability", generator=generator)
    assert ranking[0].info["spacegroup_number"] == 225
    assert "max_atoms must be at least 4" in repr(ranking)


def test_seeds_command_refuses_fractional_formula(run_command):
    result = run_command("ase-uflow seeds LiNi1/3Mn2/3O2 --format poscar -o seeds")
    assert "The ordered formula with this ratio is Li3NiMn2O6" in " ".join(result.stderr.split())
