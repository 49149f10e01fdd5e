"""Choosing a method's constants on some seeds, and keeping the others for the report."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import xarray as xr

from depjax.analysis.costs import TUNED_AT, final
from depjax.analysis.directions import declare, trend, undeclared
from depjax.analysis.families import as_one_problem
from depjax.analysis.results import (
    COST,
    as_values,
    by_method,
    entry_dims,
    index_of,
    is_maximized,
    measure_names,
    own_axes,
    pick_axis,
    pick_measure,
    tuned_axes,
    value_text,
    with_methods,
)
from depjax.analysis.withholding import floor_reason, missing_reason, near_floor, withhold
from depjax.base.checks import counted, integer, suggest, warn

Result = TypeVar("Result", xr.DataTree, xr.Dataset)
_EACH_TUNING = "tuning of each method"


class Undecided(ValueError):
    """No constant can be chosen, for any method or in any setting."""


class Choice(NamedTuple):
    """What the tuning seeds say of one method, in each setting."""

    indices: dict[str, xr.DataArray]
    """The position of the best value along each tuned axis."""
    best: xr.DataArray
    """The cells that score as well as the chosen one, without a diverged run."""
    always_diverges: xr.DataArray
    doubts: dict[str, xr.DataArray]
    """Each reason for which a choice is withheld, with the settings in which it applies."""

    @property
    def is_withheld(self) -> xr.DataArray:
        return sum(self.doubts.values(), xr.DataArray(0)) > 0


def tune(
    result: Result,
    criterion: str,
    *,
    over: str | Sequence[str] | None = None,
    seeds: int | None = None,
    samples: int | None = None,
    maximize: bool | None = None,
    across: str | None = None,
) -> Result:
    """Choose each method's constants on the first seeds, and return the other seeds at that choice.

        c* = the c with the best mean of criterion(seed, c) over the tuning seeds.

    The choice is made separately in each setting, that is, at each value of the shared axes. The
    best mean is the highest if the criterion is wrapped in `Maximize`, and otherwise the lowest. A
    constant with fewer diverged runs always wins, whatever its mean.

    If the winner is the smallest or the largest value of its grid, a better constant may lie beyond
    the grid, and you get a warning. `depjax.search` moves the grid by itself.

    A choice is withheld if a constant that could win has a missing reading, or if the winner and a
    rival both lie near the criterion's floor. The measures of that setting are then NaN, and their
    attribute `withheld` gives the reason.

    A tuned result has lost the runs of the other constants, so it cannot be tuned again. Only axes
    that `over` left out can be tuned later, by the same criterion at the same checkpoint.

    Args:
        result: A sweep's result, or one method's `Dataset`.
        criterion: The name of the measure that decides.
        over: The axes to tune. By default, each method's own axes are tuned.
        seeds: How many seeds tune; by default half. Every method gives up the same seeds, so the
            remaining runs stay paired.
        samples: The checkpoint that decides; by default the last.
        maximize: Whether more is better, for a criterion that declares no direction.
        across: A shared axis whose values all get the same constants, such as the instances of a
            family of problems. The median over that axis of the means then decides.

    Returns:
        The same kind of object, with the held-out seeds only. Each tuned axis becomes a coordinate
        that holds the chosen value, and the variable `on_edge` marks choices at the end of a grid.
        A timed sweep keeps the costs of the same runs.

    Raises:
        ValueError: The criterion declares no direction and the runs drive it upwards, `maximize`
            contradicts the declared direction, every choice would be withheld, or the result is
            already tuned.

    Examples:
        >>> import xarray as xr
        >>> gap = xr.DataArray([[[3.0], [1.0], [2.0]]] * 4, dims=["seed", "c", "samples"])
        >>> data = xr.Dataset({"gap": gap}, {"seed": range(4), "c": [0.1, 1, 10], "samples": [50]})
        >>> tuned = tune(data, "gap", over="c")
        >>> float(tuned.c), tuned.seed.values.tolist()
        (1.0, [2, 3])
    """
    tree = xr.DataTree(result, name="method") if isinstance(result, xr.Dataset) else result
    methods = by_method(tree)
    axes = _axes_to_tune(methods, over)
    for data in methods.values():
        if entry_dims(data[pick_measure(data, criterion)]):
            raise ValueError(f"criterion must be a scalar measure; {criterion!r} is an array")
    require_same_choice(methods, criterion)
    if not any(axes.values()) and any(map(tuned_axes, methods.values())):
        raise ValueError("this result is already tuned, and has no axis left to tune")
    across = pick_axis(methods, criterion, across, "tune across")
    counts = {
        label: count_tuning_seeds(data.sizes["seed"], seeds) for label, data in methods.items()
    }
    methods = declare(methods, criterion, maximize)
    require_same_direction(by_method(tree), methods)
    if any(axes.values()) and trend((x[criterion], axes[k]) for k, x in methods.items()) > 0:
        raise undeclared(criterion)

    choices, marks = {}, {}
    for label, data in methods.items():
        values = as_values(data[criterion]).isel(seed=slice(counts[label]))
        at = None if samples is None else index_of(data["samples"], samples)
        marks[label] = _marks(label, data, at, counts[label]) | {"criterion": criterion}
        scores = final(values) if at is None else values.isel(samples=at)
        scores = scores if across is None else as_one_problem(scores, across)
        choices[label] = choose(scores, axes[label])
    require_a_choice(choices.values())

    tuned = {
        label: _held_out(label, data, choices[label], counts[label]).assign_attrs(marks[label])
        for label, data in methods.items()
    }
    return tuned.popitem()[1] if isinstance(result, xr.Dataset) else with_methods(result, tuned)


def _marks(label: str, data: xr.Dataset, at: int | None, seeds: int) -> dict[str, int | str]:
    """The attributes that say for which budget the constants are chosen, and on how many seeds."""
    is_priced = at is None and COST in data.coords
    checkpoint = None if is_priced else int(data["samples"][-1 if at is None else at])
    if tuned_axes(data) and data.attrs.get(TUNED_AT, checkpoint) != checkpoint:
        raise Undecided(other_budget([label], data.attrs[TUNED_AT]))
    marks: dict[str, int | str] = {"tuning_seeds": data.attrs.get("tuning_seeds", 0) + seeds}
    return marks if checkpoint is None else marks | {TUNED_AT: checkpoint}


def other_budget(labels: Iterable[str], tuned_at: int) -> str:
    """Why these methods have no score at the present budget."""
    return (
        f"the constants of {', '.join(map(repr, labels))} were chosen for "
        f"{counted(tuned_at, 'sample')}, and not for this budget; report a sweep over a grid, or "
        "search with as many samples as the budget allows"
    )


def require_same_choice(
    methods: Mapping[str, xr.Dataset], criterion: str | None, seeds: int | None = None
) -> None:
    """Refuse to choose otherwise where constants are chosen already."""
    for label, data in methods.items():
        if not tuned_axes(data):
            continue
        if criterion not in (None, data.attrs["criterion"]):
            raise _already_tuned(label, data, f"by {criterion}")
        if seeds not in (None, data.attrs["tuning_seeds"]) and not own_axes(data):
            raise _already_tuned(label, data, f"on {counted(seeds, 'seed')}")


def require_same_direction(old: Mapping[str, xr.Dataset], new: Mapping[str, xr.Dataset]) -> None:
    """Refuse a direction for a criterion that has already chosen in the other one."""
    for label, data in old.items():
        name = data.attrs.get("criterion")
        is_chosen = tuned_axes(data) and name in data
        if is_chosen and is_maximized(data[name]) != is_maximized(new[label][name]):
            raise _already_tuned(label, data, f"for the highest {name}")


def _already_tuned(label: str, data: xr.Dataset, wish: str) -> ValueError:
    return ValueError(
        f"{label!r} is already {tuning_text(data)}, and the result holds no other constants; to "
        f"choose {wish}, search again or use a sweep over a grid"
    )


def require_a_choice(choices: Iterable[Choice]) -> None:
    """Refuse a result in which the choice is withheld for every method and in every setting."""
    real = [choice for choice in choices if choice.indices]
    if real and all(choice.is_withheld.all() for choice in real):
        raise Undecided(f"no constant can be chosen, because {next(iter(real[0].doubts))}")


def tuning_text(data: xr.Dataset) -> str:
    """How a method was tuned, or nothing."""
    if "criterion" not in data.attrs:
        return ""
    if _EACH_TUNING in data.attrs:
        return str(data.attrs[_EACH_TUNING])
    text = f"tuned by {data.attrs['criterion']}"
    if (tuned_at := other_checkpoint(data)) is not None:
        text += f" after {counted(tuned_at, 'sample')}"
    return f"{text} on {counted(data.attrs['tuning_seeds'], 'other seed')}"


def other_checkpoint(data: xr.Dataset) -> int | None:
    """The checkpoint that chose the constants, unless it is plainly where the runs are scored."""
    tuned_at = data.attrs.get(TUNED_AT)
    is_plain = COST not in data.coords and tuned_at == data["samples"].values.max()
    return None if tuned_at is None or is_plain else int(tuned_at)


def with_one_text(methods: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """`methods`, of which any one tells how all were tuned, even if they come from many results."""
    texts: dict[str, list[str]] = {}
    for label, data in methods.items():
        if tuned_axes(data):
            texts.setdefault(tuning_text(data), []).append(label)
    if not texts or all({tuning_text(data)} == set(texts) for data in methods.values()):
        return dict(methods)
    text = "; ".join(f"{how} for {', '.join(labels)}" for how, labels in texts.items())
    return {label: data.assign_attrs({_EACH_TUNING: text}) for label, data in methods.items()}


def _axes_to_tune(
    methods: dict[str, xr.Dataset], over: str | Sequence[str] | None
) -> dict[str, list[str]]:
    if over is None:
        return {label: own_axes(data) for label, data in methods.items()}
    names = [over] if isinstance(over, str) else over
    known = {str(dim) for data in methods.values() for dim in data.dims} - {"seed", "samples"}
    for name in names:
        if name not in known:
            raise ValueError(f"the result has no axis {name!r}{suggest(name, sorted(known))}")
    return {label: [name for name in names if name in data.dims] for label, data in methods.items()}


def count_tuning_seeds(available: int, wanted: int | None) -> int:
    """How many of the seeds tune."""
    if available < 2:
        raise ValueError("tuning on held-out seeds needs at least 2 seeds; the result has 1")
    if wanted is not None and integer("the number of tuning seeds", wanted) >= available:
        raise ValueError(
            f"tuning on {wanted} of {available} seeds leaves none to report; use fewer"
        )
    return available // 2 if wanted is None else int(wanted)


def choose(scores: xr.DataArray, axes: list[str]) -> Choice:
    """The choice along `axes`, from the criterion's readings on the tuning seeds."""
    if not axes:
        return Choice({}, xr.DataArray(False), xr.DataArray(False), {})
    runs = scores.reset_coords(drop=True)
    failed = (abs(runs) == np.inf).sum("seed")
    could_win = failed == failed.min(axes)
    mean = (runs.where(np.isfinite(runs), 0) / runs.sizes["seed"]).sum("seed")
    ranked = (-mean if is_maximized(scores) else mean).where(could_win, np.inf)
    is_best = ranked == ranked.min(axes)

    has_rivals = could_win.sum(axes) > 1
    is_missing = has_rivals & (could_win & runs.isnull().any("seed")).any(axes)
    is_near = could_win & (failed < runs.sizes["seed"]) & near_floor(mean, scores)
    is_blurred = ~is_missing & (is_near & is_best).any(axes) & (is_near.sum(axes) > 1)
    doubts = {
        f"the tuning seeds lack readings: {missing_reason(scores)}": is_missing,
        floor_reason(scores, "the mean at each of the best constants"): is_blurred,
    }
    return Choice(
        indices={str(name): index for name, index in ranked.argmin(axes).items()},
        best=is_best & (failed == 0) & ~is_missing & ~is_blurred,
        always_diverges=failed.min(axes) > 0,
        doubts={reason: where for reason, where in doubts.items() if where.any()},
    )


