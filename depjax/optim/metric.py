"""The step that an optimizer takes in each coordinate, observed from the trace of its update.

An update is a weighted sum of past gradients, Δ = −Σ_s w_s·g_s, whose weights may depend on the
gradients' sizes. Its gain is D = Σ_s w_s: α/√v for Adam, α/(1 − β) for momentum once it has built
up, and α·min(1, c/‖g‖) under clipping. So Δ = −D·g whenever the gradient is steady, and a fixed
point of the prox with the steps D is stationary. D comes from running the trace with every factor
held at its value and a gradient of ones, and the state remembers the gains of its own momenta.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Literal
from jaxtyping import Array, PyTree

from depjax.base import trees
from depjax.optim import origins
from depjax.optim.replaying import replay, replayed, unchanged
from depjax.optim.roles import ZERO, Role, Roles, Tuning

Update = Callable[[PyTree, PyTree, PyTree], tuple[PyTree, PyTree]]
"""Maps a gradient, a state and the parameters to an update and the next state."""

Gains = tuple[Array | None, ...]
"""For each leaf of a state, its gain, or None for a leaf that is no sum of gradients."""

_PROBE = 1e-8
"""Stands in for a gradient of exactly 0 in the slope of a secant."""


class ObservedUpdate:
    """One traced update, with the role of each of its values.

    Args:
        update: The optimizer's update.
        gradient: Its first argument.
        state: Its second.
        params: Its third.
        restarted: The leaves of the state whose gain counts only the latest step.
    """

    def __init__(
        self,
        update: Update,
        gradient: PyTree,
        state: PyTree,
        params: PyTree,
        restarted: Sequence[int] = (),
    ) -> None:
        def flat(*arguments: PyTree) -> PyTree:
            return replayed(update, _without_branches, *arguments)

        traced, (_, after) = jax.make_jaxpr(flat, return_shape=True)(gradient, state, params)
        if len({jax.tree.structure(after), jax.tree.structure(state)}) > 1:
            raise ValueError(
                "this optimizer's state changes its structure in the first step, so its steps "
                "cannot be followed; in init, start each part from optax.tree.zeros_like(params)"
            )
        if jax.tree.map(jnp.shape, after) != jax.tree.map(jnp.shape, state):
            state = trees.promoted(state, after)  # a momentum that starts as the number 0
            traced = jax.make_jaxpr(flat)(gradient, state, params)
        self._traced, self._inputs = traced, jax.tree.leaves((gradient, state, params))
        self._count = len(jax.tree.leaves(gradient))
        self._roles = Roles(traced.jaxpr, self._count, restarted)

    def role(self, leaf: int) -> Role:
        """How one leaf of the update depends on the gradients."""
        value = self._roles[self._traced.jaxpr.outvars[leaf]]
        own = self._roles.own_origins[leaf]
        if value.role == Role.SCALED and origins.common([value.origin, own]) is None:
            return Role.MIXED
        return value.role

    def tuning(self, leaves: Sequence[int]) -> Tuning:
        """What tunes the steps of these leaves. Agreement counts only if the state keeps it."""
        outputs = self._traced.jaxpr.outvars
        read = max((self._roles[outputs[leaf]].tuning for leaf in leaves), default=Tuning.NONE)
        kept = (self._roles[variable] for variable in outputs[self._count :])
        lasting = max((one.tuning for one in kept if one.role != Role.SCALED), default=Tuning.NONE)
        is_agreement = read in (Tuning.AGREEMENT, Tuning.POOLED_AGREEMENT)
        return min(read, lasting) if is_agreement else read

    def has_one_step(self, leaves: Sequence[int]) -> bool:
        """Whether every entry of these leaves always has the same step."""
        labels = {self._gain_label(self._traced.jaxpr.outvars[leaf]) for leaf in leaves}
        return len(labels) <= 1 and None not in labels

    def initial_gains(self) -> Gains:
        """Zeros, with a single one for a momentum whose entries all have the same gain."""
        momenta = self._momenta()

        def zero(index: int, variable: Any) -> Array | None:
            if index not in momenta:
                return None
            is_uniform = self._gain_label(variable) is not None
            return jnp.zeros(() if is_uniform else variable.aval.shape, variable.aval.dtype)

        return tuple(zero(*pair) for pair in enumerate(self._traced.jaxpr.outvars[self._count :]))

    def gains(self, before: Gains) -> tuple[list[Array], list[Array]]:
        """The gain of each leaf of the update and of the new state, given the old state's."""
        if any(index >= len(before) or before[index] is None for index in self._momenta()):
            raise ValueError(
                "this state lacks the gain of the optimizer's momentum; make it with the init of "
                "dj.proximal(optimizer, regularizer), not with that of the optimizer inside"
            )
        jaxpr: Any = self._traced.jaxpr
        inputs = [*self._traced.consts, *self._inputs]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))
        gains = dict(zip(jaxpr.invars, [1.0] * self._count + list(before), strict=False))

        def value(variable: Any) -> Array:
            return variable.val if isinstance(variable, Literal) else values[variable]

        def gain(variable: Any) -> Array:
            known = gains.get(variable) if self._roles[variable].role == Role.SCALED else None
            return jnp.full(variable.aval.shape, 0 if known is None else known, variable.aval.dtype)

        def floats(variables: list[Any]) -> list[Any]:
            return [gain(v) if self._roles[v].role == Role.SCALED else 0.0 for v in variables]

        for equation in jaxpr.eqns:
            operands = list(map(value, equation.invars))
            values.update(zip(equation.outvars, unchanged(equation, operands), strict=True))
            result = self._roles[equation.outvars[0]]
            if result.role == Role.SCALED:
                scaled = {
                    place: gain(variable)
                    for place, variable in enumerate(equation.invars)
                    if self._roles[variable].role == Role.SCALED
                }
                rule = _secant_gains if result.is_bent else _linear_gains
                gains.update(zip(equation.outvars, rule(equation, operands, scaled), strict=True))
        update, state = jaxpr.outvars[: self._count], jaxpr.outvars[self._count :]
        return list(map(gain, update)), floats(state)

    def _momenta(self) -> set[int]:
        """The leaves of the state that carry a gain from step to step."""
        leaves = enumerate(self._traced.jaxpr.invars[self._count : -self._count])
        return {index for index, leaf in leaves if self._roles[leaf].role == Role.SCALED}

    def _gain_label(self, variable: Any) -> Hashable:
        value = self._roles[variable]
        return value.gain_label if value.role == Role.SCALED else ZERO


