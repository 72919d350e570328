"""The multi-structure seed formats, as `ase.io` plug-ins. `ase.io` imports this, so imports are light or lazy."""

import io
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from ase.atoms import Atoms
from ase.utils.plugins import ExternalIOFormat

from .species import sort_by_species, validate_single_cell_formula

# ASE finds the functions read_<format> and write_<format> of this module by name.
USPEX_POSCARS = ExternalIOFormat("USPEX seeds: concatenated VASP 5 POSCARs", "+F", module=__name__)
CRYSPY_PICKLE = ExternalIOFormat("CrySPY initial structures", "+B", module=__name__)

POSCAR_HEADER_LINE_COUNT = 8
POSCAR_COUNTS_LINE_INDEX = 6


def write_uspex_poscars(file: IO[str], images: Iterable[Atoms], species: Sequence[str] | None = None) -> None:
    """Write `images` to `file` as concatenated POSCARs, with the elements in the order of `species`."""
    from ase.io.vasp import write_vasp

    for atoms in sort_by_species(images, species):
        write_vasp(file, atoms, direct=True, vasp5=True)


def read_uspex_poscars(file: IO[str], index: int | slice = -1) -> Iterator[Atoms]:
    """Yield the structures at `index` of a `file` of concatenated POSCARs."""
    from ase.io.vasp import read_vasp

    lines, structures, start = file.read().rstrip().splitlines(), [], 0
    while start < len(lines):
        try:
            atom_count = sum(map(int, lines[start + POSCAR_COUNTS_LINE_INDEX].split()))
            end = start + POSCAR_HEADER_LINE_COUNT + atom_count
            structures.append(read_vasp(io.StringIO("\n".join(lines[start:end]) + "\n")))
        except (IndexError, ValueError) as error:
            raise ValueError(f"line {start + 1}: the block is not a VASP 5 POSCAR") from error
        start = end
    yield from structures[index] if isinstance(index, slice) else [structures[index]]


def write_cryspy_pickle(file: IO[bytes], images: Iterable[Atoms], species: Sequence[str] | None = None) -> None:
    """Pickle `images` to `file` as pymatgen structures by index. There is no reader, because unpickling runs code."""
    from ..crystal.similarity import to_pymatgen

    structures = sort_by_species(images, species)
    validate_single_cell_formula(structures, "CrySPY")
    pickle.dump(dict(enumerate(map(to_pymatgen, structures))), file)
