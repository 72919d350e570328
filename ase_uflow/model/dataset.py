"""The prepared `.npz` data set: training and validation crystals, with their symmetry tables."""

import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._utils.atomic_write import atomic_write
from .batch import OrbitBatch
from .checkpoint.migrations import flatten_fields, migrate_dataset_arrays, pop_fields, to_stored_keys
from .tables import SymmetryTables

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class DatasetSplit:
    """Each crystal as orbits and as atoms in its standard primitive cell, and as atoms in its Niggli cell."""

    groups: np.ndarray  # (crystals,) space-group numbers
    cells: np.ndarray  # (crystals, 3, 3) standard primitive cells, in Å
    orbit_counts: np.ndarray  # (crystals,)
    orbit_numbers: np.ndarray  # (orbits,) atomic numbers
    orbit_sites: np.ndarray  # (orbits,)
    orbit_offsets: np.ndarray  # (orbits, 3) from the site's origin, in the reference cell's Cartesian frame
    atom_counts: np.ndarray  # (crystals,)
    numbers: np.ndarray  # (atoms,) atomic numbers
    fractional: np.ndarray  # (atoms, 3) coordinates in `cells`
    niggli_cells: np.ndarray  # (crystals, 3, 3) in Å
    niggli_positions: np.ndarray  # (atoms, 3) Cartesian, in Å
    e_above_hull: np.ndarray  # (crystals,) in eV/atom; NaN if unknown
    observed: np.ndarray  # (crystals,) 1 if experimentally observed, 0 if not; NaN if unknown
    report_count: np.ndarray  # (crystals,) experimental reports of the structure at ambient pressure; NaN if unknown

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def orbits(self) -> OrbitBatch:
        """The labelled crystals, with one token for each orbit."""
        return OrbitBatch.from_orbits(self.groups, self.orbit_counts, self.orbit_numbers, self.orbit_sites)

    @property
    def atoms(self) -> OrbitBatch:
        """The unlabelled crystals, with one token for each atom."""
        return OrbitBatch.from_atoms(self.numbers, self.atom_counts)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The output of `ase-uflow-train prepare`. In a data set too small to split, `train` and `val` are equal."""

    tables: SymmetryTables
    train: DatasetSplit
    val: DatasetSplit

    @property
    def combined(self) -> DatasetSplit:
        """The training crystals followed by the validation crystals, unless the two splits are equal."""
        if np.array_equal(self.train.cells, self.val.cells):
            return self.train
        names = [field.name for field in fields(DatasetSplit)]
        return DatasetSplit(*(np.concatenate([getattr(self.train, name), getattr(self.val, name)]) for name in names))

    def save(self, path: Path) -> None:
        """Write the data set atomically to `path`."""
        arrays: dict[str, Any] = {"format_version": FORMAT_VERSION}
        for field in fields(self):
            arrays |= flatten_fields(field.name, getattr(self, field.name))
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **to_stored_keys(arrays))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the data set at `path`. Raise `ValueError` if the file is unreadable or has another format."""
        try:
            with np.load(path) as file:
                if (version := file["format_version"]) != FORMAT_VERSION:
                    raise ValueError(f"format_version must be {FORMAT_VERSION}; got {version}. Prepare it again")
                arrays = migrate_dataset_arrays(dict(file))
            return cls(
                tables=SymmetryTables(**pop_fields(arrays, "tables", SymmetryTables)),
                train=DatasetSplit(**pop_fields(arrays, "train", DatasetSplit)),
                val=DatasetSplit(**pop_fields(arrays, "val", DatasetSplit)),
            )
        except (OSError, EOFError, KeyError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path}: not a data set from `ase-uflow-train prepare`: {error}") from error
