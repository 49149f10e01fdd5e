"""The contract of a stream, with a test of its law that holds for dependent samples."""

import functools
import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, Sample, State, trees
from depjax.base.checks import integer, real
from depjax.base.protocols import FiniteStream, StreamLike, StreamWithLaw
from depjax.streams import Reference
from depjax.streams.sampling import as_block_stream, offers
from depjax.streams.wrappers import single_samples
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
    stream: StreamLike | Axis,
    params: Params = None,
    *,
    burn_in: int = 128,
    runs: int = 4096,
    tolerance: float = 0.0,
) -> None:
    """Check that a stream works in a sweep, and that its samples follow its `law` if it has one.

    The stream must run under `jit` and `vmap` with its floats traced, keep the shapes and dtypes of
    its state, and emit finite samples. If it has `index(state)`, that index must be the row of
    `law` that holds the sample.

    The law is tested across independent runs, so dependence within a run cannot raise a false
    alarm. Each run averages 32 test functions of its samples, which are random cosines scaled to
    [0, 1]. Suppose that such an average has the variance V over the n runs. Its mean over the runs
    must then differ from the function's mean under `law` by at most the empirical Bernstein bound

        √(2·V·d/n) + 7·d/(3·(n − 1)),    d = log(4·32/10⁻⁶).

    A stream that follows its law after `burn_in` steps therefore fails with probability at most
    10⁻⁶. With the default n, the test cannot see an error below 0.01. If the stream has
    `law_replicates`, the bound is widened by five standard errors of the replicates' means.

    Args:
        stream: A `Stream`, or any object with its `init` and `step`.
        params: The parameters that a state-dependent chain reads.
        burn_in: The steps that each run takes first, rounded up to a multiple of 8. Raise it for
            a stream that mixes slowly and does not start from its law.
        runs: n, the number of independent runs.
        tolerance: Added to the bound, for a law that is only a sample or a quadrature rule.

    Raises:
        AssertionError: The stream breaks a rule. The message says what to change.
        ValueError: `runs` and `tolerance` make the bound too wide to tell laws apart.

    Examples:
        >>> import depjax as dj
        >>> check_stream(dj.Refresh([-1.0, 1.0], relaxation_time=1000))
    """
    burn_in, runs = integer("burn_in", burn_in, at_least=0), integer("runs", runs, at_least=2)
    tolerance = real("tolerance", tolerance, at_least=0)
    params = None if params is None else as_params(params)
    for cell in variants(stream):
        cell = single_samples(cell)
        while isinstance(cell, Reference):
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


def _step(stream: StreamLike, params: Params, state: State, noise: PyTree) -> tuple[PyTree, PyTree]:
    result = as_block_stream(stream).advance(noise, state, params)
    sample, new = expect_pair(result, "a stream's step", "(sample, state)")
    expect_like(new, state, "the state after step", "the state from init")
    return new, sample


def _run(stream: FiniteStream, params: Params) -> PyTree:
    law = None
    if offers(stream, "law"):
        law = expect_pair(stream.law(params), "law", "(samples, weights)")

    def step(state: State, noise: PyTree) -> tuple[PyTree, PyTree]:
        state, sample = _step(stream, params, state, noise)
        return state, (sample, stream.index(state) if offers(stream, "index") else None)

    noise = as_block_stream(stream).noise(jax.random.key(1), STEPS)
    advice = "noise(key, n) must return arrays whose first axis has length n"
    chex.assert_tree_shape_prefix(noise, (STEPS,), custom_message=advice)
    return *trial_run(step, stream.init(jax.random.key(0)), noise), law


def _check_table(
    table: PyTree, weights: np.ndarray, samples: Sample, indices: np.ndarray | None
) -> None:
    advice = "law must return a table of samples along the first axis, and one weight for each row"
    chex.assert_rank(weights, 1, custom_message=advice)
    chex.assert_tree_shape_prefix(table, weights.shape, custom_message=advice)
    first_row, first_sample = jax.tree.map(lambda x: x[0], (table, samples))
    expect_like(first_row, first_sample, "a row of law's table", "a sample")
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

    def flat(sample: Sample) -> Array:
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


def _run_averages(
    stream: StreamWithLaw, params: Params, burn_in: int, runs: int
) -> tuple[Array, ...]:
    """Each run's mean of the features, their mean under the law, and that mean's error."""
    table, weights = stream.law(params)
    features, leaps = _features(table, jnp.asarray(weights)), math.ceil(burn_in / _STRIDE) + _KEPT

    def leap(state: State, row: tuple[Array, Array]) -> tuple[PyTree, PyTree]:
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
        tables, shares = stream.law_replicates(params)  # type: ignore[attr-defined]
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
