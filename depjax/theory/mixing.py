"""How fast a chain forgets its past, and whether it does at all. All in NumPy float64."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, sparray

from depjax.base import Stream
from depjax.base.checks import real
from depjax.base.protocols import StreamWithDelta
from depjax.streams import MarkovChain, Refresh, SlowingChain
from depjax.streams.finite.spectrum import absolute_gap
from depjax.streams.finite.structure import closed_classes, off_diagonal, periods, reversible_law
from depjax.streams.finite.transition import as_stochastic
from depjax.theory.bounds import delta_at, whole_numbers
from depjax.theory.constants import refuse_axes

Chain: TypeAlias = MarkovChain | Refresh | ArrayLike | sparray
"""A finite chain, or its transition matrix."""


def spectral_gap(chain: Chain) -> float:
    """The absolute spectral gap γ = 1 − max |λ|, over all eigenvalues of P but one that is 1.

    The relaxation time is 1/γ, and γ is 0 for a periodic or a reducible chain. For a reversible
    chain, (1 − γ)^k / 2 ≤ Δ(k) ≤ (1 − γ)^k / (2·√π_min). A chain that is not reversible can mix
    much more slowly than its gap suggests, so look at its `mixing_time()` too.

    Args:
        chain: A `MarkovChain`, a `Refresh` or a transition matrix, dense or sparse.

    Raises:
        ValueError: If the gap is too small for float64, if rounding could move it by over 0.1%,
            or if the chain has over 1,024 states and the sparse eigensolver does not converge.

    Examples:
        >>> from depjax.theory import spectral_gap
        >>> round(spectral_gap([[0.9, 0.1], [0.3, 0.7]]), 6)
        0.4
    """
    if isinstance(chain, Refresh):
        refuse_axes("chain", chain)
        return 1 / float(chain.relaxation_time) if len(chain.stationary()) > 1 else 1.0
    gap = absolute_gap(transition_matrix(chain))
    if gap is None:
        raise ValueError(
            "this chain's spectral gap cannot be resolved: it is too small, or too sensitive to "
            "rounding, or too many eigenvalues lie beside it; use its mixing_time(), or "
            "autocorrelation_time"
        )
    return gap


@dataclasses.dataclass(frozen=True, eq=False)
class Diagnosis:
    """What `diagnose` found. Printing it gives the verdict in words.

    Attributes:
        classes: For each state, the number of its closed class, or −1 if it is transient.
        periods: The period of each closed class.
        reversible: Whether the chain is irreducible and π_i·P_ij = π_j·P_ji.

    Examples:
        >>> from depjax.theory import diagnose
        >>> found = diagnose([[1.0, 0.0], [0.5, 0.5]])
        >>> found.classes.tolist(), found.irreducible, found.mixes
        ([0, -1], False, True)
    """

    classes: np.ndarray
    periods: tuple[int, ...]
    reversible: bool

    @property
    def irreducible(self) -> bool:
        """Whether every state can reach every other."""
        return not self.classes.any()

    @property
    def mixes(self) -> bool:
        """Whether Δ(k) → 0, which is Assumption 2.2(2): one closed class, of period 1."""
        return self.periods == (1,)

    def __str__(self) -> str:
        if len(self.periods) > 1:
            verdict = (
                f"Reducible: {len(self.periods)} closed classes. A run stays in one of them, so "
                "there is no single stationary law and Δ never falls below 1/2."
            )
        elif not self.mixes:
            verdict = (
                f"Periodic with period {self.periods[0]}. Time averages converge, but Δ never "
                f"falls below {1 - 1 / self.periods[0]:.3g}; the lazy chain (P + I)/2 mixes."
            )
        else:
            verdict = "Aperiodic with one closed class, so Δ falls geometrically."
        transient = np.count_nonzero(self.classes < 0)
        return verdict + (f" Transient states: {transient}." if transient else "")


def diagnose(chain: Chain) -> Diagnosis:
    """Find a finite chain's closed classes and their periods, from the pattern of its nonzeros.

    Args:
        chain: A `MarkovChain`, a `Refresh` or a transition matrix, dense or sparse.

    Examples:
        >>> from depjax.theory import diagnose
        >>> print(diagnose([[0, 1], [1, 0]]))
        Periodic with period 2. Time averages converge, but Δ never falls below 0.5; ...
    """
    if isinstance(chain, Refresh):
        refuse_axes("chain", chain)
        return Diagnosis(np.zeros(len(chain.stationary()), int), (1,), reversible=True)
    matrix = transition_matrix(chain)
    classes = closed_classes(matrix)
    reversible = not classes.any() and reversible_law(off_diagonal(matrix)) is not None
    return Diagnosis(classes, tuple(periods(matrix, classes).tolist()), reversible)


def required_lag(stream: Stream, time: ArrayLike, power: float = 1.0) -> np.ndarray | int:
    """The lag k_t that Assumption 2.2(3) needs: the least k with Δ(k + 1) ≤ t^(−power).

    With these lags, Σ α_t·Δ is finite for steps α_t = O(t^(−p)) with p + power > 1. A lag cannot
    reach back before the start, so at early times it is cut to t − 1.

    The sample x_{t+1} lies k + 1 steps beyond F_{t−k}, so independent data needs k = 0. The paper
    takes Δ at the lag k; add 1 to get its convention. For the lags that make the bound (91)
    smallest, use `best_lags`.

    Args:
        stream: A stream with `delta`.
        time: t, or an array of them.
        power: The rate at which Δ must fall.

    Raises:
        ValueError: If no lag is enough even at the largest t.

    Examples:
        >>> import depjax as dj
        >>> dj.theory.required_lag(dj.Refresh([-1.0, 1.0], 4), [100, 10_000]).tolist()
        [13, 29]
    """
    refuse_axes("stream", stream)
    if not hasattr(stream, "delta"):
        raise TypeError(
            f"{type(stream).__name__} has no exact delta; estimate its dependence with "
            "autocorrelation_time"
        )
    times = whole_numbers("time", time, 1, 2**32 - 1)
    flat = times.ravel()
    targets = flat ** -real("power", power, above=0)
    delta = _delta_after(cast(StreamWithDelta, stream))
    low, high = np.zeros_like(flat), np.zeros_like(flat)
    pending = np.arange(len(flat))
    while pending.size:  # double first: Δ of a large chain costs in proportion to the lag
        short = delta(high[pending], flat[pending]) > targets[pending]
        pending = pending[short & (high[pending] < flat[pending] - 1)]
        low[pending] = high[pending] + 1
        high[pending] = np.minimum(2 * high[pending] + 1, flat[pending] - 1)
    while (pending := np.flatnonzero(low < high)).size:
        middle = (low[pending] + high[pending]) // 2
        enough = delta(middle, flat[pending]) <= targets[pending]
        high[pending[enough]], low[pending[~enough]] = middle[enough], middle[~enough] + 1
    last = [flat.argmax()]
    if (left := delta(high[last], flat[last])[0]) > targets[last][0]:
        raise ValueError(
            f"no lag is enough at t = {flat.max():,}: Δ is still {left:.3g} at the longest; the "
            "stream mixes too slowly for this power, or not at all; lower power, or give a later "
            "time"
        )
    return high.reshape(times.shape) if times.ndim else int(high[0])


def _delta_after(stream: StreamWithDelta) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Δ_[t−k,t+1] for arrays of k and t."""
    if isinstance(stream, SlowingChain):
        return np.vectorize(lambda lag, time: stream.delta(lag + 1, time + 1), [float])
    cached = functools.cache(functools.partial(delta_at, stream.delta))

    def delta(lags: np.ndarray, times: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(lags, return_inverse=True)
        return np.array([cached(lag + 1) for lag in distinct.tolist()])[inverse]

    return delta


def transition_matrix(chain: Chain) -> csr_array:
    """The checked matrix of a `MarkovChain`, or of anything that could be given to one."""
    refuse_axes("chain", chain)
    if isinstance(chain, MarkovChain):
        return chain.matrix()
    if isinstance(chain, Stream):
        raise TypeError(
            f"{type(chain).__name__} has no fixed transition matrix; pass a MarkovChain, such as "
            "a state-dependent chain's at(params), or use autocorrelation_time"
        )
    return as_stochastic(chain, "chain")
