"""A table of numbers in delimited text, among its titles, headers, labels and footer."""

import array
import collections
import itertools
import math
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd

from depjax.io.numerals import could_be_thousands, number_parser
from depjax.io.options import find_columns
from depjax.io.sources import quote
from depjax.io.text import (
    YEAR_NAMES,
    Row,
    Text,
    is_integer,
    is_label_name,
    is_missing,
    is_number,
    is_total,
    is_truth,
    plain_label,
)

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_is_counter_name = re.compile(r"(?i)|t|time(?: ?[(\[].*)?|step|n|no\.?|nr|row|sample|#").fullmatch
_is_row_name = re.compile(r"(?i)names?|country|sample|gene|item|region|station").fullmatch
_is_target_name = re.compile(r"(?i)(\w+[_ .])?(target|labels?|class|outcome|response)|y").fullmatch
_is_id_name = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uid|uuid)[\W_].*|.*[\W_]id|id(?:no|nr|num|number|\d+)"
    r"|(?:serial|record|case|subject|patient|sample|row)[_ .]?(?:id|no|nr|num|number)\.?)"
    r"|.*[a-z]I[Dd]"
).fullmatch
_is_quantity = re.compile(r"[-+]?[\d.,]+ ?[°µa-zA-Z][a-zA-Z/²³]{0,3}").fullmatch
_is_year = re.compile(r"(1\d|2[01])\d\d([.,]0+)?").fullmatch
_is_amount = re.compile(r"[-+]?[$€£¥] ?-?[\d.,]+|[-+]?[\d.,]+\s?[%€$£]|\([\d.,]+\)").fullmatch


