"""Step sizes α_t. Each takes optax's count, which is 0 at the first update, where t = 1."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depjax.base import Axis, Horizon
from depjax.base.checks import real, require


class InverseSqrt(eqx.Module):
    """α_t = c / √(t + offset), the schedule of the paper's rates.

    Args:
        c: The step constant, above 0.
        offset: At least 0. The theorems use 0, and the experiments of Appendix J use 1.

    Examples:
        >>> import depjax as dj
        >>> [float(dj.InverseSqrt(1.0)(count)) for count in (0, 3)]
        [1.0, 0.5]
    """

    c: float
    offset: float

    def __init__(self, c: float | Axis, offset: float | Axis = 0) -> None:
        self.c = real("c", c, above=0)
        self.offset = real("offset", offset, at_least=0)

    def __call__(self, count: ArrayLike) -> Array:
        t = _time(self, count)
        return self.c / jnp.sqrt(t + self.offset)


class InverseSqrtHorizon(eqx.Module):
    """α_t = c / √T at every step, for a run of T samples.

    Args:
        c: The step constant, above 0.
        horizon: T. By default a sweep fills in its number of samples, and starts the run afresh
            when that number is raised.

    Examples:
        >>> from depjax.optim import InverseSqrtHorizon
        >>> float(InverseSqrtHorizon(1.0, horizon=16)(0))
        0.25
    """

    c: float
    horizon: float

    def __init__(self, c: float | Axis, horizon: float | Horizon | Axis = Horizon()) -> None:  # noqa: B008
        self.c = real("c", c, above=0)
        self.horizon = real("horizon", horizon, at_least=1)

    def __call__(self, count: ArrayLike) -> Array:
        t = _time(self, count)
        return self.c / jnp.sqrt(jnp.full_like(t, self.horizon))


class AlmostSure(eqx.Module):
    """α_t = c / (√t · log(t + e − 1)^(1+ε)), for the almost-sure limit of Theorem 3.1(ii).

    The squares of these steps have a finite sum, unlike those of c/√t. The paper writes log t,
    which makes the first step infinite; with the shift it is c.

    Args:
        c: The step constant, above 0.
        epsilon: ε, above 0.

    Examples:
        >>> from depjax.optim import AlmostSure
        >>> float(AlmostSure(0.5)(0))
        0.5
    """

    c: float
    epsilon: float

    def __init__(self, c: float | Axis, epsilon: float | Axis = 0.1) -> None:
        self.c = real("c", c, above=0)
        self.epsilon = real("epsilon", epsilon, above=0)

    def __call__(self, count: ArrayLike) -> Array:
        t = _time(self, count)
        logarithm = 1 + jnp.log1p((t - 1) / math.e)
        return self.c / (jnp.sqrt(t) * logarithm ** (1 + self.epsilon))


class InverseLinear(eqx.Module):
    """α_t = c₁ / (c₂·t + c₃).

    Args:
        c1: Above 0.
        c2: At least 0.
        c3: Above −c₂, so that the first step is positive.

    Examples:
        >>> from depjax.optim import InverseLinear
        >>> float(InverseLinear(1.0, 2.0, 2.0)(0))
        0.25
    """

    c1: float
    c2: float
    c3: float

    def __init__(self, c1: float | Axis, c2: float | Axis = 1.0, c3: float | Axis = 0.0) -> None:
        self.c1 = real("c1", c1, above=0)
        self.c2 = real("c2", c2, at_least=0)
        self.c3 = real("c3", c3)
        message = "c2 + c3 must be greater than 0; got c2={0:g} and c3={1:g}"
        require(lambda c2, c3: c2 + c3 > 0, message, self.c2, self.c3)

    def __call__(self, count: ArrayLike) -> Array:
        t = _time(self, count)
        return self.c1 / (self.c2 * t + self.c3)


class InversePower(eqx.Module):
    """α_t = c / (t + offset)^p. With ½ < p < 1 it is the schedule for `methods.Averaged`.

    Args:
        c: The step constant, above 0.
        power: p, at least 0. At 0 the step is constant.
        offset: At least 0. It shortens the first steps and leaves the late ones as they are.

    Examples:
        >>> from depjax.optim import InversePower
        >>> [round(float(InversePower(1.0, 0.75)(count)), 6) for count in (0, 15)]
        [1.0, 0.125]
    """

    c: float
    power: float
    offset: float

    def __init__(self, c: float | Axis, power: float | Axis, offset: float | Axis = 0) -> None:
        self.c = real("c", c, above=0)
        self.power = real("power", power, at_least=0)
        self.offset = real("offset", offset, at_least=0)

    def __call__(self, count: ArrayLike) -> Array:
        t = _time(self, count)
        return self.c / (t + self.offset) ** self.power


def _time(schedule: eqx.Module, count: ArrayLike) -> Array:
    """t as a float, once it is certain that the schedule holds no placeholder."""
    for name, value in vars(schedule).items():
        if isinstance(value, Axis | Horizon):
            raise ValueError(
                f"{type(schedule).__name__}'s {name} is {value!r}, which only a sweep fills in; "
                f"give {name} a number, or pass the schedule as a keyword of Gradient"
            )
    return jnp.asarray(count, float) + 1
