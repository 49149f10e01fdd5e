"""NumPy arrays reach JAX with their present values, and in the present precision.

JAX remembers what it made of a NumPy array, by the array's identity alone, for as long as any trace
holds the result. An array that has since changed in place then keeps its old values, and one that
was used in float32 stays so under x64. No setting turns that off, and `jax.clear_caches` does not
reach a trace that a program still holds.

JAX drops such an entry when a weak reference tells it that the result has died. Giving it that
notice early costs one more conversion, and leaves every existing trace as it is.
"""

import contextlib
import functools
import gc
import weakref
from collections.abc import Iterator

import jax
import numpy as np


@contextlib.contextmanager
def converting_anew() -> Iterator[None]:
    """A context that neither uses JAX's earlier conversions nor leaves any of its own."""
    _forget_conversions()
    try:
        yield
    finally:
        _forget_conversions()


@contextlib.contextmanager
def in_precision(is_float64: bool = True) -> Iterator[None]:
    """`jax.enable_x64`, for code whose NumPy arrays may also be used in the other precision."""
    changes = is_float64 != (jax.dtypes.canonicalize_dtype(np.float64) == np.float64)
    with jax.enable_x64(is_float64), converting_anew() if changes else contextlib.nullcontext():
        yield


def _forget_conversions() -> None:
    for table in _tables():
        for reference in gc.get_referents(table):
            if isinstance(reference, weakref.ref) and reference.__callback__ is not None:
                reference.__callback__(reference)


@functools.cache
def _tables() -> list[object]:
    """JAX's tables of conversions, found as the holders of weak references to a converted array."""
    array = np.zeros(2, np.float32)
    (result,) = jax.make_jaxpr(lambda: jax.lax.neg(array))().consts
    references = [x for x in weakref.getweakrefs(result) if x.__callback__ is not None]
    holders = gc.get_referrers(*references)
    return [holder for holder in holders if type(holder).__module__.startswith("jaxlib")]
