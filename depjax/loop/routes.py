"""Which arrays of a loop are running sums, and the operations from their old values to the new.

A step such as `clip(w - rate * gradient(w))` reads `w` twice. The route of `w` is the reading that
keeps its size, through the subtraction and the clip. The gradient is only a term that is added.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from depjax.base import trees

Place = tuple[int, ...]
"""An operation's position, after those of the calls and the branches that it lies in."""
Plan = dict[Place, int]
"""The operations on a route, each with the operand through which the route enters."""

REPLACED = -1
"""In place of an operand, for a value whose route comes from the y that it stands for."""

SUMS = {"add", "add_any", "sub"}
SCALINGS = {"mul", "div"}
CHOICES = {"select_n", "max", "min", "clamp", "concatenate"}
MOVES = {"reshape", "transpose", "squeeze", "slice", "split", "rev", "copy", "stop_gradient", "neg"}
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


class Route(NamedTuple):
    """One way from an array's old value to a later value."""

    plan: Plan
    length: int = 0
    """How many sums and products it has."""
    is_added_to: bool = False
    is_scaled: bool = False
    """Whether a factor that does not depend on the array was applied. With a sum after that, the
    array is a decaying moment or a term of a gradient, and its rounding errors fade."""


class Reach(NamedTuple):
    """The carried arrays that a value depends on, and the routes from some of them."""

    sources: frozenset[int] = frozenset()
    routes: dict[int, Route] = {}  # noqa: RUF012


def find_routes(jaxpr: Jaxpr, pairs: Sequence[tuple[int, int]]) -> tuple[list[int], Plan]:
    """The pairs of an input and an output that are narrow running sums, and their joint plan."""
    inputs = [Reach()] * len(jaxpr.invars)
    for index, (old, _) in enumerate(pairs):
        aval = jaxpr.invars[old].aval
        if is_float(aval) and jnp.finfo(aval).bits <= 32:
            inputs[old] = Reach(frozenset([index]), {index: Route({})})
    outputs = _walk(jaxpr, inputs, ())
    found = {i: outputs[new].routes[i] for i, (_, new) in enumerate(pairs) if i in outputs[new][1]}

    kept, plan = [], Plan()
    for index, route in sorted(found.items(), key=lambda item: item[1].length):
        # An array that is merely a term in the sum of another has no remainder of its own.
        is_own = all(plan.get(place, side) == side for place, side in route.plan.items())
        if route.is_added_to and is_own:
            kept.append(index)
            plan |= route.plan
    return sorted(kept), plan


def bodies(equation: JaxprEqn) -> Sequence[ClosedJaxpr]:
    """The body of a call or the branches of a `cond`. A route enters no other nested code."""
    name, params = equation.primitive.name, equation.params
    if name == "cond" and params.get("branches_platforms") is None:
        return params["branches"]
    return [params[CALLS[name]]] if name in CALLS else []


def is_float(aval: object) -> bool:
    """Whether a traced value is an array of real floats."""
    return jnp.issubdtype(getattr(aval, "dtype", int), jnp.floating)


def makers_of(jaxpr: Jaxpr) -> dict[Var, JaxprEqn]:
    """The operation that gives each variable."""
    return {variable: equation for equation in jaxpr.eqns for variable in equation.outvars}


def near_one(
    factor: Var | Literal, makers: dict[Var, JaxprEqn]
) -> tuple[str, Var | Literal] | None:
    """For a factor that is written as 1 + x, 1 − x or exp(x), the operation's name and x.

    A "constant" that is nearer to 1 than the decay of any usual moment is its own x.
    """
    if 0 < abs(_constant(factor) - 1) < 5e-4:
        return "constant", factor
    if isinstance(factor, Literal) or factor not in makers:
        return None
    name, operands = makers[factor].primitive.name, makers[factor].invars
    if name in ("convert_element_type", "broadcast_in_dim") and not _shape(operands[0]):
        return near_one(operands[0], makers)
    if name == "exp":
        return name, operands[0]
    if name in ("add", "sub") and _constant(operands[0]) == 1:
        return name, operands[1]
    return (name, operands[0]) if name == "add" and _constant(operands[1]) == 1 else None


def replacement(equation: JaxprEqn, makers: dict[Var, JaxprEqn]) -> Var | None:
    """The y that a value stands for: that of `trees.standing_for`, or of a sum x + (y − x).

    The sum is how `optax.apply_updates` takes a projected step.
    """
    if trees.is_stand_in(equation) and isinstance(equation.invars[1], Var):
        return equation.invars[1]
    if equation.primitive.name != "add" or (change := _maker(equation.invars[1], makers)) is None:
        return None
    if change.primitive.name not in ("add", "sub") or isinstance(change.invars[0], Literal):
        return None
    taken = change.invars[1]
    if change.primitive.name == "add":
        negation = _maker(taken, makers)
        if negation is None or negation.primitive.name != "mul":
            return None
        factor, taken = negation.invars
        if _constant(factor) != -1:
            return None
    return change.invars[0] if taken is equation.invars[0] else None


