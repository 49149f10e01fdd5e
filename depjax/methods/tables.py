"""Baselines that store a gradient or a point for each state of a finite stream."""

import abc
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from depjax.base import Axis, Key, Method, Params, ScalarLike, State, Stream, trees
from depjax.base.checks import MAX_DENSE_ENTRIES, flag, real, require
from depjax.base.protocols import FiniteStream
from depjax.methods.srmm import minimize_surrogate, way
from depjax.problems import Problem
from depjax.streams.finite.indexed import Indexed, IndexedSample
from depjax.streams.sparse.rows import holds_sparse


class Table(NamedTuple):
    """A row for each state, their π-weighted mean, and the step of each state's last visit."""

    rows: PyTree
    mean: PyTree
    lost: PyTree
    visits: Array
    steps: Array

    @classmethod
    def filled_with(cls, row: PyTree, n: int) -> "Table":
        rows = jax.tree.map(lambda x: jnp.full((n, *jnp.shape(x)), x, jnp.result_type(x)), row)
        lost = jax.tree.map(jnp.zeros_like, row)
        return cls(rows, row, lost, jnp.zeros(n, jnp.int32), jnp.int32(0))

    def updated(self, sample: IndexedSample, row: PyTree) -> "Table":
        """Replace one row. The mean is a compensated sum: a plain one drifts from the rows."""
        # XLA copies the whole table unless it sees one read, and the write after that. It does not
        # look into a branch.
        always = jax.lax.optimization_barrier(True)
        row = jax.tree.map(lambda x, mean: jnp.asarray(x, jnp.result_type(mean)), row, self.mean)
        old = jax.lax.cond(always, lambda: trees.take(self.rows, sample.index), lambda: row)
        change = jax.tree.map(jnp.subtract, row, old)
        change = trees.add_scaled(self.lost, sample.weight, change)
        mean = jax.tree.map(jnp.add, self.mean, change)
        lost = jax.tree.map(lambda c, new, old: c - (new - old), change, mean, self.mean)
        row = trees.where(always, row, old)
        rows = jax.tree.map(lambda rows, x: rows.at[sample.index].set(x), self.rows, row)
        count = self.steps + 1
        return Table(rows, mean, lost, self.visits.at[sample.index].set(count), count)

    def staleness(self) -> Array:
        """The most steps since any state's last visit, counted from 0 for one never visited."""
        return self.steps - self.visits.min()


class _SampleWithLaw(IndexedSample):
    law: tuple[PyTree, Array]


class _IndexedWithLaw(Indexed):
    """Hands over the whole law too, so that a method can look at a state out of turn."""

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[PyTree, PyTree]:
        sample, state = super().advance(noise, state, params)
        fields = sample.value, sample.index, sample.weight, sample.num_states
        return _SampleWithLaw(*fields, self.stream.law(params)), state


class _TableMethod(Method):
    """A method that fills its table in one pass. Each later step replaces one row, and moves."""

    @abc.abstractmethod
    def _row(self, params: Params, gradient: Params) -> PyTree:
        """What the table keeps of a gradient taken at `params`."""

    @abc.abstractmethod
    def _move(
        self, problem: Problem, params: Params, gradient: Params, table: Table, staleness: Array
    ) -> PyTree:
        """The next parameters, given the table that has taken in this gradient."""

    def wrap_stream(self, stream: Stream) -> Indexed:
        return _IndexedWithLaw(cast(FiniteStream, stream))

    def init(self, problem: Problem, params: Params, sample: IndexedSample) -> Table:
        if not isinstance(sample, _SampleWithLaw):
            raise TypeError("this method needs the samples of method.wrap_stream(stream)")
        size = sum(map(jnp.size, jax.tree.leaves(params)))
        if holds_sparse(sample) and sample.num_states * size > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"{type(self).__name__} keeps {size:,} numbers for each of {sample.num_states:,} "
                f"rows, however sparse they are, and the limit is {MAX_DENSE_ENTRIES:,} in all; "
                "use fewer rows, or a method without a table"
            )
        row = self._row(params, jax.tree.map(jnp.zeros_like, params))
        return Table.filled_with(row, sample.num_states)

    def step(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: Table,
        sample: _SampleWithLaw,
    ) -> tuple[Params, Table]:
        n = sample.num_states
        filling, turn = state.steps < n, jnp.minimum(state.steps, n - 1)
        value, weight = trees.take(sample.law, turn)
        value, index, weight = trees.where(
            filling, (value, turn, weight), (sample.value, sample.index, sample.weight)
        )
        gradient = problem.gradient(params, value)
        table = state.updated(IndexedSample(value, index, weight, n), self._row(params, gradient))
        # Every row of the pass is taken at the start, so all are fresh when it ends.
        staleness = jnp.clip(table.steps - n, 0, table.staleness())
        moved = self._move(problem, params, gradient, table, staleness)
        return trees.where(filling, params, moved), table


def _check_fills_first(fill_first: bool) -> None:
    message = "the table is always filled in a first pass; leave out fill_first"
    require(bool, message, flag("fill_first", fill_first))


