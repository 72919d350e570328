"""The ordered parents of a formula: the ways to put its elements on whole numbers of sites.

The elements are partitioned into *groups* that share sites, and the groups' totals are scaled and rounded. A group
with too few atoms has vacancies. One with too many passes its surplus to a group with vacancies, or to interstitial
sites. One element of each group, the *host*, stands for it in the parent.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import groupby, islice, product
from typing import NamedTuple

import numpy as np

from ..crystal.average import SiteOccupancy
from ..crystal.composition import Composition, NominalComposition

type Partition = tuple[tuple[int, ...], ...]  # atomic numbers, most abundant first


@dataclass(frozen=True)
class ParentConfig:
    """The limits of the enumeration. Tolerances are fractions of a group's sites."""

    partitions_per_group_count: int = 8
    max_group_count: int = 7
    max_anchor_count: int = 12  # a trial scale gives one group up to this many sites
    max_written_multiple: int = 6  # the formula as written is also tried in multiples up to this
    max_rescaled_atoms: int = 48  # in a parent formula that is not a multiple of the written one
    max_inexact_groups: int = 3
    tolerance: float = 0.0015  # for the rounding of the written amounts
    shared_tolerance: float = 0.011  # the same for a group of several elements: 3 × 0.33 fills a site
    min_occupancy_with_extra_site: float = 0.45  # of a group that gets one site more than its amount rounded up
    max_surplus_fraction: float = 0.5  # of the sites of the group that it leaves
    min_host_fraction: float = 0.15
    max_layouts: int = 300


PARENTS = ParentConfig()


@dataclass(frozen=True, eq=False)
class Parent:
    """An ordered formula, and the disordered crystal that it stands for.

    Attributes:
        composition: The reduced ordered formula.
        occupancies: For each element of `composition`, the mean occupancy of its sites in the disordered crystal.
        formula_count: The number of written formulas in `composition`.
        interstitials: The atoms per `composition` that have no site in it, by atomic number. At most one element.
        substitutions: The pairs of atomic numbers that make up the shared sites.
        has_transfer: Whether an element is on the sites of two hosts.
    """

    composition: Composition
    occupancies: Mapping[int, SiteOccupancy]
    formula_count: float
    interstitials: Mapping[int, float] = field(default_factory=dict)
    substitutions: Sequence[tuple[int, int]] = ()
    has_transfer: bool = False

    @property
    def vacancies(self) -> dict[int, float]:
        """The vacant fraction of the sites of each host that has vacancies."""
        fractions = {host: 1 - sum(site.values()) for host, site in self.occupancies.items()}
        return {host: fraction for host, fraction in fractions.items() if fraction > PARENTS.tolerance / 2}

    @property
    def is_ordered(self) -> bool:
        """Whether the parent has the formula's own ratio."""
        return not (self.substitutions or self.interstitials or self.vacancies)

    def format_formula(self, nominal: NominalComposition) -> str:
        """Return `composition` with its elements in the order of `nominal`."""
        counts = self.composition.counts
        ordered = {number: Fraction(counts[number]) for number in nominal.amounts if number in counts}
        return NominalComposition(ordered).display_name


class _Layout(NamedTuple):
    """Site counts (groups,) for the groups of `partition`, which hold `scale` written formulas."""

    cost: float
    partition: Partition
    scale: float
    site_counts: tuple[int, ...]
    surplus_index: int | None = None  # of the group that has more atoms than sites


def _find_substitutions(group: Sequence[int], distances: np.ndarray) -> list[tuple[int, int]]:
    """Pair each element of `group` after the first with the most similar of those before it."""
    return [(guest, min(group[:index], key=distances[guest].item)) for index, guest in enumerate(group) if index]


def _compute_partition_cost(partition: Partition, distances: np.ndarray) -> float:
    return sum(distances[pair] for group in partition for pair in _find_substitutions(group, distances))


