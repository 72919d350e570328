"""Candidates made by substituting a composition's elements into the most similar known structures."""

import math
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms

from .. import info_keys
from .._utils.permutations import enumerate_tied_permutations
from ..crystal.composition import parse_formula
from ..crystal.constants import ELEMENT_COUNT
from ..crystal.symmetry.canonical import canonicalise_structure, find_primitive_within_limit
from ..crystal.symmetry.detection import to_spglib_cell
from ..io.readers import read_structures
from ..model.architecture import MAX_SIZE_LIMIT
from ..model.batch import OrbitBatch
from ..model.checkpoint.metadata import CheckpointMetadata
from ..model.dataset import Dataset, DatasetSplit
from ..model.element_similarity import Roles, compute_element_distances, get_element_roles
from ..model.representation import FractionalRepresentation
from ..model.tables import SymmetryTables
from .request import describe_size_limit

MAX_SUBSTITUTIONS = 720  # for one structure: all permutations of six elements with equal counts
MAX_STANDARDISED_STRUCTURES = 40  # for one formula; each takes tens of milliseconds


class Template(NamedTuple):
    """One crystal in the flow's representation, in which the volume is relative to that expected of its elements."""

    source_index: int  # index of the structure in its `TemplateIndex`
    orbits: OrbitBatch
    state: np.ndarray  # (tokens, channels)

    def substitute_elements(self, substitution: Mapping[int, int], tables: SymmetryTables) -> Template:
        """Return the template with each atomic number replaced by its value in `substitution`."""
        numbers = np.array([substitution[number] for number in self.orbits.numbers])
        orbits, order = self.orbits.replace_elements(numbers, tables)
        return Template(self.source_index, orbits, self.state[order])


