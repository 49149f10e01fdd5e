"""One method's trials in one setting: which constants to try next, and which have won.

Nothing here runs a method. The search follows one *main* axis, usually the step constant, for each
combination of the other axes. Each such combination is a `Line`, and counts by its best score. A
new line starts where its neighbours suggest, so the step follows a change of the momentum.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from depjax.searches.lines import REFUSED, Line, Score, in_turn
from depjax.searches.scales import Scale

Point = tuple[Any, ...]
"""A label for each tuned axis of a method."""

ROUND = 6
"""The trials that run side by side."""
MOST_REFUSALS = 200
"""After so many refused points in one round, the round runs with the points that it has."""


@dataclasses.dataclass(frozen=True)
class Space:
    """The tuned axes of one method, by their place in a `Point`."""

    grids: Sequence[Sequence[Hashable]]
    scales: Mapping[int, Scale]
    """The scales of the axes that move. The other axes keep to their grids."""
    main: int | None
    looped: Sequence[int]
    """The axes that change the program. All trials of a round agree in these."""

    def round_size(self, trials: int) -> int:
        """How many trials each round has. It never changes, so the rounds share their programs."""
        programs = math.prod(len(self.grids[axis]) for axis in self.looped)
        size = max(min(ROUND // 2, trials // (2 * programs)), 1) if self.looped else ROUND
        return min(size, trials, trials if self.scales else math.prod(map(len, self.grids)))


class Trials:
    """Proposes rounds of points, and keeps their scores.

    Args:
        space: The axes.
        budget: The number of trials.
        accepts: Says whether the method takes a point. A refused point is a bound, and no trial.
    """

    def __init__(self, space: Space, budget: int, accepts: Callable[[Point], bool]) -> None:
        self._space, self._budget, self._accepts = space, budget, accepts
        self.size = space.round_size(budget)
        self.scores: dict[Point, Score] = {}
        self.start = math.nan
        """The criterion's mean before the first sample, with the sign of a score."""
        self._refused: dict[Point, Score] = {}
        self._main = space.main or 0
        self._choices = [axis for axis in range(len(space.grids)) if axis not in space.scales]
        self._lines: dict[Point, Line] = {}
        first = max(budget // 2, self.size) if space.scales else budget
        self._first_grid = _spread(space, first)
        self.best = self._first_grid[0]

    def record(self, scores: Mapping[Point, Score]) -> None:
        """Enter the scores of a round."""
        self.scores |= scores
        self.best = min(self.scores, key=self.scores.__getitem__, default=self.best)
        if self._space.scales:
            groups: dict[Point, dict[float, Score]] = collections.defaultdict(dict)
            for point, score in (self.scores | self._refused).items():
                groups[_with(point, self._main, None)][point[self._main]] = score
            scale = self._space.scales[self._main]
            self._lines = {key: Line(scale, group, self.start) for key, group in groups.items()}

    @property
    def edges(self) -> list[int]:
        """The axes along which the scores may still improve past the last value tried."""
        return [axis for axis in self._space.scales if self._along(axis).is_on_edge]

    def could_win(self, point: Point) -> bool:
        """Whether a trial is a rival. One without readings is not, if a worse one lies between."""
        if self._space.main is None or not self.scores[point].is_withheld:
            return True
        return self._line(point).could_hide_the_best(point[self._space.main])

    def propose(self) -> list[Point]:
        """The points of the next round. There are none once the budget or the space is used up."""
        wanted, points = min(self.size, self._budget - len(self.scores)), list[Point]()
        for _ in range(MOST_REFUSALS):
            for point in self._wishes():
                if len(points) == wanted:
                    return points
                is_known = point in self.scores or point in self._refused or point in points
                if is_known or (points and not self._share_a_program(point, points[0])):
                    continue
                if not self._accepts(point):
                    self._refused[point] = REFUSED
                    self.record({})
                    break  # the new bound changes the wishes
                points.append(point)
            else:
                break
        return points

    def _share_a_program(self, first: Point, second: Point) -> bool:
        return all(first[axis] == second[axis] for axis in self._space.looped)

    def _wishes(self) -> Iterator[Point]:
        """Points in the order of their use. Some have been tried, and some come twice."""
        if self._space.main is None:
            yield from self._first_grid
            return
        if not self.scores:
            yield from self._first_grid
            yield from self._around_first_grid()
            return
        best, line = self.best, self._line(self.best)
        scale = line.scale
        yield from self._untried_choices()

        has_left_grid = not scale.grid[0] < line.best < scale.grid[-1]
        if not has_left_grid and not line.score.diverged:
            yield from self._first_grid
        if line.is_lost or line.is_on_edge:
            count = ROUND if line.is_lost else 2
            yield from self._at(best, itertools.islice(line.outward(), count))
        if self._budget - len(self.scores) <= ROUND:  # the last trials go to the best line
            yield from self._at(best, line.around_best(min(0.1, scale.spacing)))
        for finest in (0.6, 0.3, 0.15):  # no line is polished while another is still coarse
            yield from in_turn(
                self._at(best, line.around_best(finest)),
                self._at(best, itertools.islice(line.outward(), 2)),
                self._rivals(finest),
                *(self._new_lines(axis) for axis in range(len(best)) if axis != self._main),
            )

        # What is left of the budget fills the gaps.
        finest = min(0.02, scale.spacing / 8)
        yield from self._at(best, line.around_best(3 * finest))
        yield from in_turn(*(self._at(x, self._line(x).anywhere(finest)) for x in self._ranked()))

    def _at(self, point: Point, values: Iterable[float]) -> Iterator[Point]:
        """The points of a line with these values on the main axis."""
        return (_with(point, self._main, value) for value in values)

    def _around_first_grid(self) -> Iterator[Point]:
        """Points that fill up the first round, if the first grid is smaller than a round."""
        scale = self._space.scales[self._main]
        refused = {point[self._main]: REFUSED for point in self._refused}
        line = Line(scale, dict.fromkeys(scale.grid, Score(0, False, 0)) | refused, math.nan)
        sides = [line.beyond(side, 0.3 if scale.is_integer else 0.5) for side in (-1, 1)]
        return self._at(self.best, in_turn(*sides, line.anywhere(0.02)))

    def _untried_choices(self) -> Iterator[Point]:
        """A few points of the first grid for each label that no trial has had yet."""
        grid = self._space.scales[self._main].grid
        for axis in self._choices:
            tried = {point[axis] for point in self.scores}
            for label in self._space.grids[axis]:
                if label not in tried:
                    values = grid[len(grid) // 2], grid[0], grid[-1]
                    yield from self._at(_with(self.best, axis, label), values)

    def _rivals(self, finest: float) -> Iterator[Point]:
        """More points for the lines that might overtake the best one if they were finished.

        These are the next two lines, and the best line of each label of an axis that cannot move.
        """
        seen, wishes = set(), []
        for rank, point in enumerate(self._ranked()):
            choice, line = tuple(point[axis] for axis in self._choices), self._line(point)
            if rank and (rank < 3 or choice not in seen) and self._has_reached_the_best(point):
                is_off = line.is_on_edge or line.is_lost
                values = line.outward() if is_off else line.around_best(finest)
                wishes.append(self._at(point, itertools.islice(values, 2)))
            seen.add(choice)
        return itertools.chain(*wishes)

    def _new_lines(self, axis: int) -> Iterator[Point]:
        """Three points for each of a few other values of an axis that is not the main one."""
        values, steps = self._space.grids[axis], self._space.scales[self._main]
        if axis in self._space.scales:
            line = self._along(axis)
            spacing, ends = line.scale.spacing, {-1: line.values[0], 1: line.values[-1]}
            sides = [side for side in line.open_sides if ends[side] == line.best]
            beyond = [next(line.beyond(side, max(spacing, line.last_step))) for side in sides]
            values = [*beyond, *itertools.islice(line.around_best(0.6 * spacing), 2)]
        for value in values:
            point = _with(self.best, axis, value)
            if not self._has_reached_the_best(point):
                middle = self._expected_position(point, axis)
                yield from self._at(point, (steps.value(middle + x) for x in (0, -0.4, 0.4)))

    def _expected_position(self, point: Point, axis: int) -> float:
        """Where the best value of the main axis should lie, to judge by the two best lines."""
        main, scale = self._main, self._space.scales.get(axis)
        position = self._space.scales[main].position
        first, *others = self._neighbours(axis)
        if scale is None or not others or self._line(others[0]).score.diverged:
            return position(first[main])
        run = scale.position(others[0][axis]) - scale.position(first[axis])
        slope = (position(others[0][main]) - position(first[main])) / run
        shift = scale.position(point[axis]) - scale.position(first[axis])
        return position(first[main]) + min(max(slope, -1), 1) * shift

    def _has_reached_the_best(self, point: Point) -> bool:
        """Whether a point's line has been tried near the best point, or has moved by itself.

        The lines of a first grid that was far off have not, so they say nothing about their axes.
        """
        if _with(point, self._main, None) not in self._lines:
            return False
        line, value = self._line(point), self.best[self._main]
        is_near = min(line.scale.distance(x, value) for x in line.values) < 0.5
        has_moved = not set(line.values) <= set(line.scale.grid)
        return is_near or (not line.is_lost and (has_moved or not line.is_on_edge))

    def _ranked(self) -> list[Point]:
        """The best point of each line, from the best line down."""
        ranked = sorted(self._lines.items(), key=lambda item: item[1].score)
        return [_with(key, self._main, line.best) for key, line in ranked]

    def _neighbours(self, axis: int) -> list[Point]:
        """The best points of the lines that differ from the best line along one axis alone."""
        best = self.best
        fixed = [i for i in range(len(best)) if i not in (axis, self._space.main)]
        alike = [point for point in self._ranked() if all(point[i] == best[i] for i in fixed)]
        return list(filter(self._has_reached_the_best, alike))

    def _along(self, axis: int) -> Line:
        """The line through the best point. Along another axis, each value has its best score."""
        if axis == self._space.main:
            return self._line(self.best)
        scores = {point[axis]: self._line(point).score for point in self._neighbours(axis)}
        return Line(self._space.scales[axis], scores, self.start)

    def _line(self, point: Point) -> Line:
        return self._lines[_with(point, self._main, None)]


def _with(point: Point, axis: int, label: object) -> Point:
    return (*point[:axis], label, *point[axis + 1 :])


def _spread(space: Space, count: int) -> list[Point]:
    """At most `count` points of the first grid: its middle, and then always the farthest."""
    grids = [space.scales[i].grid if i in space.scales else x for i, x in enumerate(space.grids)]
    lengths = np.array(list(map(len, grids)))
    places = np.indices(tuple(lengths)).reshape(len(grids), -1).T
    is_ordered = np.array([axis in space.scales for axis in range(len(grids))])
    picked, nearest = [lengths // 2], np.full(len(places), np.inf)
    while len(picked) < min(count, len(places)):
        steps = abs(places - picked[-1])
        distances = np.where(is_ordered, steps / lengths, steps > 0)
        nearest = np.minimum(nearest, np.square(distances).sum(axis=1))
        picked.append(places[nearest.argmax()])
    return [tuple(grid[i] for grid, i in zip(grids, place, strict=True)) for place in picked]
