"""Policy evaluation by projected temporal differences."""

import contextlib
import math
from operator import itemgetter
from typing import ClassVar, cast

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array
from scipy.sparse import csr_array, sparray

from depjax.base import Axis, BlockStream, Key, Law, Params, Sample, ScalarLike, trees
from depjax.base.axis import cells, find_axes
from depjax.base.checks import integer, real, require
from depjax.problems import episodes
from depjax.problems.bellman import MeanStep
from depjax.problems.benchmark import (
    WELL_INSIDE,
    Benchmark,
    Constants,
    all_or_none,
    as_data,
    derive,
    in_state_order,
)
from depjax.problems.laws import Table, TracedLaw, has_rows_like, under_law
from depjax.problems.problem import Problem
from depjax.prox import Ball
from depjax.streams import MarkovChain
from depjax.streams.finite.labels import as_square, in_order, labels_of, state_labels
from depjax.streams.finite.transition import Matrix, as_stochastic

_NO_GRADIENT = (
    "the mean step of TD(0) is the gradient of no convex function here, so there is no f and the "
    "paper's theorems do not apply; measure the distance to the solution, or GradientMapping"
)
_NO_LAW = (
    "f is not known, because the stream has no fixed law on this problem's moves; run it with "
    "problem.stream, or measure GradientMapping"
)


