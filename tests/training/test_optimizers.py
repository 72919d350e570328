import numpy as np
import torch

from ase_uflow.training.optimizers import BatchedMuon, orthogonalise_matrices

SHAPES = [(16, 64), (64, 16), (32, 32)]


def test_orthogonalise_matrices_moves_singular_values_near_one():
    singular_values = torch.linalg.svdvals(orthogonalise_matrices(torch.randn(3, 16, 64))).numpy()
    np.testing.assert_allclose(singular_values, 1, atol=0.35)


def test_batched_muon_matches_torch_muon():
    initial = [torch.randn(shape) for shape in SHAPES]
    actual, expected = ([torch.nn.Parameter(tensor.clone()) for tensor in initial] for _ in range(2))
    batched = BatchedMuon(actual, lr=0.01, weight_decay=0.1)
    reference = torch.optim.Muon(expected, lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        for parameter, reference_parameter in zip(actual, expected, strict=True):
            parameter.grad = torch.randn_like(parameter)
            reference_parameter.grad = parameter.grad.clone()
        batched.step()
        reference.step()
    for start, parameter, reference_parameter in zip(initial, actual, expected, strict=True):
        # The tolerance is the rounding error of torch's bf16 iteration.
        assert (parameter - reference_parameter).norm() < 0.02 * (reference_parameter - start).norm()
    torch.testing.assert_close(batched.state_dict()["state"], reference.state_dict()["state"])
