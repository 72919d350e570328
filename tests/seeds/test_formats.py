import io
import pickle

import ase.io
import pytest

from tests.helpers import run_python


def test_write_uspex_poscars_is_registered_with_ase(seeds):
    buffer = io.StringIO()
    ase.io.write(buffer, seeds, format="uspex-poscars", species=["O", "Ti"])
    assert buffer.getvalue().count("Direct") == 3


def test_write_cryspy_pickle_is_registered_with_ase(seeds):
    buffer = io.BytesIO()
    ase.io.write(buffer, seeds, format="cryspy-pickle")
    assert list(pickle.loads(buffer.getvalue())) == [0, 1, 2]


def test_read_uspex_poscars_names_line_of_invalid_block():
    with pytest.raises(ValueError, match="line 1: the block is not a VASP 5 POSCAR"):
        ase.io.read(io.StringIO("not a POSCAR\n"), format="uspex-poscars")


def test_format_registration_does_not_import_torch():
    assert run_python("-c", "import ase.io, sys; print('torch' in sys.modules)").stdout.strip() == "False"
