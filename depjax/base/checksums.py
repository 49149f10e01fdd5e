"""Checksums of arrays and of plain data. Saved work holds them, so their form must not change."""

import functools
import hashlib

import jax
import numpy as np
from jaxtyping import ArrayLike

from depjax.base import trees


def digest(*parts: object) -> str:
    """A hash of text, numbers and containers of them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Checksums:
    """Takes the checksums of arrays, and reads each array only once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[ArrayLike, str]] = {}

    def array(self, array: ArrayLike) -> str:
        """An array's dtype, shape and SHA-256."""
        if id(array) not in self._known:
            self._known[id(array)] = array, _checksum(array)  # held, so that its id stays its own
        return self._known[id(array)][1]


@functools.cache
def dtype_name(dtype: np.dtype) -> str:
    """`dtype.name`, which NumPy is slow to find."""
    return dtype.name


def _checksum(array: ArrayLike) -> str:
    array = np.asarray(jax.random.key_data(array) if trees.is_key(array) else array)
    content = np.ascontiguousarray(array.astype(str) if array.dtype.hasobject else array)
    checksum = hashlib.sha256(content.reshape(-1).view(np.uint8).data).hexdigest()
    return f"{dtype_name(array.dtype)}{list(array.shape)} sha256:{checksum}"
