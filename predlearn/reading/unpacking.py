"""From a path to bytes, and from bytes to text."""

import bz2
import codecs
import gzip
import io
import lzma
import mmap
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from predlearn import limits
from predlearn.errors import InputError

_COMPRESSIONS = {b"\x1f\x8b": gzip, b"BZh91AY&SY": bz2, b"\xfd7zXZ\x00": lzma}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError)
#: Smaller files are simply read.
_MAPPED_BYTES = 2**22


def read_bytes(path: Path, most: int = -1) -> bytes:
    """The file's bytes, or the first ``most`` of them."""
    try:
        with path.open("rb") as file:
            return file.read(most)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def mapped(path: Path) -> memoryview:
    """The file's bytes. Those of a large one take up memory only while they are in use."""
    with suppress(OSError, ValueError):
        if path.stat().st_size >= _MAPPED_BYTES:
            with path.open("rb") as file:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return memoryview(read_bytes(path))


def pieces(content: memoryview, size: int = 2**24) -> Iterator[memoryview]:
    """Whole lines, about ``size`` bytes at a time. A mapped file lets go of each in turn."""
    start = 0
    while start < len(content):
        found = re.compile(rb"\n").search(content, start + size)
        end = len(content) if found is None else found.end()
        yield content[start:end]
        if len(content) > size and hasattr(content.obj, "madvise"):
            content.obj.madvise(mmap.MADV_DONTNEED)
        start = end


def expanded(raw: memoryview, source: str) -> memoryview:
    """``raw``, decompressed if it is gzip, bzip2 or xz."""
    if (module := _compression(raw[:16].tobytes())) is None:
        return raw
    packed, content = io.BytesIO(raw), io.BytesIO()
    try:
        with module.open(packed) as stream:
            while chunk := stream.read(2**22):
                content.write(chunk)
                limits.check_expansion(source, packed.tell(), content.tell())
    except _DAMAGE as error:
        raise InputError(f"{source} is compressed, but cut short or damaged: {error}") from error
    return memoryview(content.getvalue())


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


def as_utf8(raw: memoryview, source: str) -> memoryview:
    """``raw`` as UTF-8 without a byte-order mark, from UTF-8, UTF-16 or Windows-1252."""
    if len(raw) >= _MAPPED_BYTES and all(map(_is_utf8, pieces(raw))):
        return raw[3:] if raw[:3] == codecs.BOM_UTF8 else raw
    best = from_bytes(bytes(raw), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if best is None:
        raise InputError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252.")
    return raw if best.encoding == "utf_8" and not best.bom else memoryview(str(best).encode())


def _is_utf8(piece: memoryview) -> bool:
    """Arrow checks this without a copy. A config is read before Arrow is needed."""
    import pyarrow as pa

    ends = pa.array([0, len(piece)], pa.int64()).buffers()[1]
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, ends, pa.py_buffer(piece)])
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
