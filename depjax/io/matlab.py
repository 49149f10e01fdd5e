"""The variables of a MATLAB file.

SciPy's parser trusts a file's tags: it allocates whatever size they claim, and crashes the
interpreter on an unknown type. So the tags are checked before it sees them.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import scipy.io

from depjax.io.sources import check_expansion, parsing

_MATRIX, _COMPRESSED, _PLAIN_TYPES = 14, 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CHAR, _SPARSE, _PLAIN_CLASSES, _OPAQUE = 4, 5, range(4, 16), 17


def read_matlab(content: bytes) -> dict[str, Any]:
    """The arrays by name. The field `A` of a struct `Problem` is "Problem.A"."""
    if content.startswith(b"MATLAB 7.3"):
        raise ValueError("version 7.3 of .mat is not read; in MATLAB, save it with '-v7'")
    with parsing(".mat file"):
        order, unpacked = {b"\0\1IM": "<", b"\1\0MI": ">"}[content[124:128]], 0
        for kind, data in _elements(memoryview(content)[128:], order):
            if kind == _COMPRESSED:
                stream = zlib.decompressobj()
                for start in range(0, len(data), 4096):
                    unpacked += len(stream.decompress(data[start : start + 4096]))
                    check_expansion(len(content), unpacked)
                [(kind, data)] = _elements(memoryview(zlib.decompress(data)), order)
            _check_array(data, order)
        return dict(_flatten(scipy.io.loadmat(io.BytesIO(content), spmatrix=False)))


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """Each element's type and content."""
    while data:
        kind, size = struct.unpack_from(order + "II", data)
        start, end = 8, 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        if kind >> 16:  # A small element keeps its size in the tag's upper half.
            kind, size, start, end = kind & 0xFFFF, kind >> 16, 4, 8
        if kind == 0 or start + size > min(end, len(data)):
            raise ValueError("an element is cut off")
        yield kind, data[start : start + size]
        data = data[end:]


def _check_array(data: memoryview, order: str) -> None:
    kinds, parts = zip(*_elements(data, order), strict=True)
    flags, _ = struct.unpack(order + "II", parts[0])
    form, is_complex = flags & 0xFF, bool(flags & 0x800)
    shape = () if form in (_SPARSE, _OPAQUE) else parts[1][:128]
    size = math.prod(n for (n,) in struct.iter_unpack(order + "I", bytes(shape)))
    expected = 6 if form == _SPARSE else 4
    if is_complex and form != _CHAR:
        expected += 1  # the imaginary parts
    whole = len(parts) == expected and _PLAIN_TYPES.issuperset(kinds)
    if size > len(data) or (form in _PLAIN_CLASSES and not whole):
        raise ValueError("an array does not match its tags")
    for kind, part in zip(kinds, parts, strict=True):
        if kind == _MATRIX and part:
            _check_array(part, order)


def _flatten(found: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in found.items():
        if name.startswith("__") or not hasattr(value, "dtype"):
            continue
        if value.dtype.names and value.size == 1:
            fields = dict(zip(value.dtype.names, value.item(), strict=True))
            yield from _flatten(fields, f"{prefix}{name}.")
        elif value.dtype.kind in "biuf":
            yield prefix + name, value
