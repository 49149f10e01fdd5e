"""The bounds against literal transcriptions of the paper, and against measurements."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.optimize

import depjax as dj
from depjax.optim import AlmostSure, InverseSqrtHorizon
from depjax.problems import RobustRegression, SoftMinimum, StreamingPCA
from depjax.theory import (
    Constants,
    adagrad_order,
    best_lags,
    heavy_ball_order,
    sgd_bound,
    state_dependent_bound,
)

RHO, RHO_HAT, L, L1, GAP, START = 0.7, 1.9, 2.3, 1.1, 0.4, 0.3
CONSTANTS = Constants(RHO, L, L1, GAP, RHO_HAT, start_distance=START)
T = 120
ALPHA = np.append(np.nan, 0.02 / np.sqrt(np.arange(1, T + 1)))  # ALPHA[t] is α_t
DELTAS = {
    "independent": lambda lag: 0.0,
    "geometric": lambda lag: 0.9**lag,
    "polynomial": lambda lag: (1 + lag) ** -0.5,
    "staircase": lambda lag: 0.3 ** (lag // 7),
    "periodic": lambda lag: 0.5,
}


def term_91(t, k, delta):
    drift = 2 * (L1 + RHO_HAT) / (RHO_HAT - RHO) * k * ALPHA[t] * ALPHA[t - k]
    return ALPHA[t] ** 2 / 2 + drift + 4 / (RHO_HAT - RHO) * ALPHA[t] * delta(k + 1)


def equation_91(lags, delta, bound=L):
    bracket = GAP / (RHO_HAT * bound**2) + sum(term_91(t, k, delta) for t, k in enumerate(lags, 1))
    return RHO_HAT**2 * bound**2 / (RHO_HAT - RHO) / ALPHA[1 : len(lags) + 1].sum() * bracket


@pytest.mark.parametrize("delta", DELTAS.values(), ids=DELTAS)
def test_91_with_the_best_lags(delta):
    best = [min(range(t), key=lambda k: term_91(t, k, delta)) for t in range(1, T + 1)]
    assert best_lags(CONSTANTS, ALPHA[1:], delta, T).tolist() == best
    np.testing.assert_allclose(
        sgd_bound(CONSTANTS, ALPHA[1:], delta, [T, 1, 30]),
        [equation_91(best[:n], delta) for n in (T, 1, 30)],
        rtol=1e-12,
    )


def test_91_with_given_lags_and_a_penalty():
    delta, lags = DELTAS["geometric"], np.minimum(5, np.arange(T))
    penalised = dataclasses.replace(CONSTANTS, penalty_lipschitz=0.5)
    assert sgd_bound(CONSTANTS, ALPHA[1:], delta, T, 5) == pytest.approx(equation_91(lags, delta))
    assert sgd_bound(penalised, ALPHA[1:], delta, T, lags) == pytest.approx(
        equation_91(lags, delta, L + 0.5)
    )


def test_long_lags_are_within_a_percent_of_the_best_and_few_are_tried():
    asked, steps = [], 1e-3 / np.sqrt(np.arange(1, 100_001))

    def delta(lag):
        asked.append(lag)
        return np.exp(-lag / 2000)

    found, k = best_lags(CONSTANTS, steps, delta, len(steps))[-1], np.arange(len(steps))
    assert len(asked) < 1000 < found
    costs = 2 * (L1 + RHO_HAT) * k * steps[::-1] + 4 * delta(k + 1)
    assert costs[found] <= 1.01 * costs.min()


def test_a_schedule_that_is_not_convex_still_gets_valid_lags():
    lags = best_lags(CONSTANTS, np.repeat([1e-2, 1e-4, 1e-5], 40), DELTAS["geometric"], T)
    assert np.all((lags >= 0) & (lags < np.arange(1, T + 1)))
    assert lags.max() > 20


def test_numbers_schedules_and_arrays_agree():
    def bound(learning_rate):
        return sgd_bound(CONSTANTS, learning_rate, DELTAS["geometric"], [10, 100])

    np.testing.assert_allclose(bound(dj.InverseSqrt(0.02)), bound(ALPHA[1:]), rtol=1e-6)
    np.testing.assert_allclose(bound(InverseSqrtHorizon(0.1)), bound(0.01), rtol=1e-6)


@pytest.mark.parametrize("n", [1, 2, T])
def test_state_dependent_bound_is_180_with_the_missing_factor(n):
    c1, c2, c3, margin, total = 3.0, 2.0, 5.0, RHO_HAT - RHO, ALPHA[1 : n + 1].sum()
    first = equation_91([0] * n, DELTAS["independent"])
    second = ALPHA[1] / 2 * (START**2 + c1**2) + ALPHA[n] / 2 * 4 * L * c2 / margin
    for t in range(2, n + 1):
        second += 2 * L**2 * c3 * ALPHA[t] * ALPHA[t - 1] / margin
        second += c2 * ALPHA[t] * (ALPHA[t - 1] * L + RHO_HAT / margin * ALPHA[t - 1] * L)
        second += abs(ALPHA[t - 1] - ALPHA[t]) * 2 * L * c2 / margin
    expected = first + RHO_HAT / margin * RHO_HAT / total * second
    assert state_dependent_bound(CONSTANTS, ALPHA[1:], (c1, c2, c3), n) == pytest.approx(expected)


@pytest.mark.parametrize("delta", DELTAS.values(), ids=DELTAS)
def test_orders(delta):
    small = dataclasses.replace(CONSTANTS, gradient_bound=0.02)  # makes long lags worth their price

    def equation_13(n, k):
        mixing = np.mean([delta(min(k, t - 1) + 1) for t in range(1, n + 1)])
        return k * np.log(1 + n * 0.02**2) / np.sqrt(n) + mixing

    expected = [min(equation_13(n, k) for k in range(1, n + 1)) for n in (1, 9, T)]
    np.testing.assert_allclose(adagrad_order(small, delta, [1, 9, T]), expected)
    terms = [
        ALPHA[t] ** 2 + ALPHA[t] * min(k * ALPHA[t - k] + delta(k + 1) for k in range(t))
        for t in range(1, T + 1)
    ]
    expected = (1 + sum(terms)) / (0.3**2 * ALPHA[1:].sum())
    assert heavy_ball_order(ALPHA[1:], 0.3, delta, T) == pytest.approx(expected)


def test_gap_of_the_quartic_box():
    problem = dj.QuarticBox()
    constants = Constants.from_problem(problem, dj.IID(problem.states))
    solves = [
        scipy.optimize.minimize_scalar(
            lambda y, b=b: y**2 / 2 - y**4 / 12 - b * y + 1.25 * (y - 1) ** 2, bounds=(-1.5, 1.5)
        )
        for b in [0] * 6 + [1] * 2
    ]
    assert constants.gap == pytest.approx(sum(one.fun for one in solves) + 1.59375, rel=1e-5)
    distance = np.linalg.norm([one.x - 1 for one in solves])
    assert constants.start_distance == pytest.approx(distance, rel=1e-4)
    assert (constants.rho_hat, constants.penalty_lipschitz) == (2.5, 0)


def measure(problem, stream, rates, samples=2000):
    """The mean over seeds of the quantity that the theorems bound."""
    result = dj.sweep(
        problem,
        stream,
        methods={"sgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(dj.Axis("c", rates)))},
        measures={"g": dj.RandomIterate(dj.MoreauGradient(squared=True))},
        seeds=8,
        samples=samples,
    )
    return result["sgd"]["g"].mean("seed")


@pytest.mark.parametrize("make", [dj.QuarticBox, RobustRegression])
@pytest.mark.slow
def test_measurement_is_below_91(make):
    problem, rates, times = make(), [0.003, 0.1, 3.0], [1.0, 16.0]
    measured = measure(problem, dj.Refresh(problem.states, dj.Axis("m", times)), rates)
    constants = Constants.from_problem(problem, dj.IID(problem.states))
    assert constants.penalty_lipschitz == pytest.approx(
        0 if make is dj.QuarticBox else 0.05 * 8**0.5
    )
    ratios = [
        measured.sel(c=c, m=m).values
        / sgd_bound(
            constants, dj.InverseSqrt(c), dj.Refresh(problem.states, m).delta, measured.samples
        )
        for c in rates
        for m in times
    ]
    assert 0.02 < np.max(ratios) <= 1


@pytest.mark.slow
def test_measurement_is_below_the_state_dependent_bound():
    problem, rates = SoftMinimum(relaxation_time=dj.Axis("m", [1.0, 16.0])), [0.003, 0.1, 3.0]
    measured, ratios = measure(problem, problem.stream, rates), []
    for m in measured.m.values:
        one = SoftMinimum(relaxation_time=m)
        constants = Constants.from_problem(one, one.stream)
        for c in rates:
            rate, poisson = dj.InverseSqrt(c), one.poisson_constants
            bound = state_dependent_bound(constants, rate, poisson, measured.samples)
            ratios.append(measured.sel(c=c, m=m).values / bound)
    assert 0.01 < np.max(ratios) <= 1


def test_91_is_close_for_a_small_step_without_noise():
    """f = θ²/2 from θ = 1, where Σ α_t·‖∇φ‖² tends to 2/9 and the bound's numerator to 2/3."""
    problem = dj.Problem(lambda w, x: w**2 / 2, 1.0, dj.Box(-1, 1), smoothness=1)
    constants = Constants.from_problem(
        problem, dj.IID([0.0]), gradient_bound=1, gradient_lipschitz=1, minimum=0
    )
    measured = np.mean(4 / 9 * 0.999 ** (2 * np.arange(10_000)))
    assert 3 < sgd_bound(constants, 1e-3, dj.IID([0.0]).delta, 10_000) / measured < 3.2


