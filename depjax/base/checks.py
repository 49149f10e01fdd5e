"""Validation for constructors. Each check covers every value of an axis and passes tracers."""

import difflib
import inspect
import math
import numbers
import sys
import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from depjax.base.axis import Horizon, cells, lift
from depjax.base.imports import deferred

if TYPE_CHECKING:
    import jax
    from pandas import DataFrame, Series
    from scipy.sparse import sparray
else:  # a report checks its arguments too, and starts sooner without JAX
    jax = deferred("jax")

Table = TypeVar("Table", np.ndarray, "jax.Array", "sparray")

MAX_DENSE_ENTRIES = 2**28
"""The most entries of a sparse table that is made dense: 2 GiB in float64."""


class DepjaxWarning(UserWarning):
    """A result is right but surprising, as when a run diverged."""


def warn(message: str) -> None:
    """Issue a `DepjaxWarning` at the nearest line outside this package."""
    frame, level = sys._getframe(1), 2
    package = str(Path(__file__).parents[1])
    while frame.f_back and (
        frame.f_code.co_filename.startswith(package) or "equinox" in frame.f_code.co_filename
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DepjaxWarning, stacklevel=level)


def suggest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of an error message: the nearest of `choices` to a mistyped name, or all of them."""
    by_lower = {str(choice).lower(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=cutoff)
    if nearest:
        return f"; did you mean {by_lower[nearest[0]]!r}?"
    return f"; expected one of {', '.join(by_lower.values())}" if 0 < len(by_lower) <= 20 else ""


def counted(number: int, noun: str) -> str:
    """A number with its noun, as "1 seed" or "1,000 seeds"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_keywords(function: Callable[..., object], keywords: Collection[str]) -> None:
    """Check that `function` can be called with exactly these keywords."""
    owner = getattr(function, "__name__", "this function")
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    for name in keywords:
        if name not in named and not takes_any:
            raise TypeError(f"{owner} has no argument {name!r}{suggest(name, named)}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in keywords:
            raise TypeError(f"{owner} needs the argument {name!r}")


def is_abstract(tree: object) -> bool:
    """Whether `tree` holds a value that is known only when a sweep runs."""
    if "jax" not in sys.modules:
        return isinstance(tree, Horizon)
    return any(isinstance(leaf, jax.core.Tracer | Horizon) for leaf in jax.tree.leaves(tree))


def is_scipy_sparse(value: object) -> bool:
    """Whether `value` is one of SciPy's sparse tables. Asking does not import SciPy."""
    sparse = sys.modules.get("scipy.sparse")  # or no such table was made
    return bool(sparse and sparse.issparse(value))


def as_array(name: str, value: Any) -> np.ndarray:
    """`value` as a plain array, with no copy of one. Masked entries and ragged rows are refused.

    A SciPy sparse table is made dense. A pandas table may mix numeric, boolean and nullable
    columns, and its missing entries become NaN.
    """
    pandas = sys.modules.get("pandas")  # or no such table was made
    if is_scipy_sparse(value):
        return _densified(name, value)
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        return _from_pandas(value)
    is_masked = _has_masked_part(value)
    if not is_masked:
        try:
            value = np.asanyarray(value)
        except ValueError:
            raise ValueError(f"{name} has rows of different lengths") from None
    if is_masked or np.ma.is_masked(value):
        raise ValueError(
            f"{name} has masked entries, whose hidden values would be used; drop them, or replace "
            "them with .filled(value)"
        )
    return _unboxed(np.asarray(value))


def _densified(name: str, table: "sparray") -> np.ndarray:
    if math.prod(table.shape) > MAX_DENSE_ENTRIES:
        shape = " × ".join(f"{size:,}" for size in table.shape)
        raise ValueError(
            f"{name} is a sparse table of {shape}, which is over 2 GiB when dense; keep fewer "
            "rows or columns"
        )
    return widened(table).toarray()  # widened first, since repeated entries are added up


def _from_pandas(table: "DataFrame | Series") -> np.ndarray:
    dtypes = list(table.dtypes) if table.ndim == 2 else [table.dtype]
    is_plain = len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype)
    if is_plain or not dtypes or any(dtype.kind not in "biuf" for dtype in dtypes):
        return _unboxed(np.asarray(table))
    is_whole = all(dtype.kind in "biu" for dtype in dtypes) and not table.isna().any(axis=None)
    return table.to_numpy(np.int64) if is_whole else table.to_numpy(np.float64, na_value=np.nan)


