"""The autocorrelation time, on series whose own is known."""

import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.signal

from depjax.theory import autocorrelation_time


def ar1(rng, a, n):
    """Unit variance, and τ = (1 + a)/(1 − a)."""
    noise = math.sqrt(1 - a**2) * rng.normal(size=n)
    return scipy.signal.lfilter([1], [1, -a], noise, zi=[a * rng.normal()])[0]


def refresh(rng, m, n):
    """Skewed values that are held for m steps on average: τ = 2m − 1."""
    return rng.exponential(size=n + 1)[np.cumsum(rng.random(n) < 1 / m)]


SERIES = {
    "independent": (lambda rng: rng.normal(size=2000), 1),
    "AR(1)": (lambda rng: ar1(rng, 0.8, 10_000), 9),
    "alternating": (lambda rng: ar1(rng, -0.5, 10_000), 1 / 3),
    "refresh": (lambda rng: refresh(rng, 4, 10_000), 7),
}


@pytest.mark.parametrize("name", SERIES)
def test_the_interval_covers_the_truth_about_95_times_in_100(name):
    (draw, truth), rng = SERIES[name], np.random.default_rng(0)
    estimate, low, high, _ = np.transpose([autocorrelation_time(draw(rng)) for _ in range(200)])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert estimate.mean() == pytest.approx(truth, rel=0.05)
    assert np.mean(high - low) < 1.4 * 2 * 1.96 * estimate.std()


def test_a_weak_slow_component_is_found():
    rng, n = np.random.default_rng(0), 400_000
    found = autocorrelation_time(0.98**0.5 * rng.normal(size=n) + 0.02**0.5 * ar1(rng, 0.99, n))
    assert found.estimate == pytest.approx(0.98 + 0.02 * 199, rel=0.2)


def test_the_units_of_the_series_do_not_matter():
    series = refresh(np.random.default_rng(0), 3, 5000) > 1
    for changed in (1e200 * series, 1e6 - series.astype(np.float32)):
        assert autocorrelation_time(changed) == pytest.approx(autocorrelation_time(series))


def test_a_short_series_is_refused():
    with pytest.raises(ValueError, match="too short"):
        autocorrelation_time(ar1(np.random.default_rng(0), 0.999, 2000))


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (np.ones(100), "constant"),
        (np.eye(20), "one coordinate at a time"),
        ([1.0, 2.0], "at least 16"),
        ([0.0] * 20 + [np.nan], "must be a number"),
    ],
)
def test_refusals(series, message):
    with pytest.raises(ValueError, match=message):
        autocorrelation_time(series)


@pytest.mark.slow
def test_importing_does_not_load_the_slow_parts_of_scipy():
    packages = "streams", "problems", "theory", "sweeps", "analysis"
    code = "".join(f"from depjax.{name} import *; " for name in packages)
    code += "import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "depjax.theory.autocorrelation" in loaded
    assert not {"scipy.signal", "scipy.stats", "sklearn", "networkx", "bs4", "tabulate"} & set(
        loaded
    )
