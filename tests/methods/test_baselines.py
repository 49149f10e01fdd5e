"""Each baseline against a NumPy version that loops over updates, as its source does."""

import tomllib
from importlib.resources import files

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import depjax as dj
from depjax.base.axis import find_axes
from depjax.base.tracing import propagate
from depjax.methods import (
    MCSAG,
    MLMC,
    RMISO,
    SRMM,
    Averaged,
    DataDrop,
    MiniBatch,
    RandomizedBatching,
    Replay,
    ReverseReplay,
    Romberg,
)
from depjax.testing.contract import random_keys

N, C = 200, 0.4
START = np.array([0.3, -0.2, 0.1])
STATES = np.array([[2.0, 0.5, -0.3], [0.4, -1.0, 0.2], [1.5, 0.3, -2.0], [0.9, 0.0, 0.7]])
PI = np.array([0.1, 0.2, 0.3, 0.4])
VISITS = np.random.default_rng(0).choice(4, N, p=PI)
DATA = STATES[VISITS] + np.random.default_rng(1).normal(0, 0.3, (N, 3))


def loss(params, sample):
    return jnp.sum((params - sample) ** 2 / 2 + jnp.cos(params * sample))


def gradient(params, sample):
    return params - sample - sample * np.sin(params * sample)


def clip(x, step):
    return np.clip(x, -0.5, 0.5)


def shrink(x, step):
    return np.sign(x) * np.maximum(np.abs(x) - 0.2 * step, 0)


BOX = dj.Problem(loss, START, dj.Box(-0.5, 0.5))
REGULARIZED = pytest.mark.parametrize(
    ("problem", "prox"),
    [(BOX, clip), (dj.Problem(loss, START, dj.L1(0.2)), shrink)],
    ids=["box", "l1"],
)
SGD = dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(C))


def keys(n):
    return random_keys(0, n)


@eqx.filter_jit
def run(method, problem, samples):
    """The parameters, state, output weight and extrapolated point after every sample."""

    def step(carry, row):
        params, state = carry = method.step(problem, row[0], *carry, row[1])
        return carry, (*carry, method.output_weight(state), method.extrapolate(params, state))

    params = problem.initial(None)
    state = method.init(problem, params, jax.tree.map(lambda x: x[0], samples))
    rows = (keys(len(jax.tree.leaves(samples)[0])), samples)
    return jax.lax.scan(step, (params, state), rows)[1]


def descend(blocks, prox, adagrad=False):
    """Follow `blocks` of (samples spent, estimator); return the iterate after every sample."""
    params, path, squares = START, [], 1e-8
    for k, (spent, estimate) in enumerate(blocks, 1):
        g = estimate(params)
        squares += g @ g
        step = C / np.sqrt(squares if adagrad else k)
        path += [params] * (spent - 1)
        params = prox(params - step * g, step)
        path.append(params)
    return np.array((path + [params] * N)[:N])


def mean_over(samples):
    return lambda params: np.mean([gradient(params, x) for x in samples], axis=0)


def assert_path(actual, expected):
    assert len(np.unique(expected, axis=0)) > 10
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


@REGULARIZED
def test_mini_batch(x64, problem, prox):
    blocks = [(7, mean_over(DATA[t : t + 7])) for t in range(0, N - 6, 7)]
    assert_path(run(MiniBatch(SGD, 7), problem, DATA)[0], descend(blocks, prox))


def test_data_drop(x64):
    blocks = [(7, mean_over([x])) for x in DATA[6::7]]
    assert_path(run(DataDrop(SGD, 7), BOX, DATA)[0], descend(blocks, clip))


@pytest.mark.slow
def test_replay(x64):
    filled = np.minimum(np.arange(1, N + 1), 5)
    slots = jax.jit(jax.vmap(lambda key, n: jax.random.randint(key, (), 0, n, jnp.int32)))
    buffer, blocks = {}, []
    for t, slot in enumerate(np.asarray(slots(keys(N), filled))):
        buffer[t % 5] = DATA[t]
        blocks.append((1, mean_over([buffer[slot]])))
    assert_path(run(Replay(SGD, 5), BOX, DATA)[0], descend(blocks, clip))


