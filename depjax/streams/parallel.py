"""Several agents, each on a stream of its own."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import TypeGuard, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import Axis, BlockStream, Key, Law, Params, Sample, State, trees
from depjax.base.axis import find_axes, lift
from depjax.base.checks import counted, integer
from depjax.base.protocols import StreamLike, StreamWithLaw
from depjax.streams.groups import Group, copies_of, grouped, over_looped_axes, relaxation_time
from depjax.streams.noise import uniform_index
from depjax.streams.sampling import as_block_stream, offers
from depjax.streams.sparse.rows import with_one_store
from depjax.streams.wrappers import Batched, Reference, Stacked, samples_per_step, single_samples

MOST_AGENTS = 2**20

View = Callable[[StreamLike], StreamLike]
"""Gives the stream that is run in the place of an agent's own."""


class AgentPoints(eqx.Module):
    """A point for each agent, along a first axis. `Parallel` shows each stream its own point."""

    points: Params


class Parallel(Stacked):
    """Run an independent stream for each agent, and emit their samples along a new first axis.

    With N agents whose streams have the laws π_i, the objective is the mean of their objectives:

        f(θ) = (1/N)·Σ_i E_{π_i} ℓ(θ, x).

    One sample of a sweep is one step of every agent. `dj.methods.Local` gives each agent a point
    of its own. Any other method keeps one point, and sees the mean loss of the N samples, as a
    server does that collects a gradient from every agent at each step.

    An agent's samples depend on its position and its stream, and not on the other agents. Agents
    whose streams have arrays of the same shapes run together, under one `vmap`. So do `Refresh`
    and `IID` with tables of any lengths, and finite chains with the same number of states.

    Args:
        stream: One stream, of which every agent gets an independent copy, or a list with a stream
            for each agent. The streams may be of different kinds, but their samples must have one
            shape. For batches, give every agent a `Batched` stream of the same size.
        n: The number of agents. With a list, these are the first n, and by default all. As an
            `Axis` it is looped over.

    Examples:
        >>> import jax, depjax as dj
        >>> agents = dj.streams.Parallel([dj.IID([0.0, 1.0]), dj.Refresh([5.0], 4)])
        >>> dj.sample(agents, jax.random.key(0), 3).shape
        (3, 2)
        >>> [x.tolist() for x in agents.law(None)]
        [[0.0, 1.0, 5.0], [0.25, 0.25, 0.5]]
    """

    groups: tuple[Group, ...]
    _order: np.ndarray
    """For each agent, its row when the groups are laid end to end."""
    _view: View | None

    def __init__(
        self, stream: StreamLike | Sequence[StreamLike] | Axis, n: int | Axis | None = None
    ) -> None:
        n = None if n is None else integer("n", n, at_most=MOST_AGENTS)
        self.groups, self._view = over_looped_axes(_groups_of, stream, n), None
        self._order = lift(
            lambda groups: np.argsort(np.concatenate([x.members for x in groups])), self.groups
        )

    @property
    def n(self) -> int:
        """The number of agents."""
        return lift(lambda groups: sum(map(len, groups)), self.groups)

    @property
    def streams(self) -> list[StreamLike]:
        """The stream of each agent."""
        if axes := find_axes(self):
            raise ValueError(f"this stream holds the axes {list(axes)}; give each one value")
        found = {
            int(position): group.agent(row)
            for group in self.groups
            for row, position in enumerate(group.members)
        }
        return [found[position] for position in range(self.n)]

    @property
    def law(self) -> Law:
        """The mean of the agents' laws, on single samples. It exists if every agent has a law."""
        return cast(StreamWithLaw, single_samples(self)).law

    @property
    def relaxation_time(self) -> float | None:
        """The longest of any agent, or None unless each of them has one."""
        times = [relaxation_time(group, plain) for group in self.groups]
        return None if None in times else max(times)  # type: ignore[type-var]

    @property
    def samples_per_step(self) -> int:
        """The samples of one agent that a step counts."""
        return lift(lambda groups: samples_per_step(groups[0].stream), self.groups)

    @property
    def unstacked(self) -> StreamLike:
        """`pooled`, with the reference sample and the batches that the agents' streams ask for."""
        stream, first = self.pooled, self.groups[0].stream
        sources = (single_samples(group.stream) for group in self.groups)
        if asked := [source for source in sources if _is_reference(source)]:
            size, burn_in, thin = np.max([(x.size, x.burn_in, x.thin) for x in asked], axis=0)
            stream = Reference(stream, size, burn_in, thin, asked[0].seed)
        return Batched(stream, first.n) if isinstance(first, Batched) else stream

    @property
    def pooled(self) -> BlockStream:
        """A stream with the same state, which emits the sample of one agent after another."""
        streams, agents = [plain(group.stream) for group in self.groups], self.seen_through(plain)
        if not all(offers(stream, "law") for stream in streams):
            return _Pooled(agents)
        is_inexact = any(offers(stream, "law_replicates") for stream in streams)
        return _PooledQuadrature(agents) if is_inexact else _PooledLaw(agents)

    def seen_through(self, view: View) -> "Parallel":
        """The same agents, each of which runs `view(stream)` in the place of its stream."""
        changed = copy.copy(self)
        object.__setattr__(changed, "_view", view)
        return changed

    def costs(self, spent: dict[str, ArrayLike]) -> dict[str, ArrayLike]:
        """A method that counts no rounds is a server's: each update is a round with every agent."""
        if "rounds" in spent:
            return spent
        rounds = spent.get("updates", 1)
        gradients = {"gradients": self.n * spent["gradients"]} if "gradients" in spent else {}
        return {"rounds": rounds, "messages": 2 * self.n * rounds} | spent | gradients

    def init(self, key: Key) -> tuple[State, ...]:
        def start(stream: StreamLike, position: Array) -> State:
            return self._seen(stream).init(jax.random.fold_in(key, position))

        return tuple(group.map(start, group.members) for group in self.groups)

    def noise(self, key: Key, n: int) -> tuple[PyTree, ...]:
        def draw(stream: StreamLike, position: Array) -> PyTree:
            return self._seen(stream).noise(jax.random.fold_in(key, position), n)

        return tuple(group.map(draw, group.members, axis=1) for group in self.groups)

    def advance(
        self, noise: PyTree, state: State, params: Params | AgentPoints
    ) -> tuple[Sample, tuple[State, ...]]:
        def step(
            stream: StreamLike, noise: PyTree, state: State, own: Params
        ) -> tuple[Sample, State]:
            point = own if isinstance(params, AgentPoints) else params
            return self._seen(stream).advance(noise, state, point)

        points = params.points if isinstance(params, AgentPoints) else None
        samples, states = [], []
        for group, *own in zip(self.groups, noise, state, strict=True):
            rows = points if len(self.groups) == 1 else trees.take(points, group.members)
            sample, new = group.map(step, *own, rows)
            samples.append(sample)
            states.append(new)
        if len(samples) == 1:
            return samples[0], tuple(states)
        return trees.take(_joined(samples), self._order), tuple(states)

    def _seen(self, stream: StreamLike) -> BlockStream:
        return as_block_stream(stream if self._view is None else self._view(stream))


