"""Shuffling, the walks that remember, a table on a graph, and the adapter for kernels."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from small_graphs import KITE, LINE, assert_frequencies

import depjax as dj
from depjax.streams import (
    KernelChain,
    MetropolisWalk,
    NonBacktrackingWalk,
    SelfRepellentWalk,
    Shuffle,
    Spread,
)

KEY = jax.random.key(0)
NODES = np.array([0.0, 1.0, 3.0, -1.0, -3.0])


@pytest.mark.parametrize("reshuffle", [True, False])
def test_each_pass_is_a_permutation_and_independent_of_the_last_or_equal_to_it(reshuffle):
    passes = np.reshape(dj.sample(Shuffle(np.arange(3), reshuffle), KEY, 9000), (-1, 3))
    assert np.all(np.sort(passes) == np.arange(3))
    kinds, order = np.unique(passes, axis=0, return_inverse=True)
    assert len(kinds) == (6 if reshuffle else 1)
    if reshuffle:
        assert_frequencies(np.bincount(6 * order[::2] + order[1::2], minlength=36), np.ones(36))


def test_the_non_backtracking_walk_turns_back_only_at_a_leaf():
    walk = NonBacktrackingWalk(KITE)
    x = np.asarray(dj.sample(walk, KEY, 2000))
    assert KITE.adjacency().toarray()[x[:-1], x[1:]].all()
    np.testing.assert_array_equal(x[2:] == x[:-2], x[1:-1] == 4)
    np.testing.assert_allclose(np.bincount(walk.values, walk.stationary()), KITE.degrees / 12)


def test_on_a_ring_the_non_backtracking_walk_has_a_law_and_never_mixes():
    walk = NonBacktrackingWalk(dj.Graph.from_edges([(0, 1), (1, 2), (2, 0)]))
    np.testing.assert_allclose(walk.stationary(), 1 / 6)
    assert walk.mixing_time() == np.inf


def test_the_non_backtracking_walk_draws_the_samples_of_its_matrix():
    graph = dj.Graph.from_edges(np.random.default_rng(0).geometric(0.08, (400, 2)))
    graph = graph.largest_component()
    tail, head = graph.adjacency().nonzero()
    onward = (head[:, None] == tail) & ((tail[:, None] != head) | (graph.degrees[head, None] == 1))
    matrix = onward / onward.sum(1, keepdims=True)
    walk = NonBacktrackingWalk(graph)
    np.testing.assert_allclose(walk.matrix().toarray(), matrix, rtol=1e-14)
    chain = dj.MarkovChain(matrix, head, stationary=np.full(len(head), 1 / len(head)))
    np.testing.assert_array_equal(dj.sample(walk, KEY, 2000), dj.sample(chain, KEY, 2000))


def test_a_hub_costs_the_walks_no_more_than_its_edges():
    rim = np.arange(1, 10_001)
    wheel = dj.Graph.from_edges(np.c_[np.r_[0 * rim, rim], np.r_[rim, np.roll(rim, 1)]])
    tracemalloc.start()
    walk = NonBacktrackingWalk(wheel)
    for other in (dj.streams.RandomWalk, dj.streams.MetropolisWalk, dj.streams.SelfRepellentWalk):
        other(wheel)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * wheel.num_edges
    x = np.asarray(dj.sample(walk, KEY, 2000))
    assert wheel.adjacency()[x[:-1], x[1:]].all() and (x[2:] != x[:-2]).all()
    with pytest.raises(ValueError, match="100,050,000 nonzeros"):
        walk.matrix()
    with pytest.raises(ValueError, match="leave out values"):
        NonBacktrackingWalk(wheel, np.broadcast_to(True, (10_001, 7000)))
    with pytest.raises(ValueError, match="use fewer rows"):
        Spread(KITE, np.arange(20_000)).as_markov_chain()


def test_labelled_values_follow_the_nodes():
    values = pd.Series([30.0, 10.0, 20.0], index=[2, 0, 1])
    assert NonBacktrackingWalk(LINE, values).values.tolist() == [20, 10, 30, 20]


@pytest.mark.slow
@pytest.mark.parametrize("strength", [0.0, 1.0, 4.0])
def test_repulsion_divides_the_variance_of_a_mean_by_2a_plus_1(strength):
    target, runs, n = np.array([1, 1, 1, 2, 3]) / 8, 1000, 4096
    centred, matrix = NODES - target @ NODES, MetropolisWalk(KITE, target=target).matrix().toarray()
    future = np.linalg.solve(np.eye(5) - matrix + target, centred)
    plain = target @ (centred * (2 * future - centred))
    walk = SelfRepellentWalk(KITE, centred, strength, target)
    means = jax.vmap(lambda key: dj.sample(walk, key, n).mean())(jax.random.split(KEY, runs))
    found = n * np.mean(np.square(means))
    assert found == pytest.approx(plain / (2 * strength + 1), rel=4 * np.sqrt(2 / runs))


@pytest.mark.parametrize("rows", [2, 5, 23])
@pytest.mark.parametrize("walk", ["metropolis", "simple", "non_backtracking"])
def test_every_row_of_a_spread_table_is_equally_likely_under_any_walk(walk, rows):
    stream = Spread(KITE, np.arange(rows), walk)
    law = np.full(5, 1 / 5) if walk == "metropolis" else KITE.degrees / 12
    np.testing.assert_allclose(law @ stream.shares(), 1 / rows)
    chain = stream.as_markov_chain()
    limit = np.linalg.matrix_power(chain.matrix().toarray(), 4096)[0]
    np.testing.assert_allclose(np.bincount(chain.values, limit), 1 / rows)


def test_a_spread_table_moves_like_its_chain():
    stream = Spread(KITE, np.arange(7), "non_backtracking")
    chain, x = stream.as_markov_chain(), np.asarray(dj.sample(stream, KEY, 200_000))
    emits = np.eye(7)[chain.values]
    pairs = emits.T @ (chain.stationary()[:, None] * chain.matrix().toarray()) @ emits
    assert_frequencies(np.bincount(7 * x[::50] + x[1::50], minlength=49), pairs)


def test_labelled_sort_by_follows_the_labels_of_any_array_in_the_table():
    kinds = pd.Series([0, 0, 1, 1], index=list("abcd"))
    stream = Spread(dj.Graph.from_edges([(0, 1)]), (np.arange(4.0), kinds), sort_by=kinds[::-1])
    np.testing.assert_allclose(stream.shares() @ kinds.to_numpy(), [0, 1])


def test_a_kernel_that_turns_an_integer_start_into_floats_is_told_so():
    with pytest.raises(TypeError, match="start holds an integer"):
        dj.sample(KernelChain(lambda key, state, params: state / 2, start=8), KEY, 3)


def test_sorting_gives_each_node_one_label_and_the_default_mixes_them():
    table = {"x": np.arange(500.0), "y": np.repeat([4, 2, 0, 1, 3], 100)}
    for sort_by in ("y", table["y"].astype(str)):
        shares = Spread(KITE, table, sort_by=sort_by).shares()
        np.testing.assert_allclose(shares @ np.eye(5)[table["y"]], np.eye(5))
    shares = Spread(KITE, table).shares()
    assert np.diff(shares.indptr).tolist() == [100] * 5
    np.testing.assert_allclose(shares @ np.eye(5)[table["y"]], 0.2, atol=0.15)


def test_a_kernel_gets_the_parameters_and_narrow_samples_are_widened():
    chain = KernelChain(
        lambda key, state, params: {"n": state["n"] + params},
        start=lambda key: {"n": 0},
        emit=lambda state: state["n"].astype(np.uint8),
    )
    assert (dj.sample(chain, KEY, 3, params=2) - 3).tolist() == [-1, 1, 3]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Shuffle(NODES, "no"), "reshuffle must be true or false"),
        (lambda: NonBacktrackingWalk(KITE, np.arange(12)), "12 rows, but the graph has 5 nodes"),
        (lambda: NonBacktrackingWalk(np.eye(3)), "graph must be a Graph"),
        (lambda: SelfRepellentWalk(KITE, strength=-1), "strength must be at least 0"),
        (lambda: Spread(KITE, NODES, "simpel"), "did you mean 'simple'"),
        (lambda: Spread(KITE, NODES, strength=2), "MetropolisWalk has no argument 'strength'"),
        (lambda: Spread(KITE, NODES, lambda g: MetropolisWalk(g, NODES)), "index of each node"),
        (lambda: Spread(KITE, NODES, sort_by=1), "position or key"),
        (lambda: Spread(KITE, (NODES, NODES), sort_by=True), "position or key"),
        (lambda: Spread(KITE, NODES, sort_by=[1, 2]), "each of 5 rows"),
        (lambda: Spread(KITE, NODES, sort_by=NODES * np.nan), "sort_by must be a number"),
        (lambda: Spread(KITE, NODES, "self_repellent").as_markov_chain(), "not a finite Markov"),
        (lambda: KernelChain(np.eye(2), 0.0), "kernel must be a function"),
        (lambda: KernelChain(max, "zero"), "start must hold numbers"),
        (lambda: dj.sample(KernelChain(lambda k, s, p: (s, 1), 0.0), KEY, 1), "next state alone"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
