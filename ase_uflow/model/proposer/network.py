"""The autoregressive distribution of symmetry labels, given a composition.

A label is a sequence of choices: the formula units in the primitive cell, the space group, then the sites of each
element, rarest element first and sites ascending. Choices that cannot add up to the atom counts are masked, so the
network gives valid labels for counts that are absent from the training data.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._utils.devices import to_tensor
from ..._utils.ragged import ragged_arange
from ...crystal.constants import ELEMENT_COUNT, GROUP_COUNT, MAX_ELEMENTS
from ..architecture import Architecture
from ..layers import make_embedding, make_mlp, zero_parameters
from ..tables import DESCRIPTOR_COUNT, MULTIPLICITY_TABLE_SIZE, SymmetryTables
from .constraints import FormulaBatch, WyckoffConstraints

ELEMENT_WIDTH = 64
SITE_TYPES_PER_MULTIPLICITY = 4  # a site has 0 to 3 free coordinates
MASKED_LOGIT = -1e9  # finite, so that a row without an allowed choice gives no NaN
BLOCK_DEPTHS = {"entry": 1, "formula": 2, "entry_in_formula": 1, "group": 2, "site": 3}  # the names are stored keys


class ResidualBlock(nn.Module):
    """A pre-normalised MLP with a residual connection. Training sets the dropout probability."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp_input = nn.Linear(width, 2 * width, bias=False)
        self.mlp_output = zero_parameters(nn.Linear(2 * width, width, bias=False))
        self.dropout = nn.Dropout(0.0)

    def forward(self, hidden: Tensor) -> Tensor:
        update = functional.silu(self.mlp_input(functional.layer_norm(hidden, hidden.shape[-1:])))
        return hidden + self.dropout(self.mlp_output(update))


def _make_residual_stack(width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(ResidualBlock(width) for _ in range(depth)), nn.LayerNorm(width))


class FormulaEmbeddings(NamedTuple):
    """The encoding of a `FormulaBatch`."""

    formulas: Tensor  # (formulas, width)
    entries: Tensor  # (entries, width)


