"""What every check shares: running a component as a sweep does, and saying what went wrong."""

import contextlib
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree

from depjax.base import Horizon, Params
from depjax.base.axis import cells, replace
from depjax.base.checks import as_array

STEPS = 256
"""The length of a trial run."""

_SNAPSHOTS = 8
_STRETCH = 4
_LIBRARIES = [str(Path(__file__).parents[1]), *map(sysconfig.get_path, ["stdlib", "purelib"])]
_BRANCH = "use jnp.where or jax.lax.cond in place of if, while, and, or, min and max"
_STATIC = "make a size a Python int, or an eqx.field(static=True)"
_ADVICE: dict[type[Exception], str] = {
    jax.errors.TracerBoolConversionError: _BRANCH,
    jax.errors.TracerArrayConversionError: "use jax.numpy in place of numpy, on arrays too",
    jax.errors.TracerIntegerConversionError: f"index a jax.numpy array, not a list, and {_STATIC}",
    jax.errors.NonConcreteBooleanIndexError: "use jnp.where in place of a boolean index",
    jax.errors.ConcretizationTypeError: f"drop float(), int(), .item() and math, and {_STATIC}",
    jax.errors.UnexpectedTracerError: "keep what changes in the state, not in an attribute",
}


def expect(holds: ArrayLike, message: str) -> None:
    """Fail with `message` unless `holds` is true everywhere."""
    if not np.all(holds):
        raise AssertionError(message)


def expect_methods(component: object, *signatures: str) -> None:
    """Fail unless `component` is an instance with each of these methods."""
    if isinstance(component, type):
        raise TypeError(f"pass an instance: write {component.__name__}(...)")
    for signature in signatures:
        found = callable(getattr(component, signature.partition("(")[0], None))
        expect(found, f"{type(component).__name__} has no method {signature}; define it")


def expect_pair(result: PyTree, what: str, form: str) -> tuple[PyTree, PyTree]:
    """Return `result` if it is a pair."""
    holds = isinstance(result, tuple) and len(result) == 2
    expect(holds, f"{what} must return the pair {form}; it returns {_layout(result):.80}")
    return result


def expect_like(actual: PyTree, model: PyTree, what: str, model_name: str) -> None:
    """Fail unless two pytrees have the same structure, shapes and dtypes."""
    structures: Any = [jax.tree.structure(tree) for tree in (actual, model)]
    expect(
        structures[0] == structures[1],
        f"{what} must have the structure of {model_name}, {_layout(model):.200}, but is "
        f"{_layout(actual):.200}",
    )
    for (path, a), b in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(model), strict=True):
        a, b = jax.typeof(a), jax.typeof(b)
        place = f"{what}, at {jax.tree_util.keystr(path)}," if path else what
        expect(
            a.shape == b.shape,
            f"{place} has shape {a.shape}, against {b.shape} in {model_name}; shapes must not "
            "change, so start from jnp.zeros_like and broadcast explicitly",
        )
        are_floats = all(jnp.issubdtype(x.dtype, jnp.floating) for x in (a, b))
        adapts = are_floats and (a.weak_type or b.weak_type)
        expect(
            a.dtype == b.dtype or adapts,
            f"{place} has dtype {a.dtype}, against {b.dtype} in {model_name}; dtypes must not "
            "change, so start a float as 0.0, not 0, or cast with .astype",
        )


def expect_same(pair: tuple[PyTree, PyTree], what: str) -> None:
    """Fail unless a computation under `vmap` agrees with a second trace of it, one at a time."""
    for a, b in zip(*map(_numbers, pair), strict=True):
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        expect(
            np.isclose(a, b, rtol=1e-3, atol=1e-4 * scale, equal_nan=True),
            f"{what} gives other numbers under vmap than alone, so it is not a pure function of "
            "its arguments; draw random numbers from the key, and keep counters in the state",
        )


