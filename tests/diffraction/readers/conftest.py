import pytest

from ase_uflow.diffraction.readers import read_pattern


@pytest.fixture
def read_content(tmp_path):
    """A function that writes text or bytes to a file with an uninformative name, and reads the pattern in it."""

    def write_and_read(content, wavelength=None):
        path = tmp_path / "scan.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_pattern(path, wavelength)

    return write_and_read
