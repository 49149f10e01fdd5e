"""The bias that dependence puts into a stochastic gradient, beside the paper's bounds on it."""

from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from depjax.base import Key, Measure, Params, Sample, State, Stream, trees
from depjax.base.checks import integer, real
from depjax.base.measures import as_rule
from depjax.base.protocols import StreamWithDelta, StreamWithLaw
from depjax.loop.cell import Carry, Cell, Noise
from depjax.measures.moreau import proximal_point
from depjax.methods import Gradient
from depjax.optim import sgd
from depjax.problems import Problem
from depjax.streams import MarkovChain, Refresh
from depjax.streams.sampling import offers
from depjax.theory.bounds import whole_numbers
from depjax.theory.constants import Constants, refuse_axes

_LONGEST_LAG = 10**6


class Bias(NamedTuple):
    """A bias at each lag, the standard error of that measurement, and the bound on it."""

    measured: np.ndarray
    error: np.ndarray
    bound: np.ndarray


def gradient_bias(
    problem: Problem, stream: Stream, constants: Constants, params: Params, lags: ArrayLike
) -> Bias:
    """Proposition C.2: the worst bias of the gradient at a fixed θ, k + 1 steps after a state.

        max_i ‖(P^{k+1}G)(θ, i) − ∇f(θ)‖  ≤  2L·Δ(k + 1).                              (47)

    The left side is computed exactly, so `error` is 0. The bound with the lag k + 1 needs bounded
    gradients, which is case (ii) of Assumption 2.3. The paper prints that lag for case (i), where
    the bound is false.

    Args:
        problem: A problem without axes.
        stream: A `MarkovChain` or `Refresh`.
        constants: The problem's `Constants`.
        params: θ.
        lags: k, one or several, up to 10⁶.

    Returns:
        The arrays `measured`, `error` and `bound`, in the shape of `lags`.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: w * x, init=0.0)
        >>> constants = dj.theory.Constants(1, gradient_bound=1, gradient_lipschitz=0, gap=0)
        >>> gradient_bias(problem, dj.Refresh([-1.0, 1.0], 2), constants, 0.0, [0, 1]).measured
        array([0.5 , 0.25])
    """
    lags, problem = _checked(problem, stream, lags), problem.under(stream)
    if not isinstance(stream, MarkovChain | Refresh):
        raise TypeError(f"stream must be a MarkovChain or Refresh; got {type(stream).__name__}")
    gradients = np.asarray(_gradients(problem, stream, trees.as_floats(params)), np.float64)
    centred = gradients - stream.stationary() @ gradients
    if isinstance(stream, Refresh):
        worst = np.linalg.norm(centred, axis=1).max()
        measured = worst * (1 - 1 / stream.relaxation_time) ** (lags + 1)
    else:
        matrix, path = stream.matrix(), []
        for _ in range(lags.max() + 1):
            centred = matrix @ centred
            path.append(np.linalg.norm(centred, axis=1).max())
        measured = np.array(path)[lags]
    return Bias(
        measured, np.zeros_like(measured), 2 * constants.gradient_bound * _deltas(stream, lags)
    )


