"""ORB-v3, loaded by orb-models and evaluated in batches on its own graph."""

import os
import re
import struct
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from types import ModuleType
from typing import Any

import numpy as np
import torch
from ase.stress import voigt_6_to_full_3x3_stress

from .._compat import provide_jit_script
from .._utils.devices import use_deterministic_algorithms
from .._utils.threads import isolate_model_loading
from .._utils.validation import PathLike, make_value_error
from ..errors import PotentialUnavailableError
from .base import BatchCalculator, Configuration, Evaluation

ORB_REQUIREMENT = "orb-models==0.7.0"  # installed without its dependencies, so the extra `orb` must match it
WEIGHTS_ENVIRONMENT_VARIABLE = "ASE_UFLOW_ORB_WEIGHTS"
# torch reports some invalid checkpoints as a plain RuntimeError with one of these phrases.
INVALID_CHECKPOINT_PATTERN = re.compile("state_dict|PytorchStreamReader|magic number")


def import_orb_loaders() -> ModuleType:
    """Import and return `orb_models.forcefield.pretrained`."""
    try:
        with provide_jit_script():
            from orb_models.forcefield import pretrained
    except ImportError as error:
        raise PotentialUnavailableError(
            f"orb-v3 requires orb-models ({error}). Install the extra [orb] of ase_uflow, then run "
            f'"pip install --no-deps {ORB_REQUIREMENT}"'
        ) from error
    return pretrained


def _make_loading_error(error: Exception, weights: str | None, device: torch.device) -> Exception:
    """Translate an `error` from orb-models' loader. `weights` is None if the checkpoint was to be downloaded."""
    is_format_error = isinstance(error, UnpicklingError | EOFError | KeyError | struct.error)
    if weights and (is_format_error or INVALID_CHECKPOINT_PATTERN.search(str(error))):
        return ValueError(f"{weights}: weights must be a checkpoint of orb_v3_conservative_inf_omat")
    if not weights and isinstance(error, OSError):
        return PotentialUnavailableError(
            f"the ORB-v3 weights could not be downloaded ({type(error).__name__}). For offline use, set "
            f"{WEIGHTS_ENVIRONMENT_VARIABLE} to a copy of orb-v3-conservative-inf-omat, or pass orb_v3(weights=PATH)"
        )
    return PotentialUnavailableError(f"orb-v3 failed to load on {device}: {type(error).__name__}: {error}")


@cache
def _load_model(weights: str | None, device: torch.device, compile: bool) -> tuple[Any, Any]:
    """Return the model and orb-models' adapter, which converts `Atoms` to graphs and graphs to a batch."""
    if weights is not None and not Path(weights).is_file():
        raise make_value_error("weights", "be the path of an ORB-v3 checkpoint file", weights)
    # orb-models warns about the global torch settings that it changes, which are restored here.
    with isolate_model_loading(), warnings.catch_warnings(action="ignore"):
        loaders = import_orb_loaders()
        path_argument = {"weights_path": weights} if weights else {}
        try:
            return loaders.orb_v3_conservative_inf_omat(**path_argument, device=device, compile=compile)
        except Exception as error:  # downloading, unpickling and allocating each raise many types
            raise _make_loading_error(error, weights, device) from error


class OrbCalculator(BatchCalculator):
    """`orb_v3_conservative_inf_omat`. See `calculators.orb_v3` for `weights` and `compile`."""

    def __init__(
        self, registry_name: str, device: torch.device, *, weights: PathLike | None = None, compile: bool = False
    ) -> None:
        weights = weights or os.environ.get(WEIGHTS_ENVIRONMENT_VARIABLE)
        weights = str(Path(weights).resolve()) if weights else None
        super().__init__(registry_name, device, weights=weights, compile=compile)
        self.model, self._graph_adapter = _load_model(weights, device, compile)

    def evaluate(self, batch: Sequence[Configuration]) -> list[Evaluation]:
        structures = [configuration.atoms for configuration in batch]
        with torch.inference_mode(False), torch.enable_grad(), use_deterministic_algorithms(self.device):
            graphs = [
                self._graph_adapter.from_ase_atoms(atoms, device=self.device, output_dtype=torch.float32)
                for atoms in structures
            ]
            outputs = self.model.predict(self._graph_adapter.batch(graphs).to(self.device))
        # After 0.7.0 these attributes are gone, and the gradients have the plain keys.
        forces_key, stress_key = (getattr(self.model, f"grad_{name}_name", name) for name in ("forces", "stress"))
        energies, batch_forces, stresses = (
            outputs[key].detach().cpu().numpy().astype(float) for key in ("energy", forces_key, stress_key)
        )
        split_forces = np.split(batch_forces, np.cumsum([len(atoms) for atoms in structures])[:-1])
        return [
            Evaluation(float(energy), forces, voigt_6_to_full_3x3_stress(stress))
            for energy, forces, stress in zip(energies.ravel(), split_forces, stresses.reshape(-1, 6), strict=True)
        ]
