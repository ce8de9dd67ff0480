"""From a path to bytes, and from bytes to text."""

import bz2
import gzip
import io
import lzma
import zlib
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from predlearn import limits
from predlearn.errors import InputError

_COMPRESSIONS = {b"\x1f\x8b": gzip, b"BZh91AY&SY": bz2, b"\xfd7zXZ\x00": lzma}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError)


def read_bytes(path: Path, most: int = -1) -> bytes:
    """The file's bytes, or the first ``most`` of them."""
    try:
        with path.open("rb") as file:
            return file.read(most)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def expanded(raw: bytes, source: str) -> bytes:
    """``raw``, decompressed if it is gzip, bzip2 or xz."""
    if (module := _compression(raw)) is None:
        return raw
    packed, content = io.BytesIO(raw), io.BytesIO()
    try:
        with module.open(packed) as stream:
            while chunk := stream.read(2**22):
                content.write(chunk)
                limits.check_expansion(source, packed.tell(), content.tell())
    except _DAMAGE as error:
        raise InputError(f"{source} is compressed, but cut short or damaged: {error}") from error
    return content.getvalue()


def expanded_start(path: Path, most: int) -> bytes:
    """The first bytes of the file's content; none if it is damaged, which ``expanded`` reports."""
    start = read_bytes(path, most)
    if (module := _compression(start)) is None:
        return start
    try:
        with module.open(path) as stream:
            return stream.read(most)
    except _DAMAGE:
        return b""


def _compression(raw: bytes) -> Any:
    return next((m for magic, m in _COMPRESSIONS.items() if raw.startswith(magic)), None)


def as_utf8(raw: bytes, source: str) -> bytes:
    """``raw`` as UTF-8 without a byte-order mark, from UTF-8, UTF-16 or Windows-1252."""
    best = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if best is None:
        raise InputError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252.")
    return raw if best.encoding == "utf_8" and not best.bom else str(best).encode()
