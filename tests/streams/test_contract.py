"""The contract of a stream. A new stream adds a row to `STREAMS`.

A row is a config's `[stream]` table with an axis `x`, and a function of x that gives E[y_t] and
E[y_s·y_t] for the first four steps, in plain NumPy. y is a weighted sum of a sample's entries.
"""

import inspect
import itertools

import jax
import numpy as np
import pytest
import scipy.linalg
from small_graphs import KITE, quick_compilation  # noqa: F401

import depjax as dj
from depjax.base.axis import cells
from depjax.config import load_config
from depjax.testing import check_stream

VALUES = np.array([0.0, 1.0, 3.0])
NODES = np.array([0.0, 1.0, 3.0, -1.0, -3.0])
HIDDEN = np.array([[0.0, 0.9, 0.1], [0.0, 0.2, 0.8], [0.7, 0.0, 0.3]])
EDGES = KITE.adjacency().toarray().astype(float)
UNIFORM = np.full(3, 1 / 3)
STEPS = np.arange(1, 5)
LAGS = np.abs(STEPS[:, None] - STEPS)

CONFIG = """
seeds = {seeds}
samples = {checkpoints[3]}
checkpoints = {checkpoints}
problem = {{ loss = "parts.py:loss", init = 0.0 }}
methods.copy = {{ optimizer = "sgd", learning_rate = 1.0 }}  # so that θ_(t+1) = y_t
measures.y = {{ use = "Parameters" }}
[stream]
{table}
"""
PARTS = """
import equinox as eqx, jax, jax.numpy as jnp

def loss(params, sample):
    entries = jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(sample)])
    return (params - entries @ jnp.arange(1.0, len(entries) + 1)) ** 2 / 2

def drift(key, state, params):
    return state / 2 + jax.random.normal(key)

class Tilt(eqx.Module):
    strength: float

    def __call__(self, params):
        return jax.nn.softmax(jnp.eye(3) + self.strength * params * jnp.arange(3.0)[None])
"""


def finite(matrix, values, law, steps=4):
    """The moments of a chain that starts from `law`; `matrix` may be a function of the step."""
    matrices = [matrix(t) if callable(matrix) else matrix for t in range(1, steps + 1)]
    means, products = np.zeros(steps), np.zeros((steps, steps))
    for s in range(steps):
        law = law @ matrices[s]
        means[s], joint = law @ values, law * values
        for t in range(s, steps):
            joint = joint if t == s else joint @ matrices[t]
            products[s, t] = products[t, s] = joint @ values
    return means, products


def settled(matrix, values):
    return finite(matrix, values, np.linalg.matrix_power(matrix, 1000)[0])


def stationary(mean, covariance):
    return np.full(4, mean), covariance + mean**2


def refresh(m):
    return (1 - 1 / m) * np.eye(3) + 1 / (3 * m)


def metropolis(target, values=NODES):
    proposal = EDGES / EDGES.sum(1, keepdims=True)
    flow = target[:, None] * proposal
    moves = np.minimum(flow, flow.T) / target[:, None]
    return settled(moves + np.diag(1 - moves.sum(1)), values)


def scale_mixture(exponent):
    scales = np.arange(30)
    weights = 2.0 ** (-exponent * scales) / np.sum(2.0 ** (-exponent * scales))
    shared = (1 - 2.0**-scales) ** LAGS[..., None] @ weights**2
    return stationary(VALUES.mean(), VALUES.var() * np.where(LAGS == 0, 1, shared))


def tilted(strength):
    """θ is the last sample, so row i of the kernel is read at θ = values[i]."""
    odds = np.exp(np.eye(3) + strength * np.outer(VALUES, np.arange(3)))
    return finite(odds / odds.sum(1, keepdims=True), VALUES, np.eye(3)[0])


