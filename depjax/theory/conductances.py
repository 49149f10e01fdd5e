"""The conductances that carry given currents through a graph with the least energy.

The columns of F sum to 0, and have the total squared length 1. The problem is to minimise

    2·tr(FᵀL(w)⁺F) − 1    over w ≥ 0 whose sum at each node is at most 1,

where L(w) is the Laplacian. This "cost" is the long-run variance of F under the walk I − L(w), as
a multiple of its variance under independent samples.

By Thomson's principle, the energy tr(FᵀL⁺F) is the least value of Σ_e ‖f_e‖²/w_e over the flows f
whose sources are F. The solver minimises over f and w in turn. The best flow is the electrical
one, and the best conductances are w_ij = ‖f_ij‖/√(λ_i + λ_j), with a price λ for each node.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

RELATIVE_GAP, ABSOLUTE_GAP = 5e-3, 1e-5
"""The solver stops once the cost is proved to be within either of these of the least one."""
_MOST_STEPS, _STEPS_PER_BOUND, _NEWTON_STEPS = 20_000, 10, 8
_SPARE = 1e-3
"""The share of the cost that is given up to keep every edge open, and again every price above 0."""


class Edges(NamedTuple):
    """The edges of a connected graph, each listed once, with `first` below `second`."""

    first: np.ndarray
    second: np.ndarray
    num_nodes: int

    def at_nodes(self, weights: np.ndarray) -> np.ndarray:
        """For each node, the sum of the weights of its edges."""
        n = self.num_nodes
        return np.bincount(self.first, weights, n) + np.bincount(self.second, weights, n)

    def at_ends(self, values: np.ndarray) -> np.ndarray:
        """For each edge, the sum of the values of its two nodes."""
        return values[self.first] + values[self.second]

    def solve(
        self, diagonal: np.ndarray, entries: np.ndarray, right: np.ndarray, shift: float = 0.0
    ) -> np.ndarray:
        """Solve the positive definite system with these entries at the edges, plus shift·11ᵀ."""
        upper = np.full((self.num_nodes, self.num_nodes), shift, order="F")
        upper[self.first, self.second] += entries
        upper[np.diag_indices(self.num_nodes)] += diagonal
        factor = scipy.linalg.cho_factor(upper, overwrite_a=True, check_finite=False)
        return scipy.linalg.cho_solve(factor, right, check_finite=False)


class Design(NamedTuple):
    """Conductances, their cost, and a number below which the cost of no others lies."""

    conductances: np.ndarray
    cost: float
    lower_bound: float


def least_energy(edges: Edges, sources: np.ndarray, start: np.ndarray) -> Design:
    """The best conductances for the sources F, from positive and feasible ones."""
    lower_bound = 0.0
    steps = itertools.islice(_descend(edges, sources, start), 0, _MOST_STEPS, _STEPS_PER_BOUND)
    for conductances, energy, drops in steps:
        conductances = _rounded_down(conductances)
        cost = max(2 * _solve(edges, conductances, sources)[0] - 1, 0.0)
        lower_bound = min(max(lower_bound, 2 * _energy_bound(edges, energy, drops) - 1), cost)
        if cost - lower_bound <= max(RELATIVE_GAP * lower_bound, ABSOLUTE_GAP):
            return Design(conductances, cost, lower_bound)
    raise ValueError(
        f"the best walk was not found in {_MOST_STEPS:,} steps: its error is between "
        f"{lower_bound:.3g} and {cost:.3g} times that of independent samples"
    )


def _descend(
    edges: Edges, sources: np.ndarray, start: np.ndarray
) -> Iterator[tuple[np.ndarray, float, np.ndarray]]:
    """Ever better conductances, each with its energy and its squared drops."""
    conductances, earlier_flows, earlier_energy, streak = start, start, 0.0, 0
    prices = np.full(edges.num_nodes, _solve(edges, start, sources)[0] / edges.num_nodes)
    while True:
        energy, drops = _solve(edges, conductances, sources)
        yield conductances, energy, drops
        spare = _SPARE * max(2 * energy - 1, ABSOLUTE_GAP) / 2
        least = start * spare / energy * np.sqrt(edges.at_ends(prices))
        flows = np.maximum(conductances * np.sqrt(drops), least)
        # Nesterov's momentum on the logarithms, which starts again whenever the energy rises.
        streak = streak + 1 if energy <= earlier_energy else 0
        ahead = flows * np.clip(flows / earlier_flows, 0.5, 2) ** (streak / (streak + 3))
        ahead, earlier_flows, earlier_energy = np.maximum(ahead, least), flows, energy
        prices = _prices(edges, ahead, prices, spare / edges.num_nodes)
        conductances = _feasible(edges, ahead / np.sqrt(edges.at_ends(prices)))


def _solve(edges: Edges, conductances: np.ndarray, sources: np.ndarray) -> tuple[float, np.ndarray]:
    """The energy, and the squared drop of the potentials U = L⁺F along each edge."""
    diagonal, shift = edges.at_nodes(conductances), 1 / edges.num_nodes
    potentials = edges.solve(diagonal, -conductances, sources, shift)
    drops = np.zeros(len(conductances))
    for column in potentials.T:
        drops += (column[edges.first] - column[edges.second]) ** 2
    return float(np.sum(sources * potentials)), drops


def _prices(edges: Edges, flows: np.ndarray, prices: np.ndarray, barrier: float) -> np.ndarray:
    """Better prices for flows of these sizes, by Newton's steps towards the maximum of

    2·Σ_ij ‖f_ij‖·√(λ_i + λ_j) − Σ_i λ_i + barrier·Σ_i log λ_i.

    At that maximum, each node's conductances sum to 1 − barrier/λ.
    """
    for _ in range(_NEWTON_STEPS):
        sums = edges.at_ends(prices)
        conductances = flows / np.sqrt(sums)
        room, bend = 1 - edges.at_nodes(conductances), conductances / (2 * sums)
        diagonal = edges.at_nodes(bend) + np.maximum(room, barrier / prices) / prices
        step = edges.solve(diagonal, bend, barrier / prices - room)
        fall = np.max(-step / prices)
        prices = prices + step * 0.9 / max(fall, 0.9)
        if fall < 0.9 and np.abs(edges.at_ends(step) / sums).max() < 0.2:
            break
    return prices


def _feasible(edges: Edges, conductances: np.ndarray) -> np.ndarray:
    """The conductances, scaled down at the nodes where they sum to more than 1."""
    excess = np.maximum(edges.at_nodes(conductances), 1)
    return conductances / np.maximum(excess[edges.first], excess[edges.second])


def _rounded_down(conductances: np.ndarray) -> np.ndarray:
    """Cut to 24 bits, so that the rounding errors of a machine seldom reach the walk."""
    fractions, exponents = np.frexp(conductances)
    return np.ldexp(np.floor(fractions * 2**24), exponents - 24)


def _energy_bound(edges: Edges, energy: float, drops: np.ndarray) -> float:
    """A lower bound on the energy of all feasible conductances, from the potentials of one.

    By Cauchy–Schwarz, the energy of any w is at least ⟨F, U⟩²/Σ_e w_e·drop_e. The largest value of
    that sum is a fractional matching, which weighs half as much as the best assignment.
    """
    table = np.zeros((edges.num_nodes, edges.num_nodes))
    table[edges.first, edges.second] = table[edges.second, edges.first] = drops
    assigned = table[scipy.optimize.linear_sum_assignment(table, maximize=True)]
    return float(energy**2 / (assigned.sum() / 2))
