"""The exact kernel of a finite stream, and sums over its whole future and past."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeGuard, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from jaxtyping import Array, PyTree
from scipy.sparse import csr_array

from depjax.base import Stream
from depjax.problems.decisions import Decisions
from depjax.problems.policy import Moves
from depjax.streams import MarkovChain, Recorded, Reference, Refresh, Spread, StateDependentChain
from depjax.streams.finite.structure import closed_classes, is_cheap_to_factor, off_diagonal
from depjax.streams.finite.table import num_rows

_DENSE = 2048  # the most states that are solved as a dense matrix
_FALLS_APART = "the chain so nearly falls apart that float64 cannot solve (18)"
Kind = TypeVar("Kind", bound=Stream)
Solver = Callable[[np.ndarray, bool], np.ndarray]
"""Maps columns f to some x with (I − P)·x = f, or with the transpose if the flag is set."""


class Steering(NamedTuple):
    """How the parameters set a chain's odds: `odds(params)[k]` is P(rows[k] | states[k])."""

    states: np.ndarray
    rows: np.ndarray
    odds: Callable[[PyTree], Array]


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A chain that emits a row of a table at each step. The row decides its next state.

    A plain chain has a row for each state, and the streams of TD and of actor-critic have one for
    each move.
    """

    samples: PyTree
    law: np.ndarray
    """The stationary law of the rows."""
    emit: csr_array
    """P(row | state), apart from `redraw`."""
    target: np.ndarray
    """The state that each row leads to."""
    first: np.ndarray
    """The law of the state before the first step."""
    redraw: float = 0.0
    """The probability of a row drawn uniformly, whatever the state."""
    steering: Steering | None = None
    """None for a chain that does not read the parameters."""

    @functools.cached_property
    def arrive(self) -> csr_array:
        """The matrix that adds up the rows which lead to each state."""
        rows = np.arange(len(self.target))
        return csr_array((np.ones(len(rows)), (self.target, rows)), shape=self.emit.shape)

    def future(self, values: np.ndarray) -> np.ndarray:
        """Σ_{k≥1} Pᵏ·values, for columns of mean 0 under the law."""
        ahead = self._solve(self.emit @ values, False)[self.target]
        return ahead - self.law @ ahead

    def past(self, masses: np.ndarray) -> np.ndarray:
        """Σ_{k≥1} (Pᵀ)ᵏ·masses, for columns that sum to 0."""
        found = self._solve(self.arrive @ masses, True)
        return self.emit.T @ (found - np.outer(self.arrive @ self.law, found.sum(axis=0)))

    def push(self, masses: np.ndarray) -> np.ndarray:
        """Pᵀ·masses, for columns that sum to 0."""
        return self.emit.T @ (self.arrive @ masses)

    @functools.cached_property
    def _solve(self) -> Solver:
        if self.redraw:
            return lambda values, _: values / self.redraw
        matrix = csr_array(self.emit @ self.arrive.T)
        if closed_classes(matrix).max() > 0:
            raise ValueError("the chain has several closed classes, so (18) has no unique solution")
        solver = _dense_solver if matrix.shape[0] <= _DENSE else _sparse_solver
        return solver(off_diagonal(matrix), self.arrive @ self.law)


def is_plainly(stream: Stream, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether `stream` is a `kind` that moves as one. A subclass may have its own steps."""
    members = ("init", "noise", "advance", "step", "law")
    return isinstance(stream, kind) and all(
        getattr(type(stream), name, None) is getattr(kind, name, None) for name in members
    )


def kernel_of(stream: Stream, params: PyTree) -> Kernel | None:
    """The kernel at `params`, or None for a stream that does not give one."""
    if isinstance(stream, Reference):
        return kernel_of(cast(Stream, stream.stream), params)
    if is_plainly(stream, StateDependentChain):
        return _of_steered_chain(stream, params)
    if is_plainly(stream, Decisions):
        return _of_decisions(stream, params)
    if is_plainly(stream, MarkovChain):
        return _of_chain(stream)
    if is_plainly(stream, Moves):
        states, (here, there) = _of_chain(stream.chain), map(np.asarray, stream.pairs)
        odds, shape = states.emit[here, there], (len(states.law), len(here))
        emit = csr_array((odds, (here, np.arange(len(here)))), shape=shape)
        return Kernel(stream.law()[0], states.law[here] * odds, emit, there, states.first)
    if is_plainly(stream, Refresh):
        law, redraw = _uniform(stream), 1 / float(stream.relaxation_time)
        stay = csr_array((1 - redraw) * scipy.sparse.eye_array(len(law)))
        first = _start(stream.start, law)
        return Kernel(stream.values, law, stay, np.arange(len(law)), first, redraw)
    if is_plainly(stream, Recorded):
        law = _uniform(stream)
        rows = np.arange(len(law))
        cycle = csr_array((np.ones(len(law)), (rows, np.roll(rows, -1))))
        return Kernel(stream.values, law, cycle, rows, np.roll(_start(stream.first, law), -1))
    return None


