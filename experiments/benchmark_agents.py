"""Federated TD with 100 agents beside a careful JAX script, and how time and memory grow.

    python experiments/benchmark_agents.py [--quick] [--repeats N] [speed] [growth]

Each agent has a random environment of its own. Both programs run projected TD(0) in float32, share
one path of the chains among the step sizes, and read the distance to the solution 20 times.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import depjax as dj

STATES, FEATURES, BRANCHING, DISCOUNT, RADIUS = 30, 8, 3, 0.9, 3.0
SEEDS, RATES, STRETCH = 8, np.array([0.02, 0.05, 0.1, 0.2]), 200
"""The script draws the random numbers of `STRETCH` steps at a time."""

Run = Callable[[], np.ndarray]
"""Returns the distances as (seed, step size, checkpoint)."""


def environment(rng: np.random.Generator) -> scipy.sparse.csr_array:
    """Each state leads to the next one and to some random ones, which may coincide."""
    targets = np.column_stack([np.roll(range(STATES), -1), rng.integers(STATES, size=(STATES, 2))])
    odds = rng.dirichlet(np.ones(BRANCHING), STATES)
    sources = np.repeat(range(STATES), BRANCHING)
    return scipy.sparse.csr_array((odds.ravel(), (sources, targets.ravel())), (STATES, STATES))


def ring(agents: int, reach: int) -> dj.Graph:
    """Each agent is joined to the `reach` next ones."""
    first, hop = np.indices((agents, reach)).reshape(2, -1)
    return dj.Graph.from_edges(np.column_stack([first, (first + hop + 1) % agents]))


class Workload:
    """Agents in up to 100 different environments, with common rewards and features."""

    def __init__(self, agents: int, samples: int) -> None:
        rng = np.random.default_rng(0)
        self.chains = [environment(rng) for _ in range(min(agents, 100))]
        self.rewards, features = rng.random(STATES), rng.normal(size=(STATES, FEATURES))
        self.features = features / np.linalg.norm(features, axis=1, keepdims=True)
        streams = list(map(dj.problems.Moves, self.chains))
        self.stream = dj.streams.Parallel([streams[i % 100] for i in range(agents)])
        self.problem = dj.problems.PolicyEvaluation(
            self.chains[0], self.rewards, self.features, DISCOUNT, RADIUS
        ).under(self.stream)
        self.checkpoints = STRETCH * np.unique(np.geomspace(1, samples // STRETCH, 20).astype(int))

    def with_depjax(self, period: int, network: dj.Graph | None, corrected: bool) -> Run:
        sgd = dj.Gradient(dj.sgd, learning_rate=dj.Axis("rate", RATES))
        methods = {"td": dj.methods.Local(sgd, period, network, corrected)}
        parts = self.problem, self.stream, methods, {"error": dj.theory.Distance()}
        ends = self.checkpoints.tolist()

        def run() -> np.ndarray:
            result = dj.sweep(
                *parts, seeds=SEEDS, samples=ends[-1], checkpoints=ends, progress=False
            )
            return np.asarray(result["td/error"])

        return run

    def as_script(self, period: int, network: dj.Graph | None, corrected: bool) -> Run:
        """One `jit` of nested `vmap`s and loops, with sparse tables passed as arguments."""
        agents, dense = len(self.chains), np.stack([chain.toarray() for chain in self.chains])
        targets = np.argsort(-dense, axis=2)[..., :BRANCHING].astype(np.int32)
        cuts = np.take_along_axis(dense, targets, 2).cumsum(axis=2)[..., :-1]
        mixing = None
        if network is not None:
            links = network.adjacency().toarray()
            mixing = links / (1 + np.maximum.outer(network.degrees, network.degrees))
            mixing += np.diag(1 - mixing.sum(axis=1))
        spans = np.stack([[0, *self.checkpoints[:-1]], self.checkpoints], 1) // STRETCH

        def cell(key: jax.Array, rate: jax.Array, tables: tuple) -> jax.Array:
            targets, cuts, features, rewards, mixing, solution = tables
            everyone = jnp.arange(agents)

            def step(carry: tuple, uniforms: jax.Array) -> tuple[tuple, None]:
                points, xi, here = carry
                choice = jnp.sum(uniforms[:, None] > cuts[everyone, here], axis=1)
                there = targets[everyone, here, choice]
                slopes = features[here] - DISCOUNT * features[there]
                errors = jnp.sum(slopes * points, axis=1) - rewards[here]
                direction = errors[:, None] * features[here]
                points = points - rate * (direction + xi if corrected else direction)
                lengths = jnp.linalg.norm(points, axis=1, keepdims=True)
                return (points * (RADIUS / jnp.maximum(lengths, RADIUS)), xi, there), None

            def one_round(carry: tuple, uniforms: jax.Array) -> tuple[tuple, None]:
                (points, xi, here), _ = jax.lax.scan(step, carry, uniforms)
                mixed = points.mean(axis=0, keepdims=True) if mixing is None else mixing @ points
                xi = xi + (points - mixed) / (rate * period) if corrected else xi
                return (jnp.broadcast_to(mixed, points.shape), xi, here), None

            def stretch(number: jax.Array, carry: tuple) -> tuple:
                shape = STRETCH // period, period, agents
                uniforms = jax.random.uniform(jax.random.fold_in(key, number), shape)
                return jax.lax.scan(one_round, carry, uniforms)[0]

            def to_checkpoint(carry: tuple, span: jax.Array) -> tuple[tuple, jax.Array]:
                carry = jax.lax.fori_loop(span[0], span[1], stretch, carry)
                return carry, jnp.linalg.norm(carry[0].mean(axis=0) - solution)

            zeros = jnp.zeros((agents, FEATURES))
            first = (
                zeros,
                zeros if corrected else None,
                jax.random.randint(key, (agents,), 0, STATES),
            )
            return jax.lax.scan(to_checkpoint, first, spans)[1]

        grid = jax.jit(jax.vmap(jax.vmap(cell, (None, 0, None)), (0, None, None)))
        keys = jax.random.split(jax.random.key(0), SEEDS)
        tables = targets, cuts, self.features, self.rewards, mixing, self.problem.solution
        return lambda: np.asarray(grid(keys, RATES, tables))


def warm_seconds(runs: list[Run], repeats: int) -> list[float]:
    """The programs take turns, so that a drift in the machine's speed hits all alike."""

    def seconds(run: Run) -> float:
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    rounds = [list(map(seconds, runs)) for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def speed(samples: int, repeats: int) -> None:
    work = Workload(100, samples)
    print("| 100 agents | Script, s | depjax, s | Ratio |\n|---|--:|--:|--:|")
    for name, settings in [
        ("Server, every 10 steps", (10, None, False)),
        ("The same, corrected", (10, None, True)),
        ("Gossip on 200 edges, every step", (1, ring(100, 2), False)),
    ]:
        runs = [work.as_script(*settings), work.with_depjax(*settings)]
        theirs, ours = (run().mean(axis=(0, 2)) for run in runs)
        if not np.allclose(ours, theirs, rtol=0.2):
            sys.exit(f"{name}: the two programs disagree:\n{ours}\n{theirs}")
        script, depjax = warm_seconds(runs, repeats)
        print(f"| {name} | {script:.2f} | {depjax:.2f} | **{script / depjax:.1f}** |", flush=True)


def one_size(agents: int, reach: int, samples: int) -> None:
    """Print the seconds of a warm sweep, and this process's peak memory in megabytes."""
    run = Workload(agents, samples).with_depjax(1, ring(agents, reach) if reach else None, False)
    run()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        json.dumps([*warm_seconds([run], 1), peak / (2**20 if sys.platform == "darwin" else 2**10)])
    )


