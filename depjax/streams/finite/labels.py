"""Putting the rows of a pandas or xarray object in the order of another's labels."""

import sys
from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np

from depjax.base.checks import as_array

Labels = tuple[Hashable, ...] | np.ndarray | None
Value = TypeVar("Value")


def labels_of(value: Any, axis: int = 0) -> tuple[Hashable, ...] | None:
    """The labels along one axis, or None for a plain array."""
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")  # else none was made
    if pandas and isinstance(value, pandas.Series | pandas.DataFrame) and axis < value.ndim:
        return tuple(value.axes[axis].tolist())
    if xarray and isinstance(value, xarray.DataArray) and axis < value.ndim:
        return tuple(value.get_index(value.dims[axis]).tolist())
    return None


def in_order(name: str, value: Value, labels: Labels, axis: int = 0) -> Value | np.ndarray:
    """`value` with its rows, or the entries of another `axis`, in the order of `labels`.

    The number 1 matches the "1" of a file's header. Where the two sets of labels differ, position
    decides if one only counts 0, 1, 2, ... or if they have none in common; else it is an error.
    So is a default index that would have to move, since it may stand for mere positions.
    """
    order = _order(name, value, labels, axis)
    if order is None:
        return value
    if is_count(labels_of(value, axis) or ()):
        raise ValueError(
            f"{name} has the default labels 0, 1, 2, ..., and what it belongs to has the same "
            "labels in another order. To pair them by label, put it in that order with .loc; to "
            "pair them by position, pass .to_numpy()"
        )
    return np.take(as_array(name, value), order, axis)


def _order(name: str, value: object, labels: Labels, axis: int) -> list[int] | None:
    """Where each of `labels` stands in `value`; None if nothing has to move."""
    own = labels_of(value, axis)
    if own is None or labels is None or len(own) != len(labels):
        return None
    wanted = tuple(labels.tolist()) if isinstance(labels, np.ndarray) else labels
    given_as_counts = is_count(own) or is_count(wanted)
    if set(own) != set(wanted):
        own, wanted = tuple(map(str, own)), tuple(map(str, wanted))
    if own == wanted:
        return None
    places = {label: place for place, label in enumerate(own)}
    if len(places) == len(own) and places.keys() == set(wanted):
        return [places[label] for label in wanted]
    if given_as_counts or places.keys().isdisjoint(wanted):
        return None
    missing = [label for label in wanted if label not in places]
    fault = f"lack {missing[0]!r}" if missing else "repeat"
    raise ValueError(
        f"the {'columns' if axis else 'rows'} of {name} cannot be matched by label, since they "
        f"{fault}; mend the labels, or pass .to_numpy() to match them by position"
    )


def beside(name: str, value: Value, other: object) -> Value | np.ndarray:
    """`value` in the order of the rows of `other`, another column of the same samples.

    A default index beside a shuffled one is refused. It holds labels if the other table was sorted
    alone, and mere positions if this one was rebuilt from an array, and the two look alike.
    """
    own, wanted = labels_of(value), labels_of(other)
    if own and wanted and is_count(own) != is_count(wanted) and set(own) == set(wanted):
        raise ValueError(
            f"the index of {name} is in another order than that of the data beside it, and one of "
            "them is the default 0, 1, 2, ..., which may be labels or positions. To pair the rows "
            f"by label, pass {name}.loc[data.index]; to pair them by position, {name}.to_numpy()"
        )
    return in_order(name, value, wanted)


def is_count(labels: tuple[Hashable, ...]) -> bool:
    """Whether the labels are 0, 1, 2, ..., as they are when nobody gave any."""
    return labels == tuple(range(len(labels)))


def state_labels(matrix: object) -> tuple[Hashable, ...] | None:
    """The labels of a square table's rows; those of its columns if only they have names."""
    rows, columns = labels_of(matrix), labels_of(matrix, 1)
    if rows and columns and is_count(rows) and set(map(str, rows)) != set(map(str, columns)):
        return columns
    return rows


def as_square(name: str, matrix: Value, labels: Labels = None) -> Value | np.ndarray:
    """A square table with its rows and columns in the order of `labels`, by default its rows'."""
    labels = labels_of(matrix) if labels is None else labels
    orders = [_order(name, matrix, labels, axis) for axis in (0, 1)]
    arranged: Value | np.ndarray = matrix
    for axis, order in enumerate(orders):
        if order is not None:
            arranged = np.take(as_array(name, arranged), order, axis)
    return arranged
