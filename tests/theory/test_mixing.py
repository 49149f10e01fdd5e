"""The spectral gap, the diagnosis and the required lag."""

import math

import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import depjax as dj
from depjax.streams import AutoRegressive, ScaleMixture, SlowingChain
from depjax.theory import diagnose, required_lag, spectral_gap

SIGNS = [-1.0, 1.0]


def ring(n, moves):
    """Move by each offset with its probability."""
    rows = np.tile(np.arange(n), len(moves))
    data, columns = np.repeat(list(moves.values()), n), (rows + np.repeat(list(moves), n)) % n
    return scipy.sparse.csr_array((data, (rows, columns)))


def blocks(pattern, stay=0.0, reversible=True):
    """Groups of 30 states, with random weights between the groups that `pattern` joins."""
    weights = np.kron(pattern, np.ones((30, 30)))
    noise = np.random.default_rng(0).random(weights.shape) ** 8
    weights = weights * (noise + noise.T if reversible else noise)
    return stay * np.eye(len(weights)) + (1 - stay) * weights / weights.sum(axis=1, keepdims=True)


CHAINS = {
    "reversible": blocks([[1, 1], [1, 1]]),
    "not reversible": blocks([[1, 1], [1, 1]], reversible=False),
    "lazy and bipartite": blocks([[0, 1], [1, 0]], stay=0.5),
    "nearly bipartite": blocks([[1e-3, 1], [1, 0]]),
    "lazy cycle of groups": blocks(np.roll(np.eye(8), 1, axis=1), stay=0.7, reversible=False),
    "nearly reducible": blocks([[1, 1e-11], [1e-11, 1]]),
    "nearly reducible, not reversible": blocks([[1, 1e-8], [1e-8, 1]], reversible=False),
    "with transient states": blocks([[1, 0], [0.1, 1]]),
}


def enlarged(matrix):
    """Split each state into equal copies, until the chain is too large for the dense solver.

    The eigenvalues stay as they are, and the new ones are 0.
    """
    copies = 1024 // len(matrix) + 1
    return np.kron(matrix, np.full((copies, copies), 1 / copies))


@pytest.mark.parametrize("resize", [np.asarray, enlarged])
@pytest.mark.parametrize("name", CHAINS)
def test_the_gap_agrees_with_all_eigenvalues(name, resize):
    expected = 1 - np.sort(np.abs(np.linalg.eigvals(CHAINS[name])))[-2]
    assert spectral_gap(resize(CHAINS[name])) == pytest.approx(expected, rel=1e-8, abs=2e-14)


