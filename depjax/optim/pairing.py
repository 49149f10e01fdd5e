"""An optimizer's step followed by the prox in the optimizer's own metric.

    θ⁺ = argmin_z r(z) + Σ_i (z_i − θ_i − Δ_i)² / (2·D_i)

Δ is the update and D its gain. A box needs no D, and a set needs none if all its entries share
one, so those pairings run the plain projection and nothing else.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from depjax.base import Regularizer, trees
from depjax.base.weighted import LARGEST_STEP
from depjax.optim import states, transformations
from depjax.optim.extras import example_update
from depjax.optim.metric import Gains, ObservedUpdate, Update
from depjax.optim.roles import Role, Tuning
from depjax.prox import Unconstrained
from depjax.prox.products import factors, is_box, is_set, map_parts

_ScheduleFree = optax.contrib.ScheduleFreeState


class MetricState(NamedTuple):
    """An optimizer's state, and the gain of each momentum in it."""

    inner: PyTree
    gains: Gains


def is_optimizer(value: object) -> bool:
    """Whether `value` is a finished optax transformation, or an object with its two methods."""
    members = (getattr(value, name, None) for name in ("init", "update"))
    return not isinstance(value, type) and all(map(callable, members))


def is_ours(optimizer: optax.GradientTransformation) -> bool:
    """Whether it is one of the paper's three, which keep their one step in `prox_step`."""
    return getattr(optimizer.update, "__module__", None) == transformations.__name__


def is_free(regularizer: Regularizer) -> bool:
    """Whether r is 0 everywhere."""
    return all(isinstance(factor, Unconstrained) for factor in factors(regularizer))


def paired_state(
    optimizer: optax.GradientTransformation, regularizer: Regularizer, state: PyTree, params: PyTree
) -> PyTree:
    """The state that `proximal_step` starts from, given the optimizer's own.

    Raises:
        ValueError: If no prox after this optimizer has the stationary points as its fixed points.
    """
    if is_ours(optimizer) or is_free(regularizer):
        return state
    observed = _observe(example_update(optimizer), regularizer, params, state, params)
    if not _needs_steps(observed, regularizer, state, params):
        return state
    gains = observed.initial_gains()
    return MetricState(state, gains) if jax.tree.leaves(gains) else state


def proximal_step(
    optimizer: optax.GradientTransformation,
    regularizer: Regularizer,
    gradient: PyTree,
    state: PyTree,
    params: PyTree,
    **extras: Any,
) -> tuple[PyTree, PyTree]:
    """The next parameters, exactly as the prox returns them, and the new state."""
    inner = state.inner if isinstance(state, MetricState) else state
    updates, after = optimizer.update(gradient, inner, params, **extras)
    moved = trees.add_scaled(params, 1, updates)
    if is_ours(optimizer):
        return regularizer.prox(moved, 1.0 if is_set(regularizer) else after.prox_step), after

    is_schedule_free = bool(states.find(inner, _ScheduleFree))
    has_gains = isinstance(state, MetricState)
    if not has_gains and (is_free(regularizer) or (is_box(regularizer) and not is_schedule_free)):
        return regularizer.prox(moved, 1.0), after

    update = _with_extras(optimizer, gradient, extras)
    observed = _observe(update, regularizer, gradient, inner, params)
    if not _needs_steps(observed, regularizer, inner, params):
        return regularizer.prox(moved, 1.0), state._replace(inner=after) if has_gains else after

    update_gains, state_gains = observed.gains(state.gains if has_gains else ())
    if is_schedule_free:
        z_gains = [state_gains[index] for index in _z_leaves(inner)]
        moved, after = _schedule_free(observed, regularizer, moved, after, update_gains, z_gains)
    else:
        moved = _prox(observed, regularizer, moved, update_gains)
    if has_gains:
        after = MetricState(after, tuple(map(_stored, state_gains, state.gains)))
    return moved, after


def _with_extras(
    optimizer: optax.GradientTransformation, gradient: PyTree, extras: dict[str, Any]
) -> Update:
    """The optimizer's update with these extras, of which one may be the gradient itself."""
    aliases = [name for name, extra in extras.items() if extra is gradient]
    return lambda g, *rest: optimizer.update(g, *rest, **(extras | dict.fromkeys(aliases, g)))


def _observe(
    update: Update, regularizer: Regularizer, gradient: PyTree, state: PyTree, params: PyTree
) -> ObservedUpdate:
    """The traced update, if every part of the regularizer can follow it."""
    found = states.find(state, _ScheduleFree)
    if found and [jax.tree.structure(one.z) for one in found] != [jax.tree.structure(params)]:
        raise ValueError(
            "a schedule-free optimizer that holds only some of the parameters cannot be kept in a "
            "set or under a penalty; put the mask inside optax.contrib.schedule_free"
        )
    observed = ObservedUpdate(update, gradient, state, params, _z_leaves(state))
    for part, leaves in _parts(regularizer, params):
        if fault := _fault(observed, leaves, needs_steps=bool(found) or not is_box(part)):
            raise ValueError(
                f"this optimizer {fault}, so with {type(part).__name__} it can end at the "
                "wrong point; use one that scales each coordinate by the size of its gradients, "
                "such as optax.adam, or use dj.sgd"
            )
    return observed


