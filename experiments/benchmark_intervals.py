"""How often three 95% intervals hold the truth, and how wide they are, on simulated seeds.

Prints the tables of docs/comparing.md and docs/results.md. Run it with
`python experiments/benchmark_intervals.py`.
"""

import itertools
from collections.abc import Callable

import numpy as np
import scipy.special
import xarray as xr

from depjax import analysis

TRIALS, RESAMPLES = 2000, 499
SEEDS = (2, 3, 4, 8, 16, 32, 256)
TIMES = np.geomspace(100, 10_000, 7)
Ends = tuple[np.ndarray, np.ndarray]
Draw = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def two_wells(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return np.where(rng.random(size) < 0.2, -0.7, -1.3) + rng.normal(0, 1e-3, size)


# How to draw each shape, and its mean.
SHAPES: dict[str, tuple[Draw, float]] = {
    "Normal": (lambda rng, size: rng.normal(0, 1, size), 0),
    "Log-normal": (lambda rng, size: rng.lognormal(0, 1, size), np.exp(0.5)),
    "Two clusters": (two_wells, -1.18),
    "One outlier": (
        lambda rng, size: rng.normal(1, 0.1, size) + 10 * (rng.random(size) < 1 / 16),
        1.625,
    ),
    "Either sign": (lambda rng, size: 1 - rng.lognormal(0, 1, size), 1 - np.exp(0.5)),
    "Exact zeros": (lambda rng, size: rng.exponential(1, size) * (rng.random(size) < 0.5), 0.5),
    "Some diverged": (
        lambda rng, size: np.where(rng.random(size) < 0.2, np.inf, rng.lognormal(0, 1, size)),
        np.inf,
    ),
}


def standard_error(runs: np.ndarray) -> np.ndarray:
    return runs.std(-1, ddof=1) / np.sqrt(runs.shape[-1])


def student(runs: np.ndarray) -> Ends:
    reach = scipy.special.stdtrit(runs.shape[-1] - 1, 0.975) * standard_error(runs)
    return runs.mean(-1) - reach, runs.mean(-1) + reach


def bootstrap(runs: np.ndarray) -> Ends:
    """The studentised bootstrap, without the resamples that have no spread."""
    n = runs.shape[-1]
    shares = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES).T / n
    mean, error = runs.mean(-1), standard_error(runs)
    centred = runs - mean[:, None]
    shifts = centred @ shares
    errors = np.sqrt((centred**2 @ shares - shifts**2) / (n - 1))
    pivots = np.where(errors > 1e-6 * error[:, None], shifts / errors, np.nan)
    pivots[np.isnan(pivots).all(-1)] = 0
    first, last = np.nanquantile(pivots, [0.025, 0.975], axis=-1)
    return mean - last * error, mean - first * error


def ours(runs: np.ndarray) -> Ends:
    return ends(analysis.mean_interval(labelled(runs)))


def labelled(runs: np.ndarray) -> xr.DataArray:
    return xr.DataArray(runs, dims=["trial", "seed"])


def ends(found: xr.Dataset) -> Ends:
    return found["low"].values, found["high"].values


def coverage(interval: Ends, truth: float) -> str:
    return f"{100 * np.mean((interval[0] <= truth) & (truth <= interval[1])):.0f}"


def mean_cell(interval: Callable[[np.ndarray], Ends], runs: np.ndarray, truth: float) -> str:
    """The coverage, and in brackets the width that 1 trial in 20 exceeds, in units of Student's."""
    low, high = (np.where(runs.max(-1) == np.inf, np.inf, end) for end in interval(runs))
    if interval is student or truth == np.inf:
        return coverage((low, high), truth)
    widths = (high - low) / np.subtract(*student(runs)[::-1])
    return f"{coverage((low, high), truth)} ({float(f'{np.nanquantile(widths, 0.95):.2g}'):,g})"


