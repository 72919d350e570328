"""The built-in potentials, as ASE calculators."""

from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from ase.calculators.calculator import BaseCalculator

from ._utils.validation import PathLike, validate_choice
from .potentials.ase_adapter import AseAdapter
from .potentials.base import BatchCalculator, Potential
from .potentials.device_probe import compute_device_probe
from .potentials.registry import DEFAULT_POTENTIAL, POTENTIALS, validate_potential

if TYPE_CHECKING:  # torch is slow to import
    import torch

type DeviceLike = str | torch.device | None
type PotentialLike = str | BaseCalculator | Potential


def by_name(name: str = DEFAULT_POTENTIAL, *, device: DeviceLike = None, **options: Any) -> BatchCalculator:
    """Return a built-in potential as an ASE calculator.

    Args:
        name: Any name that `relaxer` accepts. Defaults to the potential that `predict` uses.
        device: The torch device. Defaults to CUDA if it is available.
        options: Keyword arguments for this potential, such as `weights` for Nequix and ORB-v3.

    Example:
        >>> atoms.calc = by_name("chgnet-r2scan")
    """
    from ._utils.devices import resolve_verified_device

    validate_choice("name", name, tuple(POTENTIALS))
    entry = POTENTIALS[name]
    create_calculator = partial(resolve_name(entry.calculator_class), name, **entry.options, **options)
    calculator = create_calculator(
        resolve_verified_device(
            device,
            (entry.calculator_class, repr(options)),
            lambda trial: compute_device_probe(create_calculator(trial)),
        )
    )
    if entry.dispersion is None:
        return calculator
    from .potentials.dispersion import D3Calculator

    return D3Calculator(calculator, entry.dispersion)


def chgnet(*, device: DeviceLike = None) -> BatchCalculator:
    """Return CHGNet 0.3.0 as an ASE calculator. The `chgnet` package contains the weights.

    Args:
        device: The torch device. Defaults to CUDA if it is available.

    Example:
        >>> atoms.calc = chgnet()
    """
    return by_name("chgnet", device=device)


def nequix_oam(*, weights: PathLike | None = None, device: DeviceLike = None) -> BatchCalculator:
    """Return Nequix OAM as an ASE calculator. `by_name("nequix-oam-d3")` adds a dispersion correction.

    Args:
        weights: The path of a local copy of nequix-oam-1.nqx. Defaults to the environment variable
            ``ASE_UFLOW_NEQUIX_WEIGHTS``. If neither is set, the file is downloaded once to the user's cache.
        device: The torch device. Defaults to CUDA if it is available.

    Raises:
        PotentialUnavailableError: The download failed.

    Example:
        >>> atoms.calc = nequix_oam()
    """
    return by_name("nequix-oam", device=device, weights=weights)


def orb_v3(*, weights: PathLike | None = None, device: DeviceLike = None, compile: bool = False) -> BatchCalculator:
    """Return `orb_v3_conservative_inf_omat` as an ASE calculator. Requires the extra `orb`.

    Args:
        weights: The path of a local copy of the checkpoint. Defaults to the environment variable
            ``ASE_UFLOW_ORB_WEIGHTS``. If neither is set, orb-models downloads the checkpoint on first use.
        device: The torch device. Defaults to CUDA if it is available.
        compile: Whether to apply `torch.compile` to the model.

    Example:
        >>> atoms.calc = orb_v3(weights="orb-v3.ckpt")
    """
    return by_name("orb-v3", device=device, weights=weights, compile=compile)


def resolve_potential(
    potential: PotentialLike, device: DeviceLike = None, *, parameter: str = "calculator"
) -> Potential:
    """Convert a registry name or an ASE calculator to a `Potential`.

    `device` applies only to a name. `parameter` names the caller's argument in the error for an invalid `potential`.
    """
    if isinstance(potential, Potential):
        return potential
    validate_potential(potential, parameter)
    return by_name(potential, device=device) if isinstance(potential, str) else AseAdapter(potential)
