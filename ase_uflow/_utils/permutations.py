"""Permutations of interchangeable items, such as the elements of a formula that have equal counts."""

from collections.abc import Callable, Iterable
from itertools import chain, groupby, islice, permutations, product


def enumerate_tied_permutations[Item](
    items: Iterable[Item], key: Callable[[Item], object], max_count: int
) -> list[tuple[Item, ...]]:
    """Return up to `max_count` orderings of `items` that permute only adjacent items with equal `key(item)`.

    The first ordering is the identity, and the last group of tied items varies fastest.
    """
    # `product` materialises its arguments, so each factor needs the limit too.
    group_orderings = [islice(permutations(group), max_count) for _, group in groupby(items, key)]
    return [tuple(chain.from_iterable(groups)) for groups in islice(product(*group_orderings), max_count)]
