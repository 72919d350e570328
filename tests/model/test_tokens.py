import numpy as np

from ase_uflow.model.tokens import pack_sequences


def test_pack_sequences_fills_rows_without_overlap():
    lengths = np.random.default_rng(0).geometric(0.2, 500).clip(max=20)
    first_slots, row_count, row_length = pack_sequences(lengths)
    slots = np.concatenate([start + np.arange(length) for start, length in zip(first_slots, lengths, strict=True)])
    assert len(set(slots)) == lengths.sum()
    assert lengths.sum() > 0.97 * row_count * row_length
    np.testing.assert_array_equal(first_slots // row_length, (first_slots + lengths - 1) // row_length)
