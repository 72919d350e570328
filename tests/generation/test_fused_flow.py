import numpy as np
import pytest
import torch

from ase_uflow import UFlowGenerator
from ase_uflow.generation import flow_sampler, fused_flow
from ase_uflow.generation.fused_flow import FusedBlock, select_inference_network
from ase_uflow.model.architecture import Architecture
from ase_uflow.model.batch import OrbitBatch
from ase_uflow.model.network import TransformerBlock
from ase_uflow.model.tokens import PackedSequences


@pytest.fixture(scope="module")
def generator():
    return UFlowGenerator(device="cpu", bf16=False)


@pytest.mark.parametrize("panel_width", [16, 32])
@pytest.mark.parametrize("token_counts", [[1], [5, 2, 7], [40, 33, 30]])
@torch.inference_mode()
def test_fused_block_matches_transformer_block(panel_width, token_counts):
    torch.manual_seed(0)
    block, token_count = TransformerBlock(Architecture(width=64, heads=2, mlp_ratio=3)), sum(token_counts)
    for parameter in block.parameters():
        parameter.normal_(std=0.1)
    batch = OrbitBatch.from_atoms(np.ones(token_count, int), np.array(token_counts))
    packing = PackedSequences.from_batch(batch, torch.device("cpu"))
    hidden, modulation = torch.randn(token_count, 64) + 1, torch.randn(token_count, 6 * 64)
    expected = block(hidden, modulation, packing)
    torch.testing.assert_close(FusedBlock(block, panel_width)(hidden, modulation, packing), expected, atol=1e-4, rtol=0)


def test_select_inference_network_leaves_original_unchanged(generator):
    network = generator.model.flow
    assert isinstance(select_inference_network(network).blocks[0], FusedBlock)
    assert isinstance(network.blocks[0], TransformerBlock)


def test_generate_gives_same_structures_without_compilation(generator, monkeypatch):
    expected = list(generator.generate("TiO2", n=3))
    monkeypatch.setattr(fused_flow, "is_compilation_permitted", lambda: False)
    for atoms, expected_atoms in zip(generator.generate("TiO2", n=3), expected, strict=True):
        np.testing.assert_allclose(atoms.cell, expected_atoms.cell, atol=1e-4)


@pytest.mark.parametrize(("sample", "expected_steps"), [(False, [2]), (True, [5])])
def test_generate_takes_fewer_steps_for_typical_sample_of_known_type(generator, monkeypatch, sample, expected_steps):
    step_counts, sample_structures = [], flow_sampler.sample_structures

    def record_steps(network, batch, gaussian, steps, **options):
        step_counts.append(steps)
        return sample_structures(network, batch, gaussian, steps, **options)

    monkeypatch.setattr(flow_sampler, "sample_structures", record_steps)
    assert next(generator.generate("NaCl", n=1, z=1, sample=sample)).info["uflow_proposal"] == "known_type"
    assert step_counts == expected_steps
