"""How far apart the agents are."""

import math
from typing import Self

import jax
import jax.numpy as jnp

from depjax.base import Law, Params, Scalar, State, Stream, trees
from depjax.base.axis import cells
from depjax.base.measures import Minimized
from depjax.optim import states
from depjax.problems import Problem
from depjax.streams.parallel import AgentPoints, Parallel


class Disagreement(Minimized):
    """The root mean square distance of the agents' points from their mean θ̄:

        √( (1/N)·Σ_i ‖θ_i − θ̄‖² ).

    The points are the iterates of `dj.methods.Local`, even if the method is inside `Averaged`.
    A server makes them equal, so choose checkpoints between its rounds. Under a method without
    `Local`, all agents share one point, and the disagreement is 0.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> agents = dj.streams.Parallel([dj.IID([-1.0]), dj.IID([1.0])])
        >>> method = dj.methods.Local(dj.Gradient(dj.sgd, learning_rate=0.5), period=3)
        >>> result = dj.sweep(problem, agents, {"local": method},
        ...                   {"apart": dj.theory.Disagreement()}, seeds=1, samples=3)
        >>> result["local"]["apart"].values.round(6).tolist()
        [[0.5, 0.75, 0.0]]
    """

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "disagreement of the agents"

    def prepare(self, problem: Problem, stream: Stream) -> Self:
        """Refuse a sweep that has no agents."""
        if not any(isinstance(one, Parallel) for one in cells(stream)):
            raise ValueError(
                "Disagreement is between agents, and this stream has none; use "
                "dj.streams.Parallel(stream, n) with dj.methods.Local"
            )
        return self

    def read(
        self, problem: Problem, law: Law, params: Params, state: State, memory: State
    ) -> Scalar:
        """The disagreement of the points in the method's state."""
        found = states.find(state, AgentPoints)
        if not found:
            return jnp.zeros((), jnp.result_type(*jax.tree.leaves(params)))
        offsets = jax.tree.map(lambda x: x - x[:1], found[0].points)
        gaps = jax.tree.map(lambda x: x - x.mean(axis=0, keepdims=True), offsets)
        return trees.norm(gaps) / math.sqrt(len(jax.tree.leaves(gaps)[0]))
