"""The numbers of a table in delimited text, each one checked."""

import array
import math
from collections.abc import Callable

import numpy as np

from depjax.io.columns import data_columns
from depjax.io.layout import Layout, are_years, is_data
from depjax.io.numerals import number_parser
from depjax.io.sources import quote
from depjax.io.text import Row, Text, is_number, is_total, is_truth, plain_label

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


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
        layout = Layout(text)
        self.names, self.columns = layout.names, data_columns(text, layout)
        self.is_one_column = len(self.names) == 1
        self._read(layout)
        self._align()
        self.monthly = [self.names[column][:3].lower() for column in self.columns] == _MONTHS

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

    def _read(self, layout: Layout) -> None:
        text, options, columns = self._text, self._text.options, self.columns
        start, width, truths = layout.body[0].line, len(self.names), layout.truths
        ends = dict.fromkeys(map(layout.title, (columns[0], columns[-1])))
        text.notes.record(f"read numbers from line {start} on, in {' to '.join(ends)}")
        parse = number_parser(text, start, columns)
        unused = [j for j in range(width) if not layout.cells(j)]
        has_totals = not all(is_total(row.cells[0]) for row in layout.body)
        values, height, footer = array.array("d"), 1, list[Row]()

        def is_remark(row: Row) -> object:
            plain = len(row.cells) <= width and is_number(row.cell(columns[-1]))
            plain = plain and is_number(row.cell(columns[0]))
            total = has_totals and is_total(row.cells[0])
            return total or not (plain or is_data(row, layout.numeric, truths))

        def add(row: Row, columns: list[int]) -> None:
            try:
                for column in columns:
                    cell = row.cells[column]
                    is_word = column in truths and is_truth(cell)
                    values.append(number := cell[0] in "Tt" if is_word else parse(cell))
                    if not math.isfinite(number) or (options.nonnegative and number < 0):
                        raise ValueError(number)
            except (ValueError, IndexError):
                where = f"line {row.line}, {layout.title(column)}"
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
        vouched = height > 1 and (footer or options.flatten or are_years(layout.cells(0)[:3]))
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
