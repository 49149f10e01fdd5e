"""An optimizer followed by a projection or a proximal map."""

import contextvars
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from depjax.base import trees
from depjax.base.protocols import RegularizerLike
from depjax.optim import states
from depjax.optim.extras import example_update, takes_extras
from depjax.optim.pairing import MetricState, is_free, is_optimizer, paired_state, proximal_step
from depjax.prox import as_regularizer

_is_refused = contextvars.ContextVar("is_refused", default=False)

# These take gradients that are not shaped like their parameters.
_OUTSIDE = {
    optax.LookaheadState: "optax.lookahead(dj.proximal(optimizer, regularizer), ...)",
    optax.contrib.DifferentiallyPrivateAggregateState: (
        "optax.chain(optax.contrib.differentially_private_aggregate(...), "
        "dj.proximal(optimizer, regularizer))"
    ),
}


def proximal(
    optimizer: optax.GradientTransformation, regularizer: RegularizerLike
) -> optax.GradientTransformationExtraArgs:
    """Follow each step u_t of `optimizer` by the regularizer's prox, in the optimizer's metric.

        θ_{t+1} = argmin_z r(z) + Σ_i (z_i − θ_{t,i} − u_{t,i})² / (2·D_{t,i})

    D_t holds the step of each coordinate, which is observed from the optimizer's update. With one
    step for all coordinates, this is the projection of Algorithms 1 to 3 for a set, and the
    method of section 3.4 for a penalty. For Adam, D_t is α_t/(√v_t + ε).

    The updates are θ_{t+1} − θ_t, so `optax.apply_updates` reaches θ_{t+1} only to rounding. A
    sweep assigns θ_{t+1} itself.

    Args:
        optimizer: An optax transformation. Its state is the state of the result. Where D_t
            depends on a momentum, that state is in the field `inner`, beside the momentum's gain.
        regularizer: A set or a penalty.

    Raises:
        ValueError: From `init`, for an optimizer that mixes coordinates, such as L-BFGS.

    Examples:
        >>> import depjax as dj, optax
        >>> optimizer = dj.proximal(dj.sgd(1.0), dj.Box(-1.0, 1.0))
        >>> updates, state = optimizer.update(-3.0, optimizer.init(0.5), 0.5)
        >>> float(optax.apply_updates(0.5, updates))
        1.0
    """
    regularizer = as_regularizer(regularizer)
    if not is_optimizer(optimizer):
        raise TypeError(
            "the optimizer must be an optax transformation, such as sgd(0.1); "
            f"got {optimizer!r:.60}"
        )

    def init(params: PyTree) -> PyTree:
        if _is_refused.get():
            raise ValueError(
                "a sweep applies the problem's regularizer itself; leave out dj.proximal, and give "
                "the set or penalty to the Problem"
            )
        state = optimizer.init(params)
        if is_free(regularizer):
            return state
        for kind, order in _OUTSIDE.items():
            if states.find(state, kind):
                raise ValueError(f"dj.proximal must go inside this optimizer; write {order}")
        if takes_extras(optimizer):
            try:
                jax.eval_shape(example_update(optimizer), params, state, params)
            except (TypeError, KeyError, ValueError):
                # It needs arguments that only the caller has, so it is observed in `update`.
                return _unobserved(state)
        return paired_state(optimizer, regularizer, state, params)

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **extras: Any) -> PyTree:
        if params is None:
            raise ValueError("proximal needs the parameters: call update(grads, state, params)")
        extras = extras if takes_extras(optimizer) else {}
        moved, state = proximal_step(optimizer, regularizer, updates, state, params, **extras)
        return trees.add_scaled(moved, -1, params), state

    return optax.GradientTransformationExtraArgs(init, update)


def _unobserved(state: PyTree) -> MetricState:
    """A state with room for a gain beside every leaf of floats."""
    gains = (
        jnp.zeros_like(leaf) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else None
        for leaf in jax.tree.leaves(state)
    )
    return MetricState(state, tuple(gains))


def init_unprojected(optimizer: optax.GradientTransformation, params: PyTree) -> PyTree:
    """`optimizer.init(params)`, which fails if `proximal` is anywhere inside the optimizer."""
    token = _is_refused.set(True)
    try:
        return optimizer.init(params)
    finally:
        _is_refused.reset(token)
