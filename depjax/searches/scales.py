"""The values that a numeric axis may take, and how far apart two of them are."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Collection, Sequence
from typing import Literal

LARGEST = 1e18
"""No value goes beyond this one or its inverse, so that float32 still holds the square."""
NEAREST_TO_ONE = 1 - 1e-6
"""Closer to 1, float32 rounds a momentum's distance from 1 away."""

_FRACTIONS = {"momentum", "decay", "rho", "fraction", "b1", "b2", "b3", "beta", "beta1", "beta2"}
STEPS = {"learning_rate", "lr", "c", "step", "step_size"}
"""The usual names of a step constant."""


@dataclasses.dataclass(frozen=True)
class Scale:
    """Gives each value a position, on which one unit is about a factor of ten.

    The position of a positive number is its logarithm. That of a fraction also stretches the
    distance to 1, so that 0.9, 0.99 and 0.999 are one unit apart. A signed number has a position
    that is linear near its grid.
    """

    grid: Sequence[float]
    """The values that the user gave, in rising order."""
    kind: Literal["positive", "fraction", "signed"]
    is_integer: bool
    lowest: float
    highest: float

    def position(self, value: float) -> float:
        """Where a value lies."""
        if self.kind == "signed":
            return math.asinh(value / self._span)
        below, above = self._margins
        rest = 1 + above - value if self.kind == "fraction" else 1
        return math.log10((value + below) / rest)

    def value(self, position: float) -> float:
        """The allowed value that is nearest to a position, rounded to about three digits."""
        position = min(max(position, -30), 30)
        if self.kind == "signed":
            exact = self._span * math.sinh(position)
            size = max(abs(exact), self._span)
        else:
            ratio, (below, above) = 10**position, self._margins
            exact = ratio - below
            size = abs(exact)
            if self.kind == "fraction":
                exact = (ratio * (1 + above) - below) / (1 + ratio)
                size = min(abs(exact), abs(1 - exact))
        digits = 2 - math.floor(math.log10(size or 1))
        rounded = round(exact, min(digits, 0) if self.is_integer else digits)
        allowed = min(max(rounded, self.lowest), self.highest)
        return int(allowed) if self.is_integer else float(allowed)

    def distance(self, first: float, second: float) -> float:
        """How many units lie between two values."""
        return abs(self.position(first) - self.position(second))

    @functools.cached_property
    def spacing(self) -> float:
        """The usual distance between neighbours in the user's grid, within 0.1 and 1."""
        gaps = list(map(self.distance, self.grid, self.grid[1:]))
        return min(max(statistics.median(gaps), 0.1), 1) if gaps else 0.5

    @functools.cached_property
    def _span(self) -> float:
        return self.grid[-1] - self.grid[0] or abs(self.grid[0]) or 1

    @functools.cached_property
    def _margins(self) -> tuple[float, float]:
        """Small shifts that give 0 and 1 a finite position, if the grid holds them."""
        below = min((x for x in self.grid if x > 0), default=1) / 3
        above = min((1 - x for x in self.grid if x < 1), default=1) / 3
        return below if self.grid[0] == 0 else 0, above if self.grid[-1] == 1 else 0


def scale_of(
    values: Sequence[float],
    names: Collection[str],
    is_integer: bool,
    bounds: tuple[float, float] | None,
    samples: int,
) -> Scale:
    """The scale for an axis's first grid.

    Args:
        values: The first grid.
        names: The axis's name, and the names of the arguments that the axis is given for.
        is_integer: Whether only whole numbers will do.
        bounds: The least and the greatest value that the user allows.
        samples: The horizon. A whole number counts samples or steps, so none larger is tried.
    """
    grid = sorted(values)
    low, high = bounds or (-math.inf, math.inf)
    kind: Literal["positive", "fraction", "signed"]
    if grid[0] < 0 or -math.inf < low < 0:
        kind, lowest, highest = "signed", -LARGEST, LARGEST
    elif not is_integer and (high == 1 or (not bounds and _is_fraction(grid, names))):
        kind, lowest, highest = "fraction", 1e-6, NEAREST_TO_ONE
    else:
        kind, lowest, highest = "positive", 1 / LARGEST, LARGEST
    if is_integer:
        lowest = max(lowest, -samples if kind == "signed" else 1)
        highest = samples if high == math.inf else highest
        low, high = math.ceil(max(low, -LARGEST)), math.floor(min(high, LARGEST))
    lowest, highest = min(max(lowest, low), grid[0]), max(min(highest, high), grid[-1])
    return Scale(grid, kind, is_integer, lowest, highest)


def _is_fraction(grid: Sequence[float], names: Collection[str]) -> bool:
    """Whether a grid is that of a momentum, by its name or by ending just below 1."""
    if grid[-1] > 1 or STEPS & set(names):
        return False
    return bool(_FRACTIONS & set(names)) or 0.9 <= grid[-1] < 1
