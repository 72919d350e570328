import pytest

from ase_uflow.diffraction.readers.header import parse_header


@pytest.mark.parametrize(
    ("header", "expected_name"),
    [
        ("# Wavelength: 3.344e-11", "0.3344 Å"),
        ("# Wavelength: 3e-11 m", "0.3 Å"),
        ('#   "wavelength": 2.0E-11,', "0.2 Å"),
        ("λ = 0.07 nm", "0.7 Å"),
        ("Wavelength (nm): 0,1788996", "Co Kα1"),
        ("lambda 70 pm", "0.7 Å"),
        ("Wavelength = 0.7 Å, distance 0.2 m", "0.7 Å"),
        ("wavelength = 1", "1 Å"),
        ("Wavelength: 61.992 keV", "0.2 Å"),
        ("Energy (eV)\t30996.05", "0.4 Å"),
        ("E = 61.992keV", "0.2 Å"),
        ("Energy: 30 keV\nWavelength: 0.4", "0.4 Å"),
        ("Wavelength2 = 1.79285\nWavelength1 = 1.78897", "Co Kα"),
        ("AlphaAverage=1.79026\nAlpha1=1.78897\nAlpha2=1.79285\nBeta=1.62\nAlphaRatio=0.5", "Co Kα"),
        ("K-Alpha1 wavelength,1.7890\nK-Alpha2 wavelength,1.7929\nRatio K-Alpha2/K-Alpha1,0.0000", "Co Kα1"),
        ("Ratio K-Alpha2/K-Alpha1,0.5\nK-Beta wavelength,1.6208\nK-Alpha1 wavelength,1.7890", "Co Kα"),
        ("Radiation=CoKa1\tLambda=1.7890", "Co Kα1"),
        ("sample: rutile, Mo Kα radiation", "Mo Kα"),
        ("Comment: measured with Mo K-alpha1", "Mo Kα1"),
        ("Anode material,Cr", "Cr Kα"),
        ("Target\tFe", "Fe Kα"),
        ("X-ray tube: Ag (50 kV)", "Ag Kα"),
        ('\'Id: "Mo Ka" Anode: "Co" Scantype: "Coupled TwoTheta/Theta"', "Co Kα"),
        ("Scan axis,Omega-2Theta\n0.8265", "0.8265 Å"),
    ],
)
def test_parse_header_finds_radiation(header, expected_name):
    assert parse_header(header).to_radiation().name == expected_name


@pytest.mark.parametrize(
    "header",
    [
        "Mo-Kaolinite",
        "Sample name: Co-KA",
        "Sample identification,Fe Ka 3",
        "Sputter target: Fe oxide",
        "Anode: Co foil after 20 cycles",
        "Anode: Fe2O3",
        "Tempo Ka",
        "neutron-irradiated SiC",
        "Sample: neutron absorber",
        "Energy threshold: 4.02 keV",
        "Ion energy: 30 keV",
        "lambda-MnO2 batch 2",
        "alpha-Al2O3 0.5 g",
        "a: 4.9 alpha: 90.0",
        "# Wavelength: None",
    ],
)
def test_parse_header_ignores_sample_description(header):
    assert parse_header(header) is None


def test_read_pattern_overrides_invalid_declared_wavelength(read_content):
    content = "# wavelength = 15.4\n" + "".join(f"{20 + index / 2} {index % 7}\n" for index in range(99))
    with pytest.raises(ValueError, match=r"wavelength must be between .*; got 15\.4"):
        read_content(content)
    assert read_content(content, "Co").radiation.name == "Co Kα"
