"""Percentiles over a family of problems, whose instances are the values of one axis."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from depjax.analysis.costs import BUDGET
from depjax.analysis.intervals import mean_or_divergence
from depjax.analysis.results import (
    COST,
    as_values,
    by_method,
    cost_names,
    floor,
    measure_names,
    tuned_axes,
    with_methods,
)
from depjax.analysis.withholding import NEAR, floor_reason, missing_reason, near_floor, withhold
from depjax.base.checks import real, suggest

USUAL_PERCENTS = (10, 50, 90)
# An attribute of the measures that `folded` returns. It says what their seeds stand for.
SEEDS_ARE = "seeds are"


def percentiles(
    values: xr.DataArray, family: str, percents: Sequence[float] = USUAL_PERCENTS
) -> xr.Dataset:
    """Percentiles over a family of problems, of each instance's mean over its seeds.

    The percentiles are those of `numpy.percentile`, which interpolates between the two nearest
    instances. No instance is dropped:

    - An instance with a diverged run has an infinite mean, so it is the worst of the family. A
      percentile that reaches such an instance is infinite.
    - The mean of an instance is unknown if one of its readings is missing, or if the mean lies near
      the measure's floor. A percentile that depends on an unknown mean is withheld, and `low` and
      `high` then say how small and how large that percentile can be.

    Args:
        values: A measure. It may also be a number for each instance without the dimension `seed`,
            such as the `estimate` of `fit_rate`.
        family: The axis whose values are the instances.
        percents: The percentiles to compute, each from 0 to 100.

    Returns:
        `estimate`, `low` and `high` along the dimension `percentile`. The three are equal unless
        the estimate is withheld, so they are no confidence interval. `diverged` and `unknown` count
        instances.

    Examples:
        >>> import numpy as np, xarray as xr
        >>> values = xr.DataArray([[1.0, 2.0, 3.0, 4.0, np.inf]], dims=["seed", "instance"])
        >>> percentiles(values, "instance", [25, 50, 90]).estimate.values.tolist()
        [2.0, 3.0, inf]
    """
    values = as_values(values)
    if family not in (axes := [str(dim) for dim in values.dims if dim != "seed"]):
        raise ValueError(f"values has no axis {family!r}{suggest(str(family), axes)}")
    runs = values if "seed" in values.dims else values.expand_dims("seed")
    means = mean_or_divergence(runs).reset_coords(drop=True)
    least, most = means.fillna(-np.inf), means.fillna(np.inf)
    reasons = [missing_reason(values)] if means.isnull().any() else []
    error = floor(values, values.name)
    if error is not None and (is_near := near_floor(means, values)).any():
        least, most = least.where(~is_near, -np.inf), most.where(~is_near, NEAR * error)
        reasons.append(floor_reason(values, "the mean of an instance"))
    found = between(least, most, family, percents)
    for reason in reasons:
        found = withhold(found, found["estimate"].isnull(), reason, ["estimate"])
    return found


def between(
    least: xr.DataArray, most: xr.DataArray, family: str, percents: Sequence[float]
) -> xr.Dataset:
    """The percentiles of numbers that are only known to lie from `least` to `most`."""
    wanted = np.atleast_1d(real("percentiles", percents, at_least=0, at_most=100, array=True))
    if wanted.ndim > 1 or not wanted.size:
        raise ValueError(f"percentiles must be a list of numbers; got {percents!r:.60}")
    wanted = np.unique(wanted)

    def of(ends: xr.DataArray, if_undefined: float) -> xr.DataArray:
        ends = ends.reset_coords(drop=True).transpose(family, ...)
        ranked = np.sort(ends.values, axis=0)
        rest = ends.isel({family: 0}, drop=True)
        parts = [rest.copy(data=percentile_of(ranked, percent)) for percent in wanted]
        # Only a percentile between −inf and +inf is NaN.
        found = xr.concat(parts, xr.DataArray(wanted, dims="percentile")).fillna(if_undefined)
        return found.drop_attrs(deep=False)

    low, high = of(least, -np.inf), of(most, np.inf)
    counts = {"diverged": (least == most) & np.isinf(least), "unknown": least != most}
    return xr.Dataset(
        {"estimate": low.where(low == high), "low": low, "high": high}
        | {name: x.reset_coords(drop=True).sum(family) for name, x in counts.items()},
        attrs={"instances": least.sizes[family]},
    )


def percentile_of(ranked: np.ndarray, percent: float) -> np.ndarray:
    """NumPy's default percentile along a sorted first axis. NumPy gives NaN beside an infinity."""
    place, weight = divmod(round((len(ranked) - 1) * percent / 100, 9), 1)
    below = ranked[int(place)]
    with np.errstate(invalid="ignore"):
        return (1 - weight) * below + weight * ranked[int(place) + 1] if weight else below


def as_one_problem(scores: xr.DataArray, family: str) -> xr.DataArray:
    """The runs of all instances along `seed`, for the choice of one constant for the whole family.

    Every finite run is replaced by the median over the instances of their means. Diverged runs and
    missing readings stay, so that tuning still counts them.
    """
    runs = scores.reset_coords(drop=True).drop_vars("seed", errors="ignore")
    with np.errstate(invalid="ignore"):
        median = mean_or_divergence(runs).reduce(np.median, family)
    largest = np.finfo(float).max / 2
    runs = runs.where(~np.isfinite(runs), median.clip(-largest, largest))
    instances = [runs.isel({family: i}, drop=True) for i in range(runs.sizes[family])]
    pooled = xr.concat(instances, "seed").rename(scores.name).assign_attrs(scores.attrs)
    if (error := floor(scores, scores.name)) is not None:
        typical = error.median(family) if family in error.dims else error
        pooled.coords[f"{scores.name}_floor"] = typical.variable
    return pooled


def tuned_for(methods: Mapping[str, xr.Dataset], family: str) -> str:
    """Whether constants are tuned for "each instance" or for "all instances"; or nothing."""
    chosen = [data[name] for data in methods.values() for name in tuned_axes(data)]
    if not chosen:
        return ""
    return "each instance" if any(family in x.dims for x in chosen) else "all instances"


def folded(result: xr.DataTree, family: str) -> xr.DataTree:
    """`result` with each instance's mean in the place of a seed's run, so that plots can draw it.

    The floor is the highest of any instance, and a cost is the mean over the instances.
    """
    methods = by_method(result)
    for label, data in methods.items():
        means = {
            name: mean_or_divergence(as_values(data[name]))
            .assign_attrs(data[name].attrs | {SEEDS_ARE: "instance"})
            .reset_coords(drop=True)
            for name in [*measure_names(data), *cost_names(data)]
        }
        coords: dict[Hashable, xr.Variable] = {}
        for key, x in data.coords.items():
            if key in (COST, BUDGET) and family in x.dims:
                coords[key] = x.variable.mean(family, keep_attrs=True)
            elif str(key).endswith(("_floor", "_samples")) and family in x.dims:
                coords[key] = x.variable.max(family)
            elif key not in ("seed", family):
                coords[key] = x.variable
        whole = xr.Dataset(means).drop_vars(family, errors="ignore").assign_coords(coords)
        methods[label] = whole.rename({family: "seed"}).transpose("seed", ...)
        methods[label].attrs = data.attrs
    return with_methods(result, methods)
