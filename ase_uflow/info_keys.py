"""The table of the keys that the package writes to `Atoms.info`.

To add a key, define it below and write it where it is computed. Invalidation, result rows, table columns, remarks
and CSV exports are all derived from `INFO_KEYS`, in the order of definition. Users' files store the key names, so a
name must never change.
"""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from enum import Flag, IntEnum, auto
from typing import Any


class Stage(IntEnum):
    """A step that makes keys stale. Each stage also invalidates the keys of the stages with lower values."""

    RANKING = auto()  # the structure is ranked again, among other structures or by another potential
    RELAXATION = auto()  # the structure is relaxed again


class CsvTable(Flag):
    """The CSV exports that contain a key."""

    NONE = 0
    CAMPAIGN = 1
    HULL = 2
    ALL = CAMPAIGN | HULL


@dataclass(frozen=True)
class Column:
    """The column of a key in the result tables.

    Attributes:
        heading: The column heading.
        template: A `str.format` template. `{}` is the scaled value, and named fields are other entries of the row.
        scale: A factor that converts the key's unit to the unit in `heading`.
    """

    heading: str
    template: str = "{}"
    scale: float | None = None


@dataclass(frozen=True)
class InfoKey:
    """One row of the table.

    Attributes:
        name: The key in `Atoms.info`.
        description: The meaning of the value.
        unit: The unit of the value; empty if it has none.
        invalidated_by: The stage that removes the key, or None if the key is permanent.
        column: The key's column in the result tables, if it has one.
        remark: A `str.format` template for the "Remarks" column, applied to the value if that is truthy.
        in_rows: Whether result rows contain the key.
        csv_tables: The CSV exports that contain the key.
    """

    name: str
    description: str
    unit: str
    invalidated_by: Stage | None
    column: Column | None
    remark: str | None
    in_rows: bool
    csv_tables: CsvTable

    def format_cell(self, row: Mapping[str, Any]) -> str:
        """Return the text of this key's column for `row`, or "" if `row` lacks the key."""
        if self.column is None or self.name not in row:
            return ""
        value = row[self.name] if self.column.scale is None else row[self.name] * self.column.scale
        return self.column.template.format(value, **row)

    def format_remark(self, row: Mapping[str, Any]) -> str:
        """Return this key's remark for `row`, or "" if the value is absent or falsy."""
        return self.remark.format(row[self.name]) if self.remark and row.get(self.name) else ""


INFO_KEYS: dict[str, InfoKey] = {}


def _define(
    name: str,
    invalidated_by: Stage | None,
    description: str,
    *,
    unit: str = "",
    column: Column | None = None,
    remark: str | None = None,
    in_rows: bool = False,
    csv: CsvTable = CsvTable.NONE,
) -> str:
    """Add a key to `INFO_KEYS` and return `name`. A key with a column or a remark is always in the rows."""
    in_rows = in_rows or column is not None or remark is not None
    INFO_KEYS[name] = InfoKey(name, description, unit, invalidated_by, column, remark, in_rows, csv)
    return name


# fmt: off
RANK = _define("rank", Stage.RANKING, "1-based rank", column=Column("#"), csv=CsvTable.ALL)
ORDER = _define("order", Stage.RANKING, "Sort criterion of the ranking")
COMPOUND = _define("compound", Stage.RANKING, "Formula that was screened", column=Column("Formula"))
PROBABILITY = _define("probability", Stage.RANKING, "Probability of being the observed structure",
                      column=Column("Probability", "{:.1%}"), csv=CsvTable.CAMPAIGN)

# Powder diffraction
FIT = _define("fit", Stage.RELAXATION, "Similarity to the pattern, from 0 to 1", column=Column("Fit", "{:.3f}"))
RWP = _define("rwp", Stage.RELAXATION, "Weighted profile residual", column=Column("Rwp", "{:.1%}"))
WEIGHT_FRACTION = _define("weight_fraction", Stage.RELAXATION, "Fraction of the mass of the identified phases",
                          column=Column("Weight\nfraction", "{:.1%}"))
SOLVED = _define("solved", Stage.RELAXATION, "Whether the structure meets the criteria of a solution")
WAVELENGTH = _define("wavelength", Stage.RELAXATION, "Wavelength of the main emission line", unit="Å")
ZERO_SHIFT = _define("zero_shift", Stage.RELAXATION, "Refined offset of 2θ", unit="degrees")