def enumerate_partitions(nominal: NominalComposition, distances: np.ndarray) -> list[Partition]:
    """Return, for each number of groups, the partitions whose groups have the smallest element `distances`."""
    partitions: list[Partition] = [()]
    for number in sorted(nominal.amounts, key=lambda number: (-nominal.amounts[number], number)):
        extended = [
            (*partition[:index], (*group, number), *partition[index + 1 :])
            for partition in partitions
            for index, group in enumerate((*partition, ())[: PARENTS.max_group_count])
        ]
        extended.sort(key=lambda partition: (len(partition), _compute_partition_cost(partition, distances)))
        partitions = [
            partition
            for _, same_size in groupby(extended, len)
            for partition in islice(same_size, PARENTS.partitions_per_group_count)
        ]
    return partitions


def _get_tolerances(partition: Partition) -> np.ndarray:
    return np.array([PARENTS.shared_tolerance if len(group) > 1 else PARENTS.tolerance for group in partition])


def is_simple_ratio(value: float) -> bool:
    """Return whether `value` or its inverse is an integer, or a ratio of integers up to `max_written_multiple`."""
    value = max(value, 1 / value)
    multiples = (value * factor for factor in range(1, max(round(PARENTS.max_written_multiple / value), 1) + 1))
    return any(abs(round(multiple) / multiple - 1) < PARENTS.tolerance for multiple in multiples)


def _iter_layouts(
    partition: Partition, amounts: Mapping[int, float], distances: np.ndarray, max_atoms: int
) -> Iterator[_Layout]:
    """Yield the ways to round the totals of `partition`. Their costs serve only to discard the worst early."""
    config, group_count = PARENTS, len(partition)
    totals = np.array([sum(amounts[number] for number in group) for group in partition])
    anchored = (np.arange(1, config.max_anchor_count + 1)[:, None] / totals).ravel()
    anchored = anchored[anchored * totals.sum() <= config.max_rescaled_atoms]
    scales = np.unique(np.r_[1 : config.max_written_multiple + 1, anchored].round(9))
    scaled = scales[:, None, None] * totals
    is_exact = np.abs(scaled - scaled.round()) <= _get_tolerances(partition) * scaled.round()
    scaled = np.where(is_exact, scaled.round(), scaled)

    # Every group is rounded up, except that one may be rounded down, or may get an extra site.
    offsets = np.vstack([np.zeros(group_count), -np.eye(group_count), np.eye(group_count)])
    counts = np.ceil(scaled) + offsets
    fillings, has_surplus = scaled / np.maximum(counts, 1), counts < scaled
    is_valid = ((offsets <= 0) | (fillings >= config.min_occupancy_with_extra_site)).all(axis=2)
    is_valid &= ~(has_surplus & (is_exact | (fillings > 1 + config.max_surplus_fraction))).any(axis=2)
    inexact_counts, site_totals = (counts != scaled).sum(axis=2), counts.sum(axis=2)
    divisors = np.maximum(np.gcd.reduce(counts.astype(int), axis=2), 1)
    is_valid &= (inexact_counts <= config.max_inexact_groups) & (site_totals > 0)
    is_valid &= site_totals <= max_atoms * divisors
    costs = inexact_counts + np.abs(np.log(fillings)).sum(axis=2) + np.log(np.maximum(site_totals / divisors, 1))
    costs += np.log(np.maximum(scales[:, None] / divisors, 1)) + _compute_partition_cost(partition, distances)
    for index in zip(*np.nonzero(is_valid), strict=True):
        scale, site_counts = scales[index[0]] / divisors[index], counts[index].astype(int) // divisors[index]
        surplus_index = int(has_surplus[index].argmax()) if has_surplus[index].any() else None
        yield _Layout(costs[index], partition, float(scale), tuple(site_counts.tolist()), surplus_index)


