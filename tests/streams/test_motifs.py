"""The motif chains, against a literal enumeration of their rules."""

import functools
import itertools
import math

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.io
from small_graphs import (
    KITE,
    LINE,
    STAR,
    assert_frequencies,
    quick_compilation,  # noqa: F401
    random_graph,
    walks_of,
)

import depjax as dj
from depjax.base import DepjaxWarning
from depjax.base.axis import cells
from depjax.streams.motifs import chains as motifs

KEY = jax.random.key(0)
CHAINS = {
    "exact": functools.partial(dj.PivotChain, exact=True),
    "approximate": functools.partial(dj.PivotChain, exact=False),
    "glauber": dj.GlauberChain,
}
every_chain = pytest.mark.parametrize("paths", [False, True], ids=["walks", "paths"])
every_rule = pytest.mark.parametrize("rule", CHAINS)


def reference(graph, k, rule, paths):
    """The states, their law and the transition matrix, one entry at a time."""
    walks, degree, edge = walks_of(graph, k), graph.degrees, graph.adjacency().toarray()
    count = np.bincount([walk[0] for walk in walks]) if rule == "exact" else np.ones(len(degree))

    def tail(walk):
        return 1 / count[walk[0]] if rule == "exact" else 1 / math.prod(degree[list(walk[:-1])])

    def pivot(x, y):
        if x == y:
            return 1 - sum(pivot(x, z) for z in np.flatnonzero(edge[x]))
        return edge[x, y] / degree[x] * min(1, count[y] * degree[x] / (count[x] * degree[y]))

    matrix = np.zeros((len(walks), len(walks)))
    for row, old in zip(matrix, walks, strict=True):
        if rule != "glauber":
            row += [pivot(old[0], new[0]) * tail(new) for new in walks]
            continue
        for i in range(k):
            alike = np.array([new[:i] + new[i + 1 :] == old[:i] + old[i + 1 :] for new in walks])
            row += alike / alike.sum() / k
    law = np.array([tail(walk) if rule == "approximate" else 1 for walk in walks], float)
    keep = np.array([not paths or len(set(walk)) == k for walk in walks])
    matrix = np.linalg.solve(np.eye(len(walks)) - matrix * ~keep, matrix)[np.ix_(keep, keep)]
    return np.array(walks)[keep], law[keep] / law[keep].sum(), np.where(matrix > 1e-14, matrix, 0)


@eqx.filter_jit
def first_steps(chain, n):
    """In n independent runs under vmap, the first state, the first sample and the next state."""

    def run(keys):
        state = chain.init(keys[0])
        return state, *chain.step(keys[1], state, None)

    return jax.lax.map(run, jax.random.split(KEY, (n, 2)), batch_size=100)


def rows_of(states, walks):
    matches = (np.asarray(walks)[:, None] == states[None]).all(2)
    assert matches.any(1).all()
    return matches.argmax(1)


@every_rule
@every_chain
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.slow
def test_the_enumerated_chain_has_the_stated_kernel_law_and_delta(rule, paths, k):
    chain = CHAINS[rule](KITE, k, paths=paths)
    states, law, matrix = reference(KITE, k, rule, paths)
    exact = chain.as_markov_chain()
    np.testing.assert_array_equal(chain.all_walks(), states)
    np.testing.assert_allclose(exact.matrix().toarray(), matrix, atol=1e-12)
    np.testing.assert_allclose(exact.stationary(), law)
    delta = np.abs(np.linalg.matrix_power(matrix, 3) - law).sum(1).max() / 2
    assert exact.delta(3) == pytest.approx(delta)
    patch = KITE.adjacency().toarray()[np.ix_(states[-1], states[-1])]
    np.testing.assert_array_equal(exact.values[-1], patch.ravel())


@every_rule
@every_chain
@pytest.mark.slow
def test_the_compiled_chain_starts_stationary_and_follows_its_kernel(rule, paths):
    chain = CHAINS[rule](KITE, 4, paths=paths)
    states, law, matrix = reference(KITE, 4, rule, paths)
    old, patches, new = first_steps(chain, 4000 if paths else 30_000)
    old, new = rows_of(states, old), rows_of(states, new)
    assert_frequencies(np.bincount(old, minlength=len(law)), law)
    pairs = np.bincount(old * len(law) + new, minlength=matrix.size)
    assert_frequencies(pairs, law[:, None] * matrix)
    np.testing.assert_array_equal(patches, chain.as_markov_chain().values[new])


@pytest.mark.parametrize("rule", ["exact", "glauber"])
@pytest.mark.slow
def test_a_block_equals_its_single_steps(rule, x64):
    @eqx.filter_jit
    def both(chain):
        noise, state = chain.noise(KEY, 40), chain.init(KEY)
        steps = jax.lax.scan(lambda s, row: chain.advance(row, s, None)[::-1], state, noise)
        return chain.advance_many(noise, state, None), steps[::-1]

    block, steps = both(CHAINS[rule](random_graph(30, 90), 30))
    assert block[0].dtype == np.float64
    assert eqx.tree_equal(block, steps)


