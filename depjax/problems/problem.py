"""What is minimised: a loss, a start and a regularizer."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from depjax.base import Axis, Law, Stream, trees
from depjax.base.axis import find_axes, lift, select
from depjax.base.checks import real
from depjax.base.protocols import Component
from depjax.base.tracing import reads
from depjax.problems.means import full_precision, over_table
from depjax.problems.merging import along, map_cells, merge
from depjax.prox import Unconstrained, as_regularizer


class Problem(Component):
    """Minimise φ(θ) = f(θ) + r(θ), where f(θ) = E_π ℓ(θ, x): equations (1) and (15).

    Pass functions, or subclass and override `loss`, `gradient`, `objective` or `initial`. Arrays
    that a function closes over are compiled into the program. Keep large or changing data in the
    stream, in a subclass's fields or in an `equinox.Partial`, where it is traced.

    Args:
        loss: ℓ(params, sample), a scalar for one sample.
        init: The starting parameters, or a function from a key to them. They are any pytree of
            floats, such as an Equinox or a Flax NNX model.
        regularizer: A set or a penalty. By default there is none.
        smoothness: ρ, a Lipschitz constant of ∇f on the set. Stationarity measures need it.
        gradient: G(params, sample), when it is not the gradient of `loss`.
        objective: f(params), when it is not the mean loss. It is used as given under every stream.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2, init=0.0, regularizer=dj.Box(-1, 1))
        >>> float(problem.gradient(0.0, 3.0))
        -6.0
    """

    init: Any
    regularizer: Any
    smoothness: Any
    loss_fn: Callable[..., Any] | None
    gradient_fn: Callable[..., Any] | None
    objective_fn: Callable[..., Any] | None

    def __init__(
        self,
        loss: Callable[[PyTree, PyTree], Array] | None = None,
        init: Any = None,
        regularizer: Any = None,
        smoothness: Any = None,
        gradient: Callable[[PyTree, PyTree], PyTree] | None = None,
        objective: Callable[[PyTree], Array] | None = None,
    ) -> None:
        for name, function in [("loss", loss), ("gradient", gradient), ("objective", objective)]:
            if function is not None:
                lift(lambda one, name=name: _check_callable(name, one), function)  # type: ignore[misc]
        self.loss_fn, self.gradient_fn, self.objective_fn = loss, gradient, objective
        if not self._has("loss") and not self._has("gradient"):
            raise TypeError("a Problem needs a loss(params, sample), or a gradient")
        if init is None and type(self).initial is Problem.initial:
            raise TypeError("a Problem needs init: the starting parameters, or a function of a key")
        self.init = lift(_as_start, init)
        self.regularizer = (
            Unconstrained() if regularizer is None else lift(as_regularizer, regularizer)
        )
        self.smoothness = None if smoothness is None else real("smoothness", smoothness, above=0)

    def _has(self, name: str) -> bool:
        overridden = getattr(type(self), name) is not getattr(Problem, name)
        return overridden or getattr(self, f"{name}_fn") is not None

    @property
    def has_fixed_start(self) -> bool:
        """Whether `init` is a point, which must lie in the set. A random start is projected."""
        return self.init is not None and not _is_function(self.init)

    def under(self, stream: Stream) -> "Problem":
        """The problem with what it knows about f, such as a solution, for this stream's law.

        A sweep calls this for each of its streams. The built-in problems work out their constants
        again, and leave None where one is not known. Override it if your own subclass has a
        `solution` that depends on the law. Neither the problem nor the stream may hold an axis.

        Examples:
            >>> import depjax as dj
            >>> problem = dj.problems.StreamingPCA([[2.0, 0.0], [0.0, 1.0]])
            >>> chain = dj.MarkovChain([[0.1, 0.9], [0.1, 0.9]], problem.states)
            >>> problem.solution.tolist(), problem.under(chain).solution.tolist()
            ([1.0, 0.0], [0.0, 1.0])
        """
        return self

    def _is_solved_for(self, stream: Stream) -> bool:
        """Whether the constants are known to be those of this stream's law already."""
        return False

    def initial(self, key: PRNGKeyArray) -> PyTree:
        """θ_1, for one seed."""
        params = self.init(key) if _is_function(self.init) else self.init
        return trees.as_floats(_as_parameters(params))

    def loss(self, params: PyTree, sample: PyTree) -> Array:
        """ℓ(θ, x)."""
        if self.loss_fn is None:
            raise ValueError("this problem has a gradient but no f; give it loss= or objective=")
        value = self.loss_fn(params, sample)
        if jnp.shape(value) != ():
            raise ValueError(f"the loss must return a scalar; got shape {jnp.shape(value)}")
        return value

    def gradient(self, params: PyTree, sample: PyTree) -> PyTree:
        """G(θ, x), the stochastic gradient."""
        if self.gradient_fn is None:
            return jax.grad(lambda p: self.loss(p, sample))(params)
        return self.gradient_fn(params, sample)

    def objective(self, params: PyTree) -> Array:
        """f(θ), for a problem that gives its own. `mean_loss` works for every problem."""
        if self.objective_fn is None:
            raise ValueError("this problem has no objective of its own; use mean_loss(law, params)")
        return self.objective_fn(params)

    def mean_loss(self, law: Law, params: PyTree) -> Array:
        """f(θ): the problem's own objective, or else the mean loss under `law`."""
        if self._has("objective"):
            with full_precision():
                return self.objective(params)
        if reads(law, params):
            raise ValueError(
                "the stream's law depends on the parameters, so the mean loss is not the function "
                "that the methods descend; give the problem objective=f"
            )
        return self._loss_under(law, params)

    def _loss_under(self, law: Law, params: PyTree) -> Array:
        total_of = functools.partial(_weighted_loss, self, params)
        model = jnp.zeros((), jnp.result_type(jnp.float32, *jax.tree.leaves(params)))
        return over_table(total_of, self.loss, params, law, model)

    def mean_gradient(self, law: Law, params: PyTree) -> PyTree:
        """∇f(θ): the mean of G(θ, x) under `law`, whose weights are held constant."""
        total_of = functools.partial(_weighted_gradient, self, params)
        of_row = self.gradient if self._has("gradient") else self.loss
        return over_table(total_of, of_row, params, law, params)

    def batched(self) -> "Problem":
        """The same problem for a `Batched` stream: its loss is the mean over a batch."""
        return _BatchMean(self)


