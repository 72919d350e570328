from dataclasses import replace

import numpy as np

from ase_uflow.model.proposer.vocabulary import TypeIndex
from tests.model.builders import build_vocabulary


def test_merge_appends_only_new_types(tables):
    vocabulary = build_vocabulary(tables)
    other = replace(vocabulary, keys=np.array([30, 40, 10]))
    merged = vocabulary.merge(other)
    assert merged.keys.tolist() == [10, 20, 30, 40]
    assert merged.groups.tolist() == [225, 221, 225, 221]
    assert merged.find_indices(other).tolist() == [2, 3, 0]


def test_find_types_matches_reduced_counts(tables):
    type_index = TypeIndex(build_vocabulary(tables), tables)
    assert type_index.find_types((1, 1)).tolist() == [0, 1]
    assert type_index.find_types((1, 2)).tolist() == [2]
    assert type_index.find_types((2, 3)).tolist() == []


def test_hash_assignments_agrees_with_hash_label(tables):
    vocabulary = build_vocabulary(tables)
    type_index, assignments = TypeIndex(vocabulary, tables), np.array([[11, 17], [17, 11]])
    (hashes,) = type_index.hash_assignments(np.array([0]), assignments)
    assert hashes.tolist() == [type_index.hash_label(numbers, vocabulary.sites[:2]) for numbers in assignments]
    assert hashes[0] != hashes[1]
