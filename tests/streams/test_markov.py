"""Finite chains: the exact tools against quantecon, matrix powers and closed forms."""

import math

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from small_graphs import KITE, LINE, assert_frequencies, quick_compilation  # noqa: F401

import depjax as dj
from depjax.streams import MetropolisWalk, RandomWalk
from depjax.streams.finite.alias import AliasTable

LARGE = 100_000


def normalised(weights):
    return scipy.sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def random_matrix(n, seed, density=0.3, spread=1.0):
    """Irreducible, aperiodic and not reversible, with entries over many orders of magnitude."""
    rng = np.random.default_rng(seed)
    pattern = (rng.random((n, n)) < density) + np.eye(n) + np.roll(np.eye(n), 1, axis=1) > 0
    return normalised(pattern * np.exp(spread * rng.normal(size=(n, n))))


def hops(n, weights):
    """The sparse chain that moves from i to target[i] in proportion to weight[i], by pairs."""
    rows = np.tile(np.arange(n), len(weights))
    targets = np.concatenate([target % n for target, _ in weights])
    data = np.concatenate([np.broadcast_to(weight, n) for _, weight in weights])
    return normalised(scipy.sparse.csr_array((data, (rows, targets)), shape=(n, n)))


def delta_by_powers(matrix, lag):
    law = np.linalg.matrix_power(matrix, 4096)[0]
    return np.abs(np.linalg.matrix_power(matrix, lag) - law).sum(axis=1).max() / 2


@pytest.fixture(scope="module")
def expander():
    """10⁵ states with four moves each, and its matrix."""
    rng, states = np.random.default_rng(0), np.arange(LARGE)
    targets = [states + 1, *(rng.permutation(LARGE) for _ in range(3))]
    matrix = hops(LARGE, [(target, rng.uniform(0.2, 1, LARGE)) for target in targets])
    return dj.MarkovChain(matrix), matrix


@pytest.mark.parametrize(
    ("n", "density", "spread"), [(1, 1, 1), (7, 0.5, 1), (40, 0.05, 25), (600, 0.001, 8)]
)
@pytest.mark.slow
def test_the_stationary_law_agrees_with_quantecon_in_every_entry(n, density, spread):
    from quantecon import gth_solve

    matrix = random_matrix(n, 0, density, spread)
    expected = gth_solve(matrix, use_jit=False)
    for given in (matrix, scipy.sparse.coo_array(matrix)):
        law = dj.MarkovChain(given).stationary()
        assert law.dtype == np.float64
        np.testing.assert_allclose(law, expected, rtol=1e-11)


def test_switching_probabilities_of_1e_minus_17():
    chain = dj.MarkovChain(np.float32([[1, 1e-17], [2e-17, 1]]))
    np.testing.assert_allclose(chain.stationary(), [2 / 3, 1 / 3], rtol=1e-14)
    assert chain.delta(10**17) == pytest.approx(2 / 3 * math.exp(-3), rel=1e-6)
    assert chain.mixing_time() == pytest.approx(math.log(8 / 3) / 3e-17, rel=1e-6)
    assert chain.relaxation_time == pytest.approx(1 / 3e-17, rel=1e-6)


def test_a_birth_and_death_chain_keeps_probabilities_down_to_1e_minus_297():
    states = np.arange(100)
    matrix = hops(100, [(np.minimum(states + 1, 99), 1e-3), (np.maximum(states - 1, 0), 1.0)])
    np.testing.assert_allclose(dj.MarkovChain(matrix).stationary(), 0.999 * 1e-3**states, 1e-11)


def test_a_one_way_ring_of_many_states_stays_longest_where_it_is_slowest():
    rates, states = np.random.default_rng(0).uniform(0.01, 1, LARGE), np.arange(LARGE)
    chain = dj.MarkovChain(hops(LARGE, [(states + 1, rates), (states, 1 - rates)]))
    np.testing.assert_allclose(chain.stationary(), 1 / rates / np.sum(1 / rates), rtol=1e-11)


