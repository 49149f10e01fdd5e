"""Average-reward actor-critic on a finite decision process."""

import contextlib
import copy
from typing import Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, ArrayLike

from depjax.base import Axis, Law, Measure, Params, Stream, trees
from depjax.base.axis import cells
from depjax.base.checks import real
from depjax.base.measures import Direction, Reading
from depjax.base.protocols import StreamLike, StreamWithLaw
from depjax.problems.benchmark import derive, has_built_in_loss, refuse_axes, with_fields
from depjax.problems.decisions import Decisions, Move, as_process, recurrent_states
from depjax.problems.laws import law_at, source_of
from depjax.problems.problem import Problem
from depjax.problems.rewards import best_reward, regularized_optimum
from depjax.streams import Parallel
from depjax.streams.sampling import offers

MOST_MEASURED = 2048
"""The most states for which `AverageReward` is computed: a reading costs their cube."""
_ROUNDING = 1e-14
"""The share of a law up to which a state counts as never visited."""
_NO_GRADIENT = (
    "the mean step of actor-critic is the gradient of no function, so there is no f; measure "
    "AverageReward, the distance to the solution, or GradientMapping"
)


class PolicyOptimization(Problem):
    """Learn the policy with the best average reward from one long run, by actor-critic.

    The parameters are a dict of the "logits" θ(s, a) of a softmax policy π, the critic's "values"
    v(s), and the "gain" η, which estimates the average reward. All start at 0. The problem's own
    `stream` emits the moves (s, a, s′) of the current policy, so the parameters steer the chain as
    in Assumption 3.6. With δ = r(s, a) − η + v(s′) − v(s), a step of SGD of the size α adds

        α·(δ·∇log π(a | s) − l2·θ) to θ,    α·δ to v(s),    α·(r(s, a) − η) to η.

    Only differences of values matter, so each of the n values also loses α·mean(v)/n, which pins
    their mean at 0. A state that a long run never visits is left out of that mean, and its own
    value decays to 0.

    Where the mean step vanishes, the critic is exact, and θ is a stationary point of
    J(θ) − l2·‖θ‖²/2, where J is the average reward. Theorem 3.8 also needs the mean step to be a
    gradient. That holds for the actor while the critic is exact, but not for the two together, so
    the problem has no f. `theory.predict` needs none, and is exact here if `l2` is positive.

    Source: Bhatnagar, Sutton, Ghavamzadeh and Lee, "Natural actor-critic algorithms", 2009. Here
    the actor and the critic share one step size.

    Args:
        transitions: P(s′ | s, a), with the shape (states, actions, states). The states that a long
            run visits must all lead to each other, and every policy must reach them.
        rewards: r(s, a), with the shape (states, actions).
        l2: The weight of the penalty on the logits. With 0, the logits grow without bound as the
            policy approaches a deterministic one.

    Attributes:
        stream: The moves. `stream.at(params)` is the `MarkovChain` of the states under a policy.
        solution: The parameters at which J(θ) − l2·‖θ‖²/2 is largest, if searches from eight
            starts all end there. It is None if they do not, if `l2` is 0, and above 256 states.

    Examples:
        >>> import depjax as dj
        >>> stay_or_switch = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> problem = dj.problems.PolicyOptimization(stay_or_switch, [[0, 0], [1, 0]], l2=0.01)
        >>> problem.policy(problem.solution).round(2).tolist(), problem.best_reward()
        ([[0.3, 0.7], [0.99, 0.01]], 1.0)
    """

    rewards: np.ndarray
    l2: float
    stream: Decisions
    solution: dict[str, np.ndarray] | None
    _is_recurrent: np.ndarray
    _elsewhere: tuple[Decisions, ...] | None
    """Set by `under` for another stream: it holds that stream's process, if there is just one."""

    def __init__(self, transitions: ArrayLike, rewards: ArrayLike, l2: float | Axis = 0.0) -> None:
        table, self.rewards = as_process(transitions, rewards)
        self.l2 = real("l2", l2, at_least=0)
        self._is_recurrent = recurrent_states(table, self.rewards)
        self.stream, self._elsewhere = Decisions(table), None
        logits, values = np.zeros_like(self.rewards), np.zeros(len(table))
        super().__init__(init={"gain": 0.0, "logits": logits, "values": values})
        self.solution = derive(
            lambda l2: regularized_optimum(table, self.rewards, self._is_recurrent, l2), self.l2
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What the paper's theorems do not cover about this problem."""
        return (_NO_GRADIENT,)

    def gradient(self, params: dict[str, Array], sample: Move) -> dict[str, Array]:
        here, action, there = sample
        logits, values, (states, actions) = params["logits"], params["values"], self.rewards.shape
        surplus = trees.take(self.rewards, (here, action)) - params["gain"]
        error = surplus + trees.take(values, there) - trees.take(values, here)
        at_state = error * (jnp.arange(states) == here)
        score = (jnp.arange(actions) == action) - jax.nn.softmax(trees.take(logits, here))
        level = jnp.where(self._is_recurrent, jnp.mean(values, where=self._is_recurrent), values)
        return {
            "gain": -surplus,
            "logits": self.l2 * logits - jnp.outer(at_state, score),
            "values": level / states - at_state,
        }

    def mean_loss(self, law: Law, params: Params) -> Array:
        if not self._has("objective"):  # a subclass may give one
            raise ValueError(_NO_GRADIENT)
        return super().mean_loss(law, params)

    def under(self, stream: Stream) -> Self:
        """The problem in the stream's environment. It knows its `solution` only in its own."""
        refuse_axes(self, stream)
        sources = _sources(stream)
        is_own = _are_all(sources, self.stream)
        if is_own and self._elsewhere is None:
            return self if has_built_in_loss(self) else with_fields(self, {"solution": None})
        visited, solution = np.any([self._visited(one) for one in sources], axis=0), None
        if is_own and has_built_in_loss(self):
            table = np.zeros((*self.rewards.shape, len(self.rewards)))
            table[self.stream.moves] = self.stream.chances
            solution = regularized_optimum(table, self.rewards, visited, self.l2)
        is_single = self._fits(sources[0]) and _are_all(sources, sources[0])
        elsewhere = None if is_own else (sources[0],) if is_single else ()
        return with_fields(
            self, {"solution": solution, "_is_recurrent": visited, "_elsewhere": elsewhere}
        )

    def _fits(self, source: StreamLike) -> bool:
        return isinstance(source, Decisions) and source.shape == self.rewards.shape

    def _visited(self, source: StreamLike) -> np.ndarray:
        """The states that a long run of one agent visits: the problem's own, if no law tells."""
        if self._fits(source):
            return cast(Decisions, source).visited()
        law = None
        if offers(source, "law"):
            with contextlib.suppress(ValueError):  # a measure that reads the law gives the cause
                law = law_at(cast(StreamWithLaw, source).law, self.init)
        if law is None:
            return self.stream.visited()
        return np.isin(np.arange(len(self.rewards)), law.arrays[0][law.weights > _ROUNDING])

    def check_solvable(self) -> None:
        """Refuse a theory of the solution if `l2` is 0."""
        if self.l2 == 0:
            raise ValueError(
                "no solution exists without l2: the best logits are infinite, and a constant can "
                "be added to those of a state; give PolicyOptimization a penalty, such as l2=0.01"
            )

    def policy(self, params: Params) -> np.ndarray:
        """π(a | s), with a row for each state.

        Args:
            params: The dict of the parameters, or the vector that `theory.Parameters` records.
                Such vectors may be stacked along leading axes, such as the seeds.
        """
        if isinstance(params, dict):
            return scipy.special.softmax(np.asarray(params["logits"], float), axis=-1)
        vectors, size = np.asarray(params, float), 1 + self.rewards.size + len(self.rewards)
        if vectors.shape[-1:] != (size,):
            raise ValueError(f"params needs {size} numbers in its last axis; got {vectors.shape}")
        logits = vectors[..., 1 : 1 + self.rewards.size]
        return self.policy({"logits": logits.reshape(*vectors.shape[:-1], *self.rewards.shape)})

    def best_reward(self) -> float:
        """The largest average reward of any policy. It does not depend on `l2`.

        For the environment of another stream, call `problem.under(stream).best_reward()`.

        Raises:
            ValueError: Under a stream that is not the moves of one decision process.
        """
        if self._elsewhere == ():
            raise ValueError(
                "the best reward is known only for one decision process, and this stream is of "
                "another kind, or its agents act in different ones. For such agents, the mean of "
                "problem.under(one).best_reward() over their streams is an upper bound"
            )
        return best_reward(self._elsewhere[0] if self._elsewhere else self.stream, self.rewards)


class AverageReward(Measure):
    """The exact average reward of the current policy of a `PolicyOptimization`. More is better.

        J(θ) = Σ_s d_θ(s)·Σ_a π_θ(a | s)·r(s, a),

    where d_θ is the stationary law of the states under the policy. J does not include the penalty
    `l2`. A reading takes n³ operations for n states, and n may be up to 2,048.

    J is the mean of r under the stream's law, so the policy is scored in the environment that the
    run acts in. Under `Parallel` it is the mean over the agents. With None for the law, the
    environment is the problem's own.

    Examples:
        >>> import depjax as dj
        >>> stay_or_switch = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> problem = dj.problems.PolicyOptimization(stay_or_switch, [[0, 0], [1, 0]])
        >>> float(dj.problems.AverageReward()(problem, None, problem.init))
        0.25
    """

    _stays_home: bool = eqx.field(default=False, init=False, static=True)
    """Whether every stream of the sweep draws from the problem's own process."""

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "average reward"

    @property
    def direction(self) -> Direction:
        """More is better."""
        return "maximize"

    def prepare(self, problem: Problem, stream: Stream) -> Self:
        """Read the problem's own tables where they are the stream's, even inside `Reference`."""
        stays_home = all(
            isinstance(task, PolicyOptimization) and _are_all(_sources(one), task.stream)
            for task, one in cells((problem, stream))
        )
        prepared = copy.copy(self)
        object.__setattr__(prepared, "_stays_home", stays_home)
        return prepared

    def check(self, problem: Problem) -> None:
        """Refuse a problem that has no policy, or too many states."""
        _with_policy(problem)

    def __call__(self, problem: Problem, law: Law, params: Params) -> Array:
        task = _with_policy(problem)
        (here, action, _), weights = (task.stream.law if law is None or self._stays_home else law)(
            params
        )
        return jnp.sum(weights * jnp.asarray(task.rewards)[here, action])

    def certify(self, problem: Problem, law: Law, params: Params) -> Reading:
        """The reward. It is in doubt if rounding has cut the policy's chain in two."""
        reading = Reading.of(self(problem, law, params))
        is_cut = jnp.isnan(reading.value) & jnp.isfinite(params["logits"]).all()
        return Reading(jnp.where(is_cut, 0, reading.value), is_cut.astype(reading.doubt.dtype))

    def explain(self, doubt: float) -> str:
        """Why a reward is withheld."""
        return (
            "the logits grew so large that some actions' probabilities round to 0, and the chain "
            "falls apart; take smaller steps, or raise l2"
        )


def _sources(stream: StreamLike) -> list[StreamLike]:
    """The stream inside any wrappers, or that of each agent, whether or not they are pooled."""
    source = source_of(stream)
    agents = getattr(source, "agents", None)
    if not isinstance(agents, Parallel):
        return [source]
    with jax.ensure_compile_time_eval():
        return [source_of(one) for group in agents.groups for one in group.distinct()]


def _are_all(sources: list[StreamLike], process: StreamLike) -> bool:
    with jax.ensure_compile_time_eval():
        return all(bool(eqx.tree_equal(one, process)) for one in sources)


def _with_policy(problem: Problem) -> PolicyOptimization:
    if not isinstance(problem, PolicyOptimization):
        raise ValueError(
            f"AverageReward measures the policy of a PolicyOptimization, and the problem is a "
            f"{type(problem).__name__}; for a reward of your own, write Maximize(function)"
        )
    if len(problem.rewards) > MOST_MEASURED:
        raise ValueError(
            f"AverageReward handles at most {MOST_MEASURED:,} states, and this process has "
            f"{len(problem.rewards):,}; record Parameters, whose first entry estimates the reward"
        )
    return problem
