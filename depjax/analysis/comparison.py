"""Paired comparisons of two methods, and whether a budget is long enough to compare them."""

import numpy as np
import xarray as xr

from depjax.analysis.costs import samples_afforded
from depjax.analysis.directions import with_direction
from depjax.analysis.intervals import (
    divergence,
    mean_or_divergence,
    over_cells,
    ratio_of_means,
    student,
)
from depjax.analysis.results import as_values, by_method, is_maximized
from depjax.analysis.withholding import floor_reason, missing_reason, near_floor, withhold
from depjax.base.checks import counted, flag, real, warn


def compare(
    values: xr.DataArray, baseline: xr.DataArray, ratio: bool = False, level: float = 0.95
) -> xr.Dataset:
    """The paired difference between two methods' means, with its confidence interval.

        d = mean over seeds of (values − baseline),   or   r = mean(values) / mean(baseline).

    A seed gives both methods the same start and the same data. The interval of d is therefore
    Student's interval on the seeds' differences, as in `mean_interval`. The interval of r is
    Fieller's. It excludes 1 exactly when the interval of d excludes 0, and it reaches 0 or +inf if
    one of the two means cannot be told from 0.

    A method with a diverged run is infinitely worse than one without. If both methods have a
    diverged run, the interval is the whole line.

    The comparison is withheld where a reading is missing, and where both means lie near the
    measure's floor. A ratio is withheld as soon as one of them does. The numbers are then NaN, and
    the attribute `withheld` gives the reason.

    Args:
        values: One method's measure.
        baseline: The other method's measure, on the same seeds and in the same settings.
        ratio: Give r instead of d. It is NaN where a value is negative or a mean is zero.
        level: The confidence level.

    Returns:
        `estimate`, `low` and `high`. Also `wins`, the number of seeds on which `values` is better
        (lower, or higher for a measure that is maximized), and the numbers of diverged runs,
        `diverged` and `baseline_diverged`.

    Examples:
        >>> import xarray as xr
        >>> baseline = xr.DataArray([10.0, 20.0, 30.0], dims="seed")
        >>> difference = compare(baseline - [1.0, 1.1, 0.9], baseline)
        >>> print(f"{difference.low:.2f} to {difference.high:.2f}")
        -1.25 to -0.75
    """
    values, baseline = as_values(values, "seed"), as_values(baseline, "seed")
    for dim in values.dims:
        if dim in baseline.dims and values[dim].values.tolist() != baseline[dim].values.tolist():
            fix = "tune both in one call" if dim == "seed" else "tune it, or select one value"
            raise ValueError(
                f"values and baseline differ along {dim!r}, so runs do not pair; {fix}"
            )
    maximize = is_maximized(values) or is_maximized(baseline)
    if maximize:
        values, baseline = with_direction(values, True), with_direction(baseline, True)
    mine, theirs = values.reset_coords(drop=True), baseline.reset_coords(drop=True)
    lowest = 0.0 if ratio else -np.inf

    def summarise(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
        a, b = np.broadcast_arrays(a, b)
        ends = ratio_of_means(a, b, level) if ratio else student(a - b, level)
        defined: np.ndarray | np.bool_ = np.True_
        if ratio:
            defined = (np.minimum(a, b).min(-1) >= 0) & a.any(-1) & b.any(-1)
        first, second = divergence(a), divergence(b)
        is_higher = np.where(first != 0, first, -second) > 0
        infinite = np.where(is_higher, np.inf, lowest)
        both, either = (first != 0) & (second != 0), (first != 0) | (second != 0)
        cases = [both, either, np.asarray(defined)]
        return [
            np.select(cases, [np.asarray(if_both), infinite, end], np.nan)
            for end, if_both in zip(ends, (infinite, lowest, np.inf), strict=True)
        ]

    found = over_cells(summarise, [mine, theirs], [["seed"], ["seed"]], level).assign(
        wins=(mine > theirs if maximize else mine < theirs).sum("seed", keep_attrs=False),
        diverged=(abs(mine) == np.inf).sum("seed", keep_attrs=False),
        baseline_diverged=(abs(theirs) == np.inf).sum("seed", keep_attrs=False),
    )
    # A side that lacks a reading may yet diverge, unless it has done so already.
    means = [mean_or_divergence(x) for x in (mine, theirs)]
    is_missing = means[0].isnull() | means[1].isnull()
    found = withhold(found, is_missing, missing_reason(values, baseline))
    near = near_floor(means[0], values), near_floor(means[1], baseline)
    is_blurred = near[0] | near[1] if ratio else near[0] & near[1]
    is_blurred = is_blurred & np.isfinite(means[0]) & np.isfinite(means[1])
    return withhold(found, is_blurred, floor_reason(values, "the mean"))


def check_budget(result: xr.DataTree, at_least: float = 100, strict: bool = False) -> str | None:
    """Warn if the runs span too few relaxation times of the slowest stream.

    At the relaxation time m, a run of n samples is worth about n/(2m − 1) independent ones. If that
    is only a few, the curves have not begun to fall, and a ranking of methods says little.

    Args:
        result: A sweep's result.
        at_least: The number of relaxation times that is enough.
        strict: Also warn if a stream states no relaxation time, so that the budget cannot be
            checked.

    Returns:
        The text of the warning, or None if there was no warning.

    Examples:
        >>> import xarray as xr
        >>> data = xr.Dataset({"gap": (("seed", "samples"), [[1.0]])}, {"samples": [1000]})
        >>> check_budget(xr.DataTree(data.assign_attrs(relaxation_time=4.0))) is None
        True
    """
    at_least, strict = real("at_least", at_least, above=0), flag("strict", strict)
    enough, message = judge_budget(result, at_least)
    if enough or (enough is None and not strict):
        return None
    warn(message)
    return message


def judge_budget(result: xr.DataTree, at_least: float = 100) -> tuple[bool | None, str]:
    """Whether the runs are long enough, or None if that could not be checked, and why not."""
    methods = by_method(result).values()
    times = np.array([data.attrs.get("relaxation_time", np.nan) for data in methods], float)
    time, samples = np.fmax.reduce(times), min(map(samples_afforded, methods))
    if time == np.inf:
        return (
            False,
            "a stream never mixes (its relaxation time is infinite), so no rate is promised",
        )
    if samples < at_least * time:
        spanned = f"{samples / time:.3g}"
        verb = "spans" if samples == 1 else "span"
        unit = "relaxation time" if spanned == "1" else "relaxation times"
        each = "1 sample" if time == 1 else f"{time:,.6g} samples"
        return False, (
            f"{counted(samples, 'sample')} {verb} only {spanned} {unit} of the slowest stream "
            f"({each} each); use at least {at_least * time:,.0f} samples"
        )
    if np.isnan(times).any():
        return None, "the stream states no relaxation time, so the budget could not be checked"
    return True, ""
