"""Every optimizer of optax against every kind of regularizer: the minimiser, or a refusal.

The kinds are the parts of one problem, so each optimizer compiles one program.
"""

import functools
import inspect

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import depjax as dj
from depjax import prox

pytestmark = [
    pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]

STEPS = 4000
TARGET = np.array([[2.0, 0.9], [0.4, -0.6]])
CURVATURE = np.array([[1.0, 0.5], [1.5, 0.8]])
NORMAL = np.array([[1.0, 2.0], [0.5, -1.0]])


class OwnBall:
    def project(self, x):
        return x / jnp.maximum(jnp.linalg.norm(x), 1)


def length(y):
    return cp.norm(y, "fro")


# name: (regularizer, y -> (penalty, constraints))
KINDS = {
    "box": (dj.Box(0.0, 1.0), lambda y: (0, [y >= 0, y <= 1])),
    "ball": (dj.Ball(1.0), lambda y: (0, [length(y) <= 1])),
    "simplex": (dj.Simplex(2.0), lambda y: (0, [y >= 0, cp.sum(y) == 2])),
    "plane": (prox.HalfSpace(NORMAL, 1.0), lambda y: (0, [cp.sum(cp.multiply(NORMAL, y)) <= 1])),
    "own set": (OwnBall(), lambda y: (0, [length(y) <= 1])),
    "lasso": (dj.L1(0.5), lambda y: (cp.sum(cp.abs(y)) / 2, [])),
    "group": (prox.GroupLasso(0.7), lambda y: (0.7 * length(y), [])),
    "penalty on a set": (
        prox.Constrained(prox.ElasticNet(0.2, 0.5), dj.Box(-0.1, 1.0)),
        lambda y: (0.2 * cp.sum(cp.abs(y)) + cp.sum_squares(y) / 4, [y >= -0.1, y <= 1]),
    ),
}
# These differ from the kinds above only in their weighted prox, so a few optimizers cover them.
OTHERS = {
    "l1 ball": (dj.L1Ball(2.0), lambda y: (0, [cp.sum(cp.abs(y)) <= 2])),
    "capped": (prox.CappedSimplex(1.0, 2.0), lambda y: (0, [y >= 0, y <= 1, cp.sum(y) == 2])),
    "affine": (
        prox.Affine(NORMAL.ravel(), 1.0),
        lambda y: (0, [cp.sum(cp.multiply(NORMAL, y)) == 1]),
    ),
    "columns": (
        dj.PerColumn(dj.NonNegativeBall(0.7)),
        lambda y: (0, [y >= 0, cp.norm(y, axis=0) <= 0.7]),
    ),
    "intersection": (
        prox.Intersection([dj.Ball(1.0), dj.Box(-0.1, 0.8)]),
        lambda y: (0, [length(y) <= 1, y >= -0.1, y <= 0.8]),
    ),
    "psd": (prox.PSDCone(), lambda y: (0, [y == y.T, y >> 0])),
    "nuclear ball": (prox.NuclearBall(1.5), lambda y: (0, [cp.normNuc(y) <= 1.5])),
    "nuclear norm": (prox.NuclearNorm(0.5), lambda y: (cp.normNuc(y) / 2, [])),
}


@functools.cache
def minimiser(kind):
    y = cp.Variable((2, 2))
    penalty, constraints = (KINDS | OTHERS)[kind][1](y)
    fit = cp.sum(cp.multiply(CURVATURE, cp.square(y - TARGET))) / 2
    cp.Problem(cp.Minimize(fit + penalty), constraints).solve(cp.CLARABEL)
    return y.value


def loss(params, sample):
    return sum(jnp.sum(CURVATURE * (w - TARGET) ** 2) / 2 for w in params.values())


def falling(peak):
    return optax.cosine_decay_schedule(peak, STEPS, alpha=1e-3)


