"""A table that prints in a terminal and saves as Markdown, LaTeX or CSV."""

import csv
import dataclasses
import io
import math
import numbers
import os
import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rich.cells
import xarray as xr

from depjax.analysis import latex
from depjax.analysis.escaping import for_csv, for_latex, for_markdown, printable
from depjax.base.checks import counted, suggest
from depjax.base.files import write_outputs

SUFFIXES = {".txt": "text", ".md": "markdown", ".tex": "latex", ".csv": "csv"}
Markup = Callable[[str], str]


def format_estimate(estimate: xr.Dataset, spec: str = ".3g") -> str:
    """Format one result of `mean_interval`, `fit_rate` or the like as "estimate [low, high]".

    Args:
        estimate: A `Dataset` with one `estimate`, `low` and `high`.
        spec: Python's format for each number.

    Examples:
        >>> import xarray as xr
        >>> format_estimate(xr.Dataset({"estimate": -0.5, "low": -0.52, "high": -0.48}), ".2f")
        '−0.50 [−0.52, −0.48]'
    """
    if estimate["estimate"].size != 1:
        sizes = dict(estimate["estimate"].sizes)
        raise ValueError(f"estimate must be a single cell; select one along {sizes}")
    return Interval.of(estimate).format(spec)


@dataclasses.dataclass(frozen=True)
class Interval:
    """A table's cell with an estimate and its interval. Infinity reads as `beyond`.

    An end is never shown rounded to `against`, the value that a verdict compares it with.
    A `bold` estimate gets a star in plain text, and `mark` follows the interval. If the estimate is
    NaN, the ends are the range in which it is known to lie.
    """

    estimate: float
    low: float
    high: float
    beyond: str = "∞"
    against: float = 0
    bold: bool = False
    mark: str = ""

    @classmethod
    def of(cls, cell: xr.Dataset, beyond: str = "∞", against: float = 0) -> "Interval":
        estimate, low, high = (cell[name].item() for name in ("estimate", "low", "high"))
        return cls(estimate, low, high, beyond, against)

    def format(self, spec: str | None = None) -> str:
        """The text; without `spec`, with enough digits to tell the two ends apart."""
        ends = (self.estimate, self.low, self.high)
        if math.isnan(self.estimate):
            return _range_text(self.low, self.high, spec or ".4g") + self.mark
        if spec is None:
            width = self.high - self.low
            ratio = abs(self.estimate) / width if 0 < width < math.inf else 0
            digits = min(3 + int(math.log10(max(ratio / 3, 1))), 9)
            while any(float(f"{x:.{digits}g}") == self.against != x for x in ends[1:]):
                digits += 1
            spec = f".{digits}g"
        middle, low, high = (self.beyond if x == math.inf else _number(x, spec) for x in ends)
        if self.estimate == -math.inf and self.beyond != "∞":
            middle = self.beyond
        bare = math.isnan(self.low) or self.low == self.high
        return (middle if bare else f"{middle} [{low}, {high}]") + self.mark


class Rounded(float):
    """A number that is printed as `text`, and that CSV keeps whole."""

    text: str

    def __new__(cls, value: float, text: str = "") -> "Rounded":
        self = super().__new__(cls, value)
        self.text = text
        return self


class Shortened(str):
    """Text with rounded numbers, for which CSV has the `whole` one."""

    whole: str

    def __new__(cls, text: str, whole: str = "") -> "Shortened":
        self = super().__new__(cls, text)
        self.whole = whole
        return self


