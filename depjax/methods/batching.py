"""Baselines that freeze the parameters for a block of samples and update at its end."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Axis, Horizon, Key, Params, Sample, trees
from depjax.base.checks import real
from depjax.methods.wrapper import Optimizer, Wrapper, WrapperState, traced_size
from depjax.problems import Problem

_LONGEST_BLOCK = 2**30


class MiniBatch(Wrapper):
    """Update once every B samples, with the mean of their gradients at frozen parameters.

        g = (1/B)·Σ G(θ, x_i)    over B consecutive samples.

    This is the textbook method, and it has the same iterates as the optimizer has on
    `Batched(stream, B)`. The difference is that B belongs to this method alone. You can therefore
    tune B while the other methods of the sweep see single samples.

    Args:
        method: The `Gradient` that takes the steps. Its schedule counts updates, not samples.
        batch_size: B, at most 2²⁴. The values of an `Axis` share one compiled program.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> method = dj.methods.MiniBatch(dj.Gradient(dj.sgd, learning_rate=1.0), batch_size=2)
        >>> params, state = 0.0, method.init(problem, 0.0, 0.0)
        >>> for sample in [1.0, 3.0]:
        ...     params, state = method.step(problem, None, params, state, sample)
        ...     print(params)
        0.0
        2.0
    """

    batch_size: float

    _uses_every_gradient = True

    def __init__(self, method: Optimizer, batch_size: int | Axis) -> None:
        super().__init__(method)
        self.batch_size = traced_size("batch_size", batch_size)

    def init(self, problem: Problem, params: Params, sample: Sample) -> WrapperState:
        return self._start(problem, params, sample, (jnp.int32(0), _zeros(params)))

    def step(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: WrapperState,
        sample: Sample,
    ) -> tuple[Params, WrapperState]:
        position, total = state.memory
        total = trees.add_scaled(total, 1 / self.batch_size, problem.gradient(params, sample))
        due = position + 1 >= self.batch_size
        memory = _cleared(due, (position + 1, total))
        step = functools.partial(self._update, problem, key, params, state, total, sample)
        return self._commit(params, state, step, due=due, held=self.batch_size, memory=memory)

    def check_horizon(self, steps: int, samples_per_step: int) -> None:
        self._require_an_update(steps, self.batch_size, "batch_size")
        super().check_horizon(int(steps // self.batch_size), samples_per_step)

    def _updated(self, memory: PyTree) -> Array:
        return memory[0] == 0


class DataDrop(Wrapper):
    """Update with every K-th sample and drop the others, which still count as cost (SGD-DD).

        g_k = G(θ_k, x_{kK}).

    The samples that are kept are nearly independent once K is a few mixing times.

    Source: Nagaraj, Wu, Bresler, Jain and Netrapalli, "Least squares regression with Markovian
    data: fundamental limits and algorithms", NeurIPS 2020. The authors' code keeps the first
    sample of each K, whereas this method keeps the last. Constraints and optimizers other than SGD
    are our extension. The source averages the iterates; for that, wrap the method in `Averaged`.

    Args:
        method: The `Gradient` that takes the steps. Its schedule counts updates, not samples.
        period: K, at most 2²⁴. The values of an `Axis` share one compiled program.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> method = dj.methods.DataDrop(dj.Gradient(dj.sgd, learning_rate=1.0), period=2)
        >>> params, state = 0.0, method.init(problem, 0.0, 0.0)
        >>> for sample in [1.0, 3.0]:
        ...     params, state = method.step(problem, None, params, state, sample)
        ...     print(params)
        0.0
        3.0
    """

    period: float

    def __init__(self, method: Optimizer, period: int | Axis) -> None:
        super().__init__(method)
        self.period = traced_size("period", period)

    def init(self, problem: Problem, params: Params, sample: Sample) -> WrapperState:
        return self._start(problem, params, sample, jnp.int32(0))

    def step(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: WrapperState,
        sample: Sample,
    ) -> tuple[Params, WrapperState]:
        position = state.memory + 1
        due = position >= self.period
        memory = _cleared(due, position)
        step = functools.partial(self.method.step, problem, key, params, state.inner, sample)
        return self._commit(params, state, step, due=due, held=self.period, memory=memory)

    def check_horizon(self, steps: int, samples_per_step: int) -> None:
        self._require_an_update(steps, self.period, "period")
        super().check_horizon(int(steps // self.period), samples_per_step)

    def _updated(self, memory: PyTree) -> Array:
        return memory == 0


class RandomizedBatching(Wrapper):
    """Update with a multilevel estimate from a batch of random size.

    Draw a level with P(J = j) = 2^(−j), j ≥ 1, and let ĝ_j be the mean gradient of the next
    2^j·B samples at frozen parameters:

        g = ĝ_0 + 2^J·(ĝ_J − ĝ_{J−1})   if 2^J ≤ M,    g = ĝ_0   otherwise.

    In expectation, g equals the mean over the largest batch, so g has the small bias of that
    batch. Yet an update costs only about B·log₂M samples. The price is a variance that grows like
    M/B. An update whose level is above the cap costs B samples. If a run ends in the middle of a
    block, the samples of that block count as cost and give no update.

    Source: Beznosikov, Samsonov, Sheshukova, Gasnikov, Naumov and Moulines, "First order methods
    with Markovian noise: from acceleration to variational inequalities", NeurIPS 2023. Their
    method for nonconvex problems is this estimate with SGD at a constant step. Constraints and
    other optimizers are our extension. Their accelerated method for strongly convex problems is not
    implemented.

    Args:
        method: The `Gradient` that takes the steps. Its schedule counts updates, not samples.
        batch_size: B, at most 2²⁴. The values of an `Axis` share one compiled program.
        cap: M. With a cap below 2, this method is `MiniBatch`. A block of more than 2³⁰ samples
            always counts as above the cap.

    Examples:
        >>> import depjax as dj
        >>> sgd = dj.Gradient(dj.sgd, learning_rate=0.01)
        >>> method = dj.methods.RandomizedBatching(sgd, dj.Axis("batch_size", [4, 16]), cap=8)
    """

    batch_size: float
    cap: float

    _uses_every_gradient = True

    def __init__(
        self, method: Optimizer, batch_size: int | Axis, cap: float | Horizon | Axis
    ) -> None:
        super().__init__(method)
        self.batch_size = traced_size("batch_size", batch_size)
        self.cap = real("cap", cap, at_least=1)

    def init(self, problem: Problem, params: Params, sample: Sample) -> WrapperState:
        return self._start(problem, params, sample, (jnp.int32(0), jnp.int32(0), _zeros(params)))

    def step(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: WrapperState,
        sample: Sample,
    ) -> tuple[Params, WrapperState]:
        position, length, total = state.memory
        size = jnp.asarray(self.batch_size, jnp.int32)
        length = jnp.where(position == 0, size * self._draw_multiple(key), length)
        # 2^J·(ĝ_J − ĝ_{J−1}) is the sum over the block's second half less the first's, over B.
        correction = jnp.where(length == size, 0, jnp.where(position < length // 2, -1, 1))
        weight = (correction + (position < size)) / self.batch_size
        total = trees.add_scaled(total, weight, problem.gradient(params, sample))
        due = position + 1 == length
        memory = _cleared(due, (position + 1, length, total))
        step = functools.partial(self._update, problem, key, params, state, total, sample)
        return self._commit(params, state, step, due=due, held=length, memory=memory)

    def check_horizon(self, steps: int, samples_per_step: int) -> None:
        self._require_an_update(steps, self.batch_size, "batch_size")
        super().check_horizon(int(steps // self.batch_size), samples_per_step)

    def _updated(self, memory: PyTree) -> Array:
        return memory[0] == 0

    def _draw_multiple(self, key: Key) -> Array:
        """2^J, or 1 over the cap. A random word starts with j − 1 zeros with probability 2^(−j)."""
        level = 1 + jax.lax.clz(jax.random.bits(key, (), jnp.uint32)).astype(jnp.int32)
        multiple = jnp.left_shift(jnp.int32(1), jnp.minimum(level, 30))
        allowed = multiple <= jnp.minimum(self.cap, _LONGEST_BLOCK / self.batch_size)
        return jnp.where(allowed & (level <= 30), multiple, 1)


class MLMC(RandomizedBatching):
    """Update with a multilevel Monte Carlo gradient. With AdaGrad-norm, this is the method MAG.

    With P(J = j) = 2^(−j), j ≥ 1, and ĝ_j the mean gradient of the next 2^j samples,

        g = ĝ_0 + 2^J·(ĝ_J − ĝ_{J−1})   if 2^J ≤ M,    g = ĝ_0   otherwise.

    This is `RandomizedBatching` with B = 1. It needs no knowledge of the mixing time.

    Source: Dorfman and Levy, "Adapting to mixing time in stochastic optimization with Markovian
    data", ICML 2022. Their guarantee sets M to the number of samples in the run. For nonconvex
    losses it covers unconstrained problems only. Constraints on such losses, and optimizers other
    than AdaGrad-norm, are our extension.

    Args:
        method: The `Gradient` that takes the steps. MAG uses the optimizer `adagrad_norm`.
        cap: M. Give a number, or `depjax.base.Horizon()` for the sweep's number of samples.

    Examples:
        >>> import depjax as dj
        >>> adagrad = dj.Gradient(dj.adagrad_norm, learning_rate=1.0)
        >>> mag = dj.methods.MLMC(adagrad, cap=dj.base.Horizon())
    """

    def __init__(self, method: Optimizer, cap: float | Horizon | Axis) -> None:
        super().__init__(method, batch_size=1, cap=cap)


def _zeros(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.zeros_like, tree)


def _cleared(due: Array, memory: PyTree) -> PyTree:
    return trees.where(due, _zeros(memory), memory)
