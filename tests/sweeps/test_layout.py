import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from all_methods import every_method, sweep_of

import depjax as dj
from depjax.sweeps import compile as compiling
from depjax.sweeps.compile import runs_seeds_last
from depjax.sweeps.experiment import make_experiment
from depjax.sweeps.layout import with_axes_reversed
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


def reverses(method, seeds):
    """Whether blocks of so many seeds would run with the seeds last."""
    experiment = make_experiment(*parts(method), seeds, 10, None, 0)
    (program,), _ = observe(experiment)
    return runs_seeds_last(program, (seeds, 2, 4))


def parts(method):
    problem = dj.problems.StreamingPCA()
    stream = dj.Refresh(problem.states, dj.Axis("m", [1, 4]))
    point = dj.theory.SampledIterate(dj.theory.Parameters())
    return problem, stream, {"a": method}, {"point": point}


@pytest.mark.slow
def test_a_sweep_with_its_seeds_last_equals_one_without(x64):
    method = dj.Gradient(dj.adagrad_norm, learning_rate=dj.Axis("c", [0.1, 0.3, 1.0, 3.0]))
    assert reverses(method, 16) and not reverses(method, 2)
    few = dj.sweep(*parts(method), seeds=2, samples=600)["a"].to_dataset()
    many = dj.sweep(*parts(method), seeds=16 * (os.cpu_count() or 1), samples=600)["a"].to_dataset()
    xr.testing.assert_allclose(many.isel(seed=[0, 1]), few, atol=1e-10)


METHODS = every_method()


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_gives_the_same_numbers_with_the_layout_switched_off(name, x64, monkeypatch):
    asked, results = [], []
    monkeypatch.setattr(compiling, "runs_seeds_last", lambda *_: asked.append(1) or True)
    for plain in ("1", "0"):
        assert not asked
        monkeypatch.setenv("DEPJAX_PLAIN_LAYOUT", plain)
        results.append(sweep_of(METHODS[name], seeds=6))
    assert asked
    xr.testing.assert_allclose(*results, atol=1e-9)
