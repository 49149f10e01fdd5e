"""What is minimised: a loss, a start and a regularizer."""

import functools
from collections.abc import Callable
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import Axis, Key, Law, Params, Regularizer, Sample, Scalar, Stream, trees
from depjax.base.axis import find_axes, lift, select
from depjax.base.checks import real
from depjax.base.protocols import Component, RegularizerLike, StreamLike
from depjax.base.tracing import reads
from depjax.problems.means import full_precision, over_table
from depjax.problems.merging import along, map_cells, merge
from depjax.prox import Unconstrained, as_regularizer
from depjax.streams.sparse.rewriting import keeping_sparse


class Problem(Component):
    """What to minimise: φ(θ) = f(θ) + r(θ), where f(θ) = E_π ℓ(θ, x). See equations (1) and (15).

    The problem supplies the loss ℓ, the start and the regularizer r. The stream that you sweep it
    with supplies the samples x and their stationary law π.

    You can pass functions, or write a subclass that overrides `loss`, `gradient`, `objective` or
    `initial`. An array that one of your functions closes over becomes a constant of the compiled
    program. If the array is large or will change, keep it in the stream, in a field of your
    subclass or in an `equinox.Partial`, where it becomes an argument of the program instead.

    Args:
        loss: The function ℓ(params, sample), which returns a scalar for one sample.
        init: The starting parameters, or a function from a random key to the starting parameters.
            Parameters are any pytree of floats, such as an array, an Equinox model or a Flax NNX
            model.
        regularizer: A set, such as `Box(-1, 1)`, or a penalty, such as `L1(0.1)`. By default the
            problem is unconstrained.
        smoothness: ρ, a Lipschitz constant of ∇f on the set. The paper's bounds need it. The
            measures of stationarity use it if it is given, and otherwise estimate the curvature.
        gradient: The function G(params, sample). Give it when the direction of a step is not the
            gradient of `loss`, as in temporal-difference learning.
        objective: The function f(params). Give it when f is not the mean loss. The same function
            is then used under every stream.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2, init=0.0, regularizer=dj.Box(-1, 1))
        >>> float(problem.gradient(0.0, 3.0))
        -6.0
    """

    init: Params
    """The starting parameters, or the function that draws them. `initial(key)` handles both."""
    regularizer: Regularizer
    smoothness: float | None
    loss_fn: Callable[[Params, Sample], Scalar] | None
    gradient_fn: Callable[[Params, Sample], Params] | None
    objective_fn: Callable[[Params], Scalar] | None

    def __init__(
        self,
        loss: Callable[[Params, Sample], Scalar] | Axis | None = None,
        init: Params | Callable[[Key], Params] | Axis | None = None,
        regularizer: RegularizerLike | Axis | None = None,
        smoothness: float | Axis | None = None,
        gradient: Callable[[Params, Sample], Params] | Axis | None = None,
        objective: Callable[[Params], Scalar] | Axis | None = None,
    ) -> None:
        self.loss_fn = _optional_function("loss", loss)
        self.gradient_fn = _optional_function("gradient", gradient)
        self.objective_fn = _optional_function("objective", objective)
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
        """Whether `init` is a point. A point must lie in the set; a random start is projected."""
        return self.init is not None and not _is_function(self.init)

    def under(self, stream: Stream) -> "Problem":
        """Return the problem with its solution and other constants worked out for this stream.

        The objective f is a mean under the stream's law, so its minimiser depends on the stream. A
        sweep calls `under` for each of its streams. A built-in problem then computes its constants
        again, and sets any that it cannot find to None. Override `under` if your own subclass has
        a `solution` that depends on the law. Neither the problem nor the stream may hold an axis.

        Examples:
            >>> import depjax as dj
            >>> problem = dj.problems.StreamingPCA([[2.0, 0.0], [0.0, 1.0]])
            >>> chain = dj.MarkovChain([[0.1, 0.9], [0.1, 0.9]], problem.states)
            >>> problem.solution.tolist(), problem.under(chain).solution.tolist()
            ([1.0, 0.0], [0.0, 1.0])
        """
        return self

    def check_solvable(self) -> None:
        """Refuse a problem that is known to have no solution. `predict` calls this first."""

    def _is_solved_for(self, stream: Stream) -> bool:
        """Whether the constants are known to be those of this stream's law already."""
        return False

    def initial(self, key: Key) -> Params:
        """Return the starting parameters θ_1 for one seed."""
        params = self.init(key) if _is_function(self.init) else self.init
        return trees.as_floats(_as_parameters(params))

    def loss(self, params: Params, sample: Sample) -> Scalar:
        """Return the loss ℓ(θ, x) of one sample."""
        if self.loss_fn is None:
            raise ValueError("this problem has a gradient but no f; give it loss= or objective=")
        value = self.loss_fn(params, sample)
        if jnp.shape(value) != ():
            raise ValueError(f"the loss must return a scalar; got shape {jnp.shape(value)}")
        return value

    def gradient(self, params: Params, sample: Sample) -> Params:
        """Return the stochastic gradient G(θ, x) of one sample."""
        if self.gradient_fn is None:
            return jax.grad(lambda p: self.loss(p, sample))(params)
        return self.gradient_fn(params, sample)

    def objective(self, params: Params) -> Scalar:
        """Return f(θ) from the problem's own formula. Use `mean_loss` if there may be none."""
        if self.objective_fn is None:
            raise ValueError("this problem has no objective of its own; use mean_loss(law, params)")
        return self.objective_fn(params)

    def mean_loss(self, law: Law, params: Params) -> Scalar:
        """Return f(θ): the problem's own objective, or else the mean loss under `law`."""
        if self._has("objective"):
            with full_precision():
                return self.objective(params)
        if reads(law, params):
            raise ValueError(
                "the stream's law depends on the parameters, so the mean loss is not the function "
                "that the methods descend; give the problem objective=f"
            )
        return self._loss_under(law, params)

    def _loss_under(self, law: Law, params: Params) -> Scalar:
        total_of = functools.partial(_weighted_loss, self, params)
        model = jnp.zeros((), jnp.result_type(jnp.float32, *jax.tree.leaves(params)))
        return over_table(total_of, self.loss, params, law, model)

    def mean_gradient(self, law: Law, params: Params) -> Params:
        """Return ∇f(θ): the mean of G(θ, x) under `law`. The weights are not differentiated."""
        total_of = functools.partial(_weighted_gradient, self, params)
        of_row = self.gradient if self._has("gradient") else self.loss
        return over_table(total_of, of_row, params, law, params)

    def stops_short(self, law: Law, params: Params) -> Array | None:
        """Whether an inner solve behind the loss has failed to converge on the samples of `law`.

        A sweep then withholds the reading of every measure that reads the law. The default is None,
        for a loss that has no inner solve.
        """
        return None

    def batched(self) -> "Problem":
        """Return the same problem for a `Batched` stream. Its loss is the mean over a batch."""
        return _BatchMean(self)


