"""Walker's alias method for many discrete laws at once: a draw costs the same for any size.

Each law gets a power of two of slots, so the low bits of 64 random bits pick a slot with no bias
and the rest toss its coin against an integer threshold. A probability is met to within 2⁻⁶⁴ plus
its own rounding error, and an outcome of probability 0 is never drawn.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from depjax.base import Key, trees

_CHUNK = 2**20  # slots built at a time, which bounds the temporary arrays


def random_words(key: Key, n: int) -> Array:
    """Two random 32-bit words for each of n draws.

    One hash gives two words. `jax.random.bits` folds them into one, while a split keeps both.
    """
    return jax.random.key_data(jax.random.split(key, n))[:, :2]


class AliasTable(eqx.Module):
    """Law i gives `outcomes[j]` with `probabilities[j]`, for indptr[i] ≤ j < indptr[i + 1].

    Attributes:
        rows: For each law, its first slot and its number of slots less one.
        slots: For each slot, the high and low words of its threshold, its outcome and its alias.
    """

    rows: np.ndarray
    slots: np.ndarray

    def __init__(self, indptr: np.ndarray, outcomes: np.ndarray, probabilities: np.ndarray) -> None:
        counts = np.diff(indptr)
        widths = 2 ** np.ceil(np.log2(counts)).astype(np.int64)
        firsts = np.cumsum(widths) - widths
        if widths.sum() >= 2**31:
            raise ValueError(
                f"{len(outcomes):,} nonzero probabilities are too many; the most is 2³⁰"
            )
        slots = np.empty((widths.sum(), 4), np.uint32)
        for width in np.unique(widths):
            group, place = np.flatnonzero(widths == width), np.arange(width)
            for laws in np.array_split(group, min(len(group), 1 + len(group) * width // _CHUNK)):
                used = place < counts[laws, None]
                source = indptr[laws, None] + np.where(used, place, 0)
                masses = np.where(used, probabilities[source], 0)
                slots[firsts[laws, None] + place] = _fill(outcomes[source], masses)
        self.rows = np.stack([firsts, widths - 1], axis=1).astype(np.uint32)
        self.slots = slots

    def draw(self, law: ArrayLike, words: Array) -> Array:
        """One int32 outcome of law number `law`, from one row of `random_words`."""
        high, low = words
        first, mask = trees.take(self.rows, law)
        limit_high, limit_low, own, alias = trees.take(self.slots, first + (low & mask))
        below = (high < limit_high) | ((high == limit_high) & (low < limit_low))
        return jnp.where(below, own, alias).astype(jnp.int32)


def _fill(outcomes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The slots of several laws of one width.

    Lay the deficits of the light slots end to end, and likewise the surpluses of the heavy ones.
    A light slot's alias is the heavy slot beside the start of its deficit. A heavy slot that so
    gives more than its surplus takes the difference from the next heavy slot. A light slot's
    threshold is its own mass, so rounding in the sums never touches a small probability.
    """
    count, width = probabilities.shape
    law, place = np.arange(count)[:, None], np.arange(width)
    order = np.argsort(-probabilities, axis=1)
    outcomes, mass = outcomes[law, order], probabilities[law, order] * width
    last_heavy = np.maximum(np.sum(mass >= 1, axis=1, keepdims=True) - 1, 0)
    surplus = np.cumsum(np.maximum(mass - 1, 0), axis=1)
    deficit = np.cumsum(np.pad(np.maximum(1 - mass, 0), [(0, 0), (1, 0)]), axis=1)

    def search(table: np.ndarray, queries: np.ndarray, right: bool) -> np.ndarray:
        """`np.searchsorted` in each row, by one call on the pairs (row number, value).

        NumPy orders complex numbers as such pairs. Adding an offset to each row would round.
        """
        keys = (law + 1j * table).ravel()
        found = np.searchsorted(keys, law + 1j * queries, "right" if right else "left")
        return np.minimum(found - law * table.shape[1], table.shape[1] - 1)

    light = place > last_heavy
    overdraft = deficit[law, search(deficit, surplus, right=False)] - surplus
    keep = np.where(light, mass, 1 - np.clip(overdraft, 0, 1))
    donor = np.where(light, search(surplus, deficit[:, :-1], right=True), place + 1)
    alias = np.where(keep < 1, outcomes[law, np.minimum(donor, last_heavy)], outcomes)
    limit = (np.where(keep < 1, keep, 0) * 2.0**64).astype(np.uint64) & ~np.uint64(width - 1)
    columns = [limit >> np.uint64(32), limit, outcomes, alias]
    return np.stack([column.astype(np.uint32) for column in columns], axis=-1)
