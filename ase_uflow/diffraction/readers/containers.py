"""The bytes and the text of a pattern file, which may be compressed or a zip archive, within a size limit."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from itertools import islice
from pathlib import Path, PurePosixPath

from ..pattern import PATTERN_LIMITS, validate_point_count
from .scan import UnknownFormatError

MAX_FILE_SIZE_MIB = 64
MAX_FILE_SIZE_BYTES = MAX_FILE_SIZE_MIB * 2**20
MAX_HEADER_LINE_COUNT = 10_000
SIGNATURE_LENGTH = 8
ZIP_SIGNATURE = b"PK\x03\x04"
DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
OPENERS_BY_SIGNATURE = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}


def _make_size_error(actual: str) -> ValueError:
    return ValueError(f"pattern must be a file of at most {MAX_FILE_SIZE_MIB} MiB; got {actual}")


def read_decompressed(path: Path) -> bytes:
    """Return the content of `path`. Decompression stops at the size limit."""
    if not path.is_file():
        raise _make_size_error("a directory or a special file")
    if (size := path.stat().st_size) > MAX_FILE_SIZE_BYTES:
        raise _make_size_error(f"{size:,} bytes")
    content = path.read_bytes()
    for signature, open_compressed in OPENERS_BY_SIGNATURE.items():
        if content.startswith(signature):
            try:
                with open_compressed(io.BytesIO(content)) as stream:
                    content = stream.read(MAX_FILE_SIZE_BYTES + 1)
            except DECOMPRESSION_ERRORS as error:
                raise ValueError(f"the compressed file must be intact; got the error {str(error)!r}") from error
            break
    if len(content) > MAX_FILE_SIZE_BYTES:
        raise _make_size_error("more after decompression")
    return content


def read_archive_members(content: bytes) -> dict[str, bytes]:
    """Return the files in a zip archive by name, except the hidden ones that macOS adds."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [
                member
                for member in archive.infolist()
                if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
            ]
            if (size := sum(member.file_size for member in members)) > MAX_FILE_SIZE_BYTES:
                raise _make_size_error(f"{size:,} bytes after decompression")
            return {member.filename: archive.open(member).read(member.file_size) for member in members}
    except (zipfile.BadZipFile, RuntimeError, *DECOMPRESSION_ERRORS) as error:
        raise ValueError(f"the zip archive must be intact and not encrypted; got the error {str(error)!r}") from error


def decode_text(content: bytes) -> str:
    """Decode `content` as UTF-8, replacing invalid bytes. Too many lines of numbers are refused before any parsing."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("a text file must be UTF-8; got UTF-16. Convert its encoding")
    if b"\0" in content:
        raise UnknownFormatError(
            f"the format must be supported; got a binary file that starts with {content[:SIGNATURE_LENGTH]!r}. "
            "Export the scan as text from the instrument's program"
        )
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace").read()
    if text.count("\n") > (max_line_count := PATTERN_LIMITS.max_point_count + MAX_HEADER_LINE_COUNT):
        line_count = sum(1 for _ in islice(re.finditer(r"\d.*", text), max_line_count))
        validate_point_count(line_count if line_count == max_line_count else 0, is_lower_bound=True)
    return text.replace("\N{NO-BREAK SPACE}", " ")