def under_each(problem: Problem | Axis, stream: StreamLike | Axis) -> Problem:
    """`problem.under(stream)`, where either may be an axis or hold axes.

    A constant gains an axis of the stream only if it varies along that axis. If no constant
    changes, the result is `problem` itself.
    """
    if not isinstance(problem, Axis) and type(problem).under is Problem.under:
        return problem
    if find_axes(problem):
        return cast(Problem, _under_along_first_axis(problem, stream))
    single = cast(Problem, problem)
    solved: list[Problem] = []

    def under(one: Stream) -> Problem:
        for earlier in solved:
            if earlier._is_solved_for(one):
                return earlier
        new = single.under(one)
        if not any(new is earlier for earlier in solved):
            solved.append(new)
        return new

    return map_cells(under, stream)


def _under_along_first_axis(problem: Problem | Axis, stream: StreamLike | Axis) -> Problem | Axis:
    name, axis = next(iter(find_axes(problem).items()))
    parts = [select((problem, stream), {name: i}) for i in range(len(axis))]
    found = [under_each(*part) for part in parts]
    if all(new is old for new, (old, _) in zip(found, parts, strict=True)):
        return problem
    if not isinstance(problem, Axis) and name in find_axes(merged := merge(axis, found)):
        return merged
    return along(axis, found)


class _BatchMean(Problem):
    single: Problem

    def __init__(self, single: Problem) -> None:
        self.single = single
        super().__init__(regularizer=single.regularizer, smoothness=single.smoothness)

    def _has(self, name: str) -> bool:
        return name == "gradient" or (name == "loss" and self.single._has(name))

    def initial(self, key: Key) -> Params:
        return self.single.initial(key)

    def loss(self, params: Params, sample: Sample) -> Scalar:
        return jax.vmap(lambda x: keeping_sparse(self.single.loss)(params, x))(sample).mean()

    def gradient(self, params: Params, sample: Sample) -> Params:
        n = len(jax.tree.leaves(sample)[0])
        weights = jnp.full(n, 1 / n)
        if type(self.single).mean_gradient is not Problem.mean_gradient:
            return self.single.mean_gradient(lambda _: (sample, weights), params)
        return _weighted_gradient(self.single, params, sample, weights)  # at a step's precision


def _weighted_loss(problem: Problem, params: Params, samples: Sample, weights: Array) -> Array:
    return jnp.sum(weights * jax.vmap(lambda x: keeping_sparse(problem.loss)(params, x))(samples))


def _weighted_gradient(problem: Problem, params: Params, samples: Sample, weights: Array) -> Params:
    if not problem._has("gradient"):  # one backward pass, and no gradient kept for each sample
        return jax.grad(lambda p: _weighted_loss(problem, p, samples, weights))(params)
    gradients = jax.vmap(lambda x: problem.gradient(params, x))(samples)
    return jax.tree.map(lambda g: jnp.tensordot(weights, g, 1).astype(g.dtype), gradients)


def _optional_function(name: str, function: object) -> Callable[..., PyTree] | None:
    def check(one: object) -> object:
        if not callable(one):
            raise TypeError(f"{name} must be a function; got {one!r:.60}")
        return one

    return None if function is None else lift(check, function)


def _is_function(init: object) -> bool:
    """Tell a function of a key from a model, which is callable too, but is a pytree."""
    is_partial = isinstance(init, eqx.Partial | jax.tree_util.Partial)
    is_leaf = jax.tree_util.all_leaves([init]) or hasattr(init, "__wrapped__")
    return callable(init) and (is_partial or is_leaf)


def _as_parameters(model: PyTree) -> Params:
    """`model` with numbers as its only leaves. A layer's activation becomes a node."""

    def convert(path: jax.tree_util.KeyPath, leaf: object) -> object:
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


def _as_start(init: Params) -> Params:
    def convert(leaf: object) -> object:
        checked = real("init", leaf, array=True)
        return leaf if eqx.is_inexact_array(leaf) and not isinstance(leaf, np.generic) else checked

    return init if _is_function(init) else jax.tree.map(convert, _as_parameters(init))