@pytest.mark.slow
def test_every_path_settles_under_the_almost_sure_schedule():
    """The worst value over all seeds and a late stretch falls, and under a constant step stays."""
    problem = dj.QuarticBox()
    rate = dj.Axis("steps", {"shrinking": AlmostSure(1.0), "constant": 0.01})
    result = dj.sweep(
        problem,
        dj.Refresh(problem.states, 4),
        methods={"sgd": dj.Gradient(dj.sgd, learning_rate=rate)},
        measures={"moreau": dj.MoreauGradient()},
        seeds=16,
        samples=300_000,
    )
    worst = result["sgd"]["moreau"].max("seed")
    early, late = (worst.sel(samples=slice(t, 3 * t)).max("samples") for t in (1000, 100_000))
    assert (late / early).sel(steps="shrinking") < 0.4
    assert (late / early).sel(steps="constant") > 0.7


def own(**keywords):
    defaults = {"init": 1.0, "regularizer": dj.Box(-1, 1), "smoothness": 1}
    problem = dj.Problem(lambda w, x: w**2 / 2, **defaults | keywords)
    known = {"gradient_bound": 1, "gradient_lipschitz": 1, "minimum": 0}
    return lambda **more: Constants.from_problem(problem, dj.IID([0.0]), **known | more)


