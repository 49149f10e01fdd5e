"""A method's own step and output, read as affine maps. Use all of it under x64."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from depjax.base import BlockStream, Method, trees
from depjax.base.tracing import reads
from depjax.loop.cell import Cell, Noise
from depjax.loop.keys import Use, seed_keys
from depjax.problems import Problem
from depjax.streams import Batched
from depjax.theory.field import in_float64
from depjax.theory.kernels import Kernel

_PROBES = np.array([1e-4, -1e-4, 1.0, -1.0, 1e30, -1e30])
_STRIDE = 2.0**20


class _Rows(BlockStream):
    """The stream that emits whichever row of a table its noise names."""

    samples: PyTree
    weights: Array

    def init(self, key: PRNGKeyArray) -> Array:
        return jnp.zeros((), jnp.int32)

    def noise(self, key: PRNGKeyArray, n: int) -> Array:
        return jnp.zeros(n, jnp.int32)

    def advance(self, noise: Array, state: Array, params: PyTree) -> tuple[PyTree, Array]:
        return trees.take(self.samples, noise), noise

    def index(self, state: Array) -> Array:
        return state

    def law(self, params: PyTree = None) -> tuple[PyTree, Array]:
        return self.samples, self.weights


def cell_on_rows(problem: Problem, kernel: Kernel, method: Method, batch: int | None) -> Cell:
    """A cell whose stream's noise is the row to emit, or the rows of a batch."""
    stream = _Rows(*in_float64((kernel.samples, kernel.law)))
    return Cell(problem, stream if batch is None else Batched(stream, batch), method)


class Affine(NamedTuple):
    """Maps z ↦ value + slope·(z − centre), along a first axis."""

    value: Array
    slope: Array
    holds: Array
    """Whether the functions agreed with them at points near and far, on both sides."""


def read_affine(functions: Callable[[Array], Array], centre: Array) -> Affine:
    """By long differences, which are exact for affine functions.

    `functions` maps points to values, of shape (functions, points, entries). One random mixture
    of them is probed, which is affine only if all are.
    """
    n, size, rng = len(centre), 1 + jnp.abs(centre).max(), np.random.default_rng(0)
    probes = _PROBES[:, None] * rng.normal(size=(3, n)).repeat(2, 0)
    shifts = np.vstack([np.zeros(n), _STRIDE * np.eye(n), probes])
    # The barriers keep XLA from computing these again inside each of their uses.
    points = jax.lax.optimization_barrier(centre[None] + size * shifts)
    values = jax.lax.optimization_barrier(functions(points))
    slopes = (values[:, 1 : n + 1] - values[:, :1]) * (1 / (_STRIDE * size))
    mixed = jnp.tensordot(rng.uniform(1, 2, len(values)) / len(values), values, 1)
    rises = mixed[1:] - mixed[:1]
    errors = jnp.abs(rises[n:] - probes @ rises[:n] / _STRIDE).max(axis=1)
    scales = jnp.abs(mixed[n + 1 :]).max(axis=1) + size * (1 + np.abs(_PROBES))
    return Affine(values[:, 0], slopes.mT, jnp.all(errors <= 1e-11 * scales) | ~(size < 1e100))


