"""The dependence of a stream that has no exact Δ, estimated from its samples."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from depjax.base.checks import as_array, real
from depjax.theory.constants import refuse_axes


class AutocorrelationTime(NamedTuple):
    """What `autocorrelation_time` returns.

    Attributes:
        estimate: The integrated autocorrelation time τ.
        low: The lower end of its confidence interval.
        high: The upper end of that interval.
        window: The last lag that was summed.

    Examples:
        >>> import numpy as np
        >>> found = autocorrelation_time(np.random.default_rng(0).normal(size=10_000))
        >>> found.low < 1 < found.high
        True
    """

    estimate: float
    low: float
    high: float
    window: int


def autocorrelation_time(series: ArrayLike, level: float = 0.95) -> AutocorrelationTime:
    """Estimate the integrated autocorrelation time of a stationary series, with its interval.

        τ = 1 + 2·Σ_{k≥1} corr(x_t, x_{t+k}).

    The mean of n samples has the variance of the mean of n/τ independent ones. For example,
    `Refresh` with the relaxation time m has τ = 2m − 1.

    The sum stops at the first lag M ≥ 5·(1 + 2·Σ_{k≤M} |corr|). M then doubles for as long as that
    changes τ by more than its noise. The standard error is the larger of two estimates: the
    formula τ·√((4M + 2)/n) for a Gaussian series, and an estimate from batch means. No estimate
    can see dependence that changes more slowly than the series is long.

    Args:
        series: One number for each step, such as a coordinate of the samples or of the gradients.
        level: The confidence level.

    Raises:
        ValueError: If the series is shorter than 20·M. The message says how many samples to draw.

    Examples:
        >>> import jax, depjax as dj
        >>> series = dj.sample(dj.Refresh([-1.0, 1.0], 4), jax.random.key(0), 100_000)
        >>> found = dj.theory.autocorrelation_time(series)
        >>> found.low < 7 < found.high
        True
    """
    import scipy.signal  # these two take a second to load, which a sweep should not pay
    import scipy.stats

    refuse_axes("series", series)
    if getattr(series, "dtype", None) == np.dtype(bool):
        series = as_array("series", series).astype(float)
    x = real("series", series, array=True)
    if np.ndim(x) != 1 or len(x) < 16:
        raise ValueError(
            f"series must be a list of at least 16 numbers; got shape {np.shape(x)}. Pass one "
            "coordinate at a time"
        )
    if not 0 < (level := real("level", level)) < 1:
        raise ValueError(f"level must lie strictly between 0 and 1; got {level:g}")
    if x.min() == x.max():
        raise ValueError("series is constant, so it has no autocorrelation; draw a longer one")
    n, x = len(x), x / np.abs(x).max()
    x = (x - x.mean()) / x.std()
    window = _window(x)
    if n < 20 * window:
        raise ValueError(
            f"the series is too short: its correlations last {window:,} or more of its {n:,} "
            f"steps, so it does not show τ; draw at least {40 * window:,} samples"
        )
    share = (2 * window + 1) / n
    # Each step's own part of τ. Removing the mean took away the window's share of the whole.
    parts = x * scipy.signal.fftconvolve(x, np.ones(2 * window + 1), "same") / (1 - share)
    estimate = float(parts.mean())
    batches = np.array_split(parts - estimate * x**2, np.clip(n // (2 * window), 2, 64))
    means = np.array([batch.mean() for batch in batches])
    error = max(means.std(ddof=1) / math.sqrt(len(means)), abs(estimate) * math.sqrt(2 * share))
    margin = float(scipy.stats.t.ppf((1 + level) / 2, len(means) - 1) * error)
    if margin < estimate:  # the error is proportional to τ, so the interval is skewed
        low, high = (estimate * math.exp(sign * margin / estimate) for sign in (-1, 1))
    else:
        low, high = 0.0, math.e * margin
    return AutocorrelationTime(max(estimate, 0.0), low, high, window)


def _window(x: np.ndarray) -> int:
    """The last lag to sum, at most n/8, for a standardised series."""
    import scipy.signal

    n, longest = len(x), len(x) // 8
    correlation = scipy.signal.correlate(x, x, method="fft")[n - 1 : n + 2 * longest] / n
    signed, absolute = 2 * np.cumsum(correlation) - 1, 2 * np.cumsum(np.abs(correlation)) - 1
    settled = np.flatnonzero(np.arange(len(absolute)) >= 5 * absolute)
    window = int(settled[0]) if settled.size else longest
    while window < longest:  # a weak slow component hides from the first rule
        noise = absolute[window] * math.sqrt(4 * window / n)
        if abs(signed[2 * window] - signed[window]) <= 3 * noise:
            return window
        window *= 2
    return longest