def _split_composition(counts: Mapping[int, int]) -> tuple[list[int], tuple[int, ...]]:
    """Return the atomic numbers in `counts`, rarest first, and their counts in the reduced formula."""
    elements, formula_units = sorted(counts, key=lambda number: (counts[number], number)), math.gcd(*counts.values())
    return elements, tuple(counts[number] // formula_units for number in elements)


def _to_count_mapping(counts: np.ndarray) -> dict[int, int]:
    return {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}


class TemplateIndex(ABC):
    """Known structures, indexed by stoichiometry.

    `compositions` maps atomic numbers to atom counts for each structure, and `roles` determines element similarity.
    Structures beyond the size limit of `metadata`, if that is given, are skipped with a warning that names them.
    """

    max_examined: int | None = None  # structures to convert to templates for one formula; None for all

    def __init__(
        self,
        compositions: list[dict[int, int]],
        roles: Iterable[Roles],
        tables: SymmetryTables,
        metadata: CheckpointMetadata | None,
    ) -> None:
        self.metadata = metadata
        self.max_atoms = metadata.max_atoms if metadata else MAX_SIZE_LIMIT
        self.max_orbits = metadata.max_orbits if metadata else MAX_SIZE_LIMIT
        self._cache: dict[int, Template | None] = {}
        self.compositions, self.tables, self.representation = compositions, tables, FractionalRepresentation(tables)
        self.element_distances = compute_element_distances(roles, tables.descriptors)
        rows_by_stoichiometry = defaultdict(list)  # a row is the source index followed by the atomic numbers
        for source_index, counts in enumerate(compositions):
            elements, stoichiometry = _split_composition(counts)
            rows_by_stoichiometry[stoichiometry].append([source_index, *elements])
        self.rows_by_stoichiometry = {key: np.array(rows) for key, rows in rows_by_stoichiometry.items()}

    @abstractmethod
    def _can_match_size(self, source_indices: np.ndarray, atom_counts: np.ndarray) -> np.ndarray:
        """Return whether the primitive cell of each structure could have one of the `atom_counts`, or is too large."""

    @abstractmethod
    def _build_template(self, source_index: int) -> Template | None:
        """Return the template of a structure, or None if it has too many atoms. Raise `ValueError` if it is invalid."""

    def _get_name(self, source_index: int) -> str:
        """Return the name of a structure in warnings."""
        return f"{source_index + 1} ({parse_formula(self.compositions[source_index]).name})"

    def _get_template(self, source_index: int) -> Template | None:
        """Return the cached template of a structure, or None after one warning if it is unusable."""
        if source_index not in self._cache:
            try:
                template = self._build_template(source_index)
                if template is None or len(template.orbits.sites) > self.max_orbits:
                    limit = f". {describe_size_limit(self.metadata)}" if self.metadata else ""
                    raise ValueError(f"it exceeds the size limit{limit}")
            except ValueError as error:
                warnings.warn(f"skipped template {self._get_name(source_index)}: {error}", stacklevel=1)
                template = None
            self._cache[source_index] = template
        return self._cache[source_index]

    def _iter_nearest(
        self, counts: Mapping[int, int], atom_counts: Collection[int]
    ) -> Iterator[tuple[int, dict[int, int]]]:
        """Yield source indices with element substitutions, by ascending sum of element distances."""
        elements, stoichiometry = _split_composition(counts)
        rows = self.rows_by_stoichiometry.get(stoichiometry, np.empty((0, 1 + len(stoichiometry)), dtype=int))
        rows = rows[self._can_match_size(rows[:, 0], np.array(list(atom_counts)))]
        assignments = np.array(enumerate_tied_permutations(elements, counts.__getitem__, MAX_SUBSTITUTIONS))
        costs = self.element_distances[rows[:, None, 1:], assignments].sum(axis=2)
        for row, column in zip(*np.unravel_index(costs.argsort(axis=None, kind="stable"), costs.shape), strict=True):
            yield int(rows[row, 0]), dict(zip(rows[row, 1:].tolist(), assignments[column].tolist(), strict=True))

    def iter_substituted(self, counts: Mapping[int, int], atom_counts: Collection[int]) -> Iterator[Template]:
        """Yield templates with the composition `counts` and distinct labels, nearest first.

        `atom_counts` lists the allowed sizes of the primitive cell.
        """
        examined: dict[int, Template | None] = {}
        seen_labels = set()
        for source_index, substitution in self._iter_nearest(counts, atom_counts):
            if source_index not in examined:
                if len(examined) == self.max_examined:
                    return
                examined[source_index] = self._get_template(source_index)
            template = examined[source_index]
            if template is not None and self.tables.multiplicity[template.orbits.sites].sum() in atom_counts:
                numbers = [substitution[number] for number in template.orbits.numbers.tolist()]
                label = tuple(sorted(zip(numbers, template.orbits.sites.tolist(), strict=True)))
                if label not in seen_labels:
                    seen_labels.add(label)
                    yield template.substitute_elements(substitution, self.tables)

    def build_atoms(self, template: Template) -> Atoms:
        """Decode `template` without running the flow, so that only its volume is adapted to its elements."""
        structure = self.representation.decode(template.orbits, template.state)
        return Atoms(structure.numbers, cell=structure.cells[0], scaled_positions=structure.fractional, pbc=True)


class DatasetTemplateIndex(TemplateIndex):
    """Templates from a prepared data set, whose structures are already standardised."""

    def __init__(
        self, crystals: DatasetSplit, tables: SymmetryTables, metadata: CheckpointMetadata | None = None
    ) -> None:
        self.orbits, self.atom_counts = crystals.orbits, crystals.atom_counts
        compositions = list(map(_to_count_mapping, self.orbits.count_elements(tables)))
        super().__init__(compositions, get_element_roles(self.orbits), tables, metadata)
        self.states = self.representation.encode(self.orbits, crystals.orbit_offsets, crystals.cells)

    def _can_match_size(self, source_indices: np.ndarray, atom_counts: np.ndarray) -> np.ndarray:
        sizes = self.atom_counts[source_indices]
        return np.isin(sizes, atom_counts) | (sizes > self.max_atoms)

    def _build_template(self, source_index: int) -> Template | None:
        if self.atom_counts[source_index] > self.max_atoms:
            return None
        indices = np.array([source_index])
        return Template(source_index, self.orbits.take(indices), self.states[self.orbits.get_token_indices(indices)])


class FileTemplateIndex(TemplateIndex):
    """Templates from structure files. A structure is standardised when it is first among the nearest to a formula."""

    max_examined = MAX_STANDARDISED_STRUCTURES

    def __init__(self, structures: list[Atoms], tables: SymmetryTables, metadata: CheckpointMetadata) -> None:
        self.structures, self.atom_counts = structures, np.array(list(map(len, structures)))
        compositions = [_to_count_mapping(np.bincount(atoms.numbers, minlength=ELEMENT_COUNT)) for atoms in structures]
        roles = [dict(zip(*_split_composition(counts), strict=True)) for counts in compositions]
        super().__init__(compositions, roles, tables, metadata)

    def _can_match_size(self, source_indices: np.ndarray, atom_counts: np.ndarray) -> np.ndarray:
        return (self.atom_counts[source_indices, None] % atom_counts == 0).any(axis=1)

    def _get_name(self, source_index: int) -> str:
        name, source = super()._get_name(source_index), self.structures[source_index].info.get(info_keys.SOURCE)
        return f"{name} from {source}" if source else name

    def _build_template(self, source_index: int) -> Template | None:
        primitive = find_primitive_within_limit(to_spglib_cell(self.structures[source_index]), self.max_atoms)
        if primitive is None:
            return None
        crystal = canonicalise_structure(primitive)
        sites = self.tables.first_site[crystal.group] + crystal.orbit_sites
        orbits = OrbitBatch.from_orbits(np.array([crystal.group]), np.array([len(sites)]), crystal.orbit_numbers, sites)
        state = self.representation.encode(orbits, crystal.orbit_offsets, crystal.cell[None])
        return Template(source_index, orbits, state)


def load_template_index(path: Path, tables: SymmetryTables, metadata: CheckpointMetadata) -> TemplateIndex:
    """Index the structures at `path`: a prepared `.npz` data set, or anything that `read_structures` reads."""
    if path.suffix.lower() == ".npz":
        return DatasetTemplateIndex(Dataset.load(path).combined, tables, metadata)
    return FileTemplateIndex(read_structures(path), tables, metadata)
