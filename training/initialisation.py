"""The model at the start of a run: newly initialised, or a checkpoint extended to the data set."""

from dataclasses import replace

import numpy as np
import torch

from ase_uflow.model.architecture import Architecture
from ase_uflow.model.checkpoint.serialization import load_model
from ase_uflow.model.dataset import Dataset, DatasetSplit
from ase_uflow.model.model import TYPE_EMBEDDING_PARAMETERS, Model
from ase_uflow.model.proposer.vocabulary import Vocabulary

from .data.structure_types import TypeAssignment, assign_structure_types
from .gnn import BACKBONES
from .recipe import Recipe

CODE_SCALE = 1.3  # restores part of the variance that the regression of the codes removes
COUNT_TAIL_START = 0.4  # new rows of a count embedding start as the mean of the old rows from this fraction on
TYPE_STATISTICS = ("scorer.centres", "scorer.spreads", "scorer.support")


def _fit_limits(architecture: Architecture, recipe: Recipe, dataset: Dataset) -> Architecture:
    """Return `architecture` with size limits that cover those of `recipe` and every crystal of `dataset`."""
    splits = dataset.train, dataset.val
    atom_count = max(int(split.atom_counts.max()) for split in splits)
    orbit_count = max(int(split.orbit_counts.max()) for split in splits)
    token_count = orbit_count if architecture.symmetry == "wyckoff" else atom_count
    return replace(
        architecture,
        max_atoms=max(architecture.max_atoms, recipe.model.max_atoms, atom_count),
        max_orbits=max(architecture.max_orbits, recipe.model.max_orbits, token_count),
        reassignment=architecture.reassignment or (recipe.model.reassignment and architecture.scorer_width > 0),
    )


def _initialise_codes(model: Model, parent: Model, split: DatasetSplit, assignment: TypeAssignment) -> None:
    """Copy the codes of the parent's types, and start the others from a linear regression on the orbits' states."""
    orbits, codes = model.vocabulary.orbits, model.flow.conditioning.code.weight.data
    parent_types = parent.vocabulary.find_indices(model.vocabulary)
    is_inherited = (parent_types >= 0)[orbits.batch_index]
    parent_orbits = parent.vocabulary.orbits.get_token_indices(parent_types[parent_types >= 0])
    codes[orbits.codes[is_inherited]] = parent.flow.conditioning.code.weight.data[1 + parent_orbits]

    states = model.flow.representation.encode(split.orbits, split.orbit_offsets, split.cells)
    member_counts = np.bincount(assignment.codes - 1, minlength=len(orbits.codes))
    features = np.zeros((len(orbits.codes), states.shape[1] + 1))
    np.add.at(features, assignment.codes - 1, np.column_stack([states, np.ones(len(states))]))
    features /= np.maximum(member_counts, 1)[:, None]
    is_example = is_inherited & (member_counts > 0)
    if is_example.sum() > features.shape[1] * codes.shape[1]:  # more examples than coefficients
        coefficients = np.linalg.lstsq(features[is_example], codes[1:].numpy()[is_example])[0]
        codes[orbits.codes[~is_inherited]] = torch.tensor(CODE_SCALE * features[~is_inherited] @ coefficients).float()


def _copy_weights(model: Model, parent: Model, *, keeps_type_order: bool) -> None:
    """Copy the weights of `parent`, except its codes, into the first rows of those of `model`."""
    state = model.state_dict()
    for name, tensor in parent.state_dict().items():
        if name.endswith(TYPE_EMBEDDING_PARAMETERS) or (name in TYPE_STATISTICS and not keeps_type_order):
            continue
        state[name][: len(tensor)] = tensor
        if name not in TYPE_STATISTICS:
            state[name][len(tensor) :] = tensor[int(COUNT_TAIL_START * len(tensor)) :].mean(dim=0)


def initialise_model(
    dataset: Dataset, recipe: Recipe, init: str | None
) -> tuple[Model, TypeAssignment, TypeAssignment]:
    """Return a new model or an extension of `init`, and the structure types of the training and validation splits.

    An extension also covers the elements, cell sizes and structure types of `dataset`. It keeps the parent's ranking
    coefficients for ordering candidates, and is no longer calibrated.
    """
    torch.manual_seed(recipe.seed)
    parent = None if init is None else load_model(init, torch.device("cpu"), BACKBONES)
    architecture = _fit_limits(parent.architecture if parent else recipe.model, recipe, dataset)
    vocabulary = parent.vocabulary if parent and recipe.keep_parent_types else Vocabulary.create_empty()
    if architecture.code_width:
        vocabulary, train_types, val_types = assign_structure_types(dataset, vocabulary)
    else:
        train_types, val_types = map(TypeAssignment.create_unknown, (dataset.train, dataset.val))
    max_atoms = int(dataset.train.atom_counts.max())
    if parent is None:
        return Model(architecture, dataset.tables, vocabulary, max_atoms, BACKBONES), train_types, val_types

    if not np.allclose(parent.tables.origin, dataset.tables.origin):
        raise ValueError("init must number its Wyckoff positions as the data set does; got different origin tables")
    # The parent's volume model is retained, because its weights depend on it.
    element_frequency = parent.tables.element_frequency + dataset.tables.element_frequency
    tables = replace(parent.tables, element_frequency=element_frequency)
    model = Model(architecture, tables, vocabulary, max(max_atoms, parent.max_atoms), BACKBONES)
    _copy_weights(model, parent, keeps_type_order=recipe.keep_parent_types)
    if architecture.code_width:
        _initialise_codes(model, parent, dataset.train, train_types)
    model.history, model.ranking = parent.history, parent.ranking
    return model, train_types, val_types
