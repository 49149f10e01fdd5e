"""Small steps in float32, against the same loop in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.core import jaxpr_as_fun

import depjax as dj
from depjax.loop.rounding import judging, keeping_remainders
from depjax.loop.watching import Watch

STEPS = 20_000
RATE = 1e-8
"""A step this long is below half the spacing of the floats from 0.25 up."""
START = np.array([0.25, 0.3125, 0.4375, 0.0])
SLOPES = np.array([[1.0, -0.5, 0.25, 1.0], [0.5, -1.0, -0.75, 0.5], [0.75, -0.75, -0.25, 1.0]])


def rewrite(step, carry, sample):
    closed = jax.make_jaxpr(lambda carry, x: step(carry, x))(carry, sample)
    return keeping_remainders(closed, [(i, i) for i in range(len(jax.tree.leaves(carry)))])


def run(step, carry, samples, steps=STEPS, keep=True):
    """The carry after `steps` calls of `step(carry, sample)`, going round the samples."""
    samples = jnp.asarray(samples, float)
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, carry))
    if not keep:
        return jax.lax.fori_loop(0, steps, lambda t, c: step(c, samples[t % len(samples)]), carry)
    closed, kept = rewrite(step, structure.unflatten(leaves), samples[0])

    def one(t, values):
        return jaxpr_as_fun(closed)(*values[:n], samples[t % len(samples)], *values[n:])

    n, zeros = len(leaves), [jnp.zeros_like(leaves[i]) for i in kept]
    return structure.unflatten(jax.lax.fori_loop(0, steps, one, leaves + zeros)[:n])


def final(method, regularizer, keep, start=START):
    start = jax.tree.map(lambda x: jnp.asarray(x, float), start)

    def loss(w, x):
        w = jnp.concatenate(jax.tree.leaves(w))
        return w @ x + w @ w / 8

    problem = dj.Problem(loss, start, regularizer)

    def step(carry, x):
        return method.step(problem, jax.random.key(0), *carry, x)

    carry = start, method.init(problem, start, jnp.asarray(SLOPES[0]))
    return np.hstack(jax.tree.leaves(method.output(*run(step, carry, SLOPES, keep=keep))))


def assert_moves_as_in_float64(result, start=START, tolerance=0.01):
    """`result(keep)` is within a small share of the way that it goes in float64."""
    with jax.enable_x64():
        truth = np.asarray(result(False))
    way = np.abs(truth - start).max()
    assert way > 1e-5
    found = np.asarray(result(True))
    assert found.dtype == np.float32
    assert np.abs(found - truth).max() < tolerance * way
    return found, truth


def sgd(rate=RATE):
    return dj.Gradient(dj.sgd, learning_rate=rate)


class Plain(dj.base.Method):
    def init(self, problem, params, sample):
        return ()

    def step(self, problem, key, params, state, sample):
        return problem.regularizer.prox(params - RATE * problem.gradient(params, sample), RATE), ()


METHODS = {
    "sgd": sgd,
    "optax.sgd": lambda: dj.Gradient(optax.sgd, learning_rate=RATE / 2, momentum=0.5),
    "heavy_ball": lambda: dj.Gradient(dj.heavy_ball, learning_rate=RATE, beta=0.5),
    "adagrad_norm": lambda: dj.Gradient(dj.adagrad_norm, learning_rate=RATE * 100, v0=1e4),
    "adam": lambda: dj.Gradient(optax.adam, learning_rate=RATE),
    "MiniBatch": lambda: dj.methods.MiniBatch(sgd(), batch_size=2),
    "Averaged": lambda: dj.methods.Averaged(sgd()),
    "a user's": Plain,
}
REGULARIZERS = {
    "box": lambda: dj.Box(0.0, 0.4375),
    "ball": lambda: dj.Ball(float(np.linalg.norm(START)) * (1 + 1e-6)),
    "simplex": dj.Simplex,
    "L1Ball": dj.L1Ball,
    "L1": lambda: dj.L1(1.5),
    "SquaredL2": lambda: dj.prox.SquaredL2(2.0),
    "ElasticNet": lambda: dj.prox.ElasticNet(1.5, 2.0),
}


def test_a_plain_float32_loop_does_lose_these_steps():
    assert final(sgd(), None, keep=False)[1:3].tolist() == START[1:3].tolist()


@pytest.mark.parametrize("name", METHODS)
def test_each_method_keeps_small_steps(name):
    assert_moves_as_in_float64(lambda keep: final(METHODS[name](), None, keep))


@pytest.mark.parametrize("name", REGULARIZERS)
def test_each_regularizer_keeps_small_steps(name):
    found, truth = assert_moves_as_in_float64(lambda keep: final(sgd(), REGULARIZERS[name](), keep))
    if name in ("box", "L1", "ElasticNet"):
        assert found[3] == truth[3] == 0
    if name == "box":
        assert found[2] == truth[2] == 0.4375


@pytest.mark.slow
@pytest.mark.parametrize("regularizer", ["box", "ball", "simplex", "L1"])
@pytest.mark.parametrize("name", ["heavy_ball", "adagrad_norm", "MiniBatch", "a user's"])
def test_methods_and_regularizers_together(name, regularizer):
    assert_moves_as_in_float64(
        lambda keep: final(METHODS[name](), REGULARIZERS[regularizer](), keep)
    )


def test_steps_along_a_sphere_that_binds_with_two_leaves():
    start = np.array([-3.0, 0.0, 0.0, -4.0])
    assert_moves_as_in_float64(
        lambda keep: final(sgd(1e-7), dj.Ball(5.0), keep, {"a": start[:1], "b": start[1:]}), start
    )


def projected(w, x):
    optimizer = dj.proximal(dj.sgd(RATE), dj.Box(0.0, 0.4375))
    return optax.apply_updates(w, optimizer.update(x, optimizer.init(w), w)[0])


def soft_threshold(w, x):
    w = w - RATE * x
    return jnp.sign(w) * jnp.maximum(jnp.abs(w) - 1.5 * RATE, 0)


def exponentiated(w, x):
    w = w * jnp.exp(-RATE * x)
    return w / w.sum()


STEPS_BY_HAND = {
    "weight decay": lambda w, x: (1 - RATE * x[0]) * w - RATE * x,
    "term first": lambda w, x: RATE * (x - w) + w,
    "two terms": lambda w, x: w - RATE * x - RATE * w,
    "jnp.clip": lambda w, x: jnp.clip(w - RATE * x, 0, 0.4375),
    "clamp": lambda w, x: jax.lax.clamp(0.0, w - RATE * x, 0.4375),
    "cond": lambda w, x: jax.lax.cond(x[0] > 0.6, lambda: w - RATE * x, lambda: w),
    "reshaped": lambda w, x: (w.reshape(2, 2).T - RATE * x.reshape(2, 2).T).T.ravel(),
    "relu": lambda w, x: jax.nn.relu(w - RATE * x),
    "dj.proximal": projected,
    "soft threshold": soft_threshold,
    "exponentiated": exponentiated,
}


@pytest.mark.parametrize("name", STEPS_BY_HAND)
def test_steps_written_by_hand(name):
    step = STEPS_BY_HAND[name]
    assert_moves_as_in_float64(lambda keep: run(step, jnp.asarray(START), SLOPES, keep=keep))


@pytest.mark.parametrize("name", ["sgd", "SRMM"])
def test_a_mean_near_100_is_found_with_steps_of_one_over_t(name):
    values = (100 + np.random.default_rng(0).normal(size=64)).astype(np.float32)
    samples = np.random.default_rng(1).choice(values, 10**6)
    problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0)
    method = sgd(lambda t: 1 / (t + 1)) if name == "sgd" else dj.methods.SRMM(1.0, decay=1.0)
    carry = jnp.float32(0), method.init(problem, jnp.float32(0), samples[0])
    found, _ = run(
        lambda c, x: method.step(problem, jax.random.key(0), *c, x), carry, samples, 10**6
    )
    assert float(found) == pytest.approx(samples.mean(dtype=np.float64), abs=2e-5)


def test_float32_parameters_with_float64_updates(x64):
    found = run(lambda w, x: (w - RATE * x).astype(w.dtype), START.astype(np.float32), SLOPES)
    np.testing.assert_allclose(found, START - STEPS * RATE * SLOPES.mean(0), atol=1e-7)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision(dtype):
    found = run(lambda w, x: w + x.astype(dtype), jnp.ones((), dtype), [2.0**-12], 4096)
    assert found == 2


@pytest.mark.parametrize("name", ["jnp.clip", "weight decay", "two terms", "soft threshold"])
def test_infinities_and_nan_behave_as_in_the_plain_loop(name):
    start = jnp.array([jnp.inf, -jnp.inf, jnp.nan, 1.0, 1.0])
    samples = [[1.0, 1.0, 1.0, np.inf, np.nan], [1.0] * 5, [1.0] * 5]
    kept, plain = (run(STEPS_BY_HAND[name], start, samples, 3, keep) for keep in (True, False))
    np.testing.assert_allclose(kept, plain, atol=1e-7)


@pytest.mark.parametrize(
    "name", ["sgd", "optax.sgd", "heavy_ball", "adagrad_norm", "adam", "Averaged"]
)
def test_only_the_parameters_get_a_remainder(name):
    method, start = METHODS[name](), jnp.asarray(START)
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2), start)
    carry = start, method.init(problem, start, start)
    assert rewrite(lambda c, x: method.step(problem, jax.random.key(0), *c, x), carry, start)[
        1
    ] == [0]


def test_tables_and_float64_get_no_remainder(x64):
    table, total = jnp.zeros((5, 4), jnp.float32), jnp.zeros(4)
    assert not rewrite(lambda c, x: (c[0].at[2].set(x), c[1] + x), (table, total), table[0])[1]


def switching_step(step, carry, samples, steps, call=10**9):
    """The step from which a watched run keeps remainders, or None, with calls of this length."""
    samples, (leaves, structure) = jnp.asarray(samples, float), jax.tree.flatten(carry)
    closed = jax.make_jaxpr(lambda c, x: step(c, x))(carry, samples[0])
    judge, kept = judging(closed, [(i, i) for i in range(len(leaves))])
    judge = jax.jit(jaxpr_as_fun(judge))

    @jax.jit
    def advance(carry, first, last):
        return jax.lax.fori_loop(
            first, last, lambda t, c: step(c, samples[t % len(samples)]), carry
        )

    watch, t = Watch(), 0
    while t < steps:
        if watch.is_due(t):
            leaves = structure.flatten_up_to(carry)
            verdicts = judge(*leaves, samples[t % len(samples)])
            watch = watch.after(t, verdicts, [leaves[i] for i in kept])
        if watch.is_losing:
            return t
        last = min(steps, t + call, watch.next_look(t))
        carry, t = advance(carry, t, last), last
    return None


def watched(method, start, samples, steps, regularizer=None, **options):
    start = jnp.asarray(start, float)
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, start, regularizer)
    carry = start, method.init(problem, start, jnp.asarray(samples[0]))

    def step(carry, x):
        return method.step(problem, jax.random.key(0), *carry, x)

    return switching_step(step, carry, samples, steps, **options)


NOISE = np.random.default_rng(0).normal(size=(4099, 3))


def test_steps_of_one_over_t_are_watched_until_they_are_a_few_spacings_long():
    """The spacing at 100 is 7.6e-6, so the steps stall from about t = 260,000."""
    arguments = sgd(lambda t: 1 / (t + 1)), 0.0, 100 + NOISE[:, 0], 10**6
    assert 2_000 < watched(*arguments) < 50_000
    assert watched(*arguments, call=100) == watched(*arguments)


def test_steps_that_are_lost_from_the_start_are_seen_at_once():
    assert watched(sgd(1e-7), [100.0] * 3, 101 + NOISE, 1000) == 0


def test_one_stalled_entry_is_seen_beside_entries_that_move():
    assert watched(sgd(1e-3), [100.0, 0, 0], [100, 0, 0] + NOISE * [1e-3, 10, 10], 10**4) < 3000


def test_a_lost_shrinkage_is_seen_beside_long_steps():
    assert watched(sgd(1e-3), [2.0] * 3, 2 + NOISE, 1000, dj.L1(1e-5)) == 0


def test_the_lost_steps_of_a_method_that_seldom_moves_are_seen():
    method = dj.methods.MiniBatch(sgd(lambda t: 0.1 / (t + 1) ** 2), batch_size=100)
    assert watched(method, [100.0] * 3, 100 + NOISE, 10**5) < 20_000


@pytest.mark.parametrize("name", ["box", "ball", "simplex", "L1"])
def test_ordinary_steps_stay_plain(name):
    samples = np.random.default_rng(0).normal(size=(1001, 30))
    method = sgd(dj.InverseSqrt(0.1))
    assert watched(method, np.zeros(30), samples, 30_000, REGULARIZERS[name]()) is None


def test_a_sample_that_is_repeated_until_it_is_fitted_leaves_the_steps_plain():
    assert watched(sgd(0.5), [0.0] * 3, np.repeat(NOISE[:999], 150, axis=0), 10**5) is None


def test_entries_that_are_fitted_in_turn_leave_the_steps_plain():
    """At each step half of the entries have long been fitted, but none is so for good."""
    turns = np.arange(10**4)[:, None] + 125 * np.arange(8)
    samples = 0.3 + (-1.0) ** (turns // 500)
    assert watched(sgd(0.1), np.zeros(8), samples, 10**5) is None


@pytest.mark.parametrize("batch_size", [1, 7])
def test_a_stall_along_a_sphere_is_seen_beside_the_long_steps_that_press_on_it(batch_size):
    start = 100 + np.random.default_rng(0).normal(size=40) / 10
    method = dj.methods.MiniBatch(sgd(1e-2), batch_size) if batch_size > 1 else sgd(1e-2)
    ball = dj.Ball(np.linalg.norm(start))
    assert watched(method, start, np.full((1, 40), 103.0), 20_000, ball) < 10_000