ARGUMENTS = {"learning_rate": falling(0.05), "weight_decay": 0.0, "key": 0}
SPECIAL = {  # what an optimizer needs beyond those, or in their place
    "adadelta": {"learning_rate": falling(10.0)},
    "adagrad": {"learning_rate": 0.5},
    "sm3": {"learning_rate": 0.5},
    "rprop": {"learning_rate": 0.01},
    "optimistic_adam": {"learning_rate": 0.005},
    "lars": {"learning_rate": falling(5.0)},
    "polyak_sgd": {"scaling": 0.5},
    "dowg": {"learning_rate": falling(1.0)},
    "dog": {"learning_rate": falling(1.0)},
    "cocob": {"learning_rate": 1.0},
    "prodigy": {"learning_rate": falling(1.0)},
    "dadapt_adamw": {"learning_rate": falling(1.0)},
    "schedule_free": {"base_optimizer": optax.sgd(0.5), "learning_rate": 0.5},
    "schedule_free_sgd": {"learning_rate": 0.5},
    "schedule_free_adamw": {"learning_rate": 0.3},
    "mechanize": {"base_optimizer": optax.adam(1.0)},
    # SAM minimises the worst loss within a radius, so the radius is kept small.
    "sam": {"optimizer": optax.sgd(0.3), "adv_optimizer": optax.sgd(1e-3)},
    "dpsgd": {"l2_norm_clip": 1.0, "noise_multiplier": 1.0},
}
REFUSED = dict.fromkeys(["lbfgs", "muon", "galore", "mechanize"], "mixes the gradients")
REFUSED |= {
    "dpsgd": "a gradient for each example",
    "dadapt_adamw": "while successive gradients agree",
    "rprop": "while successive gradients agree",
    "cocob": "while successive gradients agree",
    "line search": "along a line",
}
RIGHT_ON_A_BOX = ("rprop", "cocob")
PARTS = ("scale_by", "hutchinson", "differentially", "normalize", "reduce_on", "split_")


def stock():
    aliases = [n for n, f in vars(optax).items() if getattr(f, "__module__", "").endswith(".alias")]
    added = [n for n, f in vars(contrib).items() if inspect.isfunction(f) and "eval" not in n]
    for module, names in [(optax, aliases), (contrib, added)]:
        for name in (name for name in names if not name.startswith(PARTS)):
            factory = getattr(module, name)
            known = {
                k: v for k, v in ARGUMENTS.items() if k in inspect.signature(factory).parameters
            }
            yield name, functools.partial(factory, **(known | SPECIAL.get(name, {})))


OPTIMIZERS = dict(stock()) | {
    "momentum": lambda: optax.sgd(0.05, momentum=0.9, nesterov=True),
    "clip": lambda: optax.chain(optax.clip(0.1), optax.sgd(0.5)),
    "clip by norm": lambda: optax.chain(optax.clip_by_global_norm(1.0), dj.heavy_ball(0.5, 0.5)),
    "accumulated": lambda: optax.MultiSteps(optax.adam(lambda t: falling(0.05)(2 * t)), 2),
    "line search": lambda: optax.chain(optax.sgd(1.0), optax.scale_by_zoom_linesearch(9)),
}


def problem_of(kinds):
    regularizer = prox.PerLeaf({kind: row[0] for kind, row in kinds.items()})
    start = {kind: np.array([[0.7, 0.45], [0.45, 0.4]], np.float32) for kind in kinds}
    return dj.Problem(loss, start, regularizer)


def errors(optimizer, kinds):
    """The largest error of an entry of the output, for each kind."""
    problem, method, key = problem_of(kinds), dj.Gradient(optimizer), jax.random.key(0)

    def run():
        params = problem.regularizer.prox(problem.initial(key), 0.0)
        start = params, method.init(problem, params, 0.0)
        end = jax.lax.fori_loop(0, STEPS, lambda _, at: method.step(problem, key, *at, 0.0), start)
        return method.output(*end)

    method.check(problem)
    found = jax.jit(run, compiler_options={"xla_backend_optimization_level": 0})()
    return {kind: float(np.abs(found[kind] - minimiser(kind)).max()) for kind in kinds}


def test_the_table_is_whole():
    assert len(OPTIMIZERS) > 50 and {"adam", "sophia", *REFUSED} <= set(OPTIMIZERS)


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name not in REFUSED])
@pytest.mark.slow
def test_an_optimizer_reaches_the_minimiser_under_every_kind(name):
    found = errors(OPTIMIZERS[name](), KINDS)
    assert not {kind: error for kind, error in found.items() if not error < 5e-3}


@pytest.mark.parametrize("name", ["adam", "clip"])
@pytest.mark.slow
def test_the_other_sets_and_penalties_are_reached_too(name):
    found = errors(OPTIMIZERS[name](), OTHERS)
    assert not {kind: error for kind, error in found.items() if not error < 5e-3}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.slow
def test_the_rest_are_refused_under_every_kind(name):
    for kind, row in KINDS.items():
        if kind == "box" and name in RIGHT_ON_A_BOX:
            assert errors(OPTIMIZERS[name](), {kind: row})[kind] < 5e-3
            continue
        with pytest.raises(ValueError, match=REFUSED[name]):
            dj.Gradient(OPTIMIZERS[name]()).check(problem_of({kind: row}))