@pytest.mark.parametrize("rule", ["approximate", "glauber"])
@pytest.mark.slow
def test_long_paths_repeat_no_node(rule):
    graph = random_graph(1500, 15_000)
    walks = np.asarray(dj.sample(CHAINS[rule](graph, 30, paths=True).with_walks(), KEY, 256)[0])
    assert graph.adjacency().toarray()[walks[:, :-1], walks[:, 1:]].all()
    assert all(len(set(walk)) == 30 for walk in walks)


@pytest.mark.slow
def test_a_sweep_averages_each_chains_own_law():
    """With steps 1/t, the iterate is the running mean of the entry for the pair (x_1, x_3)."""
    problem = dj.Problem(loss=lambda mean, patch: (mean - patch[2]) ** 2 / 2, init=0.0)
    method = dj.Gradient(dj.sgd, learning_rate=dj.optim.InverseLinear(1.0))
    chain = dj.Batched(dj.PivotChain(KITE, 3, exact=False), 16)
    measures = {"mean": lambda problem, law, mean: mean}
    result = dj.sweep(problem, chain, {"sgd": method}, measures, seeds=2, samples=2**16)
    states, law, _ = reference(KITE, 3, "approximate", False)
    expected = law @ KITE.adjacency().toarray()[states[:, 0], states[:, 2]]
    np.testing.assert_allclose(result["sgd"]["mean"].isel(samples=-1), expected, atol=0.015)


def test_glauber_finds_the_few_common_neighbours_of_two_hubs():
    """Most first rounds of proposals miss, so this exercises the retries."""
    leaves = [(hub, 5 + 200 * hub + i) for hub in (0, 1) for i in range(200)]
    shared = [(hub, node) for hub in (0, 1) for node in (2, 3, 4)]
    chain = dj.GlauberChain(dj.Graph.from_edges([*leaves, *shared, (2, 3)]), 3, start=[0, 2, 1])
    middle = np.asarray(first_steps(chain, 1000)[2][:, 1])
    assert_frequencies(np.bincount(middle, minlength=5), np.array([0, 0, 7, 1, 1]))


@pytest.mark.slow
def test_a_step_that_meets_no_path_repeats_the_last(monkeypatch):
    monkeypatch.setattr(motifs, "MAX_TRIES", 1)
    chain = dj.GlauberChain(KITE, 3, paths=True)
    states, exact = chain.all_walks(), chain.as_markov_chain()
    old, _, new = first_steps(chain, 3000)
    pairs = rows_of(states, old) * len(states) + rows_of(states, new)
    assert_frequencies(np.bincount(pairs, minlength=len(states) ** 2), exact.matrix().toarray())
    np.testing.assert_allclose(exact.matrix().sum(0), 1)


PIECES = dj.Graph.from_edges([(0, 1), (3, 5), (5, 6), (6, 3), (6, 7)], num_nodes=9)


@pytest.mark.filterwarnings("error")
def test_a_disconnected_graph_keeps_its_node_numbers():
    chain = dj.PivotChain(PIECES, 3, start=7)
    walks, patches = jax.device_get(dj.sample(chain.with_walks(), KEY, 300))
    assert set(walks.flat) == set(chain.all_walks().flat) == {0, 1, 3, 5, 6, 7}
    expected = PIECES.adjacency().toarray()[walks[:, :, None], walks[:, None, :]]
    np.testing.assert_array_equal(patches, expected.reshape(300, 9))
    with pytest.raises(ValueError, match="node 2, but no edge"):
        dj.PivotChain(PIECES, 3, start=2)


@every_rule
@pytest.mark.slow
def test_a_chain_jumps_between_components_and_keeps_the_law_of_each(rule):
    pieces = [[(0, 1)], [(0, 1), (1, 2), (2, 0), (2, 3)]]
    shares = [2 / 6, 4 / 6] if rule == "approximate" else [1 / 5, 4 / 5]
    parts = [reference(dj.Graph.from_edges(edges), 3, rule, False) for edges in pieces]
    law = np.concatenate([share * part[1] for share, part in zip(shares, parts, strict=True)])
    matrix = np.tile(law, (len(law), 1))
    matrix[:2, :2], matrix[2:, 2:] = shares[0] * parts[0][2], shares[1] * parts[1][2]

    chain = CHAINS[rule](dj.Graph.from_edges([(0, 1), *(np.array(pieces[1]) + 2)]), 3)
    np.testing.assert_allclose(chain.as_markov_chain().matrix().toarray(), matrix, atol=1e-12)
    np.testing.assert_allclose(chain.as_markov_chain().stationary(), law)
    old, _, new = first_steps(chain, 20_000)
    pairs = rows_of(chain.all_walks(), old) * len(law) + rows_of(chain.all_walks(), new)
    assert_frequencies(np.bincount(pairs, minlength=matrix.size), law[:, None] * matrix)


