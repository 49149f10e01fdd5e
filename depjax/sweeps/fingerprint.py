"""Fingerprints of traced code: two that are equal compute the same numbers.

A value's fingerprint is a hash of the operation that makes it and of its operands' fingerprints,
with constants by value. Names, source lines, dead code and the order of statements play no part.
"""

import dataclasses
import functools
import inspect
import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive

from depjax.base import Axis, Horizon, trees
from depjax.base.checksums import Checksums, digest, dtype_name
from depjax.base.tracing import is_large

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
"""These only run the function inside them, since nothing is differentiated after the trace."""
_PRINTS = {"debug_print", "debug_callback"}
_REPEATED = {"random_seed": "impl", "random_wrap": "impl", "reduce": "computation"}
"""Parameters that hold Python code which the result's dtype, or a traced body, shows as well."""
_ONE_AT_A_TIME = "sequential_vmap.<locals>.rule"
"""The batching rule that only loops over the traced function."""

_bodies: weakref.WeakKeyDictionary[ClosedJaxpr, list[str]] = weakref.WeakKeyDictionary()
"""The fingerprints of large functions whose traces JAX keeps, such as the one that draws noise."""


def is_built_in(value: object) -> bool:
    """Whether `value` holds only data, and code of the depjax library that closes over nothing."""
    if isinstance(value, int | str | Horizon | None) or trees.is_traced(value):
        return True
    if isinstance(value, dict):
        return all(map(is_built_in, value.values()))
    if type(value) is list or type(value) is tuple:
        return all(map(is_built_in, value))
    if isinstance(value, Axis):
        return is_built_in(value.values)
    if inspect.isfunction(value):
        return _is_ours(value) and not value.__closure__
    if isinstance(value, eqx.Module):
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return _is_ours(type(value)) and is_built_in(fields)
    return False


def _is_ours(code: object) -> bool:
    return str(code.__module__).startswith("depjax.")


class Hasher(Checksums):
    """Takes the fingerprints of one sweep, and reads each array and operation only once."""

    def __init__(self) -> None:
        super().__init__()
        self._operations: dict[JaxprEqn, str] = {}

    def outputs(self, closed: Jaxpr | ClosedJaxpr, inputs: Sequence[str]) -> list[str]:
        """The fingerprint of each output of a jaxpr, given those of its inputs."""
        jaxpr = closed.jaxpr if isinstance(closed, ClosedJaxpr) else closed
        constants = map(self.array, getattr(closed, "consts", ()))
        known = dict(zip(jaxpr.constvars, constants, strict=True))
        known |= zip(jaxpr.invars, inputs, strict=True)

        def read(variable: Any) -> str:
            is_literal = isinstance(variable, Literal)
            return (
                f"{dtype_name(variable.aval.dtype)} {self.array(variable.val)}"
                if is_literal
                else known[variable]
            )

        for equation in jaxpr.eqns:
            operands = list(map(read, equation.invars))
            if is_large(equation) and not equation.params["jaxpr"].consts:
                body = equation.params["jaxpr"]
                if body not in _bodies:
                    _bodies[body] = self._body(body)
                results: Iterable[str] = (digest(output, operands) for output in _bodies[body])
            elif inner := _called(equation):
                results = self.outputs(inner, operands)
            else:
                if equation not in self._operations:
                    self._operations[equation] = self._operation(equation)
                made = digest(self._operations[equation], operands)
                results = (f"{made}.{i}" for i in range(len(equation.outvars)))
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _operation(self, equation: JaxprEqn) -> str:
        name = equation.primitive.name
        params = {key: self._param(value) for key, value in sorted(_params(equation).items())}
        avals: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        types = [(x.shape, dtype_name(x.dtype)) for x in avals if hasattr(x, "dtype")]
        return repr((name, params, types, equation.ctx if name.startswith("random_") else None))

    def _body(self, body: Jaxpr | ClosedJaxpr) -> list[str]:
        """The fingerprints of a nested function, whose inputs count by their position."""
        jaxpr = body.jaxpr if isinstance(body, ClosedJaxpr) else body
        return self.outputs(body, list(map(str, range(len(jaxpr.invars)))))

    def _param(self, value: object) -> object:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return self._body(value)
        if isinstance(value, list | tuple):
            return list(map(self._param, value))
        if isinstance(value, np.ndarray | jax.Array):
            return self.array(value)
        return "unseen" if _is_unseen(value) else repr(value)


def unseen(equations: Iterable[JaxprEqn]) -> set[str]:
    """The operations whose numbers come from outside the trace, as a host callback's do."""

    def is_hidden(equation: JaxprEqn) -> bool:
        if not (equation.params or equation.effects):  # as most are
            return not _is_jax(equation.primitive)
        if equation.primitive.name in _PRINTS or _called(equation):
            return False
        params = jax.tree.leaves(
            list(_params(equation).values()), lambda x: not isinstance(x, list | tuple)
        )
        has_body = any(isinstance(value, Jaxpr | ClosedJaxpr) for value in params)
        is_impure = equation.primitive.name == "ffi_call" or (equation.effects and not has_body)
        return is_impure or any(map(_is_unseen, params)) or not _is_jax(equation.primitive)

    return {equation.primitive.name for equation in equations if is_hidden(equation)}


def _params(equation: JaxprEqn) -> dict[str, object]:
    inner: Any = equation.params.get("_prim")
    if type(inner).__module__.startswith("jax."):  # from JAX 0.12, an object for `frexp` and others
        return {"_prim": type(inner).__qualname__, **inner.params}
    repeated = _REPEATED.get(equation.primitive.name)
    if getattr(equation.params.get("rule"), "__qualname__", "") == _ONE_AT_A_TIME:
        repeated = "rule"
    return {name: value for name, value in equation.params.items() if name != repeated}


def _called(equation: JaxprEqn) -> Jaxpr | ClosedJaxpr | None:
    params = equation.params
    return (
        params.get("jaxpr", params.get("call_jaxpr")) if equation.primitive.name in _CALLS else None
    )


def _is_unseen(value: object) -> bool:
    if isinstance(value, int | str | type | np.dtype | Jaxpr | ClosedJaxpr | None):
        return False
    if isinstance(value, jax.sharding.Mesh | jax.sharding.AbstractMesh):
        return False
    return callable(value) or " at 0x" in repr(value)


@functools.cache
def _is_jax(primitive: Primitive) -> bool:
    """A primitive of the user's own means whatever their code lowers it to."""
    return primitive in _primitives(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _primitives(modules_loaded: int) -> set[Primitive]:
    packages = "jax.", "equinox.", "depjax."
    modules = [m for name, m in list(sys.modules.items()) if name.startswith(packages)]
    return {
        x
        for module in modules
        for x in list(vars(module).values())
        if issubclass(type(x), Primitive)
    }
