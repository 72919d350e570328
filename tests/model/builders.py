"""Small networks, batches and vocabularies that do not depend on trained weights."""

from dataclasses import replace

import numpy as np
import torch

from ase_uflow.model.architecture import Architecture
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.model import Model
from ase_uflow.model.network import FlowNetwork
from ase_uflow.model.proposer.vocabulary import Vocabulary

CPU = torch.device("cpu")
CARTESIAN = Architecture(width=32, depth=2, heads=2)
WYCKOFF = replace(CARTESIAN, representation="fractional", symmetry="wyckoff", shared_modulation=True)
TYPED = replace(WYCKOFF, proposer_width=16, code_width=4, scorer_width=8)


def perturb_parameters(network):
    """Add noise to all parameters of `network`, as the output layers are initially zero."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return network


def build_random_network(architecture, tables):
    return perturb_parameters(FlowNetwork(architecture, tables))


def build_batch(architecture, tables):
    """Return three unlabelled crystals, and one in Pnma if `architecture` takes labels."""
    unlabelled = OrbitBatch.from_atoms(np.array([11, 17, 14, 14, 8, 8, 8, 8, 6]), np.array([2, 6, 1]))
    if architecture.symmetry != "wyckoff":
        return unlabelled
    sites = tables.first_site[62] + np.array([1, 0, 1])
    labelled = OrbitBatch.from_orbits(np.array([62]), np.array([3]), np.array([20, 8, 8]), sites)
    return OrbitBatch.concatenate([unlabelled, labelled])


def find_sites(tables, group, multiplicity):
    """Return the sites of `group` with this `multiplicity` in the primitive cell."""
    sites = np.arange(tables.first_site[group], tables.first_site[group + 1])
    return sites[tables.multiplicity[sites] == multiplicity]


def build_vocabulary(tables):
    """Return the types of rock salt, CsCl and fluorite."""
    cubic_sites, fluorine_site = find_sites(tables, 225, 1), find_sites(tables, 225, 2)[0]
    return Vocabulary(
        keys=np.array([10, 20, 30]),
        groups=np.array([225, 221, 225]),
        orbit_counts=np.array([2, 2, 2]),
        roles=np.array([0, 1, 0, 1, 0, 1]),
        sites=np.array([*cubic_sites, *find_sites(tables, 221, 1), cubic_sites[0], fluorine_site]),
    )


def build_random_model(tables):
    return perturb_parameters(Model(TYPED, tables, build_vocabulary(tables), max_atoms=20)).eval()


def build_counts(*formulas):
    """Return the atom counts (formulas, 119) of mappings from atomic number to count."""
    counts = np.zeros((len(formulas), 119), dtype=np.int64)
    for row, formula in zip(counts, formulas, strict=True):
        row[list(formula)] = list(formula.values())
    return counts