def _without_branches(equation: JaxprEqn, operands: list[Array]) -> Sequence[Array]:
    """Compute all branches and select among them. A print has no result, and is left out."""
    if not equation.outvars:
        return []
    if equation.primitive.name != "cond":
        return unchanged(equation, operands)
    branches = equation.params["branches"]
    results = [replay(branch, _without_branches, *operands[1:]) for branch in branches]
    return [jax.lax.select_n(operands[0], *cases) for cases in zip(*results, strict=True)]


def _at(equation: JaxprEqn, operands: list[Array], changed: dict[int, Array]) -> list[Array]:
    return unchanged(equation, [changed.get(place, one) for place, one in enumerate(operands)])


def _linear_gains(
    equation: JaxprEqn, operands: list[Array], gains: dict[int, Array]
) -> list[Array]:
    scaled = {place: jnp.asarray(operands[place], gain.dtype) for place, gain in gains.items()}
    return jax.jvp(lambda changed: _at(equation, operands, changed), (scaled,), (gains,))[1]


def _secant_gains(
    equation: JaxprEqn, operands: list[Array], gains: dict[int, Array]
) -> list[Array]:
    """The gain after a map such as clipping or the sign: the slope of its secant through 0."""
    ((place, gain),) = gains.items()
    point = jnp.asarray(operands[place], gain.dtype)
    point = jnp.where(point == 0, max(_PROBE, float(jnp.finfo(gain.dtype).tiny)), point)
    (rise,) = _at(equation, operands, {place: point})
    if equation.primitive.name != "select_n":
        rise -= _at(equation, operands, {place: jnp.zeros_like(point)})[0]
    return [jnp.where(rise == 0, 0, gain * (rise / point))]
