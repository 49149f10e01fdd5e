"""The table of methods by settings, with the best of each column in bold."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from depjax.analysis.costs import budget_text
from depjax.analysis.results import own_axes, setting_text, value_label
from depjax.analysis.rows import EDGE_NOTE, Cell, Rows, at, cells, key, withheld_notes
from depjax.analysis.table import Interval, Table


def summary(rows: Rows, small_print: list[str]) -> Table:
    """A row for each method, and a column for each setting.

    Along a compared axis its values are the rows, and each method has its columns.
    """
    scores = rows.each(rows.score)
    varied = [dim for dim in rows.shared if rows.first.sizes[dim] > 1]
    settings = [(_heading(rows, cell, varied), cell) for cell in cells(rows.first, rows.shared)]
    runs = [
        (_name(rows, label, own), label, own)
        for label, data in rows.methods.items()
        for own in cells(data, own_axes(data))
    ]

    def score(label: str, cell: Cell) -> Interval:
        failed = rows.diverged(label, cell)
        found = Interval.of(at(scores[label], cell), f"{failed} diverged" if failed else "∞")
        return dataclasses.replace(found, mark=rows.edge(label, cell))

    names: list[object]
    if rows.axis is None:
        names = [name for name, _, _ in runs]
        headings = [heading or rows.measure for heading, _ in settings]
        columns = [[score(label, cell | own) for _, label, own in runs] for _, cell in settings]
    else:
        values = cells(rows.first, rows.compared)
        names = [key(at(rows.first[rows.axis], value)) for value in values]
        headings = [f"{name}, {h}" if h else name for name, _, _ in runs for h, _ in settings]
        columns = [
            [score(label, cell | own | value) for value in values]
            for _, label, own in runs
            for _, cell in settings
        ]
    held = setting_text({dim: rows.first[dim][0] for dim in rows.shared if dim not in varied})
    where = f" at {held}" if held else ""
    caption = (
        f"Mean {rows.title} {budget_text(rows.first)}{where}, {rows.scored}{rows.intervals}; "
        f"the {'highest' if rows.maximized else 'lowest'} of each column is highlighted"
    )
    notes = [EDGE_NOTE] if any(cell.mark for column in columns for cell in column) else []
    notes += ["The best mean need not be significantly better than the next.", *rows.tuning]
    if reasons := withheld_notes(scores.values()):
        notes += [*reasons, "Nothing is highlighted in a column with n/a."]
    body = zip(names, *(_best_in_bold(column, rows.maximized) for column in columns), strict=True)
    return Table([rows.axis or "method", *headings], list(body), caption, notes + small_print)


def _heading(rows: Rows, cell: Cell, dims: Sequence[Hashable]) -> str:
    return ", ".join(value_label(at(rows.first[dim], cell)) for dim in dims)


def _name(rows: Rows, label: str, own: Cell) -> str:
    constants = setting_text({dim: at(rows.methods[label][dim], own) for dim in own})
    return f"{label} ({constants})" if constants else label


def _best_in_bold(column: list[Interval], larger_is_better: bool) -> list[Interval]:
    """Exact ties are all best. A diverged mean never is, and a withheld one might have been."""
    if any(np.isnan(cell.estimate) for cell in column):
        return column
    means = [cell.estimate for cell in column if np.isfinite(cell.estimate)]
    best = (max if larger_is_better else min)(means, default=None)
    return [dataclasses.replace(cell, bold=cell.estimate == best) for cell in column]
