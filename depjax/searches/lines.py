"""Trials that differ along one numeric axis, and the values that are worth trying next."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from depjax.searches.scales import Scale

Item = TypeVar("Item")

LEVEL = 1e-3
"""Two means are level if they differ by less than this share of the best mean, and of its gain."""
ROUNDING = 1e-6
MUCH_WORSE = 5
"""Chance does not make an error this many times the least one."""
FAR = 6
"""A side on which nothing is better is given up so many units from the best value."""


class Score(NamedTuple):
    """What the tuning seeds say of a trial. Less is better, and the fields count in this order."""

    diverged: float
    is_withheld: bool
    mean: float
    """The criterion's mean over the other runs, with its sign changed if more is better."""


REFUSED = Score(math.inf, False, math.inf)
"""The score of constants that a component does not accept."""


class Line:
    """The scores at some values of one axis.

    Args:
        scale: The axis's scale.
        scores: At least one score. Among equal scores, the first counts as the best.
        start: The criterion's mean before the first sample.
    """

    def __init__(self, scale: Scale, scores: Mapping[float, Score], start: float) -> None:
        self.scale, self.scores, self._start = scale, scores, start
        self.values = sorted(scores)
        self.best = min(scores, key=scores.__getitem__)
        self.score = scores[self.best]
        self._gain = start - self.score.mean

    @property
    def is_on_edge(self) -> bool:
        """Whether the best value is the last on a side, and the scores still improve towards it."""
        ends = [self._end(side) for side in self.open_sides]
        return self.best in ends and not self.score.diverged and len(self._level_run()) == 1

    @property
    def is_lost(self) -> bool:
        """Whether no value so far even halves the criterion, and a side is still open."""
        has_halved = self._gain > abs(self._start) / 2 and not self.score.diverged
        return bool(self.open_sides) and not has_halved

    @functools.cached_property
    def open_sides(self) -> list[int]:
        """−1 if a better value may lie below the line, and 1 if above. The nearer side is first.

        A best value inside the line does not close the sides. On a bounded set, steps that are all
        far too long give a plateau, and chance puts dips into that plateau.
        """
        sides = [side for side in (-1, 1) if self._is_open(side)]
        return sorted(sides, key=lambda side: self.scale.distance(self._end(side), self.best))

    def _is_open(self, side: int) -> bool:
        end = self._end(side)
        score, run = self.scores[end], self._level_run()
        if end == (self.scale.lowest if side < 0 else self.scale.highest):
            return False
        if score == REFUSED or score[:2] > self.score[:2]:
            return False
        if self.score.diverged:
            return True
        if self._stands_still(end):
            return all(map(self._stands_still, self.values))
        if end in run:
            return len(run) in (1, len(self.values))
        is_much_worse = 0 < MUCH_WORSE * self.score.mean < score.mean and self._gain > 0
        return not is_much_worse and self.scale.distance(end, self.best) < FAR

    @property
    def last_step(self) -> float:
        """A step half again as long as the gap beside the best value, but at most one unit."""
        gaps = [self.scale.distance(x, self.best) for x in self.values if x != self.best]
        return min(1.5 * min(gaps, default=0), 1)

    def _end(self, side: int) -> float:
        return self.values[0 if side < 0 else -1]

    def _stands_still(self, value: float) -> bool:
        """Whether the runs at a value end about where they began."""
        score = self.scores[value]
        tolerance = LEVEL * max(self._gain, 0) + ROUNDING * abs(self._start)
        return not score.diverged and abs(score.mean - self._start) <= tolerance

    def _level_run(self) -> list[float]:
        """The best value, with its neighbours as far as they score the same."""
        size = abs(self.score.mean)
        tolerance = LEVEL * min(size, abs(self._gain)) + ROUNDING * size

        def is_level(value: float) -> bool:
            score = self.scores[value]
            return score[:2] == self.score[:2] and score.mean <= self.score.mean + tolerance

        runs = (list(run) for _, run in itertools.groupby(self.values, is_level))
        return next(run for run in runs if self.best in run)

    def beyond(self, side: int, step: float) -> Iterator[float]:
        """Values past one end of the line, at distances that start at `step` and grow."""
        position = self.scale.position(self._end(side))
        return (self.scale.value(position + side * steps * step) for steps in (1, 2, 3.5, 5.5))

    def outward(self) -> Iterator[float]:
        """Values past the open sides, first on the side towards which the scores improve."""
        sides, step = self.open_sides, 1 if self.is_lost else 0.5
        if self.scale.is_integer:  # a size a thousand times the user's may not fit in memory
            sides, step = sides[:1] if self.is_on_edge else [], 0.3
        if self.is_on_edge:
            yield from itertools.islice(self.beyond(sides[0], step), 2)
        reaches = [self.scale.distance(self._end(side), self.best) for side in sides]
        steps = [min(max(reach, step), 1.5) for reach in reaches]
        yield from in_turn(*map(self.beyond, sides, steps))

    def around_best(self, finest: float) -> Iterator[float]:
        """Values that halve the gaps beside the best value, until none is wider than `finest`."""
        run = self._level_run()
        beside = {self.best} | ({run[0], run[-1]} if len(run) > 1 else set())
        gaps = [gap for gap in itertools.pairwise(self.values) if beside & set(gap)]
        if self._stands_still(self.best):  # nothing is to be found among such values
            gaps = [gap for gap in gaps if not set(gap) <= set(run)]
        return self._halving(gaps, finest, pull=0)

    def anywhere(self, finest: float) -> Iterator[float]:
        """Values that halve all gaps, first those that are wide and near the best value."""
        return self._halving(list(itertools.pairwise(self.values)), finest, pull=2)

    def _halving(
        self, gaps: list[tuple[float, float]], finest: float, pull: float
    ) -> Iterator[float]:
        scale = self.scale

        def urgency(gap: tuple[float, float]) -> float:
            away = min(scale.distance(end, self.best) for end in gap)
            return scale.distance(*gap) / (away + 0.3) ** pull

        gaps = [gap for gap in gaps if any(self.scores[end] != REFUSED for end in gap)]
        while gaps:
            low, high = gap = max(gaps, key=urgency)
            gaps.remove(gap)
            middle = scale.value((scale.position(low) + scale.position(high)) / 2)
            if scale.distance(low, high) > finest and low < middle < high:
                yield middle
                gaps += [(low, middle), (middle, high)]

    def could_hide_the_best(self, value: float) -> bool:
        """Whether no trial with readings lies between a value and the best one."""
        low, high = sorted((value, self.best))
        return all(self.scores[x].is_withheld for x in self.values if low < x < high)


def in_turn(*sources: Iterable[Item]) -> Iterator[Item]:
    """The first item of each source, then the second of each, and so on."""
    for items in itertools.zip_longest(*sources):
        yield from (item for item in items if item is not None)
