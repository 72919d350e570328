import ase.io
import pytest
from ase.build import bulk

from ase_uflow.training.evaluation.targets import TargetFilter, read_targets

TARGETS = [bulk("Cu"), bulk("Mg"), bulk("Al"), bulk("Fe")]  # 1, 2, 1 and 1 atoms


def test_select_applies_max_atoms_after_skip_and_limit():
    assert [index for index, _ in TargetFilter(skip=1, limit=2, max_atoms=1).select(TARGETS)] == [2]


@pytest.mark.parametrize(("name", "value"), [("skip", 4), ("max_atoms", 0)])
def test_select_rejects_an_empty_selection(name, value):
    with pytest.raises(ValueError, match=f"{name} must .*; got {value}"):
        TargetFilter(**{name: value}).select(TARGETS)


def test_read_targets_returns_primitive_cells_without_a_false_where_key(tmp_path):
    structures = [bulk(symbol, cubic=True) for symbol in ("Cu", "Al", "Fe")]
    structures[0].info["ambient"] = True
    structures[1].info["ambient"] = False
    ase.io.write(tmp_path / "targets.extxyz", structures)
    targets = read_targets(tmp_path / "targets.extxyz", where=["ambient"])
    assert [atoms.get_chemical_formula() for atoms in targets] == ["Cu", "Fe"]