def autoregression(a):
    """From the moving-average form of x_t = A₁·x_(t−1) + A₂·x_(t−2) + ε_t."""
    first, second = np.array([[a, 0.3], [0.0, -a]]), np.array([[0.0, 0.0], [0.4, 0.1]])
    responses = [np.zeros((2, 2)), np.eye(2)]
    for _ in range(500):
        responses.append(first @ responses[-1] + second @ responses[-2])
    rows = np.array([1.0, 2.0]) @ np.array(responses)
    noise = np.array([[1.0, 0.5], [0.5, 2.0]])
    lagged = [np.sum(rows[k : k + 490] @ noise * rows[:490]) for k in range(4)]
    return stationary(1.0 - 2.0, scipy.linalg.toeplitz(lagged))


def batched(m):
    means, products = finite(refresh(m), VALUES, UNIFORM, steps=12)
    average = np.kron(np.eye(4), UNIFORM)
    return average @ means, average @ products @ average.T


def parallel(m):
    """The mean of two independent chains."""
    (a, aa), (b, bb) = finite(refresh(m), VALUES, UNIFORM), finite(refresh(4), 2 * VALUES, UNIFORM)
    return (a + b) / 2, (aa + bb + np.outer(a, b) + np.outer(b, a)) / 4


def motif(kind, node):
    """From the enumerated kernel, which test_motifs.py checks against its definition."""
    chain = kind(KITE, k=3)
    start = np.all(chain.all_walks() == {1: [1, 0, 2], 4: [4, 3, 4]}[node], axis=1)
    listed = chain.as_markov_chain()
    return finite(listed.matrix().toarray(), listed.values @ np.arange(1, 10), start * 1.0)


def over_paths(paths):
    """The moments of a list of (probability, four values)."""
    chance, y = map(np.array, zip(*paths, strict=True))
    return chance @ y, y.T @ (chance[:, None] * y)


def shuffled(reshuffle):
    orders = list(itertools.permutations(VALUES))
    return over_paths((1 / 36, [*a, (b if reshuffle else a)[0]]) for a in orders for b in orders)


def non_backtracking(scale):
    def chance(back, here, onward):
        degree = EDGES[here].sum()
        return EDGES[here, onward] * (1 if degree == 1 else (onward != back) / (degree - 1))

    return over_paths(
        (
            EDGES[path[:2]] / EDGES.sum() * np.prod([chance(*path[t : t + 3]) for t in range(3)]),
            scale * NODES[list(path[1:])],
        )
        for path in itertools.product(range(5), repeat=5)
    )


def self_repellent(strength):
    target, proposal = np.array([1, 1, 1, 2, 3]), EDGES / EDGES.sum(1, keepdims=True)

    def chance(path, t):
        counts = 1 + np.bincount(np.array(path[1 : t + 1], int), minlength=5)
        aim = target * (counts / target) ** -strength
        moves = np.minimum(proposal[path[t]], aim * proposal[:, path[t]] / aim[path[t]])
        return moves[path[t + 1]] if path[t + 1] != path[t] else 1 - moves.sum()

    return over_paths(
        (np.prod([chance((3, *path), t) for t in range(4)]), NODES[list(path)])
        for path in itertools.product(range(5), repeat=4)
    )


def spread(last):
    """Each of the sorted rows 0, 1 and 3 is cut in 3 + last parts, and a node takes 3 a weight."""
    target = np.array([1, 1, 1, 1, int(last) - 1])
    held = np.split(np.repeat(VALUES, target.sum()), 3 * np.cumsum(target)[:-1])
    means, products = metropolis(target, np.array([rows.mean() for rows in held]))
    np.fill_diagonal(products, np.mean(VALUES**2))
    return means, products


def drifting(start):
    weights = np.tril(0.5**LAGS)
    return start * 0.5**STEPS, weights @ weights.T + start**2 * np.outer(0.5**STEPS, 0.5**STEPS)


def axis(values):
    return f'{{ name = "x", sweep = {values} }}'


