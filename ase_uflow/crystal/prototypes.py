"""The library of named structure prototypes.

`aflow_prototypes.json` holds AFLOW's library (Mehl et al., 2017), exported from pymatgen's `AFLOW_PROTOTYPE_LIBRARY`,
whose import would add about 0.7 s to each cold start. `python -m ase_uflow.crystal.prototypes` exports it again.
`structure_types.toml` describes further types by their Wyckoff positions.
"""

import json
import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ase.atoms import Atoms
from ase.data import atomic_numbers
from ase.geometry import cellpar_to_cell

from .composition import parse_formula
from .constants import GRID_SIZE, get_enantiomorph_representative
from .lattice import wrap_displacements
from .matching import reduce_cell
from .roles import RoleClass, classify_elements
from .similarity import find_reduced_cell
from .symmetry.detection import SpglibCell
from .symmetry.wyckoff import get_space_group

AFLOW_LIBRARY_PATH = Path(__file__).with_name("aflow_prototypes.json")
TYPE_TABLE_PATH = Path(__file__).with_name("structure_types.toml")
EXPORT_DECIMALS = 5
SAME_ATOM_DISTANCE_ANGSTROM = 0.5  # rounding moves a site off its Wyckoff position, which separates its images

# The common name for each AFLOW name that differs from it.
COMMON_NAMES = {
    "(Cubic) Perovskite": "perovskite",
    "Pb(Zr_(1-x)Ti_x)O3": "tetragonal perovskite",
    "Halite, Rock Salt": "rock salt",
    "Zincblende, Sphalerite": "zincblende",
    "Copper": "fcc",
    "Tungsten": "bcc",
    "Magnesium": "hcp",
    "Hg_xSn": "simple hexagonal",
    "quartz (alpha)": "quartz",
    "quartz (beta)": "beta quartz",
    "low (alpha) Cristobalite": "cristobalite",
    "high (beta) Cristobalite": "beta cristobalite",
    "Caswellsilverite": "NaFeO2",
    "Esseneite": "clinopyroxene",
    "Hydrophilite": "CaCl2",
    "Tetraauricupride": "CuAu",
    "trigonal omega": "CdI2",
    "hexagonal omega structure": "AlB2",
    "Heusler": "Heusler",
    "half-Heusler": "half-Heusler",
    "Cubic Laves": "cubic Laves",
    "Hexagonal Laves": "hexagonal Laves",
    "Bixbyite (Mn,Fe)2O4": "bixbyite",
    "rhombohedral graphite": "rhombohedral graphite",
    "Orthorhombic Perovskite": "orthorhombic perovskite",
    "Anatase": "anatase",
    "(La,Ba)CuO4": "Ruddlesden-Popper (n=1)",
    "Clathrate": "clathrate",
    "sigma phase CrFe, different elements used to distinguish Wyckoff positions": "sigma phase",
    "Bergman Structure: Mg32(Al,Zn)49 Bergman": "Bergman phase",
}

# AFLOW records that are not used: hypothetical supercells of steels, and In, whose cell has the wrong centring.
EXCLUDED_AFLOW_NAMES = {"In", "MoCrFe11Ni3", "MoCrFe27Ni3", "CrFe18Ni8", "Cr9Fe16Ni7", "CrFe4Ni3", "CrFe12Ni3"}


@dataclass(frozen=True, eq=False)
class Prototype:
    """The type `name`, as the reduced primitive cell `crystal` of a typical compound with `roles` (atoms,) from 0."""

    name: str
    crystal: SpglibCell
    roles: np.ndarray

    @cached_property
    def role_counts(self) -> list[int]:
        """The number of atoms of each role."""
        return np.bincount(self.roles).tolist()

    @cached_property
    def role_classes(self) -> list[RoleClass]:
        """The class of each role's element in the typical compound."""
        classes, first_atoms = classify_elements(self.crystal), np.unique(self.roles, return_index=True)[1]
        return [classes[number] for number in self.crystal[2][first_atoms].tolist()]

    @cached_property
    def has_formula_name(self) -> bool:
        """Whether `name` ends in a formula, which implies that each role has its own element."""
        formula = self.name.split()[-1]
        return all(symbol in atomic_numbers for symbol in re.findall(r"\D[a-z]*", formula.removeprefix("anti-")))