# Classification
SPACEGROUP_NUMBER = _define("spacegroup_number", Stage.RELAXATION, "Space-group number", in_rows=True,
                            csv=CsvTable.ALL)
SPACEGROUP_SYMBOL = _define("spacegroup_symbol", Stage.RELAXATION, "Hermann-Mauguin symbol",
                            column=Column("Space group", "{} ({spacegroup_number})"), csv=CsvTable.ALL)
SYMPREC = _define("symprec", Stage.RELAXATION, "Tolerance at which the space group was found", unit="Å",
                  in_rows=True, csv=CsvTable.ALL)
SPACEGROUP = _define("spacegroup", Stage.RELAXATION, "ASE's space group of an input structure")
STRUCTURE_TYPE = _define("structure_type", Stage.RELAXATION, "Mineral name or formula of the matching prototype",
                         column=Column("Structure\ntype"), csv=CsvTable.CAMPAIGN)
KNOWN_TYPE = _define("known_type", Stage.RELAXATION, "Whether the checkpoint's training data hold the structure type")
DIMENSIONALITY = _define("dimensionality", Stage.RELAXATION, "0 (molecules), 1 (chains), 2 (layers) or 3 (framework)",
                         column=Column("Dimensionality", "{}D"), csv=CsvTable.CAMPAIGN)

# Disorder
AVERAGE_STRUCTURE = _define("average_structure", Stage.RELAXATION, "Cell, sites and occupancies of the average crystal")
SUPERCELL_FORMULA = _define("supercell_formula", None, "Composition of a supercell, on the scale of `input_formula`",
                            in_rows=True, csv=CsvTable.CAMPAIGN)
PARENT_FORMULA = _define("parent_formula", None, "Ordered formula that the average crystal was derived from",
                         in_rows=True)

# Energies
ENERGY = _define("energy", Stage.RANKING, "Energy that an input file stored in `info`", unit="eV")
ENTHALPY_PER_ATOM = _define("enthalpy_per_atom", Stage.RANKING, "Enthalpy at `pressure_gpa`", unit="eV/atom",
                            column=Column("Enthalpy\neV/atom", "{:.4f}"), csv=CsvTable.ALL)
FORMATION_ENTHALPY = _define("formation_enthalpy", Stage.RANKING, "Enthalpy relative to the elements", unit="eV/atom",
                             column=Column("Formation\neV/atom", "{:.3f}"), csv=CsvTable.HULL)
ENERGY_ABOVE_HULL = _define("energy_above_hull", Stage.RANKING, "Enthalpy above the convex hull", unit="eV/atom",
                            column=Column("Above hull\nmeV/atom", "{:.1f}", scale=1000), csv=CsvTable.HULL)
HULL_MARGIN = _define("hull_margin", Stage.RANKING, "Depth below the hull of the other compounds", unit="eV/atom",
                      in_rows=True, csv=CsvTable.HULL)
DECOMPOSITION = _define("decomposition", Stage.RANKING, "Stable compounds at the composition of an unstable structure",
                        column=Column("Decomposes to"), csv=CsvTable.HULL)
ENERGY_CORRECTION = _define("energy_correction", Stage.RANKING, "MP2020 correction that a hull adds to the enthalpy",
                            unit="eV/atom", in_rows=True, csv=CsvTable.HULL)
INCLUDED = _define("included", Stage.RANKING, "SHA-256 digest of the user's structure that a hull relaxed to this one",
                   remark="included")
LOWEST_ENTHALPY = _define("lowest_enthalpy", Stage.RANKING, "Whether no candidate has a lower enthalpy", in_rows=True)

# Search
UNSTABLE = _define("unstable", Stage.RELAXATION, "Whether a distortion lowers the enthalpy; absent if untested",
                   remark="unstable")
DISTORTION_OF = _define("distortion_of", Stage.RELAXATION, "Space-group symbol of the unstable parent structure",
                        remark="distorted {}")
POLYTYPES = _define("polytypes", Stage.RANKING, "Number of unlisted stackings of the same layer",
                    remark="{} more stackings")
EXTRAPOLATED = _define("extrapolated", Stage.RELAXATION, "Whether bonds are compressed beyond the potential's training",
                       remark="extrapolated")