class _Pooled(BlockStream):
    """Moves every agent, and emits the sample of one. Its law is the mean of the agents' laws."""

    agents: Parallel

    @property
    def relaxation_time(self) -> float | None:
        return self.agents.relaxation_time

    def init(self, key: Key) -> State:
        return self.agents.init(key)

    def noise(self, key: Key, n: int) -> tuple[PyTree, Array]:
        """The agents take turns, from a random first one."""
        agents_key, turn_key = jax.random.split(key)
        first = uniform_index(turn_key, (), self.agents.n)
        return self.agents.noise(agents_key, n), (first + jnp.arange(n)) % self.agents.n

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        samples, state = self.agents.advance(noise[0], state, params)
        return trees.take(samples, noise[1]), state


class _PooledLaw(_Pooled):
    def law(self, params: Params = None) -> tuple[Sample, Array]:
        return self._table(lambda stream: stream.law(params))

    def _table(self, table_of: Callable[[StreamWithLaw], PyTree]) -> tuple[Sample, Array]:
        def of_agent(stream: StreamLike) -> PyTree:
            return table_of(cast(StreamWithLaw, plain(stream)))

        tables = [group.pooled(of_agent) for group in self.agents.groups]
        samples, weights = tables[0] if len(tables) == 1 else _joined(tables)
        return samples, weights / self.agents.n