def key_lemma_bias(
    problem: Problem,
    stream: Stream,
    constants: Constants,
    params: Params,
    lags: ArrayLike,
    learning_rate: float,
    key: Key,
    runs: int = 4096,
) -> Bias:
    """Lemma 2.4: the bias along the direction that the proofs use, after k steps of Algorithm 1.

        |E[⟨θ̂_t − θ_t, G(θ_t, x_{t+1}) − ∇f(θ_t)⟩ | F_{t−k}]|
            ≤  4L²/(ρ̂ − ρ)·Δ(k + 1) + 2L(L₁ + ρ̂)/(ρ̂ − ρ)·E[Σ_s α·‖G(θ_s, x_{s+1})‖ | F_{t−k}].

    Both expectations are means over `runs` branches, which all begin at one θ_{t−k} and one state
    of the stream. Choose that state with the stream's `start`. With a penalty, L_r is added to L
    and to ‖G‖.

    The paper's (11) has ∇f outside the expectation, and the lemma is false in that form. Here ∇f
    is inside.

    Args:
        problem: A problem without axes.
        stream: A stream with `law` and `delta`.
        constants: The problem's `Constants`.
        params: θ_{t−k}, inside the set.
        lags: k, one or several, up to 10⁶.
        learning_rate: The constant step α.
        key: A JAX random key.
        runs: The number of branches.

    Returns:
        The arrays `measured`, `error` (its standard error) and `bound`, in the shape of `lags`.

    Examples:
        >>> import jax, depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 1.0, dj.Box(-1, 1), smoothness=1)
        >>> stream = dj.Refresh([-1.0, 1.0], 4, start=0)
        >>> constants = dj.theory.Constants(1, gradient_bound=2, gradient_lipschitz=1, gap=1)
        >>> bias = key_lemma_bias(problem, stream, constants, 1.0, 0, 0.1, jax.random.key(0))
        >>> print(f"{bias.measured:.0%} {bias.bound:.0f}")
        2...% 6
    """
    lags, problem = _checked(problem, stream, lags), problem.under(stream)
    if not offers(stream, "delta") or not offers(stream, "law"):
        raise TypeError(
            f"stream must have a law and an exact delta, unlike {type(stream).__name__}"
        )
    known = cast(StreamWithDelta, stream)
    refuse_axes("learning_rate", learning_rate)
    step, runs = real("learning_rate", learning_rate, above=0), integer("runs", runs, at_least=2)
    params, distinct = trees.as_floats(params), np.unique(lags)
    if not np.isfinite(problem.regularizer.value(params)):
        raise ValueError("params must lie inside the problem's set")
    numbers = jnp.asarray(step), jnp.asarray(constants.rho_hat)
    branches = _branch(problem, known, params, jnp.asarray(distinct), *numbers, key, runs)
    if np.isnan(branches[0]).any():
        raise ValueError("the proximal point was not found; check the problem's smoothness")
    index = np.searchsorted(distinct, lags)
    products, lengths = (np.asarray(x, np.float64).T[index] for x in branches)
    speed, margin = constants.speed, constants.rho_hat - constants.smoothness
    travel = step * (lengths.mean(-1) + lags * constants.penalty_lipschitz)
    drift = 2 * speed * (constants.gradient_lipschitz + constants.rho_hat) * travel
    bound = (4 * speed**2 * _deltas(known, lags) + drift) / margin
    return Bias(np.abs(products.mean(-1)), products.std(-1, ddof=1) / np.sqrt(runs), bound)


def _checked(problem: Problem, stream: Stream, lags: ArrayLike) -> np.ndarray:
    refuse_axes("the problem", problem)
    refuse_axes("the stream", stream)
    return whole_numbers("lags", lags, 0, _LONGEST_LAG)


def _deltas(stream: StreamWithDelta, lags: np.ndarray) -> np.ndarray:
    return np.reshape([stream.delta(int(lag) + 1) for lag in lags.flat], lags.shape)


@eqx.filter_jit
def _gradients(problem: Problem, stream: StreamWithLaw, params: Params) -> Array:
    return jax.vmap(lambda x: ravel_pytree(problem.gradient(params, x))[0])(stream.law(params)[0])


class _Keyed(Stream):
    """A stream whose noise is a key a step. For thousands of branches, chunks would be large."""

    stream: StreamWithLaw

    def init(self, key: Key) -> PyTree:
        return self.stream.init(key)

    def step(self, key: Key, state: State, params: Params) -> tuple[PyTree, PyTree]:
        return self.stream.step(key, state, params)


class _Travel(Measure):
    """Σ_s ‖G(θ_s, x_{s+1})‖."""

    def init(self, problem: Problem, params: Params, sample: Sample) -> Array:
        return jnp.zeros_like(trees.norm(params))

    def update(
        self, problem: Problem, params: Params, state: State, sample: Sample, memory: Array
    ) -> Array:
        return memory + trees.norm(problem.gradient(params, sample))


@eqx.filter_jit
def _branch(
    problem: Problem,
    stream: StreamWithLaw,
    params: Params,
    lags: Array,
    step: Array,
    rho_hat: Array,
    key: Key,
    runs: int,
) -> tuple[Array, Array]:
    """For each run and each of the increasing `lags`, the inner product and Σ‖G‖ so far."""
    start_key, runs_key = jax.random.split(key)
    cell = Cell(
        problem, _Keyed(stream), Gradient(sgd, learning_rate=step), {"": as_rule(_Travel())}
    )

    def run(key: Key) -> tuple[Array, Array]:
        def descend(t: Array, carry: Carry) -> Carry:
            return cell.step(Noise(jax.random.fold_in(key, t)), carry)

        def read(carry: Carry, span: tuple[Array, Array]) -> tuple[Carry, PyTree]:
            carry = jax.lax.fori_loop(*span, descend, carry)
            params = carry.params
            sample, _ = stream.step(jax.random.fold_in(key, span[1]), carry.stream, params)
            here, nearest, gradient, mean = (
                ravel_pytree(tree)[0]
                for tree in (
                    params,
                    proximal_point(problem, stream.law, params, rho_hat),
                    problem.gradient(params, sample),
                    problem.mean_gradient(stream.law, params),
                )
            )
            return carry, ((nearest - here) @ (gradient - mean), carry.tracked[""])

        first = cell.prepare(params, stream.init(start_key), None)
        return jax.lax.scan(read, first, (jnp.roll(lags, 1).at[0].set(0), lags))[1]

    return jax.vmap(run)(jax.random.split(runs_key, runs))