class Proposer(nn.Module):
    """The label distribution. Indices and masks are numpy arrays.

    Each `score_*` method returns the log probabilities of one choice. The decoder state (k, width) of k partial
    labels is the sum of the `embed_*` results for the choices so far.
    """

    def __init__(self, architecture: Architecture, tables: SymmetryTables) -> None:
        super().__init__()
        self.architecture, self.tables = architecture, tables
        width, count_table_size = architecture.proposer_width, architecture.max_atoms + 1
        site_count, site_type_count = len(tables.multiplicity), SITE_TYPES_PER_MULTIPLICITY * MULTIPLICITY_TABLE_SIZE
        self.element = make_embedding(ELEMENT_COUNT, ELEMENT_WIDTH)
        self.chemistry = make_mlp(ELEMENT_WIDTH + DESCRIPTOR_COUNT, width, width)
        self.element_count = make_embedding(count_table_size, width)
        self.element_index = make_embedding(MAX_ELEMENTS + 1, width)
        self.formula_units = make_embedding(count_table_size, width)
        self.atom_count = make_embedding(count_table_size, width)
        self.remaining_atoms = make_embedding(count_table_size, width)
        self.element_index_gate = make_embedding(MAX_ELEMENTS + 1, width)
        self.group = make_embedding(GROUP_COUNT, width)
        self.site = make_embedding(site_count, width)
        self.site_type = make_embedding(site_type_count, width)
        self.previous_site_gate = nn.Parameter(torch.randn(width))
        self.blocks = nn.ModuleDict({name: _make_residual_stack(width, depth) for name, depth in BLOCK_DEPTHS.items()})
        self.formula_units_head = zero_parameters(nn.Linear(width, count_table_size))
        self.group_head = zero_parameters(nn.Linear(width, GROUP_COUNT))
        self.site_head = make_embedding(site_count, width, std=0.0)
        self.site_type_head = make_embedding(site_type_count, width, std=0.0)

    @cached_property
    def constraints(self) -> WyckoffConstraints:
        return WyckoffConstraints(self.tables, self.architecture.max_atoms)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on the network's device."""
        return to_tensor(array, self.previous_site_gate.device)

    def _normalise_logits(self, logits: Tensor, allowed: np.ndarray) -> Tensor:
        return logits.float().masked_fill(~self.to_tensor(allowed), MASKED_LOGIT).log_softmax(dim=1)

    def _get_site_types(self, sites: np.ndarray) -> Tensor:
        """Return an index for each combination of multiplicity and number of free coordinates."""
        multiplicity, degrees_of_freedom = self.tables.multiplicity[sites], self.tables.degrees_of_freedom[sites]
        return self.to_tensor(SITE_TYPES_PER_MULTIPLICITY * multiplicity + degrees_of_freedom)

    def encode(self, formulas: FormulaBatch) -> FormulaEmbeddings:
        """Embed each of `formulas`, and each entry in the context of its formula."""
        batch_index = self.to_tensor(formulas.batch_index)
        element_index = self.to_tensor(ragged_arange(formulas.element_counts))
        features = [
            self.element(self.to_tensor(formulas.numbers)),
            self.to_tensor(self.tables.descriptors[formulas.numbers]),
        ]
        chemistry = self.chemistry(torch.cat(features, dim=1))
        role = self.element_count(self.to_tensor(formulas.counts)) + self.element_index(element_index)
        entries = self.blocks["entry"](chemistry * (1 + self.element_index_gate(element_index)) + role)
        pooled = entries.new_zeros(len(formulas), entries.shape[1]).index_add(0, batch_index, entries)
        per_formula = self.blocks["formula"](pooled / 2)
        return FormulaEmbeddings(per_formula, self.blocks["entry_in_formula"](entries + per_formula[batch_index]))

    def score_formula_units(self, embeddings: FormulaEmbeddings, allowed: np.ndarray) -> Tensor:
        """Return the log probabilities (formulas, max_atoms + 1) of the formula units in the primitive cell."""
        return self._normalise_logits(self.formula_units_head(embeddings.formulas), allowed)

    def embed_cell(
        self,
        embeddings: FormulaEmbeddings,
        formula_indices: np.ndarray,
        formula_units: np.ndarray,
        atom_counts: np.ndarray,
    ) -> Tensor:
        """Return the initial decoder state (k, width) of k primitive cells. The arrays have shape (k,)."""
        size = self.formula_units(self.to_tensor(formula_units)) + self.atom_count(self.to_tensor(atom_counts))
        return embeddings.formulas[self.to_tensor(formula_indices)] + size

    def score_groups(self, state: Tensor, allowed: np.ndarray) -> Tensor:
        """Return the log probabilities (k, 231) of the space groups."""
        return self._normalise_logits(self.group_head(self.blocks["group"](state)), allowed)

    def embed_groups(self, groups: np.ndarray) -> Tensor:
        """Return the state increment (k, width) for choosing `groups` (k,)."""
        return 2 * self.group(self.to_tensor(groups))

    def score_sites(
        self,
        state: Tensor,
        entries: Tensor,
        remaining_atoms: np.ndarray,
        previous_sites: np.ndarray,
        options: tuple[np.ndarray, np.ndarray],
    ) -> Tensor:
        """Return the log probabilities (k, MAX_SITES) of the next orbit's site.

        `entries` (k, width) embeds the current elements. `options` is the result of
        `WyckoffConstraints.get_allowed_sites` for the same `remaining_atoms` and `previous_sites`.
        """
        sites, allowed = options
        progress = self.remaining_atoms(self.to_tensor(remaining_atoms))
        progress = progress + self.previous_site_gate * self.site(self.to_tensor(previous_sites))
        hidden = self.blocks["site"](state + entries + progress)
        rows, columns = np.nonzero(allowed)
        allowed_sites = sites[rows, columns]
        keys = self.site_head(self.to_tensor(allowed_sites)) + self.site_type_head(self._get_site_types(allowed_sites))
        scores = (functional.embedding(self.to_tensor(rows), hidden) * keys).sum(dim=1)
        logits = scores.new_zeros(allowed.shape).index_put((self.to_tensor(rows), self.to_tensor(columns)), scores)
        return self._normalise_logits(logits, allowed)

    def embed_sites(self, entries: Tensor, sites: np.ndarray) -> Tensor:
        """Return the state increment (k, width) for assigning the elements `entries` (k, width) to `sites` (k,)."""
        return (self.site(self.to_tensor(sites)) + self.site_type(self._get_site_types(sites))) * (1 + entries / 2)
