import pytest

from ase_uflow import predict, scan_pressure


def test_predict_finds_post_perovskite_among_dense_types():
    ranking = predict("MgSiO3", pressure_gpa=130, n=6, z=2, relaxer="chgnet", workers=1)
    assert ranking[0].info["structure_type"] == "post-perovskite"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "pressures_gpa", "expected"),
    [
        ("Fe", [0, 10, 20], ["bcc", "hcp"]),
        ("MgSiO3", [60, 100, 140], ["orthorhombic perovskite", "post-perovskite"]),
        ("CaCO3", [30, 48], ["aragonite", "post-aragonite"]),
    ],
)
def test_scan_pressure_finds_known_sequence(formula, pressures_gpa, expected, published_nequix_weights, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_NEQUIX_WEIGHTS", published_nequix_weights)
    scan = scan_pressure(formula, pressures_gpa, workers=1)
    assert [stable.atoms.info["structure_type"] for stable in scan.ranges] == expected
