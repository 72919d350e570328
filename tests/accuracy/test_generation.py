"""What the shipped weights generate, before relaxation."""

import pytest
import torch
from ase.build import bulk

from ase_uflow import UFlowGenerator
from ase_uflow.crystal.symmetry.detection import find_spacegroup
from ase_uflow.model.checkpoint.metadata import read_metadata, resolve_checkpoint
from tests.helpers import build_rutile, is_same_crystal

MAX_CHECKPOINT_BYTES = 32 * 2**20


def count_matches(structures, atom_count, group):
    return sum(len(atoms) == atom_count and find_spacegroup(atoms)[0] == group for atoms in structures)


@pytest.mark.parametrize(("name", "max_atoms"), [("mp20", 20), ("mp200", 200)])
def test_shipped_checkpoint_has_expected_limits(name, max_atoms):
    assert read_metadata(name).max_atoms == max_atoms
    assert resolve_checkpoint(name).stat().st_size <= MAX_CHECKPOINT_BYTES
    assert UFlowGenerator(name).model.max_atoms == max_atoms


def test_generate_finds_rutile(generator):
    assert any(is_same_crystal(atoms, build_rutile(), 0.15) for atoms in generator.generate("TiO2", n=20, z=2))


def test_generate_finds_rock_salt_in_conventional_cell(generator):
    rock_salt = bulk("NaCl", "rocksalt", a=5.6)
    assert any(is_same_crystal(atoms, rock_salt) for atoms in generator.generate("NaCl", n=5, z=4))


def test_generate_finds_olivine_from_reduced_formula(generator):
    assert count_matches(generator.generate("LiFePO4", n=20), atom_count=28, group=62) > 0


def test_generate_varies_cell_size(generator):
    assert len({len(atoms) for atoms in generator.generate("SiO2", n=30)}) >= 3


def test_generate_varies_spacegroup(generator):
    assert len({find_spacegroup(atoms)[0] for atoms in generator.generate("SrTiO3", n=20)}) >= 6


def test_generate_rarely_repeats_a_structure(generator):
    assert count_matches(generator.generate("KF", n=40), atom_count=2, group=225) <= 2


def test_generate_with_sample_follows_prior(generator):
    prior = next(generator.generate("KF")).info["uflow_prior"]
    structures = generator.generate("KF", n=40, sample=True)
    assert count_matches(structures, atom_count=2, group=225) == pytest.approx(40 * prior, abs=9)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_generate_finds_rock_salt_on_cuda():
    structures = UFlowGenerator(device="cuda").generate("NaCl", n=5, z=1)
    assert any(is_same_crystal(atoms, bulk("NaCl", "rocksalt", a=5.6)) for atoms in structures)
