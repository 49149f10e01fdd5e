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
    the slowest of the curves that move clearly decides.
    """
    means = runs.mean(axis=1)
    moves = means - means[:, :1]
    # Several checkpoints give a steadier spread than one does, if the seeds are few.
    late = runs[..., -max(len(samples) // 5, 1) :]
    spreads = np.sqrt(late.var(axis=1, ddof=1).mean(axis=-1))
    paired = np.sqrt((late - runs[..., :1]).var(axis=1, ddof=1).mean(axis=-1))
    rounding = 1e-5 * abs(means[:, 0])
    is_clear = abs(moves[:, -1]) > np.maximum(CLEAR * np.minimum(spreads, paired), rounding)

    middle = max(int(np.searchsorted(samples, samples[-1] / 10, side="right")) - 1, 0)
    fastest = (samples[-1] / samples[middle]) ** 1.5 * abs(moves[:, middle])
    explodes = (moves[:, -1] > fastest) & (middle > 0)
    is_sound = np.isfinite(means).all(axis=1) & np.isfinite(spreads) & ~explodes

    candidates = moves[is_sound & is_clear]
    if not len(candidates):
        return 0
    progress = np.clip(candidates / candidates[:, -1:], 0, 1).mean(axis=1)
    if candidates[progress.argmin(), -1] < 0:
        return -1
    return 0 if _is_noise(means[is_sound], spreads[is_sound], middle) else 1


def _is_noise(means: np.ndarray, spreads: np.ndarray, middle: int) -> bool:
    """Whether rising curves look like an error that noise lifts from a start near the optimum.

    Such an error differs widely between seeds, or falls back as the steps shrink, or settles at a
    level that grows with the step. A reward climbs towards one ceiling and stays there.
    """
    rises = means - means[:, 0].min()
    peaks, ends = rises.max(axis=1), rises[:, -1]
    top = ends.argmax()
    is_clear = ends > CLEAR * spreads
    falls_back = (peaks > 0.7 * peaks.max()) & (ends < 0.5 * peaks)
    has_settled = is_clear & (rises[:, middle] > 0.9 * ends)
    stays_below = (rises <= rises[top]).all(axis=1) & (ends < 0.6 * ends[top])
    return bool(not is_clear[top] or falls_back.any() or (has_settled & stays_below).any())