def first_not_finite(rows: PyTree) -> int | None:
    """The first row that holds NaN or an infinity, counted from 1."""
    bad = [np.argwhere(~np.isfinite(leaf))[:1, 0] for leaf in _numbers(rows)]
    return min((int(row) + 1 for found in bad for row in found), default=None)


def variants(component: PyTree) -> Iterator[PyTree]:
    """The component at every combination of its axes' values."""
    return cells(replace(component, lambda x, _: float(STEPS) if isinstance(x, Horizon) else x))


def compiled(what: str, function: Callable[..., PyTree], *components: object) -> PyTree:
    """`function(*components)` under `jit`, with their floats and arrays traced as in a sweep."""
    traced, static = eqx.partition(components, _is_traced)
    program = jax.jit(
        lambda numbers: function(*eqx.combine(numbers, static)),
        compiler_options={"xla_backend_optimization_level": 0},  # it runs once, and briefly
    )
    with _explained(what):
        return jax.device_get(program(traced))


def both_ways(function: Callable[..., PyTree], *rows: PyTree) -> tuple[PyTree, PyTree]:
    """`function` of each row, under `vmap` and one at a time, for `expect_same`."""
    return jax.vmap(function)(*rows), jax.lax.map(lambda row: function(*row), rows)


def trial_run(
    step: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]], carry: PyTree, inputs: PyTree
) -> tuple[PyTree, tuple[PyTree, PyTree]]:
    """Scan `step` over `STEPS` inputs. Return its outputs, and a pair for `expect_same`.

    Only short stretches are repeated under `vmap`: whole runs can drift apart by rounding alone.
    """
    chunks = jax.tree.map(lambda x: x.reshape(_SNAPSHOTS, -1, *x.shape[1:]), inputs)

    def run_chunk(before: PyTree, chunk: PyTree) -> tuple[PyTree, PyTree]:
        after, outputs = jax.lax.scan(step, before, chunk)
        return after, (before, outputs)

    def repeat(before: PyTree, chunk: PyTree) -> PyTree:
        return jax.lax.scan(lambda *row: step(*row), before, chunk)[1]  # a new trace of step

    def stretch(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[:, :_STRETCH], tree)

    _, (snapshots, outputs) = jax.lax.scan(run_chunk, carry, chunks)
    repeated = jax.vmap(repeat)(snapshots, stretch(chunks)), stretch(outputs)
    return jax.tree.map(lambda x: x.reshape(STEPS, *x.shape[2:]), outputs), repeated


def random_keys(seed: int, *shape: int) -> jax.Array:
    """Keys made in NumPy, since each `jax.random.split` in a program is slow to compile."""
    words = np.random.default_rng(seed).integers(2**32, size=(*shape, 2), dtype=np.uint32)
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def random_like(seed: int, model: PyTree, *shape: int) -> PyTree:
    """Standard normal numbers like `model`, with `shape` in front of each leaf's own."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: jnp.asarray(rng.normal(size=shape + x.shape), x.dtype), model)


def as_params(params: Params) -> PyTree:
    """A user's example of parameters as floats; a list is one array."""
    return jax.tree.map(
        lambda x: np.asarray(x, jnp.result_type(as_array("params", x), float)),
        params,
        is_leaf=lambda x: isinstance(x, list) and all(np.isscalar(entry) for entry in x),
    )


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except tuple(_ADVICE) as error:
        advice = next(text for kind, text in _ADVICE.items() if isinstance(error, kind))
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not any(map(Path(f.filename).is_relative_to, _LIBRARIES))]
        place = f"\n  {own[-1].filename}, line {own[-1].lineno}: {own[-1].line}" if own else ""
        raise AssertionError(
            f"{what} does not run under jit, where floats and arrays are traced; {advice}{place}"
        ) from None


def _is_traced(leaf: object) -> bool:
    return isinstance(leaf, float) or eqx.is_array(leaf)


def _layout(tree: PyTree) -> str:
    return str(jax.tree.map(lambda x: jax.typeof(x) if _is_traced(x) else x, tree))


def _numbers(tree: PyTree) -> list[np.ndarray]:
    return [np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(tree)]