def under_each(problem: Problem, stream: Stream) -> Problem:
    """`problem.under(stream)`, where either may be an axis or hold axes.

    A constant gains an axis of the stream only if it varies along that axis. If no constant
    changes, the result is `problem` itself.
    """
    if not isinstance(problem, Axis) and type(problem).under is Problem.under:
        return problem
    for name, axis in find_axes(problem).items():
        parts = [select((problem, stream), {name: i}) for i in range(len(axis))]
        found = [under_each(*part) for part in parts]
        if all(new is old for new, (old, _) in zip(found, parts, strict=True)):
            return problem
        merged = None if isinstance(problem, Axis) else merge(axis, found)
        return merged if name in find_axes(merged) else along(axis, found)  # type: ignore[return-value]
    solved: list[Problem] = []

    def under(one: Stream) -> Problem:
        for earlier in solved:
            if earlier._is_solved_for(one):
                return earlier
        new = problem.under(one)
        if not any(new is earlier for earlier in solved):
            solved.append(new)
        return new

    return map_cells(under, stream)


class _BatchMean(Problem):
    single: Problem

    def __init__(self, single: Problem) -> None:
        self.single = single
        super().__init__(regularizer=single.regularizer, smoothness=single.smoothness)

    def _has(self, name: str) -> bool:
        return name == "gradient" or (name == "loss" and self.single._has(name))

    def initial(self, key: PRNGKeyArray) -> PyTree:
        return self.single.initial(key)

    def loss(self, params: PyTree, sample: PyTree) -> Array:
        return jax.vmap(lambda x: self.single.loss(params, x))(sample).mean()

    def gradient(self, params: PyTree, sample: PyTree) -> PyTree:
        n = len(jax.tree.leaves(sample)[0])
        weights = jnp.full(n, 1 / n)
        if type(self.single).mean_gradient is not Problem.mean_gradient:
            return self.single.mean_gradient(lambda _: (sample, weights), params)
        return _weighted_gradient(self.single, params, sample, weights)  # at a step's precision


def _weighted_loss(problem: Problem, params: PyTree, samples: PyTree, weights: Array) -> Array:
    return jnp.sum(weights * jax.vmap(lambda x: problem.loss(params, x))(samples))


def _weighted_gradient(problem: Problem, params: PyTree, samples: PyTree, weights: Array) -> PyTree:
    if not problem._has("gradient"):  # one backward pass, and no gradient kept for each sample
        return jax.grad(lambda p: _weighted_loss(problem, p, samples, weights))(params)
    gradients = jax.vmap(lambda x: problem.gradient(params, x))(samples)
    return jax.tree.map(lambda g: jnp.tensordot(weights, g, 1).astype(g.dtype), gradients)


def _check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function; got {function!r:.60}")


def _is_function(init: Any) -> bool:
    """Tell a function of a key from a model, which is callable too, but is a pytree."""
    is_partial = isinstance(init, eqx.Partial | jax.tree_util.Partial)
    is_leaf = jax.tree_util.all_leaves([init]) or hasattr(init, "__wrapped__")
    return callable(init) and (is_partial or is_leaf)


def _as_parameters(model: PyTree) -> PyTree:
    """`model` with numbers as its only leaves. A layer's activation becomes a node."""

    def convert(path: Any, leaf: Any) -> Any:
        if callable(leaf):
            return jax.tree_util.Partial(leaf)
        if isinstance(leaf, bool | str) or trees.is_key(leaf):
            raise TypeError(
                f"every leaf of init is trained, so it must be a number, but init"
                f"{jax.tree_util.keystr(path)} is {leaf!r:.60}. Split such parts off with "
                "equinox.partition or nnx.split, and put them back inside the loss"
            )
        return leaf

    return jax.tree.map_with_path(convert, model)


def _as_start(init: Any) -> Any:
    def convert(leaf: Any) -> Any:
        checked = real("init", leaf, array=True)
        return leaf if eqx.is_inexact_array(leaf) and not isinstance(leaf, np.generic) else checked

    return init if _is_function(init) else jax.tree.map(convert, _as_parameters(init))
