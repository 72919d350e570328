import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import spglib
import torch
from ase.formula import Formula
from safetensors.torch import save_file

from ase_uflow import GenerationError, UFlowGenerator
from ase_uflow.crystal.constants import GRID_SIZE, get_enantiomorph_representative
from ase_uflow.crystal.lattice import wrap_displacements
from ase_uflow.crystal.symmetry.detection import find_symmetry_dataset, to_spglib_cell
from ase_uflow.crystal.validation import MIN_DISTANCE_RATIO_GENERATED, find_geometry_failure
from ase_uflow.model.checkpoint.metadata import DEFAULT_CHECKPOINT


@pytest.mark.parametrize("formula", ["Si", "Si2O4", "Ca(OH)2", "Sm8Sb3O8"])
def test_generate_returns_valid_multiples_of_formula(generator, formula):
    structures, written = list(generator.generate(formula, n=12)), Formula(formula)
    assert [atoms.info["uflow_index"] for atoms in structures] == list(range(12))
    for atoms in structures:
        assert Counter(atoms.symbols) == (written * (len(atoms) // len(written))).count()
        assert atoms.pbc.all()
        assert atoms.cell.handedness == 1
        assert (np.abs(atoms.get_scaled_positions(wrap=False) - 0.5) <= 0.5 + 1e-9).all()
        assert find_geometry_failure(*to_spglib_cell(atoms), MIN_DISTANCE_RATIO_GENERATED) is None
        assert atoms.info["uflow_checkpoint"] == DEFAULT_CHECKPOINT


def test_generate_alternates_between_z_values(generator):
    assert [len(atoms) for atoms in generator.generate("SiO2", n=4, z=[2, 3])] == [6, 9, 6, 9]


def test_generate_builds_supercells_for_z(generator):
    assert {len(atoms) for atoms in generator.generate("NaCl", n=5, z=4)} == {8}


def test_generate_is_reproducible_and_leaves_global_random_state():
    torch_state, python_state = torch.get_rng_state(), random.getstate()
    numpy_state = np.random.get_state()[1].copy()  # noqa: NPY002
    generator = UFlowGenerator()

    def generate_positions(formula, rng):
        return np.concatenate([atoms.positions for atoms in generator.generate(formula, n=3, z=2, rng=rng)])

    positions = generate_positions("SiO2", 3)
    np.testing.assert_array_equal(generate_positions(" O2 Si", 3), positions)
    assert not np.allclose(generate_positions("SiO2", 4), positions)
    for make_rng in np.random.default_rng, np.random.RandomState:
        np.testing.assert_array_equal(generate_positions("SiO2", make_rng(1)), generate_positions("SiO2", make_rng(1)))
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)  # noqa: NPY002
    assert random.getstate() == python_state


def test_generate_many_agrees_with_generate():
    formulas, generator = ["MgO", "LiCoO2", "Al2O3"], UFlowGenerator(bf16=False)
    for formula, batched in zip(formulas, generator.generate_many(formulas, n=5), strict=True):
        for actual, expected in zip(batched, generator.generate(formula, n=5), strict=True):
            np.testing.assert_allclose(actual.cell, expected.cell, atol=1e-3)


def test_generate_many_rejects_single_formula(generator):
    with pytest.raises(ValueError, match="formulas must be a list of formulas; got 'MgO'"):
        generator.generate_many("MgO")


def test_generate_is_lazy():
    generator, batch_sizes = UFlowGenerator(steps=1), []
    generator._batch_size = 16384  # as on a GPU
    generator.model.flow.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[4])))
    assert len(list(islice(generator.generate("C", n=10**9, z=1), 2))) == 2
    assert max(batch_sizes) == 256


@pytest.mark.parametrize(
    ("spacegroup", "number"), [(152, 152), (154, 154), ("P4_2/mnm", 136), ("p 21/n", 14), ("Cmca", 64)]
)
@pytest.mark.filterwarnings("ignore:Set OLD_ERROR_HANDLING")
def test_generate_obeys_spacegroup_exactly(generator, tables, spacegroup, number):
    """Special positions may force a supergroup, so each structure is tested against the group's operations."""
    group = get_enantiomorph_representative(number)
    operation_count = tables.multiplicity[tables.first_site[group]]
    rotations = tables.rotations[group, :operation_count]  # these act on row vectors
    translations = tables.translations[group, :operation_count] / GRID_SIZE * (1 if group == number else -1)
    structures = list(generator.generate("SiO2", n=6, spacegroup=spacegroup))
    assert spglib.get_spacegroup_type_from_symmetry(rotations.mT, translations, structures[0].cell).number == number
    assert number in [find_symmetry_dataset(to_spglib_cell(atoms), 1e-6).number for atoms in structures]
    for atoms in structures:
        cell, fractional, numbers = to_spglib_cell(atoms)
        for rotation, translation in zip(rotations, translations, strict=True):
            np.testing.assert_allclose(rotation @ cell @ cell.T @ rotation.T, cell @ cell.T, atol=1e-8)
            displacements = wrap_displacements((fractional @ rotation + translation)[:, None] - fractional)
            is_image = (np.linalg.norm(displacements @ cell, axis=2) < 1e-6) & (numbers[:, None] == numbers)
            assert is_image.any(axis=1).all()


