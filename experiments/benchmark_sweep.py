"""Time `dj.sweep`, measures included, beside a hand-written optax loop and a NumPy loop.

python experiments/benchmark_sweep.py [--cores N] [--repeats N] [--quick] [WORKLOAD ...]
"""

import argparse
import dataclasses
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

import depjax as dj
from depjax.experiments.plain_loops import BETA, BOUND, Workload, numpy_loop, optax_loop

WORKLOADS = {
    "standard": Workload(),
    "adagrad": Workload(optimizer="adagrad_norm"),
    "heavy_ball": Workload(optimizer="heavy_ball"),
    "simplex": Workload(constraint="simplex"),
    "1000_states": Workload(num_states=1000),
    "1000_params": Workload(num_params=1000, seeds=2, relaxation_times=(4.0, 16.0)),
    "single_run": Workload(seeds=1, constants=(0.3,), relaxation_times=(4.0,), samples=10**6),
    "float64": Workload(float64=True),
}


def depjax_sweep(work: Workload, measure: Any = None) -> Callable[[], Any]:
    """The workload through the public interface, with `MoreauGradient` at every checkpoint."""
    if work.constraint == "box" and work.num_params == 8:
        problem: dj.Problem = dj.QuarticBox()
    else:
        region = dj.Simplex(1.0) if work.constraint == "simplex" else dj.Box(-BOUND, BOUND)
        problem = dj.Problem(work.loss, work.start, region, smoothness=1.25)
    stream: dj.base.Stream
    if work.num_states == 16:
        stream = dj.Refresh(work.states, dj.Axis("m", work.relaxation_times))
    else:
        chains = dict(zip(work.relaxation_times, work.transitions, strict=True))
        stream = dj.MarkovChain(dj.Axis("m", chains), work.states)
    c = dj.Axis("c", work.constants)
    method = {
        "sgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(c)),
        "adagrad_norm": dj.Gradient(dj.adagrad_norm, learning_rate=c),
        "heavy_ball": dj.Gradient(dj.heavy_ball, learning_rate=dj.InverseSqrt(c), beta=BETA),
    }[work.optimizer]
    parts = problem, stream, {"method": method}, {"measure": measure or dj.MoreauGradient()}
    return lambda: dj.sweep(*parts, seeds=work.seeds, samples=work.samples, progress=False)


def seconds(run: Callable[[], Any]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def measure(name: str, work: Workload, repeats: int) -> str:
    """One row of the table: medians of warmed runs, taken in turns so that noise hits all alike.

    A peer's cost is the same for every sample, so outside the standard workload it runs only as
    many as take it about a second.
    """
    sizes, runs = [work.samples], [depjax_sweep(work)]
    for peer in (optax_loop, numpy_loop):
        trial = peer(dataclasses.replace(work, samples=200))
        trial()
        in_full = name == "standard" and peer is optax_loop
        sizes.append(work.samples if in_full else min(work.samples, int(200 / seconds(trial)) + 1))
        runs.append(peer(dataclasses.replace(work, samples=sizes[-1])))
    first = [seconds(run) for run in runs[:2]]
    rounds = [[seconds(run) for run in runs] for _ in range(repeats)]
    warm = [statistics.median(times) for times in zip(*rounds, strict=True)]
    ours, loop, numpy = (1e9 * t / (n * work.num_cells) for t, n in zip(warm, sizes, strict=True))
    return (
        f"| {name} | {ours:,.1f} | {loop:,.1f} | {numpy:,.0f} | **{loop / ours:.1f}** | "
        f"{numpy / ours:.1f} | {first[0] - warm[0]:.1f} / {first[1] - warm[1]:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--cores", type=int, help="use only this many cores (Linux)")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")
    if arguments.cores:  # before JAX starts its threads
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    jax.config.update("jax_enable_compilation_cache", False)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; ns a cell and sample\n")
    print("| Workload | depjax | optax loop | NumPy | × optax | × NumPy | Compile, s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.names or WORKLOADS:
        work = WORKLOADS[name]
        if arguments.quick:
            work = dataclasses.replace(work, samples=100)
        with jax.enable_x64(work.float64):
            print(measure(name, work, 1 if arguments.quick else arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
