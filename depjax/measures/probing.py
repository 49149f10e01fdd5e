"""Looking at each problem of a sweep under each of its laws, before the sweep runs.

A probe is a function of a problem and a law. Compiling one costs more than a small sweep, so what a
probe finds is kept for as long as the traced code and the arrays that it reads stay the same.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import Axis, Law, Params, Stream, compiler, trees
from depjax.base.axis import cells, replace
from depjax.base.checksums import Checksums, digest
from depjax.base.protocols import StreamWithLaw
from depjax.base.tracing import afresh, equations, reads
from depjax.problems import Problem
from depjax.problems.means import measuring
from depjax.streams.sparse.rows import holds_sparse
from depjax.streams.wrappers import single_samples, with_law

T = TypeVar("T")
Probe = Callable[[Problem, Law], T]

MOST_KEPT = 4096
HORIZON = 1000.0
"""What stands for a `Horizon`, since no choice may depend on the number of samples."""

_found: dict[Hashable, PyTree] = {}


def start_of(problem: Problem) -> PyTree:
    """The start that probes look around. It depends on no seed of the sweep."""
    return problem.initial(jax.random.key(0, impl="threefry2x32"))


def tabulated(law: Law, params: Params) -> Law:
    """A law whose table is made only once, if that table is the same at every point."""
    if reads(law, params):
        return law
    table = law(params)
    return lambda _: table


def cases(problem: Problem | Axis, stream: Stream | Axis) -> Iterator["Case"]:
    """Each problem with each stream that it meets. Either may be an axis or hold axes."""
    codes: dict[Hashable, _Code] = {}
    checksums = Checksums()
    for both in cells((problem, stream)):
        one, source = replace(both, lambda horizon, is_static: HORIZON)
        source = with_law(single_samples(source))
        leaves, structure = jax.tree.flatten((one, source))
        key = structure, *map(_kind, leaves)
        if key not in codes:
            codes[key] = _Code(leaves, structure, checksums)
        yield Case(one, codes[key], list(filter(trees.is_traced, leaves)))


class Case:
    """One problem under one law."""

    def __init__(self, problem: Problem, code: "_Code", arrays: list[ArrayLike]) -> None:
        self.problem, self._code, self._arrays = problem, code, arrays

    def ask(self, question: Probe[bool]) -> bool:
        """The answer to a question that only traces, and so depends on no array's values."""
        return self._code.ask(question, self._arrays)

    def run(self, probe: Probe[T]) -> T:
        """What a probe returns, as NumPy arrays."""
        key = probe, self._code.identify(self._arrays)
        found = _found.get(key)
        if found is None:
            if len(_found) >= MOST_KEPT:
                _found.clear()
            found = _found[key] = self._code.run(probe, self._arrays)
        return found


class _Code:
    """What the cases that differ only in their floats and arrays have in common."""

    def __init__(
        self, leaves: list[object], structure: jax.tree_util.PyTreeDef, checksums: Checksums
    ) -> None:
        self._leaves, self._structure, self._checksums = leaves, structure, checksums
        self._answers: dict[Probe[bool], bool] = {}
        self._programs: dict[Probe[PyTree], Callable[..., PyTree]] = {}

    def _filled(self, arrays: Sequence[Array]) -> tuple[Problem, StreamWithLaw]:
        given = iter(arrays)
        leaves = [next(given) if trees.is_traced(leaf) else leaf for leaf in self._leaves]
        return jax.tree.unflatten(self._structure, leaves)

    def _call(self, probe: Probe[T], arrays: Sequence[Array]) -> T:
        """The probe, with all floats in the precision of the parameters, as a sweep has them."""
        with afresh(), measuring():
            start = start_of(self._filled(arrays)[0])
            dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(start))
            problem, stream = self._filled(
                [x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in arrays]
            )
            return probe(problem, tabulated(stream.law, start))

    def ask(self, question: Probe[bool], arrays: list[ArrayLike]) -> bool:
        def answer(arrays: Sequence[Array]) -> None:
            self._answers[question] = self._call(question, arrays)

        if question not in self._answers:
            jax.eval_shape(answer, arrays)
        return self._answers[question]

    def run(self, probe: Probe[T], arrays: list[ArrayLike]) -> T:
        if probe not in self._programs:
            # Code that is quick to compile takes over twice as long for sparse products.
            is_sparse = holds_sparse(jax.tree.unflatten(self._structure, self._leaves))
            wanted = compiler.LARGE_TABLE if is_sparse else compiler.SELDOM_RUN
            options = compiler.supported(wanted, jax.default_backend())
            call = functools.partial(self._call, probe)
            self._programs[probe] = jax.jit(call, compiler_options=options)
        return jax.tree.map(np.asarray, self._programs[probe](list(map(trees.in_range, arrays))))

    def identify(self, arrays: list[ArrayLike]) -> Hashable:
        """A key that two cases share only if every probe finds the same for them."""
        text, is_read = self._trace
        return text, *(
            self._checksums.array(x) for x, read in zip(arrays, is_read, strict=True) if read
        )

    @functools.cached_property
    def _trace(self) -> tuple[Hashable, list[bool]]:
        """A hash of all that a probe can call, and which of the arrays that code reads."""
        arrays = list(filter(trees.is_traced, self._leaves))
        traced = jax.jit(functools.partial(self._call, _everything)).trace(arrays)
        jaxpr = traced.jaxpr.jaxpr
        operands = [variable for equation in equations(jaxpr) for variable in equation.invars]
        constants = [x.val for x in operands if isinstance(x, Literal) and np.ndim(x.val)]
        text = digest(traced.lower().as_text())
        hashed = text, *map(self._checksums.array, [*traced.jaxpr.consts, *constants])
        return hashed, dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]


def _everything(problem: Problem, law: Law) -> PyTree:
    start = start_of(problem)
    step = trees.norm(start)  # any number that the trace cannot take for a constant
    return (
        start,
        law(start),
        problem.mean_gradient(law, start),
        problem.regularizer.prox(start, step),
    )


def _kind(leaf: object) -> Hashable:
    """What a trace depends on: an array's shape and dtype, and all of any other leaf."""
    if trees.is_traced(leaf):
        return getattr(leaf, "shape", ()), str(getattr(leaf, "dtype", "float"))
    return repr(leaf) if isinstance(leaf, int | str) else id(leaf)
