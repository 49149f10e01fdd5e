"""Agents that take local steps, and now and then average their points."""

from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike
from scipy.sparse import sparray

from depjax.base import Axis, Key, Method, Params, Sample, State, Stream, trees
from depjax.base.axis import cells, lift
from depjax.base.checks import counted, flag, require
from depjax.methods.correction import corrected_step, tilted
from depjax.methods.forwarding import Forwarding
from depjax.methods.network import Gossip, Server, as_network
from depjax.methods.plain import MethodLike, as_method
from depjax.methods.romberg import Romberg
from depjax.methods.srmm import SRMMState
from depjax.methods.wrapper import traced_size
from depjax.optim.transformations import HeavyBallState
from depjax.problems import Problem
from depjax.streams import Graph
from depjax.streams.parallel import AgentPoints, Parallel


class LocalState(NamedTuple):
    """All but `position` have a first axis over the agents."""

    agents: AgentPoints
    inner: State
    position: Array
    """The number of steps since the last round."""
    corrections: Params
    """ξ, or None without the correction."""
    lengths: Params
    """With the correction, the sum of the step sizes since the last round."""


class Local(Forwarding):
    """Let each agent of a `Parallel` stream run a method, and average their points in rounds.

    Each of the N agents has its own point θ_i and its own state. After every H-th step, a round
    mixes the points with a doubly stochastic matrix W:

        θ_i ← Σ_j W_ij·θ_j.

    Around SGD this is local SGD, or federated averaging, with a server, and decentralised SGD on
    a graph. The output is the agents' mean.

    Agents with different laws drift towards their own solutions between rounds. At a constant step
    α, their mean therefore settles at a distance of order α·H from θ*. Under Adam or AdaGrad,
    where each agent scales its own steps, that distance does not even fall with α. The correction
    removes the drift. Agent i adds a vector ξ_i to its gradient, inside the prox, and a round does

        ξ_i ← ξ_i + (θ_i − Σ_j W_ij·θ_j) / (α·H)

    before it mixes. Here α·H stands for the sum of the round's step sizes, which is read from the
    method's calls of the prox. If the agents' sums differ, the largest is used. On a graph or a
    matrix, the corrected method uses the lazy matrix (I + W)/2 in the place of W.

    With a server, the corrected method is SCAFFOLD with all agents in every round (Karimireddy and
    others, ICML 2020), and SCAFFLSA for TD (Mangold and others, NeurIPS 2024). On a graph with
    H = 1, it is exact diffusion. Constraints, penalties and other methods are our extension.

    A timed sweep counts `rounds` and `messages`, and sums the other costs over the agents. A round
    sends 2N points with a server, and one point for each nonzero W_ij with i ≠ j otherwise.

    Args:
        method: Any method. Its momentum and its other state stay with the agent.
        period: H, at most 2²⁴. The values of an `Axis` share one compiled program.
        network: None or "server" for W = 11ᵀ/N. A connected `Graph` with a node for each agent
            gives the Metropolis weights W_ij = 1/(1 + max(d_i, d_j)), where d is the degree. You
            can also give W itself, as a dense or a sparse matrix.
        corrected: Whether to correct the drift. A matrix W must then be symmetric.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: x * (w - x) ** 2 / 2, init=0.0)  # θ* is 2.5
        >>> agents = dj.streams.Parallel([dj.IID([1.0]), dj.IID([3.0])])
        >>> sgd = dj.Gradient(dj.sgd, learning_rate=0.1)
        >>> method = dj.methods.Local(sgd, 10, corrected=dj.Axis("corrected", [False, True]))
        >>> result = dj.sweep(problem, agents, {"local": method}, {"w": dj.theory.Parameters()},
        ...                   seeds=1, samples=200)
        >>> [f"{w:.3f}" for w in result["local"]["w"].values[0, :, -1]]
        ['2.197', '2.500']
    """

    method: Method
    period: float
    network: Server | Gossip
    corrected: bool = eqx.field(static=True)

    def __init__(
        self,
        method: MethodLike,
        period: int | Axis = 1,
        network: Graph | ArrayLike | sparray | str | Axis | None = None,
        corrected: bool | Axis = False,
    ) -> None:
        self.method = lift(as_method, method)
        self.period = traced_size("period", period)
        self.network = lift(as_network, network)
        self.corrected = flag("corrected", corrected)
        for one in cells(self.method):
            _check_inner(one)
        require(
            lambda w, corrected: not corrected or isinstance(w, Server) or w.is_symmetric,
            "the correction can diverge unless the mixing matrix is symmetric; pass (W + W.T) / 2, "
            "or use corrected=False",
            self.network,
            self.corrected,
        )
        require(
            lambda w, corrected: corrected or isinstance(w, Server) or w.period == 1,
            "the mixing matrix is periodic, so the agents would pass their points around and never "
            "agree; pass (I + W) / 2, which leaves each agent a part of its own point",
            self.network,
            self.corrected,
        )

    def init(self, problem: Problem, params: Params, sample: Sample) -> LocalState:
        agents, params = _count_agents(sample), trees.as_floats(params)
        self._check_size(agents)
        problem = self._agents_problem(problem, params)
        inner = jax.vmap(lambda x: self.method.init(problem, params, x))(sample)
        points = jax.tree.map(lambda x: jnp.broadcast_to(x, (agents, *x.shape)), params)
        zeros = optax.tree.zeros_like(points) if self.corrected else None
        return LocalState(AgentPoints(points), inner, jnp.int32(0), zeros, zeros)

    def step(
        self, problem: Problem, key: Key, params: Params, state: LocalState, sample: Sample
    ) -> tuple[Params, LocalState]:
        problem, lengths = _of_one_agent(problem), None
        keys = None if key is None else jax.random.split(key, _count_agents(sample))
        own = keys, state.agents.points, state.inner, sample
        if self.corrected:
            step = jax.vmap(lambda *own: corrected_step(self.method, problem, *own))
            points, inner, added = step(*own, state.corrections)
            lengths = optax.tree.add(state.lengths, added)
        else:
            points, inner = jax.vmap(lambda *own: self.method.step(problem, *own))(*own)
        state = LocalState(
            AgentPoints(points), inner, state.position + 1, state.corrections, lengths
        )
        state = jax.lax.cond(state.position >= self.period, self._round, lambda same: same, state)
        return _mean(state.agents.points), state

    def _round(self, state: LocalState) -> LocalState:
        """Mix the points. Each moves by its gap, so that a sweep can keep what rounding takes."""
        gaps = jax.tree.map(self.network.gaps, state.agents.points)
        corrections = lengths = None
        if self.corrected:
            if isinstance(self.network, Gossip):
                gaps = optax.tree.scale(0.5, gaps)
            corrections = jax.tree.map(_corrected, state.corrections, gaps, state.lengths)
            lengths = optax.tree.zeros_like(state.lengths)
        points = optax.tree.sub(state.agents.points, gaps)
        inner = _moved_along(state.inner, gaps, self.corrected)
        return LocalState(AgentPoints(points), inner, jnp.int32(0), corrections, lengths)

    def inner_state(self, state: LocalState) -> State:
        return state.inner

    def query(self, params: Params, state: LocalState) -> AgentPoints:
        return AgentPoints(jax.vmap(self.method.query)(state.agents.points, state.inner))

    def output(self, params: Params, state: LocalState) -> Params:
        return _mean(jax.vmap(self.method.output)(state.agents.points, state.inner))

    def extrapolate(self, params: Params, state: LocalState) -> Params:
        return _mean(jax.vmap(self.method.extrapolate)(state.agents.points, state.inner))

    def output_weight(self, state: LocalState) -> Array:
        agents = _count_agents(state.agents)
        return _mean(jax.vmap(self.method.output_weight, axis_size=agents)(state.inner))

    def step_costs(self, state: LocalState) -> dict[str, ArrayLike]:
        agents, rounds = _count_agents(state.agents), jnp.where(state.position == 0, 1, 0)
        each = jax.vmap(self.method.step_costs, axis_size=agents)(state.inner)
        spent = {name: jnp.sum(cost) for name, cost in each.items()}
        messages = spent.get("messages", 0) + rounds * self.network.messages(agents)
        return {**spent, "rounds": rounds, "messages": messages}

    def wrap_stream(self, stream: Stream) -> Parallel:
        if not isinstance(stream, Parallel):
            raise ValueError(
                "Local needs a stream for each agent; write dj.streams.Parallel(stream, n), or "
                "Parallel([stream, ...]) for agents that differ"
            )
        return stream.seen_through(lambda one: self.method.wrap_stream(cast(Stream, one)))

    def check(self, problem: Problem) -> None:
        self.method.check(problem)
        if self.corrected:
            params = jax.eval_shape(lambda: problem.initial(jax.random.key(0)))
            try:
                self.method.check(self._agents_problem(problem, params))
            except ValueError as error:
                raise ValueError(f"{error}; or use corrected=False") from None

    def _agents_problem(self, problem: Problem, params: Params) -> Problem:
        """What an agent's method is given before the first round."""
        problem = _of_one_agent(problem)
        if not self.corrected:
            return problem
        return tilted(problem, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), params))

    def _check_size(self, agents: int) -> None:
        if isinstance(self.network, Gossip) and self.network.size != agents:
            raise ValueError(
                f"the network has {counted(self.network.size, 'node')}, but the stream has "
                f"{counted(agents, 'agent')}; give Parallel a stream for each node"
            )