@pytest.mark.filterwarnings("error")
def test_a_cycle_beside_a_clique_gets_its_share_of_long_walks():
    cycle = [(i, (i + 1) % 31) for i in range(31)]
    graph = dj.Graph.from_edges([*cycle, *itertools.combinations(range(31, 61), 2)])
    walks = np.asarray(dj.sample(dj.PivotChain(graph, 20).with_walks(), KEY, 4096)[0])
    assert_frequencies(np.bincount(walks[:, 0] > 30), np.array([31, 435]))


def test_a_periodic_pivot_chain_says_so_and_keeps_its_law():
    with pytest.warns(DepjaxWarning, match="period 2"):
        chain = dj.PivotChain(LINE, 2)
    exact = chain.as_markov_chain()
    starts = np.bincount(chain.all_walks()[:, 0], exact.stationary())
    np.testing.assert_allclose(starts, [1 / 4, 1 / 2, 1 / 4])
    assert exact.mixing_time() == math.inf


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_paths_of_a_star_pass_through_its_centre():
    chain = dj.PivotChain(STAR, 3, paths=True)
    np.testing.assert_allclose(chain.as_markov_chain().stationary(), np.full(12, 1 / 12))
    rows = rows_of(chain.all_walks(), dj.sample(chain.with_walks(), KEY, 3000)[0])
    assert_frequencies(np.bincount(rows), np.ones(12))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: dj.PivotChain(np.ones((3, 3)), 2), TypeError, "read_graph"),
        (lambda: dj.PivotChain(dj.Graph.from_edges([], 3), 2), ValueError, "no edges"),
        (lambda: dj.PivotChain(KITE, 1), ValueError, "k must be at least 2"),
        (lambda: dj.PivotChain(KITE, 65), ValueError, "k must be at most 64"),
        (lambda: dj.PivotChain(KITE, 3, exact="no"), TypeError, "exact"),
        (lambda: dj.GlauberChain(STAR, 3), ValueError, "bipartite"),
        (lambda: dj.PivotChain(STAR, 4, paths=True), ValueError, "no path of 4 nodes"),
        (lambda: dj.GlauberChain(KITE, 6, paths=True), ValueError, "no path of 6"),
        (lambda: dj.PivotChain(KITE, 3, start="a"), TypeError, "node numbers"),
        (lambda: dj.PivotChain(KITE, 3, start=[0, 1]), ValueError, "walk of 3 nodes"),
        (lambda: dj.PivotChain(KITE, 3, start=[0, 1, 4]), ValueError, "joins 1 and 4"),
        (lambda: dj.PivotChain(KITE, 3, start=-1), ValueError, "node -1"),
        (lambda: dj.PivotChain(KITE, 3, paths=True, start=0), ValueError, "path of 3"),
        (lambda: dj.PivotChain(KITE, 3, paths=True, start=[0, 1, 0]), ValueError, "repeats"),
        (lambda: dj.PivotChain(KITE, 30).as_markov_chain(), ValueError, "too many to list"),
        (lambda: dj.PivotChain(KITE, dj.Axis("k", [2, 3])).all_walks(), ValueError, "axes"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_every_argument_can_be_an_axis():
    graphs = {"kite": KITE, "ring": random_graph(7, 0)}
    axes = dj.Axis("graph", graphs), dj.Axis("k", [2, 5]), dj.Axis("exact", [True, False])
    chains = list(cells(dj.PivotChain(*axes, start=dj.Axis("start", [0, 3]))))
    assert len(chains) == 16
    for chain in chains:
        graph = graphs["kite" if len(chain.graph[0]) == 6 else "ring"]
        assert eqx.tree_equal(chain, dj.PivotChain(graph, chain.k, chain.exact, start=chain.start))


def test_the_mean_number_of_chords_on_caltech(data_dir):
    adjacency = scipy.io.loadmat(data_dir / "facebook100" / "Caltech36.mat", spmatrix=False)["A"]
    graph = dj.Graph.from_edges(np.transpose(adjacency.nonzero())).largest_component()
    a = graph.adjacency().toarray().astype(float)
    chords = 2 * ((a @ a) * a).sum(1) @ a.sum(1) + ((a @ a @ a) * a).sum()
    patches = np.asarray(dj.sample(dj.PivotChain(graph, 4), KEY, 200_000))
    assert patches.sum(1).mean() / 2 - 3 == pytest.approx(chords / (a @ a @ a).sum(), abs=0.01)
