"""Opening a data file: its bytes or text, the size limits, and notes on how it was read."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

MIB = 2**20
MAX_BYTES = 2048 * MIB
MAX_RATIO = 200

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_PACKED: dict[str, tuple[bytes, Callable[[IO[bytes]], io.BufferedIOBase]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bz2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
}
_FOREIGN = {
    b"PAR1\x15": "a Parquet file",
    b"ARROW1\0": "a Feather or Arrow file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}


class Notes(list[str]):
    """How a file was read, as `depjax inspect` and `Graph.notes` show it.

    Attributes:
        columns: The names that a header gives to the columns of the matrix, if all differ.
    """

    columns: list[str] | None = None

    def record(self, note: str) -> None:
        if note not in self:
            self.append(note)


class RefusalError(ValueError):
    """A complaint of our own, which `parsing` lets through as it is."""


@contextlib.contextmanager
def opened(path: str | os.PathLike) -> Iterator[IO[bytes]]:
    """Yield the file, unpacked and seekable, and put its name in front of every complaint."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected the path of a file; got {type(path).__name__}")
    path = Path(path).expanduser()
    try:
        with path.open("rb") as stream:
            yield _unpack(stream if stream.seekable() else io.BytesIO(stream.read(MAX_BYTES + 1)))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except OSError as error:
        cause = "it is a folder" if path.is_dir() else error.strerror or error
        raise type(error)(f"cannot read {path}: {cause}") from None


def _unpack(file: IO[bytes]) -> IO[bytes]:
    if name := _packing(file):
        with _PACKED[name][1](file) as packed, parsing(f"{name} data"):
            while packed.read(MIB):  # Measure first, so that a bomb is never held.
                check_expansion(file.tell(), packed.tell(), free=32 * MIB)
            packed.seek(0)
            file = io.BytesIO(packed.read())
    if _packing(file):
        raise ValueError("the file is compressed twice; unpack it once")
    mapped = starts_with(file, b"\x93NUMPY") and not isinstance(file, io.BytesIO)
    if not (size := file.seek(0, io.SEEK_END)):
        raise ValueError("the file is empty")
    if size > MAX_BYTES and not mapped:
        raise ValueError("the file is over the limit of 2 GiB; a .npy file may have any size")
    file.seek(0)
    return file


def _packing(file: IO[bytes]) -> str | None:
    start = file.read(16)
    file.seek(0)
    return next((name for name, (magic, _) in _PACKED.items() if re.match(magic, start)), None)


def starts_with(file: IO[bytes], *magic: bytes) -> bool:
    """Whether the file starts with one of these. It is left at its start."""
    start = file.read(16)
    file.seek(0)
    return start.startswith(magic)


def read_text(file: IO[bytes], notes: Notes) -> bytes:
    """The content as composed UTF-8, with every line ended by a line feed."""
    from bs4 import UnicodeDammit

    for magic, kind in _FOREIGN.items():
        if starts_with(file, magic):
            raise ValueError(f"it is {kind}, which is not read; save its data as CSV or .npy")
    found = UnicodeDammit(file.read(), user_encodings=["utf-8", "cp1252", "latin-1"])
    if not str(found.original_encoding).startswith("utf"):
        notes.record(f"the file is not UTF-8; read all of it as {found.original_encoding}")
    text = unicodedata.normalize("NFC", str(found.unicode_markup).replace("\ufeff", "")).encode()
    text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if len(_CONTROL.findall(text, 0, 4096)) > min(len(text), 4096) // 20:
        raise ValueError("it is a binary file, or its UTF-16 text is truncated or has no BOM")
    if (zero := text.find(b"\0")) >= 0:
        raise ValueError(f"line {line_at(text, zero)} has a NUL byte; is the file damaged?")
    return text if text.endswith(b"\n") else text + b"\n"


@contextlib.contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Around a library's parser, which may raise anything and warns of parts that we never use."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (RefusalError, ImportError):
        raise
    except Exception as error:
        raise RefusalError(f"the {kind} is truncated or damaged ({error!s:.120})") from None


def check_expansion(packed: int, unpacked: int, free: int = 256 * MIB) -> None:
    """Refuse data that unpacks past the size limit, or past `free` bytes at a bomb's ratio."""
    if unpacked > MAX_BYTES:
        raise RefusalError("it unpacks to more than the limit of 2 GiB")
    if unpacked > max(free, MAX_RATIO * packed):
        raise RefusalError(
            f"it unpacks to over {MAX_RATIO} times its size, like a decompression bomb; "
            "if you trust it, save it without compression"
        )


def check_lines(text: bytes, pattern: bytes, expected: str, start: int = 0) -> None:
    """Refuse the first line that is neither blank nor `pattern`, which a library would misread."""
    if bad := re.compile(rb"(?m)^(?![ \t]*(?:%b)?[ \t]*$).+" % pattern).search(text, start):
        line = f"line {line_at(text, bad.start())} ({quote(bad[0].decode())})"
        raise RefusalError(f"{line} must hold {expected}")


def line_at(text: bytes, offset: int) -> int:
    """The number of the line that holds byte `offset`."""
    return text.count(b"\n", 0, offset) + 1


def quote(text: object) -> str:
    """A short, printable quotation of a file's content."""
    text = str(text)
    return repr(text if len(text) <= 40 else text[:37] + "...")
