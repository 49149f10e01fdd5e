"""The theorems' bounds on E‖∇φ_{1/ρ̂}(θ_τ)‖², in NumPy float64.

All of them take Δ at the lag k + 1, which is how far x_{t+1} lies beyond F_{t−k}. With bounded
gradients that is what the proofs give, and it is what makes independent data cost nothing.
"""

import math
from collections.abc import Callable, Iterator

import jax
import numpy as np
from numpy.typing import ArrayLike

from depjax.base.axis import replace
from depjax.base.checks import integer, real
from depjax.theory.constants import Constants, refuse_axes

MOST_SAMPLES = 10**7
"""The sums hold a few arrays of this length."""

Delta = Callable[[int], float]
"""Δ as a function of the lag."""
Rate = ArrayLike | Callable[[ArrayLike], ArrayLike]
"""A constant step, an array of steps or a schedule."""


def sgd_bound(
    constants: Constants,
    learning_rate: Rate,
    delta: Delta,
    samples: ArrayLike,
    lags: ArrayLike | None = None,
) -> np.ndarray:
    """The bound (91) of Theorem 3.1 on projected SGD, and that of Theorem 3.5 on proximal SGD.

        ρ̂/(ρ̂ − ρ) · [gap + ρ̂L²·Σ_t α_t·e_t] / Σ_t α_t,
        e_t = α_t/2 + 2(L₁ + ρ̂)/(ρ̂ − ρ)·k_t·α_{t−k_t} + 4/(ρ̂ − ρ)·Δ(k_t + 1).

    The quantity that is bounded is the mean of `RandomIterate(MoreauGradient(squared=True))`.

    With a penalty, L stands for L + L_r. That form replaces the paper's (168), which leaves out how
    far the penalty moves the iterates, and which fails for steps above 1/ρ̂.

    Args:
        constants: The problem's `Constants`.
        learning_rate: A number, a schedule as the optimizers take it, or an array α_1, α_2, ....
            The steps must not increase. A schedule that reads the horizon gets the largest T.
        delta: Δ as a function of the lag, such as `stream.delta`.
        samples: T, or an array of them, up to 10⁷.
        lags: k_t, as one number or an array k_1, k_2, ...; each is cut to t − 1. The default is
            `best_lags`.

    Examples:
        >>> import depjax as dj
        >>> from depjax.theory import Constants, sgd_bound
        >>> constants = Constants(smoothness=1, gradient_bound=1, gradient_lipschitz=1, gap=1)
        >>> print(f"{sgd_bound(constants, 0.01, dj.IID([0.0, 1.0]).delta, 10_000):.3f}")
        0.040
    """
    ends = _as_samples(samples)
    steps = _steps(learning_rate, int(ends.max()))
    rho_hat, margin = constants.rho_hat, constants.rho_hat - constants.smoothness
    errors = steps / 2 + _dependence(steps, delta, *_prices(constants), lags)[1]
    total = constants.gap + rho_hat * constants.speed**2 * np.cumsum(steps * errors)
    return (rho_hat / margin * total / np.cumsum(steps))[ends - 1]


def best_lags(constants: Constants, learning_rate: Rate, delta: Delta, samples: int) -> np.ndarray:
    """The lags k_1, ..., k_T that make `sgd_bound` smallest.

    Each k_t minimises its own term e_t over 0 ≤ k < t. The search tries every lag up to 256, and
    beyond that it tries lags 1% apart. It finds the best of those if the schedule is convex, as all
    built-in schedules are. For any other schedule, the lags still give a valid bound.

    Examples:
        >>> import depjax as dj
        >>> from depjax.theory import Constants, best_lags
        >>> constants = Constants(smoothness=1, gradient_bound=1, gradient_lipschitz=1, gap=1)
        >>> best_lags(constants, 0.01, dj.Refresh([0.0, 1.0], 2).delta, 6).tolist()
        [0, 1, 2, 3, 4, 4]
    """
    steps = _steps(learning_rate, integer("samples", samples, at_most=MOST_SAMPLES))
    return _dependence(steps, delta, *_prices(constants), None)[0]


