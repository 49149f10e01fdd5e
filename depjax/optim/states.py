"""What an optimizer's state tells: its output point, its weights and its random keys."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from depjax.base import State, trees
from depjax.optim.transformations import HeavyBallState, SGDState


class SaltedState(NamedTuple):
    """An optimizer's state, and the number that sets this seed's draws apart."""

    inner: PyTree
    salt: Array
    """0 until `with_salt` has seen a key of the seed."""
    is_first: Array

    def with_salt(self, key: PRNGKeyArray) -> "SaltedState":
        """This state with a salt from `key`, unless it has one."""
        drawn = jax.random.bits(jax.random.fold_in(key, 2**31), dtype=jnp.uint32) | 1
        return self._replace(salt=jnp.where(self.salt == 0, drawn, self.salt))


def find(state: State, *kinds: type) -> list[State]:
    """The outermost states of these kinds inside `state`, in order."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def output_weight(state: State) -> ArrayLike:
    """The unnormalised P(τ = t) after step t: α_t for SGD and heavy ball, and otherwise 1."""
    found = find(state, SGDState, HeavyBallState)
    return found[-1].learning_rate if found else 1.0


def extrapolate(params: PyTree, state: State) -> PyTree:
    """Heavy ball's θ̄_t = θ_t + (1 − β)/β·(θ_t − θ_{t−1}); for other optimizers θ_t."""
    found = find(state, HeavyBallState)
    if not found:
        return params
    move = trees.add_scaled(params, -1, found[-1].previous)
    return trees.add_scaled(params, (1 - found[-1].beta) / found[-1].beta, move)


def evaluation_point(params: PyTree, state: State) -> PyTree:
    """The average that a schedule-free optimizer is judged at; for other optimizers θ_t."""

    def is_masked(node: object) -> bool:
        return isinstance(node, optax.MaskedNode)

    for found in find(state, optax.contrib.ScheduleFreeState):
        # Inside a mask or a partition, it holds only some of the parameters.
        z = jax.tree.map(lambda z, y: y if is_masked(z) else z, found.z, params, is_leaf=is_masked)
        params = trees.like(
            optax.contrib.schedule_free_eval_params(found._replace(z=z), params), params
        )
    return params


def with_keys_from(state: PyTree, key: PRNGKeyArray | None) -> PyTree:
    """`state` with a salt from `key`, if its optimizer draws random numbers and has none yet."""

    def is_salted(node: PyTree) -> bool:
        return isinstance(node, SaltedState)

    if key is None or not find(state, SaltedState):
        return state
    return jax.tree.map(
        lambda node: node.with_salt(key) if is_salted(node) else node, state, is_leaf=is_salted
    )
