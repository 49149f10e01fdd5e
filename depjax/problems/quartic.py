"""The main benchmark: a nonconvex quartic on a box, with every constant known."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import scipy.linalg
from jaxtyping import Array

from depjax.base import Axis, Key, Stream
from depjax.base.axis import lift
from depjax.base.checks import real, require
from depjax.problems.benchmark import has_built_in_loss, refuse_axes, with_fields
from depjax.problems.laws import Table, fixed_law, has_rows_like, is_unbounded
from depjax.problems.problem import Problem
from depjax.prox import Box

_TILT = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0)


class _Known(NamedTuple):
    """The constants that depend on the law of the noise."""

    solution: np.ndarray | None
    minimum: float | None
    gradient_bound: float


_SOLUTION = tuple(1.5 * b for b in _TILT)
_MINIMUM = 2 * (1.5**2 / 2 - 1.5**4 / 12 - 1.5)
# On the box |θ − θ³/3| ≤ 2/3, so entries of G reach 5/3, or 8/3 with b.
_BOUND = math.sqrt(6 * (5 / 3) ** 2 + 2 * (8 / 3) ** 2)


class QuarticBox(Problem):
    """The main benchmark: a nonconvex quartic on the box [−1.5, 1.5]⁸, with additive noise.

        ℓ(θ, ξ) = Σ_j θ_j²/2 − θ_j⁴/12 − b_j θ_j + ξ_j θ_j,   b = (0, 0, 0, 0, 0, 0, 1, 1).

    The noise ξ takes 16 values, the problem's `states`, which are rows of a Hadamard matrix. Under
    the uniform law they have mean 0 and identity covariance. The curvature 1 − θ_j² lies in [−1.25,
    1], so the smoothness is ρ = L₁ = 1.25.

    There is one stationary point. Six of its coordinates are 0, and two lie on the boundary of the
    box. Under a `Refresh` stream with relaxation time m, projected SGD with step size α_t settles
    at

        E‖∇φ_{1/ρ̂}(θ_t)‖² ≈ K·(2m − 1)·α_t,   K = 3·(ρ̂ / (ρ̂ + 1))².

    If a stream's noise has a mean other than 0, that mean shifts b. `under(stream)` then gives the
    global minimiser for the shifted b.

    Args:
        init: The start. By default every coordinate is 1.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.QuarticBox()
        >>> problem.states.shape, problem.smoothness
        ((16, 8), 1.25)
    """

    _known: _Known | None = eqx.field(default=None, kw_only=True)
    """None under the uniform law on the states."""

    def __init__(self, init: npt.ArrayLike | Callable[[Key], Array] | Axis | None = None) -> None:
        if not callable(init):
            init = real("init", 1.0 if init is None else init, array=True)
            require(lambda x: np.shape(x) in [(), (8,)], "init needs 8 entries; got {0}", init)
            init = lift(lambda x: x * np.ones(8), init)
        super().__init__(init=init, regularizer=Box(-1.5, 1.5), smoothness=1.25)

    def loss(self, params: Array, sample: Array) -> Array:
        if jnp.shape(sample) != (8,):
            raise ValueError(f"QuarticBox needs samples of shape (8,); got {jnp.shape(sample)}")
        tilt = jnp.asarray(_TILT, jnp.result_type(params))
        return jnp.sum(params**2 / 2 - params**4 / 12 + (sample - tilt) * params)

    @property
    def states(self) -> np.ndarray:
        """The 16 noise vectors."""
        return scipy.linalg.hadamard(16, float)[:, 1:9]

    def under(self, stream: Stream) -> Self:
        """Return the problem with the constants of this stream's law. See `Problem.under`."""
        refuse_axes(self, stream)
        law = fixed_law(self, stream)
        known: _Known | None = _Known(None, None, _BOUND)
        if law is not None and has_rows_like(law, (self.states,)):
            known = _solve(law, is_unbounded(stream))
            if known is not None and not has_built_in_loss(self):
                known = known._replace(solution=None, minimum=None)
        return self if known is self._known else with_fields(self, {"_known": known})

    @property
    def solution(self) -> np.ndarray | None:
        """The global minimiser. Under noise of mean 0 it is the only stationary point."""
        return self._stated_solution if self._known is None else self._known.solution

    @property
    def _stated_solution(self) -> np.ndarray:
        return np.array(_SOLUTION)

    @property
    def minimum(self) -> float | None:
        """The least value of the objective on the box."""
        return _MINIMUM if self._known is None else self._known.minimum

    @property
    def gradient_bound(self) -> float:
        """L, a bound on ‖G‖ over the box and the noise."""
        return _BOUND if self._known is None else self._known.gradient_bound

    @property
    def gradient_lipschitz(self) -> float:
        """L₁, a Lipschitz constant of G(·, ξ) on the box."""
        return 1.25


def _solve(law: Table, is_gaussian: bool) -> _Known | None:
    """The constants under a law, or None if those of the uniform law on the states hold."""
    noise = np.asarray(law.columns[0], float)
    mean = law.weights @ noise
    bound = float(np.linalg.norm(2 / 3 + np.abs(noise - _TILT), axis=1).max())
    bound = math.inf if is_gaussian else bound
    if np.abs(mean).max() < 1e-12:
        is_own = bound <= _BOUND * (1 + 1e-12)
        return None if is_own else _Known(np.array(_SOLUTION), _MINIMUM, bound)
    # A coordinate's local minimum solves θ − θ³/3 = b, and θ = 2·sin(u) makes that sin(3u) = 3b/2.
    tilt = _TILT - mean
    inner = 2 * np.sin(np.arcsin(np.clip(1.5 * tilt, -1, 1)) / 3)
    points = np.stack([inner, np.copysign(1.5, tilt)])
    values = points**2 / 2 - points**4 / 12 - tilt * points
    return _Known(points[values.argmin(0), np.arange(8)], float(values.min(0).sum()), bound)
