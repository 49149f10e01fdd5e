"""Logistic regression on a sparse table of the size of rcv1, beside scikit-learn.

The table is generated, or read from the LIBSVM file that the command line names.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import scipy.sparse.linalg
from scipy.sparse import csr_array, diags_array
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression, SGDClassifier

import depjax as dj

L2, STEP, BATCH, REPEATS = 1e-4, 0.5, 64, 3
T = TypeVar("T")


def documents(rows: int, columns: int) -> tuple[csr_array, np.ndarray]:
    """Unit rows of about 75 words that follow Zipf's law, a few of over 1,000, and noisy labels."""
    rng = np.random.default_rng(0)
    lengths = np.ceil(rng.lognormal(np.log(56), 0.8, rows)).astype(int)
    lengths[::2000] = 2000
    odds = 1 / (np.arange(columns) + 30)
    words = rng.choice(columns, lengths.sum(), p=odds / odds.sum())
    words[-1] = columns - 1
    places = np.repeat(np.arange(rows), lengths).astype(np.int32), words.astype(np.int32)
    counts = csr_array((rng.random(len(words)), places), (rows, columns))
    features = diags_array(1 / scipy.sparse.linalg.norm(counts, axis=1)) @ counts
    return features, np.sign(features @ rng.normal(0, 4, columns) + rng.logistic(size=rows))


def timed(function: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """The result, and the median of the seconds that the calls took."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
    return result, float(np.median(seconds))


def peak_memory() -> str:
    """The most that this process has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB"


def compare_minimum(features: csr_array, labels: np.ndarray) -> dj.Problem:
    """Print both minima and the times to find them, and return the problem."""
    problem, ours = timed(lambda: dj.problems.LogisticRegression(features, labels, L2))
    peer = LogisticRegression(
        C=1 / (L2 * len(labels)), fit_intercept=False, solver="newton-cg", tol=1e-12
    )
    _, theirs = timed(lambda: peer.fit(features, labels))
    best, signs = peer.coef_[0], np.where(labels == labels.max(), 1, -1)
    minimum = np.logaddexp(0, -signs * (features @ best)).mean() + L2 / 2 * best @ best
    apart = np.linalg.norm(problem.solution - best) / np.linalg.norm(best)
    print(f"minimum: {problem.minimum:.12f}, and scikit-learn's {minimum:.12f}")
    print(f"  the solutions differ by {apart:.1e} of their length")
    print(f"  {ours:.2f} s with the other constants, {ours / theirs:.1f} times scikit-learn's")
    return problem


def sweep_it(problem: dj.Problem, stream: dj.IID, rows: int) -> None:
    """Print the time of a sweep of one pass with four measures, from a cold start."""
    steps = dj.Axis("step", [STEP / 4, STEP])
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=steps)}
    measures = {
        "gap": dj.theory.ObjectiveGap(),
        "distance": dj.theory.Distance(),
        "mapping": dj.GradientMapping(),
        "moreau": dj.MoreauGradient(),
    }
    checkpoints = [rows // 8, rows // 2, rows]
    result, seconds = timed(
        lambda: dj.sweep(
            problem, stream, methods, measures, seeds=2, samples=rows, checkpoints=checkpoints
        )
    )
    gap = float(result["sgd"]["gap"].isel(samples=-1).mean("seed").min())
    print(f"a sweep of 4 runs of one pass: {seconds:.1f} s, to a gap of {gap:.4f}")


def compare_pass(problem: dj.Problem, features: csr_array, labels: np.ndarray) -> None:
    """Print the time of one pass of SGD over the rows in order, once it is compiled."""
    stream, rows = dj.streams.Recorded((features, labels)), len(labels)
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=STEP)}
    measures = {"point": dj.theory.Parameters()}

    def ours(stream: dj.base.Stream) -> np.ndarray:
        result = dj.sweep(
            problem, stream, methods, measures, seeds=1, samples=rows, checkpoints=[rows]
        )
        return np.asarray(result["sgd"]["point"])[0, -1]

    def theirs() -> np.ndarray:
        settings = {"learning_rate": "constant", "eta0": STEP, "max_iter": 1, "tol": None}
        peer = SGDClassifier("log_loss", alpha=L2, fit_intercept=False, shuffle=False, **settings)
        return peer.fit(features, labels).coef_[0]

    batches = dj.Batched(stream, BATCH)
    ours(stream)
    ours(batches)
    point, own = timed(lambda: ours(stream), REPEATS)
    _, batched = timed(lambda: ours(batches), REPEATS)
    other, peer = timed(theirs, REPEATS)
    apart = np.linalg.norm(point - other) / np.linalg.norm(other)
    print(f"one pass: {own:.3f} s, {own / peer:.0f} times SGDClassifier's {peer:.3f} s")
    print(f"  the last iterates differ by {apart:.1e} of their length")
    print(f"  in batches of {BATCH}: {batched:.3f} s, {batched / peer:.0f} times")


def main() -> None:
    """Read, solve and sweep, and then time one pass."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a LIBSVM file with two labels")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=47_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = given.file or Path(folder, "documents")
        if not given.file:
            dump_svmlight_file(*documents(given.rows, given.columns), str(path))
        (features, labels), seconds = timed(lambda: dj.read_libsvm(path, sparse=True))
    (rows, columns), lengths = features.shape, (features != 0).sum(axis=1)
    print(f"{rows:,} × {columns:,}, read in {seconds:.1f} s; peak memory {peak_memory()}")
    print(f"  {lengths.mean():.0f} entries a row, and {lengths.max():,} in the longest")
    problem = compare_minimum(features, labels)
    sweep_it(problem, dj.IID((features, labels)), rows)
    print(f"  peak memory so far: {peak_memory()}")
    compare_pass(problem, features, labels)


if __name__ == "__main__":
    main()
