"""Output rules, against the full paths of the same runs."""

import numpy as np
import pytest
import scipy.stats

import depjax as dj
from depjax.theory import (
    BestCheckpoint,
    Extrapolated,
    Parameters,
    PostProcessed,
    SampledIterate,
    StationarityGap,
)

SEEDS, T, BETA = 2000, 60, 0.25
STEPS = 1 / np.sqrt(np.arange(1, T + 1))


@pytest.fixture(scope="module")
def drift():
    """θ climbs at every step, so each iterate is known by its value, and a wrong weight shows."""
    problem = dj.Problem(lambda w, x: -w * x, init=0.0, smoothness=1.0)
    methods = {
        "sgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(1.0)),
        "adagrad": dj.Gradient(dj.adagrad_norm, learning_rate=1.0),
        "heavy": dj.Gradient(dj.heavy_ball, learning_rate=dj.InverseSqrt(1.0), beta=BETA),
    }
    measures = {
        "last": Parameters(),
        "random": dj.RandomIterate(Parameters()),
        "constant": dj.RandomIterate(lambda problem, law, w: 3.0),
        "sampled": SampledIterate(Parameters()),
        "best": BestCheckpoint(lambda problem, law, w: (w - 4) ** 2),
        "bar": Extrapolated(Parameters()),
        "random_bar": dj.RandomIterate(Extrapolated(Parameters())),
        "post": PostProcessed(Parameters(), factor=40.0),
    }
    stream = dj.IID([0.5, 1.5])
    return dj.sweep(
        problem, stream, methods, measures, seeds=SEEDS, samples=T, checkpoints=range(T + 1)
    )


@pytest.mark.parametrize(
    ("method", "weights", "rule", "path"),
    [
        ("sgd", STEPS, "random", "last"),
        ("adagrad", np.ones(T), "random", "last"),
        ("heavy", STEPS, "random", "last"),
        ("heavy", STEPS, "random_bar", "bar"),
    ],
)
@pytest.mark.slow
def test_random_iterate_is_unbiased_at_every_checkpoint(drift, method, weights, rule, path):
    iterates = drift[method][path].values[:, :-1]
    exact = np.cumsum(weights * iterates, axis=1) / np.cumsum(weights)
    error = drift[method][rule].values[:, 1:] - exact
    assert (np.abs(error.mean(0)) <= 4 * error.std(0) / np.sqrt(SEEDS) + 1e-5).all()
    assert error[:, -1].std() < 0.03 * exact[:, -1].mean()
    np.testing.assert_allclose(drift[method]["constant"], 3.0, rtol=1e-6)


@pytest.mark.parametrize(("method", "weights"), [("sgd", STEPS), ("adagrad", np.ones(T))])
def test_sampled_iterate_is_an_iterate_with_the_theorems_law(drift, method, weights):
    matches = drift[method]["last"].values[:, :-1] == drift[method]["sampled"].values[:, -1:]
    assert (matches.sum(1) == 1).all()
    assert scipy.stats.chisquare(matches.sum(0), SEEDS * weights / weights.sum()).pvalue > 1e-3


def test_best_checkpoint_is_a_running_minimum_and_is_labelled(drift):
    expected = np.minimum.accumulate((drift["sgd"]["last"].values - 4) ** 2, axis=1)
    np.testing.assert_allclose(drift["sgd"]["best"], expected, atol=1e-5)
    assert drift["sgd"]["best"].attrs["optimistic"] == 1


def test_extrapolated_point_of_heavy_ball(drift):
    path = drift["heavy"]["last"].values
    expected = path + (1 - BETA) / BETA * np.diff(path, prepend=0.0)
    np.testing.assert_allclose(drift["heavy"]["bar"], expected, atol=1e-4)
    np.testing.assert_array_equal(drift["sgd"]["bar"], drift["sgd"]["last"])


def test_post_processing_averages_the_samples_that_it_counts(drift):
    node = drift["sgd"].to_dataset().sel(samples=49)
    assert node["post_samples"] == 49 + 280
    mean = (node["post"] - node["last"]).values / 0.5  # the default step is 1/(2ρ)
    np.testing.assert_allclose(mean * 280, np.round(mean * 280), atol=0.01)
    assert abs(mean.mean() - 1) < 4 * 0.5 / np.sqrt(280 * SEEDS)
    np.testing.assert_allclose(mean.std(), 0.5 / np.sqrt(280), rtol=0.07)


def test_rules_that_choose_go_outermost():
    with pytest.raises(TypeError, match="outermost"):
        Extrapolated(dj.RandomIterate(dj.Objective()))
    with pytest.raises(TypeError, match="SampledIterate"):
        dj.RandomIterate(PostProcessed(StationarityGap()))
    with pytest.raises(TypeError, match=r"write Objective\(\)"):
        dj.RandomIterate(dj.Objective)
