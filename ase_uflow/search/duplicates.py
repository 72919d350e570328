"""The loop that merges duplicate structures, for items of any type."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class DistinctItems[Item](NamedTuple):
    """The result of `merge_duplicates`.

    Attributes:
        distinct: The items that became representatives, in input order.
        overflow: The items that matched no representative after `max_count` was reached.
    """

    distinct: list[Item]
    overflow: list[Item]


def merge_duplicates[Item](
    items: Iterable[Item],
    is_duplicate: Callable[[Item, Item], bool],
    merge: Callable[[Item, Item], None],
    *,
    representatives: Iterable[Item] = (),
    max_count: int | None = None,
) -> DistinctItems[Item]:
    """Merge each item into the first representative that it duplicates, or else make it a representative.

    Args:
        items: The items, with the preferred representatives first.
        is_duplicate: Called as `is_duplicate(representative, item)`.
        merge: Called as `merge(representative, item)` before the next item is compared.
        representatives: Items already known to be distinct. They are matched first, and are not returned.
        max_count: The maximum number of representatives. Overflow items are not compared with each other.
    """
    retained = list(representatives)
    initial_count = len(retained)
    overflow = []
    for item in items:
        for representative in retained:
            if is_duplicate(representative, item):
                merge(representative, item)
                break
        else:
            (retained if max_count is None or len(retained) < max_count else overflow).append(item)
    return DistinctItems(retained[initial_count:], overflow)
