"""Giving each seed its own noise in an optimizer that draws random numbers.

The key may sit in the state, typed or raw, or in a closure. Wherever it sits, it reaches an
operation that turns a key into numbers, and the seed's salt is folded in there. The salt is the
same at every step, so an optimizer that uses one key twice still gets the same numbers twice.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.extend.core import JaxprEqn
from jaxtyping import Array, PRNGKeyArray, PyTree

from depjax.base import trees
from depjax.optim.extras import takes_extras
from depjax.optim.replaying import holds, replay, replayed, unchanged
from depjax.optim.states import SaltedState

_DRAWS = ("random_bits", "random_gamma")


def draws(function: Callable[..., PyTree], *arguments: PyTree) -> bool:
    """Whether `function` draws random numbers."""
    jaxpr = jax.make_jaxpr(lambda *row: function(*row))(*arguments).jaxpr
    return any(holds(equation, _DRAWS) for equation in jaxpr.eqns)


def salted(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """`optimizer` with a `SaltedState`, whose salt enters every draw."""

    def update(
        gradient: PyTree, state: SaltedState, params: PyTree = None, **extras: Any
    ) -> tuple[PyTree, SaltedState]:
        rule, inner = functools.partial(_with_salt, state.salt), state.inner
        if draws(optimizer.init, params):  # a method's `init` has no key, so it is repeated here
            inner = trees.where(state.is_first, replayed(optimizer.init, rule, params), inner)
        step = functools.partial(optimizer.update, **extras)
        updates, inner = replayed(step, rule, gradient, inner, params)
        return updates, SaltedState(inner, state.salt, jnp.zeros((), bool))

    def init(params: PyTree) -> SaltedState:
        return SaltedState(optimizer.init(params), jnp.zeros((), jnp.uint32), jnp.ones((), bool))

    if takes_extras(optimizer):
        return optax.GradientTransformationExtraArgs(init, update)
    return optax.GradientTransformation(init, update)


def _with_salt(salt: Array, equation: JaxprEqn, operands: list[Array]) -> Sequence[Array]:
    name, params = equation.primitive.name, equation.params
    if not holds(equation, _DRAWS):
        return unchanged(equation, operands)
    if name in _DRAWS:
        return unchanged(equation, [_folded(operands[0], salt), *operands[1:]])

    def run(body: Any, *inputs: Array) -> list[Array]:
        return replay(body, functools.partial(_with_salt, salt), *inputs)

    if name == "cond":
        branches = [functools.partial(run, branch) for branch in params["branches"]]
        return jax.lax.switch(operands[0], branches, *operands[1:])
    if name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return jax.lax.while_loop(
            lambda carry: run(params["cond_jaxpr"], *operands[:first], *carry)[0],
            lambda carry: run(params["body_jaxpr"], *operands[first:second], *carry),
            operands[second:],
        )
    if name == "scan":
        count = _unstacked(equation.outvars, params["jaxpr"].out_avals)
        first = _unstacked(equation.invars, params["jaxpr"].in_avals) - count

        def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            results = run(params["jaxpr"], *operands[:first], *carry, *row)
            return results[:count], results[count:]

        start, rows = operands[first : first + count], operands[first + count :]
        carry, outputs = jax.lax.scan(step, start, rows, params["length"], params["reverse"])
        return [*carry, *outputs]
    raise ValueError(
        f"this optimizer draws random numbers inside {name}, where every seed would get the same "
        f"ones; draw them before the {name}, and pass them in"
    )


def _unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    """How many of a scan's variables have one shape outside and inside its body."""
    return sum(a.aval.shape == b.shape for a, b in zip(outside, inside, strict=True))


def _folded(keys: PRNGKeyArray, salt: Array) -> PRNGKeyArray:
    return (jax.vmap(_folded, (0, None)) if keys.ndim else jax.random.fold_in)(keys, salt)