def _fault(observed: ObservedUpdate, leaves: list[int], needs_steps: bool) -> str | None:
    """Why no prox on these leaves can follow the update, if none can."""
    roles, tuning = set(map(observed.role, leaves)), observed.tuning(leaves)
    if Role.MIXED in roles:
        return (
            "mixes the gradients of different coordinates, as L-BFGS and Muon do, or passes them "
            "through a loop or a matrix that could mix them"
        )
    if tuning == Tuning.SELECTION:
        return "moves only the coordinates with the largest gradients, which may all be held still"
    if tuning == Tuning.SEARCH:
        return "searches for its step along a line that the prox then leaves"
    if tuning == Tuning.POOLED_AGREEMENT or (tuning and needs_steps):
        return (
            "lengthens its steps while successive gradients agree, as they always do where a "
            "constraint or a penalty binds"
        )
    if Role.FACTOR in roles and needs_steps:
        return (
            "has an update that is not a step times the gradient or its momentum (error feedback "
            "is not, and a sign must be written as jnp.sign)"
        )
    return None


def _parts(regularizer: Regularizer, params: PyTree) -> list[tuple[Regularizer, list[int]]]:
    """Each part of the regularizer that can bind, with the numbers of its leaves."""
    parts = []

    def note(part: Regularizer, numbers: PyTree) -> PyTree:
        if not is_free(part):
            parts.append((part, jax.tree.leaves(numbers)))
        return numbers

    map_parts(note, regularizer, _numbered(params))
    return parts


def _needs_steps(
    observed: ObservedUpdate, regularizer: Regularizer, state: PyTree, params: PyTree
) -> bool:
    return bool(states.find(state, _ScheduleFree)) or not all(
        _ignores_steps(observed, part, leaves) for part, leaves in _parts(regularizer, params)
    )


def _ignores_steps(observed: ObservedUpdate, part: Regularizer, leaves: list[int]) -> bool:
    return is_box(part) or (is_set(part) and observed.has_one_step(leaves))


def _prox(
    observed: ObservedUpdate, regularizer: Regularizer, point: PyTree, gains: list[Array]
) -> PyTree:
    """Each part's prox, with a single step where its entries share one."""

    def apply(part: Regularizer, x: PyTree, numbers: PyTree) -> PyTree:
        leaves = jax.tree.leaves(numbers)
        if _ignores_steps(observed, part, leaves):
            return part.prox(x, 1.0)
        steps = jax.tree.map(lambda number: _as_step(gains[number]), numbers)
        if observed.has_one_step(leaves):
            return part.prox(x, _first(max(jax.tree.leaves(steps), key=jnp.size)))
        return part.weighted_prox(x, steps)

    return map_parts(apply, regularizer, point, _numbered(point))


def _schedule_free(
    observed: ObservedUpdate,
    regularizer: Regularizer,
    moved: PyTree,
    state: PyTree,
    update_gains: list[Array],
    z_gains: list[Array],
) -> tuple[PyTree, PyTree]:
    """Apply the prox to the sequence z that takes the steps.

    The output x is a mean of the z's, and the parameters lie between x and z, so both stay in the
    set. The ratio of the two gains is the share of a change in z that reaches the parameters.
    """
    (own,) = states.find(state, _ScheduleFree)
    z = trees.like(_prox(observed, regularizer, own.z, z_gains), own.z)
    shares = [a / jnp.where(b == 0, 1, b) for a, b in zip(update_gains, z_gains, strict=True)]
    shares = jax.tree.unflatten(jax.tree.structure(moved), shares)
    moved = optax.tree.add(moved, optax.tree.mul(shares, optax.tree.sub(z, own.z)))
    own = own._replace(z=z)
    # optax recovers x from the parameters at each step, and the rounding errors would add up.
    x = regularizer.prox(optax.contrib.schedule_free_eval_params(own, moved), 0.0)
    moved = trees.add_scaled(x, 1 - own.b1, trees.add_scaled(z, -1, x))

    def is_own(node: PyTree) -> bool:
        return isinstance(node, _ScheduleFree)

    return moved, jax.tree.map(lambda node: own if is_own(node) else node, state, is_leaf=is_own)


def _z_leaves(state: PyTree) -> list[int]:
    return jax.tree.leaves([one.z for one in states.find(_numbered(state), _ScheduleFree)])


def _numbered(tree: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, range(len(leaves)))


def _as_step(gain: Array) -> Array:
    """The size of a gain, which is negative for an optimizer that descends and else positive."""
    return jnp.minimum(jnp.abs(gain), min(LARGEST_STEP, float(jnp.finfo(gain.dtype).max)))


def _stored(gain: Array, old: Array | None) -> Array | None:
    if old is None:
        return None
    gain = jnp.asarray(gain, old.dtype)
    return jnp.broadcast_to(gain, old.shape) if old.ndim else _first(gain)


def _first(array: Array) -> Array:
    return array[(0,) * array.ndim] if array.size else jnp.zeros((), array.dtype)