def _check_inner(method: Method) -> None:
    if isinstance(method, Local):
        raise TypeError("each agent has one stream, so Local cannot stand inside another Local")
    if isinstance(method, Romberg):
        raise ValueError(
            "inside Local, the agents would never average the points of Romberg's second run; "
            "write Romberg(Local(method, ...))"
        )
    if isinstance(method, Forwarding):
        _check_inner(method.inner)


def _of_one_agent(problem: Problem) -> Problem:
    """A sweep gives its methods the mean over the agents' samples, as it does for a batch."""
    single = getattr(problem, "single", None)
    return single if isinstance(single, Problem) else problem


def _count_agents(tree: Sample) -> int:
    lengths = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(tree)}
    if len(lengths) != 1 or lengths == {()}:
        raise ValueError(
            "Local takes one sample for each agent, along a first axis, as Parallel emits them"
        )
    return lengths.pop()[0]


def _mean(points: Params) -> Params:
    """The mean over the agents, which is exact wherever they agree, as they do on a face."""
    return jax.tree.map(lambda x: x[0] + (x - x[:1]).mean(axis=0), points)


def _corrected(corrections: Array, gaps: Array, lengths: Array) -> Array:
    """All agents divide by one length, so that the corrections keep summing to 0."""
    longest = lengths.max(axis=0, keepdims=True)
    return corrections + gaps / jnp.where(longest > 0, longest, jnp.inf)


def _moved_along(state: State, gaps: Params, corrected: bool) -> State:
    """Move the copies of an agent's point that its state holds, as the round moves that point.

    Otherwise heavy ball would take the round's move for momentum, and SRMM would undo it. With the
    correction, SRMM's centre must stay: the correction itself brings its point to the others.
    """
    fields: dict[type, str] = {HeavyBallState: "previous"}
    if not corrected:
        fields[SRMMState] = "center"

    def move(node: State) -> State:
        if type(node) not in fields:
            return node
        name = fields[type(node)]
        return node._replace(**{name: trees.add_scaled(getattr(node, name), -1, gaps)})

    return jax.tree.map(move, state, is_leaf=lambda node: type(node) in fields)
