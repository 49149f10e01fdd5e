"""Rebuilding a network from a dictionary of its patches, and finding its false edges."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy.sparse import csr_array

from depjax.base.checks import integer, warn
from depjax.base.progress import progress_bar
from depjax.learn.dictionary import CODING_ROWS, Dictionary
from depjax.learn.training import check_optimal, code_rows
from depjax.streams import Graph, MotifChain, PivotChain, sample

FEWEST_SAMPLES = 2**15
RUN_LENGTH = 2048
MERGE_PAIRS = 2**22
MOST_UNSEEN = 0.25


class EdgeRanking(NamedTuple):
    """A network's edges, with the one that is most likely false first.

    Attributes:
        edges: Pairs of node numbers, of shape (edges, 2). `graph.labels[edges]` names them.
        scores: Each edge's mean reconstructed weight; 0 for one that was never a chord.
        visits: How many times each edge was a chord.

    Examples:
        >>> EdgeRanking._fields
        ('edges', 'scores', 'visits')
    """

    edges: np.ndarray
    scores: np.ndarray
    visits: np.ndarray


def reconstruct_network(
    dictionary: Dictionary,
    source: Graph | MotifChain,
    samples: int | None = None,
    *,
    l1: float = 0.0,
    seed: int = 0,
    progress: bool | None = None,
) -> csr_array:
    """Rebuild a network from a dictionary of patches, as a symmetric sparse matrix of weights.

    Each sampled walk x has a patch X with an optimal code h. The weight of the pair (a, b) is

        the mean of (θh)_ij over all walks and positions with {x_i, x_j} = {a, b}.

    Only visited pairs are stored, and memory follows their number, at most k²/2 a sample.
    A threshold, as in `weights > 0.4`, gives an unweighted network.

    Args:
        dictionary: Atoms of k×k patches, from this network or another.
        source: A motif chain with the same k, or a graph for the approximate `PivotChain`, which
            visits all nodes equally often as its pivot.
        samples: The number of patches, drawn in independent runs of 2,048. By default the walks
            cross the average edge 8 times, and there are at least 32,768.
        l1: The weight of sparsity in the codes. Any positive value shrinks the weights.
        seed: Decides the walks.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.

    Examples:
        >>> import depjax as dj
        >>> graph = dj.Graph.from_edges([(0, 1), (1, 2), (2, 0), (2, 3)])
        >>> dictionary = dj.learn.fit(graph, k=3, samples=1024, holdout=0)
        >>> (dj.learn.reconstruct_network(dictionary, graph, 100) > 0.4).nnz // 2
        4
    """
    chain = _as_chain(dictionary, source)
    samples = _num_samples(samples, chain, crossings=8)
    pairs = _coded_pairs(dictionary, chain, samples, l1, seed, progress, chords=False)
    sums, visits = _accumulate(pairs, len(chain.graph[0]) - 1)
    upper = csr_array((sums.data / visits.data, sums.indices, sums.indptr), sums.shape)
    return upper + upper.T


def rank_edges(
    dictionary: Dictionary,
    source: Graph | MotifChain,
    samples: int | None = None,
    *,
    l1: float = 0.0,
    seed: int = 0,
    progress: bool | None = None,
) -> EdgeRanking:
    """Rank the edges of a graph by how badly a dictionary rebuilds them, to find false edges.

    An edge is a chord of a walk if the walk contains both of its nodes but does not cross it. An
    edge's score is

        the mean of (θh)_ij over the walks in which the edge is a chord.

    This is `reconstruct_network` without the edges that each walk crosses. Those entries are 1 in
    every patch, so they would support a false edge as much as a true one. As in Lyu's ndlearn, the
    entries with |i − j| = 1 are set to 0 in the patches and in the atoms before coding.

    The arguments are those of `reconstruct_network`, except that by default the walks cross the
    average edge 40 times. The memory needed is proportional to the number of edges.

    Raises:
        ValueError: The samples are so few that over a quarter of the edges lie in a triangle
            and were still never a chord.

    Examples:
        >>> import depjax as dj
        >>> graph = dj.Graph.from_edges([(0, 1), (1, 2), (2, 0), (2, 3)])
        >>> dictionary = dj.learn.fit(graph, k=3, samples=1024, holdout=0)
        >>> dj.learn.rank_edges(dictionary, graph, 100).edges[0].tolist()
        [2, 3]
    """
    chain = _as_chain(dictionary, source)
    if chain.k < 3:
        raise ValueError("a walk of 2 nodes has no chords; ranking edges needs k of at least 3")
    samples = _num_samples(samples, chain, crossings=40)
    pairs = _coded_pairs(dictionary, chain, samples, l1, seed, progress, chords=True)
    totals = _accumulate(pairs, len(chain.graph[0]) - 1)

    component = chain.component()
    a, b = component.adjacency().nonzero()
    edges = component.labels[np.column_stack([a[a < b], b[a < b]])]
    sums, visits = (matrix[edges[:, 0], edges[:, 1]] for matrix in totals)
    _check_coverage(component, a[a < b][visits == 0], b[a < b][visits == 0], samples)
    scores = sums / np.maximum(visits, 1)
    order = np.argsort(scores, kind="stable")
    return EdgeRanking(edges[order], scores[order], visits[order])


def _check_coverage(graph: Graph, a: np.ndarray, b: np.ndarray, samples: int) -> None:
    """Judge the edges from `a` to `b`, which were never a chord.

    An edge in a triangle can be a chord, so only a lack of samples leaves many of those unseen.
    """
    if (unseen := len(a) / graph.num_edges) <= MOST_UNSEEN:
        return
    some, adjacency = slice(None, None, math.ceil(len(a) / 512)), graph.adjacency()
    in_triangle = adjacency[a[some]].multiply(adjacency[b[some]]).sum(axis=1) > 0
    if unseen * in_triangle.mean() > MOST_UNSEEN:
        raise ValueError(
            f"{unseen:.0%} of the edges were never a chord in {samples:,} samples, too few to "
            f"score them; try samples={10 * samples}"
        )
    warn(
        f"{unseen:.0%} of the edges were never a chord, and tie at the score 0: the network has "
        "few short cycles"
    )


def _as_chain(dictionary: Dictionary, source: Graph | MotifChain) -> MotifChain:
    if not isinstance(dictionary, Dictionary):
        raise TypeError(f"dictionary must come from fit; got {type(dictionary).__name__}")
    features = dictionary.settings.features
    if isinstance(source, Graph):
        if dictionary.k is None:
            raise ValueError(
                "this dictionary was learned from a matrix; if its rows were k×k patches, pass a "
                "motif chain in place of the graph"
            )
        return PivotChain(source, dictionary.k, exact=False)
    if not isinstance(source, MotifChain):
        raise TypeError(f"source must be a Graph or a motif chain; got {type(source).__name__}")
    if not isinstance(source.k, int) or source.k**2 != features:
        raise ValueError(f"the dictionary has {features} features, but the chain has k={source.k}")
    return source


def _num_samples(samples: int | None, chain: MotifChain, crossings: int) -> int:
    default = max(FEWEST_SAMPLES, crossings * chain.component().num_edges // (chain.k - 1))
    return default if samples is None else integer("samples", samples)


def _coded_pairs(
    dictionary: Dictionary,
    chain: MotifChain,
    samples: int,
    l1: float,
    seed: int,
    progress: bool | None,
    chords: bool,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each block of walks, its pairs' smaller nodes, larger nodes and coded weights."""
    k, settings = chain.k, dataclasses.replace(dictionary.settings, l1=l1)
    key = jax.random.key(integer("seed", seed, at_least=0, at_most=2**31 - 1))
    problem, stream = jax.device_put((settings.problem, chain.with_walks()))
    i, j = np.triu_indices(k, 2 if chords else 1)
    mask = np.zeros((k, k), dictionary.atoms.dtype)
    mask[i, j] = mask[j, i] = 1
    atoms = dictionary.atoms * mask.reshape(-1, 1)
    pair_atoms = (atoms[i * k + j] + atoms[j * k + i]) * (settings.scale / 2)

    with progress_bar("coding patches", samples, progress) as advance:
        for done in range(0, samples, RUN_LENGTH):
            count = min(RUN_LENGTH, samples - done)
            run_key = jax.random.fold_in(key, done // RUN_LENGTH)
            walks, patches = jax.device_get(sample(stream, run_key, RUN_LENGTH))
            rows = (patches * (mask.ravel() / settings.scale)).reshape(-1, CODING_ROWS, k * k)
            blocks = rows[: math.ceil(count / CODING_ROWS)]
            coded = [code_rows(problem, atoms, block) for block in blocks]
            codes, residuals, _ = map(np.concatenate, zip(*coded, strict=True))
            check_optimal(residuals[:count])
            walks = walks[:count]
            low, high = np.minimum(walks[:, i], walks[:, j]), np.maximum(walks[:, i], walks[:, j])
            row, pair = np.nonzero(patches[:count, i * k + j] if chords else low != high)
            if chords:
                uncrossed = ~_crosses(walks[row], low[row, pair], high[row, pair])
                row, pair = row[uncrossed], pair[uncrossed]
            yield low[row, pair], high[row, pair], (codes @ pair_atoms.T)[row, pair]
            advance(count)


def _crosses(walks: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether each walk steps between its own a and b, as one that repeats a node may."""
    at_a, at_b = walks == a[:, None], walks == b[:, None]
    return (at_a[:, 1:] & at_b[:, :-1] | at_b[:, 1:] & at_a[:, :-1]).any(1)


def _accumulate(
    pairs: Iterator[tuple[np.ndarray, ...]], num_nodes: int
) -> tuple[csr_array, csr_array]:
    """Each pair's sum of weights and its number of visits, in two matrices of one pattern.

    Pairs wait until they are a fair share of the total, so merging costs linear time overall.
    Until the end a visit is the complex number weight + i. One sparse matrix then adds up both
    parts in one sort, and keeps a pair whose weights sum to 0, which a real one would drop.
    """
    totals = csr_array((num_nodes, num_nodes), dtype=complex)
    waiting: list[tuple[np.ndarray, ...]] = []

    def merged() -> csr_array:
        low, high, weights = map(np.concatenate, zip(*waiting, strict=True))
        return totals + csr_array((weights.astype(float) + 1j, (low, high)), totals.shape)

    for block in pairs:
        if sum(len(low) for low, _, _ in waiting) >= max(MERGE_PAIRS, totals.nnz // 4):
            totals, waiting = merged(), []
        waiting.append(block)
    totals = merged()
    pattern = totals.indices, totals.indptr
    sums, visits = totals.data.real, totals.data.imag.astype(np.int64)
    return csr_array((sums, *pattern), totals.shape), csr_array((visits, *pattern), totals.shape)