def _iter_site_contents(
    layout: _Layout, amounts: Mapping[int, float], distances: np.ndarray
) -> Iterator[tuple[list[dict[int, float]], dict[int, float], list[tuple[int, int]]]]:
    """Yield the atoms on each group's sites, the interstitials and the transfers, for each use of the surplus."""
    tolerances = _get_tolerances(layout.partition) * layout.site_counts
    contents = [{number: amounts[number] * layout.scale for number in group} for group in layout.partition]
    surpluses = np.array([sum(content.values()) for content in contents]) - layout.site_counts
    if (source := layout.surplus_index) is None:
        yield contents, {}, []
        return
    surplus = float(surpluses[source])

    def move_surplus(number: int, target: int | None) -> list[dict[int, float]]:
        moved = [dict(content) for content in contents]
        moved[source][number] -= surplus
        if target is not None:
            moved[target][number] = surplus
        return moved

    if len(contents[source]) == 1:
        (number,) = contents[source]
        yield move_surplus(number, None), {number: surplus}, []
    movable = [number for number, amount in contents[source].items() if amount > surplus + tolerances[source]]
    for target in np.flatnonzero(surpluses + surplus <= tolerances).tolist() if layout.site_counts[source] else []:
        if pairs := list(product(movable, layout.partition[target])):
            pair = min(pairs, key=distances.item)
            yield move_surplus(pair[0], target), {}, [pair]


def _iter_hosts(partition: Partition, sites: Sequence[SiteOccupancy]) -> Iterator[tuple[int, ...]]:
    """Yield the groups' majority elements, and then the choices that replace one of them with a minority element."""
    majority = tuple(max(group, key=site.__getitem__) for group, site in zip(partition, sites, strict=True))
    yield majority
    for index, (group, site) in enumerate(zip(partition, sites, strict=True)):
        for number in group:
            if number != majority[index] and site[number] >= PARENTS.min_host_fraction * sum(site.values()):
                yield *majority[:index], number, *majority[index + 1 :]


def _build_parents(layout: _Layout, amounts: Mapping[int, float], distances: np.ndarray) -> Iterator[Parent]:
    indices = np.flatnonzero(layout.site_counts).tolist()
    partition, counts = tuple(layout.partition[i] for i in indices), [layout.site_counts[i] for i in indices]
    substitutions = [pair for group in partition for pair in _find_substitutions(group, distances)]
    for contents, interstitials, transfers in _iter_site_contents(layout, amounts, distances):
        sites = []
        for content, count in zip((contents[index] for index in indices), counts, strict=True):
            total, tolerance = sum(content.values()), _get_tolerances((tuple(content),))[0]
            divisor = total if total >= (1 - tolerance) * count else count
            sites.append({number: amount / divisor for number, amount in content.items()})
        for hosts in _iter_hosts(partition, sites):
            composition = Composition(dict(zip(hosts, counts, strict=True)))
            occupancies = dict(zip(hosts, sites, strict=True))
            yield Parent(
                composition, occupancies, layout.scale, interstitials, substitutions + transfers, bool(transfers)
            )


def enumerate_parents(nominal: NominalComposition, distances: np.ndarray, max_atoms: int) -> list[Parent]:
    """Return the plausible parents of `nominal` that have at most `max_atoms` atoms in their formula.

    `distances` (119, 119) measures how unlike two elements are, in units of the typical distance between elements.
    """
    amounts = {number: float(amount) for number, amount in nominal.amounts.items()}
    partitions = enumerate_partitions(nominal, distances)
    layouts = [layout for partition in partitions for layout in _iter_layouts(partition, amounts, distances, max_atoms)]
    distinct: dict[object, _Layout] = {}  # layouts that differ only in the number of vacancies count once
    for layout in sorted(layouts, key=lambda layout: layout.cost):
        key = layout.partition, layout.site_counts, layout.surplus_index, is_simple_ratio(layout.scale)
        distinct.setdefault(key, layout)
        if len(distinct) == PARENTS.max_layouts:
            break
    return [parent for layout in distinct.values() for parent in _build_parents(layout, amounts, distances)]


def enumerate_shared_site_parents(nominal: NominalComposition, distances: np.ndarray) -> list[Parent]:
    """Return the parents of the integer formula `nominal` that have only full sites, including the formula itself."""
    counts, parents = nominal.scale_to_integers().counts, []
    for partition in enumerate_partitions(nominal, distances):
        totals = [sum(counts[number] for number in group) for group in partition]
        divisor = math.gcd(*totals)
        layout = _Layout(0, partition, 1 / divisor, tuple(total // divisor for total in totals))
        parents += _build_parents(layout, counts, distances)
    return parents
