"""The exponent of the samples that a tolerance takes, against that tolerance."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from depjax.analysis.directions import trend, undeclared
from depjax.analysis.intervals import mean_or_divergence
from depjax.analysis.rates import arrival, in_window, power_law
from depjax.analysis.results import as_values, describe, is_maximized, positions
from depjax.analysis.withholding import (
    NEAR_FOR_SLOPES,
    floor_reason,
    missing_reason,
    near_floor,
    withhold,
)
from depjax.base.checks import real

_NOT_POSITIVE = "the mean is not positive throughout the fit, so it follows no power law"


def sample_exponent(
    values: xr.DataArray,
    eps: ArrayLike | None = None,
    *,
    window: Sequence[float] | None = None,
    optimum: float | None = None,
    level: float = 0.95,
) -> xr.Dataset:
    """The exponent p of the samples N(ε) ∝ ε^(−p) that the mean error needs to reach ε.

        p = −1/s,   where s is the slope of log mean(values) against log N.

    The slope is fitted as in `fit_rate`, from the checkpoint at which the mean reaches the largest
    ε to the one at which it reaches the smallest. Every checkpoint between these two counts. The
    interval is that of the slope, inverted, so it reaches +inf if the mean may not be falling.

    A seed that never reaches ε stays in the mean, and `censored` counts such seeds. A diverged run
    makes p infinite, and so does a mean that does not fall.

    The exponent is withheld if the mean never reaches the smallest ε, or has reached the largest by
    the first checkpoint. A fit over the remaining tolerances would flatter a method that stalls.
    The exponent is also withheld if a reading is missing, or if the mean comes within a factor of
    ten of the floor. The numbers are then NaN, and the attribute `withheld` gives the reason.

    Args:
        values: An error with the dimensions `seed` and `samples`. A post-processed measure counts
            all the samples that it used.
        eps: Two or more tolerances. The largest and the smallest bound the fit.
        window: In place of `eps`, the first and the last checkpoint of the fit. If you give
            neither, the fit takes the last two decades.
        optimum: The value that the measure tends to, if that is not 0. The tolerance is then a gap
            to this value. A measure that is maximized needs it.
        level: The confidence level.

    Returns:
        `estimate` (p), `low` and `high`. `first` and `last` are the checkpoints that bound the fit,
        and `first_eps` and `last_eps` are the means there. `diverged` counts seeds. With `eps`,
        `censored` counts the seeds that end above the smallest tolerance.

    Examples:
        >>> import numpy as np, xarray as xr
        >>> t = 10 ** np.arange(7)
        >>> values = xr.DataArray([t**-0.25, 2 * t**-0.25], {"seed": [0, 1], "samples": t})
        >>> print(f"{sample_exponent(values, eps=[0.5, 0.1]).estimate:.1f}")
        4.0
    """
    values = as_values(values, "seed", "samples").sortby("samples")
    if trend([(values, [dim for dim in values.dims if dim not in ("seed", "samples")])]) > 0:
        raise undeclared(values.name or "the measure")
    if optimum is not None:
        values = gap_to(values, optimum)
    elif is_maximized(values):
        raise ValueError(
            f"more of {values.name!r} is better, so its tolerance is a gap to the best value; give "
            "that value with --optimum (optimum= in Python)"
        )
    if eps is not None and window is not None:
        raise ValueError("give either eps or window, since each of them bounds the fit")
    mean, grid = mean_or_divergence(values), values["samples"].reset_coords(drop=True)
    doubts: dict[str, xr.DataArray] = {}
    if eps is None:
        inside = in_window(grid, window)
    else:
        largest, smallest = _ends(eps)
        inside, doubts = _between(values, mean, largest, smallest)
    slope = power_law(values, positions(values, "samples"), inside, level)

    ends = slope[["estimate", "low", "high"]]
    with np.errstate(divide="ignore"):
        found = (-1 / ends).where(~(ends >= 0), np.inf).assign_attrs(slope.attrs)
    found["diverged"], is_sound = slope["diverged"], slope["diverged"] == 0
    fitted = grid.where(inside & is_sound)
    for name, end in [("first", np.fmin), ("last", np.fmax)]:
        found[name] = fitted.reduce(end.reduce, "samples")
        found[f"{name}_eps"] = mean.where(grid == found[name]).reduce(end.reduce, "samples")
    if eps is not None:
        found["censored"] = (values.isel(samples=-1, drop=True) > smallest).sum("seed")

    is_negative = (mean.where(inside) <= 0).any("samples")
    for reason, where in (doubts | {_NOT_POSITIVE: is_negative}).items():
        found = withhold(found, where & is_sound, reason)
    return found


def gap_to(values: xr.DataArray, optimum: float) -> xr.DataArray:
    """How far a measure is from its best value, as an error. The floor stays as it is."""
    optimum, values = real("optimum", optimum), as_values(values)
    gap = optimum - values.values if is_maximized(values) else values.values - optimum
    side = "shortfall of {} from {:g}" if is_maximized(values) else "excess of {} over {:g}"
    text = side.format(describe(values), optimum)
    return values.copy(data=gap).assign_attrs(direction="minimize", description=text)


def _ends(eps: ArrayLike) -> tuple[float, float]:
    levels = np.unique(real("eps", eps, above=0, array=True))
    if levels.size < 2:
        raise ValueError(f"an exponent needs two different tolerances eps; got {eps!r:.60}")
    return float(levels[-1]), float(levels[0])


def _between(
    values: xr.DataArray, mean: xr.DataArray, largest: float, smallest: float
) -> tuple[xr.DataArray, dict[str, xr.DataArray]]:
    """The checkpoints of the fit, and each reason for withholding it, with where it applies."""

    def reaches(is_there: xr.DataArray) -> xr.DataArray:
        dims, stay = [["samples"]], {"stay": True}
        return xr.apply_ufunc(arrival, is_there, input_core_dims=dims, kwargs=stay)

    mean, count = mean.reset_coords(drop=True), mean.sizes["samples"]
    start, stop = (reaches(mean <= eps) for eps in (largest, smallest))
    is_missing = xr.zeros_like(start, bool)
    for eps, index in [(largest, start), (smallest, stop)]:
        is_missing |= index != reaches((mean <= eps) | mean.isnull())
    is_near = near_floor(smallest, values, NEAR_FOR_SLOPES)
    is_known = ~is_missing & ~is_near
    doubts = {
        missing_reason(values): is_missing,
        floor_reason(values, "ε", NEAR_FOR_SLOPES): is_near,
        f"the mean does not reach ε = {smallest:g}; run for longer, or give a larger ε": (
            is_known & (stop == count)
        ),
        f"the mean has reached ε = {largest:g} by the first checkpoint; give a smaller ε": (
            is_known & (start == 0)
        ),
        "the mean reaches both tolerances at one checkpoint; give tolerances further apart": (
            is_known & (start == stop) & (start > 0) & (stop < count)
        ),
    }
    is_fitted = sum(doubts.values()) == 0
    place = xr.DataArray(np.arange(count), {"samples": mean["samples"].values})
    # A run that has diverged shows at the last checkpoint, whatever the tolerances are.
    has_diverged = np.isinf(mean.isel(samples=-1, drop=True))
    inside = (is_fitted & (place >= start) & (place <= stop)) | (
        has_diverged & (place == count - 1)
    )
    return inside, doubts