@cache
def _load_records_by_group() -> dict[int, list[dict[str, Any]]]:
    """Return the records of both files by space group, up to enantiomorphism."""
    records = defaultdict(list)
    table = tomllib.loads(TYPE_TABLE_PATH.read_text(encoding="utf-8"))["type"]
    for record in [*json.loads(AFLOW_LIBRARY_PATH.read_bytes()), *table]:
        records[get_enantiomorph_representative(record["group"])].append(record)
    return dict(records)


def _get_display_name(aflow_name: str, atoms: Atoms) -> str:
    """Return the common name, the mineral name, or the formula of `atoms` with any phase prefix of `aflow_name`."""
    if aflow_name in COMMON_NAMES:
        return COMMON_NAMES[aflow_name]
    formula = parse_formula(atoms).reduced.name
    if phase := re.match(r"alpha|beta|gamma|ST12|BC8", aflow_name):
        return f"{phase[0]} {formula}"
    is_mineral = re.fullmatch(r"[A-Za-z]+(ite|ile|el|dum|con|ond|bar)(-\dH)?", aflow_name)
    return aflow_name[0].lower() + aflow_name[1:] if is_mineral else formula


def _build_aflow_prototype(record: dict[str, Any]) -> Prototype:
    atoms = Atoms(record["numbers"], cell=record["cell"], scaled_positions=record["fractional"], pbc=True)
    crystal = find_reduced_cell(atoms)
    return Prototype(_get_display_name(record["name"], atoms), crystal, np.unique(crystal[2], return_inverse=True)[1])


def _build_table_prototype(record: dict[str, Any]) -> Prototype:
    group = get_space_group(record["group"])
    lattice = group.primitive_vectors @ cellpar_to_cell(record["cell"])
    orbits, labels = [], []
    for label, _, *coordinates in map(str.split, record["sites"]):
        point = np.array(coordinates, dtype=float) @ np.linalg.inv(group.primitive_vectors)
        images = point @ group.rotations + group.translations / GRID_SIZE
        distances = np.linalg.norm(wrap_displacements(images[:, None] - images) @ lattice, axis=2)
        orbits.append(images[np.unique((distances < SAME_ATOM_DISTANCE_ANGSTROM).argmax(axis=1))])
        labels += [label] * len(orbits[-1])
    numbers = np.array([atomic_numbers[label.rstrip("0123456789")] for label in labels])
    crystal = reduce_cell((lattice, np.concatenate(orbits), numbers))
    return Prototype(record["name"], crystal, np.unique(labels, return_inverse=True)[1])


def _count_atoms(record: dict[str, Any]) -> int:
    """Return the number of atoms in the primitive cell of `record`, without building it."""
    if "sites" not in record:
        return len(record["numbers"])
    conventional_count = sum(int(site.split()[1][:-1]) for site in record["sites"])
    return round(conventional_count * np.linalg.det(get_space_group(record["group"]).primitive_vectors))


@cache
def get_prototypes(group: int, atom_count: int) -> list[Prototype]:
    """Return the prototypes with `atom_count` atoms in the primitive cell, in `group` or its enantiomorph."""
    prototypes = []
    for record in _load_records_by_group().get(get_enantiomorph_representative(group), []):
        if _count_atoms(record) != atom_count:
            continue
        if "sites" in record:
            prototypes.append(_build_table_prototype(record))
        elif (prototype := _build_aflow_prototype(record)).name not in EXCLUDED_AFLOW_NAMES:
            prototypes.append(prototype)
    return prototypes


def export_aflow_library(path: Path) -> None:
    """Write pymatgen's copy of AFLOW's library to `path` as a JSON array with one prototype on each line."""
    from pymatgen.analysis.prototypes import AFLOW_PROTOTYPE_LIBRARY

    lines = []
    for entry in AFLOW_PROTOTYPE_LIBRARY:
        structure = entry["snl"].structure
        record = {
            "name": entry["tags"]["mineral"],
            "group": int(entry["tags"]["aflow"].split("_")[2]),
            "numbers": [site.species.elements[0].Z for site in structure],
            "cell": structure.lattice.matrix.round(EXPORT_DECIMALS).tolist(),
            "fractional": structure.frac_coords.round(EXPORT_DECIMALS).tolist(),
        }
        lines.append(json.dumps(record, separators=(",", ":")))
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    export_aflow_library(AFLOW_LIBRARY_PATH)