class Table:
    """Every cell of the data columns must be a finite number; the rest is skipped and noted.

    In a column of True and False, these words are the numbers 1 and 0. Elsewhere they are names.

    Attributes:
        values: The numbers of the whole rows.
        rest: Those of a short last row.
        columns: The indices of the data columns.
        names: Each column's name in the header, or "".
        row_names: The labels most like the header, for as many rows as there are data columns.
        monthly: Whether the columns are the twelve months, so that the rows form one series.
        is_one_column: Whether the file has no other column than its one column of numbers.
        gap: The first line between the rows that has no value in it, or None.
    """

    values: np.ndarray
    rest: np.ndarray

    def __init__(self, text: Text) -> None:
        self._text = text
        self._doubts: dict[int, str] = {}
        self._truths = _truth_columns(text.sample)
        self._find_layout()
        self.columns = self._data_columns()
        self.is_one_column = len(self.names) == 1
        self._read()
        self._align()
        self.monthly = [self.names[column][:3].lower() for column in self.columns] == _MONTHS

    def _cells(self, column: int) -> list[str]:
        return [cell for row in self._body if (cell := row.cell(column))]

    def _title(self, j: int) -> str:
        return f"column {j + 1}" + (f" ({quote(self.names[j])})" if self.names[j] else "")

    def _find_layout(self) -> None:
        text, sample, options = self._text, self._text.sample, self._text.options
        truths = self._truths
        shapes = [
            tuple(j for j, cell in enumerate(row.cells) if _is_value(cell, j in truths))
            for row in sample
        ]
        votes = collections.Counter(shape for shape in shapes if shape)
        if not votes:
            raise ValueError(
                f"found no numbers from {sample[0]} to line {sample[-1].line}; if they start later "
                "or are split otherwise, give skip_rows (--skip-rows) or separator (--separator)"
            )
        usual = max(votes, key=lambda shape: (votes[shape] * len(shape), len(shape)))
        width = max(len(row.cells) for i, row in enumerate(sample) if shapes[i] == usual)
        is_data = [_is_data(row, usual, truths) for row in sample]
        first = next(i for i, shape in enumerate(shapes) if shape == usual or is_data[i])
        dashes = {sample[first].cells[j] for j in shapes[first]} == {"-"}
        first += dashes and 0 < first < len(sample) - 1  # units, where some columns have none

        def fits(row: Row) -> bool:
            too_wide = text.separator == " " and len(row.cells) > width
            named = sum(map(bool, row.cells)) > (width > 1) or len(row.cells) == width == 2
            return named and len(row.cells) >= width - 1 and not too_wide

        top = first
        while top > 0 and first - top < 3 and fits(sample[top - 1]):
            top -= 1
        if options.header is False:
            first = top
        elif top == first and (options.header or _is_numeric_header(sample[first:], usual)):
            first += 1
        elif top == first and _could_name_columns(sample[first:], usual):
            raise ValueError(
                f"{sample[first]} could be a header or a row of data; pass header=True (--header) "
                "or header=False (--no-header)"
            )
        if first == len(sample):
            raise ValueError("the file has a header and no data")
        above = sample[first - 1]
        is_damaged = re.fullmatch(r".*\d[.,．]\d+|\d+", " ".join(above.cells))
        if width == 1 and first > 1 and is_damaged and above.line + 1 == sample[first].line:
            raise ValueError(
                f"{above} is not a plain number; mend it, or if it belongs to the header, pass "
                f"skip_rows={above.line} (--skip-rows {above.line})"
            )
        self._body = [sample[first], *itertools.compress(sample[first + 1 :], is_data[first + 1 :])]
        if not (options.separator or options.decimal) and text.separator == "," and width == 2:
            _check_two_columns(sample[:first], self._body)
        text.note_skipped("a title", sample[:top])
        text.note_skipped("the header", sample[top:first])

        names = max((row.cells for row in sample[top:first]), key=lambda c: len(set(c)), default=[])
        if names and len(names) == width - 1:  # as R writes row names
            ids = self._cells(0)
            if usual[0] > 0 or np.all(_steps(ids) == 1) or set(ids) <= set(names):
                names = ["", *names]
        self.names = names + [""] * (width - len(names))
        # A column holds data if it has numbers, unless they are rare among words.
        marks = (
            [_is_value(c, j in truths) for c in self._cells(j)] for j in range(len(self.names))
        )
        others = [j for j, mark in enumerate(marks) if 2 * sum(mark) >= len(mark) > 0]
        self._numeric = sorted({*usual, *others})

    def _data_columns(self) -> list[int]:
        """The numeric columns, less those that label the rows."""
        options, width = self._text.options, len(self.names)
        if options.columns:
            return find_columns("columns", options.columns, self.names, width)
        if options.labels is None:
            labels = [j for j in self._numeric if len(self._numeric) > 1 and self._is_label(j)]
            self._refuse_doubts(labels)
        else:
            labels = find_columns("labels", options.labels, self.names, width)
        columns = sorted(set(self._numeric).difference(labels))
        if not columns and options.labels is not None:
            raise ValueError("labels leaves no column of numbers")
        columns = columns or self._numeric
        left = sorted(set(range(width)).difference(columns))
        filled = [column for column in left if self._cells(column)]
        for column in filled:
            if options.labels is None and all(map(_is_quantity, self._cells(column))):
                raise ValueError(
                    f"{self._title(column)} holds numbers with units, such as "
                    f"{quote(self._cells(column)[0])}; remove the units, or leave the column out "
                    f"with labels={column + 1} (--label {column + 1})"
                )
        empty = [column for column in left if self.names[column] and not self._cells(column)]
        for group, what in [(filled, "took {} for labels"), (empty, "left out the empty {}")]:
            if group:
                more = f" and {len(group) - 4:,} more" if len(group) > 4 else ""
                self._text.notes.record(what.format(", ".join(map(self._title, group[:4])) + more))
        return columns

    def _refuse_doubts(self, labels: list[int]) -> None:
        """Refuse columns that may or may not be data, given those that are surely `labels`."""

        def option(columns: list[int]) -> str:
            flags = " ".join(f"--label {j + 1}" for j in columns) or "--label none"
            return f"labels={[j + 1 for j in columns]} ({flags})"

        if self._doubts:
            found = " and ".join(f"{self._title(j)} {role}" for j, role in self._doubts.items())
            them = "them" if len(self._doubts) > 1 else "it"
            raise ValueError(
                f"{found}; pass {option(sorted([*labels, *self._doubts]))} to leave {them} out, "
                f"or {option(labels)} to keep {them}"
            )

    def _align(self) -> None:
        """If the rows and the columns have the same labels, put the columns in the rows' order."""
        names = [self.names[column] for column in self.columns]
        is_square = len(self.values) == len(self.row_names) == len(names) and not len(self.rest)
        if self._text.options.columns or not is_square:
            return
        places = {plain_label(name): place for place, name in enumerate(names)}
        order = [places.get(plain_label(name), -1) for name in self.row_names]
        if sorted(names) == sorted(self.row_names):  # labels may differ in their case alone
            order = np.argsort(names)[np.argsort(np.argsort(self.row_names))].tolist()
        if all(place in (-1, row) for row, place in enumerate(order)) or not all(names):
            return
        if sorted(order) != list(range(len(order))):
            raise ValueError(
                "the rows and the columns share some labels, in different places, but not all; "
                "spell them alike, or list the columns in the order you mean (--column)"
            )
        self.values, self.columns = self.values[:, order], [self.columns[j] for j in order]
        self._text.notes.record("put the columns in the order of the rows' labels")

    def _is_label(self, column: int) -> bool:
        name, role = self.names[column], ""
        if name in self._cells(0) and not is_number(name):  # a state or a node, in a square table
            return False
        if is_label_name(name):
            cells = [row.cell(column) for row in self._body if not is_total(row.cell(0))]
            if _could_be_labels(name.lower(), cells):
                return True
            role = "is named like labels, but its values look like data"
        elif _is_target_name(name) and not (len(name) == 1 and {"x", "X"} & set(self.names)):
            role = "is named like a target"
        elif _is_id_name(name):
            role = "is named like an id"
        elif column == 0:
            cells = [row.cell(0) for row in self._body if not is_total(row.cell(0))]
            steps, headed = _steps(cells), any(self.names)
            whole = column in self._truths or all(map(is_integer, cells))
            distinct = len(set(cells)) == len(cells) > 1 and whole
            indexed = not name or (not is_number(name) and set(cells) <= set(self.names))
            rising = _is_counter_name(name) and np.all(steps > 0)
            if (headed and (rising or (distinct and indexed))) or (cells[2:] and _are_years(cells)):
                return True
            dated = all(map(_is_year, cells)) and np.all(steps >= 0)
            if len(cells) >= 5 and (dated or np.all(steps == 1)):
                role = "looks like years" if dated else "counts the rows"
        if role:
            self._doubts[column] = role
        return False

    def _read(self) -> None:
        text, options, columns = self._text, self._text.options, self.columns
        start, width, truths = self._body[0].line, len(self.names), self._truths
        ends = dict.fromkeys(map(self._title, (columns[0], columns[-1])))
        text.notes.record(f"read numbers from line {start} on, in {' to '.join(ends)}")
        parse = number_parser(text, start, columns)
        unused = [j for j in range(width) if not self._cells(j)]
        has_totals = not all(is_total(row.cells[0]) for row in self._body)
        values, height, footer = array.array("d"), 1, list[Row]()

        def is_remark(row: Row) -> object:
            plain = len(row.cells) <= width and is_number(row.cell(columns[-1]))
            plain = plain and is_number(row.cell(columns[0]))
            total = has_totals and is_total(row.cells[0])
            return total or not (plain or _is_data(row, self._numeric, truths))

        def add(row: Row, columns: list[int]) -> None:
            try:
                for column in columns:
                    cell = row.cells[column]
                    is_word = column in truths and is_truth(cell)
                    values.append(number := cell[0] in "Tt" if is_word else parse(cell))
                    if not math.isfinite(number) or (options.nonnegative and number < 0):
                        raise ValueError(number)
            except (ValueError, IndexError):
                where = f"line {row.line}, {self._title(column)}"
                way = ", or leave the column out with labels (--label)" * (column in truths)
                raise ValueError(f"{where}: {_fault(row, column, parse)}{way}") from None
            if stray := [i for i in (*unused, *range(width, len(row.cells))) if row.cell(i)]:
                column = stray[0]
                raise ValueError(
                    f"line {row.line} has {quote(row.cell(column))} in column {column + 1}, where "
                    "other rows have nothing; remove it, or quote cells that hold the separator"
                )

        rows = text.body(start, is_remark, footer)
        top, gaps = [row := next(rows)], list[int]()
        for following in rows:
            add(row, columns)
            gaps += range(row.line + 1, following.line)
            row, height = following, height + 1
            if height <= len(columns):
                top.append(row)
        labels = [[r.cell(j) for r in top] for j in sorted({*range(width)} - {*columns, *unused})]
        known = {name.lower() for name in self.names}
        self.row_names = max(labels, key=lambda c: len(known & {*map(str.lower, c)}), default=[])
        # Without a footer or a year to vouch for it, a short last row may be a cut-off file.
        vouched = height > 1 and (footer or options.flatten or _are_years(self._cells(0)[:3]))
        add(row, [j for j in columns if j < len(row.cells) or not vouched] or columns)
        flat, whole = np.frombuffer(values), len(values) - len(values) % len(columns)
        self.values, self.rest = flat[:whole].reshape(-1, len(columns)), flat[whole:]
        # Blank lines part the rows of a wide table, or all the rows of a double-spaced file.
        is_spaced = height > 2 and len(gaps) == height - 1
        empty = (
            set(gaps) - text.comment_lines() if width == 1 and not is_spaced else text.empty_rows
        )
        self.gap = min(empty.intersection(gaps), default=None)
        if self.gap:
            text.notes.record(
                f"skipped the rows whose cells are all empty, from line {self.gap} on"
            )


