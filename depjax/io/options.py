"""The choices that settle a file which can be read in two ways."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from depjax.base.checks import flag, integer, suggest

Columns = Sequence[str | int]
Sparse = bool | Literal["auto"]
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
FORMATS = ("table", "edgelist", "adjlist", "gml", "graphml", "pajek", "libsvm")


@dataclasses.dataclass
class Options:
    """The keywords of `read_graph` and `read_matrix`, checked. None means "work it out"."""

    kind: str | None = None
    separator: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    variable: str | None = None
    columns: Columns | None = None
    text_ids: bool | None = None
    format: str | None = None
    labels: Columns | None = None
    decimal: str | None = None
    flatten: bool | None = None
    window: int | None = None
    nonnegative: bool = False
    comments: bool | None = None
    sparse: Sparse = False

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"unknown format {self.format!r}{suggest(str(self.format), FORMATS)}")
        if self.separator is not None:
            given = str(self.separator)
            self.separator = {**SEPARATORS, "\\t": "\t"}.get(given, given)
            if len(self.separator) != 1 or self.separator in '"\r\n':
                raise ValueError(
                    f"separator must be one character or its name; got {given!r}"
                    f"{suggest(given, SEPARATORS)}"
                )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}")
        for name in ("header", "text_ids", "flatten", "nonnegative", "comments"):
            if getattr(self, name) is not None:
                flag(name, getattr(self, name))
        if self.sparse != "auto" and not isinstance(self.sparse, bool):
            raise ValueError(f'sparse must be true, false or "auto"; got {self.sparse!r:.60}')
        self.skip_rows = integer("skip_rows", self.skip_rows, at_least=0)
        self.window = None if self.window is None else integer("window", self.window)
        for name in ("columns", "labels"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, [value] if isinstance(value, str | int) else list(value))
        if self.columns == []:
            raise ValueError("columns must name at least one column")
        if self.kind not in (None, "graph", "matrix"):
            raise ValueError(f"kind (--as) must be 'graph' or 'matrix'; got {self.kind!r}")
        if self.sparse is True and (self.window or self.flatten):
            raise ValueError("a series is read as a dense matrix; leave out sparse")
        for name in ("window", "flatten", "labels", "decimal"):
            if getattr(self, name) is not None:
                if self.kind == "graph":
                    raise ValueError(f"{name} applies to a matrix, not to a graph")
                self.kind = "matrix"

    def refuse(self, *names: str, what: str) -> None:
        """Refuse these options, if they were given."""
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"{name} does not apply to {what}")


def find_columns(name: str, wanted: Columns, header: Sequence[str], width: int) -> list[int]:
    """The indices of columns that are given by name, or by position counted from 1."""
    folded = [title.casefold() for title in header]
    found = []
    for column in wanted:
        if isinstance(column, str) and column.casefold() in folded:
            found.append(folded.index(column.casefold()))
        elif isinstance(column, str) and not column.isdecimal():
            hint = suggest(column, header) if any(header) else "; the file has no header"
            raise ValueError(f"{name}: there is no column {column!r}{hint}")
        else:
            position = int(column) if isinstance(column, str) else column
            found.append(integer(f"{name}, counted from 1,", position, at_most=width) - 1)
    return found
