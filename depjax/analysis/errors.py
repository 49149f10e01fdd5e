"""Runs against a known solution: bias and variance, and how often an interval holds it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy.special
import xarray as xr

from depjax.analysis.intervals import over_cells, student
from depjax.analysis.results import as_values
from depjax.analysis.withholding import missing_reason, withhold
from depjax.base.checks import flag, real
from depjax.base.imports import deferred

if TYPE_CHECKING:
    from jax import tree
    from jaxtyping import PyTree

    from depjax.measures import confidence
else:  # a report needs neither, and starts sooner without JAX
    tree, confidence = deferred("jax.tree"), deferred("depjax.measures.confidence")

_PARTS = ["squared_bias", "variance", "mean_squared_error"]


def bias_variance(values: xr.DataArray, solution: PyTree, level: float = 0.95) -> xr.Dataset:
    """Split the mean squared error over seeds into the squared bias and the variance.

        E‖θ − θ*‖² = ‖Eθ − θ*‖² + E‖θ − Eθ‖².

    All three estimates are unbiased. The squared distance from the mean of n seeds to θ* contains
    1/n of the variance, so that share is subtracted. A squared bias that is too small for the seeds
    to resolve may therefore come out negative. The intervals come from the jackknife.

    One diverged seed makes all three parts +inf. Otherwise, one missing reading makes them NaN.

    Args:
        values: The measure `Parameters`, over at least three seeds.
        solution: θ*, shaped like the parameters or flattened. Where it varies along an axis, give
            a DataArray with the dimensions of `values` that it needs.
        level: The confidence level.

    Returns:
        `estimate`, `low` and `high` along `part`, which is "squared_bias", "variance" or
        "mean_squared_error"; and `bias`, the mean error of each entry.

    Examples:
        >>> import xarray as xr
        >>> values = xr.DataArray([2.0, 3.0, 4.0], dims="seed")
        >>> bias_variance(values, 1.0).estimate.round(2).values.tolist()
        [3.67, 1.0, 4.67]
    """
    values = as_values(values, "seed")
    if (n := values.sizes["seed"]) < 3:
        raise ValueError(f"bias and variance need at least 3 seeds; got {n}")
    entries = _entries(values)
    errors = _errors(values, solution, entries)
    with np.errstate(all="ignore"):
        bias = errors.mean("seed", skipna=False)
        total, spread = ((x**2).sum(entries, skipna=False) for x in (errors, errors - bias))
        # Each seed's pseudo-value: n times the estimate, less n − 1 times that without the seed.
        variance = (n * spread - spread.sum("seed", skipna=False) / (n - 1)) / (n - 2)
        parts = xr.concat([total - variance, variance, total], xr.DataArray(_PARTS, dims="part"))

    def summarise(runs: np.ndarray) -> Sequence[np.ndarray]:
        return [np.where(np.isfinite(runs).all(-1), end, np.inf) for end in student(runs, level)]

    found = over_cells(summarise, [parts], [["seed"]], level).assign(bias=bias)
    each = ["seed", *entries]
    is_missing = values.isnull().any(each) & ~(abs(values) == np.inf).any(each)
    return withhold(found, is_missing, missing_reason(values))


def coverage(
    values: xr.DataArray, solution: PyTree, level: float = 0.95, *, pooled: bool = False
) -> xr.Dataset:
    """The share of seeds whose interval holds the solution, for each entry and checkpoint.

    A run that has diverged counts as a miss. The share is withheld where no run has an interval
    yet, and where a reading is missing. It is then NaN, and the attribute `withheld` says why.

    Args:
        values: The measure `BatchMeans` or `RandomScaling`.
        solution: θ*, as for `bias_variance`.
        level: The confidence level of the Clopper–Pearson interval around the share.
        pooled: Give the mean share of all entries. The entries of one run may hit or miss together,
            so the interval still counts each seed as one trial.

    Returns:
        `estimate`, `low` and `high` of the share, and the intervals' median `half_width`.

    Examples:
        >>> import xarray as xr
        >>> runs = [[[0.5], [1.0]], [[2.0], [1.0]]]  # 0.5 ± 1 and 2 ± 1
        >>> values = xr.DataArray(runs, dims=["seed", "ci_0", "ci_1"], name="ci")
        >>> coverage(values, 0.0).estimate.values.tolist()
        [0.5]
    """
    errors, widths = errors_and_widths(values, solution)
    each = ["seed", f"{values.name}_1"] if flag("pooled", pooled) else ["seed"]
    n = values.sizes["seed"]

    def summarise(is_hit: np.ndarray, widths: np.ndarray) -> Sequence[np.ndarray]:
        runs = tuple(range(-len(each), 0))
        hits = is_hit.sum(runs) / (is_hit.shape[-1] if pooled else 1)
        low = scipy.special.betaincinv(hits, n - hits + 1, (1 - level) / 2)
        high = scipy.special.betaincinv(hits + 1, n - hits, (1 + level) / 2)
        ends = np.where(hits > 0, low, 0), np.where(hits < n, high, 1)
        return hits / n, *ends, np.median(widths, runs)

    is_hit = (abs(errors) <= widths) & (widths < np.inf)
    found = over_cells(summarise, [is_hit, widths], [each, each], level, ["half_width"])
    is_early = (widths == np.inf).all(each) & (abs(errors) < np.inf).any(each)
    found = withhold(found, is_early, "the runs have averaged too few iterates for an interval")
    is_missing = (errors.isnull() | widths.isnull()).any(each)
    return withhold(found, is_missing, missing_reason(values))


def is_interval(values: xr.DataArray) -> bool:
    """Whether a measure has the two rows of an interval: the estimate and the half-width."""
    rows = f"{values.name}_0"
    has_shape = values.sizes.get(rows) == 2 and _entries(values) == [rows, f"{values.name}_1"]
    return has_shape and not np.any(values.isel({rows: 1}) < 0)


def errors_and_widths(values: xr.DataArray, solution: PyTree) -> Sequence[xr.DataArray]:
    """θ̄ − θ* and the half-width, which is +inf where a run has no interval."""
    values = as_values(values, "seed")
    if not is_interval(values):
        raise ValueError(
            "values must be the measure BatchMeans or RandomScaling, with its two rows, the "
            f"estimate and the half-width, and its dimension of entries; got {dict(values.sizes)}"
        )
    estimates, widths = (values.isel({f"{values.name}_0": row}, drop=True) for row in (0, 1))
    widths = widths.where(~(widths >= confidence.UNBOUNDED), np.inf)
    return _errors(estimates, solution, [f"{values.name}_1"]), widths


def _entries(values: xr.DataArray) -> list[Hashable]:
    """The dimensions of the parameters, which keep their names when a checkpoint is selected."""
    return [dim for i in range(values.ndim) if (dim := f"{values.name}_{i}") in values.dims]


def _errors(values: xr.DataArray, solution: PyTree, entries: list[Hashable]) -> xr.DataArray:
    values, point = xr.align(values, as_point(solution, values, entries), join="exact")
    return values - point


def as_point(solution: PyTree, values: xr.DataArray, entries: list[Hashable]) -> xr.DataArray:
    """θ* along the dimensions `entries` of a measure, after checking its shape."""
    if isinstance(solution, xr.DataArray):
        if unknown := set(solution.dims) - set(values.dims):
            raise ValueError(
                f"the solution has the dimension {unknown.pop()!r}, and values has not"
            )
        return solution
    if solution is None:
        raise ValueError("the solution is None; theory.predict(problem, stream) finds one")
    leaves = [real("solution", x, array=True) for x in tree.leaves(solution) if not callable(x)]
    flat, shape = np.concatenate(list(map(np.ravel, leaves))), [values.sizes[x] for x in entries]
    is_transposed = len(shape) > 1 and np.shape(leaves[0]) not in (tuple(shape), flat.shape, ())
    if flat.size != np.prod(shape) or is_transposed:
        raise ValueError(
            f"the solution must have the shape of the measure's entries, {tuple(shape)}; got "
            f"{np.shape(leaves[0]) if len(leaves) == 1 else flat.shape}"
        )
    return xr.DataArray(flat.reshape(shape), dims=entries)
