"""The prediction for a stream without an exact kernel, from runs that are long enough."""

import functools
import math
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from depjax.base import Stream, trees
from depjax.base.protocols import StreamWithLaw
from depjax.base.tracing import reads
from depjax.problems import Problem
from depjax.streams.sampling import as_block_stream, offers
from depjax.theory import noise as noises
from depjax.theory.asymptotics import Answer, Limits, limits_at
from depjax.theory.face import Face, face_at, settle
from depjax.theory.field import Field, compiled, flat, given, in_float64
from depjax.theory.fixed_point import FixedPoint
from depjax.theory.noise import RUNS, Noise

MOST_PARAMETERS = 500
"""Each of the runs has its own Jacobian and its own limits."""
_USUAL_ENTRIES = 2**24
"""The most numbers of samples or gradients that the runs grow to, unless the caller asks."""


class _Runs(NamedTuple):
    """Runs of one length, and the fixed point that they give."""

    field: Field
    data: PyTree
    parts: list[PyTree]
    """For each run, the `data` of the mean field as that run alone sees it."""
    point: FixedPoint
    face: Face
    samples: PyTree


def estimated_answer(
    problem: Problem, stream: Stream, start: PyTree, batch: int, samples: int | None, seed: int
) -> Answer:
    """Σ comes from runs, which grow until it has settled. So does ḡ, unless there is a law."""
    size = flat(start).size
    if size > MOST_PARAMETERS:
        raise ValueError(
            f"on a stream without an exact kernel, predict handles at most {MOST_PARAMETERS} "
            f"parameters, and this problem has {size:,}; predict for a smaller model"
        )
    keys, source = noises.run_keys(seed), as_block_stream(stream)
    row, state = trees.row(source.noise(keys[0], 1), 0), source.init(keys[0])
    is_steered = reads(lambda params: source.advance(row, state, params), start)
    example = jax.eval_shape(source.advance, row, state, start)[0]
    width = max(size, sum(leaf.size for leaf in jax.tree.leaves(example)))
    length = (samples or int(np.clip(_USUAL_ENTRIES // size, 2**16, 2**20))) // RUNS
    while True:
        runs = _run(problem, stream, start, keys, length, is_steered)
        noise = runs.field.gradients(runs.point.x, runs.samples) - runs.point.mean
        if window := noises.settled_window(noise):
            return _answer(runs, window, batch, is_steered)
        length *= 4
        if RUNS * length * width > _USUAL_ENTRIES:
            raise ValueError(
                f"the estimate has not settled after {RUNS} runs of {length // 4:,} samples: the "
                "stream's dependence lasts too long, or keeps changing. If the stream does mix, "
                f"and memory allows, pass samples={RUNS * length:_}"
            )


def _run(
    problem: Problem,
    stream: Stream,
    start: PyTree,
    keys: PRNGKeyArray,
    length: int,
    is_steered: bool,
) -> _Runs:
    draw = compiled(lambda params: noises.draw(stream, keys, length, params))
    drawn = None if is_steered else jax.device_put(draw(start))
    data: PyTree
    parts: list[PyTree]
    if offers(stream, "law_replicates") and not is_steered:
        tables, shares = in_float64(stream.law_replicates(start))  # type: ignore[attr-defined]
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tables)
        field, data = Field(problem, start, given), (rows, shares.ravel() / len(shares))
        parts = [(rows, weights) for weights in _tilted(np.asarray(shares))]
    elif offers(stream, "law"):
        law = cast(StreamWithLaw, stream).law
        field, data, parts = Field(problem, start, lambda _, p: law(p)), None, [None] * RUNS
    elif drawn is None:
        field = Field(problem, start, lambda keys, p: noises.draw(stream, keys, length, p))
        data, parts = keys, list(keys[:, None])
    else:
        field, data = Field(problem, start, given), drawn
        parts = [noises.one_run((drawn[0], RUNS * drawn[1]), run) for run in range(RUNS)]
    if is_steered:
        _check_differentiable(field, data, flat(start))
    point, face = settle(field, data, start)
    if drawn is None:
        _check_differentiable(field, data, point.x)
        drawn = jax.device_put(draw(field.unravel(point.x)))
    return _Runs(field, data, parts, point, face, drawn[0])


def _tilted(shares: np.ndarray) -> np.ndarray:
    """For each run, the pool of a law's replicates, tilted towards one of them.

    `shares` has a row of weights for each replicate. The tilt is such that the spread over the runs
    shows the error of the pool.
    """
    count = len(shares)
    is_own = np.arange(RUNS)[:, None] % count == np.arange(count)
    factors = 1 / count + math.sqrt(RUNS / count) * (is_own - 1 / count)
    return (factors[:, :, None] * shares).reshape(RUNS, -1)


def _answer(runs: _Runs, window: int, batch: int, is_steered: bool) -> Answer:
    """The limits from all runs together, and their standard errors from the runs' spread."""
    field, data, parts, point, face, _ = runs
    samples = [noises.one_run(runs.samples, run) for run in range(RUNS)]
    found = [noises.run_noise(field, point.x, one, point.mean, window, batch) for one in samples]
    noise = Noise(*(np.mean(part, axis=0) for part in zip(*found, strict=True)))
    curvature = None if is_steered else functools.partial(field.curvature, data, point.x)
    limits = limits_at(point.x, face, noise.semidefinite(), batch, curvature)
    last, sensitivity = limits.last_iterate_covariance, face.sensitivity()

    def drawn_in(whole: np.ndarray | float, own: np.ndarray) -> np.ndarray:
        return whole + (own - whole) / math.sqrt(RUNS)

    def replicate(part: PyTree, samples: PyTree) -> Limits:
        """What one run would give by itself, drawn in to the size of the error of all runs."""
        tilt = field.mean(part, point.x) - point.mean
        x = point.x - sensitivity @ tilt
        centre = point.mean + point.jacobian @ (x - point.x)
        own = noises.run_noise(field, x, samples, centre, window, batch)
        nearby = point._replace(
            x=drawn_in(point.x, x),
            pull=drawn_in(point.pull, point.pull + point.mean - centre - tilt),
            jacobian=drawn_in(point.jacobian, field.linearised(part, x)[1]),
        )
        its_face = face_at(field, nearby)
        # The replicates reach about two standard errors, so twice as far is about four.
        beyond = point._replace(x=2 * nearby.x - point.x, pull=2 * nearby.pull - point.pull)
        if {its_face.dimension, face_at(field, beyond).dimension} != {face.dimension}:
            raise ValueError(
                "the solution lies on a kink of the prox, or too near one for the estimate to "
                "tell: a constraint or a penalty is active with a multiplier of about zero"
            )

        def bent(covariance: np.ndarray) -> np.ndarray:
            its_own = last + (covariance - last) * math.sqrt(RUNS)
            return drawn_in(0, field.curvature(part, x, its_own))  # only the spread is used

        its_noise = Noise(*map(drawn_in, noise, own))
        return limits_at(nearby.x, its_face, its_noise, batch, None if is_steered else bent)

    replicates = list(map(replicate, parts, samples))
    spread = Limits(*(np.std(part, axis=0, ddof=1) for part in zip(*replicates, strict=True)))
    trace = float(np.std([np.trace(one.covariance) for one in replicates], ddof=1))
    return Answer(field, point, face, limits, spread.shaped(field) | {"trace": trace})


def _check_differentiable(field: Field, data: PyTree, x: np.ndarray) -> None:
    """Autodiff misses how θ changes a stream's discrete choices, which a secant sees."""
    shift = 1e-2 * (np.abs(x).max() or 1.0) * np.random.default_rng(0).uniform(0.5, 1, len(x))
    secant = field.mean(data, x + shift) - field.mean(data, x - shift)
    slopes = [field.linearised(data, x + side * shift)[1] @ shift for side in (-1, 0, 1)]
    simpson = (slopes[0] + 4 * slopes[1] + slopes[2]) / 3
    if not np.linalg.norm(secant - simpson) <= 1e-2 * np.linalg.norm(secant):
        raise ValueError(
            "this stream's samples jump as the parameters change, so a run does not show how its "
            "law depends on them; write it as a StateDependentChain, or give it law(params)"
        )
