import pandas

from ase_uflow import screen
from ase_uflow.screening.store import CampaignStore


def test_screen_stores_and_resumes_fractional_formulas(tmp_path):
    formulas, database = ["Ni0.3Mg0.7O", "Mg0.70Ni0.30O", "OMg", "Mg0.25Ni0.25Co0.25Zn0.25O"], tmp_path / "oxides.db"
    options = {"n": 1, "top": 1, "max_atoms": 7, "workers": 1}
    campaign = screen(formulas, database, **options)
    (supercell,) = campaign.structures("Mg0.7Ni0.3O")
    assert campaign.compounds == ["Mg0.7Ni0.3O", "MgO"]
    assert set(supercell.symbols) == {"Mg", "Ni", "O"}
    assert supercell.info["input_formula"] == "Ni0.3Mg0.7O"
    assert campaign.problems[0].reason.startswith("max_atoms must be at least")
    assert campaign.interrupted == []
    assert screen(formulas, database, **options).computed == 0

    campaign.write_csv(tmp_path / "oxides.csv")
    assert pandas.read_csv(tmp_path / "oxides.csv").supercell_formula[0] == supercell.info["supercell_formula"]
    hull_structures = CampaignStore(database).read_system([8, 12, 28]).values()
    assert [atoms.info["compound"] for atoms in hull_structures] == ["MgO"]