ON_VALUES = f"values = {VALUES.tolist()}"
ON_KITE = 'graph = { use = "read_graph", path = "kite.txt" }'
INNER = f'stream = {{ use = "Refresh", {ON_VALUES}, relaxation_time = {axis([1, 8])} }}'
WALKS = f"{ON_KITE}; k = 3; start = {axis('{ 1 = [1, 0, 2], 4 = [4, 3, 4] }')}"
STREAMS = {
    "IID": (
        f"values = {axis('{ 1 = [0.0, 1.0, 3.0], 2 = [0.0, 2.0, 6.0] }')}",
        lambda x: finite(refresh(1), x * VALUES, UNIFORM),
    ),
    "Refresh": (
        f"{ON_VALUES}; relaxation_time = {axis([1.5, 8])}",
        lambda m: finite(refresh(m), VALUES, UNIFORM),
    ),
    "MarkovChain": (
        "values = [2.0, -1.0, 2.0]; transition = "
        + axis(f"{{ 0 = {HIDDEN.tolist()}, 1 = {np.roll(HIDDEN, 1, axis=1).tolist()} }}"),
        lambda shift: settled(np.roll(HIDDEN, int(shift), axis=1), np.array([2.0, -1.0, 2.0])),
    ),
    "RandomWalk": (
        f"{ON_KITE}; values = {NODES.tolist()}; start = {axis([1, 4])}",
        lambda node: finite(EDGES / EDGES.sum(1)[:, None], NODES, np.eye(5)[int(node)]),
    ),
    "MetropolisWalk": (
        f"{ON_KITE}; values = {NODES.tolist()}; "
        f"target = {axis('{ 2 = [1, 1, 1, 1, 2], 9 = [1, 1, 1, 1, 9] }')}",
        lambda last: metropolis(np.array([1, 1, 1, 1, last])),
    ),
    "NonBacktrackingWalk": (
        f"{ON_KITE}; values = " + axis(f"{{ 1 = {NODES.tolist()}, 2 = {(2 * NODES).tolist()} }}"),
        non_backtracking,
    ),
    "SelfRepellentWalk": (
        f"{ON_KITE}; values = {NODES.tolist()}; target = [1, 1, 1, 2, 3]; start = 3; "
        f"strength = {axis([0, 3])}",
        self_repellent,
    ),
    "Spread": (
        f"{ON_KITE}; values = [3.0, 0.0, 1.0]; sort_by = [9, 7, 8]; "
        f"target = {axis('{ 2 = [1, 1, 1, 1, 1], 5 = [1, 1, 1, 1, 4] }')}",
        spread,
    ),
    "Shuffle": (f"{ON_VALUES}; reshuffle = {axis('{ 0 = false, 1 = true }')}", shuffled),
    "KernelChain": (f'kernel = "parts.py:drift"; start = {axis([0.0, 4.0])}', drifting),
    "Recorded": (
        f"{ON_VALUES}; first = {axis([0, 2])}",
        lambda first: finite(np.roll(np.eye(3), 1, axis=1), VALUES, np.eye(3)[int(first) - 1]),
    ),
    "AutoRegressive": (
        f"correlation = {axis([-0.5, 0.8])}; shape = 2; mean = [1.0, -1.0]; scale = [2.0, 0.5]",
        lambda a: stationary(1.0 - 2.0, (2.0**2 + 1.0**2) * a**LAGS),
    ),
    "VectorAutoRegressive": (
        "covariance = [[1.0, 0.5], [0.5, 2.0]]; mean = [1.0, -1.0]; coefficients = "
        + axis(
            '{ "-0.5" = [[[-0.5, 0.3], [0, 0.5]], [[0, 0], [0.4, 0.1]]], '
            '"0.5" = [[[0.5, 0.3], [0, -0.5]], [[0, 0], [0.4, 0.1]]] }'
        ),
        autoregression,
    ),
    "SlowingChain": (
        f"{ON_VALUES}; exponent = {axis([0.0, 0.75])}",
        lambda exponent: finite(lambda t: refresh(t**exponent), VALUES, UNIFORM),
    ),
    "ScaleMixture": (
        f"{ON_VALUES}; exponent = {axis([0.25, 1.0])}",
        scale_mixture,
    ),
    "StateDependentChain": (
        f'{ON_VALUES}; start = 0; kernel.use = "parts.py:Tilt"; '
        f"kernel.strength = {axis([-1, 0.5])}",
        tilted,
    ),
    "PivotChain": (WALKS, lambda node: motif(dj.PivotChain, node)),
    "GlauberChain": (WALKS, lambda node: motif(dj.GlauberChain, node)),
    "Batched": (f"{INNER}; n = 3", batched),
    "Parallel": (
        f'stream = [{{ use = "Refresh", {ON_VALUES}, relaxation_time = {axis([1, 8])} }}, '
        '{ use = "Refresh", values = [0.0, 2.0, 6.0], relaxation_time = 4 }]',
        parallel,
    ),
    "Reference": (f"{INNER}; size = 64", lambda m: finite(refresh(m), VALUES, UNIFORM)),
    "Indexed": (INNER, lambda m: finite(refresh(m), VALUES + 2 * np.arange(3) + 3 / 3, UNIFORM)),
}
SLOW = {"KernelChain", "NonBacktrackingWalk", "SelfRepellentWalk", "Shuffle", "Spread"}


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else []) for name in STREAMS
    ]
)
def name(request):
    return request.param


