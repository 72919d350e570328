import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones

from ase_uflow.calculators import chgnet
from ase_uflow.potentials.ase_adapter import AseAdapter
from ase_uflow.potentials.fingerprint import FINGERPRINT_TOLERANCE_EV_PER_ATOM, compute_fingerprint_info


def test_compute_fingerprint_info_distinguishes_parameters_of_one_class():
    (first,), (second,) = (
        compute_fingerprint_info(AseAdapter(LennardJones(sigma=sigma)), [bulk("Cu")]) for sigma in (2.3, 2.31)
    )
    assert abs(first["potential_probe"] - second["potential_probe"]) > FINGERPRINT_TOLERANCE_EV_PER_ATOM


def test_compute_fingerprint_info_matches_version_0_3_0():
    infos = compute_fingerprint_info(AseAdapter(EMT()), [bulk("Cu"), bulk("Cu", "bcc", a=3)])
    assert infos == [{"potential_probe": pytest.approx(2.147960, abs=1e-6)}] * 2


def test_compute_fingerprint_info_is_empty_for_builtin_potential():
    assert compute_fingerprint_info(chgnet(), [bulk("Cu")]) == [{}]


def test_compute_fingerprint_info_is_empty_if_calculator_fails():
    assert compute_fingerprint_info(AseAdapter(EMT()), [bulk("Fe")]) == [{}]
