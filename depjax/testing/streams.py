"""The contract of a stream, with a test of its law that holds for dependent samples."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import trees
from depjax.base.checks import integer, real
from depjax.streams import Batched, Reference
from depjax.streams.sampling import as_block_stream, offers
from depjax.testing.contract import (
    STEPS,
    as_params,
    compiled,
    expect,
    expect_like,
    expect_methods,
    expect_pair,
    expect_same,
    first_not_finite,
    random_keys,
    trial_run,
    variants,
)

_FEATURES = 32
_STRIDE = 8
_KEPT = 8
_FALSE_ALARM = 1e-6


def check_stream(
    stream: Any,
    params: PyTree = None,
    *,
    burn_in: int = 128,
    runs: int = 4096,
    tolerance: float = 0.0,
) -> None:
    """Check a stream, and that its samples follow its `law` if it has one.

    It must run under `jit` and `vmap` with its floats traced, keep the shapes and dtypes of its
    state, and emit finite samples. `index(state)`, if present, must name the sample's row of `law`.

    The law is tested across independent runs, so dependence within a run cannot raise a false
    alarm. Each run averages 32 random cosines of its samples, scaled to [0, 1]. For n runs with
    variance V, their mean must lie within the empirical Bernstein bound

        √(2·V·d/n) + 7·d/(3·(n − 1)),    d = log(4·32/10⁻⁶),

    of the mean under `law`. A stream that follows its law after `burn_in` steps therefore fails
    with probability at most 10⁻⁶. With the default n, errors below 0.01 always pass. A law with
    `law_replicates` is allowed its own error as well: five standard errors of their means.

    Args:
        stream: A `Stream`, or any object with its `init` and `step`.
        params: The parameters that a state-dependent chain reads.
        burn_in: The steps that each run takes first, rounded up to a multiple of 8. Raise it for
            a stream that mixes slowly and does not start from its law.
        runs: n.
        tolerance: Added to the bound, for a law that is only a sample or a quadrature rule.

    Raises:
        AssertionError: With what to mend.
        ValueError: If `runs` and `tolerance` make the bound too wide to tell laws apart.

    Examples:
        >>> import depjax as dj
        >>> check_stream(dj.Refresh([-1.0, 1.0], relaxation_time=1000))
    """
    burn_in, runs = integer("burn_in", burn_in, at_least=0), integer("runs", runs, at_least=2)
    tolerance = real("tolerance", tolerance, at_least=0)
    params = None if params is None else as_params(params)
    for cell in variants(stream):
        while isinstance(cell, Batched | Reference):
            cell = cell.stream
        stepping = "noise(key, n)" if hasattr(cell, "advance") else "step(key, state, params)"
        expect_methods(cell, "init(key)", stepping)
        (samples, indices), repeated, law = compiled("the stream", _run, cell, params)
        broken = first_not_finite(samples)
        expect(broken is None, f"sample {broken} holds NaN or an infinity")
        expect_same(repeated, "the stream's step")
        if law is not None:
            _check_table(law[0], law[1], samples, indices)
            trial = functools.partial(_run_averages, burn_in=burn_in, runs=runs)
            averages, expected, error = compiled("the stream", trial, cell, params)
            _check_means(averages, expected, tolerance + 5 * error)


def _step(stream: Any, params: PyTree, state: PyTree, noise: PyTree) -> tuple[PyTree, PyTree]:
    result = as_block_stream(stream).advance(noise, state, params)
    sample, new = expect_pair(result, "a stream's step", "(sample, state)")
    expect_like(new, state, "the state after step", "the state from init")
    return new, sample


def _run(stream: Any, params: PyTree) -> Any:
    law = None
    if offers(stream, "law"):
        law = expect_pair(stream.law(params), "law", "(samples, weights)")

    def step(state: PyTree, noise: PyTree) -> tuple[PyTree, PyTree]:
        state, sample = _step(stream, params, state, noise)
        return state, (sample, stream.index(state) if offers(stream, "index") else None)

    noise = as_block_stream(stream).noise(jax.random.key(1), STEPS)
    advice = "noise(key, n) must return arrays whose first axis has length n"
    chex.assert_tree_shape_prefix(noise, (STEPS,), custom_message=advice)
    return *trial_run(step, stream.init(jax.random.key(0)), noise), law


def _check_table(table: PyTree, weights: np.ndarray, samples: PyTree, indices: Any) -> None:
    advice = "law must return a table of samples along the first axis, and one weight for each row"
    chex.assert_rank(weights, 1, custom_message=advice)
    chex.assert_tree_shape_prefix(table, weights.shape, custom_message=advice)
    first_rows = (jax.tree.map(lambda x: x[0], tree) for tree in (table, samples))
    expect_like(next(first_rows), next(first_rows), "a row of law's table", "a sample")
    total = weights.sum(dtype=np.float64)
    expect(weights >= 0, "the weights of law must be numbers of at least 0")
    expect(abs(total - 1) < 1e-4, f"the weights of law sum to {total:g}; divide them by their sum")
    if indices is not None:
        pairs = zip(jax.tree.leaves(table), jax.tree.leaves(samples), strict=True)
        expect(
            indices.dtype.kind in "iu"
            and np.all((indices >= 0) & (indices < len(weights)))
            and all(np.allclose(rows[indices], emitted) for rows, emitted in pairs),
            "index(state) must be the integer row of law's table that the last step emitted",
        )


def _features(table: PyTree, weights: Array) -> Callable[[PyTree], Array]:
    """Random cosines of a standardised sample, at frequencies from coarse to fine."""

    def flat(sample: PyTree) -> Array:
        return jnp.concatenate([jnp.ravel(x).astype(float) for x in jax.tree.leaves(sample)])

    rows = jax.vmap(flat)(table)
    center = weights @ rows
    spread = jnp.sqrt(weights @ jnp.square(rows - center[None]))
    spread = jnp.where(spread > 1e-4 * jnp.abs(center), spread, 1 + jnp.abs(center))
    rng = np.random.default_rng(0)
    frequencies = np.geomspace(0.5, 4, _FEATURES)[:, None] / np.sqrt(len(center))
    directions = frequencies * rng.standard_normal((_FEATURES, len(center)))
    phases = rng.uniform(0, 2 * np.pi, _FEATURES)
    return lambda sample: (
        (1 + jnp.cos(directions @ ((flat(sample) - center) / spread) + phases)) / 2
    )


def _run_averages(stream: Any, params: PyTree, burn_in: int, runs: int) -> tuple[Array, ...]:
    """Each run's mean of the features, their mean under the law, and that mean's error."""
    table, weights = stream.law(params)
    features, leaps = _features(table, jnp.asarray(weights)), -(-burn_in // _STRIDE) + _KEPT

    def leap(state: PyTree, row: tuple[Array, Array]) -> tuple[PyTree, PyTree]:
        noise = as_block_stream(stream).noise(row[0], _STRIDE)
        state, samples = jax.lax.scan(functools.partial(_step, stream, params), state, noise)
        return state, trees.take(samples, row[1])

    def run(inputs: tuple[Array, Array]) -> Array:
        keys = jax.random.split(inputs[0], 1 + leaps)
        picks = (inputs[1] + jnp.arange(leaps)) % _STRIDE
        samples = jax.lax.scan(leap, stream.init(keys[0]), (keys[1:], picks))[1]
        return jax.vmap(features)(jax.tree.map(lambda x: x[-_KEPT:], samples)).mean(0)

    # Each run keeps other samples of each stride, so that a periodic stream shows all its phases.
    keys, picks = random_keys(2, runs), np.random.default_rng(3).integers(_STRIDE, size=runs)
    averages = jax.lax.map(run, (keys, picks), batch_size=256)
    error = jnp.zeros(())
    if offers(stream, "law_replicates"):
        tables, shares = stream.law_replicates(params)
        means = jax.vmap(lambda rows, w: w @ jax.vmap(features)(rows))(tables, shares)
        error = means.std(0, ddof=1).max() / np.sqrt(len(means))
    return averages, weights @ jax.vmap(features)(table), error


def _check_means(averages: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    averages = averages.astype(np.float64)
    n, d = len(averages), np.log(4 * _FEATURES / _FALSE_ALARM)
    bound = np.sqrt(2 * averages.var(0, ddof=1) * d / n) + 7 * d / (3 * (n - 1)) + tolerance
    worst = np.argmax(np.abs(averages.mean(0) - expected) / bound)
    found = averages[:, worst].mean()
    expect(
        abs(found - expected[worst]) <= bound[worst],
        f"the samples do not follow law: a test function has mean {found:.3f} over {n} runs, but "
        f"{expected[worst]:.3f} ± {bound[worst]:.3f} under law; mend law or step, or raise burn_in "
        "if the stream starts away from its law and mixes slowly",
    )
    if bound.min() >= 0.5:
        raise ValueError(
            f"the law could not be checked: {n} runs at this tolerance let almost any law pass; "
            "raise runs, or lower tolerance"
        )