def test_a_large_grid_with_a_drift_agrees_with_a_direct_solve():
    side = 120
    rng, n = np.random.default_rng(0), side**2
    states = np.arange(n)
    matrix = hops(n, [(states + step, rng.uniform(0.1, 1, n)) for step in (1, -1, side, -side)])
    balance = (scipy.sparse.eye_array(n) - matrix).T.tocsc()
    relative = scipy.sparse.linalg.spsolve(balance[1:, 1:], -balance[1:, [0]].toarray())
    expected = np.append(1, relative) / (1 + relative.sum())
    np.testing.assert_allclose(dj.MarkovChain(matrix).stationary(), expected, rtol=1e-7)


def test_a_large_chain_that_nearly_falls_apart_is_refused_rather_than_guessed():
    halves = [random_matrix(1030, seed, density=0.05) for seed in (0, 1)]
    matrix = scipy.linalg.block_diag(*halves)
    matrix[0, 1030], matrix[1031, 1] = 1e-17, 3e-17
    with pytest.raises(ValueError, match="too nearly so"):
        dj.MarkovChain(matrix).stationary()


@pytest.mark.parametrize("transient", [0, 2048])
def test_delta_and_the_mixing_time_agree_with_matrix_powers(transient):
    """States that no run returns to make the chain large, and change no answer for the others."""
    matrix = random_matrix(60, 1, density=0.02)
    expected = [delta_by_powers(matrix, lag) for lag in range(400)]
    whole = np.pad(matrix, (0, transient))
    whole[60:, 0] = 1
    chain, starts = dj.MarkovChain(whole), range(60) if transient else None
    for lag in (0, 1, 2, 7, 64, 101):
        assert chain.delta(lag, starts) == pytest.approx(expected[lag], abs=1e-12)
    for eps in (1.0, 0.9, 0.25, 1e-3):
        assert chain.mixing_time(eps, starts) == next(k for k, d in enumerate(expected) if d <= eps)
    assert chain.mixing_time(chain.delta(37, starts), starts) == 37
    away = np.linalg.matrix_power(matrix, 9)[5] - chain.stationary()[:60]
    assert chain.delta(9, starts=[5]) == pytest.approx(np.abs(away).sum() / 2)


def test_the_smallest_tolerance_is_above_the_rounding_error():
    chain = dj.MarkovChain(random_matrix(300, 2, density=0.01, spread=2))
    assert chain.mixing_time(1e-14) <= 2.5 * chain.mixing_time(1e-7)


@pytest.mark.parametrize("m", [1, 2.5, 1000])
def test_refresh_agrees_with_its_matrix(m):
    refresh = dj.Refresh(np.arange(5.0), m)
    chain = dj.MarkovChain((1 - 1 / m) * np.eye(5) + 1 / (5 * m))
    np.testing.assert_allclose(refresh.stationary(), chain.stationary())
    for lag in (0, 1, 3, 500):
        assert refresh.delta(lag) == pytest.approx(chain.delta(lag), abs=1e-13)
    for eps in (0.9, 0.25, 1e-6):
        assert refresh.mixing_time(eps) == chain.mixing_time(eps)


def test_a_periodic_chain_has_a_law_but_never_mixes():
    cycle = dj.MarkovChain(np.roll(np.eye(4), 1, axis=1))
    np.testing.assert_allclose(cycle.stationary(), 0.25)
    assert [cycle.delta(lag) for lag in (0, 1, 10**9)] == [0.75] * 3
    assert (cycle.mixing_time(), cycle.mixing_time(0.75)) == (math.inf, 0)


def test_transient_states_have_probability_0():
    chain = dj.MarkovChain([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 1, 0]])
    np.testing.assert_allclose(chain.stationary(), [0, 2 / 3, 1 / 3])
    assert chain.delta(6) == pytest.approx(delta_by_powers(chain.matrix().toarray(), 6))


def test_a_reducible_chain_needs_its_law_named():
    chain = dj.MarkovChain(np.eye(2))
    assert (chain.delta(5), chain.mixing_time()) == (1, math.inf)
    for refused in (chain.stationary, chain.law):
        with pytest.raises(ValueError, match=r"reducible.*stationary=\["):
            refused()
    named = dj.MarkovChain(np.eye(2), stationary=[0.25, 0.75])
    assert (named.delta(5), named.mixing_time()) == (0.75, math.inf)


