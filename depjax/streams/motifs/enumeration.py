"""The motif chains as explicit matrices, for graphs with few walks."""

import numpy as np

from depjax.streams.graphs.graph import Graph

MAX_WALKS = 2048
"""The most walks that are listed; a transition matrix has the square of this many entries."""


def all_walks(graph: Graph, k: int) -> np.ndarray:
    """Every k-walk of a graph without isolated nodes, one a row, in lexicographic order."""
    walks = np.arange(graph.num_nodes)[:, None]
    for _ in range(k - 1):
        if graph.degrees[walks[:, -1]].sum() > MAX_WALKS:
            raise ValueError(
                f"this graph has more than {MAX_WALKS:,} {k}-walks, too many to list; use a "
                "smaller graph or k"
            )
        parents, nodes = graph.adjacency()[walks[:, -1]].nonzero()
        walks = np.column_stack([walks[parents], nodes])
    return walks


def pivot_transition(graph: Graph, walks: np.ndarray, exact: bool) -> np.ndarray:
    """The pivot chain's transition matrix on `all_walks`."""
    pivots, degrees = walks[:, 0], graph.degrees
    weights = _weights(graph, walks, exact)
    mass = np.bincount(pivots, weights)
    score = mass / degrees
    move = graph.adjacency().toarray() / degrees[:, None] * np.minimum(1, score / score[:, None])
    return _hold(move)[np.ix_(pivots, pivots)] * (weights / mass[pivots])


def glauber_transition(walks: np.ndarray) -> np.ndarray:
    """The Glauber chain's transition matrix on `all_walks`."""
    transition = np.zeros((len(walks), len(walks)))
    for position in range(walks.shape[1]):
        rest = np.unique(np.delete(walks, position, 1), axis=0, return_inverse=True)[1].ravel()
        alike = rest[:, None] == rest
        transition += alike / alike.sum(1, keepdims=True)
    return transition / walks.shape[1]


def with_jumps(
    transition: np.ndarray, graph: Graph, walks: np.ndarray, exact: bool, components: np.ndarray
) -> np.ndarray:
    """The chain that draws a stationary walk, and jumps to it if it is in another component."""
    law, parts = _weights(graph, walks, exact), components[walks[:, 0]]
    shares = np.bincount(components, graph.degrees if exact else None)
    shares = shares / shares.sum()
    law *= (shares / np.bincount(parts, law))[parts]
    return np.where(parts[:, None] == parts, shares[parts, None] * transition, law)


def watch(transition: np.ndarray, keep: np.ndarray, tries: int) -> np.ndarray:
    """The chain seen only on the states `keep`, which stays if `tries` steps miss them all.

    `tries` must be a power of two.
    """
    away = transition[np.ix_(~keep, ~keep)]
    visits, power = np.zeros_like(away), np.eye(len(away))
    for _ in range(tries.bit_length() - 1):  # Σ awayʲ over j < m, for m = 1, 3, ..., tries − 1
        visits = visits + power + power @ away @ visits
        power = power @ away @ power
    detours = transition[np.ix_(keep, ~keep)] @ visits @ transition[np.ix_(~keep, keep)]
    return _hold(transition[np.ix_(keep, keep)] + detours)


def _weights(graph: Graph, walks: np.ndarray, exact: bool) -> np.ndarray:
    """The stationary law within a component, up to a factor."""
    return np.ones(len(walks)) if exact else 1 / graph.degrees[walks[:, :-1]].prod(1, dtype=float)


def _hold(moves: np.ndarray) -> np.ndarray:
    """Put each row's missing mass on the diagonal, unless it is only rounding error."""
    missing = 1 - moves.sum(1)
    return moves + np.diag(np.where(missing > 1e-13, missing, 0))
