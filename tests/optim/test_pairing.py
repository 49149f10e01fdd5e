"""An optimizer with a set or a penalty reaches the minimiser, or is refused before the run."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import depjax as dj
from depjax import prox

pytestmark = pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")

TARGET = np.array([2.0, 0.9, 0.4], np.float32)
ON_BALL, ON_SIMPLEX, LASSO = TARGET / np.linalg.norm(TARGET), [1.55, 0.45, 0], [1.5, 0.4, 0]
RATE = optax.cosine_decay_schedule(0.05, 3000, alpha=1e-3)
slow = pytest.mark.slow


def minimise(optimizer, regularizer, target=TARGET, steps=3000):
    """The last parameters and state of a plain optax loop on ½‖x − target‖²."""
    optimizer = dj.proximal(optimizer, regularizer)

    def step(_, carry):
        x, state = carry
        updates, state = optimizer.update(optax.tree.sub(x, target), state, x)
        return optax.apply_updates(x, updates), state

    x = optax.tree.zeros_like(target)
    return jax.jit(lambda: jax.lax.fori_loop(0, steps, step, (x, optimizer.init(x))))()


def stateless(function):
    return optax.stateless(lambda gradient, _: function(gradient))


def own_adaptive():
    """The mean of a window of gradients, over a running mean of their sizes."""

    def init(params):
        return jnp.zeros((4, *params.shape)), jnp.ones_like(params), jnp.int32(0)

    def update(gradient, state, params=None):
        window, size, count = state
        window, size = window.at[count % 4].set(gradient), 0.9 * size + 0.1 * jnp.abs(gradient)
        return -RATE(count) * window.mean(axis=0) / (size + 1e-8), (window, size, count + 1)

    return optax.GradientTransformation(init, update)


def cautious(optimizer):
    def update(gradient, state, params=None):
        updates, state = optimizer.update(gradient, state, params)
        return updates * (updates * gradient < 0), state

    return optax.GradientTransformation(optimizer.init, update)


CLIPPED_BY_HAND = stateless(lambda g: -jnp.where(g > 0.1, 0.1, jnp.where(g < -0.1, -0.1, g)))
CLIPPED_AT_THE_MEAN = stateless(
    lambda g: -0.1 * jnp.where(abs(g) > abs(g).mean(), abs(g).mean() * jnp.sign(g), g)
)


@pytest.mark.parametrize(
    ("optimizer", "regularizer", "expected"),
    [
        (optax.adam(0.01), dj.Ball(1.0), ON_BALL),
        (optax.adam(RATE), dj.Simplex(2.0), ON_SIMPLEX),
        (optax.sgd(0.1, momentum=0.9), dj.L1(0.5), LASSO),
        pytest.param(optax.adam(RATE), dj.L1Ball(2.0), ON_SIMPLEX, marks=slow),
        pytest.param(optax.chain(optax.clip(0.5), dj.sgd(0.1)), dj.Ball(1.0), ON_BALL, marks=slow),
        pytest.param(optax.chain(dj.sgd(0.1), optax.scale(0.5)), dj.L1(0.5), LASSO, marks=slow),
        pytest.param(optax.inject_hyperparams(optax.adam)(RATE), dj.L1(0.5), LASSO, marks=slow),
        pytest.param(optax.apply_if_finite(optax.adam(RATE), 3), dj.L1(0.5), LASSO, marks=slow),
        pytest.param(optax.chain(optax.zero_nans(), dj.sgd(0.1)), dj.L1(0.5), LASSO, marks=slow),
        pytest.param(own_adaptive(), dj.Ball(1.0), ON_BALL, marks=slow),
        pytest.param(own_adaptive(), dj.L1(0.5), LASSO, marks=slow),
        pytest.param(cautious(optax.adam(RATE)), dj.Ball(1.0), ON_BALL, marks=slow),
        pytest.param(CLIPPED_AT_THE_MEAN, dj.Ball(1.0), ON_BALL, marks=slow),
        pytest.param(CLIPPED_BY_HAND, dj.L1(0.5), LASSO, marks=slow),
    ],
)
def test_a_plain_loop_reaches_the_minimiser(optimizer, regularizer, expected):
    np.testing.assert_allclose(minimise(optimizer, regularizer)[0], expected, atol=1e-3)


def test_clipping_beside_a_penalty_that_is_steeper_than_the_clip():
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), dj.sgd(0.1))
    assert minimise(optimizer, dj.L1(2.0), np.float32(3))[0] == pytest.approx(1, abs=1e-4)


LABELS = {"a": "a", "b": "b"}


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adam(RATE),
        optax.flatten(optax.adam(RATE)),
        optax.partition({"a": optax.adam(RATE), "b": optax.sgd(0.01, momentum=0.9)}, LABELS),
        optax.partition({"a": optax.sgd(0.5), "b": optax.sgd(0.02)}, LABELS),
    ],
)
@slow
def test_one_ball_holds_a_pytree_whose_leaves_take_unlike_steps(optimizer):
    found, _ = minimise(optimizer, dj.Ball(1.0), {"a": TARGET[:2], "b": TARGET[2]})
    np.testing.assert_allclose(np.append(found["a"], found["b"]), ON_BALL, atol=1e-3)


@slow
def test_a_frozen_leaf_stays_and_a_leaf_without_a_gradient_gives_way():
    frozen = optax.partition({"a": optax.adam(RATE), "b": optax.set_to_zero()}, LABELS)
    found, _ = minimise(frozen, dj.Simplex(2.0), {"a": TARGET[:2], "b": np.float32(5)})
    np.testing.assert_allclose(np.append(found["a"], found["b"]), ON_SIMPLEX, atol=1e-3)

    problem = dj.Problem(lambda w, x: jnp.sum((w[:3] - x) ** 2), np.full(4, 0.5), dj.Ball(1.0))
    found = last_points(problem, dj.IID([TARGET]), optax.adam(RATE))
    np.testing.assert_allclose(found[0], [*ON_BALL, 0], atol=1e-3)


def test_the_steps_are_those_of_adam_as_published(x64):
    """Against Adam in NumPy, with a bisection for the projection in the metric √v."""
    samples = TARGET + 0.3 * np.random.default_rng(0).normal(size=(100, 3))
    x, m, v, expected = np.zeros(3), 0, 0, []
    for t, sample in enumerate(samples, 1):
        m, v = 0.9 * m + 0.1 * (x - sample), 0.999 * v + 0.001 * (x - sample) ** 2
        steps = 0.1 / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        moved, low, high = x - steps * m / (1 - 0.9**t), 0, 100
        for _ in range(80):
            middle = (low + high) / 2
            is_out = np.linalg.norm(moved / (1 + middle * steps)) > 1
            low, high = (middle, high) if is_out else (low, middle)
        expected.append(x := moved / (1 + high * steps))

    optimizer = dj.proximal(optax.adam(0.1), dj.Ball(1.0))

    def step(carry, sample):
        updates, state = optimizer.update(carry[0] - sample, carry[1], carry[0])
        return (carry[0] + updates, state), carry[0] + updates

    found = jax.lax.scan(step, (jnp.zeros(3), optimizer.init(jnp.zeros(3))), samples)[1]
    np.testing.assert_allclose(found, expected, atol=1e-10)


def last_points(problem, stream, method, samples=3000):
    measures = {"w": dj.theory.Parameters()}
    result = dj.sweep(
        problem, stream, {"a": method}, measures, seeds=2, samples=samples, checkpoints=[samples]
    )
    return result["a"]["w"].values.reshape(-1, np.size(problem.init))


def noisy(regularizer, start=0.0):
    """The problem and a stream whose samples scatter by 0.3 round the target."""
    signs = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.full(3, start), regularizer)
    return problem, dj.IID(TARGET + 0.3 * signs)


ADAM = dj.Gradient(optax.adam, learning_rate=dj.InverseSqrt(0.03), b1=dj.Axis("b1", [0.0, 0.9]))


@pytest.mark.parametrize(
    ("method", "regularizer", "expected"),
    [
        (ADAM, dj.Ball(1.0), ON_BALL),
        pytest.param(ADAM, dj.L1(0.5), LASSO, marks=slow),
        pytest.param(dj.methods.MiniBatch(ADAM, 2), dj.L1Ball(2.0), ON_SIMPLEX, marks=slow),
        pytest.param(dj.methods.Averaged(ADAM, fraction=0.5), dj.L1(0.5), LASSO, marks=slow),
        pytest.param(optax.noisy_sgd(dj.InverseSqrt(0.03), key=0), dj.L1(0.5), LASSO, marks=slow),
    ],
)
def test_a_sweep_reaches_the_minimiser_under_noise(method, regularizer, expected):
    found = last_points(*noisy(regularizer), method, samples=100_000)
    assert np.abs(found - np.array(expected)).max() < 0.015


@slow
def test_the_output_of_a_schedule_free_optimizer_is_the_minimiser_and_lies_in_the_set():
    problem, stream = noisy(dj.Box(0.0, 1.0), start=0.5)
    methods = {"a": contrib.schedule_free_adamw()}
    measures = {"w": dj.theory.Parameters(), "r": lambda p, law, w: p.regularizer.value(w)}
    result = dj.sweep(problem, stream, methods, measures, seeds=2, samples=50_000)["a"]
    np.testing.assert_allclose(result["w"][:, -1], [[1, 0.9, 0.4]] * 2, atol=0.01)
    assert not result["r"].any()

    y, state = minimise(contrib.schedule_free_sgd(0.5), dj.Ball(1.0))
    np.testing.assert_allclose(contrib.schedule_free_eval_params(state, y), ON_BALL, atol=1e-3)


@pytest.mark.parametrize(
    ("optimizer", "regularizer"),
    [
        (optax.adam(0.1), dj.Box(0.0, 1.0)),
        (optax.adam(0.1), prox.PerLeaf({"a": dj.NonNegative(), "b": None})),
        (optax.sgd(RATE, momentum=0.9), dj.Ball(1.0)),
        (optax.chain(optax.clip_by_global_norm(1.0), dj.sgd(0.1)), dj.Simplex(1.0)),
        (dj.heavy_ball(0.1, 0.5), dj.Ball(1.0)),
    ],
)
def test_a_box_or_a_single_step_runs_the_plain_projection_and_nothing_else(optimizer, regularizer):
    params, paired = {"a": TARGET, "b": TARGET[:2]}, dj.proximal(optimizer, regularizer)

    def plain(gradient, state, x):
        updates, state = optimizer.update(gradient, state, x)
        y = regularizer.prox(dj.base.trees.add_scaled(x, 1, updates), 1.0)
        return dj.base.trees.add_scaled(y, -1, x), state

    ours = jax.make_jaxpr(paired.update)(params, paired.init(params), params)
    assert str(ours) == str(jax.make_jaxpr(plain)(params, optimizer.init(params), params))


MATRIX = np.array([[2.0, 1.0, 0.0], [1.0, 2.0, 0.0], [0.0, 0.0, 1.0]], np.float32)
MIXING = {
    "lbfgs": optax.lbfgs(0.1, linesearch=None),
    "a preconditioner": stateless(lambda g: -MATRIX @ g),
    "a rotation": stateless(lambda g: -jnp.roll(g, 1)),
    "centred": stateless(lambda g: g.mean() - g),
    "the sign of a mixture": stateless(lambda g: jnp.where(MATRIX @ g > 0, -0.1, 0.1)),
}


@pytest.mark.parametrize("name", MIXING)
def test_an_optimizer_that_mixes_coordinates_is_refused_where_the_regularizer_can_bind(name):
    with pytest.raises(ValueError, match=r"mixes the gradients.*Box.*optax.adam"):
        dj.proximal(MIXING[name], dj.Box(-1.0, 1.0)).init(TARGET)
    with pytest.raises(ValueError, match="mixes the gradients"):
        last_points(*noisy(dj.L1(1.0)), MIXING[name])
    dj.Gradient(MIXING[name]).check(noisy(None)[0])


def test_an_optimizer_may_mix_the_coordinates_of_a_part_that_is_free():
    params = {"kernel": jnp.ones((2, 2)), "bias": jnp.ones(2)}
    dj.proximal(contrib.muon(0.1), prox.PerLeaf({"kernel": None, "bias": dj.Ball()})).init(params)
    with pytest.raises(ValueError, match="mixes the gradients"):
        dj.proximal(contrib.muon(0.1), prox.PerLeaf({"kernel": dj.Ball(), "bias": None})).init(
            params
        )


@slow
def test_adam_climbs_to_the_farthest_point_of_a_ball_under_a_negative_rate():
    found, _ = minimise(optax.chain(optax.scale_by_adam(), optax.scale(0.01)), dj.Ball(1.0))
    np.testing.assert_allclose(found, -ON_BALL, atol=1e-3)


def error_feedback():
    def update(gradient, error, params=None):
        sent = jnp.sign(gradient + error) * jnp.mean(jnp.abs(gradient + error))
        return -0.01 * sent, gradient + error - sent

    return optax.GradientTransformation(jnp.zeros_like, update)


def top_two(g):
    return -g * jnp.zeros(3).at[jax.lax.top_k(jnp.abs(g), 2)[1]].set(1)


@pytest.mark.parametrize(
    ("optimizer", "reason"),
    [
        (stateless(top_two), "largest gradients"),
        (stateless(lambda g: jnp.where(g**2 > jnp.mean(g**2), -g, 0)), "largest gradients"),
        (error_feedback(), "error feedback"),
        (optax.lookahead(optax.adam(0.1), 3, 0.5), r"lookahead\(dj.proximal"),
    ],
)
def test_an_optimizer_without_a_steady_step_in_every_coordinate_is_refused(optimizer, reason):
    with pytest.raises(ValueError, match=reason):
        dj.proximal(optimizer, dj.Ball()).init(TARGET)


def test_a_sign_written_as_a_comparison_needs_a_box():
    signs = stateless(lambda g: jnp.where(g > 0, -0.001, 0.001))
    np.testing.assert_allclose(minimise(signs, dj.Box(0.0, 1.0))[0], [1, 0.9, 0.4], atol=2e-3)
    with pytest.raises(ValueError, match=r"jnp\.sign"):
        dj.proximal(signs, dj.Ball()).init(TARGET)


def test_a_state_without_the_gains_is_refused():
    adam = optax.adam(0.1)
    with pytest.raises(ValueError, match=r"init of dj\.proximal"):
        jax.eval_shape(dj.proximal(adam, dj.L1(1.0)).update, TARGET, adam.init(TARGET), TARGET)


def test_extra_arguments_reach_the_optimizer():
    optimizer = dj.proximal(optax.polyak_sgd(), dj.Box(-1, 1))
    step = jax.jit(lambda: optimizer.update(1.0, optimizer.init(0.0), 0.0, value=0.25)[0])
    assert float(step()) == pytest.approx(-0.25)


def test_an_optimizer_with_an_argument_of_its_own_is_observed_at_its_first_step():
    def update(gradient, total, params=None, *, rate, **others):
        return -rate * (total / 2 + gradient), total / 2 + gradient

    own = optax.GradientTransformationExtraArgs(jnp.zeros_like, update)
    optimizer, x = dj.proximal(own, dj.L1(2.0)), jnp.zeros(())
    step, state = jax.jit(optimizer.update), optimizer.init(x)
    for _ in range(100):
        updates, state = step(x - 3, state, x, rate=0.2)
        x += updates
    assert x == pytest.approx(1, abs=1e-4)
