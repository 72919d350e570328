"""Drawing of a crystal's conventional cell, with coordination polyhedra around small cations or else with bonds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from ase.atoms import Atoms
from ase.data import atomic_numbers, chemical_symbols, covalent_radii
from ase.data.colors import jmol_colors
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Polygon, Wedge
from scipy.spatial import ConvexHull, QhullError
from scipy.spatial.transform import Rotation

from ..crystal.average import AverageCrystal, SiteOccupancy, find_average_crystal
from ..crystal.elements import get_element_ranks
from ..crystal.lattice import wrap_displacements
from ..crystal.neighbours import find_neighbours
from .conventional_cell import find_conventional_cell

type PositionKey = tuple[float, ...]

ANION_NUMBERS = frozenset(atomic_numbers[symbol] for symbol in ("N", "O", "F", "S", "Cl", "Se", "Br", "Te", "I"))
VIEW_ROTATION = Rotation.from_euler("zx", [-108, -74], degrees=True).as_matrix().T  # the c axis points up
LIGHT_DIRECTION = np.array([-0.4, 0.5, 0.77])
CELL_CORNERS = np.array(list(product((0, 1), repeat=3)))
TOP_ANGLE_DEGREES = 90.0
POSITION_DECIMALS = 3  # positions in Å that agree to this precision are one atom


@dataclass(frozen=True)
class DrawingConfig:
    """Thresholds that select what is drawn, and the sizes and shading of the shapes."""

    neighbour_cutoff_angstrom: float = 5.0
    shell_distance_ratio: float = 1.22  # the first shell extends to this multiple of the shortest distance
    face_tolerance_fractional: float = 0.01  # an atom this close to a cell face is also drawn on the opposite face
    min_polyhedron_vertices: int = 3
    max_polyhedron_vertices: int = 6
    cation_radius_range_angstrom: float = 0.45  # above the smallest cation's radius; larger cations get no polyhedron
    sphere_base_radius_angstrom: float = 0.15
    sphere_radius_fraction: float = 0.2  # of the covalent radius, added to the base radius
    bond_depth_offset_angstrom: float = 0.01  # keeps a bond behind both of its atoms
    ambient_light: float = 0.55
    diffuse_light: float = 0.45
    face_opacity: float = 0.6


DRAWING_CONFIG = DrawingConfig()


class _CoordinationShell(NamedTuple):
    """An atom and its nearest neighbours. Positions are Cartesian, in Å."""

    number: int
    position: np.ndarray
    neighbour_numbers: np.ndarray
    neighbour_positions: np.ndarray


def _make_position_key(position: np.ndarray) -> PositionKey:
    return tuple(position.round(POSITION_DECIMALS))


def _build_displayed_cell(atoms: Atoms) -> Atoms:
    """Return the conventional cell, wrapped so that atoms on a face have coordinates near 0, not 1."""
    lattice, fractional, numbers = find_conventional_cell(atoms)
    tolerance = DRAWING_CONFIG.face_tolerance_fractional
    return Atoms(numbers, scaled_positions=(fractional + tolerance) % 1 - tolerance, cell=lattice, pbc=True)


def _iterate_shells(atoms: Atoms) -> Iterator[_CoordinationShell]:
    """Yield the shell of each atom of the cell, and of each periodic image on its faces."""
    cutoff = DRAWING_CONFIG.neighbour_cutoff_angstrom
    pairs = find_neighbours(atoms.cell.array, atoms.positions, cutoff)
    for index, fractional in enumerate(atoms.get_scaled_positions(wrap=False)):
        is_from_atom = pairs.centres == index
        shell_radius = DRAWING_CONFIG.shell_distance_ratio * pairs.lengths[is_from_atom].min(initial=cutoff)
        is_in_shell = is_from_atom & (pairs.lengths < shell_radius)
        neighbour_numbers = atoms.numbers[pairs.neighbours[is_in_shell]]
        images = fractional + CELL_CORNERS
        for image in images[(images < 1 + DRAWING_CONFIG.face_tolerance_fractional).all(axis=1)]:
            position = image @ atoms.cell.array
            yield _CoordinationShell(
                atoms.numbers[index], position, neighbour_numbers, position + pairs.vectors[is_in_shell]
            )


def _select_polyhedra(shells: Sequence[_CoordinationShell]) -> list[_CoordinationShell]:
    """Return the shells of the smallest cations that are coordinated by anions only."""
    anion = max((shell.number for shell in shells), key=lambda number: get_element_ranks()[number])
    if anion not in ANION_NUMBERS:
        return []
    polyhedra = [
        shell
        for shell in shells
        if shell.number != anion
        and DRAWING_CONFIG.min_polyhedron_vertices
        <= len(shell.neighbour_numbers)
        <= DRAWING_CONFIG.max_polyhedron_vertices
        and set(shell.neighbour_numbers) <= ANION_NUMBERS
    ]
    min_radius = min((covalent_radii[shell.number] for shell in polyhedra), default=0)
    max_radius = min_radius + DRAWING_CONFIG.cation_radius_range_angstrom
    return [shell for shell in polyhedra if covalent_radii[shell.number] < max_radius]


def _compute_faces(vertices: np.ndarray) -> list[np.ndarray]:
    """Return the triangles (3, 3) of the convex hull of `vertices` (n_vertices, 3)."""
    try:
        return list(vertices[ConvexHull(vertices, qhull_options="QJ").simplices])
    except QhullError:  # three vertices
        return [vertices]


def _draw_polyhedron(axes: Axes, shell: _CoordinationShell) -> None:
    for face in _compute_faces(shell.neighbour_positions @ VIEW_ROTATION):
        normal = np.cross(face[1] - face[0], face[2] - face[0])
        cosine = abs(normal @ LIGHT_DIRECTION) / (np.linalg.norm(normal) + 1e-9)  # a degenerate face has no normal
        colour = jmol_colors[shell.number] * (DRAWING_CONFIG.ambient_light + DRAWING_CONFIG.diffuse_light * cosine)
        face_colour = (*colour, DRAWING_CONFIG.face_opacity)
        axes.add_patch(
            Polygon(face[:, :2], zorder=face[:, 2].mean(), facecolor=face_colour, edgecolor="0.2", linewidth=0.5)
        )


def _draw_bonds(axes: Axes, shell: _CoordinationShell, numbers_by_position: Mapping[PositionKey, int]) -> None:
    """Draw a bond to each neighbour in `shell` that is among the drawn atoms, `numbers_by_position`."""
    for neighbour_position in shell.neighbour_positions:
        if _make_position_key(neighbour_position) in numbers_by_position:
            bond = np.array([shell.position, neighbour_position]) @ VIEW_ROTATION
            depth = bond[:, 2].min() - DRAWING_CONFIG.bond_depth_offset_angstrom
            axes.plot(*bond[:, :2].T, color="0.45", linewidth=1.3, zorder=depth)


def _find_occupancy(average: AverageCrystal, position: PositionKey) -> SiteOccupancy:
    """Return the occupancy of the site of `average` at the Cartesian `position`."""
    displacements = wrap_displacements(average.fractional - np.linalg.solve(average.cell.T, position))
    return average.get_site(int(np.linalg.norm(displacements @ average.cell, axis=1).argmin()))


def _draw_atom(axes: Axes, number: int, position: PositionKey, occupancy: SiteOccupancy) -> None:
    """Draw a disc of the size of the element `number`, with a sector for each element of `occupancy`."""
    x, y, depth = np.array(position) @ VIEW_ROTATION
    radius = DRAWING_CONFIG.sphere_base_radius_angstrom + DRAWING_CONFIG.sphere_radius_fraction * covalent_radii[number]
    is_full = occupancy == {number: 1}
    colour = jmol_colors[number] if is_full else "white"
    axes.add_patch(Circle((x, y), radius, facecolor=colour, edgecolor="k", linewidth=0.4, zorder=depth + radius))
    start = TOP_ANGLE_DEGREES
    for element, fraction in {} if is_full else occupancy.items():
        sector = Wedge((x, y), radius, start, start := start + 360 * fraction, facecolor=jmol_colors[element])
        sector.set(edgecolor="k", linewidth=0.4, zorder=depth + radius)
        axes.add_patch(sector)


def _draw_cell_edges(axes: Axes, lattice: np.ndarray) -> None:
    for start, end in combinations(CELL_CORNERS, 2):
        if np.abs(start - end).sum() == 1:
            edge = np.array([start, end]) @ lattice @ VIEW_ROTATION
            axes.plot(*edge[:, :2].T, color="k", linewidth=0.6, zorder=edge[:, 2].mean())


def draw_crystal(axes: Axes, atoms: Atoms) -> None:
    """Draw the conventional cell of `atoms`, or of its average crystal, on `axes`, in orthographic projection."""
    displayed_cell = _build_displayed_cell(atoms)
    shells = list(_iterate_shells(displayed_cell))
    numbers_by_position = {_make_position_key(shell.position): shell.number for shell in shells}
    polyhedra = _select_polyhedra(shells)
    for shell in polyhedra:
        _draw_polyhedron(axes, shell)
        vertex_keys = map(_make_position_key, shell.neighbour_positions)
        numbers_by_position.update(zip(vertex_keys, shell.neighbour_numbers, strict=True))
    if not polyhedra:
        for shell in shells:
            _draw_bonds(axes, shell, numbers_by_position)
    average = (stored := find_average_crystal(atoms)) and stored.find_conventional_cell()
    for position, number in numbers_by_position.items():
        _draw_atom(axes, number, position, _find_occupancy(average, position) if average else {number: 1})
    _draw_cell_edges(axes, displayed_cell.cell.array)
    axes.set_aspect("equal")
    axes.autoscale_view()
    axes.set_axis_off()


def create_element_legend_handles(atoms: Atoms) -> list[Line2D]:
    """Return a legend handle for each element of `atoms`, in the colours of `draw_crystal`."""
    return [
        Line2D(
            [],
            [],
            color=jmol_colors[number],
            label=chemical_symbols[number],
            marker="o",
            linestyle="",
            markeredgecolor="black",
            markersize=9,
        )
        for number in sorted(set(atoms.numbers))
    ]