def exact_probabilities(matrix, law):
    """The share of all 2⁶⁴ inputs for which the alias table of a row gives each outcome."""
    sparse = scipy.sparse.csr_array(matrix)
    table = AliasTable(sparse.indptr, sparse.indices, sparse.data)
    first, mask = table.rows[law].tolist()
    counts = [0] * sparse.shape[1]
    for high, low, own, alias in table.slots[first : first + mask + 1].tolist():
        counts[own] += high * 2**32 + low
        counts[alias] += 2**64 - (high * 2**32 + low)
    return np.array([count / (2**64 * (mask + 1)) for count in counts])


@pytest.mark.parametrize("spread", [0, 1, 12])
def test_the_sampler_meets_every_probability_however_small(spread):
    matrix = random_matrix(70, 3, density=np.linspace(0, 1, 70)[:, None], spread=spread)
    laws = np.vstack([matrix, dj.MarkovChain(matrix).stationary()])
    for law, expected in enumerate(laws):
        found = exact_probabilities(laws, law)
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=2.0**-64)
        assert not found[expected == 0].any()


@pytest.mark.parametrize("row", [[0, 0.3, 0.7], [0.3, 0, 0.7], [0.5, 0.49999, 0]])
def test_a_state_of_probability_0_is_never_drawn_even_by_the_extreme_random_bits(row):
    ends = np.uint32([0, 1, 2, 3, 2**31, 2**32 - 2**8, *(2**32 - np.arange(1, 5))])
    words = np.stack(np.meshgrid(ends, ends), axis=-1).reshape(-1, 2)
    drawn = one_step(dj.MarkovChain([row] * 3), words)
    assert set(drawn.tolist()) == set(np.flatnonzero(row))


@eqx.filter_jit
def one_step(chain, words):
    return jax.vmap(lambda noise: chain.advance(noise, 0, None)[0])(words)


def test_a_probability_of_1e_minus_10_is_not_rounded_to_the_grid_of_a_float32_uniform():
    assert exact_probabilities([[1 - 1e-10, 1e-10]], 0)[1] == pytest.approx(1e-10, abs=1e-18)


@pytest.mark.parametrize("key", [jax.random.key, jax.random.PRNGKey])
def test_transitions_follow_the_rows(key):
    matrix = random_matrix(6, 4, density=0.5)
    states = np.asarray(dj.sample(dj.MarkovChain(matrix), key(0), 100_000))
    counts = np.zeros((6, 6))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    for row, probabilities in zip(counts, matrix, strict=True):
        assert_frequencies(row, probabilities)


def test_a_chain_emits_rows_of_a_pytree_from_the_state_after_its_start():
    values = {"x": np.eye(3), "label": [7, 8, 7]}
    chain = dj.MarkovChain(np.roll(np.eye(3), 1, axis=1), values, start=2)
    drawn = dj.sample(chain, jax.random.key(0), 4)
    assert drawn["label"].tolist() == [7, 8, 7, 7]
    np.testing.assert_array_equal(drawn["x"], np.eye(3)[[0, 1, 2, 0]])


def test_a_large_chain_has_its_law_and_its_delta(expander):
    chain, matrix = expander
    law, row = np.full(LARGE, 1 / LARGE), np.eye(1, LARGE, 7)[0]
    for _ in range(120):
        law = law @ matrix
    np.testing.assert_allclose(chain.stationary(), law, rtol=1e-8)
    distances = [np.abs((row := row @ matrix) - law).sum() / 2 for _ in range(15)]
    assert chain.delta(12, starts=[7]) == pytest.approx(distances[11])
    assert chain.mixing_time(starts=[7]) == 1 + np.argmax(np.array(distances) <= 0.25)
    with pytest.raises(ValueError, match=r"too long.*starts="):
        chain.mixing_time()


