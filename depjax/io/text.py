"""Delimited text as numbered rows of cells. Edge lists and tables both start here."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from depjax.base.checks import counted
from depjax.io.options import SEPARATORS, Options
from depjax.io.sources import MIB, Notes, line_at, quote

MAX_LINE_BYTES = 16 * MIB
MAX_CELLS = 2**20
SAMPLE_ROWS = 200
YEAR_NAMES = "year", "yr", "jahr", "année", "año"

_DIGITS = r"(?:\d{1,3}(?:[.,' \xa0\u202f]\d{3}){1,6}(?:[.,]\d+)?|\d+(?:[.,]\d*)?|[.,]\d+)"
is_number = re.compile(rf"[-+−]?{_DIGITS}(?:[eEdD][-+]?\d+)?").fullmatch
is_missing = re.compile(
    r"(?i)[-+]?(?:nan|inf|infinity|∞)|n/?a|null|none|missing|[-–—.?]|#[a-z/0]+[!?]|#n/a|###+"
).fullmatch
is_total = re.compile(r"(?i)(?:grand )?(?:totals?|sum|summe|mean|average|gesamt):?").fullmatch
is_label_name = re.compile(
    rf"(?i)(?:{'|'.join(YEAR_NAMES)}|month|day|date|timestamp|index|idx|label|class|unnamed: 0"
    r"|(?:\w+[_ .])?id)"
).fullmatch
is_truth = re.compile(r"(?ai)true|false").fullmatch
is_integer = re.compile(r"[-+]?\d{1,100}").fullmatch

# Each branch starts at a literal, which makes the search fast. A quoted cell hides what it holds.
_NOT_DATA = re.compile(
    rb'"(?<!\w")[^"]*+(?:""[^"]*+)*+"'
    rb"|\n[ \t]*(?P<comment>(?:#(?!N/A|[A-Z/0]+[!?]|##+[,;\t])|%|//)(?![,;|]\x22?[A-Za-z]).*)"
    rb"|\n[ \t]*(?:[-=_*~+|:]{3}[-=_*~+|: \t]*|```\w*)(?=\n)"
    rb"|#(?P<trailing>(?<=\d[ \t]#)[ \t].*|(?<=[ \t]{2}#).*)"
    rb"|\{(?<=[ \t,;]\{)(?P<attributes>\}|'.*)(?=[ \t]*[#\n])"
)
_SEP_LINE = re.compile(rb'\A"?sep=([^"\n])"?[,;\t]*(?=\n)')
_ZERO_WEIGHT = re.compile(rb"'weight': (?:np\.\w+\()?-?0(?:\.0*)?[,})]")
_opens_bracket = re.compile(r"""[(\[]+(?:[-+.\d]+|'[^']*'),?""").fullmatch


class Row(NamedTuple):
    """A line's number and its cells, stripped, without the empty ones at the end."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def __str__(self) -> str:
        return f"line {self.line} ({quote(' '.join(self.cells))})"


class Text:
    """A text file with its comments and rules blanked, and its separator settled."""

    def __init__(self, content: bytes, options: Options, notes: Notes) -> None:
        self.options, self.notes = options, notes
        self.empty_rows: set[int] = set()
        self._weightless: list[int] = []
        self._comments: list[re.Match[bytes]] = []
        declared = _SEP_LINE.match(content)
        self._whole = b"\n" + _SEP_LINE.sub(b"", content)
        self.content = _NOT_DATA.sub(self._blank, self._whole)[1:]
        if self._comments:
            notes.record(f"skipped {counted(len(self._comments), 'comment')}")
        self.comments = b"".join(match[0] for match in self._comments[:50]).decode()
        given = options.separator or (declared and declared[1].decode())
        self.separator = given or _guess_separator(self.content, options.decimal)
        names = {mark: name for name, mark in SEPARATORS.items()}
        notes.record(f"separator: {names.get(self.separator, self.separator)}")
        if max(map(len, io.BytesIO(self.content)), default=0) > MAX_LINE_BYTES:
            longest = self.content.index(max(io.BytesIO(self.content), key=len))
            raise ValueError(f"line {line_at(self.content, longest)} is longer than 16 MiB")
        size = 100_000 // max((len(r.cells) for r in itertools.islice(self.rows(), 8)), default=1)
        self.sample = list(itertools.islice(self.rows(), min(max(size, 8), SAMPLE_ROWS)))
        if not self.sample:
            raise ValueError("the file has no data, only blank lines or comments")
        if options.comments is None:
            self._check_comments()
        split = [row for row in self.sample if any(map(_opens_bracket, row.cells))]
        if 2 * len(split) > len(self.sample) and not given:
            raise ValueError(
                f"{split[0]} has values in brackets, such as (0, 1), which the separator cuts up; "
                "quote them or part them by tabs, or give separator (--separator)"
            )

    def rows(self, start: int = 1) -> Iterator[Row]:
        """The rows that hold anything, from line `start` on."""
        line, stream = start, itertools.islice(io.BytesIO(self.content), start - 1, None)
        lines: Iterator[str] = map(bytes.decode, stream)
        if self.separator == " ":
            lines = (line.replace("\t", " ").replace("\xa0", " ").lstrip(" ") for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            for raw in reader:
                if len(raw) > MAX_CELLS:
                    raise ValueError(f"line {line} has over {MAX_CELLS:,} cells; save it as .npy")
                cells = list(map(str.strip, raw))
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(line, cells)
                elif len(raw) > 1:
                    self.empty_rows.add(line)
                line = start + reader.line_num
        except csv.Error as error:
            raise ValueError(f"line {line} has a stray quote or a huge cell ({error})") from None

    def body(self, start: int, is_remark: Callable, footer: list[Row]) -> Iterator[Row]:
        """The rows from line `start` on. Remarks that no data follows are left in `footer`."""
        for row in self.rows(start):
            if row.line > start and is_remark(row):
                footer.append(row)
                continue
            yield from footer
            footer.clear()
            yield row
        self.note_skipped("a footer", footer)

    def note_skipped(self, what: str, rows: list[Row]) -> None:
        """Say which rows were taken for a title, a header or a footer."""
        if rows:
            more = f" to line {rows[-1].line}" if len(rows) > 1 else ""
            self.notes.record(f"took {rows[0]}{more} for {what}")

    def comment_lines(self) -> set[int]:
        """The lines that hold a comment."""
        return self._lines_at([match.end() for match in self._comments])

    def weightless_lines(self) -> set[int]:
        """The lines whose NetworkX attributes give the weight 0."""
        return self._lines_at(self._weightless)

    def _lines_at(self, offsets: list[int]) -> set[int]:
        if not offsets:
            return set()
        breaks = np.flatnonzero(np.frombuffer(self._whole, np.uint8) == ord("\n"))
        return set(np.searchsorted(breaks, offsets).tolist())

    def _blank(self, match: re.Match[bytes]) -> bytes:
        if match.lastgroup in ("comment", "trailing") and self.options.comments is False:
            return match[0]
        if match.lastgroup == "attributes":
            if _ZERO_WEIGHT.search(match[0]):
                self._weightless.append(match.start())
            self.notes.record("ignored the NetworkX attributes in braces")
        elif match.lastgroup:
            self._comments.append(match)
        return match[0] if match[0].startswith(b'"') else b"\n" * match[0].startswith(b"\n")

    def _check_comments(self) -> None:
        """A name such as #python looks like a comment. Refuse a comment that could be a row."""
        mark, rows = self.separator.strip(" ") or None, [row.cells for row in self.sample]
        widths, seen = set(map(len, rows)), {cell for cells in rows for cell in cells}
        named = {_shape(cells) for cells in rows[1:] or rows if not is_number(cells[0])}
        top = len(self._whole) - len(self._whole.split(b"\n", self.sample[0].line)[-1])

        def could_be_data(match: re.Match[bytes]) -> object:
            comment = match[0].decode().strip()
            if match.lastgroup == "trailing":
                return mark and named_column and re.search(re.escape(mark) + r"-?\d", comment)
            first, *rest = cells = [cell.strip() for cell in comment.split(mark)]
            if mark and first == "#":  # the header of a column of row numbers
                return len(cells) in widths and len(rest) > 1
            # Above the first row, "#source target" is a header unless its cells look like data.
            is_inside = match.start() >= top or any(
                cell in seen or is_number(cell) or cell.startswith(first[0]) for cell in rest
            )
            return re.match(r"[#%/]+\w", first) and _shape(cells) in named and is_inside

        named_column = not all(map(is_number, rows[-1]))
        if match := next(filter(could_be_data, self._comments), None):
            raise ValueError(
                f"line {line_at(self._whole, match.end()) - 1} ({quote(match[0].decode().strip())})"
                " could be data or a comment; pass comments=False (--no-comments) if it is data, "
                "and comments=True (--comments) if not"
            )


def plain_label(label: object) -> str:
    """A label without its case, its punctuation, or the X that R puts before a digit."""
    return re.sub(r"^x(?=\d)|\W", "", str(label).lower())


def _shape(cells: list[str]) -> tuple[bool, ...]:
    """Which cells are numbers."""
    return tuple(bool(is_number(cell)) for cell in cells)


def _guess_separator(content: bytes, decimal: str | None) -> str:
    """The mark that splits the most lines alike; whitespace if no other splits a third of them."""
    found = itertools.islice(re.finditer(rb"\S[^\n]*", content), SAMPLE_ROWS)
    lines = [match[0][:20_000].decode(errors="ignore").rstrip(" ") for match in found]
    unquoted = [re.sub(r'"[^"]*"', "q", line) for line in lines]
    best, most = " ", 0
    for mark in "\t;|,":
        if mark == decimal and unquoted == lines:
            continue
        widths = collections.Counter(line.count(mark) for line in unquoted if mark in line)
        alike = max(widths.values(), default=0)
        # A later mark must do much better, since commas also occur inside cells.
        if 3 * widths.total() > len(lines) and alike > 1.5 * most:
            best, most = mark, alike
    spaced = [line for line in unquoted if _has_spaced_numbers(line, best)]
    return " " if spaced and (best == "\t" or 2 * len(spaced) >= len(lines)) else best


def _has_spaced_numbers(line: str, mark: str) -> bool:
    """Whether spaces, not `mark`, part numbers: in a cell between tabs, or at a line's ends."""
    if mark == "\t":
        first, *others = (cell.strip() for cell in line.split(mark))
        runs = [cell.split() for cell in others if not is_number(cell)]
        runs = [first.split()[:2], *(runs if all(map(is_number, first.split())) else [])]
    else:
        runs = [line.split()[:2], line.split()[-2:] if mark == "," else []]
    return any(len(run) > 1 and all(is_number(w) and w[-1] != "," for w in run) for run in runs)
