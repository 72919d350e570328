"""Candidates of copper relaxed with EMT, which needs no weights and takes milliseconds."""

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT

from ase_uflow.calculators import resolve_potential
from ase_uflow.relaxation.settings import RelaxationSettings
from ase_uflow.search.context import RelaxationContext
from ase_uflow.search.pool import CandidatePool
from ase_uflow.search.scoring import EnthalpyScorer

LATTICE_CONSTANTS = {"fcc": 3.65, "bcc": 2.9, "sc": 2.4, "diamond": 5.4}


def build_copper(lattice="fcc", prior=0.1, scale=1.0):
    atoms = bulk("Cu", lattice, a=scale * LATTICE_CONSTANTS[lattice])
    atoms.info["uflow_prior"] = prior
    return atoms


def build_stacking(sequence):
    """Return close-packed copper layers in the order `sequence`, such as "ABAC"."""
    offsets = np.array(["ABC".index(letter) for letter in sequence]) / 3
    fractional = np.column_stack([offsets, -offsets, np.arange(len(sequence)) / len(sequence)])
    cell = [2.54, 2.54, 2.07 * len(sequence), 90, 90, 120]
    return Atoms(["Cu"] * len(sequence), scaled_positions=fractional, cell=cell, pbc=True)


def create_emt_context(fmax=0.002, **arguments):
    return RelaxationContext(resolve_potential(EMT()), RelaxationSettings(fmax=fmax), **arguments)


def create_relaxed_pool(structures, scorer=None, **arguments):
    context = create_emt_context()
    pool = CandidatePool(scorer or EnthalpyScorer(), **arguments)
    pool.add(context.create_candidates(structures, "test"))
    context.relax_candidates(pool.candidates)
    return pool


def get_spacegroups(candidates):
    return [candidate.fingerprint.spacegroup[0] for candidate in candidates]
