"""The optimisers of a network, and the learning-rate schedule."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ase_uflow._utils.devices import has_fast_bf16
from ase_uflow.model.model import TYPE_EMBEDDING_PARAMETERS

from .recipe import OptimizerConfig

ADAMW_BETAS = (0.9, 0.99)
EMBEDDING_ADAM_BETAS = (0.9, 0.999)
EMBEDDING_ADAM_EPSILON = 1e-10
INITIAL_RATE_FACTOR = 0.05  # of the learning rate, at the start of the warm-up


@dataclass(frozen=True)
class MuonConfig:
    """The values that `torch.optim.Muon` uses with `adjust_lr_fn="match_rms_adamw"`."""

    momentum: float = 0.95
    newton_schulz_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315)
    newton_schulz_steps: int = 5
    min_norm: float = 1e-7
    update_rms: float = 0.2  # typical of AdamW


MUON = MuonConfig()


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices` (k, m, n), m <= n, with singular values near 1.

    The Newton-Schulz iteration runs on the (m, m) Gram matrices, which is cheaper than on the matrices themselves.
    """
    a, b, c = MUON.newton_schulz_coefficients
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=MUON.min_norm)
    gram = matrices @ matrices.mT
    product = torch.empty(0)
    for step in range(MUON.newton_schulz_steps):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor @ product if step else factor
        if step < MUON.newton_schulz_steps - 1:
            gram = factor @ gram @ factor
    return product @ matrices


class BatchedMuon(torch.optim.Optimizer):
    """`torch.optim.Muon` in float32, batched over matrices of equal shape. The two have the same state.

    torch's version iterates in bf16, which takes seconds for each step on a CPU without bf16 instructions, and on one
    matrix at a time, which underuses a GPU.
    """

    def __init__(self, parameters: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": MUON.momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        pairs_by_shape = defaultdict(list)
        for parameter in group["params"]:
            momentum = self.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))
            update = parameter.grad.lerp(momentum.lerp_(parameter.grad, 1 - group["momentum"]), group["momentum"])
            wide_pair = (parameter.T, update.T) if len(parameter) > parameter.shape[1] else (parameter, update)
            pairs_by_shape[wide_pair[0].shape].append(wide_pair)
        for (_, column_count), pairs in pairs_by_shape.items():
            updates = orthogonalise_matrices(torch.stack([update for _, update in pairs]))
            for (parameter, _), update in zip(pairs, updates, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update, alpha=group["lr"] * MUON.update_rms * column_count**0.5)


def build_optimizers(network: nn.Module, config: OptimizerConfig, *, bf16: bool) -> list[torch.optim.Optimizer]:
    """Return AdamW, then Muon for the blocks' matrices and Adam for the structure-type embeddings, where they apply."""
    matrices: list[nn.Parameter] = []
    embeddings: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, parameter in network.named_parameters():
        if name in TYPE_EMBEDDING_PARAMETERS:
            embeddings.append(parameter)
        elif config.optimizer == "muon" and name.startswith("blocks.") and parameter.ndim == 2:
            matrices.append(parameter)
        else:
            others.append(parameter)
    rate, decay = config.learning_rate, config.weight_decay
    optimizers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(others, rate, betas=ADAMW_BETAS, weight_decay=decay, fused=True)
    ]
    if matrices and bf16 and matrices[0].is_cpu and has_fast_bf16(matrices[0].device):
        optimizers.append(torch.optim.Muon(matrices, rate, decay, adjust_lr_fn="match_rms_adamw"))
    elif matrices:
        optimizers.append(BatchedMuon(matrices, rate, decay))
    if embeddings:  # a row has a gradient about once an epoch, so it needs a long second moment and no weight decay
        optimizers.append(
            torch.optim.Adam(
                embeddings, config.table_rate, betas=EMBEDDING_ADAM_BETAS, eps=EMBEDDING_ADAM_EPSILON, fused=True
            )
        )
    return optimizers


def compute_rate_factor(config: OptimizerConfig, progress: float) -> float:
    """Return the multiplier of the learning rate when the fraction `progress` of the run is complete."""
    warmup_factor = INITIAL_RATE_FACTOR + progress / config.warmup if config.warmup else 1
    decay_factor = (1 - progress) / config.decay if config.decay else 1
    return min(1, warmup_factor, decay_factor)
