import bz2
import gzip
import lzma
import time

import pytest

from ase_uflow.diffraction.readers import read_pattern
from ase_uflow.diffraction.readers.containers import MAX_FILE_SIZE_BYTES
from tests.diffraction.readers import helpers
from tests.diffraction.readers.helpers import ANGLES, COUNTS, assert_scan_equal, build_archive, format_rows

TEXT = format_rows(ANGLES, COUNTS)
RANGES = [(ANGLES, COUNTS, 1.0)]
POINT_COUNT = 3_000_000
MAX_REFUSAL_CPU_SECONDS = 3


def compress_as_macos_zip(content):
    return build_archive({"scans/": b"", "scans/a.dat": content, "__MACOSX/scans/._a.dat": b"\0"})


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, compress_as_macos_zip])
@pytest.mark.parametrize("content", [TEXT.encode(), helpers.build_raw_version_3(RANGES)], ids=["text", "binary"])
def test_read_pattern_decompresses_file(read_content, compress, content):
    assert_scan_equal(read_content(compress(content)))


def test_read_pattern_names_utf16(read_content):
    with pytest.raises(ValueError, match="must be UTF-8; got UTF-16"):
        read_content(TEXT.encode("utf-16"))


def test_read_pattern_refuses_large_file(tmp_path):
    with (tmp_path / "scan.xy").open("wb") as file:
        file.truncate(MAX_FILE_SIZE_BYTES + 1)
    with pytest.raises(ValueError, match="at most 64 MiB; got 67,108,865 bytes"):
        read_pattern(tmp_path / "scan.xy")


def test_read_pattern_refuses_directory(tmp_path):
    with pytest.raises(ValueError, match="got a directory"):
        read_pattern(tmp_path)


BUILDERS_OF_LARGE_FILES = {
    "gzip": lambda: gzip.compress(b"0" * 2**20) * 4096,
    "zip": lambda: build_archive({f"Data{index}/Profile{index}.txt": b"0" * 2**24 for index in range(5)}),
    "columns": lambda: "20.5 100\n" * POINT_COUNT,
    "one_line": lambda: "20.5,100," * POINT_COUNT,
    "step_scan": lambda: "10 0.00002 70\n" + "7 " * POINT_COUNT,
    "xrdml": lambda: helpers.build_xrdml(RANGES).replace('unit="counts">', 'unit="counts">' + "7 " * POINT_COUNT),
    "rasx": lambda: build_archive({"Data0/Profile0.txt": "20.5\t100\t1\n" * POINT_COUNT}),
    "brml": lambda: build_archive({"Experiment0/RawData0.xml": "<Datum>1</Datum>" * POINT_COUNT}),
    "raw": lambda: helpers.pack_header(156, (0, "4sI", b"RAW ", POINT_COUNT)),
}


@pytest.mark.parametrize("name", BUILDERS_OF_LARGE_FILES)
def test_read_pattern_refuses_large_content_quickly(read_content, name):
    content, start_time = BUILDERS_OF_LARGE_FILES[name](), time.process_time()
    with pytest.raises(
        ValueError, match=r"at most 1,000,000 points|64 MiB; got .* after decompression|one point per line"
    ):
        read_content(content)
    assert time.process_time() - start_time < MAX_REFUSAL_CPU_SECONDS
