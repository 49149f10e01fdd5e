"""From the outcomes of all contests to ranks, verdicts and a performance profile."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from depjax.analysis import compare, mean_interval
from depjax.arena.contest import HORIZON, JUDGING_SEEDS, Outcome

MARGIN = 0.05
"""Means within this share of each other tie: the grid of constants can move one by that much."""


@dataclasses.dataclass(frozen=True)
class Standings:
    """The outcome of each method on each instance, and each instance's statistical limit."""

    methods: Sequence[str]
    instances: Sequence[str]
    outcomes: Mapping[tuple[str, str], Outcome]
    limits: Mapping[str, float | None]
    new: str | None
    cap: int
    rewards: Sequence[str] = ()
    """The instances on which more is better. Their outcomes hold the reward's negative."""

    @functools.cached_property
    def errors(self) -> xr.DataArray:
        """The errors by method, instance and seed. A method that cannot run has +inf."""
        never = [np.inf] * JUDGING_SEEDS
        rows = [[self.outcomes[m, i].errors or never for i in self.instances] for m in self.methods]
        coords = {"entrant": list(self.methods), "instance": list(self.instances)}
        return xr.DataArray(rows, coords, ["entrant", "instance", "seed"])

    @functools.cached_property
    def beats(self) -> xr.DataArray:
        """Whether the method `entrant` is clearly better than the method `other`, by instance."""
        mine, theirs = xr.broadcast(self.errors, self.errors.rename(entrant="other"))
        lower, higher = mine.mean("seed"), theirs.mean("seed")
        has_ratios = self.errors.min(["entrant", "seed"]) >= 0
        is_close = has_ratios & (lower >= (1 - MARGIN) * higher)
        is_clear = (compare(mine, theirs)["high"] < 0) & ~is_close
        return (lower < higher) & (is_clear | (higher == np.inf))

    @functools.cached_property
    def ranks(self) -> xr.Dataset:
        """The `rank` on each instance and the `mean` of those, each as estimate, low and high.

        The low end is a method's rank if it wins all of its ties, and the high end if it loses them
        all. The estimate counts each tie as half. Methods that fail share the last places.
        """
        low = 1 + self.beats.sum("entrant").rename(other="entrant")
        high = len(self.methods) - self.beats.sum("other")
        rank, failed = (high + low) / 2, self.errors.mean("seed") == np.inf
        ends = [rank, *(rank.where(failed, end) for end in (low, high))]
        ranks = xr.concat(ends, "end").assign_coords(end=["estimate", "low", "high"])
        return xr.Dataset({"rank": ranks, "mean": ranks.mean("instance")})

    @functools.cached_property
    def order(self) -> list[str]:
        """The methods from the best mean rank to the worst."""
        return [self.methods[i] for i in np.argsort(self.ranks["mean"].values[0], kind="stable")]

    @functools.cached_property
    def means(self) -> xr.Dataset:
        """The mean errors, or the mean rewards, with their intervals."""
        is_reward = self.errors["instance"].isin(list(self.rewards))
        return mean_interval(self.errors.where(~is_reward, -self.errors))

    def knows(self, method: str) -> list[str]:
        """All that a method reads beyond the samples, on any instance."""
        return sorted({fact for i in self.instances for fact in self.outcomes[method, i].knows})

    def is_informed(self, method: str) -> bool:
        """Whether a method knows more than the samples and the horizon."""
        return any(fact != HORIZON for fact in self.knows(method))

    def least_error(self, instance: str) -> float | None:
        """The least mean error among the methods that are not informed.

        It is None where ratios to it would mean nothing: for a reward, or for a negative error.
        """
        if instance in self.rewards:
            return None
        plain = [m for m in self.methods if not self.is_informed(m)] or self.methods
        least = min(self.outcomes[method, instance].mean for method in plain)
        is_positive = self.errors.sel(instance=instance).min() >= 0
        return least if is_positive and 0 < least < np.inf else None

    def unit(self, instance: str) -> float | None:
        """The number that errors are divided by: the statistical limit, or the least error."""
        return self.limits[instance] or self.least_error(instance)

    def rival(self, instance: str) -> str | None:
        """The baseline that did best on the tuning seeds, among those that are not informed."""
        able = [m for m in self.methods if m != self.new and not self.outcomes[m, instance].refusal]
        plain = [method for method in able if not self.is_informed(method)] or able
        return min(plain, key=lambda m: self.outcomes[m, instance].tuning_error, default=None)

    def verdict(self, baseline: str, instance: str) -> str | None:
        """Whether the new method "wins", "ties", "loses" or "diverges"; None if one cannot run."""
        assert self.new is not None
        mine, theirs = (self.outcomes[method, instance] for method in (self.new, baseline))
        if mine.refusal or theirs.refusal:
            return None
        if mine.mean == np.inf:
            return "diverges"
        beats = self.beats.sel(instance=instance)
        if beats.sel(entrant=self.new, other=baseline):
            return "wins"
        return "loses" if beats.sel(entrant=baseline, other=self.new) else "ties"

    def profile(self, method: str) -> np.ndarray:
        """A method's error divided by the least error, for each instance, in rising order."""
        least = {instance: self.least_error(instance) for instance in self.instances}
        return np.sort([self.outcomes[method, i].mean / x for i, x in least.items() if x])
