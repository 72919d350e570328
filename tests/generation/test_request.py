from dataclasses import replace

import numpy as np
import pytest

from ase_uflow.generation.request import make_request, resolve_seed


@pytest.fixture(scope="module")
def metadata(generator):
    return replace(generator.metadata, max_atoms=12)


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("SiO2", {}, ({1: 1, 2: 1, 3: 1, 4: 1},)),
        ("Si2O4", {}, ({1: 2, 2: 1, 4: 1},)),
        ("SiO2", {"z": [4, 3]}, ({1: 3, 3: 1}, {1: 4, 2: 2, 4: 1})),
        ("SiO2", {"z": 4, "supercells": False}, ({4: 1},)),
        ("NaCl", {"z": 32}, ({1: 32, 2: 16, 4: 8},)),
        ("C60", {}, ({1: 60, 2: 30, 3: 20, 4: 15, 5: 12, 6: 10, 10: 6, 12: 5},)),
    ],
)
def test_make_request_enumerates_cell_sizes(metadata, formula, options, expected):
    assert make_request(formula, metadata, **options).cell_sizes == expected


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Nd2Fe14B", {}, "^formula must fit the size limit; got .*17 atoms.*at most 12 atoms"),
        ("NaCl", {"z": 7, "supercells": False}, "^formula and z must fit the size limit; got .*14 atoms"),
        ("NaCl", {"cell": [20, 21, 22, 80, 95, 100]}, "^cell must hold NaCl within the size limit.*at most 12 atoms"),
        ("NaCl", {"cell": [2, 2, 2, 90, 90, 90]}, "^cell must hold NaCl at a plausible density"),
        ("NaCl", {"z": 1001}, "^formula and z must give at most 2,000 atoms"),
        ("NaCl", {"z": range(1, 10**9)}, "^z must have at most 2,000 values"),
    ],
)
def test_make_request_names_the_exceeded_limit(metadata, formula, options, message):
    with pytest.raises(ValueError, match=message):
        make_request(formula, metadata, **options)


def test_make_request_rejects_spacegroup_without_labels(metadata):
    with pytest.raises(ValueError, match=r"^spacegroup must be None, .* proposes no symmetry; got 225"):
        make_request("NaCl", replace(metadata, has_labels=False), spacegroup=225)


def test_get_group_weights_selects_enantiomorph_representative(metadata):
    assert np.flatnonzero(make_request("SiO2", metadata, spacegroup=154).get_group_weights(3)).tolist() == [152]


@pytest.mark.parametrize("rng", [None, np.random, np.random.default_rng(0), np.random.RandomState(0)])
def test_resolve_seed_draws_new_seeds(rng):
    assert resolve_seed(rng) != resolve_seed(rng)
