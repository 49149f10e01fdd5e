"""What the benchmark problems share: their constants, and the checks on a user's data."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import equinox as eqx
import numpy as np
import numpy.typing as npt
from jaxtyping import PyTree

from depjax.base import Axis, Stream
from depjax.base.axis import find_axes, lift
from depjax.base.checks import real
from depjax.problems.laws import Table, fixed_law, has_rows_like, is_unbounded, same_law
from depjax.problems.problem import Problem
from depjax.prox import Ball
from depjax.streams.finite.labels import Labels, Value, in_order, labels_of

Constants = dict[str, PyTree]
"""Values for the fields of a problem that depend on the law, by the fields' names."""
AnyProblem = TypeVar("AnyProblem", bound=Problem)
WELL_INSIDE = 0.9
"""The share of a default radius up to which another law's solution leaves that radius as it is."""


class Benchmark(Problem):
    """A problem that knows the constants of the paper's assumptions.

    The constants describe the law that the problem was built for. `under(stream)` gives those of
    a stream's law, and a sweep calls it for you.

    Attributes:
        gradient_bound: L, with ‖G(θ, x)‖ ≤ L on the set (Assumption 2.3(ii)).
        gradient_lipschitz: L₁, a Lipschitz constant of every G(·, x) (Assumption 2.1).
        minimum: inf φ if `solution` is known, and otherwise a lower bound on it, or None.
        solution: A global minimiser, or None.
    """

    gradient_bound: float
    gradient_lipschitz: float
    minimum: float | None
    solution: np.ndarray | None
    _law: Table | None = eqx.field(default=None, kw_only=True)
    _stated_solution: PyTree = eqx.field(default=None, kw_only=True)
    """The solution as it was built, by which a measure notices one that was typed for that law."""
    _has_default_radius: bool = eqx.field(default=False, kw_only=True, static=True)
    """Whether the set is a ball that the problem chose, and so must hold any law's solution."""

    _lowest: ClassVar[float | None] = None
    """A lower bound on φ under every law."""
    _is_even: ClassVar[bool] = False
    """Whether φ(−θ) = φ(θ), so that the negative of a solution is one too."""

    def _constants(self, law: Table) -> Constants:
        """The constants for a law on samples that are shaped like the problem's own."""
        return self._unknown()

    def _unknown(self) -> Constants:
        """The constants that hold under every law on the problem's own samples."""
        return {"solution": None, "minimum": self._lowest, "smoothness": self.gradient_lipschitz}

    def _accepts(self, law: Table) -> bool:
        """Whether the law's samples are ones that the loss takes."""
        states = getattr(self, "states", ())
        return has_rows_like(law, states if isinstance(states, tuple) else (states,))

    def _radius_under(self, law: Table | None) -> float:
        """The default radius under a law, or under an unknown one."""
        raise NotImplementedError

    def _outgrown(self) -> Constants:
        """What is left of the constants that were bounds over a ball of another size."""
        return {"gradient_bound": math.inf}

    def _with_ball_for(self, law: Table | None) -> Self:
        """The problem with its default ball fitted to a law. A set that the user chose stays."""
        ball = self.regularizer
        if not self._has_default_radius or type(ball) is not Ball:
            return self
        radius, present = self._radius_under(law), float(ball.radius)
        if math.isclose(radius, present) or not math.isclose(
            present, self._radius_under(self._law)
        ):
            return self
        return with_fields(self, self._outgrown() | {"regularizer": Ball(radius)})

    def _build_for(self, law: Table | None, constants: Constants) -> None:
        """End a constructor: store the constants of the problem's own law."""
        for name, value in constants.items():
            setattr(self, name, value)
        self._law, self._stated_solution = law, self.solution

    def _is_solved_for(self, stream: Stream) -> bool:
        is_ours = type(self).under is Benchmark.under
        return is_ours and same_law(fixed_law(self, stream), self._law)

    def under(self, stream: Stream) -> Self:
        """Return the problem with the constants of this stream's law. See `Problem.under`."""
        refuse_axes(self, stream)
        law = fixed_law(self, stream)
        if same_law(law, self._law):
            return self
        is_built_in = has_built_in_loss(self)
        if law is not None and (is_built_in or self._has_default_radius) and not self._accepts(law):
            law = None
        fitted = self._with_ball_for(law)
        if not is_built_in:
            return with_fields(fitted, {"solution": None, "minimum": None, "_law": None})
        if law is None:
            return with_fields(fitted, fitted._unknown() | {"_law": None})
        constants = fitted._constants(law)
        if not constants["smoothness"]:  # f is flat, and a smoothness must be positive
            constants["smoothness"] = self.smoothness
        if is_unbounded(stream):
            constants |= {"gradient_bound": math.inf, "gradient_lipschitz": math.inf}
        return with_fields(fitted, constants | {"_law": law})