@pytest.fixture
def config(name, tmp_path):
    table = f'use = "{name}"; {STREAMS[name][0]}'.replace("; ", "\n")
    checkpoints = (STEPS * (3 if name == "Batched" else 1)).tolist()
    (tmp_path / "parts.py").write_text(PARTS)
    seeds = 256 if name in ("PivotChain", "GlauberChain") else 1024  # their noise is costly
    text = CONFIG.format(table=table, checkpoints=checkpoints, seeds=seeds)
    (tmp_path / "run.toml").write_text(text, "utf-8")
    np.savetxt(tmp_path / "kite.txt", np.argwhere(np.triu(EDGES)), "%d")
    return load_config(tmp_path / "run.toml")


def test_every_stream_has_a_row():
    exported = {name: getattr(dj.streams, name) for name in dj.streams.__all__}
    classes = {n: c for n, c in exported.items() if inspect.isclass(c) and hasattr(c, "step")}
    assert {name for name, kind in classes.items() if not inspect.isabstract(kind)} == set(STREAMS)


@pytest.mark.slow
def test_a_sweep_from_a_config_has_the_exact_moments_at_each_value_of_an_axis(name, config):
    result = config.run(progress=False)["copy"]["y"]
    assert result.sizes["x"] == 2
    for label in result.x.values:
        y = result.sel(x=label).transpose("seed", "samples").values.astype(float)
        for drawn, exact in zip(
            (y, y[:, :, None] * y[:, None, :]), STREAMS[name][1](float(label)), strict=True
        ):
            margin = 5 * drawn.std(axis=0) / np.sqrt(len(y)) + 1e-5
            np.testing.assert_array_less(np.abs(drawn.mean(axis=0) - exact), margin)


@pytest.mark.slow
def test_the_checks_for_users_pass(config):
    *_, stream = cells(config.stream)
    check_stream(stream, params=0.5, burn_in=32, runs=512)


def test_a_step_keeps_the_type_of_its_state_in_float64(config, x64):
    *_, stream = cells(config.stream)

    def one_step(key):
        state = stream.init(key)
        return state, *stream.step(key, state, 0.5)

    before, sample, after = jax.eval_shape(one_step, jax.random.key(0))
    assert jax.tree.leaves(before) == jax.tree.leaves(after)
    assert {x.dtype.name for x in jax.tree.leaves(sample)} <= {"float64", "float32", "int32"}