def _fault(row: Row, column: int, parse: Callable[[str], float]) -> str:
    if not (cell := row.cell(column)):
        cause = "the row is cut short" if column >= len(row.cells) else "the cell is empty"
        return f"{cause}; fill it in or remove the row"
    try:
        value = parse(cell)
    except ValueError:
        fix = "give decimal (--decimal)" if is_number(cell) else "mend it or remove the row"
        return f"cannot read {quote(cell)} as a number; {fix}"
    if math.isfinite(value):
        return f"{cell:.40} is negative, and the data must be nonnegative; shift it or allow signs"
    return f"{quote(cell)} is not finite; mend it or remove the row"


def _truth_columns(rows: list[Row]) -> set[int]:
    """The columns that hold mostly True and False, below the titles and the header."""
    votes = collections.Counter[int]()
    for row in rows:
        if votes or any(is_truth(cell) or is_number(cell) for cell in row.cells):
            for j, cell in enumerate(row.cells):
                if is_truth(cell):
                    votes[j] += 1
                elif cell and not is_missing(cell):
                    votes[j] -= 1
    return set(+votes)


def _could_be_labels(name: str, cells: list[str]) -> bool:
    """Whether the values suit a label's name. Fractions do so only in order, as times do."""
    if name in ("date", "timestamp", "label", "class"):
        return True
    values = _numbers([cell for cell in cells if is_number(cell) and not could_be_thousands(cell)])
    if not len(values := values[np.isfinite(values)]):
        return not any(map(is_truth, cells))
    steps = np.diff(values)
    in_order = np.all(steps <= 0) or np.all(values[1:][steps < 0] == values[0])  # or restarting
    whole = np.all(values % 1 == 0) and (values.min() >= 0 or name not in ("day", "month"))
    dated = name in YEAR_NAMES and values.min() >= 1000
    return bool(in_order or whole or dated)


