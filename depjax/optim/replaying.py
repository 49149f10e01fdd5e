"""Running the trace of an optimizer's update again, with some operations replaced."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jaxtyping import Array, PyTree

from depjax.base.tracing import bind

Rule = Callable[[JaxprEqn, list[Array]], Sequence[Array]]
"""Gives the results of one operation from its operands."""

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")


def replayed(function: Callable[..., PyTree], rule: Rule, *arguments: PyTree) -> PyTree:
    """`function(*arguments)`, with each operation of its trace computed by `rule`."""
    traced, shapes = jax.make_jaxpr(lambda *row: function(*row), return_shape=True)(*arguments)
    results = replay(traced, rule, *jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def replay(traced: ClosedJaxpr | Jaxpr, rule: Rule, *inputs: Array) -> list[Array]:
    """The outputs of a trace. The operations inside a called function go to `rule` one by one."""
    jaxpr: Any = getattr(traced, "jaxpr", traced)
    known = [*getattr(traced, "consts", ()), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], known, strict=True))

    def read(variable: Any) -> Array:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        operands = list(map(read, equation.invars))
        if equation.primitive.name in _CALLS:
            body = equation.params.get("jaxpr", equation.params.get("call_jaxpr"))
            results: Sequence[Array] = replay(body, rule, *operands)
        else:
            results = rule(equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def unchanged(equation: JaxprEqn, operands: Sequence[Array]) -> list[Array]:
    """The rule that replaces nothing."""
    return bind(equation, equation.params, operands)


def holds(equation: JaxprEqn, names: Sequence[str]) -> bool:
    """Whether the operation, or one in its branches and loops, has one of these names."""
    inner = (one for jaxpr in jaxprs_in_params(equation.params) for one in jaxpr.eqns)
    return equation.primitive.name in names or any(holds(one, names) for one in inner)
