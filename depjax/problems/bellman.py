"""The mean step of TD(0) under a law on moves, and its fixed point."""

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse import csr_array

from depjax.problems.algebra import Equations, row_space


class MeanStep:
    """Aθ − b, where A = Ψᵀ(D − γF)Ψ, F holds the weights of the moves and D its row sums.

    Args:
        psi: Ψ.
        flow: F, with the importance ratios in it.
        paid: For each state, the sum of weight times reward over the moves that leave it.
        continues: 0 for a terminal state and 1 for any other, or None if Ψ is 0 at the former.
    """

    def __init__(
        self, psi: np.ndarray, flow: csr_array, paid: np.ndarray, continues: np.ndarray | None
    ) -> None:
        self._psi, self._paid, self.visits = psi, paid, flow.sum(axis=1)
        if continues is not None:
            flow = scipy.sparse.diags_array(continues) @ flow @ scipy.sparse.diags_array(continues)
        self._is_reversible = (abs(flow - flow.T) - 1e-6 * (flow + flow.T)).max() <= 0
        self._flow = (flow + flow.T) / 2 if self._is_reversible else flow
        self._basis, self._rows = _by_frequency(psi, self.visits)
        self.offset = psi.T @ paid

    def matrix(self, discount: float) -> np.ndarray:
        """A."""
        return self._product(self._psi, discount)

    def equations(self, discount: float) -> Equations:
        """Aθ = b, in a basis in which the equation of a rare state keeps its digits."""
        matrix, sizes = self._product(self._rows, discount), self._sizes(self._rows, discount)
        return Equations(matrix, self._rows.T @ self._paid, sizes, self._basis)

    def is_gradient(self, discount: float) -> bool:
        """Whether A is symmetric and positive semidefinite, so that a convex f exists."""
        scale = np.sqrt(self._sizes(self._psi, discount).diagonal())
        scale = np.where(scale > 0, scale, 1)
        matrix = self.matrix(discount) / scale / scale[:, None]
        is_symmetric = self._is_reversible or np.abs(matrix - matrix.T).max() <= 1e-12
        return bool(is_symmetric and np.linalg.eigvalsh(matrix)[0] >= -1e-12 * len(matrix))

    def _product(self, rows: np.ndarray, discount: float) -> np.ndarray:
        return rows.T @ (self.visits[:, None] * rows - discount * (self._flow @ rows))

    def _sizes(self, rows: np.ndarray, discount: float) -> np.ndarray:
        return self._product(np.abs(rows), -discount)


def _by_frequency(psi: np.ndarray, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis T for the span of the visited states' features, and ΨT.

    Elimination on the weighted rows takes frequent states first, and leaves exact zeros for them
    in the later columns. Their rounding errors therefore stay out of a rare state's equation.
    """
    seen = visits > 0
    space, roots = row_space(psi[seen]), np.sqrt(visits[seen])[:, None]
    if not space.size:
        return space, psi @ space
    order, lower, upper = scipy.linalg.lu(roots * (psi[seen] @ space), p_indices=True)
    basis = scipy.linalg.solve_triangular(upper, space.T, trans="T").T
    rows = psi @ basis
    rows[seen] = lower[order] / roots
    scale = np.abs(rows[seen]).max(axis=0)
    return basis / scale, rows / scale
