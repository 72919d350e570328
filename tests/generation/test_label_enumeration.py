import numpy as np

from ase_uflow.generation.label_enumeration import generate_for_spacegroups
from ase_uflow.generation.request import make_request


def test_generate_for_spacegroups_yields_all_groups_on_input_lattice(generator):
    request = make_request("CsCl", generator.metadata, z=1)
    structures = list(
        generate_for_spacegroups(generator, request, 4.1 * np.eye(3), [221, 123], np.random.default_rng(0))
    )
    assert {atoms.info["uflow_spacegroup"] for atoms in structures} == {221, 123}
    for atoms in structures:
        np.testing.assert_allclose(atoms.cell.cellpar(), [4.1, 4.1, 4.1, 90, 90, 90])