@pytest.mark.parametrize(("size", "gap"), [(5, 0), (5, 3), (1, 2)])
def test_reverse_replay(x64, size, gap):
    span, blocks = size + gap, []
    for start in range(0, N - span + 1, span):
        for i, x in enumerate(DATA[start + gap : start + span][::-1]):
            wait = 0 if i else gap if start else span
            blocks.append((1 + wait, mean_over([x])))
    assert_path(run(ReverseReplay(SGD, size, gap), BOX, DATA)[0], descend(blocks, clip))


@pytest.mark.parametrize(("size", "adagrad"), [(1, True), (3, False)], ids=["mag", "randomized"])
@pytest.mark.slow
def test_multilevel(x64, size, adagrad):
    def multilevel(block, multiple):
        first, half, whole = (mean_over(block[:n]) for n in (size, len(block) // 2, len(block)))
        return first if multiple == 1 else lambda p: first(p) + multiple * (whole(p) - half(p))

    words = np.asarray(jax.jit(jax.vmap(lambda k: jax.random.bits(k, (), jnp.uint32)))(keys(N)))
    t, blocks = 0, []
    while t < N:
        level = 33 - int(words[t]).bit_length()
        multiple = 2**level if 2**level <= 8 else 1
        if t + size * multiple <= N:
            blocks.append((size * multiple, multilevel(DATA[t : t + size * multiple], multiple)))
        t += size * multiple
    assert {spent // size for spent, _ in blocks} == {1, 2, 4, 8}
    mag = MLMC(dj.Gradient(dj.adagrad_norm, learning_rate=C, v0=1e-8), cap=8)
    method = mag if adagrad else RandomizedBatching(SGD, size, cap=8)
    assert_path(run(method, BOX, DATA)[0], descend(blocks, clip, adagrad))


def test_multilevel_weights_sum_to_one_and_levels_are_geometric(x64):
    problem = dj.Problem(gradient=lambda params, sample: sample, init=0.0)
    method = RandomizedBatching(dj.Gradient(dj.sgd, learning_rate=1.0), batch_size=2, cap=20)
    path = np.asarray(run(method, problem, np.ones(200_000))[0])
    moves = np.diff(path, prepend=0)
    np.testing.assert_allclose(moves[moves != 0], -1)
    multiples, counts = np.unique(np.diff(np.flatnonzero(moves)) // 2, return_counts=True)
    assert multiples.tolist() == [1, 2, 4, 8, 16]
    expected = counts.sum() * np.array([1, 8, 4, 2, 1]) / 16
    assert np.all(np.abs(counts - expected) < 4 * np.sqrt(expected))


@REGULARIZED
@pytest.mark.parametrize("name", ["sag", "adaptive sag", "rmiso", "dynamic rmiso"])
@pytest.mark.slow
def test_a_table_is_filled_first_and_then_follows_the_stream(x64, problem, prox, name):
    stream, varies = dj.MarkovChain(np.tile(PI, (4, 1)), STATES), " " in name
    sag, rmiso = MCSAG(0.1, 3.0 if varies else None), RMISO(5, 2, varies)
    method = sag if "sag" in name else rmiso
    samples = dj.sample(method.wrap_stream(stream), jax.random.key(0), N)
    np.testing.assert_array_equal(samples.value, dj.sample(stream, jax.random.key(0), N))
    params, ages, path = START, np.zeros(4), [START] * 4
    anchors, table = np.tile(START, (4, 1)), np.array([gradient(START, x) for x in STATES])
    for i in np.asarray(samples.index)[4:]:
        ages += 1
        anchors[i], table[i], ages[i] = params, gradient(params, STATES[i]), 0
        kappa, step = 2 + varies * ages.max(), 0.1 / (3 + ages.max() if varies else 1)
        minimizer = (PI @ (5 * anchors - table) + kappa * params) / (5 + kappa)
        moved = (
            (params - step * PI @ table, step) if "sag" in name else (minimizer, 1 / (5 + kappa))
        )
        path.append(params := prox(*moved))
    assert_path(run(method, problem, samples)[0], path)


def test_the_leaderboard_runs_published_forms_under_their_authors_names():
    config = tomllib.loads((files("depjax.configs") / "leaderboard.toml").read_text("utf-8"))
    published = {
        "MLMC": lambda entry: {"use": "Horizon"} in entry["cap"]["sweep"].values(),
        "MCSAG": lambda entry: "hitting_time" in entry,
        "Replay": lambda entry: False,
    }
    for label, entry in config["methods"].items():
        assert ("ours" not in label) == published.get(entry.get("use"), bool)(entry), label
    assert {"MAG", "MC-SAG", "RMISO"} <= config["methods"].keys()


@REGULARIZED
def test_srmm(x64, problem, prox):
    params, anchor, slope, path = START, 0, 0, []
    for t, x in enumerate(DATA, 1):
        w = t**-0.7
        anchor, slope = (1 - w) * anchor + w * params, (1 - w) * slope + w * gradient(params, x)
        path.append(params := prox((3 * anchor - slope + 2 * params) / 5, 1 / 5))
    assert_path(run(SRMM(3, decay=0.7, proximal_weight=2), problem, DATA)[0], path)


def test_a_tables_mean_stays_that_of_its_rows_in_float32():
    stream = dj.MarkovChain(np.tile(PI, (4, 1)), np.zeros(4))
    samples = dj.sample(RMISO(1.0).wrap_stream(stream), jax.random.key(0), 300_000)
    values = np.random.default_rng(0).normal(100, 1, 300_000)
    samples = eqx.tree_at(lambda sample: sample.value, samples, values)
    problem = dj.Problem(lambda params, sample: (params - sample) ** 2 / 2, init=100.0)
    table = run(RMISO(1.0), problem, samples)[1]
    assert abs(float(table.mean[-1]) - PI @ np.asarray(table.rows[-1], float)) < 3e-5


WRAPPERS = {
    "mini_batch": lambda method: MiniBatch(method, 4),
    "data_drop": lambda method: DataDrop(method, 4),
    "replay": lambda method: Replay(method, 4),
    "reverse_replay": lambda method: ReverseReplay(method, 4, gap=2),
    "mlmc": lambda method: MLMC(method, cap=8),
    "randomized_batching": lambda method: RandomizedBatching(method, 2, cap=4),
}
BASELINES = {name: wrap(SGD) for name, wrap in WRAPPERS.items()} | {
    "srmm": SRMM(2.0, proximal_weight=1.0),
    "mc_sag": MCSAG(0.5, hitting_time=4),
    "rmiso": RMISO(2.0, dynamic=True),
    "averaged": Averaged(MCSAG(0.5), fraction=0.5, power=1),
    "romberg": Romberg(Averaged(MLMC(SGD, cap=8), start=3)),
}


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.slow
def test_contract(name):
    problem = dj.Problem(
        lambda params, x: loss(params["w"], x["w"]) + (params["b"] - x["label"]) ** 2,
        init={"w": START, "b": 0.0},
        regularizer=dj.Ball(0.5),
    )
    stream = dj.Refresh({"w": STATES, "label": np.arange(4)}, relaxation_time=2)
    dj.testing.check_method(BASELINES[name], problem, stream)


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.slow
def test_each_iterate_has_its_step_as_output_weight(x64, name):
    method = WRAPPERS[name](SGD)
    path, _, weights, _ = run(method, dj.Problem(loss, START), DATA)
    ends = np.flatnonzero(np.diff(path, axis=0, prepend=START[None]).any(axis=1))
    totals = np.diff(np.cumsum(np.asarray(weights))[ends], prepend=0)
    assert np.min(weights) > 0
    np.testing.assert_allclose(totals, C / np.sqrt(1 + np.arange(len(ends))))


def test_a_wrapper_freezes_momentum_and_passes_on_the_extrapolated_point(x64):
    inner = dj.Gradient(dj.heavy_ball, learning_rate=0.1, beta=0.3)
    path, _, _, points = run(DataDrop(inner, 4), BOX, DATA)
    alone, _, _, expected = run(inner, BOX, DATA[3::4])
    assert not np.allclose(alone, expected)
    np.testing.assert_allclose(np.stack([path, points])[:, 3::4], [alone, expected], atol=1e-12)


@pytest.mark.parametrize("name", WRAPPERS)
def test_counters_and_weights_ignore_the_data(name):
    method, params = WRAPPERS[name](SGD), jnp.asarray(START)
    state = method.init(BOX, params, params)
    is_counter = [jnp.issubdtype(leaf.dtype, jnp.integer) for leaf in jax.tree.leaves(state)]

    def step(params, sample, state):
        state = method.step(BOX, jax.random.key(0), params, state, sample)[1]
        counters = [x for x, keep in zip(jax.tree.leaves(state), is_counter, strict=True) if keep]
        return counters, method.output_weight(state)

    marks = [frozenset([] if clean else [0]) for clean in [False, False, *is_counter]]
    assert not any(propagate(jax.make_jaxpr(step)(params, params, state).jaxpr, marks))


@pytest.mark.slow
def test_in_a_sweep_sizes_are_traced_and_a_table_gets_its_indices():
    problem = dj.Problem(lambda params, sample: (params - sample) ** 2 / 2, init=0.0)
    stream = dj.MarkovChain([[0.0, 1.0], [1.0, 0.0]], np.array([1.0, 4.0]), start=1)
    methods = {
        "drop": DataDrop(dj.Gradient(dj.sgd, learning_rate=1.0), dj.Axis("period", [2, 3])),
        "sag": MCSAG(0.5),
    }
    assert [type(value) for value in find_axes(methods)["period"].values] == [float, float]
    measures = {"params": lambda problem, law, params: params}
    result = dj.sweep(problem, stream, methods, measures, seeds=1, samples=100)
    dropped = result["drop"]["params"].sel(seed=0, samples=[1, 2, 3, 6])
    np.testing.assert_array_equal(dropped, [[0, 4, 4, 4], [0, 0, 1, 4]])
    sag = result["sag"]["params"].sel(seed=0)
    assert sag.sel(samples=100).values == pytest.approx(2.5)
    assert sag.sel(samples=[1, 2, 3]).values.tolist() == [0, 0, 1.25]


def test_an_optimizer_that_needs_the_loss_gets_it_or_is_told_why_not(x64):
    polyak = optax.polyak_sgd(f_min=-3.0)
    path = run(DataDrop(polyak, 4), BOX, DATA)[0]
    assert_path(path[3::4], run(dj.Gradient(polyak), BOX, DATA[3::4])[0])
    with pytest.raises(TypeError, match=r"MiniBatch hands on gradients only.*Batched"):
        run(MiniBatch(polyak, 4), BOX, DATA)


def test_a_wrapper_passes_on_the_optimizers_refusal():
    method = MiniBatch(dj.Gradient(optax.rprop, learning_rate=0.1), 4)
    with pytest.raises(ValueError, match="dj.sgd"):
        method.check(dj.Problem(loss, START, dj.L1(0.2)))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: MiniBatch(dj.sgd, 4), TypeError, "MiniBatch wraps a Gradient"),
        (lambda: Replay(dj.Axis("m", {"a": SGD, "b": SRMM(1)}), 4), TypeError, "is a SRMM"),
        (lambda: MiniBatch(SGD, dj.Axis("b", [4, 0])), ValueError, "batch_size must be at least 1"),
        (lambda: DataDrop(SGD, 2.5), ValueError, "period must be a whole number"),
        (lambda: DataDrop(SGD, 2**24 + 1), ValueError, "period must be at most"),
        (lambda: Replay(SGD, 0), ValueError, "buffer_size must be at least 1"),
        (lambda: ReverseReplay(SGD, 4, gap=-1), ValueError, "gap must be at least 0"),
        (lambda: MLMC(SGD, cap=0), ValueError, "cap must be at least 1"),
        (lambda: SRMM(0), ValueError, "curvature must be greater than 0"),
        (lambda: SRMM(1, decay=2), ValueError, "decay must be at most 1"),
        (lambda: MCSAG(-1), ValueError, "learning_rate must be greater than 0"),
        (lambda: RMISO(1, dynamic="no"), TypeError, "dynamic must be true or false"),
        (lambda: MCSAG(1, fill_first=False), ValueError, "always filled in a first pass"),
        (lambda: RMISO(1).init(BOX, START, START), TypeError, "wrap_stream"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
