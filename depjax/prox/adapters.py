"""A user's plain object as a regularizer."""

from typing import Any

from jaxtyping import Array, PyTree

from depjax.base import Params, Regularizer, Set
from depjax.base.protocols import RegularizerLike
from depjax.base.weighted import for_each_entry, is_one_number


def as_regularizer(regularizer: RegularizerLike) -> Regularizer:
    """Return a `Regularizer` as it is, and wrap an object with `project`, or `prox` and `value`."""
    if isinstance(regularizer, Regularizer):
        return regularizer
    if isinstance(regularizer, type):
        name = regularizer.__name__
        raise TypeError(f"the regularizer is the class {name}; call it, as in {name}(...)")
    if _offers(regularizer, "project"):
        return _UserSet(regularizer)
    if _offers(regularizer, "prox") and _offers(regularizer, "value"):
        return _UserPenalty(regularizer)
    raise TypeError(
        "a regularizer must be a set with project(x), such as Box(-1, 1), or a penalty with "
        f"prox(x, step) and value(x), such as L1(0.1); got {regularizer!r:.60}"
    )


def is_users(node: object) -> bool:
    """Whether `node` is a regularizer whose code is not depjax's."""
    is_ours = type(node).__module__.startswith("depjax.") and not isinstance(node, _User)
    return isinstance(node, Regularizer) and not is_ours


def _offers(wrapped: object, name: str) -> bool:
    return callable(getattr(wrapped, name, None))


class _User(Regularizer):
    wrapped: Any  # a `PlainSet` or a `PlainPenalty`, which may have optional members too

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        if _offers(self.wrapped, "weighted_prox"):
            return self.wrapped.weighted_prox(x, steps)
        return super().weighted_prox(x, steps)

    def distance(self, x: Params, gradient: Params) -> Array:
        if not _offers(self.wrapped, "distance"):
            raise NotImplementedError(
                f"{type(self.wrapped).__name__} has no distance(x, gradient); define it, or "
                "measure stationarity with MoreauGradient or GradientMapping"
            )
        return self.wrapped.distance(x, gradient)


class _UserPenalty(_User):
    def prox(self, x: Params, step: PyTree) -> Params:
        if not is_one_number(step):
            return self.weighted_prox(x, for_each_entry(step, x))
        return self.wrapped.prox(x, step)

    def value(self, x: Params) -> Array:
        return self.wrapped.value(x)


class _UserSet(_User, Set):
    def project(self, x: Params) -> Params:
        return self.wrapped.project(x)

    def contains(self, x: Params) -> Array:
        return (
            self.wrapped.contains(x) if _offers(self.wrapped, "contains") else super().contains(x)
        )