def test_a_large_chain_takes_memory_by_its_nonzeros_and_steps_at_a_fixed_cost(expander):
    chain, matrix = expander
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(chain)) < 44 * matrix.nnz + 60 * LARGE

    def shapes_in_a_step(chain):
        step = jax.make_jaxpr(lambda chain, key: chain.step(key, chain.init(key), None))
        equations = step(chain, jax.random.key(0)).eqns
        return [out.aval.shape for equation in equations for out in equation.outvars]

    assert shapes_in_a_step(chain) == shapes_in_a_step(dj.MarkovChain(random_matrix(5, 0)))
    states = np.asarray(dj.sample(chain, jax.random.key(0), 50_000))
    taken = matrix[states[:-1], states[1:]]
    assert taken.min() > 0
    expected = matrix.multiply(matrix).sum(axis=1)[states[:-1]]
    assert abs(np.mean(taken - expected)) < 5 * taken.std() / math.sqrt(len(taken))


def test_the_walks_have_the_stated_kernels_and_laws():
    simple = RandomWalk(LINE)
    np.testing.assert_array_equal(simple.matrix().toarray(), [[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]])
    np.testing.assert_array_equal(simple.stationary(), [0.25, 0.5, 0.25])
    assert simple.mixing_time() == math.inf
    for target in (None, [1, 1e-12, 3, 4, 5]):
        walk = MetropolisWalk(KITE, target=target)
        weights = np.ones(5) if target is None else np.array(target)
        np.testing.assert_allclose(walk.stationary(), weights / weights.sum())
        flow = weights[:, None] * walk.matrix().toarray()
        np.testing.assert_allclose(flow, flow.T)


def test_uniform_walks_on_a_path_start_in_its_middle_half_of_the_time():
    with pytest.warns(UserWarning, match="period 2"):
        chain = dj.PivotChain(LINE, k=2)
    law = np.bincount(chain.all_walks()[:, 0], chain.as_markov_chain().stationary())
    np.testing.assert_allclose(law, [0.25, 0.5, 0.25])


FAIR = [[0.5, 0.5], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: dj.MarkovChain([[1, 0], [0.5, 0.4]]), ValueError, "row 1 .* sums to 0.9"),
        (lambda: dj.MarkovChain([[1, 0.5], [0, 0.5]]), ValueError, "transpose"),
        (lambda: dj.MarkovChain([[1.5, -0.5], [0, 1]]), ValueError, "row 0 .* -0.5 in column 1"),
        (lambda: dj.MarkovChain([[1, 0], [np.nan, 1]]), ValueError, "row 1 .* nan"),
        (lambda: dj.MarkovChain([[1, 0], [0, 0]]), ValueError, "row 1 .* sums to 0"),
        (lambda: dj.MarkovChain([[1, 0], [1]]), ValueError, "different lengths"),
        (lambda: dj.MarkovChain([[0.5, 0.5]]), ValueError, "square"),
        (lambda: dj.MarkovChain("P.csv"), TypeError, "real numbers"),
        (lambda: dj.MarkovChain(dj.Axis("P", [FAIR, [[1, 1], [0, 1]]])), ValueError, "sums to 2"),
        (lambda: dj.MarkovChain(dj.Axis("P", [FAIR])).delta(1), ValueError, "axis 'P'"),
        (lambda: jax.jit(dj.MarkovChain)(np.array(FAIR)), TypeError, "before tracing"),
        (lambda: dj.MarkovChain(FAIR, [1, 2, 3]), ValueError, "3 rows.* 2 states"),
        (lambda: dj.MarkovChain(FAIR, start=2), ValueError, "start .* below 2"),
        (lambda: dj.MarkovChain(FAIR, stationary=[0.4, 0.6]), ValueError, "not a stationary"),
        (lambda: dj.MarkovChain(FAIR, stationary=[1, 1]), ValueError, "sums to 2"),
        (lambda: dj.MarkovChain(FAIR).delta(-1), ValueError, "lag"),
        (lambda: dj.MarkovChain(FAIR).delta(1, starts=[]), ValueError, "empty"),
        (lambda: dj.MarkovChain(FAIR).mixing_time(0), ValueError, "eps"),
        (lambda: RandomWalk(np.eye(2)), TypeError, "must be a Graph"),
        (lambda: RandomWalk(dj.Graph.from_edges([(0, 1), (2, 3)])), ValueError, "2 components"),
        (lambda: MetropolisWalk(LINE, target=[1, 0, 1]), ValueError, "target"),
        (lambda: MetropolisWalk(LINE, target=[1, 1]), ValueError, "each of 3 nodes"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build()
