"""Where a table lies in delimited text: its titles, its header and its rows of numbers."""

import collections
import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from depjax.io.sources import quote
from depjax.io.text import Row, Text, is_integer, is_label_name, is_missing, is_number, is_truth

_is_row_name = re.compile(r"(?i)names?|country|sample|gene|item|region|station").fullmatch
is_year = re.compile(r"(1\d|2[01])\d\d([.,]0+)?").fullmatch
_is_amount = re.compile(r"[-+]?[$€£¥] ?-?[\d.,]+|[-+]?[\d.,]+\s?[%€$£]|\([\d.,]+\)").fullmatch


class Layout:
    """The shape of a table, judged from the text's first rows.

    Attributes:
        names: Each column's name in the header, or "".
        body: The rows of data among the first rows.
        numeric: The indices of the columns that hold numbers, be they data or labels.
        truths: Those of the columns that hold True and False.
    """

    def __init__(self, text: Text) -> None:
        sample, options = text.sample, text.options
        self.truths = truths = _truth_columns(sample)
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
        holds_data = [is_data(row, usual, truths) for row in sample]
        first = next(i for i, shape in enumerate(shapes) if shape == usual or holds_data[i])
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
        self.body = [
            sample[first],
            *itertools.compress(sample[first + 1 :], holds_data[first + 1 :]),
        ]
        if not (options.separator or options.decimal) and text.separator == "," and width == 2:
            _check_two_columns(sample[:first], self.body)
        text.note_skipped("a title", sample[:top])
        text.note_skipped("the header", sample[top:first])

        names = max((row.cells for row in sample[top:first]), key=lambda c: len(set(c)), default=[])
        if names and len(names) == width - 1:  # as R writes row names
            ids = self.cells(0)
            if usual[0] > 0 or np.all(differences(ids) == 1) or set(ids) <= set(names):
                names = ["", *names]
        self.names = names + [""] * (width - len(names))
        # A column holds data if it has numbers, unless they are rare among words.
        marks = ([_is_value(c, j in truths) for c in self.cells(j)] for j in range(len(self.names)))
        others = [j for j, mark in enumerate(marks) if 2 * sum(mark) >= len(mark) > 0]
        self.numeric = sorted({*usual, *others})

    def cells(self, column: int) -> list[str]:
        """A column's cells in `body`, less the empty ones."""
        return [cell for row in self.body if (cell := row.cell(column))]

    def title(self, j: int) -> str:
        """A column as a message names it."""
        return f"column {j + 1}" + (f" ({quote(self.names[j])})" if self.names[j] else "")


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


def _is_value(cell: str, among_truths: bool = False) -> bool:
    """Whether a cell stands where a number should, be it usable or not."""
    is_plain = is_truth(cell) if among_truths else is_number(cell) or _is_amount(cell)
    return bool(is_plain or is_missing(cell))


def is_data(row: Row, numeric: Sequence[int], truths: Collection[int] = ()) -> bool:
    """Whether a row has values where the `numeric` columns are."""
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
        years = are_years([rows[0].cell(column) for column in numeric])
        return not corner or (years and not are_years(rows[1].cells[numeric[0] :]))
    is_count = first == counting and len(first) > 1
    return is_count and not any(cell.isdecimal() for row in rows[1:] for cell in row.cells)


def _could_name_columns(rows: list[Row], numeric: Sequence[int]) -> bool:
    """Whether the first row rises or falls as wavelengths do, and is unlike the rows below it."""
    top = [rows[0].cell(j) for j in numeric]
    others = [[row.cell(j) for j in numeric] for row in rows[1:] if is_data(row, numeric)]
    if not others or not (np.all(differences(top) > 0) or np.all(differences(top) < 0)):
        return False
    fractions = np.array([[not is_integer(cell) for cell in cells] for cells in others])
    if all(map(is_integer, top)) and fractions.any(axis=1).all() and fractions.mean() > 0.5:
        return True
    if len(top) < 3:
        return False
    first, below = as_numbers(top), np.array([as_numbers(cells) for cells in others])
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


def differences(cells: list[str]) -> np.ndarray:
    """The differences between successive cells; NaN unless there are some and all are numbers."""
    return np.diff(as_numbers(cells)) if cells[1:] else np.array([np.nan])


def as_numbers(cells: list[str]) -> np.ndarray:
    """The cells as floats, with NaN for those that are no numbers."""
    return pd.to_numeric([cell.replace(",", ".") for cell in cells], errors="coerce").astype(float)


def are_years(cells: list[str]) -> bool:
    """Whether the cells are years at even steps of 1, 5 or 10."""
    steps = differences(cells) if all(map(is_year, cells)) else np.zeros(1)
    return abs(steps[0]) in (1, 5, 10) and bool(np.all(steps == steps[0]))
