import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.extend.core import jaxpr_as_fun

import depjax as dj
from depjax.sweeps.experiment import make_experiment
from depjax.sweeps.layout import layout_of_steps
from depjax.sweeps.reversing import with_axes_reversed, with_rows_last
from depjax.sweeps.saved.signature import observe

MATRIX = np.arange(12.0).reshape(3, 4)


def halve_until_small(x, y):
    return jax.lax.while_loop(lambda v: jnp.abs(v).max() > 0.1, lambda v: v / 2 + y.T / 99, x)


FUNCTIONS = {
    "elementwise": lambda x, y: jnp.where(x > 0, jnp.tanh(x) ** 2, y.T - 1),
    "reductions": lambda x, y: (x.sum(0), y.max(1), (x > 0).any(), x[:, None].squeeze(1)),
    "products": lambda x, y: (x @ y, MATRIX @ y[:, 0], jnp.einsum("ij,ji->j", x, y), x.T @ x),
    "long product": lambda x, y: jnp.tile(x, 9) @ jnp.tile(y, (9, 1)),
    "slices": lambda x, y: jax.lax.dynamic_slice(x, (jnp.argmax(y[0]), 1), (1, 2)),
    "others": lambda x, y: (jnp.sort(x.reshape(2, 6)), x.at[1].set(y[:, 2]).cumsum(1), x[::-1]),
    "while": halve_until_small,
    "scan and cond": lambda x, y: jax.lax.scan(
        lambda c, r: (jax.lax.cond(r[0] > 0, jnp.sin, jnp.cos, c), c @ r), x[0], x
    ),
    "shared branch": lambda x, y: jax.lax.cond(
        jnp.ones(()) > 0, lambda: x * y.T + 1, lambda: x - 1
    ),
    "projections": lambda x, y: (dj.Simplex().project(x), dj.PerColumn(dj.Ball()).project(y)),
    "custom rules": lambda x, y: jax.grad(jax.checkpoint(lambda z: jax.nn.relu(z @ y).sum()))(x),
    "keys": lambda x, y: jax.random.normal(jax.random.key(jnp.argmax(x)), (2, 3)) * y[0, 0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_reversing_the_axes_changes_no_number(name, x64):
    grid = jax.vmap(jax.vmap(FUNCTIONS[name], (0, None)))
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2, 5, 3, 4)), rng.normal(size=(2, 4, 3))
    found, expected = jax.jit(with_axes_reversed(grid))(*inputs), jax.jit(grid)(*inputs)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12, strict=True), found, expected
    )


RATES = dj.Axis("c", [0.1, 0.3, 1.0, 3.0])
ADAGRAD = dj.Gradient(dj.adagrad_norm, learning_rate=RATES)
PCA = dj.problems.StreamingPCA()
TIMES = dj.Axis("m", [1, 4, 16])


def parts(stream, problem=PCA):
    point = dj.theory.SampledIterate(dj.theory.Parameters())
    return problem, stream, {"a": ADAGRAD}, {"point": point}


def lanes(stream, sizes, problem=PCA):
    (program,), _ = observe(make_experiment(*parts(stream, problem), sizes[0], 10, None, 0))
    return layout_of_steps(program, sizes).num_lanes


def test_the_layout_is_chosen_by_shape(monkeypatch):
    stream = dj.Refresh(PCA.states, TIMES)
    assert lanes(stream, (16, 3, 4)) == 48
    assert lanes(stream, (2, 3, 4)) == lanes(stream, (16, 3, 1)) == 1
    wide = dj.Problem(lambda w, x: w @ x, np.zeros(112))
    assert lanes(dj.Refresh(np.eye(112), TIMES), (16, 3, 4), wide) == 1
    monkeypatch.setenv("DEPJAX_PLAIN_LAYOUT", "1")
    assert lanes(stream, (16, 3, 4)) == 1


@pytest.mark.parametrize(
    "stream",
    [
        dj.Refresh(PCA.states, TIMES),
        dj.streams.AutoRegressive(dj.Axis("a", [0.1, 0.9]), PCA.states.shape[1]),
    ],
    ids=["chain", "gaussian"],
)
def test_a_sweep_in_lanes_equals_one_without(stream, x64):
    problem = dj.Problem(PCA.loss, np.full(PCA.states.shape[1], 0.1), PCA.regularizer)
    few, many = (
        dj.sweep(*parts(stream, problem), seeds=seeds, samples=9000)["a"].to_dataset()
        for seeds in (2, 8 * os.cpu_count())
    )
    xr.testing.assert_allclose(many.isel(seed=[0, 1]), few, atol=1e-10)


def in_passes(w, x):
    def add(total, part):
        return total + jnp.tanh(part @ w).sum(0), None

    return jax.lax.scan(add, jnp.zeros(3), x.reshape(2, 64, 5))[0].sum()


ON_A_TABLE = {
    "softmax": lambda w, x: jax.nn.log_softmax(x @ w)[:, 0].mean(),
    "two layers": lambda w, x: (jnp.tanh(jnp.tanh(x @ w + w[:1]) @ w[:3]) @ w[1]).var(),
    "reconstruction": lambda w, x: jnp.sum((x @ w @ w.T - x) ** 2),
    "gram matrix": lambda w, x: jnp.sum(jnp.sin((x @ w) @ (x[:7] @ w).T)),
    "no reversed form": lambda w, x: jnp.cumsum(jnp.sort(x @ w), 0).reshape(3, -1)[1].sum(),
    "three axes": lambda w, x: jnp.sum(((x @ w)[:, :, None] - w.T[None]).max(1) ** 2),
    "cond": lambda w, x: jax.lax.cond(w[0, 0] > 0, lambda: x @ w, lambda: x @ w**2).std(),
    "scan": in_passes,
}


@pytest.mark.parametrize("name", ON_A_TABLE)
def test_laying_tall_matrices_on_their_side_changes_no_number(name, x64):
    rng, function = np.random.default_rng(0), jax.value_and_grad(ON_A_TABLE[name], (0, 1))
    arguments = rng.normal(size=(5, 3)), rng.normal(size=(128, 5))
    closed = jax.make_jaxpr(function)(*arguments)
    on_side = with_rows_last(closed)
    assert on_side is not closed
    found, expected = (jax.jit(jaxpr_as_fun(x))(*arguments) for x in (on_side, closed))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12)


def test_a_softmax_over_a_large_table_is_measured_as_numpy_measures_it(x64):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1500, 6)), np.eye(4)[rng.integers(4, size=1500)]
    problem = dj.Problem(lambda w, s: -jax.nn.log_softmax(s[0] @ w) @ s[1], np.zeros((6, 4)))
    methods = {"a": dj.Gradient(dj.sgd, learning_rate=dj.Axis("c", [0.01, 0.1]))}
    measures = {"w": dj.theory.Parameters(), "g": dj.GradientMapping()}
    found = dj.sweep(problem, dj.IID((x, y)), methods, measures, seeds=4, samples=20)["a"]
    odds = np.exp(x @ found["w"].values)
    gradients = x.T @ (odds / odds.sum(-1, keepdims=True) - y) / len(x)
    np.testing.assert_allclose(found["g"], np.linalg.norm(gradients, axis=(-2, -1)), rtol=1e-9)
