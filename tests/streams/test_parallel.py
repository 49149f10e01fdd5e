"""The streams of several agents: their samples, their pooled law and their refusals."""

import equinox as eqx
import jax
import numpy as np
import pytest
from small_graphs import quick_compilation  # noqa: F401

import depjax as dj
from depjax.base.axis import cells
from depjax.streams import AutoRegressive, KernelChain, Parallel, Reference

FLIP = [[0.2, 0.8], [0.6, 0.4]]
MIXED = [
    dj.Refresh([0.0, 1.0], 3),
    dj.MarkovChain(FLIP, [10.0, 11.0]),
    dj.Refresh([20.0, 21.0], 5),
    dj.Refresh([30.0, 31.0, 32.0], 1),
]


def draw(stream, n=64):
    return np.asarray(dj.sample(stream, jax.random.key(0), n))


def test_each_agent_keeps_its_place_and_its_samples_whoever_the_others_are():
    samples = draw(Parallel(MIXED))
    assert (samples // 10 == np.arange(4)).all()
    np.testing.assert_array_equal(samples[:, 2], draw(Parallel(MIXED[2], 3))[:, 2])
    assert Parallel(MIXED, 2).n == 2


def test_agents_that_are_alike_are_independent():
    samples = draw(Parallel(dj.Refresh([-1.0, 1.0], 2), 3), 4096)
    np.testing.assert_allclose(np.corrcoef(samples.T), np.eye(3), atol=0.1)
    np.testing.assert_allclose(np.mean(samples[1:] * samples[:-1], axis=0), 0.5, atol=0.08)


def test_the_law_is_the_mean_of_the_agents_laws():
    samples, weights = map(np.asarray, Parallel(MIXED).law(None))
    expected = np.array([1 / 2, 1 / 2, 3 / 7, 4 / 7, 1 / 2, 1 / 2, 1 / 3, 1 / 3, 1 / 3]) / 4
    np.testing.assert_allclose(
        np.bincount(samples.astype(int), weights)[samples.astype(int)], weights
    )
    np.testing.assert_allclose(weights[np.argsort(samples)], expected, rtol=1e-6)
    assert Parallel(MIXED).relaxation_time == 5


def test_rows_that_the_agents_share_are_listed_once():
    chains = [dj.MarkovChain([[1 - p, p], [0.5, 0.5]], [1.0, 2.0]) for p in (0.5, 0.125)]
    np.testing.assert_allclose(Parallel(chains).law(None)[1], [0.65, 0.35], rtol=1e-6)
    assert len(Parallel(chains[0], 10**5).law(None)[1]) == 2


@pytest.mark.slow
def test_agents_with_tables_of_different_lengths_run_together_and_keep_their_samples(x64):
    rng = np.random.default_rng(0)
    tables = [dj.Refresh(1 + rng.random(rows), rows / 4) for rows in (5, 8, 6)]
    loops = [np.diag([1.0] * stays + [0.0] * (5 - stays)) for stays in (1, 3, 2)]
    weights = [np.roll(np.eye(5), 1, axis=1) + loop for loop in loops]
    moves = [dj.problems.Moves(w / w.sum(axis=1, keepdims=True)) for w in weights]
    for streams, feature in [(tables, np.log), (moves, lambda pair: np.cos(pair[0] + 3 * pair[1]))]:
        agents = Parallel(streams)
        assert len(agents.groups) == 1
        assert eqx.tree_equal(agents.streams, streams, typematch=False)
        together, alone = (
            feature(dj.sample(one, jax.random.key(0), 64))
            for one in (agents, Parallel(streams[2], 3))
        )
        np.testing.assert_array_equal(together[:, 2], alone[:, 2])
        laws = [one.law(None) for one in (agents, *streams)]
        pooled, *each = (np.asarray(weights) @ feature(rows) for rows, weights in laws)
        assert pooled == pytest.approx(np.mean(each), rel=1e-12)


def test_an_axis_inside_an_agent_stays_an_axis():
    times = dj.Axis("m", [2.0, 7.0])
    sizes = dj.Axis("rows", {1: [5.0], 2: [5.0, 6.0]})
    stream = Parallel([dj.Refresh([0.0, 1.0], times), dj.Refresh(sizes, 3)], dj.Axis("n", [1, 2]))
    found = {
        tuple((len(one.values), one.relaxation_time) for one in cell.streams)
        for cell in cells(stream)
    }
    alone = {((2, m),) for m in (2, 7)}
    assert found == alone | {((2, m), (rows, 3)) for m in (2, 7) for rows in (1, 2)}


def half_square(params, sample):
    return (params - sample) ** 2 / 2


def around(mean):
    return KernelChain(lambda key, x, params: (x + mean) / 2 + jax.random.normal(key), mean)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("streams", "law", "objective", "tolerance"),
    [
        ([AutoRegressive(0.5, mean=1.0), AutoRegressive(0.1, mean=3.0), dj.IID([3.0])],
         "quadrature", (2 + 10 + 9) / 6, 1e-5),
        ([Reference(around(1.0), size=2048, burn_in=64, thin=4), dj.IID([3.0])],
         "reference sample of 2048", (1 + 4 / 3 + 9) / 4, 0.05),
    ],
)  # fmt: skip
def test_a_measure_averages_over_agents_with_inexact_laws(streams, law, objective, tolerance):
    problem, idle = dj.Problem(half_square, 0.0), dj.Gradient(dj.sgd, learning_rate=1e-12)
    parts = problem, Parallel(streams), {"a": idle}, {"f": dj.Objective()}
    result = dj.sweep(*parts, seeds=1, samples=1)["a"]
    assert result["f"].item() == pytest.approx(objective, rel=tolerance)
    assert result.attrs["law"] == law and result["f_floor"].max() < 3 * tolerance


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Parallel(MIXED[0]), "number of agents"),
        (lambda: Parallel([]), "empty"),
        (lambda: Parallel(MIXED, 5), "only 4 streams"),
        (lambda: Parallel(MIXED[0], 0), "n must be at least 1"),
        (lambda: Parallel(MIXED[0], 10**9), "n must be at most"),
        (lambda: Parallel([MIXED[0], [1.0]]), r"stream\[1\] must be a stream"),
        (lambda: Parallel(Parallel(MIXED), 2), "one Parallel"),
        (lambda: Parallel([dj.Batched(MIXED[0], 2), MIXED[1]]), "Batched stream of one size"),
        (lambda: dj.Batched(Parallel(MIXED), 2), r"Parallel\(Batched"),
        (lambda: Reference(Parallel(MIXED)), r"Parallel\(Reference"),
        (lambda: draw(Parallel([MIXED[0], dj.IID([[1.0, 2.0]])])), "must have one shape"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