def test_the_constants_are_those_under_the_streams_law():
    rows = [[1.0, 0.0], [0.0, 0.9]]
    skewed, even = StreamingPCA(rows, weights=[0.9, 0.1]), StreamingPCA(rows)
    assert skewed.smoothness != even.smoothness
    stream = dj.IID(even.states)
    assert Constants.from_problem(skewed, stream) == Constants.from_problem(even, stream)


def test_a_penalty_with_a_set_brings_its_lipschitz_constant():
    regularizer = dj.prox.Constrained(dj.L1(0.25), dj.Box(-1, 1))
    constants = own(regularizer=regularizer)()
    assert constants.penalty_lipschitz == 0.25
    nearest = (2 - 0.25) / 3  # the minimiser of y²/2 + |y|/4 + (y − 1)²
    assert constants.gap == pytest.approx(nearest**2 / 2 + nearest / 4 + (nearest - 1) ** 2)


def test_a_random_start_works_with_a_given_gap():
    assert own(init=jax.random.uniform)(gap=2.0).gap == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Constants(1, 1, 1, 1, rho_hat=1), "rho_hat must be greater than 1"),
        (lambda: Constants(1, 1, 1, gap=-1), "gap must be at least 0"),
        (lambda: own()(gradient_bound=None), "pass gradient_bound="),
        (lambda: own()(minimun=0), "did you mean 'minimum'"),
        (lambda: own()(minimum=1), "minimum is 1, but"),
        (lambda: own()(smoothness=0.6), "smoothness is too small"),
        (own(init=2.0), "start inside"),
        (own(init=jax.random.uniform), "starts at random"),
        (own(regularizer=dj.prox.SquaredL2(1.0)), "pass penalty_lipschitz="),
        (own(smoothness=dj.Axis("rho", [1, 2])), "holds the axes"),
        (lambda: sgd_bound(CONSTANTS, [0.1, 0.2], DELTAS["periodic"], 2), "rises at step 2"),
        (lambda: sgd_bound(CONSTANTS, [0.1], DELTAS["periodic"], 2), "each of 2 steps"),
        (lambda: sgd_bound(CONSTANTS, 0, DELTAS["periodic"], 2), "must start above 0"),
        (lambda: sgd_bound(CONSTANTS, 0.1, dj.IID([0.0]), 2), "such as stream.delta"),
        (lambda: sgd_bound(CONSTANTS, 0.1, lambda lag: 2.0, 2), r"delta\(1\) must be at most"),
        (lambda: sgd_bound(CONSTANTS, 0.1, DELTAS["periodic"], 1e8), "samples must be at most"),
        (lambda: sgd_bound(CONSTANTS, 0.1, DELTAS["periodic"], 2.5), "whole numbers"),
        (lambda: sgd_bound(CONSTANTS, 0.1, DELTAS["periodic"], 2, -1), "lags must be at least 0"),
        (lambda: state_dependent_bound(CONSTANTS, 0.1, (1, 2), 2), "three numbers"),
        (lambda: heavy_ball_order(0.1, 1.5, DELTAS["periodic"], 2), "beta must be at most 1"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