def state_dependent_bound(
    constants: Constants,
    learning_rate: Rate,
    poisson: tuple[float, float, float],
    samples: ArrayLike,
) -> np.ndarray:
    """The bound (180) to (182) of Theorem 3.8, for projected SGD on a state-dependent chain.

        ρ̂/(ρ̂ − ρ) · [gap + ρ̂L²/2·Σ_t α_t² + ρ̂·B] / Σ_t α_t,
        B = α_1/2·(‖θ̂_1 − θ_1‖² + C₁²) + 2α_1·L·C₂/(ρ̂ − ρ)
            + L·(2L·C₃ + (2ρ̂ − ρ)·C₂)/(ρ̂ − ρ) · Σ_{t≥2} α_t·α_{t−1}.

    The paper's proof puts the factor ρ̂/(ρ̂ − ρ) on B, but its statement leaves the factor out.
    The paper's terms in α_T and |α_{t−1} − α_t| add up to the second term of B. With a penalty, L
    stands for L + L_r, which is our extension.

    Args:
        constants: The problem's `Constants`.
        learning_rate: As in `sgd_bound`.
        poisson: (C₁, C₂, C₃) of Assumption 3.7.
        samples: T, or an array of them, up to 10⁷.

    Examples:
        >>> from depjax.theory import Constants, state_dependent_bound
        >>> constants = Constants(smoothness=1, gradient_bound=1, gradient_lipschitz=1, gap=1)
        >>> print(f"{state_dependent_bound(constants, 0.01, (2, 1, 1), 10_000):.3f}")
        0.242
    """
    refuse_axes("poisson", poisson)
    poisson = real("poisson", poisson, at_least=0, array=True)
    if np.shape(poisson) != (3,):
        raise ValueError(f"poisson must be the three numbers C₁, C₂, C₃; got {poisson}")
    ends = _as_samples(samples)
    steps = _steps(learning_rate, int(ends.max()))
    (c1, c2, c3), speed = poisson, constants.speed
    rho_hat, margin = constants.rho_hat, constants.rho_hat - constants.smoothness
    edges = steps[0] * ((constants.start_distance**2 + c1**2) / 2 + 2 * speed * c2 / margin)
    pairs = np.cumsum(steps * np.append(0.0, steps[:-1]))
    bias = edges + speed * (2 * speed * c3 + (rho_hat + margin) * c2) / margin * pairs
    total = constants.gap + rho_hat * (speed**2 / 2 * np.cumsum(steps**2) + bias)
    return (rho_hat / margin * total / np.cumsum(steps))[ends - 1]


def adagrad_order(constants: Constants, delta: Delta, samples: ArrayLike) -> np.ndarray:
    """The rate (13) of Theorem 3.3 for AdaGrad-norm, which holds up to an unknown factor.

        min over k ≥ 1 of   k·log(1 + T·L²)/√T + (1/T)·Σ_t Δ(min(k, t − 1) + 1).

    Compare its slope with a measured curve, but not its height. depjax does not offer the paper's
    explicit bound (121), because that bound is false for a large α.

    Args:
        constants: The problem's `Constants`, of which only L enters.
        delta: Δ as a function of the lag.
        samples: T, or an array of them, up to 10⁷.

    Examples:
        >>> from depjax.theory import Constants, adagrad_order
        >>> constants = Constants(smoothness=1, gradient_bound=1, gradient_lipschitz=1, gap=1)
        >>> print(f"{adagrad_order(constants, lambda lag: 0.0, 10_000):.3f}")
        0.092
    """
    ends = _as_samples(samples)
    price = np.log1p(ends * constants.gradient_bound**2) / np.sqrt(ends)
    best = np.full(ends.shape, np.inf)
    # `early` is the sum of Δ(t) over t ≤ `last`, the steps at which the lag is still cut short.
    last, early, value = 0, np.zeros(ends.shape), delta_at(delta, 1)
    for lag in _candidates(1, int(ends.max()) + 1):
        if np.all(lag * price >= best):
            break
        early = early + value * (np.minimum(lag, ends) - np.minimum(last, ends))
        last, value = lag, delta_at(delta, lag + 1)
        best = np.minimum(best, lag * price + (early + value * np.maximum(ends - lag, 0)) / ends)
    return best[()]


def heavy_ball_order(
    learning_rate: Rate, beta: float, delta: Delta, samples: ArrayLike
) -> np.ndarray:
    """The rate (14) of Theorem 3.4 for the heavy ball, which holds up to an unknown factor.

        [1 + Σ_t α_t·(α_t + min over k of (k·α_{t−k} + Δ(k + 1)))] / (β²·Σ_t α_t).

    The 1 stands for the starting gap, which (14) leaves out. The explicit form (144) is not
    offered, because it fails when f is scaled down. The theorem is about the `Extrapolated` point.

    Args:
        learning_rate: As in `sgd_bound`.
        beta: β in (0, 1].
        delta: Δ as a function of the lag.
        samples: T, or an array of them, up to 10⁷.

    Examples:
        >>> from depjax.theory import heavy_ball_order
        >>> print(f"{heavy_ball_order(0.01, 0.5, lambda lag: 0.0, 10_000):.3f}")
        0.080
    """
    refuse_axes("beta", beta)
    beta, ends = real("beta", beta, above=0, at_most=1), _as_samples(samples)
    steps = _steps(learning_rate, int(ends.max()))
    errors = steps + _dependence(steps, delta, 1.0, 1.0, None)[1]
    return ((1 + np.cumsum(steps * errors)) / (beta**2 * np.cumsum(steps)))[ends - 1]


