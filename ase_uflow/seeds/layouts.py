"""`SEED_FORMATS`: the files that each search code expects in its run directory."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ase.io
from ase.atoms import Atoms

from .. import info_keys
from ..crystal.symmetry.detection import find_spacegroup
from .formats import write_cryspy_pickle, write_uspex_poscars
from .vasp import write_vasp_inputs

AIRSS_REMARK = "REM Seed from ase_uflow"


class SeedBatch(NamedTuple):
    """The input of a format's writer."""

    sorted_structures: list[Atoms]  # atoms in species order, without `info`
    input_structures: list[Atoms]  # atoms in input order, with `info` and results
    root: str  # the AIRSS seed name
    output_directory: Path  # where the files are moved after they have been written


class SeedFormat(NamedTuple):
    """How and where the seeds of one format are written."""

    write_files: Callable[[Path, SeedBatch], None]  # writes the batch into an empty directory
    subdirectory: str  # relative to the run directory
    name_pattern: str  # a regular expression for the names that it writes, in which ROOT stands for the seed name
    requires_single_formula: bool = False


def _format_res(atoms: Atoms, name: str, info: dict) -> str:
    """Return the text of an AIRSS .res file. ASE's writer omits TITL fields that the AIRSS tools require."""
    symbols = atoms.get_chemical_symbols()
    species = list(dict.fromkeys(symbols))
    pressure_gpa = info.get(info_keys.PRESSURE_GPA, 0)
    enthalpy = info.get(info_keys.ENTHALPY_PER_ATOM, 0) * len(atoms)
    spacegroup = find_spacegroup(atoms)[1].replace("_", "")
    lines = [
        f"TITL {name} {pressure_gpa:.4f} {atoms.cell.volume:.6f} {enthalpy:.6f} 0 0 {len(atoms)} ({spacegroup}) n - 1",
        AIRSS_REMARK,
        "CELL 1.0 " + " ".join(f"{parameter:.10f}" for parameter in atoms.cell.cellpar()),
        "LATT -1",
        "SFAC " + " ".join(species),
    ]
    for symbol, (x, y, z) in zip(symbols, atoms.get_scaled_positions(), strict=True):
        lines.append(f"{symbol:3}{species.index(symbol) + 1:3} {x:.12f} {y:.12f} {z:.12f} 1.0")
    return "\n".join([*lines, "END", ""])


def _write_airss_seeds(directory: Path, batch: SeedBatch) -> None:
    for index, atoms in enumerate(batch.sorted_structures):
        name = f"{batch.root}-{index + 1:04}"
        (directory / f"{name}.res").write_text(_format_res(atoms, name, batch.input_structures[index].info))


def _write_uspex_seeds(directory: Path, batch: SeedBatch) -> None:
    with (directory / "POSCARS").open("w") as file:
        for atoms in batch.sorted_structures:
            write_uspex_poscars(file, [atoms])


def _write_cryspy_seeds(directory: Path, batch: SeedBatch) -> None:
    with (directory / "init_struc_data.pkl").open("wb") as file:
        write_cryspy_pickle(file, batch.sorted_structures)


def _write_poscar_seeds(directory: Path, batch: SeedBatch) -> None:
    for number, atoms in enumerate(batch.sorted_structures, start=1):
        ase.io.write(directory / f"POSCAR-{number:04}", atoms, format="vasp", direct=True)


def _write_xtalopt_seeds(directory: Path, batch: SeedBatch) -> None:
    _write_poscar_seeds(directory, batch)
    paths = [str(batch.output_directory.resolve() / path.name) for path in sorted(directory.iterdir())]
    (directory / "xtalopt-seeds.in").write_text(f"seedStructures = {','.join(paths)}\n")


def _write_ase_ga_seeds(directory: Path, batch: SeedBatch) -> None:
    try:
        from ase_ga.data import PrepareDB
    except ImportError as error:
        raise ValueError(
            "format 'ase-ga' requires the package ase-ga. Install ase_uflow with the extra [ga]"
        ) from error
    stoichiometry = batch.sorted_structures[0].numbers.tolist()
    database = PrepareDB(str(directory / "gadb.db"), simulation_cell=Atoms(pbc=True), stoichiometry=stoichiometry)
    for atoms in batch.sorted_structures:
        database.add_unrelaxed_candidate(atoms)


def _write_vasp_directories(directory: Path, batch: SeedBatch) -> None:
    write_vasp_inputs(directory, batch.input_structures)


# Shared by two formats, so that overwriting one with the other leaves no stale file
POSCAR_NAME_PATTERN = r"POSCAR-\d{4,}|xtalopt-seeds\.in"
SEED_FORMATS = {
    "airss": SeedFormat(_write_airss_seeds, "hopper", r"ROOT-\d{4,}\.res"),
    "uspex": SeedFormat(_write_uspex_seeds, "Seeds", "POSCARS"),
    "cryspy": SeedFormat(_write_cryspy_seeds, "data/pkl_data", r"init_struc_data\.pkl", requires_single_formula=True),
    "xtalopt": SeedFormat(_write_xtalopt_seeds, "", POSCAR_NAME_PATTERN),
    "ase-ga": SeedFormat(_write_ase_ga_seeds, "", r"gadb\.db", requires_single_formula=True),
    "poscar": SeedFormat(_write_poscar_seeds, "", POSCAR_NAME_PATTERN),
    "vasp": SeedFormat(_write_vasp_directories, "", r"\d{4,}"),
}