class MCSAG(_TableMethod):
    """Step along the π-weighted mean of the latest gradient seen at each state (MC-SAG).

    On a visit to state i,

        h_i ← G(θ_t, x_i),    θ_{t+1} = prox_{γ_t·r}(θ_t − γ_t·Σ_j π_j·h_j).

    The method first fills its table with h_j = G(θ_1, x_j) for all n states, as the source's code
    does. That pass takes the place of the first n samples, and θ does not move during it.

    The noise vanishes as θ settles, so the step need not decay. By default the step is the
    constant γ. If you give the chain's hitting time τ, the step is γ_t = γ/(τ + d_t), where d_t is
    the longest time for which any state has gone unvisited. The source takes γ = 1/(2L₁) there.
    This adaptive step costs a pass over the states, and it tends to 0 if a state is never visited.

    The method stores a gradient for each state. It is also told π, which its rivals are not.

    Source: Even, "Stochastic gradient descent under Markovian sampling schemes", ICML 2023.
    The prox and a nonuniform π are our extension.

    Args:
        learning_rate: γ, the step size.
        hitting_time: τ, if you want the adaptive step.
        fill_first: Must be true. The table is always filled in a first pass.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> methods, measures = {"table": dj.methods.MCSAG(1.0)}, {"w": dj.theory.Parameters()}
        >>> result = dj.sweep(problem, dj.IID([1.0, 5.0]), methods, measures, seeds=1, samples=3)
        >>> result["table"]["w"].sel(seed=0, samples=[2, 3]).values.tolist()
        [0.0, 3.0]
    """

    learning_rate: float
    hitting_time: float | None

    def __init__(
        self,
        learning_rate: float | Axis,
        hitting_time: float | Axis | None = None,
        fill_first: bool = True,
    ) -> None:
        self.learning_rate = real("learning_rate", learning_rate, above=0)
        self.hitting_time = (
            None if hitting_time is None else real("hitting_time", hitting_time, above=0)
        )
        _check_fills_first(fill_first)

    def _row(self, params: Params, gradient: Params) -> PyTree:
        return gradient

    def _move(
        self, problem: Problem, params: Params, gradient: Params, table: Table, staleness: Array
    ) -> PyTree:
        step: ScalarLike = self.learning_rate
        if self.hitting_time is not None:
            step = step / (self.hitting_time + staleness)
        return problem.regularizer.prox(trees.add_scaled(params, -step, table.mean), step)


class RMISO(_TableMethod):
    """Minimise the π-weighted mean of each state's latest quadratic surrogate, regularised.

    On a visit to state i, its surrogate is rebuilt at θ_t, which moves its centre:

        s_i ← θ_t − G(θ_t, x_i)/L,
        θ_{t+1} = prox_{r/(L+κ_t)}((L·Σ_j π_j·s_j + κ_t·θ_t) / (L + κ_t)).

    The method first fills its table with the surrogates at θ_1 of all n states, as the source's
    code does. That pass takes the place of the first n samples, and θ does not move during it.

    By default the weight κ_t is the constant κ. With `dynamic`, the weight is κ + d_t, where d_t
    is the longest time for which any state has gone unvisited. That costs a pass over the states.

    The method stores a point for each state. It is also told π, which its rivals are not.

    Source: Powell and Lyu, "Stochastic optimization with arbitrary recurrent data sampling", ICML
    2024, with prox-linear surrogates. A penalty in place of a set is our extension. The form with
    a diminishing radius is not implemented.

    Args:
        curvature: L. The surrogates are upper bounds when it is at least L₁, the Lipschitz
            constant of G.
        proximal_weight: κ, the weight of the term (κ/2)·‖θ − θ_t‖².
        dynamic: Whether to add d_t to κ.
        fill_first: Must be true. The table is always filled in a first pass.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> methods, measures = {"table": dj.methods.RMISO(1.0)}, {"w": dj.theory.Parameters()}
        >>> result = dj.sweep(problem, dj.IID([1.0, 5.0]), methods, measures, seeds=1, samples=3)
        >>> result["table"]["w"].sel(seed=0, samples=[2, 3]).values.tolist()
        [0.0, 3.0]
    """

    curvature: float
    proximal_weight: float
    dynamic: bool = eqx.field(static=True)

    def __init__(
        self,
        curvature: float | Axis,
        proximal_weight: float | Axis = 0.0,
        dynamic: bool | Axis = False,
        fill_first: bool = True,
    ) -> None:
        self.curvature = real("curvature", curvature, above=0)
        self.proximal_weight = real("proximal_weight", proximal_weight, at_least=0)
        self.dynamic = flag("dynamic", dynamic)
        _check_fills_first(fill_first)

    def _row(self, params: Params, gradient: Params) -> PyTree:
        return trees.add_scaled(params, -1, self._step(gradient))

    def _step(self, gradient: Params) -> Params:
        return jax.tree.map(trees.rounded, optax.tree.scale(1 / self.curvature, gradient))

    def _move(
        self, problem: Problem, params: Params, gradient: Params, table: Table, staleness: Array
    ) -> PyTree:
        weight = self.proximal_weight + (staleness if self.dynamic else 0)
        # A short step G/L rounds away in its row, so this move takes what the row has lost. On
        # average that is the row's own effect: a row has the weight π_i, and lasts 1/π_i steps.
        missing = optax.tree.sub(way(self._row(params, gradient), params), self._step(gradient))
        to_center = optax.tree.add(way(params, table.mean), table.lost, missing)
        return minimize_surrogate(problem, params, to_center, self.curvature, weight)
