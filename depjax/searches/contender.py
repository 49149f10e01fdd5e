"""One method's part in a search: its trials in each setting, and what they decide."""

import functools
import json
import math
from collections.abc import Callable

import numpy as np
import xarray as xr

from depjax.analysis.results import as_values, is_maximized
from depjax.analysis.tuning import Choice, as_chosen, choose, in_settings
from depjax.base import Axis, Method
from depjax.base.checks import counted, warn
from depjax.searches.family import Family, Setting
from depjax.searches.lines import Score
from depjax.searches.trials import Point, Trials

Outcome = tuple[float, list[Score]]
"""A round in one setting: the criterion's mean at the start, and the score of each trial."""


class Contender:
    """Turns the trials that a method wants into an axis, and the sweep's readings into scores.

    Args:
        family: The method.
        budget: The number of trials in each setting.
        dim: A free name for the axis of trials.
    """

    def __init__(self, family: Family, budget: int, dim: str) -> None:
        self.family, self.dim, self._budget = family, dim, budget
        self._trials = {
            setting: Trials(family.space, budget, functools.partial(family.accepts, setting))
            for setting in family.settings
        }
        self._dims = [axis.name for axis in family.setting_axes]
        self._rounds: list[dict[Setting, list[Point]]] = []
        self._readings: list[xr.DataArray] = []

    @property
    def _size(self) -> int:
        return next(iter(self._trials.values())).size

    def next_round(self) -> Method | Axis | None:
        """The method over its next trials, or None if it has had them all."""
        proposed = {setting: trials.propose() for setting, trials in self._trials.items()}
        if not any(proposed.values()):
            return None
        self._rounds.append(proposed)
        padded = {}  # a short round repeats a point, so that it has the shape of the others
        for setting, points in proposed.items():
            spare = points[-1] if points else self._trials[setting].best
            padded[setting] = points + [spare] * (self._size - len(points))
        return self.family.over(padded, self.dim)

    def record(self, values: xr.DataArray) -> list[Outcome]:
        """Score the latest round by its readings of the criterion."""
        values = as_values(values).transpose(*self._dims, self.dim, "seed", "samples")
        self._readings.append(values.drop_vars(self.dim))
        sign = -1 if is_maximized(values) else 1
        runs = sign * values.values.reshape(len(self._trials), *values.shape[-3:])
        outcomes = [(float(own[0, :, 0].mean()), list(map(_score, own[..., -1]))) for own in runs]
        self.enter(outcomes)
        return outcomes

    def enter(self, outcomes: list[Outcome]) -> None:
        """Take the outcome of the latest round in each setting. The next round follows from it."""
        for (setting, points), outcome in zip(self._rounds[-1].items(), outcomes, strict=True):
            self._trials[setting].start, scores = outcome
            self._trials[setting].record(dict(zip(points, scores, strict=False)))

    @functools.cached_property
    def readings(self) -> xr.DataArray:
        """The criterion in all rounds."""
        joined = xr.concat(
            self._readings, self.dim, coords="minimal", compat="override", join="exact"
        )
        return joined.assign_attrs({k: x for one in self._readings for k, x in one.attrs.items()})

    @functools.cached_property
    def choice(self) -> Choice:
        """What `tune` makes of the trials, with any reason to withhold the choice."""

        def rivals(setting: Setting) -> list[bool]:
            rows = [list(map(self._trials[setting].could_win, x[setting])) for x in self._rounds]
            return [flag for row in rows for flag in row + [False] * (self._size - len(row))]

        last = self.readings.isel(samples=-1)
        counts = xr.Variable([*self._dims, self.dim], self._by_setting(rivals))
        return choose(last.where(counts, -np.inf if is_maximized(last) else np.inf), [self.dim])

    def chosen(self, timed: bool) -> Axis:
        """The method at the best point of each setting."""
        best = {setting: trials.best for setting, trials in self._trials.items()}
        return self.family.chosen(best, self.dim, timed)

    def marked(self, label: str, runs: xr.Dataset, first: xr.Dataset) -> xr.Dataset:
        """The runs of `chosen`, with what `tune` adds to its own. `first` is the first grid."""
        on_edge = xr.DataArray(self._by_setting(lambda _: False), dims=self._dims)
        is_sure = ~self.choice.is_withheld.reset_coords(drop=True)
        for place, axis in enumerate(self.family.axes):
            chosen = functools.partial(self._chosen_label, place, first[axis.name].values)
            runs = runs.assign_coords({axis.name: (self._dims, self._by_setting(chosen))})
            edges = self._by_setting(functools.partial(self._is_on_edge, place))
            there = xr.DataArray(edges, dims=self._dims) & is_sure
            on_edge = on_edge | there
            if there.any():
                warn(
                    f"the tuned {axis.name!r} of {label!r} is on the edge of the values tried in "
                    f"{counted(self._budget, 'trial')}{in_settings(there)}; raise trials, or "
                    "start from a nearer grid"
                )
        runs = runs.assign(on_edge=on_edge.variable)
        runs = as_chosen(label, runs, self.choice, [axis.name for axis in self.family.axes])
        return runs.assign_attrs(trials=json.dumps(self._history()))

    def _chosen_label(self, place: int, coordinate: np.ndarray, setting: Setting) -> object:
        label = self._trials[setting].best[place]
        if place in self.family.space.scales:
            return label
        return coordinate[self.family.axes[place].labels.index(label)]

    def _is_on_edge(self, place: int, setting: Setting) -> bool:
        return place in self._trials[setting].edges

    def _by_setting(self, function: Callable[[Setting], object]) -> np.ndarray:
        """An array with a dimension for each axis of the settings."""
        flat = np.array(list(map(function, self.family.settings)))
        return flat.reshape((*map(len, self.family.setting_axes), *flat.shape[1:]))

    def _history(self) -> list[dict[str, object]]:
        """Every trial, as plain data."""

        def named(axes: list[Axis], labels: Setting) -> dict[str, object]:
            plain = (x if isinstance(x, int | float) else str(x) for x in labels)
            return {axis.name: x for axis, x in zip(axes, plain, strict=True)}

        sign = -1 if is_maximized(self.readings) else 1
        return [
            {
                "setting": named(self.family.setting_axes, setting),
                "constants": named(self.family.axes, point),
                "mean": None if score.is_withheld or score.diverged else sign * score.mean,
                "diverged": score.diverged,
            }
            for setting, trials in self._trials.items()
            for point, score in trials.scores.items()
        ]


def _score(ends: np.ndarray) -> Score:
    """The score of one trial, from the last reading of each tuning seed."""
    finite = ends[np.isfinite(ends)]
    mean = float(finite.mean()) if len(finite) else math.inf
    return Score(int(np.isinf(ends).sum()), bool(np.isnan(ends).any()), mean)