class _PooledQuadrature(_PooledLaw):
    def law_replicates(self, params: Params = None) -> tuple[Sample, Array]:
        """Replicate k joins that of every agent. An exact law is its own replicate."""
        inexact = next(x for x in self.agents.groups if offers(plain(x.stream), "law_replicates"))
        count = inexact.map(lambda stream: plain(stream).law_replicates(params))[1].shape[1]  # type: ignore[attr-defined]

        def rows_first(stream: StreamWithLaw) -> PyTree:
            if offers(stream, "law_replicates"):
                return _swapped(stream.law_replicates(params))  # type: ignore[attr-defined]
            law = stream.law(params)
            return jax.tree.map(lambda x: jnp.repeat(x[:, None], count, axis=1), law)

        return _swapped(self._table(rows_first))


def _swapped(table: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), table)


def _joined(parts: Sequence[PyTree]) -> PyTree:
    """The rows of several groups, one group after another."""
    shapes = [jax.tree.map(lambda x: jnp.shape(x)[1:], part) for part in parts]
    for other in shapes[1:]:
        if other != shapes[0]:
            raise ValueError(
                f"the agents share one loss, so their samples must have one shape; got {shapes[0]} "
                f"and {other}"
            )
    return jax.tree.map(lambda *columns: jnp.concatenate(columns), *parts)


def _is_reference(stream: StreamLike) -> TypeGuard[Reference]:
    return getattr(type(stream), "law", None) is Reference.law


def plain(stream: StreamLike) -> StreamLike:
    """An agent's stream without its batches and its reference sample."""
    stream = single_samples(stream)
    return plain(stream.stream) if _is_reference(stream) else stream


def _groups_of(stream: StreamLike | Sequence[StreamLike], n: int | None) -> tuple[Group, ...]:
    if not isinstance(stream, list | tuple) or hasattr(stream, "init"):
        common = cast(StreamLike, stream)
        _check_agent("stream", common)
        if n is None:
            raise TypeError(
                "Parallel needs the number of agents: write Parallel(stream, n), or give a list "
                "with a stream for each agent"
            )
        return copies_of(common, n)
    if not stream:
        raise ValueError("the list of streams is empty; give a stream for each agent")
    if n is not None and n > len(stream):
        raise ValueError(
            f"n is {n:,}, but the list has only {counted(len(stream), 'stream')}; give a stream "
            "for each agent"
        )
    for position, one in enumerate(stream):
        _check_agent(f"stream[{position}]", one)
    sizes = {one.n if isinstance(one, Batched) else None for one in stream[:n]}
    if len(sizes) > 1:
        raise ValueError(
            "the agents step together, so give all of them a Batched stream of one size, or none"
        )
    return grouped(with_one_store(stream[:n]))


def _check_agent(name: str, stream: StreamLike) -> None:
    if isinstance(stream, Parallel):
        raise TypeError(f"{name} has agents of its own; put all the streams into one Parallel")
    has_member = functools.partial(hasattr, plain(stream))
    if isinstance(stream, type) or not (
        has_member("init") and (has_member("step") or has_member("advance"))
    ):
        raise TypeError(
            f"{name} must be a stream with init and step, such as dj.IID(values); got "
            f"{stream!r:.60}"
        )