@pytest.mark.parametrize(("groups", "stay"), [(2, 0.9), (20, 0.7)])
def test_the_sparse_solver_ranks_eigenvalues_by_the_lazy_chain_not_by_its_jumps(groups, stay):
    """The jumps are periodic, so their eigenvalues tie in size where those of P do not."""
    pattern = np.kron(np.roll(np.eye(groups), 1, axis=1), np.ones((240 // groups,) * 2))
    for noise in np.random.default_rng(0).random((4, 240, 240)) ** 8:
        weights = pattern * (noise + noise.T)
        jumps = weights / weights.sum(axis=1, keepdims=True)
        eigenvalues = stay + (1 - stay) * np.append(np.linalg.eigvals(jumps), 0)
        large = enlarged(jumps)
        gap = spectral_gap(stay * np.eye(len(large)) + (1 - stay) * large)
        assert gap == pytest.approx(1 - np.sort(np.abs(eigenvalues))[-2])


@pytest.mark.parametrize(
    ("n", "moves"),
    [
        (100_000, {-1: 0.25, 0: 0.5, 1: 0.25}),
        (20_001, {-1: 0.5, 1: 0.5}),
        (20_000, {-2: 0.25, -1: 0.25, 1: 0.25, 2: 0.25}),
    ],
)
def test_the_gap_of_a_long_ring_is_that_of_its_fourier_modes(n, moves):
    angles = 2 * np.pi * np.arange(1, n) / n
    eigenvalues = sum(p * np.cos(offset * angles) for offset, p in moves.items())
    assert spectral_gap(ring(n, moves)) == pytest.approx(1 - np.abs(eigenvalues).max(), rel=1e-5)


def test_gaps_in_closed_form():
    assert spectral_gap([[1, 1e-17], [2e-17, 1]]) == pytest.approx(3e-17, abs=1e-30)
    assert spectral_gap(dj.Refresh(SIGNS, 8)) == 1 / 8
    assert spectral_gap([[1.0]]) == 1
    assert spectral_gap([[0, 1], [1, 0]]) == spectral_gap(np.eye(2)) == 0


def test_a_gap_below_the_rounding_error_is_refused():
    with pytest.raises(ValueError, match="cannot be resolved"):
        spectral_gap(blocks([[1, 1e-17], [1e-17, 1]]))


def test_the_diagnosis_agrees_with_networkx_and_with_the_powers_of_the_matrix():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(80):
        pattern = (np.eye(6)[rng.integers(6, size=6)] + (rng.random((6, 6)) < 0.08) > 0) * 1.0
        matrix, graph = pattern / pattern.sum(axis=1, keepdims=True), nx.DiGraph(pattern)
        found = diagnose(matrix)
        closed = [frozenset(np.flatnonzero(found.classes == c)) for c in range(len(found.periods))]
        assert set(closed) == set(map(frozenset, nx.attracting_components(graph)))
        for states, period in zip(closed, found.periods, strict=True):
            assert period == math.gcd(*map(len, nx.simple_cycles(graph.subgraph(states))))
        assert found.irreducible == nx.is_strongly_connected(graph)
        assert found.mixes == (np.ptp(np.linalg.matrix_power(matrix, 4096), axis=0).max() < 1e-9)
        assert found.mixes == (dj.MarkovChain(matrix).mixing_time() < math.inf)
        verdicts.add(str(found).split()[0])
    assert verdicts == {"Aperiodic", "Periodic", "Reducible:"}


def test_reversibility():
    assert diagnose(CHAINS["reversible"]).reversible
    assert diagnose(dj.Refresh(SIGNS, 2)).reversible
    assert not diagnose(CHAINS["not reversible"]).reversible
    assert not diagnose(ring(5, {-1: 0.5 - 1e-9, 1: 0.5 + 1e-9})).reversible


@pytest.mark.parametrize(
    "stream",
    [
        dj.Refresh(SIGNS, 16),
        dj.MarkovChain([[0.9, 0.1], [0.3, 0.7]]),
        ScaleMixture(SIGNS, 2.0),
        SlowingChain(SIGNS, 0.5),
    ],
    ids=lambda stream: type(stream).__name__,
)
@pytest.mark.parametrize("power", [0.5, 1.0])
def test_the_required_lag_is_the_first_that_is_enough(stream, power):
    def first(t):
        when = [t + 1] if isinstance(stream, SlowingChain) else []
        return next((k for k in range(t) if stream.delta(k + 1, *when) <= t**-power), t - 1)

    times = [1, 2, 10, 77, 3000]
    assert required_lag(stream, times, power).tolist() == list(map(first, times))


def test_independent_data_needs_no_lag_and_a_periodic_chain_has_none():
    assert required_lag(dj.IID(SIGNS), 10**9) == 0
    with pytest.raises(ValueError, match="no lag is enough"):
        required_lag(dj.MarkovChain([[0, 1], [1, 0]]), 1000)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: required_lag(AutoRegressive(0.5), 10), TypeError, "autocorrelation_time"),
        (lambda: required_lag(dj.IID(SIGNS), 0), ValueError, "time"),
        (lambda: spectral_gap(SlowingChain(SIGNS, 0.5)), TypeError, "no fixed transition matrix"),
        (lambda: diagnose([[0.5, 0.4], [0, 1]]), ValueError, "row 0 of chain"),
        (lambda: diagnose(dj.Refresh(SIGNS, dj.Axis("m", [1, 2]))), ValueError, "axes"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def streak(n):
    """Every row of Pⁿ is π, so the gap is 1; the other eigenvalues are one Jordan block."""
    matrix = np.eye(n, k=1) / 2
    matrix[:, 0] = matrix[-1, -1] = 0.5
    return matrix


def queue(n):
    """Down 1, stay or up 2. As n grows, λ₂ rises to the least of 0.8/z + 0.1 + 0.1·z²."""
    matrix, states = np.zeros((n, n)), np.arange(n)
    for move, probability in [(-1, 0.8), (0, 0.1), (2, 0.1)]:
        np.add.at(matrix, (states, np.clip(states + move, 0, n - 1)), probability)
    return matrix


QUEUE_GAP = 0.9 - 0.3 * 4 ** (2 / 3)


def test_a_drift_does_not_spoil_the_gap():
    assert spectral_gap(queue(500)) == pytest.approx(QUEUE_GAP, rel=1e-3)
    death = (np.eye(200, k=-1) + np.eye(200)) / 2
    death[0, 0] = 1
    shuffle = np.random.default_rng(0).permutation(200)
    assert spectral_gap(death[shuffle][:, shuffle]) == pytest.approx(0.5)
    assert spectral_gap(streak(3)) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("n", [4, 6, 10, 20, 60, 1100])
@pytest.mark.parametrize("laziness", [0.0, 0.5, 0.999])
def test_a_sensitive_gap_is_right_or_refused(n, laziness):
    try:
        gap = spectral_gap(laziness * np.eye(n) + (1 - laziness) * streak(n))
    except ValueError as error:
        assert "cannot be resolved" in str(error)
    else:
        assert gap == pytest.approx(1 - laziness, rel=2e-3)


@pytest.mark.parametrize("matrix", [streak(60), queue(1100)], ids=["streak", "long queue"])
def test_a_gap_that_rounding_decides_is_refused(matrix):
    with pytest.raises(ValueError, match="sensitive to rounding"):
        spectral_gap(matrix)
    assert dj.MarkovChain(matrix).relaxation_time is None


def test_a_delta_of_nan_is_not_small_enough():
    class Broken:
        def delta(self, lag):
            return math.nan

    with pytest.raises(ValueError, match=r"delta\(1\) must be a number"):
        required_lag(Broken(), 100)
