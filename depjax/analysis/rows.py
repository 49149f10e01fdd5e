"""The rows that the tables of a report share."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import xarray as xr

from depjax.analysis.costs import cost_name, final
from depjax.analysis.intervals import mean_interval
from depjax.analysis.results import (
    describe,
    is_maximized,
    own_axes,
    shared_dims,
    tuned_axes,
    value_text,
)
from depjax.analysis.table import Rounded, Shortened, Table
from depjax.analysis.tuning import tuning_text
from depjax.analysis.withholding import floor_reason, near_floor, withhold
from depjax.base.checks import counted

Cell = Mapping[Hashable, int]
Found = TypeVar("Found")
Data = TypeVar("Data", xr.Dataset, xr.DataArray)
EDGE_NOTE = "† On the edge of the grid."


@dataclasses.dataclass
class Rows:
    """Each method, at each setting and untuned constant.

    The rows that are compared stand together: the methods, or the values of the shared `axis`.
    """

    methods: dict[str, xr.Dataset]
    measure: str
    level: float
    axis: str | None
    marks_edges: bool

    def __post_init__(self) -> None:
        self.first = next(iter(self.methods.values()))
        self.seeds, self.x = self.first.sizes["seed"], cost_name(self.first)
        self.horizon = min(int(data["samples"].max()) for data in self.methods.values())
        self.shared = [dim for dim in shared_dims(self.first, self.measure) if dim != self.axis]
        self.compared = [] if self.axis is None else [self.axis]
        self.title = describe(self.first[self.measure])
        self.maximized = is_maximized(self.first[self.measure])
        self.intervals = f", with {self.level * 100:g}% intervals" if self.seeds > 1 else ""
        is_tuned = "criterion" in self.first.attrs
        self.scored = counted(self.seeds, "held-out seed" if is_tuned else "seed")
        self.tuning = [f"Constants {tuning_text(self.first)}."] if is_tuned else []
        if is_tuned and self.axis is not None:
            self.tuning.append(f"Each value of {self.axis} has constants of its own.")

    def each(
        self, function: Callable[[xr.DataArray], Found], name: str | None = None
    ) -> dict[str, Found]:
        """`function` of the measure, or of the measure `name`, for each method."""
        return {label: function(data[name or self.measure]) for label, data in self.methods.items()}

    def score(self, values: xr.DataArray) -> xr.Dataset:
        """The final mean and its interval, withheld where the mean is near the floor."""
        found = mean_interval(final(values), self.level)
        is_near = near_floor(found["estimate"], values)
        return withhold(found, is_near, floor_reason(values, "the mean"))

    def edge(self, label: str, cell: Cell) -> str:
        """The mark of constants that were tuned to the edge of their grid."""
        data = self.methods[label]
        is_marked = self.marks_edges and "on_edge" in data and at(data["on_edge"], cell).any()
        return " †" if is_marked else ""

    def diverged(self, label: str, cell: Cell) -> int:
        """The runs that have diverged so far. The stored flag is about the uncut horizon."""
        data = at(self.methods[label], cell)
        return int((data.get("diverged", True) & np.isinf(final(data[self.measure]))).sum())

    def without(self, dims: Iterable[Hashable]) -> "Rows":
        """These rows, but with one row for all the values of `dims`."""
        fewer, dims = copy.copy(self), list(dims)
        fewer.shared = [dim for dim in self.shared if dim not in dims]
        return fewer

    def table(
        self, columns: list[str], fill: Callable[[str, Cell], list], caption: str, notes: list[str]
    ) -> Table:
        """A table whose `columns` are filled for each method's label and cell."""
        return self.long_table(columns, lambda label, cell: [fill(label, cell)], caption, notes)

    def long_table(
        self,
        columns: list[str],
        fill: Callable[[str, Cell], list[list]],
        caption: str,
        notes: list[str],
        constants_heading: str = "constants",
    ) -> Table:
        """As `table`, but `fill` returns several rows."""
        constants = {label: tuned_axes(x) + own_axes(x) for label, x in self.methods.items()}
        shown, rows, marked = any(constants.values()), [], False
        for setting in cells(self.first, self.shared):
            for label, data in self.methods.items():
                for own in cells(data, own_axes(data) + self.compared):
                    cell = setting | own
                    keys = [key(at(data[dim], cell)) for dim in [*self.shared, *self.compared]]
                    keys.insert(len(self.shared), label)
                    chosen = {name: at(data[name], cell) for name in constants[label]}
                    edge = self.edge(label, cell)
                    marked |= bool(edge)
                    if shown:
                        keys.append(constants_text(chosen, edge))
                    rows += [[*keys, *rest] for rest in fill(label, cell)]
        headings = [*map(str, self.shared), "method", *self.compared]
        if shown:
            headings.append(constants_heading)
        return Table(headings + columns, rows, caption, [EDGE_NOTE, *notes] if marked else notes)


def withheld_notes(found: Iterable[xr.Dataset]) -> list[str]:
    """The reasons behind the cells that read "n/a", once each."""
    reasons = [one.attrs["withheld"] for one in found if "withheld" in one.attrs]
    return [f"n/a: {reason.rstrip('.')}." for reason in dict.fromkeys(reasons)]


def cells(data: xr.Dataset, dims: Sequence[Hashable]) -> list[dict[Hashable, int]]:
    """Every combination of positions along `dims`."""
    ranges = (range(data.sizes[dim]) for dim in dims)
    return [dict(zip(dims, indices, strict=True)) for indices in itertools.product(*ranges)]


def at(data: Data, cell: Cell) -> Data:
    """`data` at those positions of `cell` that concern it."""
    return data.isel(cell, missing_dims="ignore")


def key(value: xr.DataArray) -> object:
    """One value of an axis, as a table's cell."""
    return Rounded(value.item(), value_text(value)) if value.dtype.kind == "f" else value.item()


def constants_text(chosen: Mapping[str, xr.DataArray], mark: str = "") -> str:
    """Values of several axes, as a table's cell. Several values of one axis show as their range."""
    if any(value.isnull().all() for value in chosen.values()):
        return "n/a"
    short, whole = [], []
    for name, value in chosen.items():
        distinct, joiner = np.unique(value.values[value.notnull().values]), " or "
        if value.dtype.kind in "iuf":
            distinct, joiner = np.unique(distinct[[0, -1]]), " to "
        picks = xr.DataArray(distinct, attrs=value.attrs)
        short.append(f"{name} = {joiner.join(map(value_text, picks))}")
        whole.append(f"{name} = {joiner.join(str(pick.item()) for pick in picks)}")
    return Shortened(", ".join(short) + mark, ", ".join(whole) + mark)