def means() -> analysis.Table:
    rows = []
    for shape, (draw, truth) in SHAPES.items():
        samples = [draw(np.random.default_rng(n), (TRIALS, n)) for n in SEEDS]
        rivals = {"Student": student, "bootstrap-t": bootstrap} if truth < np.inf else {}
        for name, interval in ({"ours": ours} | rivals).items():
            cells = [mean_cell(interval, runs, truth) for runs in samples]
            rows.append([shape if interval is ours else "", name, *cells])
    return analysis.Table(["Values", "Interval", *map(str, SEEDS)], rows)


def derived(n: int, stuck: float) -> dict[str, str]:
    """Two methods whose runs fall like t^(−1/2), but for a share that stays at its start."""
    rng = np.random.default_rng(n)

    def curves(common: np.ndarray) -> xr.DataArray:
        noise = np.exp(0.4 * common + 0.3 * rng.standard_normal((TRIALS, n, len(TIMES))) - 0.125)
        falling = np.where(rng.random((TRIALS, n, 1)) < stuck, 1, (TIMES / 100) ** -0.5)
        return xr.DataArray(noise * falling, {"samples": TIMES}, ["trial", "seed", "samples"])

    common = rng.standard_normal((TRIALS, n, 1))
    first, second = curves(common), curves(common)
    mean = stuck + (1 - stuck) * (TIMES / 100) ** -0.5
    pair = 2 * first.isel(samples=-1), second.isel(samples=-1)
    slope = np.polyfit(np.log(TIMES), np.log(mean), 1)[0]
    return {
        "Difference": coverage(ends(analysis.compare(*pair)), mean[-1]),
        "Ratio": coverage(ends(analysis.compare(*pair, ratio=True)), 2),
        "Slope": coverage(ends(analysis.fit_rate(first)), slope),
        "Samples to ε": coverage(ends(analysis.samples_to_reach(first, mean[2])), TIMES[2]),
    }


def estimates() -> analysis.Table:
    rows = []
    for shape, stuck in [("Log-normal", 0), ("Two clusters", 0.2)]:
        columns = [derived(n, stuck) for n in SEEDS]
        rows += [[shape, name, *(column[name] for column in columns)] for name in columns[0]]
    return analysis.Table(["Runs", "Estimate", *map(str, SEEDS)], rows)


def power_laws(n: int, p: float, memory: float, slow: float) -> xr.DataArray:
    """Runs whose mean is t^(−1/p), with log-normal noise that lasts from checkpoint to checkpoint.

    A share `slow` of the runs stays five times higher than the others.
    """
    rng, times = np.random.default_rng(n), np.geomspace(1, 1e5, 51)
    noise = rng.standard_normal((len(times), TRIALS, n))
    for j in range(1, len(times)):
        noise[j] = memory * noise[j - 1] + np.sqrt(1 - memory**2) * noise[j]
    heights = np.where(rng.random((TRIALS, n)) < slow, 5, 1) / (1 + 4 * slow)
    runs = times[:, None, None] ** (-1 / p) * heights * np.exp(0.5 * noise - 0.125)
    dims = ["samples", "trial", "seed"]
    return xr.DataArray(runs, {"samples": times}, dims, attrs={"direction": "minimize"})


def exponents() -> analysis.Table:
    """The tolerances are the true mean after 100 and after 10,000 samples."""
    rows, seeds = [], (4, 8, 16, 32, 128)
    kinds = {
        "Independent": (0, 0),
        "Lasting": (0.9, 0),
        "Lasting, one run in five slow": (0.9, 0.2),
    }
    for (kind, shape), p in itertools.product(kinds.items(), (2, 4)):
        cells = []
        for n in seeds:
            fit = analysis.sample_exponent(power_laws(n, p, *shape), np.power([1e2, 1e4], -1 / p))
            shown = fit.dropna("trial", subset=["estimate"])
            withheld = 100 * (1 - shown.sizes["trial"] / TRIALS)
            cells.append(
                coverage(ends(shown), p) + (f" ({withheld:.0f})" if withheld >= 0.5 else "")
            )
        rows.append([kind, p, *cells])
    return analysis.Table(["Noise", "p", *map(str, seeds)], rows)


if __name__ == "__main__":
    with np.errstate(invalid="ignore", divide="ignore"):
        print(means().render("markdown"))
    print(estimates().render("markdown"))
    print(exponents().render("markdown"))