def whole_numbers(name: str, values: ArrayLike, least: int, most: int) -> np.ndarray:
    """One whole number or an array of them, as int64."""
    refuse_axes(name, values)
    array = np.asarray(real(name, values, at_least=least, at_most=most, array=True))
    if array.size == 0 or np.any(array % 1):
        raise ValueError(f"{name} must be one or more whole numbers; got {values!r:.60}")
    return array.astype(np.int64)


def _as_samples(samples: ArrayLike) -> np.ndarray:
    return whole_numbers("samples", samples, 1, MOST_SAMPLES)


def _prices(constants: Constants) -> tuple[float, float]:
    """The coefficients of k·α_{t−k} and of Δ in (91)."""
    margin = constants.rho_hat - constants.smoothness
    return 2 * (constants.gradient_lipschitz + constants.rho_hat) / margin, 4 / margin


def _steps(learning_rate: Rate, count: int) -> np.ndarray:
    """α_1, ..., α_T."""
    refuse_axes("learning_rate", learning_rate)
    if callable(learning_rate):
        schedule = replace(learning_rate, lambda horizon, static: float(count))
        learning_rate = jax.jit(jax.vmap(lambda t: schedule(t)))(np.arange(count, dtype=np.int32))
    steps = _per_step("learning_rate", real("learning_rate", learning_rate, array=True), count)
    if steps[0] <= 0 or steps.min() < 0:
        raise ValueError("learning_rate must start above 0 and never be negative")
    # A schedule in float32 may rise by a rounding error.
    if (rises := np.flatnonzero(steps[1:] > steps[:-1] * (1 + 1e-6))).size:
        raise ValueError(
            f"the bounds need steps that never increase, but learning_rate rises at step "
            f"{rises[0] + 2}"
        )
    return steps


def _per_step(name: str, values: np.ndarray, count: int) -> np.ndarray:
    if np.ndim(values) == 0:
        return np.full(count, values)
    if values.ndim != 1 or len(values) < count:
        raise ValueError(f"{name} needs a value for each of {count} steps; got {values.shape}")
    return values[:count]


def delta_at(delta: Delta, lag: int) -> float:
    """Δ(lag), after checking that it is a distance."""
    if not callable(delta):
        raise TypeError(
            f"delta must be a function of the lag, such as stream.delta; got {delta!r:.40}"
        )
    return real(f"delta({lag})", delta(lag), at_least=0, at_most=1 + 1e-9)


def _candidates(lag: int, stop: int) -> Iterator[int]:
    while lag < stop:
        yield lag
        lag = lag + 1 if lag < 256 else math.floor(1.01 * lag)


def _dependence(
    steps: np.ndarray, delta: Delta, drift: float, mixing: float, lags: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """k_t and drift·k_t·α_{t−k_t} + mixing·Δ(k_t + 1) for every t, at the best k_t by default."""
    times = np.arange(len(steps))
    if lags is None:
        table, deltas, choice = _search(steps, delta, drift, mixing)
    else:
        lags = _per_step("lags", whole_numbers("lags", lags, 0, MOST_SAMPLES), len(steps))
        table, choice = np.unique(np.minimum(lags, times), return_inverse=True)
        deltas = np.array([delta_at(delta, int(lag) + 1) for lag in table])
    lags = table[choice]
    return lags, drift * lags * steps[times - lags] + mixing * deltas[choice]


def _search(
    steps: np.ndarray, delta: Delta, drift: float, mixing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The candidate lags, their Δ, and the index of the best one at each step.

    For convex steps the best lag never falls as t grows. So the last step limits the candidates,
    and the best lag in the middle of a stretch of steps splits them between its two halves.
    """
    last, least, found = len(steps) - 1, math.inf, {}
    for lag in _candidates(0, len(steps)):
        moved = drift * lag * steps[last - lag]
        if moved >= least:
            break
        found[lag] = delta_at(delta, lag + 1)
        least = min(least, moved + mixing * found[lag])
    table, deltas = np.array(list(found)), np.array(list(found.values()))
    choice, stretches = np.empty(len(steps), np.intp), [(0, len(steps), 0, len(table) - 1)]
    while stretches:
        first, stop, low, high = stretches.pop()
        if low == high or first == stop:
            choice[first:stop] = low
            continue
        time = (first + stop) // 2
        lags = table[low : high + 1]
        lags = lags[lags <= time]
        costs = drift * lags * steps[time - lags] + mixing * deltas[low : low + len(lags)]
        choice[time] = best = low + int(costs.argmin())
        stretches += [(first, time, low, best), (time + 1, stop, best, high)]
    return table, deltas, choice