@dataclasses.dataclass(frozen=True)
class Table:
    """A table that prints in a terminal, and that saves as Markdown, LaTeX or CSV.

    `print(table)` shows it in a terminal, and a notebook shows it as Markdown. Your text is
    escaped, so a label such as "50% & more" appears as you wrote it in every format.

    Args:
        columns: The headings.
        rows: Lists with one cell for each column. A cell is text, a number, None for a blank, or
            one estimate, such as `fit_rate` returns. In CSV an estimate takes three columns.
        caption: A line above the table.
        notes: Lines below the table. CSV leaves out the caption and the notes.

    Examples:
        >>> print(Table(["method", "gap"], [["sgd", 0.25], ["my_rule", 0.125]]))
        method     gap
        ───────  ─────
        sgd       0.25
        my_rule  0.125
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        rows = [[_plain(cell) for cell in row] for row in self.rows]
        for number, row in enumerate(rows, 1):
            if len(row) != len(self.columns):
                raise ValueError(
                    f"row {number} has {counted(len(row), 'cell')} for "
                    f"{counted(len(self.columns), 'column')}"
                )
        object.__setattr__(self, "rows", rows)
        object.__setattr__(
            self, "notes", [self.notes] if isinstance(self.notes, str) else self.notes
        )

    def render(self, format: str = "text") -> str:
        """The table as "text", "markdown", "latex" (which needs booktabs) or "csv"."""
        if format not in SUFFIXES.values():
            raise ValueError(f"unknown format {format!r}{suggest(format, SUFFIXES.values())}")
        return getattr(self, f"_{format}")()

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the table in the format that the suffix names: .txt, .md, .tex or .csv.

        A file that depjax did not write, or that you have edited, is replaced only with `force`.
        """
        path = Path(path)
        write_outputs({path: self.render(format_of(path)).encode()}, force=force)

    def __str__(self) -> str:
        return self._text().rstrip("\n")

    def _repr_markdown_(self) -> str:
        return self._markdown()

    def _cells(self, escape: Markup, bold: Markup, number: Markup | None = None) -> list[list[str]]:
        number = number or escape

        def show(cell: Any) -> str:
            if isinstance(cell, Interval):
                middle, space, rest = cell.format().partition(" ")
                if cell.bold:
                    return bold(number(middle)) + number(space + rest)
                return number(middle + space + rest)
            if isinstance(cell, Rounded):
                return escape(re.sub("^-", "−", cell.text))
            if _is_number(cell):
                return number(_number(cell, ".4g"))
            return escape("" if cell is None else str(cell))

        return [[show(cell) for cell in row] for row in [self.columns, *self.rows]]

    def _alignment(self) -> list[str]:
        """Columns that hold numbers only are aligned right."""
        columns = [[row[i] for row in self.rows] for i in range(len(self.columns))]
        numeric = [all(cell is None or _is_number(cell) for cell in cells) for cells in columns]
        return ["right" if right else "left" for right in numeric]

    def _text(self) -> str:
        from tabulate import SEPARATING_LINE, DataRow, Line, TableFormat

        def widened(text: str) -> str:  # tabulate counts characters, and some fill two cells
            text = printable(text)
            return text + "\0" * (rich.cells.cell_len(text) - len(text))

        heading, *rows = self._cells(widened, "{}*".format)
        rule, row = Line("", "─", "  ", ""), DataRow("", "  ", "")
        style = TableFormat(None, rule, None, None, row, row, 0, None)
        grid = _lay_out([heading, SEPARATING_LINE, *rows], (), style, self._alignment())
        above = textwrap.wrap(printable(self.caption), 100)
        below = [line for note in self.notes for line in textwrap.wrap(printable(note), 100)]
        return "\n".join([*above, grid.replace("\0", ""), *below]) + "\n"

    def _markdown(self) -> str:
        heading, *rows = self._cells(for_markdown, "**{}**".format)
        body = _lay_out(rows, heading, "pipe", self._alignment())
        caption = [f"**{for_markdown(self.caption.strip())}**"] if self.caption.strip() else []
        notes = [f"*{for_markdown(note.strip())}*" for note in self.notes if note.strip()]
        return "\n\n".join([*caption, body, *notes]) + "\n"

    def _latex(self) -> str:
        from tabulate import DataRow, Line, TableFormat

        # The built-in booktabs style escapes the cells again, and by fewer rules.
        columns = "".join(side[0] for side in self._alignment())
        top = rf"\begin{{tabular}}{{{columns}}}" + "\n\\toprule"
        rules = [top, r"\midrule", "\\bottomrule\n\\end{tabular}"]
        above, middle, below = (Line(rule, "", "", "") for rule in rules)
        row = DataRow("", " & ", r" \\")
        heading, *rows = self._cells(for_latex, latex.bold, latex.number)
        style = TableFormat(above, middle, None, below, row, row, 0, None)
        if not (self.caption or self.notes):
            return _lay_out(rows, heading, style) + "\n"
        plain = self._cells(str, str, lambda text: re.sub(r"(?<=\d)e", "×10", text))
        estimates = [cell for cells in self.rows for cell in cells[1:]]
        if len(heading) > 2 and estimates and all(isinstance(x, Interval) for x in estimates):
            (heading, *rows), plain = latex.stacked([heading, *rows], plain)
        code = _lay_out(rows, heading, style)
        return latex.floated(code, latex.width_of(plain), self.caption, self.notes) + "\n"

    def _csv(self) -> str:
        wide = [
            any(isinstance(row[i], Interval) for row in self.rows) for i in range(len(self.columns))
        ]

        def spread(cell: Any, wide: bool) -> list[Any]:
            if isinstance(cell, Interval):
                return [cell.estimate, cell.low, cell.high]
            cell = cell.whole if isinstance(cell, Shortened) else cell
            plain = cell if cell is None or _is_number(cell) else for_csv(str(cell))
            return [plain, None, None] if wide else [plain]

        text = io.StringIO()
        # Quotes keep a label whole where the spreadsheet splits at semicolons.
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(
            for_csv(f"{name}{suffix}")
            for name, split in zip(self.columns, wide, strict=True)
            for suffix in (["", " low", " high"] if split else [""])
        )
        writer.writerows(
            [x for cells in map(spread, row, wide) for x in cells] for row in self.rows
        )
        return text.getvalue()


