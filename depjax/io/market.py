"""Matrix Market files. SciPy drops what follows a number's valid start, so lines are checked."""

import io
import re
from typing import Any

import scipy.io

from depjax.io.sources import check_lines

BANNER = rb"\s*%{1,2} ?MatrixMarket\b([^\n]*)"
_REAL = rb"-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?"
_VALUES = {"pattern": rb"(?:%b)?" % _REAL, "integer": rb"-?\d+(?:\.0*)?"}


def read_market(text: bytes) -> Any:
    """A sparse or dense array. Sizes are checked against the file before SciPy allocates them."""
    text = text.replace("\xa0".encode(), b" ").replace(b",", b" ").lower()
    banner = re.match(BANNER.lower(), text)
    assert banner
    if b"complex" in banner[1]:
        raise ValueError("the entries are complex; expected real numbers")
    body = re.sub(rb"%[^\n]*|\+(?<![\d.]\+)(?=[\d.])", b"", text[banner.end() :])
    words, above = b" ".join(banner[1].split()), b"\n" * banner[0].count(b"\n")
    content = b"%%MatrixMarket " + words + above + re.sub(rb"d(?<=[\d.]d)", b"e", body)
    try:
        rows, columns, entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(content))
        if min(rows, columns) < 1 or (symmetry != "general" and rows != columns):
            raise ValueError(f"a {symmetry} matrix cannot be {rows:,} × {columns:,}")
        if layout == "array" and symmetry != "general":
            entries = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
        start = re.match(rb".*\s+.*", content).end()  # type: ignore[union-attr]
        place = rb"\d+[ \t]+\d+\b[ \t]*" if layout == "coordinate" else b""
        check_lines(content, place + _VALUES.get(field, _REAL), f"one finite {field} entry", start)
        if entries != (held := sum(not line.isspace() for line in io.BytesIO(content)) - 2):
            raise ValueError(f"the header promises {entries:,} entries, and there are {held:,}")
        if field == "pattern" and re.search(rb"\n[ \t]*" + place + rb"\S", content[start:]):
            raise ValueError("the banner says 'pattern', but there are values; make it say 'real'")
        return scipy.io.mmread(io.BytesIO(content), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"not valid Matrix Market: {error!s:.120}") from None
