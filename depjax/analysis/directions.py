"""Whether more or less of a measure is better: as declared, as given, or as the runs show."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from depjax.analysis.results import as_values, direction, entry_dims, own_axes

Methods = Mapping[str, xr.Dataset]

CLEAR = 3
"""A move of the mean is clear if it exceeds this many standard deviations of the runs."""


def with_direction(values: xr.DataArray, maximize: bool | None) -> xr.DataArray:
    """`values` with the direction that the caller gives, which must not contradict its own."""
    if maximize is None:
        return values
    wanted = "maximize" if maximize else "minimize"
    if direction(values) not in (None, wanted):
        better = "less" if maximize else "more"
        raise ValueError(
            f"{values.name!r} declares that {better} is better, so it cannot be {wanted}d; leave "
            f"out --{wanted} (maximize={maximize} in Python), or choose another criterion"
        )
    return as_values(values.assign_attrs(direction=wanted))


def declare(methods: Methods, measure: str, maximize: bool | None) -> dict[str, xr.Dataset]:
    """`methods` with the direction of one measure set as `with_direction` sets it."""
    return {
        label: data.assign({measure: with_direction(data[measure], maximize)})
        for label, data in methods.items()
    }


def trend_of(methods: Methods, measure: str) -> int:
    """The `trend` of a measure over all methods, each with its own axes as its constants."""
    return trend((data[measure], own_axes(data)) for data in methods.values())


def trend(parts: Iterable[tuple[xr.DataArray, Sequence[Hashable]]]) -> int:
    """1 if the runs drive an undeclared measure up, −1 if they drive it down, and otherwise 0.

    Each part is one method's measure, with the dimensions that hold that method's constants. Each
    method has a vote in each setting. A measure that declares its direction gets 0.
    """
    votes = 0
    for values, constants in parts:
        if direction(values) or entry_dims(values):
            continue
        samples = values["samples"].values
        if values.sizes["seed"] < 2 or len(samples) < 2:
            continue
        runs = values.transpose(..., *constants, "seed", "samples").values
        size = int(np.prod([values.sizes[dim] for dim in constants]))
        with np.errstate(all="ignore"):
            votes += sum(_vote(one, samples) for one in runs.reshape(-1, size, *runs.shape[-2:]))
    return int(np.sign(votes))


def undeclared(measure: Hashable) -> ValueError:
    """The refusal of a measure that has no direction, and that the runs drive upwards."""
    return ValueError(
        f"the runs drive {measure!r} upwards, and it does not say that more is better; wrap the "
        "measure in dj.theory.Maximize, or add --maximize (maximize=True in Python). If less is "
        "better after all, add --minimize (maximize=False)"
    )


def _vote(runs: np.ndarray, samples: np.ndarray) -> int:
    """The trend in one setting. `runs` has the shape (constants, seeds, checkpoints).

    Steps that are too long can move a measure either way, and short steps follow the gradient. So
    the slowest of the curves that move clearly decides. Curves that explode have no say.
    """
    runs = runs[np.isfinite(runs).all(axis=(1, 2))]
    means = runs.mean(axis=1)
    moves = means - means[:, :1]
    tenth = _checkpoint_before(samples, samples[-1] / 10)
    if tenth > 0:
        steady = (samples[-1] / samples[tenth]) ** 1.5 * abs(moves[:, tenth])
        explodes = moves[:, -1] > np.maximum(steady, abs(means[:, 0]))
        runs, means, moves = runs[~explodes], means[~explodes], moves[~explodes]

    rounding = 1e-5 * abs(means[:, 0])
    is_clear = (_scatter(runs, len(samples) - 1) < 1 / CLEAR) & (abs(moves[:, -1]) > rounding)
    if not is_clear.any():
        return 0
    progress = np.clip(moves / moves[:, -1:], 0, 1).mean(axis=1)
    slowest = np.where(is_clear, progress, np.inf).argmin()
    if moves[slowest, -1] < 0:
        return -1
    return 0 if _is_noise(runs, samples) else 1


def _is_noise(runs: np.ndarray, samples: np.ndarray) -> bool:
    """Whether rising curves look like an error that noise lifts from a start near the optimum."""
    means = runs.mean(axis=1)
    rises, moves = means - means[:, 0].min(), means - means[:, :1]
    peaks, ends = rises.max(axis=1), rises[:, -1]
    top = ends.argmax()
    deviation = _deviation(runs, len(samples) - 1)
    is_clear = ends > CLEAR * deviation
    tenth = _checkpoint_before(samples, samples[-1] / 10)
    chance = 2 * deviation * np.sqrt(2 / runs.shape[1])
    has_settled = (moves[:, -1] > deviation) & (moves[:, tenth] + chance > 0.9 * moves[:, -1])

    # Such an error differs widely between seeds, or falls back as the steps shrink.
    if not is_clear[top] or np.any((peaks > 0.7 * peaks.max()) & (ends < 0.5 * peaks)):
        return True
    # With constant steps it settles at a level that grows with the step. A reward has one ceiling.
    if np.any(has_settled & (rises <= rises[top]).all(axis=1) & (ends < 0.6 * ends[top])):
        return True
    # While it still climbs, its scatter stays the same. Under a drift, the noise averages out.
    early = _checkpoint_before(samples, samples[-1] / 30)
    if rises[top, tenth] > 0.9 * ends[top] or early == 0:
        return False
    scatter = _scatter(runs, len(samples) - 1)
    return not np.any(is_clear & ((scatter < 0.3 * _scatter(runs, early)) | (scatter < 0.02)))


def _scatter(runs: np.ndarray, checkpoint: int) -> np.ndarray:
    """For each constant, how far the seeds disagree, as a share of how far their mean has moved.

    Seeds with different starts may agree on where they end, or on how far they move.
    """
    moves = runs - runs[..., :1]
    deviation = np.minimum(_deviation(runs, checkpoint), _deviation(moves, checkpoint))
    return deviation / abs(moves[..., checkpoint].mean(axis=1))


def _deviation(runs: np.ndarray, checkpoint: int) -> np.ndarray:
    """The standard deviation over seeds. A few earlier checkpoints steady it if seeds are few."""
    first = checkpoint + 1 - max(min(runs.shape[-1] // 5, checkpoint), 1)
    return np.sqrt(runs[..., first : checkpoint + 1].var(axis=1, ddof=1).mean(axis=-1))


def _checkpoint_before(samples: np.ndarray, count: float) -> int:
    """The index of the last checkpoint at or before `count`, or else 0."""
    return max(int(np.searchsorted(samples, count, side="right")) - 1, 0)
