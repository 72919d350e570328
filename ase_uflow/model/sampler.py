"""The S-step sampler of the paper's section 2.2.4."""

from dataclasses import replace

import numpy as np
import torch

from .._utils.devices import make_autocast, resolve_bf16, to_tensor, use_deterministic_algorithms
from .batch import OrbitBatch
from .network import VelocityNetwork
from .representation import StructureBatch
from .tokens import Tokens

LOW_TEMPERATURE = 0.3  # noise with this standard deviation gives a label's most typical structure


@torch.inference_mode()
def sample_structures(
    network: VelocityNetwork,
    batch: OrbitBatch,
    gaussian: np.ndarray,
    steps: int,
    *,
    instantaneous: bool = False,
    warm_start: tuple[np.ndarray, np.ndarray] | None = None,
    cells: np.ndarray | None = None,
    bf16: bool | None = None,
) -> StructureBatch:
    """Integrate the flow from t = 1 to t = 0 in equal steps z ← z − (t − r) u(z, r, t), and decode the result.

    Args:
        network: Computes the mean velocity u.
        batch: The crystals' labels.
        gaussian: Normal variates (tokens, channels), which give the state at t = 1.
        steps: The number of network calls.
        instantaneous: Take Euler steps along u(z, t, t), as flow matching does.
        warm_start: Start times (crystals,) and clean states (tokens, channels). Each crystal starts at its time, on
            the straight path between its clean state and its noise.
        cells: Known cells (crystals, 3, 3) in Å. The lattice channels follow the straight path to them.
        bf16: Whether the blocks compute in bfloat16. By default they do if the hardware supports it.
    """
    device, representation = network.device, network.representation
    tokens = Tokens.from_batch(batch, representation.tables, device)
    z = noise = representation.project_noise(tokens, to_tensor(gaussian, device))
    start_time = z.new_ones(len(batch))
    if warm_start is not None:
        start_time, clean = (to_tensor(array, device) for array in warm_start)
        z = clean.lerp(z, start_time[tokens.batch_index, None])
    step_size = start_time / steps
    target = None if cells is None else to_tensor(representation.encode(batch, gaussian[:, :3], cells), device)
    if use_bf16 := resolve_bf16(device, bf16):
        tokens = replace(tokens, packing=tokens.packing.pad_to_bucket())
    with make_autocast(device, use_bf16), use_deterministic_algorithms(device):
        with make_autocast(device, False):
            embeddings = network.conditioning(tokens)
        for step in range(steps, 0, -1):
            t = step_size * step
            r = t - step_size
            z = z - network(tokens, embeddings, z, t if instantaneous else r, t) * step_size[tokens.batch_index, None]
            if target is not None:
                z[:, 3:] = target.lerp(noise, r[tokens.batch_index, None])[:, 3:]
    return representation.decode(batch, z.cpu().numpy().astype(np.float64))