class PolicyEvaluation(Benchmark):
    """Fit a linear value function V(s) = ψ(s)ᵀθ to a Markov reward process with TD(0).

    This is the application to reinforcement learning that section 1 of the paper names. The
    problem's own `stream` emits the moves (s, s′) of the chain. Projected TD(0) is projected SGD
    along

        G(θ, (s, s′)) = ρ(s, s′)·(ψ(s)ᵀθ − R(s, s′) − γ·ψ(s′)ᵀθ)·ψ(s),   ‖θ‖ ≤ radius.

    The importance ratio ρ is 1 unless you give a `behavior`.

    G is not the gradient of a loss. Its mean is Aθ − b, where A = Ψᵀdiag(π)(I − γP)Ψ and b =
    Ψᵀdiag(π)R. If the chain is reversible, A is symmetric, and this mean is the gradient of f(θ) =
    θᵀAθ/2 − bᵀθ, as Assumption 2.1 needs. If A is not symmetric and positive semidefinite, there is
    no f. Then `minimum` is None, and `notes` says that the paper's theorems do not apply.

    The `solution` is the fixed point of projected TD, which is A⁻¹b if that point lies in the ball.
    If collinear features leave many fixed points, it is the one of least norm. The solution takes
    account of every state that a long run visits, however rarely. A chain with a state that a long
    run never visits is refused, unless the features of the other states determine that state's
    value.

    Args:
        transition: P under the policy, dense or sparse. The default is a walk on a line of 16
            states that jumps by up to 3, with generated rewards and 4 cosine features.
        rewards: R(s), paid on leaving each state, or a matrix of R(s, s′).
        features: ψ(s), one row for each state.
        discount: γ in [0, 1), or up to 1 for an episodic task.
        radius: The ball's radius; by default twice the norm of the fixed point or of `init`,
            whichever is longer, or 1 if that is 0. The default grows if a stream's law needs it,
            and is `inf` under a stream without a fixed law. With `inf` there is no constraint, and
            a step of TD is affine.
        terminal: The states at which an episode ends when it reaches them: an index, a label, a
            list of either, or a mask with a 0 or a 1 for every state. Their value is 0. Such a
            state's row of P says where the next episode starts, and if the state is absorbing,
            the next episode starts uniformly among the states that are not terminal. That move
            counts as a sample and pays no reward.
        behavior: The matrix B that the data follow, for off-policy TD. Then π is its law, and
            ρ = P/B is kept as a dense matrix.
        init: θ_1, by default 0.

    Examples:
        >>> from depjax.problems import PolicyEvaluation
        >>> coin, table = [[0.5, 0.5], [0.5, 0.5]], [[1.0, 0.0], [0.0, 1.0]]
        >>> PolicyEvaluation(coin, [1.0, 0.0], table, discount=0.5).solution.round(6)
        array([1.5, 0.5])
    """

    features: np.ndarray
    rewards: np.ndarray
    discount: float
    stream: "Moves"
    _hessian: np.ndarray
    _offset: np.ndarray
    _importance: np.ndarray | None
    _continues: np.ndarray | None
    """0 at a terminal state and 1 elsewhere. None if no terminal state keeps a feature."""

    def __init__(
        self,
        transition: Matrix | None = None,
        rewards: npt.ArrayLike | None = None,
        features: Matrix | None = None,
        discount: float | Axis = 0.9,
        radius: float | Axis | None = None,
        terminal: npt.ArrayLike | None = None,
        behavior: Matrix | None = None,
        init: npt.ArrayLike | None = None,
    ) -> None:
        if not all_or_none(transition=transition, rewards=rewards, features=features):
            transition, rewards, features = _generate()
        given = {"transition": transition, "terminal": terminal, "behavior": behavior}
        for name, value in (given | {"rewards": rewards}).items():
            if isinstance(value, Axis):
                raise TypeError(f"{name} cannot be an axis; make an axis of whole problems instead")
        policy, labels = as_stochastic(transition), state_labels(transition)
        n = policy.shape[0]
        ends = episodes.terminal_mask(terminal, n, labels)
        if behavior is None:
            followed, self._importance = episodes.restarting(policy, ends, labels), None
        else:
            followed = episodes.behavior_matrix(behavior, n, labels)
            followed = episodes.restarting(followed, ends, labels)
            self._importance = episodes.importance_ratios(policy, followed, ends)
        chain = MarkovChain(transition if followed is policy else followed)
        law, self.stream = chain.stationary(), Moves(chain)
        init = in_order("init", init, labels_of(features, 1))
        if episodes.is_matrix(rewards):
            rewards = as_square("rewards", rewards, labels)
        features, rewards = in_state_order(labels, features=features, rewards=rewards)
        self.features = episodes.feature_table(features, ends)
        self.rewards = episodes.reward_table(rewards, ends, labels)
        self._continues = 1.0 - ends if self.features[ends].any() else None
        episodes.check_visited(self.features, law, ends, labels)
        self.discount = real("discount", discount, at_least=0)
        require(
            lambda gamma: gamma < 1 or (gamma == 1 and law[ends].any()),
            "discount must be below 1, or 1 if the chain keeps reaching a terminal state; got {0}",
            self.discount,
        )
        radius = None if radius is None else real("radius", radius, above=0, infinite=True)
        dimension = self.features.shape[1]
        init = np.zeros(dimension) if init is None else as_data("init", init, dimension)
        self._has_default_radius = radius is None
        if radius is None:
            step = self._mean_step(self.stream._table())
            radius = derive(lambda gamma: _default_radius(step, gamma, init), self.discount)
        Problem.__init__(self, init=init, regularizer=Ball(radius))
        self._build_for(self.stream._table(), self._constants(self.stream._table()))

    def _accepts(self, law: Table) -> bool:
        return has_rows_like(law, self.stream.pairs) and all(
            x.dtype.kind in "iu" and x.min() >= 0 and x.max() < len(self.features)
            for x in law.arrays
        )

    def _radius_under(self, law: Table | None) -> float:
        if law is None:  # no ball is known to hold the fixed point
            return math.inf
        own = _default_radius(self._mean_step(self.stream._table()), self.discount, self.init)
        point = self._mean_step(law).equations(self.discount).solve()
        length = 0.0 if point is None else float(np.linalg.norm(point))
        return own if length <= WELL_INSIDE * own else 2 * length

    def _mean_step(self, law: Table) -> MeanStep:
        moves, n = law.arrays, len(self.features)
        weights = law.weights * self._ratios(moves)
        paid = np.bincount(moves[0], weights * self.rewards[moves[: self.rewards.ndim]], n)
        return MeanStep(self.features, csr_array((weights, moves), (n, n)), paid, self._continues)

    def _ratios(self, moves: tuple[np.ndarray, ...]) -> np.ndarray:
        return np.ones(len(moves[0])) if self._importance is None else self._importance[moves]

    def _ends_of(self, moves: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
        """ψ(s) and ψ(s′) for each move, as the step uses them."""
        here, there = (self.features[states] for states in moves)
        if self._continues is None:
            return here, there
        return here, there * (self._continues[moves[0]] * self._continues[moves[1]])[:, None]

    def _constants(self, law: Table) -> Constants:
        step, radius = self._mean_step(law), cast(Ball, self.regularizer).radius
        here, there = self._ends_of(law.arrays)
        lengths = np.linalg.norm(here, axis=1) * self._ratios(law.arrays)
        pulls = lengths * np.abs(self.rewards[law.arrays[: self.rewards.ndim]])

        def slopes(gamma: float) -> np.ndarray:
            return lengths * np.linalg.norm(here - gamma * there, axis=1)

        def bound(gamma: float, r: float) -> float:
            return r if r == math.inf else float((r * slopes(gamma) + pulls).max())

        def fit(gamma: float, r: float) -> tuple[np.ndarray | None, float | None]:
            point = step.equations(gamma).fixed_point(r)
            if point is None or not step.is_gradient(gamma):
                return point, None
            return point, float(point @ (step.matrix(gamma) @ point / 2 - step.offset))

        hessian, found = derive(step.matrix, self.discount), derive(fit, self.discount, radius)
        return {
            "smoothness": derive(lambda one: float(np.linalg.norm(one, 2)), hessian),
            "gradient_bound": derive(bound, self.discount, radius),
            "gradient_lipschitz": derive(lambda gamma: float(slopes(gamma).max()), self.discount),
            "solution": derive(itemgetter(0), found),
            "minimum": derive(itemgetter(1), found),
            "_hessian": hessian,
            "_offset": step.offset,
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """What the paper's theorems do not cover about this problem; empty if they apply."""
        return (self._why_no_f,) if any(one is None for one in cells(self.minimum)) else ()

    @property
    def _why_no_f(self) -> str:
        return _NO_LAW if self._law is None else _NO_GRADIENT

    def gradient(self, params: Array, sample: tuple[Array, Array]) -> Array:
        here, there, reward, importance = self._move(sample)
        return importance * (jnp.sum((here - self.discount * there) * params) - reward) * here

    def objective(self, params: Array) -> Array:
        if self.minimum is None:
            raise ValueError(self._why_no_f)
        return params @ (self._hessian @ params / 2 - self._offset)

    def mean_loss(self, law: Law, params: Array) -> Array:
        problem: Problem = self
        with contextlib.suppress(TracedLaw):
            problem = under_law(self, law)
        return problem.objective(params)

    def _has(self, name: str) -> bool:
        return super()._has(name) and (name != "objective" or self.minimum is not None)

    def _move(self, sample: tuple[Array, Array]) -> tuple[Array, Array, Array, ScalarLike]:
        """ψ(s), ψ(s′), R and ρ."""
        here, there = (trees.take(self.features, state) for state in sample)
        if self._continues is not None:
            there = there * math.prod(trees.take(self._continues, state) for state in sample)
        reward = trees.take(self.rewards, sample[0] if self.rewards.ndim == 1 else tuple(sample))
        importance = 1 if self._importance is None else trees.take(self._importance, tuple(sample))
        return here, there, reward, importance


class Moves(BlockStream):
    """Emit the pairs (s, s′) of consecutive states of a chain: the samples of TD.

    `PolicyEvaluation.stream` is such a stream. Build others for agents that learn one value
    function in environments of their own.

    Args:
        transition: A `MarkovChain`, or its transition matrix.

    Examples:
        >>> import jax, depjax as dj
        >>> moves = dj.problems.Moves([[0.0, 1.0], [1.0, 0.0]])
        >>> here, there = dj.sample(moves, jax.random.key(0), 3)
        >>> (here + there).tolist()
        [1, 1, 1]
    """

    chain: MarkovChain
    pairs: tuple[np.ndarray, np.ndarray]
    _weights: np.ndarray

    _follows_chain: ClassVar[bool] = True
    """`Parallel` may pad the list of pairs, since only the law reads it."""

    def __init__(self, transition: MarkovChain | npt.ArrayLike | sparray) -> None:
        if find_axes(transition):
            raise TypeError("transition cannot hold an axis; make an axis of whole streams instead")
        chain = transition if isinstance(transition, MarkovChain) else MarkovChain(transition)
        matrix = chain.matrix().tocoo()
        self.chain = chain
        self.pairs = (matrix.row.astype(np.int32), matrix.col.astype(np.int32))
        self._weights = chain.stationary()[matrix.row] * matrix.data

    @property
    def relaxation_time(self) -> float | None:
        """The relaxation time of the chain."""
        return self.chain.relaxation_time

    def init(self, key: Key) -> Array:
        return self.chain.init(key)

    def noise(self, key: Key, n: int) -> Array:
        return self.chain.noise(key, n)

    def advance(self, noise: Array, state: Array, params: Params) -> tuple[Sample, Array]:
        following = self.chain.advance(noise, state, params)[1]
        return (state, following), following

    def law(self, params: Params = None) -> tuple[Sample, Array]:
        """Return every move, with the weight π_s·P_ss′."""
        return self.pairs, jnp.asarray(self._weights)

    def _table(self) -> Table:
        """The same law in float64."""
        return Table(self.pairs, self._weights)

    def delta(self, lag: int) -> float:
        """Return the chain's Δ at `lag` − 1, since a move starts where the last one ended."""
        lag = integer("lag", lag, at_least=0)
        return self.chain.delta(lag - 1) if lag else 1 - float(self._weights.min())


def _default_radius(step: MeanStep, discount: float, init: np.ndarray) -> float:
    points = init, step.equations(discount).solve()
    longest = max(float(np.linalg.norm(x)) for x in points if x is not None)
    return 2 * longest if longest else 1.0


def _generate(states: int = 16) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    index = np.arange(states)
    conductance = rng.uniform(0.5, 1.5, (states, states)) * (abs(index[:, None] - index) <= 3)
    conductance += conductance.T
    place = (index + 0.5) / states
    features = np.cos(np.pi * np.outer(place, np.arange(4))) * np.sqrt([1, 2, 2, 2])
    rewards = np.sin(5 * place) + 0.3 * rng.standard_normal(states)
    return conductance / conductance.sum(axis=1, keepdims=True), rewards, features
