"""Time and peak memory of `predict` on large sparse chains, of `exact_moments` and of `best_walk`.

python experiments/benchmark_theory.py
"""

import concurrent.futures
import functools
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import scipy.sparse

import depjax as dj
from depjax.experiments.networks import load_networks


def predict_on(is_ring: bool, states: int = 10_000, size: int = 100) -> None:
    """Logistic regression with a row for each state, and the chain's construction too."""
    rng, here = np.random.default_rng(0), np.arange(states)[:, None]
    there = (here + np.array([-1, 0, 1])) % states
    there = there if is_ring else rng.integers(states, size=(states, 10))
    weights = rng.uniform(0.5, 1.5, there.shape)
    odds = weights / weights.sum(axis=1, keepdims=True)
    places = np.broadcast_to(here, there.shape).ravel(), there.ravel()
    matrix = scipy.sparse.csr_array((odds.ravel(), places), shape=(states, states))
    if is_ring:  # symmetric, since random drifts would trap the walk in one valley
        moves = (matrix + matrix.T) / 4
        matrix = moves + scipy.sparse.diags_array(1 - moves.sum(axis=1))
    rows = rng.normal(size=(states, size)) + 0.1
    problem = dj.Problem(lambda w, row: jnp.logaddexp(0, -row @ w), np.zeros(size))
    dj.theory.predict(problem, dj.MarkovChain(matrix, rows))


def moments_of(kind: str, states: int = 20, size: int = 10) -> None:
    """Least squares or TD on a dense chain."""
    rng = np.random.default_rng(0)
    weights = rng.uniform(size=(states, states))
    matrix = (weights + weights.T) / (weights + weights.T).sum(axis=1, keepdims=True)
    rows, targets = rng.normal(size=(states, size)), rng.normal(size=states)
    problem = dj.Problem(lambda w, x: (x[0] @ w - x[1]) ** 2 / 2, np.zeros(size))
    stream: dj.base.Stream = dj.MarkovChain(matrix, (rows, targets))
    method: dj.base.Method = dj.Gradient(dj.sgd, learning_rate=0.01)
    if kind == "TD":
        problem = dj.problems.PolicyEvaluation(matrix, targets, rows, radius=np.inf)
        stream = problem.stream
    method = dj.methods.Averaged(method) if kind == "averaged" else method
    dj.theory.exact_moments(problem, stream, method, [10**5])


def best_walk_for(size: int) -> None:
    """Logistic regression on Caltech36, with a row for each node and the label by its degree."""
    (graph,) = load_networks(["Caltech36"]).values
    rows = np.random.default_rng(0).normal(size=(graph.num_nodes, size))
    labels = graph.degrees > np.median(graph.degrees)
    problem = dj.problems.LogisticRegression(rows, labels, l2=0.01)
    dj.theory.best_walk(problem, graph, problem.states)


CASES = {
    "predict, random chain with ten successors": functools.partial(predict_on, False),
    "predict, ring": functools.partial(predict_on, True),
    "exact_moments, SGD": functools.partial(moments_of, "SGD"),
    "exact_moments, averaged SGD": functools.partial(moments_of, "averaged"),
    "exact_moments, TD on 400 moves": functools.partial(moments_of, "TD"),
    "best_walk, 10 parameters": functools.partial(best_walk_for, 10),
    "best_walk, 100 parameters": functools.partial(best_walk_for, 100),
}


def measure(case: Callable[[], None]) -> tuple[float, float, float]:
    """The seconds and CPU seconds of a first call, and this process's peak memory in MB."""
    began, spent = time.perf_counter(), time.process_time()
    case()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return time.perf_counter() - began, time.process_time() - spent, megabytes


def main() -> None:
    print("predict: 10,000 states and 100 parameters, to take under 30 s and 2,000 MB.")
    print("exact_moments: 10⁵ steps with 20 states and 10 parameters, to take under 60 s.")
    print("best_walk: Caltech36, with 762 nodes and 16,651 edges, to take under 60 s.\n")
    print("| Case | Seconds | CPU seconds | Peak memory, MB |\n|---|--:|--:|--:|")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, found in zip(CASES, pool.map(measure, CASES.values()), strict=True):
            print("| {} | {:.1f} | {:.1f} | {:.0f} |".format(name, *found), flush=True)


if __name__ == "__main__":
    main()
