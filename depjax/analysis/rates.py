"""Power-law fits, and the number of samples that a tolerance takes."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from depjax.analysis.directions import trend, undeclared, with_direction
from depjax.analysis.intervals import (
    average,
    mean_interval,
    mean_or_divergence,
    over_cells,
    student,
)
from depjax.analysis.results import as_values, is_maximized, positions
from depjax.analysis.withholding import (
    NEAR_FOR_SLOPES,
    floor_reason,
    missing_reason,
    near_floor,
    withhold,
)
from depjax.base.checks import real


def fit_rate(
    values: xr.DataArray,
    window: Sequence[float] | None = None,
    dim: str = "samples",
    level: float = 0.95,
) -> xr.Dataset:
    """The exponent p of a power law through the seed mean, with its confidence interval.

        log mean(values) ≈ log a + p·log x,   for x in the window,

    by least squares. The seeds are averaged before the logarithm is taken. The interval comes from
    leaving out one whole seed at a time, so it allows for the correlation along a run.

    If a run diverges in the window, p is +inf. If the mean is not positive, there is no power law,
    and p is NaN. If the mean is positive only thanks to one seed, the interval is the whole line.

    The fit is withheld if a reading in the window is missing, or if the mean comes within a factor
    of ten of the measure's floor there. The numbers are then NaN, and the attribute `withheld`
    gives the reason.

    Args:
        values: A measure. If it has no dimension `seed`, the ends of the interval are NaN.
        window: The first and the last x, inclusive. Choose them before you look at the curve. The
            default is the last two decades of `samples`, or the whole of any other dimension.
        dim: The name of x: a dimension, or a coordinate along one. A post-processed measure is
            fitted against all the samples that it used.
        level: The confidence level.

    Returns:
        `estimate` (p), `low`, `high`, `prefactor` (a) and the number of `diverged` seeds, over
        the other dimensions. The attributes `window` and `seeds` say what was fitted.

    Examples:
        >>> import numpy as np, xarray as xr
        >>> t = np.array([10, 100, 1000])
        >>> values = xr.DataArray([t**-0.5, 2 * t**-0.5], {"seed": [0, 1], "samples": t})
        >>> print(f"{fit_rate(values, window=(10, 1000)).estimate:.2f}")
        -0.50
    """
    values = as_values(values)
    if dim not in values.coords or values[dim].ndim != 1 or values[dim].dtype.kind not in "iuf":
        raise ValueError(f"dim must name a numeric coordinate along one dimension; got {dim!r}")
    # The window selects checkpoints, so that every measure is fitted on the same iterates.
    inside = in_window(values[dim], window)
    kept = {inside.dims[0]: inside.values}
    grid, x = values[dim].values[inside.values], positions(values, dim).isel(kept)
    values = values if "seed" in values.dims else values.expand_dims("seed")
    fit = power_law(values.isel(kept), x, inside.isel(kept), level, inside.dims[0])
    return fit.assign_attrs(window=(float(grid.min()), float(grid.max())))


def in_window(grid: xr.DataArray, window: Sequence[float] | None) -> xr.DataArray:
    """Which values of a coordinate lie in the window of a fit, after checking that two do."""
    x = grid.values
    if window is None:
        window = (x.max() / 100 if grid.name == "samples" else x.min(), x.max())
    ends = real("window", window, array=True, infinite=True)
    if np.shape(ends) != (2,):
        raise ValueError(f"window must be a first and a last value; got {window!r}")
    inside = (x >= ends[0]) & (x <= ends[1]) & (x > 0) & np.isfinite(x)
    if len(set(x[inside])) < 2:
        raise ValueError(
            f"a rate needs two positive values of {grid.name!r} in the window {ends[0]:g} to "
            f"{ends[1]:g}; they run from {x.min():g} to {x.max():g}"
        )
    return xr.DataArray(inside, dims=grid.dims)


def power_law(
    values: xr.DataArray,
    x: xr.DataArray,
    inside: xr.DataArray,
    level: float,
    along: Hashable = "samples",
) -> xr.Dataset:
    """The fit of `fit_rate` over the points `inside`, which may differ from cell to cell."""

    def summarise(runs: np.ndarray, x: np.ndarray, inside: np.ndarray) -> list[np.ndarray]:
        shares, logs = inside / inside.sum(-1, keepdims=True), np.log(np.where(inside, x, 1))
        centre = np.sum(shares * logs, -1)
        centred = inside * (logs - centre[..., None])
        weights = centred / np.sum(centred**2, -1, keepdims=True)
        runs = np.where(inside[..., None], runs, 1)
        mean = average(runs)
        slope = np.sum(weights * np.log(mean), -1)
        prefactor = np.exp(np.sum(shares * np.log(mean), -1) - slope * centre)
        below, above = _jackknife(runs / mean[..., None], weights, level)
        cases = [np.isinf(runs).any((-2, -1)), mean.min(-1) > 0]
        found = slope, slope - below, slope + above, prefactor
        return [np.select(cases, [np.inf, number], np.nan) for number in found]

    dims = [[along, "seed"], [along], [along]]
    fit = over_cells(summarise, [values, x, inside], dims, level, ["prefactor"])
    fit["diverged"] = ((abs(values) == np.inf) & inside).any([along]).sum("seed", keep_attrs=False)
    numbers, is_sound = ["estimate", "low", "high", "prefactor"], fit["diverged"] == 0
    is_missing = (values.isnull() & inside).any([along, "seed"])
    fit = withhold(fit, is_sound & is_missing, missing_reason(values), numbers)
    is_near = near_floor(mean_or_divergence(values), values, NEAR_FOR_SLOPES) & inside
    reason = floor_reason(values, "the mean in part of the window", NEAR_FOR_SLOPES)
    return withhold(fit, is_sound & is_near.any([along]), reason, numbers)


def _jackknife(runs: np.ndarray, weights: np.ndarray, level: float) -> list[np.ndarray]:
    """How far the interval of Σⱼ wⱼ·log x̄ⱼ reaches down and up. The last axis holds the seeds."""
    # Subtracting a seed from the total would leave only rounding where that seed dominates.
    others = np.zeros_like(runs)
    others[..., 1:] += np.cumsum(runs[..., :-1], -1)
    others[..., :-1] += np.cumsum(runs[..., :0:-1], -1)[..., ::-1]
    n = runs.shape[-1]
    without = np.sum(weights[..., None] * np.log(others / (n - 1)), -2)
    centre, low, high = student(-(n - 1) * without, level)
    bounded = np.isfinite(without).all(-1) | (n == 1)
    reaches = centre - low, high - centre
    return [np.where(bounded, np.where(reach < 1e-12, 0, reach), np.inf) for reach in reaches]


def samples_to_reach(
    values: xr.DataArray,
    eps: ArrayLike,
    stay: bool = True,
    level: float = 0.95,
    *,
    maximize: bool | None = None,
) -> xr.Dataset:
    """N(ε), the number of samples that a measure needs to reach ε and stay there.

        N(ε) = min { n : value at n′ ≤ ε for every checkpoint n′ ≥ n }.

    For a measure that is maximized, read ≥ for ≤. N is interpolated on logarithmic axes between the
    two checkpoints around the crossing. A post-processed measure counts all the samples it used.

    A curve that never reaches ε is called censored. Its N is +inf, which means "more than the
    budget". A curve that has reached ε by the first checkpoint gets that checkpoint as its N.

    N is withheld if it depends on a missing reading, or if ε lies near the measure's floor. It is
    then NaN, and the attribute `withheld` gives the reason.

    Args:
        values: A measure with the dimensions `seed` and `samples`.
        eps: One tolerance, or several, which become the dimension `tolerance`.
        stay: If false, the first crossing counts, even if it is only a lucky dip.
        level: The confidence level.
        maximize: Whether more is better, for a measure that declares no direction. Such a measure
            is refused if the runs drive it upwards and this argument is not given.

    Returns:
        `estimate` is the N of the mean curve, and `low` and `high` come from the two ends of its
        confidence band. `runs` holds each seed's own N, and `censored` counts the infinite ones.

    Examples:
        >>> import xarray as xr
        >>> values = xr.DataArray([[1.0, 0.01], [1.0, 0.5]], {"seed": [0, 1], "samples": [1, 100]})
        >>> samples_to_reach(values, 0.1).runs.values.round()
        array([10., inf])
    """
    values = as_values(values, "seed", "samples").sortby("samples")
    values = with_direction(values, maximize)
    if trend([(values, [dim for dim in values.dims if dim not in ("seed", "samples")])]) > 0:
        raise undeclared(values.name or "the measure")
    rises = is_maximized(values)
    levels = real("eps", eps, array=True)
    if np.ndim(levels) > 1 or not np.size(levels):
        raise ValueError(f"eps must be a number or a list of numbers; got {eps!r:.60}")
    if np.ndim(levels) and "tolerance" in values.coords:
        raise ValueError("values has an axis named 'tolerance' already; give one eps at a time")
    tolerance = xr.DataArray(levels, {"tolerance": levels}) if np.ndim(levels) else levels

    def invert(curves: xr.DataArray) -> xr.DataArray:
        return xr.apply_ufunc(
            _crossing,
            curves,
            positions(values, "samples"),
            tolerance,
            input_core_dims=[["samples"], ["samples"], []],
            kwargs={"stay": stay, "rises": rises},
            keep_attrs=False,
        )

    band, runs = mean_interval(values, level), invert(values)
    early, late = ("high", "low") if rises else ("low", "high")
    ends = {"estimate": band["estimate"], "low": band[early], "high": band[late]}
    reached = {name: invert(curves) for name, curves in ends.items()}
    found = xr.Dataset(reached | {"runs": runs}, attrs={"seeds": band.seeds, "level": level})
    found = withhold(found, found["estimate"].isnull(), missing_reason(values))
    is_near = near_floor(tolerance, values)
    found = withhold(found, is_near, floor_reason(values, "ε"), [*ends, "runs"])
    return found.assign(censored=(found["runs"] == np.inf).sum("seed", keep_attrs=False))


def _crossing(
    curves: np.ndarray, x: np.ndarray, eps: np.ndarray, stay: bool, rises: bool
) -> np.ndarray:
    """The x at which each curve reaches `eps`. The last axis holds the checkpoints."""
    target = np.expand_dims(eps, -1)
    there = curves >= target if rises else curves <= target
    # If the missing readings could change where a curve arrives, that place is not known.
    after, at_best = (arrival(one, stay) for one in (there, there | np.isnan(curves)))
    count = there.shape[-1]
    y0, y1, x0, x1 = (
        np.take_along_axis(np.broadcast_to(table, there.shape), index[..., None], -1)[..., 0]
        for table in (curves, x)
        for index in (np.maximum(after - 1, 0), np.minimum(after, count - 1))
    )
    with np.errstate(all="ignore"):
        between = x0 * (x1 / x0) ** (np.log(y0 / eps) / np.log(y0 / y1))
    is_smooth = (after > 0) & (x0 > 0) & (y0 > 0) & (y1 > 0) & np.isfinite(y0)
    return np.select([after != at_best, after == count, is_smooth], [np.nan, np.inf, between], x1)


def arrival(there: np.ndarray, stay: bool) -> np.ndarray:
    """The index of the checkpoint that counts, or the number of checkpoints if none does."""
    if stay:
        there = np.logical_and.accumulate(there[..., ::-1], -1)[..., ::-1]
    return np.where(there.any(-1), there.argmax(-1), there.shape[-1])
