"""The prediction for independent agents, from each agent's own chain.

A server steps along the mean of the N gradients. The agents' noises are independent, so whatever
is quadratic in the noise adds up: Σ = (1/N²)·Σ_i Σ_i, and likewise the feedback that causes bias.
Each Σ_i is taken at the common θ*, about the mean gradient of that agent.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import BlockStream, Key, Law, Params, Sample, State, Stream
from depjax.base.protocols import StreamWithLaw
from depjax.base.tracing import reads
from depjax.problems import Problem
from depjax.streams import Parallel, Shuffle
from depjax.streams.parallel import plain
from depjax.streams.sampling import offers
from depjax.theory import gaussian
from depjax.theory import noise as noises
from depjax.theory.asymptotics import Answer, Limits, answer_at
from depjax.theory.estimation import estimated_answer
from depjax.theory.face import settle
from depjax.theory.field import Field, Table, check_fits, flat, given, in_float64
from depjax.theory.kernels import is_plainly, kernel_of, spread_kernel
from depjax.theory.noise import Noise


class _Agent(NamedTuple):
    """What is known exactly about one agent's stream."""

    table: Table
    noise: Callable[[Field, np.ndarray], Noise | None]
    """The noise at a point, or None if it turns out not to be known exactly there."""
    law: Law | None = None
    """In the place of `table`, for a chain that the parameters steer."""


def common_stream(agents: Parallel) -> Stream | None:
    """The stream of every agent, or None if the agents differ."""
    group, *others = agents.groups
    return None if others or any(group.is_stacked) else cast(Stream, plain(group.stream))


def shared_among(answer: Answer, agents: int) -> Answer:
    """The answer for agents that are alike, from that for one. All but θ* is linear in Σ."""

    def divided(found: dict[str, PyTree]) -> dict[str, PyTree]:
        return jax.tree.map(lambda x: x / agents, found) | {"solution": found["solution"]}

    errors = answer.standard_errors and divided(answer.standard_errors)
    limits = Limits(**divided(answer.limits._asdict()))
    return answer._replace(limits=limits, standard_errors=errors)


def agents_answer(
    problem: Problem, agents: Parallel, start: Params, batch: int, samples: int | None, seed: int
) -> Answer:
    """The answer for agents that differ. It is exact if it would be for each agent alone."""
    field = Field(problem, start, given)
    known = [_agent(cast(Stream, plain(one)), field, start, batch) for one in agents.streams]
    if all(known) and (answer := _exact(problem, cast(list[_Agent], known), start, batch)):
        return answer
    has_law = offers(agents.pooled, "law") and not offers(agents.pooled, "law_replicates")
    together = (_TogetherWithLaw if has_law else _Together)(agents.seen_through(plain))
    samples = samples or max(2**20 // agents.n, 2**15)
    return estimated_answer(problem.batched(), together, start, batch, samples, seed)


def _agent(stream: Stream, field: Field, start: Params, batch: int) -> _Agent | None:
    if is_plainly(stream, Shuffle):
        return _Agent(stream.law(), lambda field, x: noises.shuffled_noise(field, x, stream, batch))
    if process := gaussian.affine_process(field, stream, flat(start)):
        return _Agent(process.table(), functools.partial(gaussian.noise_at, process, batch))
    kernel = kernel_of(stream, start) or spread_kernel(stream)
    if kernel is None:
        return None
    law = cast(StreamWithLaw, stream).law
    is_steered = reads(law, start)

    def noise(field: Field, x: np.ndarray) -> Noise:
        there = kernel_of(stream, field.unravel(x)) if is_steered else None
        return noises.exact_noise(field, x, there or kernel, batch)

    return _Agent((kernel.samples, jnp.asarray(kernel.law)), noise, law if is_steered else None)


def _exact(problem: Problem, agents: Sequence[_Agent], start: Params, batch: int) -> Answer | None:
    check_fits(sum(len(agent.table[1]) for agent in agents), start)
    fixed = [agent.table for agent in agents if agent.law is None]
    data = [jax.tree.map(lambda *rows: np.concatenate(rows), *fixed)] if fixed else []
    data = jax.device_put(in_float64(data))

    def law(data: list[Table], params: Params) -> Table:
        tables = data + [agent.law(params) for agent in agents if agent.law]
        samples, weights = jax.tree.map(lambda *rows: jnp.concatenate(rows), *tables)
        return samples, weights / len(agents)

    field = Field(problem, start, law)
    point, face = settle(field, data, start)
    size = len(point.x)
    covariance, feedback = np.zeros((size, size)), np.zeros(size)
    for agent in agents:
        if (own := agent.noise(field, point.x)) is None:
            return None
        covariance, feedback = covariance + own.covariance, feedback + own.feedback
    noise = Noise(covariance / len(agents) ** 2, feedback / len(agents) ** 2)
    return answer_at(field, data, point, face, noise, batch)


class _Together(BlockStream):
    """The agents as one stream, whose sample is a batch with a row for each agent."""

    agents: Parallel

    def init(self, key: Key) -> State:
        return self.agents.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        return self.agents.noise(key, n)

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        return self.agents.advance(noise, state, params)


class _TogetherWithLaw(_Together):
    def law(self, params: Params) -> tuple[Sample, Array]:
        """Batches of one sample each, under which the mean gradient is that of f."""
        samples, weights = self.agents.pooled.law(params)  # type: ignore[attr-defined]
        return jax.tree.map(lambda x: x[:, None], samples), weights
