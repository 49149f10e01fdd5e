"""How each value in the trace of an optimizer's update depends on the gradients.

Adam's update is −α·m/√v. Its m is a weighted sum of each entry's own gradients, which this module
calls scaled, and its √v is a factor. An update that is scaled has the form −D·g for a steady
gradient g, with a diagonal D, and `metric.py` computes that D. Nothing here reads a number, so the
answer holds for every step of a run and every value of a swept constant.
"""

import enum
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from depjax.optim import origins


class Role(enum.IntEnum):
    """How a value depends on the gradients so far."""

    FIXED = 0
    """Not at all: a constant, a schedule, the parameters."""
    FACTOR = 1
    """Only through their sizes or through comparisons: a second moment, a norm, a mask."""
    SCALED = 2
    """Each entry is a gain times the gradient of one coordinate, plus something fixed."""
    MIXED = 3
    """An entry combines the gradients of several coordinates."""


class Tuning(enum.IntEnum):
    """What a value has read that misleads a step size where the gradient does not vanish."""

    NONE = 0
    AGREEMENT = 1
    """Whether an entry's gradient agrees with its earlier ones. At a constraint it always does."""
    REWARD = 2
    """A signed sum of an entry's gradients, added to a size, as the wealth of a bettor is."""
    POOLED_AGREEMENT = 3
    """Either of those, summed over the entries."""
    SEARCH = 4
    """A loop along the update, which the prox then leaves."""
    SELECTION = 5
    """Which entries have the largest gradients. At a constraint they are those that cannot move."""


class Value(NamedTuple):
    """What is known of one variable. Equal labels mean equal numbers."""

    role: Role = Role.FIXED
    label: Hashable = None
    """Names the value if it is the same in every entry."""
    gain_label: Hashable = None
    """Names the gain of a scaled value if it is the same in every entry."""
    origin: Any = None
    """For a scaled value, the coordinate that each entry belongs to."""
    is_bent: bool = False
    """Whether a nonlinear map made this scaled value, so that its gain is a secant's slope."""
    is_decay: bool = False
    """Whether it is a multiple of the parameters, as weight decay is."""
    is_remembered: bool = False
    """Whether it was computed from the gradients of earlier steps."""
    is_compressed: bool = False
    """Whether it comes from a nonlinear map of a momentum, such as the momentum's sign."""
    tuning: Tuning = Tuning.NONE


ZERO, ONE = ("number", 0.0), ("number", 1.0)

_SUMS = {"add", "add_any", "sub"}
_COPIES = {"convert_element_type", "copy", "real", "conj", "broadcast_in_dim", "reshape", "squeeze"}
_SIZES = {"abs", "square", "pow", "sqrt", "rsqrt", "log", "cos", "cosh"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "is_finite"}
_BENDS = {"sign", "max", "min", "clamp", "round", "floor", "ceil", "stop_gradient", "integer_pow"}
_BENDS |= {"tanh", "atan", "atan2", "erf", "cbrt", "sin", "sinh", "asinh", "logistic"}
_BENDS |= {"exp", "expm1", "log1p", "reduce_precision"}
_ENTRYWISE = _SUMS | _SIZES | _COMPARISONS | _BENDS | {"mul", "div", "neg", "select_n"}
_CONVERSIONS = {"convert_element_type", "bitcast_convert_type"}
_MOST_SWEEPS = 200


