"""Any transition kernel as a stream."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from depjax.base import Axis, Key, Params, Sample, State, Stream, trees
from depjax.base.axis import lift
from depjax.base.checks import as_array, holds_numbers, is_abstract, require, widened


class KernelChain(Stream):
    """A stream made from any function that draws the next state, such as a step of MCMC.

        s_t = kernel(key_t, s_{t−1}, θ_t),    x_t = emit(s_t).

    depjax does not know this chain's stationary law, so a sweep takes its measures on a `Reference`
    sample. If the kernel reads the parameters, that sample is drawn anew at every point that is
    measured.

    Args:
        kernel: A JAX function `(key, state, params)` that returns the next state, with the same
            shapes and dtypes. If it is an Equinox module or an `equinox.Partial`, its fields are
            traced and can hold an `Axis`.
        start: The state before the first step, which is any pytree, or a function from a key to
            that state.
        emit: A function from a state to its sample. By default the sample is the state.

    Examples:
        >>> import jax, depjax as dj
        >>> halve = dj.streams.KernelChain(lambda key, state, params: state / 2, start=8.0)
        >>> dj.sample(halve, jax.random.key(0), 3).tolist()
        [4.0, 2.0, 1.0]
    """

    kernel: Callable[[Key, State, Params], State]
    start: State | Callable[[Key], State]
    emit: Callable[[State], Sample] | None

    def __init__(
        self,
        kernel: Callable[[Key, State, Params], State],
        start: State | Callable[[Key], State] | Axis,
        emit: Callable[[State], Sample] | None = None,
    ) -> None:
        require(callable, "kernel must be a function (key, state, params); got {0!r:.60}", kernel)
        if emit is not None:
            require(callable, "emit must be a function of the state; got {0!r:.60}", emit)
        self.kernel, self.emit = kernel, emit
        self.start = lift(lambda one: one if callable(one) else _as_state(one), start)

    def init(self, key: Key) -> State:
        return jax.tree.map(jnp.asarray, self.start(key) if callable(self.start) else self.start)

    def step(self, key: Key, state: State, params: Params) -> tuple[Sample, State]:
        new = self.kernel(key, state, params)
        wanted: Any = jax.tree.structure(state)
        if wanted != (found := jax.tree.structure(new)):
            raise TypeError(
                f"kernel must return the next state alone, like start: {wanted!s:.200}; "
                f"got {found!s:.200}"
            )
        for before, after in zip(jax.tree.leaves(state), jax.tree.leaves(new), strict=True):
            if eqx.is_inexact_array(after) and jnp.issubdtype(jnp.result_type(before), jnp.integer):
                raise TypeError("start holds an integer and kernel returns a float; use 0.0 for 0")
        sample = jax.tree.map(jnp.asarray, new if self.emit is None else self.emit(new))
        return jax.tree.map(lambda x: x if trees.is_key(x) else widened(x), sample), new


def _as_state(start: State) -> State:
    def convert(leaf: object) -> object:
        if trees.is_key(leaf) or is_abstract(leaf):
            return leaf
        if not holds_numbers(array := as_array("start", leaf)):
            raise TypeError(f"start must hold numbers; got {leaf!r:.60}")
        return array

    return jax.tree.map(lambda leaf: lift(convert, leaf), start)