# Relaxation
POTENTIAL = _define("potential", Stage.RELAXATION, "Potential that gave the energy", csv=CsvTable.ALL)
POTENTIAL_PROBE = _define("potential_probe", Stage.RELAXATION, "A user calculator's energy for a fixed test crystal",
                          unit="eV/atom")
RELAXER = _define("relaxer", Stage.RELAXATION, "Potential used for the relaxation, if it differs from `potential`")
PRESSURE_GPA = _define("pressure_gpa", Stage.RELAXATION, "External pressure", unit="GPa", csv=CsvTable.ALL)
CONVERGED = _define("converged", Stage.RELAXATION, "Whether the relaxation converged", in_rows=True, csv=CsvTable.ALL)
RELAXATION_STEPS = _define("relaxation_steps", Stage.RELAXATION, "Number of optimizer steps")
ENTHALPY_HISTORY = _define("enthalpy_history", Stage.RELAXATION, "Enthalpy at the start and after each step",
                           unit="eV/atom")
CANDIDATES = _define("candidates", Stage.RELAXATION, "Number of candidates that relaxed to this structure",
                     in_rows=True, csv=CsvTable.ALL)
FAILURE = _define("failure", Stage.RELAXATION, "Reason why the structure has no energy")
FAILURE_KIND = _define("failure_kind", Stage.RELAXATION, "The `FailureKind` value of `failure`")

# DFT outputs
DFT_SETTINGS = _define("dft_settings", Stage.RELAXATION, "Code, cutoff, functional and other settings, as JSON")
DFT_STATUS = _define("dft_status", Stage.RELAXATION, "The text 'converged', or why the energy cannot be ranked")

# Provenance
SOURCE = _define("source", None, "File that the structure was read from", in_rows=True)
INPUT_FORMULA = _define("input_formula", None, "Formula as the user wrote it")
UFLOW_CHECKPOINT = _define("uflow_checkpoint", None, "Name of the checkpoint")
UFLOW_WEIGHTS = _define("uflow_weights", None, "SHA-256 digest of the checkpoint")
UFLOW_STEPS = _define("uflow_steps", None, "Number of flow steps")
UFLOW_SEED = _define("uflow_seed", None, "Seed of the generation")
UFLOW_INDEX = _define("uflow_index", None, "0-based index among the accepted samples")
UFLOW_DRAWS = _define("uflow_draws", None, "Number of samples so far, including the rejected ones")
UFLOW_PRIOR = _define("uflow_prior", None, "Fraction of the generator's probability that the sample represents")
UFLOW_SPACEGROUP = _define("uflow_spacegroup", None, "Space group that the sample was conditioned on")
UFLOW_PROBABILITY = _define("uflow_probability", None, "Probability of that space group with its Wyckoff positions")
UFLOW_PROPOSAL = _define("uflow_proposal", None, "What the sample was conditioned on: a `ProposalKind` value")
UFLOW_TEMPLATE = _define("uflow_template", None, "Formula of the template structure")
UFLOW_CELL_ATOMS = _define("uflow_cell_atoms", None, "Atom count of the cell that a CIF was written from")
# fmt: on


def get_invalidated_keys(stage: Stage) -> tuple[str, ...]:
    """Return the names of the keys that are stale after `stage`."""
    return tuple(key.name for key in INFO_KEYS.values() if key.invalidated_by and key.invalidated_by <= stage)


def remove_invalidated_keys(info: MutableMapping[str, Any], stage: Stage) -> None:
    """Remove from `info` the keys that are stale after `stage`."""
    for name in get_invalidated_keys(stage):
        info.pop(name, None)


def get_row_keys() -> tuple[str, ...]:
    """Return the names of the keys that result rows contain."""
    return tuple(key.name for key in INFO_KEYS.values() if key.in_rows)


def get_column_keys() -> tuple[InfoKey, ...]:
    """Return the keys that have a table column, in display order."""
    return tuple(key for key in INFO_KEYS.values() if key.column)


def get_remark_keys() -> tuple[InfoKey, ...]:
    """Return the keys that have a remark, in display order."""
    return tuple(key for key in INFO_KEYS.values() if key.remark)


def get_csv_keys(table: CsvTable) -> tuple[str, ...]:
    """Return the names of the keys in `table`: first those common to all exports, then those specific to it."""
    keys = [key for key in INFO_KEYS.values() if key.csv_tables & table]
    return tuple(key.name for key in sorted(keys, key=lambda key: key.csv_tables != CsvTable.ALL))