def side_by_side(tables: Sequence[Table]) -> Table:
    """Tables with the same rows as one, without repeating the columns that they all start with."""
    columns = [list(zip(table.columns, *table.rows, strict=True)) for table in tables]
    joined = columns[0] + [new for table in columns[1:] for new in table if new not in columns[0]]
    headings, *rows = zip(*joined, strict=True)
    return Table(headings, rows)


def format_of(path: Path) -> str:
    """The format that a file's suffix stands for."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"cannot tell the format of {path}; end it in {', '.join(SUFFIXES)}")
    return SUFFIXES[path.suffix.lower()]


def _lay_out(rows: list, heading: Sequence[str], style: Any, sides: list[str] | None = None) -> str:
    """Cells that are text already, so that a label such as "007" is not read as a number."""
    from tabulate import tabulate

    as_text: Any = {"disable_numparse": True, "preserve_whitespace": True, "stralign": None}
    return tabulate(rows, heading, style, colalign=sides, **as_text)


def _plain(cell: Any) -> Any:
    if isinstance(cell, xr.Dataset):
        return Interval.of(cell)
    return cell.item() if isinstance(cell, np.generic | np.ndarray | xr.DataArray) else cell


def _is_number(cell: object) -> bool:
    return isinstance(cell, numbers.Real) and not isinstance(cell, bool)


def _range_text(low: float, high: float, spec: str) -> str:
    """What is known of a number that lies from `low` to `high`."""
    if math.isfinite(low) and math.isfinite(high):
        return f"{_number(low, spec)} to {_number(high, spec)}"
    if math.isfinite(low):
        return f"> {_number(low, spec)}"
    return f"≤ {_number(high, spec)}" if math.isfinite(high) else "n/a"


def _number(value: float, spec: str) -> str:
    if isinstance(value, int):
        return f"{value:,}".replace("-", "−")
    if math.isnan(value):
        return "n/a"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    text = format(value, spec)
    if not re.search("[1-9]", text):
        text = format(0.0, spec)
    if "e+" in text and abs(value) < 1e7 and spec.endswith("g"):
        text = f"{float(text):,.0f}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "−")