def _held_out(label: str, data: xr.Dataset, choice: Choice, count: int) -> xr.Dataset:
    """The seeds after the first `count`, at the chosen constants."""
    axes = list(choice.indices)
    kept = data.assign_coords(seed=data["seed"]).isel(seed=slice(count, None))
    kept, on_edge = kept.isel(choice.indices), _on_edge(label, data, choice.best, axes)
    kept = kept.assign(on_edge=on_edge | kept["on_edge"] if "on_edge" in kept else on_edge)
    for name, variable in data.data_vars.items():
        order = [dim for dim in variable.dims if dim not in axes]
        kept[name] = kept[name].transpose(*order[:1], ..., *order[1:])
    return as_chosen(label, kept, choice, axes)


def as_chosen(label: str, kept: xr.Dataset, choice: Choice, axes: list[str]) -> xr.Dataset:
    """Runs at the chosen values of `axes`, marked as tuned and without the choices in doubt."""
    if choice.always_diverges.any():
        warn(
            f"{label!r} diverged on a tuning seed at every {' and '.join(map(repr, axes))}"
            f"{in_settings(choice.always_diverges)}; try smaller steps"
        )
    for reason, where in choice.doubts.items():
        kept = withhold(kept, where, f"no constant is chosen, as {reason}", measure_names(kept))
    if choice.doubts:
        is_chosen = ~choice.is_withheld
        for name in set(axes) & set(kept.coords):
            kept.coords[name] = kept[name].variable.where(is_chosen.variable)
        if "diverged" in kept:
            kept["diverged"] = kept["diverged"] & is_chosen
    return kept.assign_attrs(
        method_axes=json.dumps(own_axes(kept)),
        tuned_axes=json.dumps(json.loads(kept.attrs.get("tuned_axes", "[]")) + axes),
    )


def _on_edge(label: str, data: xr.Dataset, best: xr.DataArray, axes: list[str]) -> xr.DataArray:
    """The settings in which all of the `best` cells lie on one edge."""
    flagged = xr.DataArray(False)
    for name in axes:
        grid = data[name].reset_coords(drop=True)
        if grid.dtype.kind not in "iuf" or len(grid) < 2:
            continue
        for side, index in [("smallest", grid.values.argmin()), ("largest", grid.values.argmax())]:
            there = best.any(axes) & ~(best & (grid != grid.values[index])).any(axes)
            flagged = flagged | there
            if there.any():
                warn(
                    f"the tuned {name!r} of {label!r} is on the grid's edge, at its {side} value "
                    f"{value_text(grid[index])}{in_settings(there)}; extend the grid"
                )
    return flagged


def in_settings(holds: xr.DataArray) -> str:
    """The end of a warning about some of the settings."""
    return f" in {int(holds.sum())} of {holds.size} settings" if holds.size > 1 else ""
