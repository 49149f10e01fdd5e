"""Baselines that store samples and use them in another order."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Axis, Key, Method, Params, Sample, trees
from depjax.base.checks import integer
from depjax.methods.wrapper import LARGEST_SIZE, Optimizer, Wrapper, WrapperState, traced_size
from depjax.problems import Problem


class Replay(Wrapper):
    """Experience replay: store each sample, then update with a random one of the latest B.

        g_t = G(θ_t, x_s),    s uniform on max(1, t − B + 1), ..., t.

    There is one update for each new sample, so the cost in gradients is that of SGD.

    This is the sliding buffer of reinforcement learning. Nagaraj, Wu, Bresler, Jain and
    Netrapalli ("Least squares regression with Markovian data: fundamental limits and algorithms",
    NeurIPS 2020) analyse a variant, and their code draws from disjoint blocks of B samples. Their
    guarantee does not cover the sliding buffer. Constraints and optimizers other than SGD are our
    extension.

    Args:
        method: The `Gradient` that takes the steps.
        buffer_size: B, at most 2²⁴. Each value of an `Axis` is compiled separately.

    Examples:
        >>> import jax, depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> method = dj.methods.Replay(dj.Gradient(dj.sgd, learning_rate=0.5), buffer_size=100)
        >>> state = method.init(problem, 0.0, 0.0)
        >>> params, state = method.step(problem, jax.random.key(0), 0.0, state, 3.0)
        >>> float(params)
        1.5
    """

    buffer_size: int = eqx.field(static=True)

    def __init__(self, method: Optimizer, buffer_size: int | Axis) -> None:
        super().__init__(method)
        self.buffer_size = integer("buffer_size", buffer_size, at_most=LARGEST_SIZE)

    def init(self, problem: Problem, params: Params, sample: Sample) -> WrapperState:
        buffer = _filled_with(sample, self.buffer_size)
        return self._start(problem, params, sample, (jnp.int32(0), buffer))

    def step(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: WrapperState,
        sample: Sample,
    ) -> tuple[Params, WrapperState]:
        count, buffer = state.memory
        buffer = _stored(buffer, count % self.buffer_size, sample)
        slot = jax.random.randint(key, (), 0, jnp.minimum(count + 1, self.buffer_size), jnp.int32)
        step = functools.partial(_replay, self.method, problem, key, params, state, buffer, slot)
        return self._commit(params, state, step, due=True, held=1, memory=(count + 1, buffer))


class ReverseReplay(Wrapper):
    """Reverse experience replay: update with each block of samples newest first (SGD-RER).

    The stream is cut into blocks of S = u + B samples. The oldest u samples of each block are
    dropped, which leaves a gap after the block before. Block j then gives B updates, with

        x_{jS}, x_{jS−1}, ..., x_{jS−B+1}.

    The method makes one of these updates at each step, while the next block arrives. The iterates
    therefore lag behind the stream by one block.

    Source: Kowshik, Nagaraj, Jain and Netrapalli, "Streaming linear system identification with
    reverse experience replay", NeurIPS 2021. Putting the gap at the start of a block is our
    reading of it. Constraints, other losses and other optimizers are our extension. The source
    averages the iterates; for that, wrap the method in `Averaged`.

    Args:
        method: The `Gradient` that takes the steps. Its schedule counts updates, not samples.
        buffer_size: B, at most 2²⁴. The method stores 2B samples. Each value of an `Axis` is
            compiled separately.
        gap: u, at most 2²⁴. The values of an `Axis` share one compiled program.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> method = dj.methods.ReverseReplay(dj.Gradient(dj.sgd, learning_rate=1.0), 2)
        >>> params, state = 0.0, method.init(problem, 0.0, 0.0)
        >>> for sample in [1.0, 2.0, 3.0, 4.0]:
        ...     params, state = method.step(problem, None, params, state, sample)
        ...     print(params, end=" ")
        0.0 0.0 2.0 1.0
    """

    buffer_size: int = eqx.field(static=True)
    gap: float

    def __init__(self, method: Optimizer, buffer_size: int | Axis, gap: int | Axis = 0) -> None:
        super().__init__(method)
        self.buffer_size = integer("buffer_size", buffer_size, at_most=LARGEST_SIZE)
        self.gap = traced_size("gap", gap, at_least=0)

    def init(self, problem: Problem, params: Params, sample: Sample) -> WrapperState:
        buffer = _filled_with(sample, 2 * self.buffer_size)
        return self._start(problem, params, sample, (jnp.int32(0), buffer))

    def step(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: WrapperState,
        sample: Sample,
    ) -> tuple[Params, WrapperState]:
        count, buffer = state.memory
        size, gap = self.buffer_size, jnp.asarray(self.gap, jnp.int32)
        block, position = jnp.divmod(count, size + gap)
        # Blocks take turns in the buffer's two halves. The gap lands on a slot that is rewritten.
        buffer = _stored(buffer, block % 2 * size + jnp.maximum(position - gap, 0), sample)
        slot = (1 - block % 2) * size + jnp.maximum(size - 1 - position, 0)
        step = functools.partial(_replay, self.method, problem, key, params, state, buffer, slot)
        due = self._updated((count + 1, buffer))
        waiting = (position == 0) | (position >= size)
        held = jnp.where(count <= size + gap, size + gap + 1, jnp.where(waiting, gap + 1, 1))
        return self._commit(params, state, step, due=due, held=held, memory=(count + 1, buffer))

    def check_horizon(self, steps: int, samples_per_step: int) -> None:
        span = self.buffer_size + int(self.gap)
        self._require_an_update(steps, span + 1, "buffer_size or gap")
        blocks, rest = divmod(steps - span, span)
        super().check_horizon(
            blocks * self.buffer_size + min(rest, self.buffer_size), samples_per_step
        )

    def _updated(self, memory: PyTree) -> Array:
        block, position = jnp.divmod(memory[0] - 1, self.buffer_size + jnp.int32(self.gap))
        return (block > 0) & (position < self.buffer_size)


def _replay(
    method: Method,
    problem: Problem,
    key: Key,
    params: Params,
    state: WrapperState,
    buffer: PyTree,
    slot: Array,
) -> tuple[PyTree, PyTree]:
    return method.step(problem, key, params, state.inner, trees.take(buffer, slot))


def _filled_with(sample: Sample, size: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.full((size, *jnp.shape(x)), x, jnp.result_type(x)), sample)


def _stored(buffer: PyTree, slot: Array, sample: Sample) -> PyTree:
    return jax.tree.map(
        lambda rows, x: jax.lax.dynamic_update_index_in_dim(rows, jnp.asarray(x), slot, 0),
        buffer,
        sample,
    )
