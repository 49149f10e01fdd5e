"""The JAX that people write: every optimizer of optax, and models as parameters."""

import functools
import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import depjax as dj

pytestmark = pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")
DATA = np.random.default_rng(0).normal(size=(8, 2, 2))
POINT = {"w": dj.theory.Parameters()}
SGD = optax.sgd(0.1)


def loss(w, x):
    return jnp.sum(jnp.log1p((w - x) ** 2))


def soft_threshold():
    def soft(value):
        return jnp.sign(value) * jnp.maximum(jnp.abs(value) - 0.01, 0)

    return optax.GradientTransformation(SGD.init, lambda g, s, p=None: (-soft(g) / 9, s))


def naming_value():
    def update(gradient, state, params, *, value, **others):
        return -gradient / (9 + value), state

    return optax.GradientTransformationExtraArgs(SGD.init, update)


def taking_no_extras():
    return optax.GradientTransformation(SGD.init, lambda g, s, p=None: (-g / 9, s))


REQUIRED = {
    "learning_rate": 0.05,
    "key": 0,
    "eta": 0.0,  # test_noise.py covers the noise, which a plain loop draws from another key
    "seed": 0,
    "l2_norm_clip": 1.0,
    "noise_multiplier": 1.0,
    "base_optimizer": SGD,
    "optimizer": SGD,
    "adv_optimizer": optax.chain(contrib.normalize(), SGD),
}
NOT_OPTIMIZERS = ("scale_by", "hutchinson", "differentially", "normalize", "reduce_on", "split_")


def stock():
    aliases = [n for n, f in vars(optax).items() if getattr(f, "__module__", "").endswith(".alias")]
    added = [n for n, f in vars(contrib).items() if inspect.isfunction(f) and "eval" not in n]
    for module, names in [(optax, aliases), (contrib, added)]:
        for name in (name for name in names if not name.startswith(NOT_OPTIMIZERS)):
            parameters = inspect.signature(getattr(module, name)).parameters
            wanted = [k for k, p in parameters.items() if p.default is p.empty or k == "key"]
            wanted += {"adafactor": ["learning_rate"], "noisy_sgd": ["eta"]}.get(name, [])
            yield name, functools.partial(getattr(module, name), **{k: REQUIRED[k] for k in wanted})


OWN = {
    "inner helper": soft_threshold,
    "own that names value": naming_value,
    "no extras": taking_no_extras,
    "no extras in a chain": lambda: optax.chain(optax.clip(1.0), taking_no_extras()),
    "MultiSteps": lambda: optax.MultiSteps(SGD, 2),
    "polyak in MultiSteps": lambda: optax.MultiSteps(
        optax.polyak_sgd(), 2, accumulator_dtype=float
    ),
    "injected polyak": optax.inject_hyperparams(optax.polyak_sgd),
    "lookahead": lambda: optax.lookahead(SGD, 2, 0.5),
}
OPTIMIZERS = dict(stock()) | OWN
REFUSED = {"lookahead": "a fast and a slow copy", "dpsgd": "a gradient for each example"}
QUICK = ("adam", "noisy_sgd", "schedule_free_sgd", "dpsgd", *OWN)


def plain_loop(name, optimizer):
    @jax.jit
    def step(w, state, x):
        (value, gradient), function = jax.value_and_grad(loss)(w, x), lambda p: loss(p, x)
        extras = {}
        if "polyak" in name or "momo" in name or "value" in name:
            extras = {"value": value}
        elif name in ("lbfgs", "sophia"):
            extras = {"value": value, "grad": gradient, "value_fn": function}
            extras = extras if name == "lbfgs" else {"obj_fn": function}
        updates, state = optimizer.update(gradient, state, w, **extras)
        return w + updates, state

    w = jnp.full((2, 2), 0.5, float)
    state = optimizer.init(w)
    for x in DATA:
        w, state = step(w, state, x)
    return contrib.schedule_free_eval_params(state, w) if "schedule_free" in name else w


def test_the_table_is_whole():
    assert len(OPTIMIZERS) > 50 and {"lbfgs", "muon", "sam", "sophia"} <= set(OPTIMIZERS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[] if k in QUICK else [pytest.mark.slow]) for k in OPTIMIZERS]
)
def test_an_optimizer_gives_the_numbers_of_a_plain_loop_or_says_why_not(name, x64):
    optimizer = OPTIMIZERS[name]()

    def run():
        parts = dj.Problem(loss, np.full((2, 2), 0.5)), dj.streams.Recorded(DATA), {"a": optimizer}
        return dj.sweep(*parts, POINT, seeds=2, samples=8, checkpoints=[8])["a"]["w"][:, 0].values

    if name in REFUSED:
        with pytest.raises(ValueError, match=REFUSED[name]):
            run()
        return
    np.testing.assert_allclose(run(), [plain_loop(name, optimizer)] * 2, rtol=1e-6)


def nnx_model(key):
    from flax import nnx

    return nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(key)), jnp.tanh)


def equinox_model(key):
    return eqx.nn.MLP(2, 3, 3, 1, activation=jnp.tanh, key=key)


@pytest.mark.parametrize("make", [nnx_model, equinox_model])
@pytest.mark.slow
def test_a_model_is_a_start_and_so_is_a_function_that_makes_one(make):
    def error(model, x):
        return jnp.sum((model(x) - 0.5) ** 2)

    model = make(jax.random.key(0))
    starts = dj.Axis("init", {"model": model, "function": lambda _: make(jax.random.key(0))})
    parts = dj.Problem(error, starts), dj.streams.Recorded(DATA[:2, 0]), {"a": dj.sgd(0.1)}
    result = dj.sweep(*parts, {"f": dj.Objective()}, seeds=1, samples=2, checkpoints=[2])
    for x in DATA[:2, 0]:
        gradient = eqx.filter_grad(error)(model, x)
        model = eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, gradient))
    expected = np.mean([error(model, x) for x in DATA[:2, 0]])
    np.testing.assert_allclose(result["a"]["f"], expected, rtol=1e-4)


def test_a_model_with_more_than_parameters_is_refused_with_advice():
    with pytest.raises(TypeError, match=r"init.inference is False.*equinox.partition"):
        dj.Problem(loss, eqx.nn.Dropout())


@pytest.mark.parametrize("narrow", ["bfloat16", "float16"])
@pytest.mark.slow
def test_narrow_parameters_are_recorded_as_they_are_and_keep_small_steps(narrow):
    problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, lambda key: jnp.ones((), narrow))
    result = dj.sweep(problem, dj.IID([2.0]), {"a": dj.sgd(2e-4)}, POINT, seeds=1, samples=5000)
    (point,) = (result["a"][name].values[0, -1] for name in POINT)
    assert point == pytest.approx(2 - np.exp(-1), abs=0.03)
    assert result.attrs["precision"] == narrow