def has_built_in_loss(problem: Problem) -> bool:
    """False for a user's subclass that changes f, to which the built-in solvers do not apply."""
    kind = type(problem)
    ours = next(base for base in kind.__mro__ if base.__module__.startswith("depjax.problems."))
    members = "loss", "gradient", "objective"
    return all(getattr(kind, name) is getattr(ours, name) for name in members)


def refuse_axes(problem: Problem, stream: Stream) -> None:
    """`under` is about one law."""
    if axes := find_axes((problem, stream)):
        raise ValueError(f"under takes no axes, but got {list(axes)}; give each one value")


def with_fields(problem: AnyProblem, fields: Mapping[str, PyTree]) -> AnyProblem:
    """A copy of the problem with other values in some of its fields."""
    changed = copy.copy(problem)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed


def derive(function: Callable[..., object], *values: object) -> Any:
    """`function(*values)`, or nested axes of its results where some of the values are axes."""
    if not values:
        return function()
    return lift(lambda first: derive(lambda *rest: function(first, *rest), *values[1:]), values[0])


def as_data(name: str, value: object, *shape: int | str) -> np.ndarray:
    """A finite float64 array of this shape, in which a string names a size that is free."""
    if isinstance(value, Axis):
        raise TypeError(f"{name} cannot be an axis; make an axis of whole problems instead")
    array = np.asarray(real(name, value, array=True))
    if array.ndim != len(shape) or any(
        size == 0 if isinstance(wanted, str) else size != wanted
        for size, wanted in zip(array.shape, shape, strict=True)
    ):
        expected = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape ({expected}); got {array.shape}")
    return array


def as_design(name: str, value: object, *shape: int | str) -> np.ndarray:
    """Like `as_data`, for an array that multiplies θ and so cannot be all zeros."""
    array = as_data(name, value, *shape)
    if not array.any():
        raise ValueError(f"{name} is all zeros, so the loss does not depend on the parameters")
    return array


def as_weights(weights: npt.ArrayLike | None, rows: int) -> np.ndarray:
    """A law on the rows; uniform for None."""
    if weights is None:
        return np.full(rows, 1 / rows)
    law = real("weights", as_data("weights", weights, rows), at_least=0, array=True)
    if abs(law.sum() - 1) > 1e-6:
        raise ValueError(f"weights must sum to 1; got {law.sum():g}")
    return law / law.sum()


def all_or_none(**data: object) -> bool:
    """Whether the user gave the arrays that make up a problem's data; some of them is an error."""
    missing = [name for name, value in data.items() if value is None]
    if 0 < len(missing) < len(data):
        raise TypeError(f"{missing[0]} is missing; give all of {', '.join(data)}, or none")
    return not missing


def in_state_order(labels: Labels, **inputs: Value) -> list[Value | np.ndarray]:
    """Each input with its rows in the order of the states' `labels`.

    Inputs that these labels cannot place go by position, so they must agree with each other.
    """
    placed = {name: in_order(name, value, labels) for name, value in inputs.items()}
    orders = {name: order for name, value in placed.items() if (order := labels_of(value))}
    for (first, one), (second, other) in itertools.combinations(orders.items(), 2):
        if one != other and not set(one).isdisjoint(other):
            raise ValueError(
                f"{first} and {second} list their labels differently, and the states have no such "
                "labels to go by; label the states too, or put both in the order of the states"
            )
    return list(placed.values())


def in_axis_order(name: str, value: Value, labels: Labels, axis: int) -> Value:
    """`in_order` along a later axis, for a table that keeps its labels along the others."""
    own = labels_of(value, axis)
    if own is None:
        return value
    import pandas as pd  # loaded already, since the table has labels

    places = in_order(name, pd.Series(range(len(own)), pd.Index(own)), labels)
    index = (slice(None),) * axis + (np.asarray(places),)
    return getattr(value, "iloc", value)[index]  # type: ignore[index]


def unit_rows(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Uniform draws from the unit sphere, along the last axis."""
    rows = rng.standard_normal(shape)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)