def _unboxed(array: np.ndarray) -> np.ndarray:
    """An array of Python numbers, which a mixed table's `to_numpy()` gives, as a numeric one."""
    if array.dtype != object or not array.size:
        return array
    kinds = set(map(type, array.flat))
    is_numeric = all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds)
    return np.array(array.tolist()) if is_numeric else array


def _has_masked_part(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_masked_part, value))
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def holds_numbers(array: "np.ndarray | jax.Array") -> bool:
    """Whether an array's dtype is boolean, integer or real, as bfloat16 is."""
    return array.dtype.kind in "biuf" or jax.dtypes.issubdtype(array.dtype, np.floating)


def widened(array: Table) -> Table:
    """Numbers of under 32 bits as int32 or float32, in which differences and squares are right."""
    if array.dtype.itemsize >= 4 or array.dtype.kind == "b":
        return array
    return array.astype(np.int32 if array.dtype.kind in "iu" else np.float32)


def real(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    infinite: bool = False,
    array: bool = False,
) -> Any:
    """Return `value` as a float, or with `array` as a float64 array, after checking its range."""

    def convert(one: object) -> object:
        if is_abstract(one):
            return one
        numeric = as_array(name, one)
        is_flag = numeric.dtype == bool and not numeric.ndim
        if not holds_numbers(numeric) or is_flag or (numeric.ndim and not array):
            expected = "numbers" if array else "a number"
            raise TypeError(f"{name} must be {expected}; got {one!r:.60}")
        numeric = numeric.astype(np.float64)
        for valid, expected in [
            (~np.isnan(numeric), "a number"),
            (infinite or np.isfinite(numeric), "finite"),
            (above is None or numeric > above, f"greater than {above}"),
            (at_least is None or numeric >= at_least, f"at least {at_least}"),
            (at_most is None or numeric <= at_most, f"at most {at_most}"),
        ]:
            if not np.all(valid):
                raise ValueError(f"{name} must be {expected}; got {numeric[~valid].flat[0]:g}")
        return numeric if numeric.ndim else float(numeric)

    return lift(convert, value)


def integer(name: str, value: object, *, at_least: int = 1, at_most: int | None = None) -> Any:
    """Return `value` as an int after checking its range. 1e6 counts as a whole number."""

    def convert(one: object) -> int:
        if (
            not isinstance(one, numbers.Number)
            and isinstance(one, np.ndarray | jax.Array)
            and one.ndim == 0
            and not is_abstract(one)
        ):
            one = as_array(name, one).item()
        if isinstance(one, bool) or not isinstance(one, numbers.Real):
            raise TypeError(f"{name} must be a whole number; got {one!r:.60}")
        if not isinstance(one, numbers.Integral) and not float(one).is_integer():
            raise ValueError(f"{name} must be a whole number; got {one!r}")
        whole = int(one)  # type: ignore[call-overload]
        if whole < at_least:
            raise ValueError(f"{name} must be at least {at_least}; got {whole}")
        if at_most is not None and whole > at_most:
            raise ValueError(f"{name} must be at most {at_most:,}; got {whole:,}")
        return whole

    return lift(convert, value)


def flag(name: str, value: object) -> Any:
    """Return `value` after checking that it is true or false: the string "no" would be true."""

    def convert(one: object) -> bool:
        if not isinstance(one, bool | np.bool_):
            raise TypeError(f"{name} must be true or false; got {one!r:.60}")
        return bool(one)

    return lift(convert, value)


def require(holds: Callable[..., Any], message: str, *values: object) -> None:
    """Check a condition that ties several values together; `message` is formatted with them."""
    for cell in cells(values):
        if not is_abstract(cell) and not np.all(holds(*cell)):
            raise ValueError(message.format(*cell))
