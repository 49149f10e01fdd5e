"""When a block of plain float32 runs has to start keeping remainders.

Keeping them makes a step two to three times slower on a CPU, and most runs never need it. So a
block takes plain steps, and now and then it stops to judge the next one with `rounding.judging`:

    if watch.is_due(t):
        watch = watch.after(t, verdicts, arrays)
    last = min(last, watch.next_look(t))
    take the steps t ≤ i < last, with `keeping_remainders` if watch.is_losing

The steps that are judged do not depend on where the calls end, so neither does the result.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from depjax.loop.rounding import COARSE, ERROR_SHARE, SOUND, STALLED
from depjax.streams.sampling import CHUNK

GROWTH = 2 ** (1 / 3)
"""The ratio of the steps of two regular looks."""
LOOKS = 7
"""One step may be tiny by chance. A loss counts if none of so many, a chunk apart, is sound."""

_NEVER = 2**62


class Watch(NamedTuple):
    """What a block has seen of its steps."""

    is_losing: bool = False
    """Whether the block has to keep remainders from here on."""
    looked_at: int = -1
    """The step that was judged last."""
    suspects: np.ndarray | None = None
    """For each array of each cell, whether it lost a step and has had no sound one since."""
    looks: int = 0
    """How many steps of the suspects were judged."""
    arrays: Sequence[np.ndarray] = ()
    """While there are suspects, the arrays as they were at the last look, with NaN for each entry
    that has moved far since the first."""

    def is_due(self, step: int) -> bool:
        """Whether the block should judge this step before taking it."""
        return step > self.looked_at and self.next_look(step - 1) == step

    def next_look(self, step: int) -> int:
        """The first step after this one that is to be judged."""
        if self.is_losing:
            return _NEVER
        if step < 0:
            return 0
        # At the last step of a chunk, a method that sums gradients in blocks has summed the most.
        chunks = (step + 1) // CHUNK + 1
        if self.suspects is None:
            chunks = _regular(chunks)
        return chunks * CHUNK - 1

    def after(
        self, step: int, verdicts: Sequence[ArrayLike], arrays: Sequence[ArrayLike]
    ) -> "Watch":
        """The watch that has seen this step.

        Args:
            step: The number of steps that were taken before it.
            verdicts: Those of `rounding.judging`, each with the axes of the block's cells.
            arrays: The arrays that were judged, with the same axes in front of their own.
        """
        found = np.concatenate([np.ravel(verdict) for verdict in verdicts])
        if self.suspects is None and not np.any(found >= COARSE):
            return Watch(looked_at=step)
        kept = [np.array(array) for array in arrays]
        if self.suspects is None:
            suspects = found >= COARSE
        else:
            moved = list(map(_moved_far, self.arrays, kept, map(np.size, verdicts)))
            some, every = (np.concatenate([f(x, axis=1) for x in moved]) for f in (np.any, np.all))
            is_harmless = (found == SOUND) | ((found <= COARSE) & some)
            is_harmless |= (found <= STALLED) & every
            suspects = self.suspects & ~is_harmless
            for array, has_moved in zip(kept, moved, strict=True):
                array[has_moved.reshape(array.shape)] = np.nan
        if not suspects.any():
            return Watch(looked_at=step)
        # The first step is usually the longest, so a loss there is not put down to chance.
        is_losing = step == 0 or self.looks + 1 == LOOKS
        return Watch(is_losing, step, suspects, self.looks + 1, [] if is_losing else kept)


def _moved_far(old: np.ndarray, new: ArrayLike, cells: int) -> np.ndarray:
    """For each cell and entry, whether it has moved much further than rounding could hold it back.

    While a slow chain repeats a sample that is fitted already, the steps are tiny but harmless.
    """
    before, after = (np.asarray(x, float).reshape(cells, -1) for x in (old, new))
    largest = np.abs(after).max(1, initial=0, keepdims=True)
    held_back = CHUNK * float(jnp.finfo(old.dtype).eps) / 2 * largest
    with np.errstate(invalid="ignore"):
        return np.isnan(before) | (ERROR_SHARE * np.abs(after - before) > held_back)


def _regular(least: int) -> int:
    """The first of the numbers 1, 2, 3, 4, 6, 8, 11, … that is at least `least`."""
    count = 1
    while count < least:
        count = math.ceil(count * GROWTH)
    return count