def _is_value(cell: str, among_truths: bool = False) -> bool:
    """Whether a cell stands where a number should, be it usable or not."""
    is_plain = is_truth(cell) if among_truths else is_number(cell) or _is_amount(cell)
    return bool(is_plain or is_missing(cell))


def _is_data(row: Row, numeric: Sequence[int], truths: Collection[int] = ()) -> bool:
    filled = [j for j in numeric if row.cell(j)]
    hits = sum(_is_value(row.cells[j], j in truths) for j in filled)
    if hits == len(filled) > 0 and (numeric[0] == 0 or not row.cells[0]):
        return True
    return 2 * hits >= len(numeric) and 2 * len(numeric) + numeric[-1] + 1 >= len(row.cells)


def _is_numeric_header(rows: list[Row], numeric: Sequence[int]) -> bool:
    """Whether the first row names the columns by their numbers, by years or by the rows' ids."""
    if len(rows) < 2:
        return False
    first, corner = rows[0].cells, rows[0].cells[0]
    counting, ids = [str(i) for i in range(len(first))], {row.cells[0] for row in rows[1:]}
    cornered = not (_is_value(corner) or is_truth(corner)) or len(first) < len(rows[1].cells)
    if first == ["", *counting[:-1]] or is_label_name(corner) or _is_row_name(corner):
        return True
    if cornered and len(ids) == len(rows) - 1 > 1 and ids <= set(first):
        return True
    if numeric[0] > 0:
        years = _are_years([rows[0].cell(column) for column in numeric])
        return not corner or (years and not _are_years(rows[1].cells[numeric[0] :]))
    is_count = first == counting and len(first) > 1
    return is_count and not any(cell.isdecimal() for row in rows[1:] for cell in row.cells)