def _walk(jaxpr: Jaxpr, inputs: Sequence[Reach], scope: Place) -> list[Reach]:
    reached, makers = dict(zip(jaxpr.invars, inputs, strict=True)), makers_of(jaxpr)
    compensated = _compensated_sums(jaxpr, makers)

    def read(variable: Var | Literal) -> Reach:
        return Reach() if isinstance(variable, Literal) else reached.get(variable, Reach())

    for position, equation in enumerate(jaxpr.eqns):
        place, operands = (*scope, position), list(map(read, equation.invars))
        sources = frozenset[int]().union(*(operand.sources for operand in operands))
        if not any(operand.routes for operand in operands) or equation in compensated:
            results = [Reach(sources)] * len(equation.outvars)
        elif (target := replacement(equation, makers)) is not None and read(target).routes:
            routes = {
                i: _entered(route, place, REPLACED) for i, route in read(target).routes.items()
            }
            results = [Reach(sources, routes)]
        elif bodies(equation):
            results = [Reach(sources, routes) for routes in _inside(equation, operands, place)]
        else:
            routes = _through(equation, operands, place, makers)
            results = [Reach(sources, routes)] * len(equation.outvars)
        reached.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _inside(equation: JaxprEqn, operands: list[Reach], place: Place) -> list[dict[int, Route]]:
    """The routes to each result of a call or a `cond`."""
    given = operands[1:] if equation.primitive.name == "cond" else operands
    branches = [_walk(body.jaxpr, given, (*place, i)) for i, body in enumerate(bodies(equation))]
    return [_joined((x.routes for x in found), place) for found in zip(*branches, strict=True)]


def _through(
    equation: JaxprEqn, operands: list[Reach], place: Place, makers: dict[Var, JaxprEqn]
) -> dict[int, Route]:
    """The routes to the results of one operation."""
    if not equation.outvars:  # such as a debug print
        return {}
    name, result = equation.primitive.name, equation.outvars[0].aval
    if not is_float(result):
        return {}
    if name in MOVES | {"abs", "convert_element_type", "concatenate"}:
        return _joined((operand.routes for operand in operands), place)
    sides = [i for i, x in enumerate(equation.invars) if _shape(x) == _shape(equation.outvars[0])]
    if name in CHOICES:
        return _joined((operands[side].routes for side in sides), place)

    shortest: dict[int, Route] = {}
    for side in sides:
        for index, route in operands[side].routes.items():
            if name in SUMS and not route.is_scaled:
                route = route._replace(is_added_to=True)
            elif name == "mul" or (name == "div" and side == 0):
                factor = equation.invars[1 - side]
                if near_one(factor, makers):
                    route = route._replace(is_added_to=True)
                elif index not in operands[1 - side].sources and _constant(factor) != 1:
                    route = route._replace(is_scaled=True)
            else:
                continue
            route = _entered(route, place, side)._replace(length=route.length + 1)
            if index not in shortest or route.length < shortest[index].length:
                shortest[index] = route
    return shortest


def _entered(route: Route, place: Place, side: int) -> Route:
    return route._replace(plan=route.plan | {place: side})


def _joined(alternatives: Iterable[dict[int, Route]], place: Place) -> dict[int, Route]:
    """The routes to a value that takes each of its entries from one of several."""
    joined: dict[int, Route] = {}
    for routes in alternatives:
        for index, route in routes.items():
            other = joined.get(index, route)
            joined[index] = Route(
                route.plan | other.plan | {place: 0},
                min(route.length, other.length),
                route.is_added_to or other.is_added_to,
                route.is_scaled and other.is_scaled,
            )
    return joined


def _compensated_sums(jaxpr: Jaxpr, makers: dict[Var, JaxprEqn]) -> set[JaxprEqn]:
    """The sums s = a + b whose error (s − a) − b the traced code takes itself, and those errors."""
    found = set()
    for error in jaxpr.eqns:
        if error.primitive.name != "sub":
            continue
        for moved, term in (error.invars, error.invars[::-1]):
            change = _maker(moved, makers)
            if change is None or change.primitive.name != "sub":
                continue
            total = _maker(change.invars[0], makers)
            if total is None or total.primitive.name != "add":
                continue
            if {id(x) for x in total.invars} == {id(change.invars[1]), id(term)}:
                found |= {total, error}
    return found


def _maker(variable: Var | Literal, makers: dict[Var, JaxprEqn]) -> JaxprEqn | None:
    return None if isinstance(variable, Literal) else makers.get(variable)


def _constant(variable: Var | Literal) -> float:
    """A scalar that is written in the trace, or else NaN."""
    is_known = isinstance(variable, Literal) and not _shape(variable)
    return float(variable.val) if is_known else np.nan  # type: ignore[union-attr]


def _shape(variable: Var | Literal) -> tuple[int, ...]:
    return getattr(variable.aval, "shape", ())
