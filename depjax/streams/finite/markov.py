"""A finite Markov chain with any transition matrix."""

import math
from collections.abc import Hashable
from typing import NoReturn

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array
from scipy.sparse import csr_array

from depjax.base import Axis, BlockStream, Key, Params, Sample, trees
from depjax.base.axis import lift
from depjax.base.checks import integer, is_abstract, real, require
from depjax.streams.finite import powers
from depjax.streams.finite.alias import random_words
from depjax.streams.finite.spectrum import absolute_gap
from depjax.streams.finite.structure import closed_classes
from depjax.streams.finite.table import as_table, by_state, num_rows
from depjax.streams.finite.transition import Matrix, Transition


class MarkovChain(BlockStream):
    """A finite Markov chain with any transition matrix P.

        P(X_{t+1} = j | X_t = i) = P_ij,    x_{t+1} = values[X_{t+1}].

    The chain takes memory in proportion to the nonzero entries of P, and a step costs the same for
    any number of states.

    Several states may share a value. The samples are then a function of a hidden chain, as in
    Assumption 2.3(i), and the hidden chain's `delta` is an upper bound on equation (10).

    A chain with several closed classes has many stationary laws, and you must choose one with
    `stationary`. Until you do, the chain starts at a uniformly drawn state, `stationary()` and
    `law` raise an error, and `delta` is 1, which is its value for the least favourable law.

    Args:
        transition: P, as nested lists, an array, a DataFrame or a SciPy sparse matrix, or an `Axis`
            of them. Each row must sum to 1 within 1e-4, and is then rescaled. If P has labels, its
            columns and any labelled `values` and `stationary` are put in the order of its rows.
        values: An array, or a pytree of arrays, with one row for each state. By default the chain
            emits the index of its state.
        start: The index of the state before the first step. By default it is drawn from π.
        stationary: The stationary law π, if you know it or must choose it. The chain checks that πP
            = π. With at most 2,048 states, it also solves for π itself and compares the two.

    Examples:
        >>> import depjax as dj
        >>> chain = dj.MarkovChain([[0.9, 0.1], [0.3, 0.7]], values=[-1.0, 3.0])
        >>> chain.stationary(), round(chain.delta(1), 6), chain.mixing_time()
        (array([0.75, 0.25]), 0.45, 3)
    """

    transition: Transition
    values: Sample
    start: np.int32 | None

    def __init__(
        self,
        transition: Matrix | Transition | Axis,
        values: Sample = None,
        start: int | Axis | None = None,
        stationary: npt.ArrayLike | None = None,
    ) -> None:
        self.transition = lift(
            lambda one: one if isinstance(one, Transition) else Transition(one, stationary),
            transition,
        )
        self.values = None if values is None else as_table(by_state(values, self.transition))
        states = lift(lambda one: one.num_states, self.transition)
        require(
            lambda rows, states: rows == states,
            "values has {0} rows, but the chain has {1} states; give one row for each state",
            states if values is None else lift(num_rows, self.values),
            states,
        )
        self.start = as_row("start", start, states)

    def init(self, key: Key) -> Array:
        if self.start is None:
            return self.transition.first(key)
        return jnp.asarray(self.start, jnp.int32)

    def noise(self, key: Key, n: int) -> Array:
        return random_words(key, n)

    def advance(self, noise: Array, state: Array, params: Params) -> tuple[Sample, Array]:
        state = self.transition.next(state, noise)
        sample = state if self.values is None else trees.take(self.values, state)
        return sample, state

    def index(self, state: Array) -> Array:
        """Return the number of the row of `values` that the stream emitted last."""
        return state

    def law(self, params: Params = None) -> tuple[Sample, Array]:
        """Return every state's value, and the weights π."""
        if self._single().weights is None:
            self._refuse_law()
        indices = jnp.arange(self.transition.num_states, dtype=jnp.int32)
        samples = indices if self.values is None else self.values
        return samples, jnp.asarray(self.transition.weights)

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The names of the states in order, if the transition matrix was a labelled table."""
        return self._single().labels

    def matrix(self) -> csr_array:
        """Return P, as a SciPy sparse array in float64."""
        return self._single().matrix()

    def stationary(self) -> np.ndarray:
        """Return the law π that satisfies πP = π, in float64."""
        law = self._single().stationary()
        if law is None:
            self._refuse_law()
        return law

    def delta(self, lag: int, starts: npt.ArrayLike | None = None) -> float:
        """Return the largest total-variation distance from a row of P^lag to π: equation (10).

        Args:
            lag: The number of steps.
            starts: The starting states to consider. By default all are. A chain of more than 2,048
                states is followed step by step from each start, and a job that would take more than
                a few minutes is refused.
        """
        lag, rows = integer("lag", lag, at_least=0), self._rows(starts)
        if self._is_ambiguous():
            return 1.0
        return powers.distance(self.matrix(), self.stationary(), lag, rows)

    def mixing_time(self, eps: float = 0.25, starts: npt.ArrayLike | None = None) -> float:
        """Return the least lag with `delta(lag, starts)` ≤ `eps`, or infinity if there is none."""
        eps, rows = real("eps", eps, at_least=1e-14), self._rows(starts)
        if self._is_ambiguous():
            return math.inf if eps < 1 else 0
        return powers.first_lag(self.matrix(), self.stationary(), eps, rows)

    @property
    def relaxation_time(self) -> float | None:
        """The relaxation time, 1 / (spectral gap) steps.

        It is None for a chain of more than 1,024 states, and for a gap that float64 cannot resolve.
        """
        transition = self.transition
        if isinstance(transition, Axis) or is_abstract(transition) or transition.num_states > 1024:
            return None
        gap = absolute_gap(self.matrix())
        if gap is None:
            return None
        return 1 / gap if gap else math.inf

    def _single(self) -> Transition:
        if isinstance(self.transition, Axis):
            raise ValueError(
                f"this chain holds the axis {self.transition.name!r}; build it from one matrix"
            )
        return self.transition

    def _rows(self, starts: npt.ArrayLike | None) -> np.ndarray:
        n = self._single().num_states
        if starts is None:
            return np.arange(n)
        rows = [integer("starts", one, at_least=0, at_most=n - 1) for one in np.ravel(starts)]
        if not rows:
            raise ValueError("starts is empty; list at least one state")
        return np.array(rows)

    def _is_ambiguous(self) -> bool:
        return self.transition.weights is None and closed_classes(self.matrix()).max() > 0

    def _refuse_law(self) -> NoReturn:
        raise ValueError(
            "this chain has no single stationary law: it is reducible, or too nearly so for "
            "float64 (depjax.theory.diagnose tells which); choose one with stationary=[...]"
        )


def as_row(name: str, index: int | Axis | None, rows: int | Axis) -> np.int32 | None:
    """Check the index of one of `rows` states, or None. It is traced, so it never recompiles."""
    if index is None:
        return None
    index = integer(name, index, at_least=0)
    require(np.less, name + " must be the index of a state, below {1}; got {0}", index, rows)
    return lift(np.int32, index)
