"""Time Adam on a ball and on a simplex, which need a weighted projection, against Adam on a box.

python experiments/benchmark_optimizers.py
"""

import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer

import depjax as dj
from depjax.base import Set

CONSTANTS = [0.003, 0.01, 0.03, 0.1]
SEEDS = 16
SETS = {"box": dj.Box(-0.1, 0.1), "ball": dj.Ball(0.5), "simplex": dj.Simplex(1.0)}


def loss(params: jax.Array, sample: tuple[jax.Array, jax.Array]) -> jax.Array:
    """The logistic loss of one row."""
    features, label = sample
    return jax.nn.softplus(-label * (features @ params))


def seconds(constraint: Set, size: int, samples: int) -> float:
    """The CPU time of one sweep on a logistic regression whose minimiser lies outside the set."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(512, size))
    labels = np.sign(features @ rng.normal(size=size) + rng.normal(size=512))
    problem = dj.Problem(loss, constraint.project(jnp.zeros(size)), constraint)
    adam = dj.Gradient(optax.adam, learning_rate=dj.InverseSqrt(dj.Axis("c", CONSTANTS)))
    started = time.process_time()
    dj.sweep(
        problem,
        dj.IID((features, labels)),
        {"adam": adam},
        {"f": dj.Objective()},
        seeds=SEEDS,
        samples=samples,
        checkpoints=[samples],
    )
    return time.process_time() - started


def main(samples: int = 200_000, repeats: int = 3) -> None:
    """Print the CPU time of one step of one run, and its ratio to that on the box."""
    print("| Parameters | " + " | ".join(SETS) + " |\n|--:|" + "--:|" * len(SETS))
    for size in (8, 100):
        times = {}
        for name, constraint in SETS.items():
            seconds(constraint, size, samples)  # compiles
            taken = statistics.median(seconds(constraint, size, samples) for _ in range(repeats))
            times[name] = 1e9 * taken / (samples * SEEDS * len(CONSTANTS))
        cells = (f"{value:.0f} ns ({value / times['box']:.1f}×)" for value in times.values())
        print(f"| {size} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    typer.run(main)