def _could_name_columns(rows: list[Row], numeric: Sequence[int]) -> bool:
    """Whether the first row rises or falls as wavelengths do, and is unlike the rows below it."""
    top = [rows[0].cell(j) for j in numeric]
    others = [[row.cell(j) for j in numeric] for row in rows[1:] if _is_data(row, numeric)]
    if not others or not (np.all(_steps(top) > 0) or np.all(_steps(top) < 0)):
        return False
    fractions = np.array([[not is_integer(cell) for cell in cells] for cells in others])
    if all(map(is_integer, top)) and fractions.any(axis=1).all() and fractions.mean() > 0.5:
        return True
    if len(top) < 3:
        return False
    first, below = _numbers(top), np.array([_numbers(cells) for cells in others])
    spacing = np.diff(np.vstack([first, below]), axis=1)
    is_even = np.isclose(spacing, spacing[:, :1], rtol=1e-3, atol=0).all(axis=1).reshape(-1)
    alone_even = is_even[0] and not is_even[1:].any() and (len(top) > 3 or first[0] == 0)
    far_above = len(others) > 1 and np.abs(first).min() > 3 * np.abs(below).max() > 0
    return bool(alone_even or far_above)


def _check_two_columns(above: list[Row], body: list[Row]) -> None:
    """Lines such as 1,05 are two whole numbers, or one number with a decimal comma."""
    if not all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in body):
        return
    one_name = bool(above) and len(above[-1].cells) == 1 and above[-1].line + 1 == body[0].line
    if one_name or any(re.match(r"0\d", row.cell(1)) for row in body):
        raise ValueError(
            f"line {body[0].line}: {quote(','.join(body[0].cells))} may be one number or two; "
            "pass decimal=',' (--decimal ,) for one, separator=',' (--separator ,) for two"
        )


def _steps(cells: list[str]) -> np.ndarray:
    """The differences between successive cells; NaN unless there are some and all are numbers."""
    return np.diff(_numbers(cells)) if cells[1:] else np.array([np.nan])


def _numbers(cells: list[str]) -> np.ndarray:
    return pd.to_numeric([cell.replace(",", ".") for cell in cells], errors="coerce").astype(float)


def _are_years(cells: list[str]) -> bool:
    steps = _steps(cells) if all(map(_is_year, cells)) else np.zeros(1)
    return abs(steps[0]) in (1, 5, 10) and bool(np.all(steps == steps[0]))
