"""Three sweeps on a user's own loss and data, each with depjax, as a careful script and in C.

All run projected SGD with steps c/√t on the box ±1.5 under four refresh chains, in float32, and
take the gradient mapping at 41 checkpoints. Run as a script, this is one fresh process:

    python experiments/workloads.py logistic depjax

prints when its first sweep ended, how long a second one took, and some readings.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

BOUND = 1.5
RELAXATION_TIMES = np.array([1.0, 4.0, 16.0, 64.0])


class Workload(NamedTuple):
    """A loss with its start and its rows of data, and the size of the sweep."""

    loss: Callable[[Any, Any], jax.Array]
    init: Any
    data: Any
    smoothness: float
    seeds: int
    constants: int
    checkpoints: np.ndarray

    @property
    def rates(self) -> np.ndarray:
        """The step constants c."""
        return np.geomspace(0.01, 0.3, self.constants)


def spread(samples: int) -> np.ndarray:
    """41 checkpoints, evenly spaced on a logarithmic scale."""
    return np.geomspace(10, samples, 41).round().astype(int)


def quartic() -> Workload:
    """Eight parameters, and sixteen states that shift the gradient."""

    def loss(w: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.sum(w**2 / 2 - w**4 / 12 + w * x)

    states = np.random.default_rng(0).choice([-1, 1], (16, 8)).astype(np.float32)
    return Workload(loss, np.ones(8, np.float32), states, 1.25, 32, 8, spread(100_000))


def logistic(rows: int = 8124, features: int = 112) -> Workload:
    """With a nonconvex penalty, on the mushrooms table if `DEPJAX_DATA` has it, or one like it."""

    def loss(w: jax.Array, row: tuple[jax.Array, jax.Array]) -> jax.Array:
        x, y = row
        return jax.nn.softplus(-y * (x @ w)) + 0.01 * jnp.sum(w**2 / (1 + w**2))

    rng, file = (
        np.random.default_rng(0),
        Path(os.environ.get("DEPJAX_DATA", ""), "libsvm/mushrooms"),
    )
    if (rows, features) == (8124, 112) and file.is_file():
        x, y = np.zeros((rows, features), np.float32), np.zeros(rows, np.float32)
        for row, (label, *entries) in enumerate(map(str.split, file.read_text().splitlines())):
            x[row, [int(entry.partition(":")[0]) - 1 for entry in entries]] = 1
            y[row] = 2 * int(label) - 3
    else:
        x = (rng.random((rows, features), np.float32) < 21 / features).astype(np.float32)
        y = np.sign(x @ rng.normal(size=features) + rng.normal(size=rows)).astype(np.float32)
    return Workload(loss, np.zeros(features, np.float32), (x, y), 3.0, 16, 8, spread(50_000))


def network(rows: int = 2000, width: int = 32) -> Workload:
    """Regression by a tanh network with 16 inputs and one hidden layer."""

    def loss(p: dict[str, jax.Array], row: tuple[jax.Array, jax.Array]) -> jax.Array:
        x, y = row
        return (jnp.tanh(x @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"] - y) ** 2 / 2

    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 16)).astype(np.float32)
    y = (np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 2 + rng.normal(size=rows) / 10).astype(np.float32)
    shapes = {"w1": (16, width), "b1": (width,), "w2": (width,), "b2": ()}
    scales = {"w1": 1 / 4, "b1": 0.0, "w2": width**-0.5, "b2": 0.0}
    init = {k: np.asarray(scales[k] * rng.normal(size=n), np.float32) for k, n in shapes.items()}
    return Workload(loss, init, (x, y), 50.0, 8, 6, spread(20_000))


WORKLOADS: dict[str, Callable[..., Workload]] = {
    f.__name__: f for f in (quartic, logistic, network)
}


def with_depjax(work: Workload, measure: str = "GradientMapping") -> Callable[[], np.ndarray]:
    """The sweep as a user of depjax writes it. It returns (seed, chain, constant, checkpoint)."""
    import depjax as dj

    def run() -> np.ndarray:
        problem = dj.Problem(work.loss, work.init, dj.Box(-BOUND, BOUND), work.smoothness)
        stream = dj.Refresh(work.data, dj.Axis("m", RELAXATION_TIMES))
        method = dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(dj.Axis("c", work.rates)))
        sizes: Any = {
            "seeds": work.seeds,
            "samples": work.checkpoints[-1],
            "checkpoints": work.checkpoints,
        }
        result = dj.sweep(problem, stream, {"psgd": method}, {"g": getattr(dj, measure)()}, **sizes)
        return np.asarray(result["psgd"]["g"])

    return run


def as_script(work: Workload) -> Callable[[], np.ndarray]:
    """The same as one `jit` of nested `vmap`s, with the data passed as an argument."""
    gamma, rows = 1 / (2 * work.smoothness), len(jax.tree.leaves(work.data)[0])
    spans = np.stack([[0, *work.checkpoints[:-1]], work.checkpoints], 1)

    def descend(params: Any, gradient: Any, rate: Any) -> Any:
        return jax.tree.map(lambda w, g: jnp.clip(w - rate * g, -BOUND, BOUND), params, gradient)

    def mapping(params: Any, data: Any) -> jax.Array:
        gradient = jax.grad(lambda p: jax.vmap(work.loss, (None, 0))(p, data).mean())(params)
        moves = jax.tree.map(jnp.subtract, params, descend(params, gradient, gamma))
        return jnp.sqrt(sum(jnp.sum(move**2) for move in jax.tree.leaves(moves))) / gamma

    def cell(key: jax.Array, m: Any, c: Any, data: Any) -> jax.Array:
        def step(t: jax.Array, carry: Any) -> Any:
            params, state, key = carry
            key, coin, fresh = jax.random.split(key, 3)
            redraws = jax.random.uniform(coin) < 1 / m
            state = jnp.where(redraws, jax.random.randint(fresh, (), 0, rows), state)
            gradient = jax.grad(work.loss)(params, jax.tree.map(lambda x: x[state], data))
            return descend(params, gradient, c / jnp.sqrt(t + 1.0)), state, key

        def stretch(carry: Any, span: Any) -> tuple[Any, jax.Array]:
            carry = jax.lax.fori_loop(span[0], span[1], step, carry)
            return carry, mapping(carry[0], data)

        key, first = jax.random.split(key)
        return jax.lax.scan(
            stretch, (work.init, jax.random.randint(first, (), 0, rows), key), spans
        )[1]

    @jax.jit
    def grid(data: Any) -> jax.Array:
        cells = jax.vmap(jax.vmap(cell, (None, None, 0, None)), (None, 0, None, None))
        keys = jax.random.split(jax.random.key(0), work.seeds)
        return jax.vmap(cells, (0, None, None, None))(keys, RELAXATION_TIMES, work.rates, data)

    return lambda: np.asarray(grid(work.data))


def in_c(work: Workload, name: str) -> Callable[[], np.ndarray]:
    """The same from `limit.c`, with a thread for each core. It needs gcc."""
    import concurrent.futures
    import ctypes
    import subprocess
    import tempfile

    def floats(array: Any, padding: int = 0) -> np.ndarray:
        return np.pad(np.ravel(array).astype(np.float32), (0, padding))

    x, y = work.data if isinstance(work.data, tuple) else (work.data, work.data[:, 0])
    leaves = [work.init[k] for k in ("b1", "w1", "w2", "b2")] if name == "network" else [work.init]
    init = np.concatenate(list(map(floats, leaves)))
    init = floats(init, -len(init) % 16 if name == "network" else 0)
    sizes = {"D": x.shape[1], "P": len(init), "M": len(RELAXATION_TIMES), "C": work.constants}
    flags = ["-Ofast", "-march=native", "-mprefer-vector-width=512", "-funroll-loops"]
    flags += ["-fopenmp-simd", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        macros = [f"-D{name}", *(f"-D{key}={size}" for key, size in sizes.items())]
        files = [str(Path(__file__).with_name("limit.c")), "-o", f"{folder}/limit.so"]
        subprocess.run(["gcc", *flags, *macros, *files, "-lm"], check=True)
        library = ctypes.CDLL(f"{folder}/limit.so")
    data = [init.ctypes, floats(x, 64 * x.shape[1]).ctypes, floats(y, 64).ctypes, len(x)]
    grid = [floats(RELAXATION_TIMES).ctypes, floats(work.rates).ctypes]
    stops = [work.checkpoints.astype(np.int32).ctypes, len(work.checkpoints)]
    gamma = ctypes.c_float(1 / (2 * work.smoothness))

    def one(seed: int) -> np.ndarray:
        out = np.empty((sizes["M"], sizes["C"], len(work.checkpoints)), np.float32)
        library.run(seed, *data, *grid, *stops, gamma, out.ctypes)
        return out

    def run() -> np.ndarray:
        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return np.stack(list(pool.map(one, range(work.seeds))))

    return run


def main(name: str, program: str) -> None:
    """`program` is "script", "c", "depjax", or "moreau" for depjax with `MoreauGradient`."""
    work = WORKLOADS[name]()
    if program == "script":
        run = as_script(work)
    elif program == "c":
        run = in_c(work, name)
    else:
        run = with_depjax(work, "MoreauGradient" if program == "moreau" else "GradientMapping")
    readings, ended = run(), time.time()
    run()
    found = {"ended": ended, "warm": time.time() - ended, "device": jax.default_backend()}
    early, level = readings[..., :10].ravel().tolist(), float(np.log(readings).mean())
    print(json.dumps(found | {"early": early, "level": level}))


if __name__ == "__main__":
    main(*sys.argv[1:])
