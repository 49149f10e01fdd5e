"""The compiled parts of `Dictionary`: a round of steps, and coding."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import AnyArray, Key, Method, Params, Sample, Set, State, compiler, trees
from depjax.loop.cell import Cell, Fed, Noise
from depjax.methods import SMM, Gradient
from depjax.problems import DictionaryLearning
from depjax.problems.dictionary import LARGE_RESIDUAL, STALLED_RESIDUAL
from depjax.streams.sampling import over_rows

AVERAGING = 3
"""Step t has a weight of about t to this power in the mean of the iterates."""
ALIKE = 0.99
"""The cosine above which two atoms count as copies."""
WELL_CODED = 0.9
"""The cosine between a row and its reconstruction below which the row is badly coded."""


Optimizer: TypeAlias = Gradient | SMM


class TrainingState(NamedTuple):
    """All that training needs to go on."""

    iterate: Params
    average: Array
    steps: Array
    last_used: Array
    """For each atom, the last step whose codes used it."""
    optimizer: PyTree


def _compiled(
    options: compiler.Options,
) -> Callable[[Callable[..., PyTree]], Callable[..., PyTree]]:
    """`equinox.filter_jit` with XLA's options for a CPU, if the first call finds one."""

    def decorate(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        @functools.cache
        def program(platform: str) -> Callable[..., PyTree]:
            chosen = compiler.supported(compiler.ONE_THREAD | options, platform)
            jit: Any = eqx.filter_jit  # its annotations leave out the keywords of jax.jit
            return jit(function, compiler_options=chosen)

        return functools.wraps(function)(lambda *x: program(jax.default_backend())(*x))

    return decorate


class _Learner(Method):
    """A method's step on a batch of rows, with the mean of the iterates and the use of each atom.

    Its state is a `TrainingState` without the iterate, and the codes of the last batch.
    """

    method: Optimizer

    def init(self, problem: DictionaryLearning, params: Array, sample: Array) -> State:  # type: ignore[override]
        optimizer = self.method.init(problem, params, sample)
        never = jnp.zeros(problem.rank, jnp.int32)
        return TrainingState(None, params, jnp.int32(0), never, optimizer), None

    def step(
        self,
        problem: DictionaryLearning,  # type: ignore[override]
        key: Key,
        params: Array,
        state: State,
        sample: Array,
    ) -> tuple[Array, PyTree]:
        _, average, steps, last_used, optimizer = state[0]
        rows, steps = jax.lax.optimization_barrier(sample), steps + 1  # one copy
        codes = problem.training_codes(params, rows)
        if isinstance(self.method, SMM):
            params, optimizer = self.method.update(problem, params, optimizer, rows, codes)
        else:
            gradient = problem.gradient_at(params, rows, codes)
            params, optimizer = self.method.update(problem, params, optimizer, gradient)
        average += (AVERAGING + 1) / (steps + AVERAGING).astype(average.dtype) * (params - average)
        usage = jnp.ones(len(codes), codes.dtype) @ jnp.abs(codes)
        last_used = jnp.where(usage > 0, steps, last_used)
        return params, (TrainingState(None, average, steps, last_used, optimizer), codes)


@eqx.filter_jit
def begin(problem: DictionaryLearning, method: Optimizer, atoms: Params) -> TrainingState:
    """The state before the first step."""
    atoms = cast(Set, problem.regularizer).project(atoms)
    state, _ = _Learner(method).init(problem, atoms, jnp.zeros(problem.features, atoms.dtype))
    # A weak type would compile the first round separately.
    return jax.tree.map(lambda x: x.astype(x.dtype), trees.as_arrays(state._replace(iterate=atoms)))


def train_round(
    problem: DictionaryLearning,
    method: Optimizer,
    state: TrainingState,
    batches: Sample,
    count: AnyArray,
) -> TrainingState:
    """Step on the first `count` of `batches`, then replace the atoms that have fallen out of use.

    `count` is traced, so one program serves every amount of data. A short batch is padded with
    zero rows, whose codes and gradients are zero.
    """
    state, rows, codes, unused, copies = _steps(problem, method, state, batches, count)
    # This is rare, so most runs never compile `_revive`.
    if np.asarray(unused).any() or np.asarray(copies).any():
        return _revive(problem, state, rows, codes, unused, copies)
    return state


@_compiled(compiler.SELDOM_RUN | compiler.LARGE_TABLE)  # a third of the time to compile
def _steps(
    problem: DictionaryLearning,
    method: Optimizer,
    state: TrainingState,
    batches: Sample,
    count: AnyArray,
) -> tuple[TrainingState, Array, Array, Array, Array]:
    """The state, the last batch with its codes, and which atoms are unused and which are copies."""
    cell = Cell(problem, Fed(), _Learner(method))
    codes = jnp.zeros((batches.shape[1], problem.rank), batches.dtype)
    carry = cell.resumed(state.iterate, (state._replace(iterate=None), codes))
    carry = over_rows(cell.step, Noise(batches), carry, 0, cast(Array, count))
    state, codes = carry.method[0]._replace(iterate=carry.params), carry.method[1]
    # Patience grows with the run, so an atom for a rare kind of row is kept.
    unused = (state.last_used < state.steps // 4) | ~state.iterate.any(0)
    signed = not problem.coder.nonnegative
    atoms = _unit(state.iterate.T)
    copies = jnp.tril(_alike(atoms, atoms, signed) & ~unused[None], -1).any(1)
    return state, batches[count - 1], codes, unused, copies


@_compiled(compiler.SELDOM_RUN)
def _revive(
    problem: DictionaryLearning,
    state: TrainingState,
    rows: Array,
    codes: Array,
    unused: Array,
    copies: Array,
) -> TrainingState:
    """Replace each atom that is out of use, or a copy, by a row that `codes` fit worst.

    No step can mend either: an unused atom has no gradient, and copies share theirs. A copy gives
    way only to a sizeable row that is badly coded. No row is taken that an atom already points
    along, so revived atoms differ from each other.
    """
    signed, atoms, spare = not problem.coder.nonnegative, _unit(state.iterate.T), unused | copies
    fitted = codes @ state.iterate.T
    errors = problem.coder.divergence.value(rows, fitted).sum(1)
    candidates = _unit(jnp.maximum(rows, 0) if problem.nonnegative else rows)
    # An angle, because the penalties shorten even the best fit. A typical row has norm 1.
    badly_coded = (_unit(rows) * _unit(fitted)).sum(1) < WELL_CODED
    badly_coded &= jnp.square(rows).sum(1) > 0.25
    is_new = ~(_alike(candidates, atoms, signed) & ~spare[None]).any(1)

    def choose(free: Array, atom: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        is_unused, is_copy = atom
        allowed = free & (is_unused | (is_copy & badly_coded))
        fresh, found = candidates[jnp.argmax(jnp.where(allowed, errors, 0))], allowed.any()
        return free & ~(found & _alike(candidates, fresh[None], signed)[:, 0]), (fresh, found)

    free = is_new & (errors > 0) & candidates.any(1)
    fresh: Array
    replaced: Array
    _, (fresh, replaced) = jax.lax.scan(choose, free, (unused, copies))
    return state._replace(
        iterate=jnp.where(replaced[None], fresh.T, state.iterate),
        average=jnp.where(replaced[None], fresh.T, state.average),
        last_used=jnp.where(replaced, state.steps, state.last_used),
    )


def _unit(rows: Array) -> Array:
    """Each row over its norm. A zero row stays."""
    norms = jnp.linalg.norm(rows, axis=1, keepdims=True)
    return rows / jnp.where(norms > 0, norms, 1)


def _alike(first: Array, second: Array, signed: bool) -> Array:
    """Which unit rows of `first` would code as which of `second`, with codes that are `signed`."""
    cosines = first @ second.T
    return (jnp.abs(cosines) if signed else cosines) > ALIKE


def code_rows(
    problem: DictionaryLearning, atoms: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's optimal code, its optimality residual and its loss.

    Nearly dependent atoms can stall the coder in float32. The rows are then coded in float64.
    """
    codes, residuals, losses = jax.device_get(_code(problem, atoms, rows))
    if codes.dtype != np.float64 and np.any(residuals > STALLED_RESIDUAL):
        with jax.enable_x64(True):
            wide = atoms.astype(np.float64), rows.astype(np.float64)
            codes, residuals, losses = jax.device_get(_code(problem, *wide))
    return codes, residuals, losses


def check_optimal(residuals: np.ndarray) -> None:
    """Refuse codes on which the coder stopped short."""
    if not np.all(residuals <= LARGE_RESIDUAL):
        raise ValueError(
            f"some codes are not optimal: the largest residual is {residuals.max():.1g}. The "
            "atoms are nearly dependent; learn them with l2 > 0 or with a lower rank"
        )


@eqx.filter_jit
def _code(problem: DictionaryLearning, atoms: Params, rows: Sample) -> tuple[Array, Array, Array]:
    codes, residuals = problem.code(atoms, rows)
    return codes, residuals, problem.coder.losses(atoms, rows, codes)
