"""An agent's correction for drift, which reaches its method as a linear term of the regularizer.

Every method ends its step with `regularizer.prox(point, step)`. A linear term ⟨ξ, θ⟩ there adds ξ
to the direction inside any constraint or penalty, and in the optimizer's own metric. The same call
shows the length of the method's step, by which the agents' disagreement is divided.
"""

import jax
import jax.numpy as jnp
import optax

from depjax.base import (
    Key,
    Method,
    Params,
    Regularizer,
    Sample,
    Scalar,
    ScalarLike,
    State,
    trees,
)
from depjax.base.tracing import reads
from depjax.optim import states
from depjax.optim.transformations import HeavyBallState
from depjax.problems import Problem
from depjax.problems.benchmark import with_fields


class DriftCorrection(Regularizer):
    """r(θ) + ⟨ξ, θ⟩."""

    regularizer: Regularizer
    slope: Params

    def prox(self, x: Params, step: ScalarLike) -> Params:
        self._check(x)
        return self.regularizer.prox(trees.add_scaled(x, -step, self.slope), step)

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        self._check(x)
        moved = trees.add_scaled(x, -1, optax.tree.mul(steps, self.slope))
        return self.regularizer.weighted_prox(moved, steps)

    def project(self, x: Params) -> Params:
        """A method that projects does not tell its step, so ξ counts in units of one move."""
        return self.prox(x, 1.0)

    def value(self, x: Params) -> Scalar:
        return self.regularizer.value(x) + optax.tree.vdot(self.slope, x)

    def _check(self, x: Params) -> None:
        if jax.tree.map(jnp.shape, x) != jax.tree.map(jnp.shape, self.slope):
            raise ValueError(
                "the correction enters through problem.regularizer.prox(params, step), but this "
                "method projects only a part of the parameters at a time; use corrected=False"
            )


class _Gauge(DriftCorrection):
    """In the place of a prox, it returns the step times its slope."""

    def prox(self, x: Params, step: ScalarLike) -> Params:
        self._check(x)
        return trees.like(optax.tree.scale(step, self.slope), trees.as_floats(x))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        return trees.like(optax.tree.mul(steps, self.slope), trees.as_floats(x))


def tilted(problem: Problem, slope: Params) -> Problem:
    """The problem with the term ⟨slope, θ⟩ added to its regularizer."""
    return with_fields(problem, {"regularizer": DriftCorrection(problem.regularizer, slope)})


def corrected_step(
    method: Method,
    problem: Problem,
    key: Key,
    params: Params,
    state: State,
    sample: Sample,
    correction: Params,
) -> tuple[Params, State, Params]:
    """One agent's next point and state, and the length of its step in each coordinate."""

    def gauged(slope: Params) -> Params:
        gauge = with_fields(problem, {"regularizer": _Gauge(problem.regularizer, slope)})
        return method.step(gauge, key, params, state, sample)[0]

    ones, own = optax.tree.ones_like(correction), tilted(problem, correction)
    moved, after = method.step(own, key, params, state, sample)
    if not reads(gauged, ones):  # a method for unconstrained problems may never call the prox
        return own.regularizer.prox(moved, 1.0), after, ones
    lengths = jax.jvp(gauged, (ones,), (ones,))[1]
    # Heavy ball carries the correction along in its momentum. That makes the correction 1/β times
    # as strong, and delays it by 1/β steps. Each of these would make the agents oscillate.
    for found in states.find(after, HeavyBallState):
        lengths = optax.tree.scale(1 / found.beta**2, lengths)
    return moved, after, trees.like(lengths, correction)