def growth(sizes: list[tuple[int, int]], samples: int) -> None:
    """A fresh process for each size. Linear growth leaves the time for each unit level."""
    print("| Agents | Edges | Seconds | ns a step, agent and edge | Peak MB |")
    print("|--:|--:|--:|--:|--:|")
    for agents, reach in sizes:
        command = [sys.executable, __file__, "--size", *map(str, (agents, reach, samples))]
        seconds, peak = json.loads(subprocess.check_output(command))
        each = 1e9 * seconds / (SEEDS * len(RATES) * samples * agents * (1 + reach))
        row = f"| {agents:,} | {agents * reach:,} | {seconds:.2f} | {each:.1f} | {peak:,.0f} |"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="speed, growth")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--size", type=int, nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {"speed", "growth"}:
        parser.error(f"there is no part {min(unknown)!r}")
    if arguments.size:
        return one_size(*arguments.size)
    # Growth comes first, because a process starts with the peak memory of its parent.
    if "growth" in arguments.parts or not arguments.parts:
        sizes = [(n, reach) for reach in (0, 2) for n in (400, 1600, 6400)] + [(1600, 8)]
        growth(*(([(400, 2)], 200) if arguments.quick else (sizes, 400)))
        print()
    if "speed" in arguments.parts or not arguments.parts:
        speed(*((400, 1) if arguments.quick else (50_000, arguments.repeats)))


if __name__ == "__main__":
    main()
