from dataclasses import replace

import torch

from ase_uflow.model.tokens import Tokens
from tests.model.builders import CPU, WYCKOFF, build_batch, build_random_network


def test_forward_is_unaffected_by_bucket_padding(tables):
    network = build_random_network(WYCKOFF, tables)
    tokens = Tokens.from_batch(build_batch(WYCKOFF, tables), tables, CPU)
    padded = replace(tokens, packing=tokens.packing.pad_to_bucket())
    assert len(tokens.packing.token_indices) == 12
    assert len(padded.packing.token_indices) == 32
    z, t = torch.randn(12, network.representation.channels), torch.ones(len(tokens.token_counts))
    embeddings = network.conditioning(tokens)
    torch.testing.assert_close(network(padded, embeddings, z, t / 2, t), network(tokens, embeddings, z, t / 2, t))
