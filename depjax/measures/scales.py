"""The one constant that a stationarity measure needs: its ρ̂, or its step γ.

The constant is the user's own, or follows from what the problem states, or else is estimated. An
estimate depends on the problem and the stream alone, and is a power of 2, so a sweep with other
methods, seeds or samples chooses the same one.
"""

import abc
import copy
from typing import ClassVar, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from depjax.base import Axis, Law, ScalarLike, Stream
from depjax.base.axis import cells, find_axes
from depjax.base.checks import is_abstract
from depjax.measures.curvature import Curvature, survey
from depjax.measures.probing import cases
from depjax.problems import Composite, Problem

S = TypeVar("S", bound="Scaled")


class Scaled(eqx.Module):
    """A measure or an output rule with such a constant, in the field that `constant` names."""

    estimated_curvature: float | None = eqx.field(default=None, kw_only=True)
    """What `prepare` chose for the problems that state no constant."""
    _stated_values: tuple[float, ...] = eqx.field(static=True, default=(), kw_only=True)
    """After `prepare`, the constant in each cell of `_axes`, or 0 where the estimate sets it."""
    _axes: tuple[str, ...] = eqx.field(static=True, default=(), kw_only=True)

    constant: ClassVar[str]

    @abc.abstractmethod
    def _stated(self, problem: Problem) -> ScalarLike | None:
        """The constant that follows from what the problem states. None or 0 if there is none."""

    @abc.abstractmethod
    def _estimated(self, found: Curvature) -> ScalarLike:
        """The curvature to take from a survey. The largest one serves all cases of a sweep."""

    def _from_estimate(self, estimate: ScalarLike) -> ScalarLike:
        return estimate

    def with_estimate(self, estimate: float) -> Self:
        """A copy that uses the estimate of a saved sweep, if it needs one at all."""
        if self._is_prepared and self.estimated_curvature is None:
            return self
        return _replaced(self, estimated_curvature=estimate)

    def _with_constant(self, problem: Problem | Axis, stream: Stream | Axis) -> Self:
        """The work of `prepare`."""
        given = getattr(self, self.constant)
        values = map(self._stated, cells(problem)) if given is None else cells(given)
        stated = tuple(0.0 if value is None else float(value) for value in values)
        estimate = self.estimated_curvature
        if estimate is None and not all(stated):
            unstated = (case for case in cases(problem, stream) if not self._stated(case.problem))
            found = max(float(self._estimated(case.run(survey))) for case in unstated)
            estimate = float(power_of_two(found))
        axes = tuple(find_axes(problem if given is None else given))
        return _replaced(self, estimated_curvature=estimate, _stated_values=stated, _axes=axes)

    @property
    def _is_prepared(self) -> bool:
        return bool(self._stated_values)

    def _recorded_as(self, name: str) -> dict[str, float | str]:
        """The constant as an attribute: a number, or a list in words if it differs by cell."""
        estimate = self.estimated_curvature
        estimated = 0.0 if estimate is None else self._from_estimate(estimate)
        values = [value or estimated for value in self._stated_values]
        if len(set(values)) > 1:
            return {name: f"by {', '.join(self._axes)}: {', '.join(f'{x:g}' for x in values)}"}
        return {name: float(values[0])} if values else {}

    def _value(self, problem: Problem, law: Law) -> ScalarLike:
        """The constant for one reading. Without `prepare`, the call makes its own estimate."""
        given = getattr(self, self.constant)
        if given is not None:
            return given
        stated, estimate = self._stated(problem), self.estimated_curvature
        may_be_zero = isinstance(problem, Composite) and (is_abstract(stated) or not stated)
        if stated is not None and not may_be_zero:
            return stated
        if estimate is None and self._is_prepared and stated is not None:
            return stated
        if estimate is None:
            estimate = jax.jit(lambda: power_of_two(self._estimated(survey(problem, law))))()
        estimated = self._from_estimate(estimate)
        return estimated if stated is None else jnp.where(stated > 0, stated, estimated)


class Stepped(Scaled):
    """The constant is a step γ, by default 1/(2ρ) for the largest curvature ρ."""

    constant = "step"

    def _stated(self, problem: Problem) -> ScalarLike | None:
        return None if problem.smoothness is None else 1 / (2 * problem.smoothness)

    def _estimated(self, found: Curvature) -> ScalarLike:
        return found.largest

    def _from_estimate(self, estimate: ScalarLike) -> ScalarLike:
        return 1 / (2 * estimate)


def power_of_two(value: ScalarLike) -> ScalarLike:
    """The nearest one. The choice changes at odd powers of √2, where no round constant lies."""
    xp = jnp if isinstance(value, jax.Array) else np
    return xp.ldexp(xp.ones_like(value), xp.round(xp.log2(value)).astype(np.int32))


def _replaced(owner: S, **fields: object) -> S:
    changed = copy.copy(owner)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed
