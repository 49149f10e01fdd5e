"""Stochastic regularised majorisation-minimisation with quadratic surrogates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Axis, Key, Method, Params, Sample, trees
from depjax.base.checks import real
from depjax.problems import Problem


class SRMMState(NamedTuple):
    steps: Array
    center: PyTree


class SRMM(Method):
    """Minimise a running average of quadratic upper bounds on the loss (prox-linear SRMM).

    Sample x_t gives the surrogate ⟨G_t, θ − θ_t⟩ + (L/2)·‖θ − θ_t‖², with G_t = G(θ_t, x_t).
    Their average with weights w_t = t^(−decay) is a quadratic centred at s_t:

        s_t     = (1 − w_t)·s_{t−1} + w_t·(θ_t − G_t/L),
        θ_{t+1} = prox_{r/(L+κ)}((L·s_t + κ·θ_t) / (L + κ)).

    With κ = 0 this is the method that the paper's Table 1 calls SMM. With κ = 0 and no regularizer,
    it is SGD with the step size w_t/L.

    Source: Lyu, "Stochastic regularized majorization-minimization with weakly convex and
    multi-convex surrogates", arXiv:2201.01652. A penalty in place of a set is our extension. The
    trust-region and block forms are not implemented.

    Args:
        curvature: L. The surrogates are upper bounds when it is at least L₁, the Lipschitz
            constant of G.
        decay: The exponent of the weights, in [0, 1]. With 1 the average is uniform.
        proximal_weight: κ, the weight of the term (κ/2)·‖θ − θ_t‖².

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> method = dj.methods.SRMM(curvature=2.0)
        >>> params, state = method.step(problem, None, 0.0, method.init(problem, 0.0, 0.0), 3.0)
        >>> float(params)
        1.5
    """

    curvature: float
    decay: float
    proximal_weight: float

    def __init__(
        self,
        curvature: float | Axis,
        decay: float | Axis = 0.5,
        proximal_weight: float | Axis = 0.0,
    ) -> None:
        self.curvature = real("curvature", curvature, above=0)
        self.decay = real("decay", decay, at_least=0, at_most=1)
        self.proximal_weight = real("proximal_weight", proximal_weight, at_least=0)

    def init(self, problem: Problem, params: Params, sample: Sample) -> SRMMState:
        return SRMMState(jnp.zeros((), jnp.int32), params)

    def step(
        self, problem: Problem, key: Key, params: Params, state: SRMMState, sample: Sample
    ) -> tuple[Params, SRMMState]:
        count = state.steps + 1
        gradient = problem.gradient(params, sample)
        pull = trees.add_scaled(way(state.center, params), -1 / self.curvature, gradient)
        center = trees.add_scaled(state.center, count.astype(float) ** -self.decay, pull)
        params = minimize_surrogate(
            problem, params, way(params, center), self.curvature, self.proximal_weight
        )
        return params, SRMMState(count, center)


def minimize_surrogate(
    problem: Problem,
    params: Params,
    to_center: PyTree,
    curvature: float,
    proximal_weight: Array | float,
) -> PyTree:
    """The minimiser of (L/2)·‖θ − params − to_center‖² + (κ/2)·‖θ − params‖² + r(θ).

    It is written as an addition to `params`, so that a sweep keeps what rounding takes from it.
    """
    step = 1 / (curvature + proximal_weight)
    return problem.regularizer.prox(trees.add_scaled(params, curvature * step, to_center), step)


def way(start: PyTree, end: PyTree) -> PyTree:
    """end − start, which rounding leaves exact for two points that are close."""
    return jax.tree.map(jnp.subtract, end, start)
