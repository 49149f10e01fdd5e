"""The noise at θ* and its memory: exact from a kernel, or estimated from long runs.

Both rest on one array, W_j = E[Σ_{k≥1} ε(X_{−k}); X_0 = j], the noise that came before row j.
With it Σ = EᵀDE + WᵀE + EᵀW, and the part of the bias that dependence causes is Σ_j A_j·W_j.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from depjax.base import Stream, trees
from depjax.loop.keys import GENERATOR
from depjax.streams import Shuffle, sample
from depjax.theory import scaled
from depjax.theory.field import Field, Table, compiled, in_float64
from depjax.theory.kernels import Kernel

RUNS = 32
"""An estimate comes from this many independent runs, and its error from their spread."""


class Noise(NamedTuple):
    """What the limits need to know about the noise in G."""

    covariance: np.ndarray
    """Σ."""
    feedback: np.ndarray
    """Σ_i π_i·∂u(i)/∂θ·ε_i, where u is the noise still to come, for steps of one batch."""

    def semidefinite(self) -> "Noise":
        """Rounding or sampling can leave a vanishing Σ slightly negative."""
        if scaled.is_positive(self.covariance, 0):
            return self
        root = scaled.root(self.covariance)
        return self._replace(covariance=root @ root.T)


def exact_noise(field: Field, x: np.ndarray, kernel: Kernel, batch: int) -> Noise:
    """The noise of a finite chain at the point x."""
    samples = in_float64(kernel.samples)
    noise = field.gradients(x, samples)
    noise = noise - kernel.law @ noise
    masses = kernel.law[:, None] * noise
    past = kernel.past(masses)
    covariance = noise.T @ (masses + 2 * past)
    # On a cycle, the noise of a whole pass cancels, and rounding is all that would be left.
    cancels = np.abs(covariance.diagonal()) <= 1e-9 * np.sum(noise * masses, axis=0)
    covariance[cancels] = covariance[:, cancels] = 0

    def over_batch(term: np.ndarray) -> np.ndarray:
        total = term
        for _ in range(batch - 1):
            total = term + kernel.push(total)
        return total / batch**2

    feedback = field.response(x, samples, over_batch(past))
    if kernel.steering:  # a step also changes where the chain goes next
        states, rows, odds = kernel.steering
        slopes = compiled(jax.jacfwd(lambda x: odds(field.unravel(x))))(x)
        steps = kernel.arrive @ over_batch(past + masses)
        solution = noise + kernel.future(noise)
        feedback = feedback + np.sum(slopes * steps[states], axis=1) @ solution[rows]
    return Noise(scaled.symmetric(covariance), feedback).semidefinite()


def shuffled_noise(field: Field, x: np.ndarray, stream: Shuffle, batch: int) -> Noise:
    """The noise of passes in random order. A whole pass sums to 0, so Σ does too.

    Before a step that begins at place q of its pass, the noise is that of q rows. Given one of the
    other n − q rows, with the noise ε, its mean is −q·ε/(n − 1), and given one of the q it is
    (n − q)·ε/(n − 1). A batch meets those again only if the next pass repeats the order.
    """
    samples = in_float64(stream.values)
    noise = field.gradients(x, samples)
    n = len(noise)
    places = np.arange(0, n, math.gcd(n, batch), dtype=float)
    if stream.reshuffle:
        weights = -places * np.minimum(batch, n - places)
    else:
        weights = n * np.maximum(places + batch % n - n, 0) - places * (batch % n)
    past = weights.mean() / (batch**2 * n * max(n - 1, 1)) * (noise - noise.mean(axis=0))
    return Noise(np.zeros((len(x), len(x))), field.response(x, samples, past))


def run_keys(seed: int) -> jax.Array:
    """A key for each run."""
    return jax.random.split(jax.random.key(seed, impl=GENERATOR), RUNS)


def draw(stream: Stream, keys: jax.Array, length: int, params: PyTree) -> Table:
    """`length` samples of each run at fixed parameters, after a quarter as many, run by run."""
    runs = jax.vmap(lambda key: sample(stream, key, length + length // 4, params))(keys)
    samples = jax.tree.map(lambda x: x[:, -length:].reshape(-1, *x.shape[2:]), runs)
    return in_float64(samples), jnp.full(len(keys) * length, 1 / (len(keys) * length))


def one_run(tree: PyTree, run: int) -> PyTree:
    """The rows of one run, from those of all."""
    return trees.row(jax.tree.map(lambda x: x.reshape(RUNS, -1, *x.shape[1:]), tree), run)


def settled_window(noise: np.ndarray) -> int | None:
    """The last lag to sum, or None if the runs are too short for the sum to have settled.

    The window is twice the least power of 2 beyond which no longer sum differs by more than its
    error, so a weak, slow dependence counts too. A run must be 32 windows long, and its two halves
    must agree. Of many directions, the four largest and the four slowest are looked at.
    """
    sizes = np.sqrt(np.mean(noise**2, axis=0))
    noise = noise / np.where(sizes > 0, sizes, 1)
    runs = noise.reshape(RUNS, -1, noise.shape[1])
    length = runs.shape[1]
    if noise.shape[1] > 8:
        slow = np.add.reduceat(runs, np.arange(0, length, length // 16), axis=1)
        parts = noise, slow.reshape(-1, noise.shape[1])
        runs = runs @ np.hstack([np.linalg.eigh(part.T @ part)[1][:, -4:] for part in parts])
    lags = 2 ** np.arange(int(np.log2(length)) - 1)
    sums, variance = _sums_to(lags, runs), np.mean(runs**2, axis=(0, 1))
    for index, lag in enumerate(lags[64 * lags <= length]):
        # Runs that barely move differ so widely that their spread would excuse any gain. The
        # error of a Gaussian series that had settled, doubled, is a ceiling on that excuse.
        height = np.maximum(sums[:, : index + 1].mean(axis=0).max(axis=0), variance)
        ceiling = 4 * height * np.sqrt(lags[index + 1 :, None] / len(noise))
        if _is_nothing(sums[:, index + 1 :] - sums[:, index, None], ceiling):
            early, late = (_sums_to(np.array([2 * lag]), x) for x in np.array_split(runs, 2, 1))
            return 2 * int(lag) if _is_nothing(late - early) else None
    return None


def _sums_to(lags: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """For each run, the sum of its autocovariances from lag 0 to each of the increasing `lags`."""
    length, counts = runs.shape[1], runs.shape[1] - np.arange(lags[-1] + 1)

    def of_run(run: np.ndarray) -> np.ndarray:
        power = np.abs(np.fft.rfft(run, 2 * length, axis=0)) ** 2
        products = np.fft.irfft(power, axis=0)[: len(counts)]
        return np.cumsum(products / counts[:, None], axis=0)[lags]

    return np.stack(list(map(of_run, runs)))


def _is_nothing(differences: np.ndarray, ceiling: np.ndarray | float = np.inf) -> bool:
    """Whether the mean over the runs of every entry is within four standard errors of 0."""
    errors = np.minimum(differences.std(axis=0, ddof=1) / np.sqrt(RUNS), ceiling)
    return bool(np.all(np.abs(differences.mean(axis=0)) <= 4 * errors + 1e-9))


def run_noise(
    field: Field, x: np.ndarray, samples: PyTree, mean: np.ndarray, window: int, batch: int
) -> Noise:
    """The noise as one run shows it, about the mean of all runs."""
    noise = field.gradients(x, samples) - mean
    length, lags = len(noise), np.arange(window + 1)
    spectrum = np.fft.rfft(noise, 2 * length, axis=0)

    def past(weights: np.ndarray) -> np.ndarray:
        taps = np.fft.rfft(weights / (length - lags), 2 * length)
        return np.fft.irfft(spectrum * taps[:, None], axis=0)[:length]

    covariance = noise.T @ (noise / length + 2 * past(lags > 0))
    shifts = past(np.minimum(lags, batch) / batch**2)
    feedback = field.response(x, samples, shifts - shifts.mean(axis=0))
    return Noise(scaled.symmetric(covariance), feedback)
