"""Means over seeds, and the skew-corrected Student interval behind every estimate."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import scipy.special
import xarray as xr

from depjax.analysis.results import as_values
from depjax.analysis.withholding import missing_reason, withhold
from depjax.base.checks import real

# With fewer seeds, a sample says too little about its own shape.
FEWEST_FOR_SKEW = 5
Ends = tuple[np.ndarray, np.ndarray, np.ndarray]


def mean_interval(values: xr.DataArray, level: float = 0.95) -> xr.Dataset:
    """The mean over seeds and its confidence interval, for every other coordinate.

    With x̄ the mean of n seeds, s its standard error, g their skewness and t Student's quantile,

        [x̄ − (t + max(−k, 0))·s,  x̄ + (t + max(k, 0))·s],    k = g·(2t² + 1) / (6√n).

    This is Student's interval, lengthened towards the long tail by the Cornish–Fisher term k. Fewer
    than five seeds say too little about skewness, so k is then 0. One seed gives no interval, and
    the ends are NaN.

    If eight or more seeds are all nonnegative, the lower end is at least x̄·(1 − level)/2, by
    Markov's inequality. A level above 0.95 needs more seeds for that.

    One diverged seed makes all three numbers infinite. Otherwise, one missing reading makes all
    three NaN, and the attribute `withheld` gives the reason.

    Args:
        values: A measure with the dimension `seed`.
        level: The confidence level.

    Returns:
        `estimate`, `low`, `high`, the number of `diverged` seeds, and the attribute `seeds`.

    Examples:
        >>> import xarray as xr
        >>> values = xr.DataArray([1.0, 2.0, 3.0, 2.0, 1.0, 3.0], dims="seed")
        >>> float(mean_interval(values).estimate)
        2.0
    """
    values = as_values(values, "seed")

    def summarise(runs: np.ndarray) -> Sequence[np.ndarray]:
        mean, low, high = student(runs, level)
        # A few seeds are often all positive by chance, though the measure takes either sign.
        if 0.5 ** runs.shape[-1] <= (1 - level) / 10:
            low = np.where(runs.min(-1) >= 0, np.maximum(low, mean * (1 - level) / 2), low)
        failure = divergence(runs)
        return [np.where(failure == 0, end, failure) for end in (mean, low, high)]

    summary = over_cells(summarise, [values], [["seed"]], level)
    summary = summary.assign(diverged=(abs(values) == np.inf).sum("seed", keep_attrs=False))
    return withhold(summary, summary["estimate"].isnull(), missing_reason(values))


def mean_or_divergence(values: xr.DataArray) -> xr.DataArray:
    """The mean over seeds: infinite if a run diverged, or else NaN if a reading is missing."""

    def mean(runs: np.ndarray) -> np.ndarray:
        failure = divergence(runs)
        return np.where(failure == 0, average(runs), failure)

    with np.errstate(invalid="ignore"):
        return xr.apply_ufunc(mean, values, input_core_dims=[["seed"]], keep_attrs=False)


def divergence(runs: np.ndarray) -> np.ndarray:
    """Along the last axis, the infinity that a diverged run reads, or 0 if no run diverged."""
    return np.select([(runs == np.inf).any(-1), (runs == -np.inf).any(-1)], [np.inf, -np.inf], 0)


def over_cells(
    function: Callable[..., Sequence[np.ndarray]],
    arrays: Sequence[xr.DataArray],
    dims: Sequence[Sequence[Hashable]],
    level: float,
    extra: Sequence[str] = (),
) -> xr.Dataset:
    """Label `function`'s estimate, low, high and `extra`. It gets each array with `dims` last."""
    if real("level", level, above=0) >= 1:
        raise ValueError(f"level must be below 1, such as 0.95; got {level}")
    names = ["estimate", "low", "high", *extra]
    with np.errstate(all="ignore"):
        outputs = xr.apply_ufunc(
            lambda *tables: tuple(function(*tables)),
            *arrays,
            input_core_dims=dims,
            output_core_dims=[[] for _ in names],
            keep_attrs=False,
        )
    attrs = {"seeds": arrays[0].sizes["seed"], "level": level}
    return xr.Dataset(dict(zip(names, outputs, strict=True)), attrs=attrs)


def student(runs: np.ndarray, level: float) -> Ends:
    """The mean along the last axis, and the two ends of its interval."""
    n, mean = runs.shape[-1], average(runs)
    if n == 1:
        return mean, mean * np.nan, mean * np.nan
    # Runs on their way to diverging reach 1e300, and their cubes would overflow.
    scale = np.maximum(np.abs(runs).max(-1), np.finfo(float).tiny)
    centred = runs / scale[..., None] - (mean / scale)[..., None]
    variance = np.einsum("...i,...i", centred, centred) / (n - 1)
    third = np.einsum("...i,...i,...i", centred, centred, centred) * n / max((n - 1) * (n - 2), 1)
    varies = variance > 1e-30
    skewness = np.where(varies & (n >= FEWEST_FOR_SKEW), third / variance**1.5, 0)
    t = scipy.special.stdtrit(n - 1, (1 + level) / 2)
    shift = skewness * (2 * t**2 + 1) / (6 * np.sqrt(n))
    error = np.where(varies, np.sqrt(variance / n) * scale, 0)
    return (
        mean,
        mean - (t - np.minimum(shift, 0)) * error,
        mean + (t + np.maximum(shift, 0)) * error,
    )


def ratio_of_means(a: np.ndarray, b: np.ndarray, level: float) -> Ends:
    """ā/b̄ for nonnegative runs, and the r at which the interval of a − r·b holds 0 (Fieller).

    At r = 1 that is the interval of the difference, so the two never disagree.
    """
    _, low, high = student(a - b, level)
    ratio = average(a) / average(b)
    if a.shape[-1] == 1:
        return ratio, low, high
    return ratio, _least_ratio(a, b, low > 0, level), 1 / _least_ratio(b, a, high < 0, level)


def _least_ratio(a: np.ndarray, b: np.ndarray, above_one: np.ndarray, level: float) -> np.ndarray:
    """The ratio's lower end, found as a share of the estimate by bisection on one side of 1."""
    ratio = average(a) / average(b)
    a, b = a / average(a)[..., None], b / average(b)[..., None]
    rejected = np.where(above_one, 1 / ratio, 0)
    accepted = np.where(above_one, 1, np.minimum(1 / ratio, 1))
    for _ in range(44):
        middle = (rejected + accepted) / 2
        too_small = student(a - middle[..., None] * b, level)[1] > 0
        rejected, accepted = np.where(too_small, (middle, accepted), (rejected, middle))
    low = ratio * np.where(rejected > 1 - 1e-12, 1, rejected)
    return np.where(above_one, np.maximum(low, 1 + 1e-15), np.minimum(low, 1))


def average(runs: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without overflow in the sum."""
    return np.sum(runs / runs.shape[-1], axis=-1)
