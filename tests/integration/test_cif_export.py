"""ASE and pymatgen read the structure and the space group back from the CIFs that the package writes."""

import ase.io
import pytest
from ase.build import bulk
from pymatgen.core import Structure

from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.io.writers import write_structures
from tests.helpers import build_quartz, build_sample_crystals, is_same_crystal


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_write_structures_keeps_symmetry_in_cif(generator, tmp_path):
    path = tmp_path / "one.cif"
    distorted_rock_salt = bulk("NaCl", "rocksalt", a=5.6).repeat((2, 1, 1))
    distorted_rock_salt.positions[0, 0] += 0.2
    crystals = [*build_sample_crystals(), build_quartz(), bulk("Si"), bulk("Bi"), distorted_rock_salt]
    for atoms in [*crystals, *generator.generate("CaSiO3", n=10)]:
        write_structures(path, [atoms])
        ase_atoms = ase.io.read(path)
        assert ase_atoms.info["spacegroup"].no == find_spacegroup(atoms)[0]
        assert is_same_crystal(ase_atoms, atoms, 0.1)
        assert is_same_crystal(Structure.from_file(path).to_ase_atoms(), atoms, 0.1)
    assert "# symprec = 0.1" in path.read_text()