def test_generate_without_symmetry_gives_unlabelled_structures():
    generator = UFlowGenerator(symmetry=False, steps=1)
    structures = list(generator.generate("MgO", n=3, z=1))
    assert [len(atoms) for atoms in structures] == [2] * 3
    assert not any("uflow_spacegroup" in atoms.info for atoms in structures)
    with pytest.raises(ValueError, match="spacegroup must be None unless the generator has symmetry=True; got 225"):
        generator.generate("MgO", spacegroup=225)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("SiO2", {"n": 0}, "^n must be"),
        ("SiO2", {"n": 2.5}, "^n must be"),
        ("SiO2", {"z": []}, "^z must contain at least one"),
        ("SiO2", {"z": "2"}, "^z must be"),
        ("RaO", {}, "not trained on Ra"),
        ("SiO2", {"rng": -1}, "^rng must be"),
        ("SiO2", {"spacegroup": 231}, "^spacegroup must .*230"),
        ("SiO2", {"spacegroup": "P99"}, "^spacegroup must .*'P99'"),
        ("SiO2", {"spacegroup": 19, "z": 1}, "cannot fit"),
        ("LiNaKF3", {"spacegroup": 225, "z": 1}, "cannot fit"),
        ("NaCl", {"cell": (2, 2, 2, 90, 90, 90)}, "^cell must hold NaCl at a plausible density"),
        ("NaCl", {"cell": (40, 40, 40, 90, 90, 90)}, "^cell must hold NaCl within the size limit"),
        ("NaCl", {"cell": (5, 5, 5, 10, 10, 90)}, "^cell must be a, b, c"),
    ],
)
def test_generate_rejects_invalid_arguments_at_call(generator, formula, options, message):
    with pytest.raises(ValueError, match=message):
        generator.generate(formula, **options)
    with pytest.raises(ValueError, match=message):
        generator.generate_many([formula], **options)


def test_generate_rejects_cells_above_atom_limit(generator):
    max_atoms = generator.metadata.max_atoms
    for formula, z in ("SiO2", max_atoms // 3 + 1), (f"C{max_atoms}H", None):
        with pytest.raises(ValueError, match=f"at most {max_atoms} atoms"):
            generator.generate(formula, z=z, supercells=False)
        with pytest.raises(ValueError, match=f"at most {max_atoms} atoms"):
            generator.generate_many([formula], z=z, supercells=False)


def test_generate_applies_the_size_limit_to_the_primitive_cell(generator):
    z = generator.metadata.max_atoms
    assert [len(atoms) for atoms in generator.generate("NaCl", n=2, z=z)] == [2 * z, 2 * z]


def test_generator_rejects_invalid_checkpoints(generator, tmp_path):
    (tmp_path / "partial").write_bytes(generator.path.read_bytes()[:500_000])
    (tmp_path / "text").write_text("hello")
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    save_file({"weight": torch.ones(1)}, tmp_path / "future", metadata={"ase_uflow": '{"format_version": 99}'})
    messages = {
        "partial": "truncated",
        "text": "not a checkpoint",
        "foreign": "not an ase_uflow",
        "future": "Upgrade",
        "missing": "must be a file or a shipped name",
    }
    for name, message in messages.items():
        with pytest.raises(ValueError, match=message):
            UFlowGenerator(tmp_path / name)


@pytest.mark.parametrize(("name", "value"), [("steps", 0), ("device", "abacus")])
def test_generator_rejects_invalid_options(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        UFlowGenerator(**{name: value})


def test_generate_limits_resampling():
    generator = UFlowGenerator(steps=1)
    generator.model.flow.head.bias.data[3:6] = 50  # every cell collapses
    with pytest.raises(GenerationError, match="only 0 of 140 draws"):
        list(generator.generate("NaCl", n=2, z=1))


@pytest.mark.parametrize(("instantaneous", "expected_interval"), [(False, 0.25), (True, 0)])
def test_instantaneous_selects_time_interval(instantaneous, expected_interval):
    generator, intervals = UFlowGenerator(steps=4, instantaneous=instantaneous), []
    generator.model.flow.register_forward_pre_hook(lambda _, inputs: intervals.append(inputs[4] - inputs[3]))
    next(generator.generate("MgO", n=1, sample=True))
    assert torch.cat(intervals).tolist() == [expected_interval] * 4


def test_bf16_applies_to_layers_but_not_to_state():
    def generate_cell(bf16):
        generator, layer_dtypes, velocity_dtypes = UFlowGenerator(device="cpu", bf16=bf16, steps=2), set(), set()
        for module in generator.model.flow.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_hook(lambda _, inputs, output: layer_dtypes.add(output.dtype))
        generator.model.flow.register_forward_hook(lambda _, inputs, output: velocity_dtypes.add(output.dtype))
        cell = next(generator.generate("TiO2", n=1, spacegroup=136)).cell
        assert (torch.bfloat16 in layer_dtypes) == bf16
        assert velocity_dtypes == {torch.float32}
        return cell

    np.testing.assert_allclose(generate_cell(bf16=True), generate_cell(bf16=False), atol=0.03)