class Roles:
    """The values of a flat trace of (gradient, state, params) → (update, state).

    Args:
        jaxpr: The trace, without calls or branches.
        count: The number of leaves of the gradient.
        restarted: The leaves of the state that are taken as fixed at the start of each step.
    """

    def __init__(self, jaxpr: Jaxpr, count: int, restarted: Sequence[int] = ()) -> None:
        self._labels: dict[Hashable, int] = {}
        self._values: dict[Any, Value] = {}
        gradient: Any = jaxpr.invars[:count]
        self.own_origins = origins.of_leaves([variable.aval.shape for variable in gradient])
        for variable in [*jaxpr.constvars, *jaxpr.invars]:
            self._set(variable, Value())
        for variable in jaxpr.invars[-count:]:
            self._set(variable, Value(is_decay=True))
        for variable, origin in zip(gradient, self.own_origins, strict=True):
            self._set(variable, Value(Role.SCALED, gain_label=ONE, origin=origin))

        pairs = zip(jaxpr.invars[count:-count], jaxpr.outvars[count:], strict=True)
        carried = [pair for index, pair in enumerate(pairs) if index not in restarted]
        # The state feeds the next step, so go through the trace until nothing new is learned.
        for _ in range(_MOST_SWEEPS):
            for equation in jaxpr.eqns:
                self._visit(equation)
            before, after = ([self[pair[side]] for pair in carried] for side in (0, 1))
            if _are_alike(before, after):
                return
            for (variable, _), value in zip(carried, after, strict=True):
                self._set(variable, _remembered(value))
        self._values = dict.fromkeys(self._values, Value(Role.MIXED))

    def __getitem__(self, variable: Any) -> Value:
        if isinstance(variable, Literal):
            is_number = np.ndim(variable.val) == 0
            return Value(label=("number", float(np.real(variable.val))) if is_number else None)
        return self._values[variable]

    def _visit(self, equation: JaxprEqn) -> None:
        inputs = [self[variable] for variable in equation.invars]
        scaled = [one for one in inputs if one.role == Role.SCALED]
        is_remembered = any(one.is_remembered for one in scaled)
        is_compressed = any(one.is_compressed for one in scaled)
        tuning = _tuning(equation.primitive.name, inputs)
        if _selects(equation, inputs):
            tuning = Tuning.SELECTION
        for variable, value in zip(equation.outvars, self._result(equation, inputs), strict=True):
            value = value._replace(
                is_remembered=is_remembered,
                is_compressed=is_compressed or (value.is_bent and is_remembered),
                tuning=tuning,
            )
            self._set(variable, value)

    def _set(self, variable: Any, value: Value) -> None:
        if value.label is None and getattr(variable.aval, "shape", None) == ():
            value = value._replace(label=self._label(variable))
        self._values[variable] = value

    def _label(self, *parts: Hashable) -> Hashable:
        """One label for equal parts, and None if a part is None."""
        if any(part is None for part in parts):
            return None
        return self._labels.setdefault(parts, len(self._labels))

    def _result(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        name, shape = equation.primitive.name, getattr(equation.outvars[0].aval, "shape", ())
        if name == "integer_pow" and equation.params["y"] == 1:  # optax's first moments
            return inputs
        label = None
        if name in _COPIES:
            label = inputs[0].label
        elif name in _ENTRYWISE:
            label = self._label(name, str(equation.params), *(one.label for one in inputs))

        scaled = [one for one in inputs if one.role == Role.SCALED]
        if not scaled:
            return [_unscaled(name, inputs, shape)._replace(label=label)] * len(equation.outvars)
        if name in _ENTRYWISE:
            role, is_bent = _entrywise_role(equation, inputs)
            found: Any = [origins.common([one.origin for one in scaled])]
        else:
            role, is_bent = _moved_role(equation, inputs), False
            found = origins.moved(equation, [one.origin for one in inputs])

        if role != Role.SCALED:
            return [Value(role, label)] * len(equation.outvars)
        gain_label = None if is_bent else self._gain_label(name, inputs)
        return [
            Value(Role.MIXED, label)
            if origin is None or not _is_float(variable)
            else Value(role, label, gain_label, origin, is_bent)
            for variable, origin in zip(equation.outvars, found, strict=True)
        ]

    def _gain_label(self, name: str, inputs: list[Value]) -> Hashable:
        def gain(one: Value) -> Hashable:
            return one.gain_label if one.role == Role.SCALED else ZERO

        if name in _SUMS or name == "neg":
            return self._label("gain", name, *map(gain, inputs))
        if name == "select_n":
            return self._label("gain", name, inputs[0].label, *map(gain, inputs[1:]))
        if name in ("mul", "div"):
            parts = (one.gain_label if one.role == Role.SCALED else one.label for one in inputs)
            return self._label("gain", name, *parts)
        labels = set(map(gain, inputs))
        return labels.pop() if name in origins.MOVES and len(labels) == 1 else None


def _remembered(value: Value) -> Value:
    """A leaf of the new state, as the next step sees it."""
    tuning = Tuning.NONE if value.role == Role.SCALED else value.tuning
    return Value(
        value.role, None, value.gain_label, value.origin, is_remembered=True, tuning=tuning
    )


def _selects(equation: JaxprEqn, inputs: list[Value]) -> bool:
    """Whether the operation picks entries by how their gradients rank among the others."""
    name, reads_gradients = equation.primitive.name, [one.role != Role.FIXED for one in inputs]
    if name in _COMPARISONS:  # of each entry with one threshold for all
        return all(reads_gradients) and len({one.label is None for one in inputs}) == 2
    if name == "scatter":
        return reads_gradients[1]
    return name == "argmax" and reads_gradients[0]


def _tuning(name: str, inputs: list[Value]) -> Tuning:
    if name == "select_n" and inputs[0].tuning == Tuning.SELECTION:
        stops_entries = any(one.label == ZERO for one in inputs[1:])
        inputs = inputs if stops_entries else inputs[1:]
    tuning = max((one.tuning for one in inputs), default=Tuning.NONE)
    ages = {one.is_remembered for one in inputs if one.role == Role.SCALED}
    if name == "while" and ages:
        return Tuning.SEARCH
    if name in ("mul", "dot_general") and len(ages) == 2:
        tuning = max(tuning, Tuning.AGREEMENT)
    if name in _SUMS and True in ages and any(one.role == Role.FACTOR for one in inputs):
        tuning = max(tuning, Tuning.REWARD)
    if tuning and name in ("reduce_sum", "dot_general"):
        tuning = max(tuning, Tuning.POOLED_AGREEMENT)
    return tuning


def _unscaled(name: str, inputs: list[Value], shape: tuple[int, ...]) -> Value:
    """The result of an operation that has no scaled operand."""
    role = max((one.role for one in inputs), default=Role.FIXED)
    if role == Role.MIXED:
        # One number that is held above or below a bound serves as a step size.
        is_step = name in ("max", "min") and math.prod(shape) == 1
        return Value(Role.FACTOR if is_step else role)
    if name in ("mul", "neg", "convert_element_type") and any(one.is_decay for one in inputs):
        return Value(is_decay=True)
    return Value(role)


def _entrywise_role(equation: JaxprEqn, inputs: list[Value]) -> tuple[Role, bool]:
    """The role of an entrywise result that has a scaled operand, and whether it is bent."""
    name = equation.primitive.name
    terms = inputs[1:] if name == "select_n" else inputs
    others = [one for one in terms if one.role != Role.SCALED]
    worst = max((one.role for one in others), default=Role.FIXED)
    is_alone = len(terms) - len(others) == 1
    is_zero = all(one.label == ZERO for one in others)

    if name == "select_n" and inputs[0].role != Role.FIXED and is_alone and not is_zero:
        return (Role.MIXED, False) if worst == Role.MIXED else (Role.SCALED, True)  # clipping
    if name == "sub" and not others and any(one.is_compressed for one in terms):
        return Role.FACTOR, False  # error feedback, whose gain would swing without bound
    if name in _SUMS or name in ("neg", "select_n"):
        return Role.SCALED if worst == Role.FIXED else worst, False
    if name in ("mul", "div"):
        is_linear = is_alone and (name == "mul" or inputs[0].role == Role.SCALED)
        return Role.SCALED if is_linear else Role.FACTOR, False
    power = equation.params.get("y", 1)
    if name in _SIZES | _COMPARISONS or power % 2 == 0 or power < 0:
        return Role.FACTOR, False
    return Role.SCALED, is_alone


def _moved_role(equation: JaxprEqn, inputs: list[Value]) -> Role:
    """The role of any other result that has a scaled operand, if its entries stay apart."""
    name, roles = equation.primitive.name, [one.role for one in inputs]
    if name == "dot_general" and roles == [Role.SCALED] * 2:
        return Role.FACTOR
    if name in _CONVERSIONS and not _is_float(equation.outvars[0]):
        return Role.FACTOR
    return max(roles)


def _is_float(variable: Any) -> bool:
    return bool(jax.dtypes.issubdtype(variable.aval.dtype, jnp.inexact))


def _are_alike(first: list[Value], second: list[Value]) -> bool:
    """Whether two lists have the same roles and origins, and equal gains at the same places."""

    def pattern(values: list[Value]) -> list[tuple[Role, Tuning, int]]:
        places: dict[Hashable, int] = {None: -1}
        return [
            (one.role, _remembered(one).tuning, places.setdefault(one.gain_label, place))
            for place, one in enumerate(values)
        ]

    return pattern(first) == pattern(second) and all(
        a.origin is None or origins.common([a.origin, b.origin]) is not None
        for a, b in zip(first, second, strict=True)
    )
