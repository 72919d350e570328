from ase_uflow.search.duplicates import merge_duplicates


def merge_close_numbers(numbers, **arguments):
    merges = []
    result = merge_duplicates(
        numbers, lambda first, second: abs(first - second) <= 1, lambda *pair: merges.append(pair), **arguments
    )
    return result, merges


def test_merge_duplicates_merges_into_the_first_match():
    result, merges = merge_close_numbers([0, 2, 1, 3])
    assert result.distinct == [0, 2]
    assert result.overflow == []
    assert merges == [(0, 1), (2, 3)]


def test_merge_duplicates_matches_known_representatives_without_returning_them():
    result, merges = merge_close_numbers([5, 1], representatives=[0, 1])
    assert result.distinct == [5]
    assert merges == [(0, 1)]


def test_merge_duplicates_keeps_merging_after_max_count():
    result, merges = merge_close_numbers([0, 5, 5, 1], max_count=1)
    assert result.distinct == [0]
    assert result.overflow == [5, 5]
    assert merges == [(0, 1)]