def spread_kernel(stream: Stream) -> Kernel | None:
    """The kernel of a `Spread` whose walk is a Markov chain, or else None.

    It has a row for each pair of a walk's state and a row of the table there. Those are not the
    rows of the stream's `law`, so it serves only where no result and no method counts by rows.
    """
    if not (is_plainly(stream, Spread) and is_plainly(stream.walk, MarkovChain)):
        return None
    walk = _of_chain(stream.walk)
    pairs = stream.shares()[np.asarray(walk.samples)].tocoo()
    draw = csr_array((pairs.data, (pairs.row, np.arange(pairs.nnz))))
    samples = jax.tree.map(lambda x: x[pairs.col], stream.values)
    law = walk.law[pairs.row] * pairs.data
    return Kernel(samples, law, csr_array(walk.emit @ draw), pairs.row, walk.first)


def _of_chain(chain: MarkovChain) -> Kernel:
    law = chain.stationary()
    first = _start(chain.start, law)
    return Kernel(chain.law()[0], law, chain.matrix(), np.arange(len(law)), first)


def _of_steered_chain(chain: StateDependentChain, params: PyTree) -> Kernel:
    kernel, first = _of_chain(chain.at(params)), _start(chain.start, _uniform(chain))
    states, rows = np.indices(kernel.emit.shape).reshape(2, -1)
    steering = Steering(states, rows, lambda point: jnp.ravel(chain.kernel(point)))
    return dataclasses.replace(kernel, first=first, steering=steering)


def _of_decisions(process: Decisions, params: PyTree) -> Kernel:
    (here, _, there), odds = process.moves, np.asarray(process.odds(params))
    law, rows = process.at(params).stationary(), np.arange(len(here))
    emit, first = csr_array((odds, (here, rows))), np.full(len(law), 1 / len(law))
    steering = Steering(here, rows, process.odds)
    return Kernel(process.moves, law[here] * odds, emit, there, first, steering=steering)


def _uniform(stream: Refresh | Recorded | StateDependentChain) -> np.ndarray:
    return np.full(num_rows(stream.values), 1 / num_rows(stream.values))


def _start(state: np.int32 | None, default: np.ndarray) -> np.ndarray:
    if state is None:
        return default
    law = np.zeros(len(default))
    law[int(state)] = 1
    return law


def _dense_solver(moves: csr_array, law: np.ndarray) -> Solver:
    """By the LU factors of I − P + s·1πᵀ, with s of the size of I − P."""
    exits = moves.sum(axis=1)
    system = np.diag(exits) - moves.toarray() + (exits.max() or 1.0) * law
    factors, pivots, _ = scipy.linalg.lapack.dgetrf(system)
    if not scipy.linalg.lapack.dgecon(factors, np.linalg.norm(system, 1))[0] > 1e-14:
        raise ValueError(_FALLS_APART)
    return lambda values, transposed: scipy.linalg.lu_solve((factors, pivots), values, transposed)


def _sparse_solver(moves: csr_array, law: np.ndarray) -> Solver:
    """By Krylov iteration, which suits expanders, and else by sparse LU, which suits rings."""
    n, exits = len(law), moves.sum(axis=1)
    rates = np.where(exits > 0, exits, 1.0)[:, None]
    jumps = csr_array((scipy.sparse.diags_array(exits) - moves) / rates)
    flow = law * rates[:, 0] / (law @ rates)
    bordered = scipy.sparse.linalg.LinearOperator(
        (n, n), lambda x: jumps @ x + flow @ x, lambda x: x @ jumps + flow * x.sum(), dtype=float
    )
    can_factor, kept = is_cheap_to_factor(moves), np.arange(n) != flow.argmax()

    @functools.cache
    def factors() -> scipy.sparse.linalg.SuperLU:
        return scipy.sparse.linalg.splu(jumps[kept][:, kept].tocsc())

    def solve(values: np.ndarray, transposed: bool) -> np.ndarray:
        values = values if transposed else values / rates
        found = np.zeros_like(values)
        system, matrix = (bordered.H, jumps.T) if transposed else (bordered, jumps)
        for column, wanted in enumerate(values.T):
            found[:, column], failed = scipy.sparse.linalg.lgmres(
                system, wanted, rtol=1e-11, maxiter=10 if can_factor else 300
            )
            if failed and can_factor:
                found[~kept] = 0
                found[kept] = factors().solve(values[kept], "T" if transposed else "N")
                break
        if not np.abs(matrix @ found - values).sum() <= 1e-6 * np.abs(values).sum():
            raise ValueError(_FALLS_APART)
        return found / rates if transposed else found

    return solve