class Dynamics:
    """A cell's run as two parts: a vector z that the samples move, and a clock that they do not.

    The clock holds counts and step sizes. State that the output never reads is in neither.
    """

    def __init__(self, cell: Cell) -> None:
        self._cell, self._keys = cell, seed_keys(0, np.zeros(1))[0]
        if reads(cell.problem.initial, self._keys[Use.START]):
            raise ValueError("exact moments need a fixed start, and the problem's init is random")
        params, self._stream_state, example, _ = cell.begin(self._keys)
        rows = jax.eval_shape(lambda: trees.row(cell.noise(self._keys, 0).stream, 0))
        if getattr(rows, "dtype", None) != jnp.int32 or not isinstance(
            self._stream_state, jax.Array
        ):
            raise ValueError("the method's wrap_stream adds randomness or memory to the stream")
        params = in_float64(params)
        self._structure = jax.tree.structure((params, cell.prepare(params, (), example).method))

        def start(example: PyTree) -> list[Array]:
            state = cell.prepare(params, (), example).method
            return list(map(jnp.asarray, in_float64(jax.tree.leaves((params, state)))))

        self._leaves = start(example)
        self._sort_leaves(len(jax.tree.leaves(params)), jnp.zeros(rows.shape, rows.dtype))
        if reads(lambda x: [start(x)[i] for i in self._moved + self._timed], example):
            raise ValueError("the method's init reads its sample, so its first state is random")
        self.start, self._unravel = ravel_pytree([self._leaves[i] for i in self._moved])
        self.clock = [self._leaves[i] for i in self._timed]

    def _sort_leaves(self, num_params: int, row: Array) -> None:
        n = len(self._leaves)
        sources = _sources(self._step, self._leaves, row, self._keys[Use.METHOD])
        (shown,) = _sources(self._output, self._leaves)
        live, moved = shown | set(range(num_params)), {*range(num_params), n, n + 1}
        for _ in range(n):
            live |= {source for i in live if i < n for source in sources[i]}
            moved |= {i for i in range(n) if sources[i] & moved}
        if n + 1 in live:
            raise ValueError("the method's step draws random numbers, so it is not affine")
        self._moved, self._timed = sorted(live & moved - {n}), sorted(live - moved)
        self.reads_clock = any(sources[i] - moved for i in self._moved)
        if not all(jnp.issubdtype(self._leaves[i].dtype, jnp.floating) for i in self._moved):
            raise ValueError(
                "the method's step is not affine: it keeps a count or a flag that depends on the "
                "samples"
            )

    def _step(self, leaves: list[Array], row: ArrayLike, key: PRNGKeyArray) -> list[Array]:
        params, state = jax.tree.unflatten(self._structure, leaves)
        carry = self._cell.resumed(params, state, self._stream_state)
        carry = self._cell.step(Noise(row, key), carry)
        new = jax.tree.leaves((carry.params, carry.method))
        return [
            x if trees.is_key(x) else jnp.broadcast_to(jnp.asarray(x, old.dtype), old.shape)
            for x, old in zip(new, leaves, strict=True)
        ]

    def _output(self, leaves: list[Array]) -> Array:
        params, state = jax.tree.unflatten(self._structure, leaves)
        return ravel_pytree(self._cell.method.output(params, state))[0]

    def _joined(self, z: Array, clock: list[Array]) -> list[Array]:
        known = dict(zip(self._moved + self._timed, self._unravel(z) + clock, strict=True))
        return [known.get(i, leaf) for i, leaf in enumerate(self._leaves)]

    def step(self, centre: Array, clock: list[Array], rows: np.ndarray) -> Affine:
        """The step for each of `rows`, along a first axis."""

        def move(z: Array, row: Array) -> Array:
            leaves = self._step(self._joined(z, clock), row, self._keys[Use.METHOD])
            return ravel_pytree([leaves[i] for i in self._moved])[0]

        each = jax.vmap(jax.vmap(move, (0, None)), (None, 0))
        return read_affine(lambda points: each(points, jnp.asarray(rows)), centre)

    def tick(self, clock: list[Array], rows: np.ndarray) -> list[Array]:
        """The clock after a step."""
        leaves = self._step(self._joined(self.start, clock), rows[0], self._keys[Use.METHOD])
        return [leaves[i] for i in self._timed]

    def output(self, centre: Array, clock: list[Array]) -> Affine:
        """The flattened point that is measured."""
        each = jax.vmap(lambda z: self._output(self._joined(z, clock)))
        return read_affine(lambda points: each(points)[None], centre)


def _sources(function: Callable[..., PyTree], *arguments: PyTree) -> list[set[int]]:
    """For each leaf of the result, the leaves of the arguments that it depends on."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    masks = np.eye(len(jaxpr.outvars), dtype=bool).tolist()
    return [set(np.flatnonzero(dce_jaxpr(jaxpr, mask)[1]).tolist()) for mask in masks]
