"""A finite chain whose transition matrix depends on the parameters."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from depjax.base import Axis, BlockStream, Key, Params, Sample, trees
from depjax.base.axis import find_axes, lift
from depjax.prox.compiling import compiled_once
from depjax.streams.finite.checked import CheckedRow
from depjax.streams.finite.markov import MarkovChain, as_row
from depjax.streams.finite.table import as_table, num_rows
from depjax.streams.finite.transition import ROW_SUM_TOLERANCE, as_stochastic
from depjax.streams.noise import fine_uniform, uniform_index


class StateDependentChain(BlockStream):
    """A finite Markov chain whose transition matrix P_θ depends on the current parameters.

    The next state X_{t+1} is drawn from row X_t of P_θ at θ = θ_t. This is the chain of Assumption
    3.6 and equation (17).

    The stationary law π_θ moves with the parameters. The methods follow the mean of ∇ℓ under π_θ,
    which is not the gradient of the mean loss, and is often the gradient of no function at all.
    Theorem 3.8 needs it to be the gradient of some f, and the problem must give that f as its
    `objective`. `depjax.problems.SoftMinimum` is an example.

    Keep the number of states n small: each step evaluates the whole matrix, and `law` solves for
    π_θ in n³ operations.

    A sweep refuses a kernel that is not a stochastic matrix at the problem's start. Compiled code
    cannot raise an error, so a run that meets such a matrix later counts as diverged. Its float
    samples and its law become NaN. The law is also NaN if it is not unique. Call `at(params)` to
    learn what is wrong.

    Args:
        kernel: A function from the parameters to the (n, n) matrix P_θ, in JAX. The fields of an
            Equinox module or an `equinox.Partial` are traced, and can hold an `Axis`.
        values: An array, or a pytree of arrays, whose first axis lists the n states.
        start: The index of the state before the first step. By default it is drawn uniformly,
            since a stream is started without the parameters.

    Examples:
        >>> import jax.numpy as jnp, depjax as dj
        >>> kernel = lambda p: jnp.array([[1 - p, p], [0.5, 0.5]])
        >>> dj.streams.StateDependentChain(kernel, [-1.0, 1.0]).at(0.125).stationary()
        array([0.8, 0.2])
    """

    kernel: Callable[[Params], ArrayLike]
    values: Sample
    start: np.int32 | None

    def __init__(
        self,
        kernel: Callable[[Params], ArrayLike] | Axis,
        values: Sample,
        start: int | Axis | None = None,
    ) -> None:
        self.kernel = lift(_as_kernel, kernel)
        self.values = as_table(values)
        self.start = as_row("start", start, lift(num_rows, self.values))

    def init(self, key: Key) -> Array | CheckedRow:
        if self.start is None:
            row = uniform_index(key, (), num_rows(self.values))
        else:
            row = jnp.asarray(self.start, jnp.int32)
        return row if all(map(_is_float, jax.tree.leaves(self.values))) else CheckedRow(row)

    def noise(self, key: Key, n: int) -> Array:
        """For each step and each state j, 1/E_j with an independent E_j ~ Exp(1).

        The j with the largest P_ij/E_j is then j with probability P_ij, whatever the row.
        """
        return 1 / (1e-30 - jnp.log1p(-fine_uniform(key, (n, num_rows(self.values)))))

    def advance(
        self, noise: Array, state: Array | CheckedRow, params: Params
    ) -> tuple[Sample, Array | CheckedRow]:
        odds = trees.take(self._matrix(params), self.index(state))
        # See `noise`. Searching a cumulative sum would round small probabilities away.
        row = jnp.argmax(odds * noise).astype(jnp.int32)
        valid = _is_stochastic(odds)

        def spoil(leaf: Array) -> Array:
            return jnp.where(valid, leaf, jnp.nan) if _is_float(leaf) else leaf

        sample = jax.tree.map(spoil, trees.take(self.values, row))
        if isinstance(state, CheckedRow):
            return sample, CheckedRow(jnp.where(valid & (state.row >= 0), row, -1))
        return sample, row

    def index(self, state: Array | CheckedRow) -> Array:
        """Return the number of the row of `values` that the stream emitted last."""
        return jnp.maximum(state.row, 0) if isinstance(state, CheckedRow) else state

    def law(self, params: Params) -> tuple[Sample, Array]:
        """Return every state's value, and the weights π_θ."""
        matrix = self._matrix(params)
        return self.values, jnp.where(_is_stochastic(matrix), traced_stationary(matrix), jnp.nan)

    def check_kernel(self, params: Params) -> None:
        """Refuse a P_θ that is not stochastic, and name its first bad row."""
        if not _is_stochastic(matrix := self._matrix(params)):
            as_stochastic(np.asarray(matrix), "the matrix")

    def at(self, params: Params) -> MarkovChain:
        """Return P_θ at fixed parameters as a `MarkovChain`, which checks it and knows its Δ."""
        if axes := find_axes(self):
            raise ValueError(f"this chain holds the axes {list(axes)}; give each one value")
        start = None if self.start is None else int(self.start)
        return MarkovChain(np.asarray(self._matrix(params)), self.values, start)

    @property
    def relaxation_time(self) -> float | None:
        """The kernel's attribute `relaxation_time`, or None if the kernel has none."""
        return getattr(self.kernel, "relaxation_time", None)

    def _matrix(self, params: Params) -> Array:
        if params is None:
            raise TypeError("a state-dependent chain needs the parameters; pass params=")
        matrix, n = jnp.asarray(self.kernel(params), float), num_rows(self.values)
        if matrix.shape != (n, n):
            raise ValueError(
                f"kernel must return shape {(n, n)}, as values has {n} rows; got {matrix.shape}"
            )
        return matrix


def _as_kernel(kernel: object) -> object:
    if not callable(kernel):
        raise TypeError(
            f"kernel must be a function of the parameters; got {kernel!r:.60}. A fixed matrix "
            "goes in a MarkovChain"
        )
    return kernel


def _is_float(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def _is_stochastic(rows: Array) -> Array:
    return jnp.all(rows >= -1e-6) & jnp.all(jnp.abs(rows.sum(-1) - 1) <= ROW_SUM_TOLERANCE)


@compiled_once
def traced_stationary(matrix: Array) -> Array:
    """GTH elimination under trace. It never subtracts, so it is accurate in float32 too."""
    n = len(matrix)
    states = jnp.arange(n)

    def censor(rates: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        out, into = (jnp.where(states > k, line, 0) for line in (rates[k], rates[:, k]))
        leaving = out.sum()
        # A closed class that ends here passes its inflow on, so that later states stay connected.
        onward = jnp.where(leaving > 0, out / jnp.where(leaving > 0, leaving, 1), states == k + 1)
        return rates + jnp.outer(into, onward), (into, leaving)

    def restore(law: Array, step: tuple[Array, ...]) -> tuple[Array, None]:
        k, into, leaving = step
        inflow = jnp.sum(law * into)
        total = inflow + leaving
        return jnp.where(states == k, inflow / total, law * (leaving / total)), None

    _, steps = jax.lax.scan(censor, jnp.maximum(matrix, 0), states[:-1])
    last = (states == n - 1).astype(matrix.dtype)
    return jax.lax.scan(restore, last, (states[:-1], *steps), reverse=True)[0]
