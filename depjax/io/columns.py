"""Which of a table's numeric columns are data, and which only label its rows."""

import re

import numpy as np

from depjax.io.layout import Layout, are_years, as_numbers, differences, is_year
from depjax.io.numerals import could_be_thousands
from depjax.io.options import find_columns
from depjax.io.sources import quote
from depjax.io.text import (
    YEAR_NAMES,
    Text,
    is_integer,
    is_label_name,
    is_number,
    is_total,
    is_truth,
)

_DATA, _LABEL = "data", "label"
_is_counter_name = re.compile(r"(?i)|t|time(?: ?[(\[].*)?|step|n|no\.?|nr|row|sample|#").fullmatch
_is_target_name = re.compile(r"(?i)(\w+[_ .])?(target|labels?|class|outcome|response)|y").fullmatch
_is_id_name = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uid|uuid)[\W_].*|.*[\W_]id|id(?:no|nr|num|number|\d+)"
    r"|(?:serial|record|case|subject|patient|sample|row)[_ .]?(?:id|no|nr|num|number)\.?)"
    r"|.*[a-z]I[Dd]"
).fullmatch
_is_quantity = re.compile(r"[-+]?[\d.,]+ ?[°µa-zA-Z][a-zA-Z/²³]{0,3}").fullmatch


def data_columns(text: Text, layout: Layout) -> list[int]:
    """The numeric columns, less those that label the rows."""
    options, width = text.options, len(layout.names)
    if options.columns:
        return find_columns("columns", options.columns, layout.names, width)
    if options.labels is None:
        roles = {j: _role(layout, j) for j in layout.numeric if len(layout.numeric) > 1}
        labels = [j for j, role in roles.items() if role == _LABEL]
        doubts = {j: role for j, role in roles.items() if role not in (_LABEL, _DATA)}
        _refuse_doubts(layout, doubts, labels)
    else:
        labels = find_columns("labels", options.labels, layout.names, width)
    columns = sorted(set(layout.numeric).difference(labels))
    if not columns and options.labels is not None:
        raise ValueError("labels leaves no column of numbers")
    columns = columns or layout.numeric
    left = sorted(set(range(width)).difference(columns))
    filled = [column for column in left if layout.cells(column)]
    for column in filled:
        if options.labels is None and all(map(_is_quantity, layout.cells(column))):
            raise ValueError(
                f"{layout.title(column)} holds numbers with units, such as "
                f"{quote(layout.cells(column)[0])}; remove the units, or leave the column out "
                f"with labels={column + 1} (--label {column + 1})"
            )
    empty = [column for column in left if layout.names[column] and not layout.cells(column)]
    for group, what in [(filled, "took {} for labels"), (empty, "left out the empty {}")]:
        if group:
            more = f" and {len(group) - 4:,} more" if len(group) > 4 else ""
            text.notes.record(what.format(", ".join(map(layout.title, group[:4])) + more))
    return columns


def _refuse_doubts(layout: Layout, doubts: dict[int, str], labels: list[int]) -> None:
    """Refuse columns that may or may not be data, given those that are surely `labels`."""

    def option(columns: list[int]) -> str:
        flags = " ".join(f"--label {j + 1}" for j in columns) or "--label none"
        return f"labels={[j + 1 for j in columns]} ({flags})"

    if doubts:
        found = " and ".join(f"{layout.title(j)} {role}" for j, role in doubts.items())
        them = "them" if len(doubts) > 1 else "it"
        raise ValueError(
            f"{found}; pass {option(sorted([*labels, *doubts]))} to leave {them} out, "
            f"or {option(labels)} to keep {them}"
        )


def _role(layout: Layout, column: int) -> str:
    """`_DATA`, `_LABEL`, or the reason why a column of numbers could be either."""
    name = layout.names[column]
    if name in layout.cells(0) and not is_number(name):  # a state or a node, in a square table
        return _DATA
    if is_label_name(name):
        cells = [row.cell(column) for row in layout.body if not is_total(row.cell(0))]
        if _could_be_labels(name.lower(), cells):
            return _LABEL
        return "is named like labels, but its values look like data"
    if _is_target_name(name) and not (len(name) == 1 and {"x", "X"} & set(layout.names)):
        return "is named like a target"
    if _is_id_name(name):
        return "is named like an id"
    if column == 0:
        cells = [row.cell(0) for row in layout.body if not is_total(row.cell(0))]
        steps, headed = differences(cells), any(layout.names)
        whole = column in layout.truths or all(map(is_integer, cells))
        distinct = len(set(cells)) == len(cells) > 1 and whole
        indexed = not name or (not is_number(name) and set(cells) <= set(layout.names))
        rising = _is_counter_name(name) and np.all(steps > 0)
        if (headed and (rising or (distinct and indexed))) or (cells[2:] and are_years(cells)):
            return _LABEL
        dated = all(map(is_year, cells)) and np.all(steps >= 0)
        if len(cells) >= 5 and (dated or np.all(steps == 1)):
            return "looks like years" if dated else "counts the rows"
    return _DATA


def _could_be_labels(name: str, cells: list[str]) -> bool:
    """Whether the values suit a label's name. Fractions do so only in order, as times do."""
    if name in ("date", "timestamp", "label", "class"):
        return True
    values = as_numbers(
        [cell for cell in cells if is_number(cell) and not could_be_thousands(cell)]
    )
    if not len(values := values[np.isfinite(values)]):
        return not any(map(is_truth, cells))
    steps = np.diff(values)
    in_order = np.all(steps <= 0) or np.all(values[1:][steps < 0] == values[0])  # or restarting
    whole = np.all(values % 1 == 0) and (values.min() >= 0 or name not in ("day", "month"))
    dated = name in YEAR_NAMES and values.min() >= 1000
    return bool(in_order or whole or dated)
