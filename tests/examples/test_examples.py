import re
import runpy

import ase.io
import pandas
import pytest
from ase.build import bulk
from ase.spacegroup import crystal

from tests.helpers import build_quartz

from .helpers import EXAMPLE_DIRECTORY, run_example

STISHOVITE = crystal("SiO", [(0, 0, 0), (0.306, 0.306, 0)], spacegroup=136, cellpar=[4.18, 4.18, 2.67, 90, 90, 90])
CRISTOBALITE = crystal(
    "SiO", [(0.3, 0.3, 0), (0.24, 0.104, 0.179)], spacegroup=92, cellpar=[4.97, 4.97, 6.92, 90, 90, 90]
)


def get_first_ranked_line(output):
    return next(line for line in output.splitlines() if line.split()[:1] == ["1"])


def test_bulk_modulus_reports_rock_salt_and_its_modulus(tmp_path):
    output = run_example("bulk_modulus.py MgO", tmp_path)
    assert output.startswith("Fm-3m")
    assert 130 < int(re.findall(r"(\d+) GPa", output)[0]) < 190


@pytest.mark.slow
def test_ga_search_ranks_rock_salt_first(tmp_path):
    pytest.importorskip("ase_ga")
    assert "Fm-3m" in get_first_ranked_line(run_example("ga_search.py Mg2O2 20", tmp_path))


@pytest.mark.slow
def test_minima_hopping_ranks_rock_salt_first(tmp_path):
    assert "Fm-3m" in get_first_ranked_line(run_example("minima_hopping.py Mg2O2 2", tmp_path))


@pytest.mark.slow
def test_sio2_relaxation_writes_consistent_outputs(tmp_path):
    output = run_example("sio2_relaxation.py Si3O6 --quick", tmp_path)
    directory = tmp_path / "sio2_relaxation"
    table = pandas.read_csv(directory / "energies.csv")
    decreases = (table.raw_ev_per_atom - table.relaxed_ev_per_atom).groupby(table.sampler, sort=False).median()
    printed = [float(value) for value in re.findall(r"median decrease (\S+)", output)]
    assert printed == pytest.approx(list(decreases), abs=1e-3)
    assert (decreases > 0).all()
    energies = [atoms.get_potential_energy() / 9 for atoms in ase.io.iread(directory / "relaxed.extxyz")]
    assert energies == pytest.approx(list(table.relaxed_ev_per_atom))
    assert len(ase.io.read(directory / "raw.extxyz", ":")) == 6
    assert (directory / "relaxation.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("atoms", "expected"),
    [
        (build_quartz(), "quartz"),
        (CRISTOBALITE.repeat((2, 1, 1)), "cristobalite"),
        (STISHOVITE, "stishovite"),
        (bulk("Si"), ""),
    ],
)
def test_identify_polymorph_uses_the_bond_network(atoms, expected):
    identify_polymorph = runpy.run_path(str(EXAMPLE_DIRECTORY / "sio2_polymorphs.py"))["identify_polymorph"]
    assert identify_polymorph(atoms) == expected


def test_solid_solution_writes_supercell(tmp_path):
    assert "Mg10Ni10O20" in run_example("solid_solution.py 1", tmp_path)
    assert len(ase.io.read(tmp_path / "Mg0.50Ni0.50O.extxyz")) == 40


def test_search_and_assess_gives_a_verdict(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    output = run_example("search_and_assess.py Al --time-limit 0.1", tmp_path)
    assert "independent start" in output
    assert "hull" in output
    assert set(ase.io.read(tmp_path / "found.cif").symbols) == {"Al"}
    assert {"history.png", "phonons.png", "search.db", "hull.db"} <= {path.name for path in tmp_path.iterdir()}
