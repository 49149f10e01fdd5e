"""The rewritings that make a sweep fast change no number. A CPU can show this for a GPU's too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.extend.core import jaxpr_as_fun

import depjax as dj
from depjax.base import compiler
from depjax.base.tracing import equations
from depjax.problems.means import measuring
from depjax.sweeps.experiment import make_experiment
from depjax.sweeps.rewrites import with_quick_forms, with_sums
from depjax.sweeps.saved.signature import observe

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(1100, 3)), RNG.normal(size=1100)
START = {"hidden": RNG.normal(size=(3, 64)) / 20, "out": RNG.normal(size=64) / 20}


def loss(params, row):
    return (jnp.tanh(row[0] @ params["hidden"]) @ params["out"] - row[1]) ** 2 / 2


def parts(regularizer=None):
    problem = dj.Problem(loss, START, regularizer, smoothness=30.0)
    methods = {"a": dj.Gradient(dj.sgd, learning_rate=dj.Axis("c", [0.001, 0.003, 0.01, 0.03]))}
    return problem, dj.Refresh((X, Y), 4), methods, {"g": dj.MoreauGradient(), "f": dj.Objective()}


def test_a_large_table_is_summed_in_passes_with_every_row_once(x64):
    weights = RNG.dirichlet(np.ones(len(Y)))
    errors = X @ np.ones(3) - Y
    squared = dj.Problem(lambda w, row: (row[0] @ w - row[1]) ** 2 / 2, np.ones(3))
    given = dj.Problem(gradient=lambda w, row: (row[0] @ w - row[1]) * row[0], init=np.ones(3))

    def means(w):
        def law(_):
            return (X, Y), weights

        with measuring():
            return squared.mean_loss(law, w), *(p.mean_gradient(law, w) for p in (squared, given))

    traced = jax.make_jaxpr(means)(np.ones(3))
    assert (
        max(
            v.aval.size for e in equations(traced.jaxpr) for v in e.outvars if v.aval.size != X.size
        )
        <= 3 * 512
    )
    value, *gradients = jax.jit(means)(np.ones(3))
    np.testing.assert_allclose(value, weights @ errors**2 / 2, rtol=1e-12)
    np.testing.assert_allclose(gradients, [weights * errors @ X] * 2, rtol=1e-12)


@pytest.mark.parametrize(
    "subscripts", ["i,ij->j", "ij,i->j", "bij,bi->bj", "ibj,bi->bj", "i,kij->kj"]
)
def test_a_product_that_is_written_out_is_the_same(subscripts, x64):
    lengths = dict(zip("ijbk", (5, 7, 2, 3), strict=True))
    arrays = [
        RNG.normal(size=[lengths[c] for c in x]) for x in subscripts.split("->")[0].split(",")
    ]
    closed = with_sums(jax.make_jaxpr(lambda *x: jnp.einsum(subscripts, *x))(*arrays))
    assert "dot_general" not in {equation.primitive.name for equation in equations(closed.jaxpr)}
    np.testing.assert_allclose(jaxpr_as_fun(closed)(*arrays)[0], np.einsum(subscripts, *arrays))


@pytest.mark.parametrize(
    "of_margin",
    [jax.nn.softplus, jax.nn.log_sigmoid, lambda z: jnp.logaddexp(0.0, z)],
    ids=["softplus", "log_sigmoid", "logaddexp"],
)
def test_a_logistic_gradient_in_its_quick_form_is_the_same(of_margin, dtype):
    rows = jnp.asarray(np.vstack([X[:50], 60 * X[:5], -1e4 * X[:2]]), dtype)
    slopes = jax.grad(lambda w: jax.vmap(lambda x: of_margin(x @ w))(rows).sum())
    w = jnp.ones(3, dtype)
    closed = with_quick_forms(jax.make_jaxpr(slopes)(w))
    assert "logistic" in {equation.primitive.name for equation in equations(closed.jaxpr)}
    np.testing.assert_allclose(jaxpr_as_fun(closed)(w)[0], slopes(w), 300 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_a_gpus_loops_and_a_cpus_groups_give_the_same_numbers(x64, monkeypatch):
    def run():
        sizes = {"seeds": 6, "samples": 600, "checkpoints": [0, 3, 256, 300, 600]}
        return dj.sweep(*parts(dj.L1Ball(12.0)), **sizes)["a"].to_dataset()

    on_cpu = run()
    monkeypatch.setattr(compiler, "is_cpu", lambda device: False)
    xr.testing.assert_allclose(run(), on_cpu, rtol=1e-9, atol=0)


def test_a_users_loop_runs_as_often_as_it_says_on_a_gpus_path_too(monkeypatch):
    passes = []

    def once_more(count):
        return jax.pure_callback(lambda x: passes.append(x) or x + 1, count, count)

    def gradient(w, x):
        return w * jax.lax.while_loop(lambda count: count < 5, once_more, jnp.int32(0))

    monkeypatch.setattr(compiler, "is_cpu", lambda device: False)
    problem, measures = dj.Problem(gradient=gradient, init=1.0), {"g": dj.GradientMapping(1.0)}
    dj.sweep(problem, dj.IID([0.0]), {"a": dj.sgd(0.1)}, measures, seeds=1, samples=1)
    assert max(passes) == 4


def test_a_gpu_gets_full_precision_measures_and_no_options_of_a_cpu():
    with jax.default_matmul_precision("bfloat16"):
        (program,), _ = observe(make_experiment(*parts(), 1, 10, None, 0))

    def precisions(stage):
        found = program.operations[stage]
        return {str(e.params["precision"]) for e in found if "precision" in e.params}

    assert all("HIGHEST" in text for text in precisions("read")) and precisions("read")
    assert not any("HIGHEST" in text for text in precisions("step"))
    assert compiler.supported(compiler.SMALL_ARRAYS, "gpu") == {}


@pytest.mark.parametrize("measure", [dj.MoreauGradient(), dj.GradientMapping(), dj.Objective()])
def test_a_measure_called_by_itself_has_full_precision_too(measure):
    problem, stream, *_ = parts()
    traced = jax.make_jaxpr(lambda params: measure(problem, stream.law, params))(START)
    found = [e.params["precision"] for e in equations(traced.jaxpr) if "precision" in e.params]
    assert found and all("HIGHEST" in str(precision) for precision in found)


@pytest.mark.slow
def test_the_solver_takes_few_gradients_and_stays_within_its_tolerance(x64):
    """On a quadratic, plain steps at the rate ½ would take forty."""
    curvatures, target, count = np.array([-1.0, 1.0]), np.array([3.0, -2.0]), []

    def gradient(w, x):
        jax.debug.callback(lambda _: count.append(1), w)
        return curvatures * w - target

    problem = dj.Problem(gradient=gradient, init=np.zeros(2), smoothness=1.0)
    found = dj.MoreauGradient()(problem, dj.IID([0.0]).law, np.zeros(2))
    np.testing.assert_allclose(found, np.linalg.norm(2 * target / (curvatures + 2)), rtol=1e-11)
    assert len(count) < 10
